//! What a consumer asks of a subscription, and what it gets.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AckIds, Issuer, Stamp};
use crate::units::format_exact_duration;
use crate::{Batch, Error, Offset, Position, Result, TopicName, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receive {
    pub max: usize,
    /// Stored bytes. The first record is given whatever its size.
    pub max_bytes: usize,
    /// How long to wait for a first record.
    pub wait: Duration,
    /// How long to go on gathering after it, while the batch is not full.
    pub linger: Duration,
}

impl Default for Receive {
    fn default() -> Self {
        Self { max: 100, max_bytes: 4 * limits::MIB, wait: Duration::ZERO, linger: Duration::ZERO }
    }
}

impl Receive {
    pub fn check(&self) -> Result<()> {
        for (name, value, most) in
            [("max", self.max, limits::PAGE_RECORDS), ("max_bytes", self.max_bytes, limits::PAGE_BYTES)]
        {
            if !(1..=most).contains(&value) {
                return Err(Error::invalid(format!("{name} must be from 1 to {most}, not {value}")));
            }
        }
        match [("wait", self.wait), ("linger", self.linger)].iter().find(|(_, span)| *span > limits::PAGE_WAIT) {
            Some((name, _)) => {
                Err(Error::invalid(format!("{name} may be {} at most", format_exact_duration(limits::PAGE_WAIT))))
            }
            None => Ok(()),
        }
    }
}

/// Records of one topic or partition, in offset order, now in flight at the consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivered {
    /// For a partition that was reached through its parent, the parent.
    pub topic: TopicName,
    pub partition: Option<u32>,
    pub batch: Batch,
    /// One for each record.
    pub stamps: Vec<Stamp>,
    pub issuer: Issuer,
}

#[derive(Clone, Debug)]
pub enum Ack {
    Ids(AckIds),
    /// Only on a single topic.
    Offsets(Vec<Offset>),
    /// Everything up to and including this offset, except dead letters and the delayed records that the
    /// subscription has set aside. Only on a single topic, and not on the shared types.
    Through(Offset),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nack {
    /// `None` takes the subscription's backoff, or else none.
    pub delay: Option<Duration>,
    /// Goes with the record if this makes it a dead letter.
    pub reason: Option<String>,
}

impl Nack {
    pub fn check(&self) -> Result<()> {
        if self.reason.as_ref().is_some_and(|reason| reason.len() > limits::REASON_BYTES) {
            return Err(Error::invalid(format!("a reason may have {} bytes at most", limits::REASON_BYTES)));
        }
        check_span("delay", self.delay.unwrap_or_default(), Duration::ZERO)
    }
}

/// Records to treat as acknowledged, delayed ones included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Skip {
    /// The oldest so many. Only on a single topic.
    Records(u64),
    /// All before this.
    To(Position),
}

impl Ack {
    pub fn check(&self) -> Result<()> {
        if matches!(self, Self::Offsets(offsets) if offsets.len() > limits::ACK_RECORDS) {
            return Err(too_many_acks());
        }
        Ok(())
    }
}

pub(super) fn too_many_acks() -> Error {
    let limit = limits::ACK_RECORDS as u64;
    Error::too_large(format!("one request may name {limit} records at most")).with("limit_records", limit)
}

/// Refuses a timeout or a delay below `least`, or past [`limits::SUBSCRIPTION_SPAN`].
pub fn check_span(name: &str, span: Duration, least: Duration) -> Result<()> {
    if (least..=limits::SUBSCRIPTION_SPAN).contains(&span) {
        return Ok(());
    }
    let least = if least.is_zero() { "0s".into() } else { format_exact_duration(least) };
    Err(Error::invalid(format!("{name} must be from {least} to {}", format_exact_duration(limits::SUBSCRIPTION_SPAN))))
}
