//! Takes a client's frames in order, and queues an answer for each.

use std::future::ready;

use axum::extract::ws::{Message, WebSocket, close_code};
use bytes::Bytes;
use esker_broker::{Append, Subscription};
use esker_client::wire::StaleAnswer;
use esker_types::{Error, Result, TopicName, limits};
use futures::future::BoxFuture;
use futures::stream::SplitStream;
use futures::{FutureExt, StreamExt, TryFutureExt};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use tokio_tungstenite::tungstenite;
use tokio_util::task::TaskTracker;

use super::frames::{self, Done, Label, Request};
use super::outbound::Reply;
use super::transactions::Spoiled;
use crate::decode::arrow::ArrowBody;
use crate::decode::by_size;
use crate::decode::settlement::Settlement;
use crate::failure::over_limit;
use crate::request::Share;
use crate::server::{Server, stopping};

/// Frames up to this size are parsed before memory is reserved, so that credit and acks get through while appends
/// are throttled.
const SMALL_FRAME_BYTES: usize = Share::ACK_ALLOWANCE;

type Outcome = BoxFuture<'static, Result<Done>>;

pub(super) struct Inbound<'a> {
    pub server: &'a Server,
    pub topic: Option<TopicName>,
    /// All the credit ever given. `None` if the connection gets no records.
    pub granted: Option<watch::Sender<u64>>,
    /// `None` if the connection does not consume.
    pub settler: Option<Settler>,
}

pub(super) struct Settler {
    pub subscription: Subscription,
    pub tasks: TaskTracker,
}

impl Inbound<'_> {
    pub async fn run(self, mut frames: SplitStream<WebSocket>, replies: mpsc::Sender<Reply>) {
        let spoiled = Spoiled::default();
        // The answer's place is taken first, so that no append starts without one.
        while let Ok(place) = replies.reserve().await {
            let frame = tokio::select! {
                biased;
                () = self.server.shutdown.cancelled() => return place.send(Reply::Last(close_code::AWAY, stopping())),
                error = self.server.broker.access_ended() => return place.send(Reply::Last(close_code::POLICY, error)),
                () = replies.closed() => return,
                frame = frames.next() => frame,
                () = sleep(limits::CONSUMER_SILENCE), if self.settler.is_some() => return place.send(silent()),
            };
            let mut label = Label::default();
            // Boxed, so that an idle connection does not keep room for them.
            let taken = match frame {
                Some(Ok(Message::Text(text))) => Box::pin(self.text(text.into(), &mut label, &spoiled)).await,
                Some(Ok(Message::Binary(stream))) => Box::pin(self.binary(stream, &mut label)).await.map(Some),
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => Ok(None),
                Some(Ok(Message::Close(_))) | None => return,
                Some(Err(error)) => return place.send(unreadable(error)),
            };
            if let Some(outcome) = taken.unwrap_or_else(|error| Some(ready(Err(error)).boxed())) {
                let (Label { id, transaction }, spoiled) = (label, spoiled.clone());
                let outcome = outcome.inspect_err(move |_| transaction.into_iter().for_each(|it| spoiled.add(it)));
                place.send(Reply::Answer(outcome.map(|outcome| frames::answer(id, outcome)).boxed()));
            }
        }
    }

    /// `None` for a frame that needs no answer.
    async fn text(&self, text: Bytes, label: &mut Label, spoiled: &Spoiled) -> Result<Option<Outcome>> {
        let (bytes, mut share) = (text.len(), Share::empty(&self.server.broker));
        let reserved = if bytes > SMALL_FRAME_BYTES { share.grow_to(bytes).await } else { Ok(()) };
        let request;
        (request, *label) = by_size(bytes, move || {
            let mut label = Label::default();
            Ok((frames::parse(&text, &mut label), label))
        })
        .await?;
        reserved?;
        match (request?, &self.granted) {
            (Request::Append(append), _) => {
                share.grow_to(bytes).await?;
                self.submit(append, share).await.map(Some)
            }
            (Request::Credit(records), Some(granted)) => {
                granted.send_modify(|total| *total = total.saturating_add(records));
                Ok(None)
            }
            (Request::Credit(_), None) => {
                Err(Error::invalid("this connection gets no records: open it with ?from= or ?subscription="))
            }
            (Request::Settle(settlement), _) => self.settle(settlement, share, bytes).await.map(Some),
            (Request::Transact(step), _) => Ok(Some(step.take(self.server.broker.clone(), spoiled.clone()).boxed())),
        }
    }

    /// Runs beside the frames after it, so that many share one log write.
    async fn settle(&self, settlement: Settlement, mut share: Share, bytes: usize) -> Result<Outcome> {
        let Some(Settler { subscription, tasks }) = &self.settler else {
            return Err(Error::invalid("this connection does not consume: open it with ?subscription="));
        };
        let (subscription, kind, is_counted) =
            (subscription.clone(), frames::past_tense(&settlement), share.try_grow_to(bytes));
        let task = tasks.spawn(async move {
            let stale = settlement.apply(&subscription).await.map(|ids| StaleAnswer::from(ids).stale);
            drop(share);
            stale.map(|stale| Done::Settled { kind, stale })
        });
        let outcome = task.unwrap_or_else(|_| Err(Error::outcome_unknown("the frame's work was interrupted")));
        // While memory is short they still get through, one at a time.
        Ok(if is_counted { outcome.boxed() } else { ready(outcome.await).boxed() })
    }

    async fn binary(&self, stream: Bytes, label: &mut Label) -> Result<Outcome> {
        let (bytes, mut share) = (stream.len(), Share::empty(&self.server.broker));
        let body = ArrowBody::open(stream).await?;
        let (producer, idempotency_key) = frames::parse_metadata(body.schema(), label)?;
        share.grow_to(bytes).await?;
        let batch = body.decode(&mut share).await?;
        self.submit(Append { batch, producer, idempotency_key, step: None, transaction: label.transaction }, share)
            .await
    }

    async fn submit(&self, append: Append, share: Share) -> Result<Outcome> {
        let no_topic = || Error::invalid("a namespace's subscription takes no appends: use the topic's WebSocket");
        let pending = self.server.broker.submit(self.topic.as_ref().ok_or_else(no_topic)?, append).await?;
        let appended = self.server.detach(pending.inspect(move |_| drop(share)));
        Ok(appended.map_ok(|appended| Done::Appended(appended.into())).boxed())
    }
}

/// TCP alone takes many minutes to notice a host that has vanished, and its consumer would keep its place meanwhile.
fn silent() -> Reply {
    let seconds = limits::CONSUMER_SILENCE.as_secs();
    Reply::Last(
        close_code::POLICY,
        Error::unavailable(format!("the consumer sent no frame and no pong for {seconds} s")),
    )
}

/// After a fault below the level of messages, the start of the next frame cannot be found.
fn unreadable(error: axum::Error) -> Reply {
    let error = error.into_inner();
    match error.downcast_ref() {
        Some(tungstenite::Error::Capacity(_)) => {
            Reply::Last(close_code::SIZE, over_limit("the message", limits::WEBSOCKET_MESSAGE_BYTES))
        }
        _ => Reply::Last(close_code::PROTOCOL, Error::invalid(format!("the frame cannot be read: {error}"))),
    }
}
