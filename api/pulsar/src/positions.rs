//! Message ids and times as offsets. The ledger is always 0, and an entry is the offset of its first record.

use std::ops::Range;

use esker_broker::{Broker, Budget};
use esker_types::{Batch, Error, ErrorCode, Offset, Position, Result, StoredRecord, TopicName, limits};

use crate::entry::Envelope;
use crate::wire::MessageId;

impl MessageId {
    pub(crate) fn of_entry(entry: Offset, partition: Option<i32>) -> Self {
        Self { entry: entry.0 as i64, partition, ..Self::default() }
    }

    pub(crate) fn of_record(stored: &StoredRecord<'_>, partition: Option<i32>) -> Self {
        let place = Envelope::of(stored).place;
        Self {
            batch_index: place.map(|place| place.index as i32),
            batch_size: place.map(|place| place.size as i32),
            ..Self::of_entry(Envelope::entry_of(stored), partition)
        }
    }

    /// What an empty topic ends with, and a duplicate gets.
    pub(crate) fn none() -> Self {
        Self { ledger: -1, entry: -1, ..Self::default() }
    }

    /// `None` for one that names no entry of Esker's.
    pub(crate) fn entry_offset(&self) -> Option<Offset> {
        u64::try_from(self.entry).ok().map(Offset).filter(|offset| self.ledger == 0 && *offset <= Offset::MAX)
    }

    pub(crate) fn record_offset(&self) -> Option<Offset> {
        Some(self.entry_offset()?.plus(self.batch_index.unwrap_or(0).max(0) as u64))
    }

    /// Where to go on so that its entry comes next, on a topic that holds `offsets`.
    pub(crate) fn start_in(&self, offsets: &Range<Offset>) -> Result<Offset> {
        match self.ledger {
            ..0 => Ok(offsets.start),
            0 => Ok(Offset(self.entry.max(0) as u64).clamp(offsets.start, offsets.end)),
            i64::MAX => Ok(offsets.end),
            ledger => {
                Err(Error::invalid(format!("ledger {ledger} is not Esker's, whose message ids all have ledger 0")))
            }
        }
    }
}

/// Starts with the first record in `offsets` that has not expired.
async fn first_from(broker: &Broker, topic: &TopicName, offsets: Range<Offset>) -> Result<Option<Batch>> {
    let read = async {
        let mut cursor =
            broker.cursor(topic, Position::Offset(offsets.start), Some(Position::Offset(offsets.end))).await?;
        cursor.next(Budget { records: 1, bytes: 1 }).await
    };
    unless_expired(read.await)
}

/// To be asked again, when the topic's start is known anew.
fn unless_expired<T>(outcome: Result<T>) -> Result<T> {
    outcome.map_err(
        |error| if error.code == ErrorCode::OffsetOutOfRange { Error::unavailable(error.message) } else { error },
    )
}

/// The id of the last record in `offsets`, which may end in erased ones.
pub(crate) async fn last_id(
    broker: &Broker,
    topic: &TopicName,
    mut offsets: Range<Offset>,
) -> Result<Option<MessageId>> {
    let (mut last, mut reach) = (None, 1u64);
    while last.is_none() && !offsets.is_empty() {
        let from = Offset(offsets.end.0.saturating_sub(reach)).max(offsets.start);
        let cursor = broker.cursor(topic, Position::Offset(from), Some(Position::Offset(offsets.end)));
        let mut cursor = unless_expired(cursor.await)?;
        while let Some(batch) = unless_expired(cursor.next(Budget { records: usize::MAX, bytes: limits::MIB }).await)? {
            last = batch.iter().last().map(|stored| MessageId::of_record(&stored, crate::names::partition_of(topic)));
        }
        (offsets.end, reach) = (from, reach.saturating_mul(16));
    }
    Ok(last)
}

/// The offsets of the batch that starts at `entry`; or if none does, that offset alone.
pub(crate) async fn extent(broker: &Broker, topic: &TopicName, entry: Offset) -> Result<Range<Offset>> {
    let is_held = broker.offsets(topic).await?.contains(&entry);
    let batch = if is_held { first_from(broker, topic, entry..entry.next()).await? } else { None };
    let place = batch.and_then(|batch| Envelope::of(&batch.iter().next()?).place);
    Ok(entry..entry.plus(place.filter(|place| place.index == 0).map_or(1, |place| place.size.into())))
}

/// The first record that its producer stamped with `millis` or later. Those are the times that Pulsar's clients see,
/// and no index has them, so this bisects.
pub(crate) async fn at_time(broker: &Broker, topic: &TopicName, millis: u64) -> Result<Offset> {
    let Range { start: mut low, end: mut high } = broker.offsets(topic).await?;
    while low < high {
        let middle = low.plus((high.0 - low.0) / 2);
        let batch = first_from(broker, topic, middle..high).await?.unwrap_or_default();
        match batch.iter().next().filter(|stored| Envelope::of(stored).publish_millis < millis) {
            Some(earlier) => low = earlier.offset.next(),
            None => high = middle,
        }
    }
    Ok(low)
}
