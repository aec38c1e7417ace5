//! An instance's input. It reads on from where its subscriptions stand and acknowledges cumulatively, which spares
//! them the work of handing out each record, and keeps the records in order whatever fails.

use std::collections::VecDeque;
use std::time::Duration;

use esker_broker::{Broker, Budget, Cursor, Subscription};
use esker_types::function::Lane;
use esker_types::{Batch, Offset, Position, Result, StoredRecord, TopicName, unless_missing};
use futures::future::select_all;
use tokio::time::{Instant, timeout};
use twox_hash::XxHash3_64;

use crate::inputs;
use crate::instance::Instance;

const LONGEST_WAIT: Duration = Duration::from_millis(250);
const LOOK_FOR_PARTITIONS: Duration = Duration::from_secs(5);

/// Which records are one instance's.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    instance: u32,
    of: u32,
}

impl Share {
    pub fn of_batch(self, records: &Batch) -> Result<Batch> {
        let place = |stored: &StoredRecord<'_>| stored.record.key.map_or(stored.offset.0, XxHash3_64::oneshot);
        match self.of {
            1 => Ok(records.clone()),
            of => records.filtered(|stored| place(stored) % u64::from(of) == u64::from(self.instance)),
        }
    }
}

struct Reader {
    cursor: Cursor,
    subscription: Subscription,
    acked_before: Offset,
    unused: VecDeque<Batch>,
}

pub(crate) struct Feed {
    broker: Broker,
    inputs: Vec<TopicName>,
    pub share: Share,
    pub lanes: Vec<Lane>,
    readers: Vec<Reader>,
    turn: usize,
    looked: Instant,
}

/// Each batch with the number of its lane.
pub(crate) type Pieces = VecDeque<(usize, Batch)>;

impl Feed {
    pub async fn open(Instance { entry, number, .. }: &Instance, broker: Broker) -> Result<Self> {
        let (inputs, mut lanes, mut readers) = (entry.job.inputs.clone(), Vec::new(), Vec::new());
        for (topic, partition) in inputs::lanes_of(&broker, &inputs).await? {
            let subscription = inputs::subscription(&broker, entry, *number, &topic)?;
            if unless_missing(subscription.place().await)?.is_none() {
                // A partition has been added, or the topic has been created anew.
                inputs::ensure(&subscription, Position::Earliest).await?;
            }
            let info = broker.describe(&topic).await?;
            let next = subscription.place().await?.0.next_offset.max(info.start_offset);
            let cursor = broker.cursor(&topic, Position::Offset(next), None).await?;
            lanes.push(Lane { topic, id: info.id, partition, next, is_caught_up: false });
            readers.push(Reader { cursor, subscription, acked_before: next, unused: VecDeque::new() });
        }
        let share = Share { instance: *number, of: entry.job.parallelism };
        Ok(Self { broker, inputs, share, lanes, readers, turn: 0, looked: Instant::now() })
    }

    /// Whether it is to be opened anew, for more partitions.
    pub async fn is_outgrown(&mut self) -> Result<bool> {
        if self.looked.elapsed() < LOOK_FOR_PARTITIONS {
            return Ok(false);
        }
        self.looked = Instant::now();
        Ok(inputs::lanes_of(&self.broker, &self.inputs).await?.len() != self.lanes.len())
    }

    /// What there is now. The lanes take turns to be first.
    pub async fn take(&mut self, mut budget: Budget) -> Result<Pieces> {
        let (mut pieces, count) = (Pieces::new(), self.lanes.len());
        self.turn += 1;
        for number in (0..count).map(|step| (self.turn + step) % count) {
            let (reader, lane) = (&mut self.readers[number], &mut self.lanes[number]);
            lane.is_caught_up = false;
            while budget.has_room() && !lane.is_caught_up {
                // Under a quota it would wait, with records in hand.
                if !pieces.is_empty() && reader.cursor.is_held() {
                    break;
                }
                let next = match reader.unused.pop_front() {
                    Some(unused) => Some(unused),
                    None => reader.cursor.next(budget).await?,
                };
                let Some(mut rest) = next else {
                    lane.is_caught_up = true;
                    break;
                };
                let batch = rest.take(budget.records, budget.bytes);
                if !rest.is_empty() {
                    reader.unused.push_front(rest);
                }
                budget.spend(&batch);
                pieces.push_back((number, batch));
            }
        }
        Ok(pieces)
    }

    pub fn is_caught_up(&self) -> bool {
        self.lanes.iter().all(|lane| lane.is_caught_up)
    }

    pub fn give_back(&mut self, pieces: Pieces) {
        pieces.into_iter().rev().for_each(|(number, batch)| self.readers[number].unused.push_front(batch));
    }

    /// For new records, but not for long.
    pub async fn wait(&mut self) -> Result<()> {
        let waits = self.readers.iter_mut().map(|reader| Box::pin(reader.cursor.wait()));
        timeout(LONGEST_WAIT, select_all(waits)).await.map_or(Ok(()), |(outcome, ..)| outcome)
    }

    /// For the next commit. `kept` gives the first record of a lane that must stay unacknowledged.
    pub fn acks(&mut self, kept: impl Fn(&Lane) -> Option<Offset>) -> Vec<(Subscription, Offset)> {
        let ack = |(lane, reader): (&Lane, &mut Reader)| {
            let before = Some(kept(lane).unwrap_or(lane.next)).filter(|before| *before > reader.acked_before)?;
            reader.acked_before = before;
            Some((reader.subscription.clone(), Offset(before.0 - 1)))
        };
        self.lanes.iter().zip(&mut self.readers).filter_map(ack).collect()
    }
}
