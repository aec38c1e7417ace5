//! Reads the partitions of a topic by turns, each in its own order.

use std::time::Duration;

use esker_types::{Batch, Error, ErrorCode, Offset, PartitionOffsets, Position, Result, Timestamp, TopicName, limits};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout_at};

use super::{Budget, Single, View};
use crate::Broker;
use crate::partitioned::for_each;

/// How often a reader without an end looks for partitions that were added.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Each partition that is being read holds a few MiB. With more than this many, only one is at a time, and a
/// turn is long enough to be worth starting.
const READ_TOGETHER: usize = 8;
const LONG_TURN_BYTES: usize = limits::MIB;

type Waits = FuturesUnordered<BoxFuture<'static, (usize, Result<()>)>>;

struct Partition {
    cursor: Single,
    /// Whether it is among the waits.
    awaited: bool,
}

impl Partition {
    fn is_drained(&self) -> bool {
        self.cursor.caught_up() || self.cursor.finished()
    }
}

pub(super) struct Interleaved {
    broker: Broker,
    name: TopicName,
    to: Option<Position>,
    view: View,
    /// All of its position but the offsets.
    base: PartitionOffsets,
    partitions: Vec<Partition>,
    /// Whose turn it is, and what that partition has given in it.
    turn: (usize, usize),
    last: usize,
    /// When to ask the parent again. `None` if added partitions would lie past `to`.
    look_at: Option<Instant>,
    /// Once the caller has waited, idle partitions report their new records through `waits`.
    following: bool,
    // In a mutex only so that a cursor is `Sync`; it is never locked.
    waits: parking_lot::Mutex<Waits>,
}

fn in_partition(position: &Position, partition: u32) -> Position {
    match position {
        Position::Partitions(offsets) => Position::Offset(offsets.of(partition)),
        other => other.clone(),
    }
}

fn future_time(position: &Position) -> Option<Timestamp> {
    if let Position::Time(time) = *position { Some(time).filter(|time| *time > Timestamp::now()) } else { None }
}

fn replaced(name: &TopicName) -> Error {
    Error::not_found(format!("the position is in another topic, or in one named {name} that has been deleted"))
}

impl Interleaved {
    pub(super) async fn open(
        broker: &Broker,
        name: &TopicName,
        from: Position,
        to: Option<Position>,
        view: View,
    ) -> Result<Self> {
        let family = broker.family(name).await?;
        for position in [Some(&from), to.as_ref()].into_iter().flatten() {
            match position {
                Position::Offset(_) => {
                    return Err(Error::invalid(format!(
                        "{name} is partitioned, so an offset is no position in it: use earliest, latest, a time or \
                         the `next` of an earlier read, or read one partition, such as {name}-partition-0"
                    )));
                }
                Position::Partitions(offsets) if !offsets.is_of(family.head.topic.id) => return Err(replaced(name)),
                _ => {}
            }
        }
        let mut base = PartitionOffsets::new(family.head.topic.id, broker.context.incarnation);
        let mut seen_in = None;
        base.not_before = future_time(&from);
        if let Position::Partitions(earlier) = &from {
            (base.turn, base.not_before, seen_in) = (earlier.turn, earlier.not_before, Some(earlier.incarnation));
            if let Some(lost) =
                (family.partitions.len() as u32..limits::PARTITIONS).find(|&n| earlier.of(n) > Offset(0))
            {
                let message = format!("the position is in partition {lost} of {name}, which no longer has it");
                let error = Error::new(ErrorCode::OffsetOutOfRange, message).with("partition", u64::from(lost));
                return Err(if earlier.incarnation < base.incarnation { error.with("restored_end", 0) } else { error });
            }
        }
        let mut cursor = Self {
            broker: broker.clone(),
            name: name.clone(),
            look_at: to.as_ref().is_none_or(|to| future_time(to).is_some()).then(|| Instant::now() + LOOK_EVERY),
            to,
            view,
            turn: (base.turn as usize % family.partitions.len(), 0),
            base,
            partitions: Vec::new(),
            last: 0,
            following: false,
            waits: Waits::new().into(),
        };
        cursor.add(family.partitions, &from, seen_in).await?;
        // Partitions that are added from here on hold only new records.
        if cursor.view == View::Compacted {
            cursor.view = View::All;
        }
        Ok(cursor)
    }

    /// Opens those of `all` that it does not read yet.
    async fn add(&mut self, all: Vec<TopicName>, from: &Position, seen_in: Option<u64>) -> Result<()> {
        let (broker, to, view) = (&self.broker, self.to.as_ref(), &self.view);
        let open = |(partition, name): (u32, TopicName)| async move {
            let (from, to) = (in_partition(from, partition), to.map(|to| in_partition(to, partition)));
            let opened = Single::open(broker, &name, from, to, seen_in, view.clone()).await;
            opened.map_err(|error| error.with("partition", u64::from(partition)))
        };
        let added: Vec<_> = (0..).zip(all).skip(self.partitions.len()).collect();
        for mut cursor in for_each(added, open).await? {
            cursor.from_time = self.base.not_before;
            self.partitions.push(Partition { cursor, awaited: false });
        }
        Ok(())
    }

    /// Learns of added partitions and, unless the waits tell it, of where the drained ones end.
    async fn look(&mut self) -> Result<()> {
        let family = self.broker.family(&self.name).await?;
        if !self.base.is_of(family.head.topic.id) {
            return Err(Error::not_found(format!("topic {} has been deleted", self.name)));
        }
        if !self.following {
            let drained = self.partitions.iter().filter(|partition| partition.is_drained());
            let readers: Vec<_> = drained.map(|partition| partition.cursor.reader.clone()).collect();
            for_each(readers, |reader| async move { reader.resolve(Position::Latest).await }).await?;
        }
        self.add(family.partitions, &Position::Offset(Offset(0)), None).await?;
        self.look_at = Some(Instant::now() + LOOK_EVERY);
        Ok(())
    }

    /// Starts a wait for each drained partition, and takes those that have ended.
    fn tend_waits(&mut self) -> Result<()> {
        let waits = self.waits.get_mut();
        loop {
            for (index, partition) in self.partitions.iter_mut().enumerate() {
                if !partition.awaited && partition.cursor.caught_up() && !partition.cursor.finished() {
                    let (reader, offset) = (partition.cursor.reader.clone(), partition.cursor.offsets.start);
                    waits.push(async move { (index, reader.wait_past(offset).await) }.boxed());
                    partition.awaited = true;
                }
            }
            let Some((index, outcome)) = waits.next().now_or_never().flatten() else { return Ok(()) };
            self.partitions[index].awaited = false;
            outcome?;
        }
    }

    pub(super) async fn next(&mut self, budget: Budget) -> Result<Option<Batch>> {
        if self.look_at.is_some_and(|at| at <= Instant::now() || (!self.following && self.caught_up())) {
            self.look().await?;
        }
        if self.following {
            self.tend_waits()?;
        }
        let count = self.partitions.len();
        for _ in 0..count {
            let (index, given) = self.turn;
            let partition = &mut self.partitions[index];
            let batch = if partition.is_drained() { Ok(None) } else { partition.cursor.next(budget).await };
            let batch = batch.map_err(|error| error.with("partition", index as u64))?;
            self.turn.1 = given + batch.as_ref().map_or(0, Batch::byte_len);
            let spent = batch.is_none() || partition.is_drained();
            if spent || count <= READ_TOGETHER || self.turn.1 >= LONG_TURN_BYTES {
                self.turn = ((index + 1) % count, 0);
                if spent || count > READ_TOGETHER {
                    partition.cursor.release();
                }
            }
            if batch.is_some() {
                (self.last, self.base.turn) = (index, index as u32 + 1);
                return Ok(batch);
            }
        }
        Ok(None)
    }

    pub(super) async fn wait(&mut self) -> Result<()> {
        self.following = true;
        loop {
            self.tend_waits()?;
            if self.finished() || !self.caught_up() {
                return Ok(());
            }
            let until = self.look_at.unwrap_or_else(|| Instant::now() + LOOK_EVERY);
            match timeout_at(until, self.waits.get_mut().next()).await {
                Ok(Some((index, outcome))) => {
                    self.partitions[index].awaited = false;
                    outcome?;
                }
                _ if self.look_at.is_some() => self.look().await?,
                _ => {}
            }
        }
    }

    pub(super) fn partition(&self) -> u32 {
        self.last as u32
    }

    pub(super) fn position(&self) -> Position {
        let mut position = Box::new(self.base.clone());
        position.offsets = self.partitions.iter().map(|partition| partition.cursor.offsets.start).collect();
        Position::Partitions(position)
    }

    pub(super) fn caught_up(&self) -> bool {
        self.partitions.iter().all(Partition::is_drained)
    }

    pub(super) fn finished(&self) -> bool {
        self.partitions.iter().all(|partition| partition.cursor.finished())
    }
}
