//! Where a consumer's records come from: a subscription, or a reader's cursor.

use std::ops::RangeInclusive;
use std::time::Duration;

use esker_broker::Session;
use esker_types::subscription::{Issuer, Receive, Stamp, SubscriptionSettings, SubscriptionType};
use esker_types::{Batch, ErrorCode, Offset, Position, Result, Timestamp, TopicName};

use super::DELIVERY_BYTES;
use super::joining::{Joining, TYPES};
use super::reader::Reader;
use crate::connection::Link;
use crate::refusal::{Outcome, Refusal};
use crate::wire::{ServerError, Subscribe};
use crate::{names, positions, schemas};

const LONG_POLL: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(200);
/// Bounds what one wait has to turn into frames.
const DELIVERY_RECORDS: i64 = 10_000;

pub(crate) enum Feed {
    Subscription(Box<Session>),
    Reader(Box<Reader>),
}

/// Records in offset order.
#[derive(Default)]
pub(crate) struct Fed {
    pub batches: Vec<Batch>,
    /// From a subscription, one for each record.
    pub stamps: Vec<Stamp>,
    pub issuer: Option<Issuer>,
}

impl Subscribe {
    fn key_ranges(&self) -> Outcome<Vec<RangeInclusive<u16>>> {
        let is_keyed = self.subscription_type()? == SubscriptionType::KeyShared;
        let Some(sticky) = self.key_sharing.as_ref().filter(|it| it.is_sticky && is_keyed) else {
            return Ok(Vec::new());
        };
        let ranges: Option<Vec<_>> =
            sticky.ranges.iter().map(|it| Some(it.first.try_into().ok()?..=it.last.try_into().ok()?)).collect();
        ranges
            .filter(|ranges| !ranges.is_empty())
            .ok_or_else(|| Refusal::not_allowed("a sticky consumer needs ranges from 0 to 65535"))
    }

    pub(super) fn subscription_type(&self) -> Outcome<SubscriptionType> {
        let kind = TYPES.get(self.kind as usize).map(|(kind, _)| *kind);
        kind.ok_or_else(|| Refusal::not_allowed(format!("there is no subscription type {}", self.kind)))
    }
}

impl Feed {
    pub(super) async fn open(Link { broker, .. }: &Link, topic: &TopicName, asked: &Subscribe) -> Outcome<Self> {
        let kind = asked.subscription_type()?;
        if asked.reads_compacted() && !(kind.has_one_active_consumer() && names::is_persistent(topic)) {
            return Err(Refusal::not_allowed(
                "only an exclusive or failover subscription of a persistent topic reads compacted",
            ));
        }
        if asked.may_create_topic == Some(false) && broker.partitions(topic).await?.is_none() {
            return Err(Refusal::new(ServerError::TopicNotFound, format!("there is no topic {topic}")));
        }
        names::open_one(broker, topic).await?;
        schemas::admit_consumer(broker, topic, asked.schema.as_ref()).await?;
        if asked.is_durable == Some(false) {
            let start = reader_start(broker, topic, asked).await?;
            return Ok(Self::Reader(Box::new(Reader::open(broker, topic, start).await?)));
        }
        let joining = Joining {
            subscription: &asked.subscription,
            consumer: asked.name(),
            kind,
            from: if asked.starts_at_earliest() { Position::Earliest } else { Position::Latest },
            ranges: asked.key_ranges()?,
            settings: SubscriptionSettings { is_replicated: asked.is_replicated.filter(|it| *it), ..<_>::default() },
        };
        Ok(Self::Subscription(Box::new(joining.join(broker, topic).await?)))
    }

    /// Waits for about as many records as `permits`, and for ever without any. Cancel-safe.
    pub async fn next(&mut self, permits: i64) -> Result<Fed> {
        if permits <= 0 {
            return std::future::pending().await;
        }
        let max = permits.min(DELIVERY_RECORDS) as usize;
        loop {
            let fed = match self {
                Self::Reader(reader) => reader.next(max).await.map(|batches| Some(Fed { batches, ..Fed::default() })),
                Self::Subscription(session) => {
                    let request = Receive { max, max_bytes: DELIVERY_BYTES, wait: LONG_POLL, linger: Duration::ZERO };
                    // One topic gives one part.
                    let part = session.receive(request).await.map(|mut parts| parts.pop());
                    part.map(|part| {
                        part.map(|it| Fed { batches: vec![it.batch], stamps: it.stamps, issuer: Some(it.issuer) })
                    })
                }
            };
            match fed {
                Ok(Some(fed)) => return Ok(fed),
                Ok(None) => {}
                Err(error) if error.code.retryable() || error.code == ErrorCode::OffsetOutOfRange => {
                    tokio::time::sleep(RETRY).await
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Pulsar counts a redelivery only when a client asks for it, so what a consumer had fetched ahead goes back uncounted.
    pub async fn close(self) {
        if let Self::Subscription(session) = self
            && let Err(error) = session.release().await
        {
            tracing::debug!(%error, "a Pulsar consumer could not give its records back");
        }
    }
}

async fn reader_start(broker: &esker_broker::Broker, topic: &TopicName, asked: &Subscribe) -> Result<Offset> {
    let offsets = broker.offsets(topic).await?;
    if !names::is_persistent(topic) {
        return Ok(offsets.end);
    }
    if let Some(sought) = broker.unpark(topic, &asked.subscription).await? {
        return Ok(sought);
    }
    match (&asked.start, asked.rollback_seconds()) {
        (_, seconds @ 1..) => {
            let since = Timestamp::now().minus(Duration::from_secs(seconds));
            positions::at_time(broker, topic, (since.0 / 1000).max(0) as u64).await
        }
        (Some(id), _) => id.start_in(&offsets),
        (None, _) => Ok(if asked.starts_at_earliest() { offsets.start } else { offsets.end }),
    }
}
