//! Appends and acknowledgements that take effect together.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, Offset, Result, Slot, Timestamp, TopicName, quoted};

/// Its coordinator's slot in the top bits, and a time in the rest. Pulsar's clients leave room for 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransactionId(pub u64);

impl TransactionId {
    const TIME_BITS: u32 = u64::BITS - crate::limits::SLOTS.ilog2();

    pub fn new(slot: Slot, time: Timestamp) -> Self {
        Self(u64::from(slot.0) << Self::TIME_BITS | time.0 as u64 & ((1 << Self::TIME_BITS) - 1))
    }

    pub fn slot(self) -> Slot {
        Slot((self.0 >> Self::TIME_BITS) as u16)
    }
}

impl fmt::Display for TransactionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for TransactionId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16 && !text.starts_with('+'));
        number.map(Self).ok_or_else(|| Error::invalid(format!("{} is not a transaction's id", quoted(text))))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransactionState {
    Open,
    Committed,
    Aborted,
    /// Aborted by the server.
    TimedOut,
}

impl TransactionState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Committed => "committed",
            Self::Aborted => "aborted",
            Self::TimedOut => "timed_out",
        }
    }

    /// For a request that comes too late.
    pub fn refusal(self, id: TransactionId) -> Error {
        let what = match self {
            Self::Open => "has ended",
            Self::Committed => "has been committed",
            Self::Aborted => "has been aborted, so none of it took effect; begin another",
            Self::TimedOut => "has timed out, so none of it took effect; begin another",
        };
        let error = Error::new(ErrorCode::TransactionEnded, format!("transaction {id} {what}"));
        if self == Self::Open { error } else { error.with("state", self.name().to_owned()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionInfo {
    pub id: TransactionId,
    pub state: TransactionState,
    pub deadline: Timestamp,
    /// Once it is committed: where its records lie in each topic or partition.
    pub appended: Vec<(TopicName, Range<Offset>)>,
}
