//! What makes an append safe to retry, and what it answers.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::name::checked_text;
use crate::{Error, Offset, Result, limits};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ProducerName(Arc<str>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct IdempotencyKey(Arc<str>);

pub(crate) fn label(what: &str, text: &str) -> Result<Arc<str>> {
    if text.is_empty() || text.len() > limits::LABEL_BYTES || text.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "{} is not a valid {what}: use 1 to {} bytes without control characters",
            quoted(text),
            limits::LABEL_BYTES
        )));
    }
    Ok(text.into())
}

impl FromStr for ProducerName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        label("producer name", text).map(Self)
    }
}

impl FromStr for IdempotencyKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        label("idempotency key", text).map(Self)
    }
}

checked_text!(ProducerName);
checked_text!(IdempotencyKey);

/// A named producer, and the sequence number of the first record that it is sending.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Producer {
    pub name: ProducerName,
    pub sequence: u64,
}

/// The answer to an append, given once every record of it is durable.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Appended {
    /// The offset of the request's first record. `None` on a partitioned topic, or if that record is a duplicate
    /// of one stored so many requests ago that its offset is no longer tracked.
    pub first_offset: Option<Offset>,
    /// The records in the request, duplicates included.
    pub count: u64,
    /// How many had been stored before. In each partition they are the leading ones.
    pub duplicates: u64,
    /// On a partitioned topic, one for each record.
    pub results: Vec<Placement>,
    /// On a topic with key versions, one for each record. `None` for a record without a key, and for a duplicate
    /// whose version is no longer tracked.
    pub key_versions: Vec<Option<u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    pub partition: u32,
    /// `None` for a duplicate whose offset is no longer tracked.
    pub offset: Option<Offset>,
}
