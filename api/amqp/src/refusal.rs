//! AMQP's two ways to say no: closing a channel, or the connection.

use amq_protocol::protocol::{AMQPHardError, AMQPSoftError};
use esker_types::{Error, ErrorCode};

#[derive(Clone)]
pub(crate) struct Refusal {
    pub code: u16,
    pub text: String,
    pub ends_connection: bool,
}

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn soft(error: AMQPSoftError, text: impl Into<String>) -> Self {
        Self { code: error.get_id(), text: text.into(), ends_connection: false }
    }

    pub fn hard(error: AMQPHardError, text: impl Into<String>) -> Self {
        Self { code: error.get_id(), text: text.into(), ends_connection: true }
    }

    pub fn precondition(text: impl Into<String>) -> Self {
        Self::soft(AMQPSoftError::PRECONDITIONFAILED, text)
    }

    pub fn unsupported(what: &str) -> Self {
        Self::hard(AMQPHardError::NOTIMPLEMENTED, format!("Esker does not support {what}"))
    }

    pub fn missing(kind: &str, name: &str) -> Self {
        Self::soft(AMQPSoftError::NOTFOUND, format!("there is no {kind} {name:?}"))
    }
}

/// What may pass closes the connection, after which clients connect again.
impl From<Error> for Refusal {
    fn from(Error { code, message, .. }: Error) -> Self {
        match code {
            ErrorCode::NotFound => Self::soft(AMQPSoftError::NOTFOUND, message),
            ErrorCode::Forbidden | ErrorCode::Unauthenticated => Self::soft(AMQPSoftError::ACCESSREFUSED, message),
            ErrorCode::ConsumerConflict => Self::soft(AMQPSoftError::RESOURCELOCKED, message),
            ErrorCode::Internal | ErrorCode::DataDamaged => Self::hard(AMQPHardError::INTERNALERROR, message),
            code if code.retryable() => Self::hard(AMQPHardError::CONNECTIONFORCED, message),
            _ => Self::precondition(message),
        }
    }
}
