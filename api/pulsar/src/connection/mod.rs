//! One client's connection: the handshake, keep-alive, and its end.

mod dispatch;
mod lookups;
mod outbox;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use esker_broker::Broker;
use esker_types::{Error, Result, limits};
use tokio::io::{AsyncReadExt, ReadHalf, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;

use self::dispatch::Dispatcher;
pub(crate) use self::outbox::Outbox;
use crate::Adapter;
use crate::refusal::Refusal;
use crate::wire::{Command, Connect, Connected, Features, Frame, MESSAGE_BYTES, Ping};

const PROTOCOL_VERSION: i32 = 21;
/// A client's first frame has to arrive whole within this.
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Closing with unread input resets the connection, and the client might never see why.
const LINGER: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 16 * limits::KIB;

/// What the producers and consumers of a connection share.
#[derive(Clone)]
pub(crate) struct Link {
    pub broker: Broker,
    pub outbox: Outbox,
    /// Python's and Node's clients are this one too. It differs from Java's in which errors and permits it expects.
    pub is_cpp: bool,
}

struct Input {
    socket: ReadHalf<esker_tls::Stream<TcpStream>>,
    buffer: BytesMut,
}

impl Input {
    /// `None` once the client has closed. Cancel-safe.
    async fn next(&mut self, keep_alive: Duration, outbox: &Outbox) -> Result<Option<Frame>> {
        let mut has_pinged = false;
        loop {
            if let Some(frame) = Frame::take(&mut self.buffer)? {
                return Ok(Some(frame));
            }
            // It grows with what has arrived, never with what a frame claims.
            self.buffer.reserve(self.buffer.len().clamp(READ_BYTES, limits::MIB));
            match timeout(keep_alive, self.socket.read_buf(&mut self.buffer)).await {
                Ok(Ok(0) | Err(_)) => return Ok(None),
                Ok(Ok(_)) => has_pinged = false,
                Err(_) if has_pinged => return Err(Error::invalid("the client has not answered a ping")),
                Err(_) => {
                    has_pinged = true;
                    self.buffer = BytesMut::from(&self.buffer[..]);
                    outbox.send(&Ping {}).await;
                }
            }
        }
    }
}

pub(crate) async fn serve(adapter: Arc<Adapter>, stream: TcpStream) {
    let (Ok(local), Ok(peer), Ok(())) = (stream.local_addr(), stream.peer_addr(), stream.set_nodelay(true)) else {
        return;
    };
    let stream = match adapter.shutdown.run_until_cancelled(adapter.options.tls.accept(stream)).await {
        Some(Ok(stream)) => stream,
        Some(Err(error)) => return tracing::debug!(%peer, %error, "a TLS handshake failed"),
        None => return,
    };
    let ((socket, output), (outbox, queue)) = (tokio::io::split(stream), Outbox::new());
    let mut input = Input { socket, buffer: BytesMut::new() };
    let mut writing = pin!(queue.write_to(output, adapter.options.keep_alive * 2));
    let reading = async {
        let outbox = outbox;
        let conversation = converse(&adapter, &mut input, &outbox, format!("{}://{local}", adapter.options.scheme()));
        if let Some(Err(error)) = adapter.shutdown.run_until_cancelled(conversation).await {
            tracing::debug!(%peer, %error, "closing a Pulsar connection");
            outbox.send(&Refusal::from(error).of(0)).await;
        }
    };
    // Its producers and consumers finish what they have, and the writing ends with the last of them.
    tokio::select! {
        () = reading => drop(writing.await),
        _ = &mut writing => {}
    }
    let _ = timeout(LINGER, tokio::io::copy(&mut input.socket, &mut sink())).await;
}

async fn converse(adapter: &Arc<Adapter>, input: &mut Input, outbox: &Outbox, own_url: String) -> Result<()> {
    let keep_alive = adapter.options.keep_alive;
    let first = timeout(HANDSHAKE, input.next(keep_alive, outbox)).await;
    let Some(first) = first.map_err(|_| Error::invalid("the client has not said Connect in time"))?? else {
        return Ok(());
    };
    if first.number != Connect::NUMBER {
        return Err(Error::invalid("the first command must be Connect"));
    }
    let connect: Connect = first.command()?;
    let broker = adapter.broker.authenticate(connect.credentials.as_deref().map(String::from_utf8_lossy).as_deref())?;
    outbox
        .send(&Connected {
            server_version: format!("Esker {}", env!("CARGO_PKG_VERSION")),
            protocol_version: Some(connect.protocol_version().min(PROTOCOL_VERSION)),
            max_message_size: Some(MESSAGE_BYTES as i32),
            features: Some(Features { answers_without_creating: Some(true) }),
        })
        .await;
    let is_cpp = connect.client_version.starts_with("Pulsar-CPP");
    let link = Link { broker: broker.clone(), outbox: outbox.clone(), is_cpp };
    let mut dispatcher = Dispatcher::new(adapter.clone(), link, own_url);
    let dispatching = async {
        while let Some(frame) = input.next(keep_alive, outbox).await? {
            dispatcher.dispatch(frame).await?;
        }
        Ok(())
    };
    tokio::select! {
        error = broker.access_ended() => Err(error),
        ended = dispatching => ended,
    }
}
