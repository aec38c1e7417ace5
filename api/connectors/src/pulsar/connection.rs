//! One connection to a Pulsar broker or proxy, and the way to a topic's broker.

use std::time::Duration;

use bytes::BytesMut;
use esker_pulsar::wire::{self, Command, Connected, Failure, Frame, GetPartitions, LookedUp, Partitions, Ping, Pong};
use esker_types::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::{Dialer, Socket};
use crate::settings;

/// A broker pings after half a minute of silence.
const SILENCE: Duration = Duration::from_secs(120);
const REDIRECTS: usize = 20;
const REDIRECT: i32 = 0;
const CONNECT: i32 = 1;

/// This and the next have the fields that only a client sets.
#[derive(prost::Message)]
struct Connect {
    #[prost(string, required, tag = 1)]
    client_version: String,
    #[prost(bytes, optional, tag = 3)]
    credentials: Option<Vec<u8>>,
    #[prost(int32, optional, tag = 4)]
    protocol_version: Option<i32>,
    #[prost(string, optional, tag = 5)]
    method: Option<String>,
    #[prost(string, optional, tag = 6)]
    broker_behind_proxy: Option<String>,
}

#[derive(prost::Message)]
struct Lookup {
    #[prost(string, required, tag = 1)]
    topic: String,
    #[prost(uint64, required, tag = 2)]
    request: u64,
    #[prost(bool, optional, tag = 3)]
    is_authoritative: Option<bool>,
}

impl Command for Connect {
    const NUMBER: u32 = wire::Connect::NUMBER;
}

impl Command for Lookup {
    const NUMBER: u32 = wire::Lookup::NUMBER;
}

#[derive(Clone)]
pub(super) struct Service {
    pub dialer: Dialer,
    pub url: String,
    pub token: Option<String>,
}

pub(super) struct Connection {
    socket: Socket,
    input: BytesMut,
}

pub(super) fn refused(why: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("Pulsar: {why}"))
}

pub(super) fn address(url: &str) -> Result<(String, u16, bool)> {
    let (url, host) = settings::url(url, &["pulsar", "pulsar+ssl"], "pulsar://HOST:6650 or pulsar+ssl://HOST:6651")?;
    let has_tls = url.scheme() != "pulsar";
    Ok((host, url.port().unwrap_or(if has_tls { 6651 } else { 6650 }), has_tls))
}

impl Connection {
    pub async fn send(&mut self, command: &impl Command) -> Result<()> {
        let mut frame = Vec::new();
        wire::encode(command, &mut frame);
        self.socket.write_all(&frame).await.map_err(refused)?;
        self.socket.flush().await.map_err(refused)
    }

    /// The next of this kind.
    pub async fn expect<C: Command>(&mut self) -> Result<(C, Frame)> {
        loop {
            let Some(frame) = Frame::take(&mut self.input).map_err(refused)? else {
                self.input.reserve(64 << 10);
                match tokio::time::timeout(SILENCE, self.socket.read_buf(&mut self.input)).await.map_err(refused)? {
                    Ok(0) => return Err(refused("it has closed the connection")),
                    read => read.map_err(refused)?,
                };
                continue;
            };
            match frame.number {
                number if number == C::NUMBER => return Ok((frame.command()?, frame)),
                Ping::NUMBER => self.send(&Pong {}).await?,
                Failure::NUMBER => return Err(refused(frame.command::<Failure>()?.message)),
                wire::CloseConsumer::NUMBER => return Err(refused("the topic has moved")),
                _ => {}
            }
        }
    }

    pub async fn ask<C: Command>(&mut self, command: &impl Command) -> Result<C> {
        self.send(command).await?;
        Ok(self.expect().await?.0)
    }
}

impl Service {
    async fn connect(&self, url: &str, is_behind_proxy: bool) -> Result<Connection> {
        let ((broker, broker_port, _), (host, port, _)) =
            (address(url)?, address(if is_behind_proxy { &self.url } else { url })?);
        let mut connection = Connection { socket: self.dialer.connect(&host, port).await?, input: BytesMut::new() };
        let connect = Connect {
            client_version: "esker".into(),
            credentials: self.token.clone().map(String::into_bytes),
            protocol_version: Some(15),
            method: self.token.as_ref().map(|_| "token".into()),
            broker_behind_proxy: is_behind_proxy.then(|| format!("{broker}:{broker_port}")),
        };
        connection.ask::<Connected>(&connect).await.map(|_| connection)
    }

    /// The names of its partitions, or its own.
    pub async fn partitions_of(&self, topic: &str) -> Result<Vec<String>> {
        let request = GetPartitions { topic: topic.into(), request: 1, may_create: Some(false) };
        let answer: Partitions = self.connect(&self.url, false).await?.ask(&request).await?;
        match answer.partitions() {
            _ if answer.has_failed() => Err(refused(answer.message())),
            0 => Ok(vec![topic.to_owned()]),
            count => Ok((0..count.min(10_000)).map(|number| format!("{topic}-partition-{number}")).collect()),
        }
    }

    pub async fn broker_of(&self, topic: &str) -> Result<Connection> {
        let (mut connection, mut is_authoritative) = (self.connect(&self.url, false).await?, None);
        for _ in 0..REDIRECTS {
            let answer: LookedUp =
                connection.ask(&Lookup { topic: topic.into(), request: 1, is_authoritative }).await?;
            if ![REDIRECT, CONNECT].contains(&answer.outcome()) {
                return Err(refused(answer.message()));
            }
            let url = if self.dialer.tls.is_some() { answer.tls_url() } else { answer.url() };
            (connection, is_authoritative) =
                (self.connect(url, answer.is_behind_service_url()).await?, answer.is_authoritative);
            if answer.outcome() == CONNECT {
                return Ok(connection);
            }
        }
        Err(refused("its brokers keep pointing at each other"))
    }
}
