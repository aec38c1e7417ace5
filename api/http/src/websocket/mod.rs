//! A WebSocket. One half takes frames in, the other sends answers and records out, and a bounded queue of answers
//! between them makes a client that does not read stop being read.

mod consuming;
mod frames;
mod inbound;
mod outbound;
mod records;
pub(crate) mod routes;
mod transactions;

use std::sync::Arc;

use axum::extract::ws::{WebSocket, WebSocketUpgrade};
use axum::response::Response;
use esker_broker::{Cursor, Session};
use esker_types::{TopicName, limits};
use futures::future::{OptionFuture, join3};
use futures::{SinkExt, StreamExt};
use tokio::sync::{mpsc, watch};
use tokio_util::task::TaskTracker;

use self::consuming::Consumer;
use self::inbound::{Inbound, Settler};
use self::outbound::{Feed, Reader};
pub(crate) use self::records::FrameFormat;
use self::records::RecordFrames;
use crate::server::Server;

/// Each direction's buffer. Small, so that many idle connections cost little.
const BUFFER_BYTES: usize = 16 * limits::KIB;
/// For what comes from a client that gets records, which is mostly credit and acks.
const READERS_BUFFER_BYTES: usize = 4 * limits::KIB;

enum Source {
    None,
    Topic(Cursor),
    Subscription(Box<Session>),
}

/// What a client has asked for.
struct Connection {
    /// Where its appends go. A namespace's subscription has no such place.
    topic: Option<TopicName>,
    source: Source,
    credit: u64,
    frames: RecordFrames,
}

impl Connection {
    fn accept(self, server: Arc<Server>, counted: esker_broker::Connection, upgrade: WebSocketUpgrade) -> Response {
        let tracked = server.tasks.token();
        let upgrade = upgrade
            .read_buffer_size(if matches!(self.source, Source::None) { BUFFER_BYTES } else { READERS_BUFFER_BYTES })
            .write_buffer_size(BUFFER_BYTES)
            .max_frame_size(limits::WEBSOCKET_MESSAGE_BYTES)
            .max_message_size(limits::WEBSOCKET_MESSAGE_BYTES);
        upgrade.on_upgrade(async move |socket| {
            let _held = (tracked, counted, server.metrics.websocket());
            server.deadline.run_until_cancelled(self.run(&server, socket)).await;
        })
    }

    async fn run(self, server: &Server, socket: WebSocket) {
        let Self { topic, source, credit, frames } = self;
        let (granted, credit) = watch::channel(credit);
        let (feed, consumer) = match source {
            Source::None => (Feed::None, None),
            Source::Topic(cursor) => (Feed::Reader(Box::new(Reader { cursor, credit, sent: 0, frames })), None),
            Source::Subscription(session) => {
                let (outbox, deliveries) = mpsc::channel(1);
                let consumer = Consumer { session: *session, credit, frames, outbox, settling: TaskTracker::new() };
                (Feed::Consumer(deliveries), Some(consumer))
            }
        };
        let settler = consumer.as_ref().map(|consumer| Settler {
            subscription: consumer.session.subscription().clone(),
            tasks: consumer.settling.clone(),
        });
        let inbound = Inbound { server, topic, granted: (!matches!(feed, Feed::None)).then_some(granted), settler };

        let (mut sink, messages) = socket.split();
        let (replies, queue) = mpsc::channel(limits::WEBSOCKET_IN_FLIGHT);
        let consuming = OptionFuture::from(consumer.map(|consumer| Box::pin(consumer.run())));
        join3(inbound.run(messages, replies), outbound::run(&mut sink, queue, feed), consuming).await;
        // Completes the closing handshake, whichever side began it. By now a consumer has left.
        let _ = sink.close().await;
    }
}
