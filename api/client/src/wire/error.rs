//! The error body, and how a stream reports a failure after its status has been sent.

use std::collections::BTreeMap;

use esker_types::{Detail, Error, ErrorCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// The body of every answer that is not a success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: ErrorObject,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ErrorObject {
    /// A stable name for the kind of error.
    #[schema(example = "invalid_request")]
    pub code: String,
    pub message: String,
    /// Whether the same request may succeed later.
    pub retryable: bool,
    /// Facts that a program can act on, such as `line` or `limit_bytes`.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub details: BTreeMap<String, Value>,
}

pub fn http_status(code: ErrorCode) -> u16 {
    match code {
        ErrorCode::InvalidRequest => 400,
        ErrorCode::Unauthenticated => 401,
        ErrorCode::Forbidden => 403,
        ErrorCode::NotFound => 404,
        ErrorCode::SequenceGap
        | ErrorCode::IdempotencyConflict
        | ErrorCode::ConsumerConflict
        | ErrorCode::SchemaIncompatible
        | ErrorCode::NotEmpty
        | ErrorCode::TransactionConflict
        | ErrorCode::TransactionEnded
        | ErrorCode::VersionConflict => 409,
        ErrorCode::TooLarge => 413,
        ErrorCode::UnsupportedMediaType => 415,
        ErrorCode::OffsetOutOfRange => 416,
        ErrorCode::SchemaViolation => 422,
        ErrorCode::Throttled => 429,
        ErrorCode::DataDamaged | ErrorCode::Internal => 500,
        ErrorCode::Unavailable => 503,
        ErrorCode::OutcomeUnknown => 504,
    }
}

impl From<Error> for ErrorObject {
    fn from(error: Error) -> Self {
        let details = error.details.into_iter().map(|(name, detail)| match detail {
            Detail::Number(number) => (name, number.into()),
            Detail::Text(text) => (name, text.into()),
        });
        Self {
            code: error.code.name().to_owned(),
            message: error.message,
            retryable: error.code.retryable(),
            details: details.collect(),
        }
    }
}

impl From<ErrorObject> for Error {
    fn from(object: ErrorObject) -> Self {
        let details = object.details.into_iter().map(|(name, value)| match value {
            Value::String(text) => (name, Detail::Text(text)),
            other => (name, other.as_u64().map_or_else(|| Detail::Text(other.to_string()), Detail::Number)),
        });
        let details = details.collect();
        match ErrorCode::from_name(&object.code) {
            Some(code) => Self { code, message: object.message, details },
            // A newer server's code. It must not read as "nothing happened", which only the server can promise.
            None => {
                let code = if object.retryable { ErrorCode::OutcomeUnknown } else { ErrorCode::Internal };
                Self { code, message: object.message, details }.with("code", object.code)
            }
        }
    }
}

impl From<Error> for ErrorBody {
    fn from(error: Error) -> Self {
        Self { error: error.into() }
    }
}

impl From<ErrorBody> for Error {
    fn from(body: ErrorBody) -> Self {
        body.error.into()
    }
}

/// How much of a stream's end a client keeps for [`stream_failure`].
pub const STREAM_FAILURE_BYTES: usize = 16 * 1024;

/// The cause that a failed stream gave, if `tail`, the last bytes received, holds one.
///
/// A stream is complete only if its HTTP body ends properly (and, for Arrow, with the end marker). One that
/// fails writes an [`ErrorBody`] as its last line and then breaks off the body. In Arrow that line sits in a
/// message that no reader can decode. Call this only once the body has broken off, since data can hold any
/// line. `None` means that the connection was lost before a cause arrived.
pub fn stream_failure(tail: &[u8]) -> Option<Error> {
    let last_line = tail.trim_ascii_end().rsplit(|byte| *byte == b'\n').next()?;
    let json = last_line.strip_prefix(b"data: ").unwrap_or(last_line);
    serde_json::from_slice::<ErrorBody>(json).ok().map(Error::from)
}
