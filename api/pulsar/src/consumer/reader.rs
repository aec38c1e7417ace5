//! Reads a topic for a consumer that has no subscription, a whole batch at a time.

use esker_broker::{Broker, Budget, Cursor};
use esker_types::{Batch, ErrorCode, Offset, Position, Result, TopicName};

use super::DELIVERY_BYTES;
use crate::entry::Envelope;

pub(crate) struct Reader {
    broker: Broker,
    topic: TopicName,
    cursor: Cursor,
    pub start: Offset,
    /// The beginning of a batch whose rest has not been read yet, and how many records that has.
    unfinished: (Vec<Batch>, usize),
}

impl Reader {
    pub async fn open(broker: &Broker, topic: &TopicName, start: Offset) -> Result<Self> {
        let cursor = match broker.cursor(topic, Position::Offset(start), None).await {
            Err(error) if error.code == ErrorCode::OffsetOutOfRange => {
                broker.cursor(topic, Position::Earliest, None).await
            }
            opened => opened,
        };
        Ok(Self { broker: broker.clone(), topic: topic.clone(), cursor: cursor?, start, unfinished: <_>::default() })
    }

    /// Waits for about `wanted` records. What expires under a slow reader is passed over. Cancel-safe.
    pub async fn next(&mut self, wanted: usize) -> Result<Vec<Batch>> {
        loop {
            let read = self.cursor.next(Budget { records: wanted.max(self.unfinished.1), bytes: DELIVERY_BYTES }).await;
            match read {
                Ok(Some(mut batch)) => {
                    let last = batch.iter().last().map(|last| (last.offset, Envelope::of(&last)));
                    let Some((entry, left)) = last.map(|(at, last)| (last.entry_at(at), last.records_left())) else {
                        continue;
                    };
                    let whole = batch.take_while(|stored, _| left == 0 || stored.offset < entry);
                    let is_same_entry = |earlier: &Batch| earlier.end_offset() > entry && left > 0;
                    let mut ready: Vec<_> =
                        self.unfinished.0.extract_if(.., |earlier| !is_same_entry(earlier)).collect();
                    ready.extend((!whole.is_empty()).then_some(whole));
                    self.unfinished.0.extend((!batch.is_empty()).then_some(batch));
                    self.unfinished.1 = left;
                    if !ready.is_empty() {
                        return Ok(ready);
                    }
                }
                // A batch is stored all at once, so the rest of this one has been erased.
                Ok(None) if !self.unfinished.0.is_empty() => return Ok(std::mem::take(&mut self.unfinished).0),
                Ok(None) => self.cursor.wait().await?,
                Err(error) if error.code == ErrorCode::OffsetOutOfRange => {
                    self.cursor = self.broker.cursor(&self.topic, Position::Earliest, None).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
