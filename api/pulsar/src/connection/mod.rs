//! One client's connection: the handshake, keep-alive, and its end.

mod dispatch;
mod lookups;
mod outbox;
mod transactions;

use std::sync::Arc;

use esker_broker::Broker;
use esker_socket::{Client, HANDSHAKE, Input, Socket};
use esker_types::{Error, Result};
use tokio::time::timeout;

use self::dispatch::Dispatcher;
pub(crate) use self::outbox::Outbox;
use crate::Adapter;
use crate::refusal::Refusal;
use crate::wire::{Command, Connect, Connected, Features, Frame, MESSAGE_BYTES, Ping};

const PROTOCOL_VERSION: i32 = 21;

/// What the producers and consumers of a connection share.
#[derive(Clone)]
pub(crate) struct Link {
    pub broker: Broker,
    pub outbox: Outbox,
    /// Python's and Node's clients are this one too. It differs from Java's in which errors and permits it expects.
    pub is_cpp: bool,
}

/// `None` once the client has closed. One that is quiet gets a ping half-way through the silence that it is allowed.
async fn next_frame(input: &mut Input, outbox: &Outbox) -> Result<Option<Frame>> {
    loop {
        match timeout(input.silence / 2, input.next()).await {
            // A message reserves its memory anew, once it is known what it decompresses to.
            Ok(frame) => return frame?.map(|frame| Frame::of(frame.bytes)).transpose(),
            Err(_) => outbox.send(&Ping {}).await,
        }
    }
}

pub(crate) async fn serve(adapter: Arc<Adapter>, client: Client, stream: Socket) {
    let (mut input, outbox) = Input::open(stream, &client.broker, Frame::size);
    let outbox = Outbox(outbox);
    let conversation = async {
        let Some(link) = greet(&mut input, &outbox, &client).await? else { return Ok(()) };
        (input.most_bytes, input.silence) = (usize::MAX, 2 * adapter.options.keep_alive);
        converse(&adapter, &mut input, link, format!("{}://{}", adapter.options.scheme(), client.local)).await
    };
    if let Some(Err(error)) = adapter.tasks.shutdown.run_until_cancelled(conversation).await {
        tracing::debug!(peer = %client.peer, %error, "closing a Pulsar connection");
        outbox.send(&Refusal::from(error).of(0)).await;
    }
    // Its producers and consumers finish what they have, and the writing ends with the last of them.
    input.close(outbox.0).await;
}

/// `None` if the client has left without a word.
async fn greet(input: &mut Input, outbox: &Outbox, client: &Client) -> Result<Option<Link>> {
    let first = timeout(HANDSHAKE, input.next()).await;
    let Some(first) = first.map_err(|_| Error::invalid("the client has not said Connect in time"))?? else {
        return Ok(None);
    };
    let first = Frame::of(first.bytes)?;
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
        while let Some(frame) = next_frame(input, &outbox).await? {
            dispatcher.dispatch(frame).await?;
        }
        Ok(())
    };
    tokio::select! {
        error = broker.access_ended() => Err(error),
        ended = dispatching => ended,
    }
}
