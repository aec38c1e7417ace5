//! One client's connection: the handshake, keep-alive, and its end.

mod dispatch;
mod lookups;
mod outbox;
mod transactions;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use esker_broker::Broker;
use esker_socket::{Client, HANDSHAKE, Socket};
use esker_types::{Error, Result, limits};
use tokio::io::{AsyncReadExt, ReadHalf, sink};
use tokio::time::timeout;

use self::dispatch::Dispatcher;
pub(crate) use self::outbox::Outbox;
use crate::Adapter;
use crate::refusal::Refusal;
use crate::wire::{Command, Connect, Connected, Features, Frame, MESSAGE_BYTES, Ping};

const PROTOCOL_VERSION: i32 = 21;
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
    socket: ReadHalf<Socket>,
    buffer: BytesMut,
    /// Until its first frame is whole.
    is_greeting: bool,
}

impl Input {
    /// `None` once the client has closed. Cancel-safe.
    async fn next(&mut self, keep_alive: Duration, outbox: &Outbox) -> Result<Option<Frame>> {
        let mut has_pinged = false;
        loop {
            if let Some(frame) = Frame::take(&mut self.buffer)? {
                self.is_greeting = false;
                return Ok(Some(frame));
            }
            if self.is_greeting && self.buffer.len() > limits::GREETING_BYTES {
                return Err(Error::too_large(format!("the first frame may have {} bytes", limits::GREETING_BYTES)));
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

pub(crate) async fn serve(adapter: Arc<Adapter>, client: Client, stream: Socket) {
    let ((socket, output), (outbox, queue)) = (tokio::io::split(stream), esker_socket::Outbox::new());
    let mut input = Input { socket, buffer: BytesMut::new(), is_greeting: true };
    let mut writing = pin!(queue.write_to(output, adapter.options.keep_alive * 2));
    let reading = async {
        let outbox = Outbox(outbox);
        let conversation = async {
            let Some(link) = greet(&adapter, &mut input, &outbox, &client).await? else { return Ok(()) };
            converse(&adapter, &mut input, link, format!("{}://{}", adapter.options.scheme(), client.local)).await
        };
        if let Some(Err(error)) = adapter.tasks.shutdown.run_until_cancelled(conversation).await {
            tracing::debug!(peer = %client.peer, %error, "closing a Pulsar connection");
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

/// `None` if the client has left without a word.
async fn greet(adapter: &Adapter, input: &mut Input, outbox: &Outbox, client: &Client) -> Result<Option<Link>> {
    let keep_alive = adapter.options.keep_alive;
    let first = timeout(HANDSHAKE, input.next(keep_alive, outbox)).await;
    let Some(first) = first.map_err(|_| Error::invalid("the client has not said Connect in time"))?? else {
        return Ok(None);
    };
    if first.number != Connect::NUMBER {
        return Err(Error::invalid("the first command must be Connect"));
    }
    let connect: Connect = first.command()?;
    let broker = client.authenticate(connect.credentials.as_deref()).await?;
    outbox
        .send(&Connected {
            server_version: format!("Esker {}", env!("CARGO_PKG_VERSION")),
            protocol_version: Some(connect.protocol_version().min(PROTOCOL_VERSION)),
            max_message_size: Some(MESSAGE_BYTES as i32),
            features: Some(Features { answers_without_creating: Some(true) }),
        })
        .await;
    let is_cpp = connect.client_version.starts_with("Pulsar-CPP");
    Ok(Some(Link { broker, outbox: outbox.clone(), is_cpp }))
}

async fn converse(adapter: &Arc<Adapter>, input: &mut Input, link: Link, own_url: String) -> Result<()> {
    let Link { broker, outbox, .. } = link.clone();
    let mut dispatcher = Dispatcher::new(adapter.clone(), link, own_url);
    let dispatching = async {
        while let Some(frame) = input.next(adapter.options.keep_alive, &outbox).await? {
            dispatcher.dispatch(frame).await?;
        }
        Ok(())
    };
    tokio::select! {
        error = broker.access_ended() => Err(error),
        ended = dispatching => ended,
    }
}
