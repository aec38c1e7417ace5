//! A Pulsar connection with nothing behind it, for tests that send what no client would, and for load.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use esker_pulsar::wire::{self, Command, Connect, Connected, Failure, Frame, Member, Ping, Pong};
use esker_types::limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub struct PulsarSocket {
    stream: TcpStream,
    buffer: BytesMut,
}

impl PulsarSocket {
    /// Without the handshake.
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: BytesMut::new() })
    }

    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let mut socket = Self::open(address).await?;
        socket
            .send(&Connect { client_version: "esker-loadtests".into(), protocol_version: Some(21), credentials: None })
            .await?;
        socket.expect::<Connected>().await?;
        Ok(socket)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(bytes).await?)
    }

    pub async fn send(&mut self, command: &impl Command) -> Result<()> {
        let mut frame = Vec::new();
        wire::encode(command, &mut frame);
        self.write(&frame).await
    }

    /// `None` once the server has closed. Cancel-safe.
    pub async fn frame(&mut self) -> Result<Option<Frame>> {
        loop {
            if let Some(frame) = Frame::take(&mut self.buffer)? {
                return Ok(Some(frame));
            }
            self.buffer.reserve(256 * limits::KIB);
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Ok(None);
            }
        }
    }

    /// Answers pings meanwhile.
    pub async fn expect_frame<C: Command>(&mut self) -> Result<Frame> {
        loop {
            let frame = self.frame().await?.context("the server has closed the connection")?;
            if frame.number == Ping::NUMBER {
                self.send(&Pong {}).await?;
                continue;
            }
            let reason = || frame.command::<Failure>().map(|failure| failure.message).unwrap_or_default();
            ensure!(frame.number == C::NUMBER, "command {} came in place of {}: {}", frame.number, C::NUMBER, reason());
            return Ok(frame);
        }
    }

    pub async fn expect<C: Command>(&mut self) -> Result<C> {
        Ok(self.expect_frame::<C>().await?.command()?)
    }

    /// The payload of a batch whose messages are numbered from `first`.
    pub fn batch<'a>(first: u64, values: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        let mut payload = Vec::new();
        for (sequence_id, value) in (first..).zip(values) {
            wire::put_member(Member { sequence_id: Some(sequence_id), ..Member::default() }, value, &mut payload);
        }
        payload
    }
}
