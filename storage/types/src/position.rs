use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Offset, PartitionOffsets, Result, Timestamp};

/// A place in a topic, as a reader names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    Earliest,
    /// One past the last record, at the moment it is resolved.
    Latest,
    Offset(Offset),
    /// The first record published at or after this time.
    Time(Timestamp),
    /// Where an earlier read of a partitioned topic stopped.
    Partitions(Box<PartitionOffsets>),
}

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text {
            "earliest" => Some(Self::Earliest),
            "latest" => Some(Self::Latest),
            _ if text.bytes().all(|b| b.is_ascii_digit()) => {
                text.parse().ok().map(Offset).filter(|offset| *offset <= Offset::MAX).map(Self::Offset)
            }
            _ if text.starts_with('p') => PartitionOffsets::parse(text).map(Box::new).map(Self::Partitions),
            _ => text.parse().ok().map(Self::Time),
        };
        parsed.ok_or_else(|| {
            Error::invalid(format!(
                "{} is not a position: use earliest, latest, an offset, an RFC 3339 time such as 2026-01-01T10:00:00Z, \
                 or the `next` of an earlier read",
                quoted(text)
            ))
        })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Offset(offset) => offset.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Partitions(offsets) => offsets.fmt(f),
        }
    }
}
