//! The one way to read a topic, whichever tier its records are in.

mod topic_reader;

use std::fmt;
use std::ops::Range;

use esker_types::{Batch, Error, ErrorCode, Offset, Position, Result, Timestamp, TopicName};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::{Serialize, Serializer};

pub(crate) use self::topic_reader::TopicReader;
use crate::shard::Resolved;
use crate::{Broker, calls};

/// The most that one call gives, except that it gives at least one record.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub records: usize,
    pub bytes: usize,
}

/// Where a cursor would go on. As text it is a position; as JSON, a number if it is an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark(Position);

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Bookmark {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Position::Offset(offset) => serializer.serialize_u64(offset.0),
            other => serializer.collect_str(&other),
        }
    }
}

pub struct Cursor {
    reader: TopicReader,
    /// What is left to give to the caller.
    offsets: Range<Offset>,
    /// Bounds that lay in the future when the cursor was opened, so that no offset stood for them yet.
    from_time: Option<Timestamp>,
    to_time: Option<Timestamp>,
    buffered: Batch,
    // In a mutex only so that a cursor is `Sync`; it is never locked.
    stream: parking_lot::Mutex<Option<BoxStream<'static, Result<Batch>>>>,
}

fn future_time(position: Position, resolved: &Resolved) -> Option<Timestamp> {
    match position {
        Position::Time(time) if resolved.offset == resolved.end_offset && time > Timestamp::now() => Some(time),
        _ => None,
    }
}

impl Cursor {
    pub(crate) async fn open(broker: &Broker, name: &TopicName, from: Position, to: Option<Position>) -> Result<Self> {
        let start =
            broker.router.call(name.slot(), calls::Resolve { name: name.clone(), topic: None, position: from }).await?;
        let Resolved { offset, start_offset, end_offset, .. } = start;
        if !(start_offset..=end_offset).contains(&offset) {
            let message =
                format!("offset {offset} is out of range: {name} starts at {start_offset} and ends at {end_offset}");
            let error = Error::new(ErrorCode::OffsetOutOfRange, message);
            return Err(error.with("start_offset", start_offset.0).with("end_offset", end_offset.0));
        }
        let reader = TopicReader::new(broker, name, start.topic, end_offset);
        let (end, to_time) = match to {
            None => (Offset::MAX, None),
            Some(Position::Latest) => (end_offset, None),
            Some(Position::Offset(end)) => (end, None),
            Some(position) => {
                let resolved = reader.resolve(position).await?;
                future_time(position, &resolved).map_or((resolved.offset, None), |time| (Offset::MAX, Some(time)))
            }
        };
        let from_time = future_time(from, &start);
        Ok(Self { reader, offsets: offset..end, from_time, to_time, buffered: Batch::default(), stream: None.into() })
    }

    /// The next records, or `None` when it has caught up or finished. It never waits for new ones.
    ///
    /// Cancel-safe, and after an error it can be called again.
    pub async fn next(&mut self, budget: Budget) -> Result<Option<Batch>> {
        while self.buffered.is_empty() {
            if self.finished() {
                return Ok(None);
            }
            let stream = self.stream.get_mut();
            match stream.get_or_insert_with(|| self.reader.stream(self.offsets.clone())).next().await {
                Some(Ok(batch)) => self.buffer(batch),
                ended => {
                    *stream = None;
                    return ended.transpose();
                }
            }
        }
        let batch = self.buffered.take(budget.records, budget.bytes);
        self.offsets.start = batch.end_offset();
        Ok(Some(batch))
    }

    fn buffer(&mut self, mut batch: Batch) {
        if let Some(from) = self.from_time {
            let early = batch.take_while(|stored, _| stored.publish_time < from);
            self.offsets.start = self.offsets.start.max(early.end_offset());
            self.from_time = self.from_time.filter(|_| batch.is_empty());
        }
        self.buffered = match self.to_time {
            Some(to) => {
                let in_time = batch.take_while(|stored, _| stored.publish_time < to);
                if !batch.is_empty() {
                    self.offsets.end = in_time.end_offset();
                }
                in_time
            }
            None => batch,
        };
    }

    /// Until there may be more to read, or the cursor has finished. Cancel-safe.
    pub async fn wait(&mut self) -> Result<()> {
        if self.finished() { Ok(()) } else { self.reader.wait_past(self.offsets.start).await }
    }

    pub fn position(&self) -> Bookmark {
        Bookmark(self.from_time.map_or(Position::Offset(self.offsets.start), Position::Time))
    }

    /// Whether it has given everything that the topic held when its owner last answered.
    pub fn caught_up(&self) -> bool {
        self.offsets.start >= self.reader.known_end()
    }

    /// Whether it has reached `to`.
    pub fn finished(&self) -> bool {
        self.offsets.is_empty()
    }
}
