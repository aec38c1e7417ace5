//! Which partition a key goes to, and where a reader of all partitions stands.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Offset, Timestamp, TopicId, limits};

/// XXH64 with seed 0, modulo the count. Producers may rely on it: it must never change.
pub fn partition_for(key: &[u8], partitions: u32) -> u32 {
    (twox_hash::XxHash64::oneshot(0, key) % u64::from(partitions.max(1))) as u32
}

/// A position in a partitioned topic. Users see it as an opaque string.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionOffsets {
    /// Tells the topic from another of the same name.
    topic: u32,
    pub incarnation: u64,
    /// The partition to read first, so that a reader of small pages starves none.
    pub turn: u32,
    /// A starting time that lay in the future, so that no offsets stood for it.
    pub not_before: Option<Timestamp>,
    /// A partition that was added since is at offset 0.
    pub offsets: Vec<Offset>,
}

impl PartitionOffsets {
    const PREFIX: &str = "p1.";

    pub fn new(topic: TopicId, incarnation: u64) -> Self {
        Self { topic: topic.0 as u32, incarnation, turn: 0, not_before: None, offsets: Vec::new() }
    }

    pub fn is_of(&self, topic: TopicId) -> bool {
        self.topic == topic.0 as u32
    }

    pub fn of(&self, partition: u32) -> Offset {
        self.offsets.get(partition as usize).copied().unwrap_or_default()
    }

    /// Notes that the partition has been read up to `next`.
    pub fn advance(&mut self, partition: u32, next: Offset) {
        if partition < limits::PARTITIONS {
            self.offsets.resize(self.offsets.len().max(partition as usize + 1), Offset(0));
            self.offsets[partition as usize] = next;
            self.turn = partition + 1;
        }
    }

    /// The text ends in a count, so that one that was cut short is not taken for another position.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (fields, count) = text.strip_prefix(Self::PREFIX)?.rsplit_once('_')?;
        let mut numbers = fields.split('.').map(|field| u64::from_str_radix(field, 16).ok());
        let [topic, incarnation, turn, time] = [(); 4].map(|()| numbers.next().flatten());
        let offsets = numbers.take(limits::PARTITIONS as usize + 1);
        let offsets: Vec<_> = offsets.map(|n| n.map(Offset).filter(|n| *n <= Offset::MAX)).collect::<Option<_>>()?;
        let whole = count.strip_suffix('p')?.parse() == Ok(offsets.len());
        (whole && offsets.len() <= limits::PARTITIONS as usize).then_some(Self {
            topic: topic?.try_into().ok()?,
            incarnation: incarnation?,
            turn: turn?.try_into().ok()?,
            not_before: Some(Timestamp(time?.try_into().ok()?)).filter(|time| time.0 > 0),
            offsets,
        })
    }
}

impl fmt::Display for PartitionOffsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, incarnation, turn, not_before, offsets } = self;
        write!(f, "{}{topic:x}.{incarnation:x}.{turn:x}.{:x}", Self::PREFIX, not_before.unwrap_or_default().0)?;
        offsets.iter().try_for_each(|offset| write!(f, ".{:x}", offset.0))?;
        write!(f, "_{}p", offsets.len())
    }
}
