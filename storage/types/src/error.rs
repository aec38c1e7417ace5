//! The error that reaches users, whatever their protocol.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

const RETRY_AFTER: &str = "retry_after_seconds";

/// Nodes exchange these by position: add new codes at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorCode {
    InvalidRequest,
    NotFound,
    /// A producer's sequence jumped ahead of the next one expected.
    SequenceGap,
    /// An idempotency key came again with other records.
    IdempotencyConflict,
    TooLarge,
    UnsupportedMediaType,
    OffsetOutOfRange,
    Throttled,
    /// Nothing happened, and the same request may succeed later.
    Unavailable,
    /// The write may or may not have been stored.
    OutcomeUnknown,
    /// Stored bytes are missing or fail their checksum. The message names them.
    DataDamaged,
    Internal,
    /// Another consumer has the exclusive subscription, or this consumer's name.
    ConsumerConflict,
    /// A key does not have the version that a record expects.
    VersionConflict,
    /// A value does not fit its topic's schema.
    SchemaViolation,
    /// A new schema breaks its topic's rule of compatibility.
    SchemaIncompatible,
    Forbidden,
    /// A tenant or a namespace cannot be deleted while it holds anything.
    NotEmpty,
    Unauthenticated,
    /// A key or an acknowledgement is another transaction's, or has been overtaken. This one is to be aborted.
    TransactionConflict,
    /// The transaction has been committed or aborted, or has timed out.
    TransactionEnded,
}

impl ErrorCode {
    const NAMES: [(Self, &'static str); 21] = [
        (Self::InvalidRequest, "invalid_request"),
        (Self::NotFound, "not_found"),
        (Self::SequenceGap, "sequence_gap"),
        (Self::IdempotencyConflict, "idempotency_conflict"),
        (Self::TooLarge, "too_large"),
        (Self::UnsupportedMediaType, "unsupported_media_type"),
        (Self::OffsetOutOfRange, "offset_out_of_range"),
        (Self::Throttled, "throttled"),
        (Self::Unavailable, "unavailable"),
        (Self::OutcomeUnknown, "outcome_unknown"),
        (Self::DataDamaged, "data_damaged"),
        (Self::Internal, "internal"),
        (Self::ConsumerConflict, "consumer_conflict"),
        (Self::VersionConflict, "version_conflict"),
        (Self::SchemaViolation, "schema_violation"),
        (Self::SchemaIncompatible, "schema_incompatible"),
        (Self::Forbidden, "forbidden"),
        (Self::NotEmpty, "not_empty"),
        (Self::Unauthenticated, "unauthenticated"),
        (Self::TransactionConflict, "transaction_conflict"),
        (Self::TransactionEnded, "transaction_ended"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().find(|(_, known)| *known == name).map(|(code, _)| *code)
    }

    /// Whether the same request may succeed later. After `OutcomeUnknown` a retry is safe only with a
    /// producer sequence or an idempotency key.
    pub fn retryable(self) -> bool {
        matches!(self, Self::Throttled | Self::Unavailable | Self::OutcomeUnknown)
    }
}

/// A fact about an error that a program can act on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    Number(u64),
    Text(String),
}

impl From<u64> for Detail {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<String> for Detail {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
    pub details: BTreeMap<String, Detail>,
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), details: BTreeMap::new() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::InvalidRequest, message)
    }

    pub fn unauthenticated(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unauthenticated, message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Forbidden, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::NotFound, message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::TooLarge, message)
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Unavailable, message)
    }

    pub fn outcome_unknown(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::OutcomeUnknown, message)
    }

    pub fn damaged(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::DataDamaged, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(ErrorCode::Internal, message)
    }

    #[must_use]
    pub fn with(mut self, name: &str, detail: impl Into<Detail>) -> Self {
        self.details.insert(name.to_owned(), detail.into());
        self
    }

    /// Says when to try again.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        self.with(RETRY_AFTER, wait.as_secs_f64().ceil().max(1.0) as u64)
    }

    pub fn retry_after_seconds(&self) -> Option<u64> {
        if let Some(Detail::Number(seconds)) = self.details.get(RETRY_AFTER) { Some(*seconds) } else { None }
    }

    /// Puts `place`, such as "line 3", in front of the message.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Quotes a user's text for a message: escaped, and cut so that a huge input makes no huge error.
pub fn quoted(text: &str) -> String {
    const SHOWN_CHARS: usize = 64;
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}

/// `None` in place of `not_found`.
pub fn unless_missing<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code == ErrorCode::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
