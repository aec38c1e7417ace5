//! Pulsar's WebSocket API: JSON frames, with payloads and message ids in base64.

mod consuming;
mod producing;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use axum::routing::get;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use esker_broker::Connection;
use esker_types::{Error, Result, limits};
use prost::Message as _;
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Routes, TOPIC};
use crate::Adapter;
use crate::wire::MessageId;

const BUFFER_BYTES: usize = 16 * limits::KIB;
/// What a close frame has room for.
const REASON_BYTES: usize = 120;

pub(super) fn routes() -> Routes {
    Router::new()
        .route(&format!("/ws/v2/producer/{TOPIC}"), get(producing::open))
        .route(&format!("/ws/v2/consumer/{TOPIC}/{{subscription}}"), get(consuming::open_consumer))
        .route(&format!("/ws/v2/reader/{TOPIC}"), get(consuming::open_reader))
}

fn id_text(id: &MessageId) -> String {
    BASE64_STANDARD.encode(id.encode_to_vec())
}

fn parse_id(text: &str) -> Result<MessageId> {
    // A `+` that was not escaped in a URL arrives as a space.
    let id = BASE64_STANDARD.decode(text.replace(' ', "+")).ok().and_then(|bytes| MessageId::decode(&bytes[..]).ok());
    id.ok_or_else(|| Error::invalid(format!("{} is not a message id", esker_types::quoted(text))))
}

/// Gives up on a client that neither reads nor answers pings, and ends at shutdown.
struct Socket {
    inner: WebSocket,
    adapter: Arc<Adapter>,
    heard: Instant,
    has_pinged: bool,
    _connection: Connection,
}

impl Socket {
    fn accept<F: Future<Output = ()> + Send + 'static>(
        adapter: Arc<Adapter>,
        connection: Connection,
        upgrade: WebSocketUpgrade,
        serve: impl FnOnce(Self) -> F + Send + 'static,
    ) -> Response {
        let upgrade = upgrade
            .read_buffer_size(BUFFER_BYTES)
            .write_buffer_size(BUFFER_BYTES)
            .max_frame_size(limits::WEBSOCKET_MESSAGE_BYTES)
            .max_message_size(limits::WEBSOCKET_MESSAGE_BYTES);
        upgrade.on_upgrade(async move |inner| {
            adapter.tasks.spawn(serve(Self {
                inner,
                adapter: adapter.clone(),
                heard: Instant::now(),
                has_pinged: false,
                _connection: connection,
            }));
        })
    }

    fn patience(&self) -> Duration {
        self.adapter.options.keep_alive
    }

    /// `None` when the conversation is over. Cancel-safe.
    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let next = timeout_at(self.heard + self.patience(), self.inner.recv());
            let next = tokio::select! {
                biased;
                () = self.adapter.tasks.shutdown.cancelled() => return Ok(None),
                error = self.adapter.broker.access_ended() => return Err(error),
                next = next => next,
            };
            let had_pinged = std::mem::replace(&mut self.has_pinged, next.is_err());
            self.heard = Instant::now();
            match next {
                Ok(Some(Ok(Message::Text(text)))) => return Ok(Some(text.into())),
                Ok(Some(Ok(Message::Binary(bytes)))) => return Ok(Some(bytes)),
                Ok(Some(Ok(Message::Ping(_) | Message::Pong(_)))) => {}
                Ok(Some(Ok(Message::Close(_))) | None) => return Ok(None),
                Ok(Some(Err(error))) => return Err(Error::invalid(format!("the frame cannot be read: {error}"))),
                Err(_) if had_pinged => return Err(Error::invalid("the client has not answered a ping")),
                Err(_) => self.write(Message::Ping(Bytes::new())).await?,
            }
        }
    }

    async fn write(&mut self, message: Message) -> Result<()> {
        let written = timeout(2 * self.patience(), self.inner.send(message)).await;
        written.ok().and_then(Result::ok).ok_or_else(|| Error::unavailable("the client does not read"))
    }

    async fn send(&mut self, frame: &Value) -> Result<()> {
        self.write(Message::text(frame.to_string())).await
    }

    async fn close(mut self, outcome: Result<()>) {
        let (code, reason) = match outcome {
            Ok(()) => (close_code::NORMAL, String::new()),
            Err(error) if error.code.retryable() => (close_code::AGAIN, error.message),
            Err(error) => (close_code::POLICY, error.message),
        };
        let reason = reason[..reason.floor_char_boundary(REASON_BYTES)].into();
        let _ = self.write(Message::Close(Some(CloseFrame { code, reason }))).await;
        // Completes the closing handshake, if the client began it.
        let _ = timeout(self.patience(), futures::SinkExt::close(&mut self.inner)).await;
    }
}
