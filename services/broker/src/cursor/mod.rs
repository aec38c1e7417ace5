//! The one way to read a topic, whichever tier its records are in.

mod compaction;
mod interleaved;
mod keyed;
mod single;
mod topic_reader;
mod view;

use std::fmt;

use esker_types::{Batch, Error, Namespace, Offset, Position, Result, TopicName};
use serde::{Serialize, Serializer};

pub(crate) use self::compaction::Compactions;
use self::interleaved::Interleaved;
use self::single::Single;
pub(crate) use self::topic_reader::TopicReader;
pub use self::view::{Survivors, View};
use crate::Broker;
use crate::access::Keys;
use crate::shard::is_partitioned;

/// The most that one call gives, except that it gives at least one record.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub records: usize,
    pub bytes: usize,
}

impl Budget {
    pub fn has_room(self) -> bool {
        self.records > 0 && self.bytes > 0
    }

    pub fn spend(&mut self, batch: &Batch) {
        self.records = self.records.saturating_sub(batch.len());
        self.bytes = self.bytes.saturating_sub(batch.byte_len());
    }
}

/// Where a cursor would go on. As text it is a position; as JSON, a number if it is an offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bookmark(pub Position);

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Bookmark {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Position::Offset(offset) => serializer.serialize_u64(offset.0),
            other => serializer.collect_str(other),
        }
    }
}

enum Over {
    Topic(Box<Single>),
    Partitions(Box<Interleaved>),
}

pub struct Cursor {
    broker: Broker,
    namespace: Namespace,
    keys: Keys,
    over: Over,
    incarnation: u64,
}

impl Cursor {
    pub(crate) async fn open(
        broker: &Broker,
        name: &TopicName,
        from: Position,
        to: Option<Position>,
        seen_in: Option<u64>,
        view: View,
        keys: Keys,
    ) -> Result<Self> {
        let incarnation = broker.context.incarnation;
        let carried = if let Position::Partitions(position) = &from { Some(position.incarnation) } else { None };
        if let Some(later) = seen_in.max(carried).filter(|seen_in| *seen_in > incarnation) {
            let message = format!("incarnation {later} is not of this cluster, which is in incarnation {incarnation}");
            return Err(Error::invalid(message));
        }
        let over = match Single::open(broker, name, from.clone(), to.clone(), seen_in, view.clone()).await {
            Err(error) if is_partitioned(&error) => {
                Over::Partitions(Box::new(Interleaved::open(broker, name, from, to, view).await?))
            }
            single => Over::Topic(Box::new(single?)),
        };
        Ok(Self { broker: broker.clone(), namespace: name.namespace(), keys, over, incarnation })
    }

    /// The next records, all of one partition, or `None` when it has caught up or finished. It never waits for
    /// new ones, but does while it is held.
    ///
    /// Cancel-safe, and after an error it can be called again.
    pub async fn next(&mut self, budget: Budget) -> Result<Option<Batch>> {
        if self.finished() {
            return Ok(None);
        }
        let Self { broker, namespace, keys, over, .. } = self;
        let reading = async {
            let budget = broker.context.pace_read(namespace.as_str(), budget).await;
            loop {
                let read = match over {
                    Over::Topic(cursor) => cursor.next(budget).await?,
                    Over::Partitions(cursor) => cursor.next(budget).await?,
                };
                let Some(batch) = read.map(|batch| keys.sift(batch)).transpose()? else { return Ok(None) };
                if !batch.is_empty() {
                    broker.context.note_read(namespace.as_str(), &batch);
                    return Ok(Some(batch));
                }
                tokio::task::coop::consume_budget().await;
            }
        };
        broker.while_allowed(reading).await
    }

    /// Whether its namespace or tenant is over a quota on reading.
    pub fn is_held(&self) -> bool {
        self.broker.context.read_delay(self.namespace.as_str()).is_some()
    }

    /// On a partitioned topic, the partition of the records that it gave last.
    pub fn partition(&self) -> Option<u32> {
        if let Over::Partitions(cursor) = &self.over { Some(cursor.partition()) } else { None }
    }

    /// Until there may be more to read, or the cursor has finished. Cancel-safe.
    pub async fn wait(&mut self) -> Result<()> {
        match &mut self.over {
            Over::Topic(cursor) => self.broker.while_allowed(cursor.wait()).await,
            Over::Partitions(cursor) => self.broker.while_allowed(cursor.wait()).await,
        }
    }

    pub fn position(&self) -> Bookmark {
        Bookmark(match &self.over {
            Over::Topic(cursor) => cursor.position(),
            Over::Partitions(cursor) => cursor.position(),
        })
    }

    /// How many times the cluster has been restored. An offset means the same record only within one incarnation.
    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// Whether it has given everything that the topic held when its owner last answered.
    pub fn caught_up(&self) -> bool {
        match &self.over {
            Over::Topic(cursor) => cursor.caught_up(),
            Over::Partitions(cursor) => cursor.caught_up(),
        }
    }

    /// Of a topic that is not partitioned, when its owner last answered.
    pub fn known_end(&self) -> Option<Offset> {
        if let Over::Topic(cursor) = &self.over { Some(cursor.reader.known_end()) } else { None }
    }

    /// Whether it has reached `to`.
    pub fn finished(&self) -> bool {
        match &self.over {
            Over::Topic(cursor) => cursor.finished(),
            Over::Partitions(cursor) => cursor.finished(),
        }
    }
}
