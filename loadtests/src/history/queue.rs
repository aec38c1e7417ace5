//! What the consumers of one subscription saw, and the check that it kept its promises.
//!
//! Times are the consumers' own. The server acted at some moment between a request and its answer, so each rule takes
//! the moment that is kindest to it.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use esker_types::Offset;

/// Hashes that stand for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content {
    pub key: Option<u64>,
    pub value: u64,
}

/// One record in the answer to a receive.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    /// Changes whenever a worker joins again.
    pub consumer: u64,
    pub offset: Offset,
    pub content: Content,
    /// As the server gave it.
    pub count: u32,
    /// When the receive was first sent.
    pub asked: Duration,
    pub received: Duration,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its consumer crashed, or has it still.
    Held,
    /// By a nack, or by leaving.
    Returned {
        sent: Duration,
    },
    Acked {
        sent: Duration,
        answered: Option<Duration>,
    },
}

#[derive(Clone, Debug)]
pub struct QueueHistory {
    /// Whether the subscription is key-shared.
    pub keyed: bool,
    pub ack_timeout: Duration,
    /// In the order in which they were received.
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum QueueViolation {
    #[error("{0:?} is not the record that the log has there")]
    Invented(Box<Delivery>),
    #[error("offset {0} left the backlog, but no consumer acknowledged it")]
    Skipped(Offset),
    #[error("{:?} was asked for after the ack of {:?} was answered", .0.later, .0.earlier)]
    ReturnedAfterAck(Box<Pair>),
    #[error("the count of {:?} does not go on from {:?}", .0.later, .0.earlier)]
    CountRepeated(Box<Pair>),
    #[error("{0:?} came while offset {1}, of the same key, was still open")]
    Overtaken(Box<Delivery>, Offset),
    #[error("{:?} came while another consumer had its key in {:?}", .0.later, .0.earlier)]
    KeyAtTwoConsumers(Box<Pair>),
}

#[derive(Clone, Copy, Debug)]
pub struct Pair {
    pub earlier: Delivery,
    pub later: Delivery,
}

fn pair(earlier: &Delivery, later: &Delivery) -> Box<Pair> {
    Box::new(Pair { earlier: *earlier, later: *later })
}

impl Content {
    pub fn of(key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        fn hash(part: impl Hash) -> u64 {
            let mut hasher = DefaultHasher::new();
            part.hash(&mut hasher);
            hasher.finish()
        }
        Self { key: key.map(hash), value: hash(value) }
    }
}

impl Delivery {
    fn ack_sent(&self) -> Option<Duration> {
        if let Ending::Acked { sent, .. } = self.ending { Some(sent) } else { None }
    }

    fn answer(&self) -> (u64, Duration) {
        (self.consumer, self.asked)
    }
}

impl QueueHistory {
    /// `log` is the whole topic from offset 0, and the subscription has said that its backlog is empty.
    pub fn check(&self, log: &[Content]) -> Result<(), QueueViolation> {
        let mut by_offset = vec![Vec::new(); log.len()];
        for delivery in &self.deliveries {
            if log.get(delivery.offset.0 as usize) != Some(&delivery.content) {
                return Err(QueueViolation::Invented(Box::new(*delivery)));
            }
            by_offset[delivery.offset.0 as usize].push(delivery);
        }
        let mut first_acks = Vec::new();
        for (offset, deliveries) in (0..).map(Offset).zip(&by_offset) {
            check_repeats(deliveries)?;
            let first_ack = deliveries.iter().filter_map(|delivery| delivery.ack_sent()).min();
            first_acks.push(first_ack.ok_or(QueueViolation::Skipped(offset))?);
        }
        if self.keyed {
            let mut by_key = BTreeMap::<u64, Vec<&Delivery>>::new();
            for delivery in &self.deliveries {
                delivery.content.key.into_iter().for_each(|key| by_key.entry(key).or_default().push(delivery));
            }
            for deliveries in by_key.values() {
                self.check_one_holder(deliveries, &first_acks)?;
                check_key_order(deliveries, &first_acks)?;
            }
        }
        Ok(())
    }

    /// A consumer is sure to have a record until it lets go, the ack timeout may have passed, or anyone acknowledges it.
    fn check_one_holder(&self, of_key: &[&Delivery], first_acks: &[Duration]) -> Result<(), QueueViolation> {
        let mut longest: Option<(Duration, &Delivery)> = None;
        for &delivery in of_key {
            let mut until = first_acks[delivery.offset.0 as usize].min(delivery.asked + self.ack_timeout);
            if let Ending::Returned { sent } = delivery.ending {
                until = until.min(sent);
            }
            match longest {
                // An answer that was slow may have lost its records on the way.
                _ if until <= delivery.received => {}
                Some((end, holder)) if end > delivery.received && holder.consumer != delivery.consumer => {
                    return Err(QueueViolation::KeyAtTwoConsumers(pair(holder, delivery)));
                }
                Some((end, _)) if end >= until => {}
                _ => longest = Some((until, delivery)),
            }
        }
        Ok(())
    }
}

fn check_repeats(of_record: &[&Delivery]) -> Result<(), QueueViolation> {
    for (index, later) in of_record.iter().enumerate() {
        for earlier in &of_record[..index] {
            if matches!(earlier.ending, Ending::Acked { answered: Some(answered), .. } if answered < later.asked) {
                return Err(QueueViolation::ReturnedAfterAck(pair(earlier, later)));
            }
            if later.count == earlier.count || (later.count < earlier.count && earlier.received < later.asked) {
                return Err(QueueViolation::CountRepeated(pair(earlier, later)));
            }
        }
    }
    Ok(())
}

/// When a record arrives, each earlier one of its key has been acknowledged, or is ahead of it in the same answer.
fn check_key_order(of_key: &[&Delivery], first_acks: &[Duration]) -> Result<(), QueueViolation> {
    let first_ack = |offset: &Offset| first_acks[offset.0 as usize];
    let mut open: BTreeMap<Offset, Duration> = of_key.iter().map(|it| (it.offset, first_ack(&it.offset))).collect();
    for answer in of_key.chunk_by(|one, next| one.answer() == next.answer()) {
        while open.first_key_value().is_some_and(|(_, acked)| *acked <= answer[0].received) {
            open.pop_first();
        }
        let mut due =
            open.iter().filter(|(_, acked)| **acked > answer[0].received).map(|(offset, _)| offset).peekable();
        for delivery in answer {
            due.next_if_eq(&&delivery.offset);
            if let Some(&&missing) = due.peek().filter(|due| ***due < delivery.offset) {
                return Err(QueueViolation::Overtaken(Box::new(**delivery), missing));
            }
        }
    }
    Ok(())
}
