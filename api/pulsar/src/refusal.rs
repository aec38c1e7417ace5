//! An error as Pulsar's binary protocol gives it.

use esker_types::{Error, ErrorCode};

use crate::wire::{Failure, ServerError};

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub error: ServerError,
    pub message: String,
}

impl Refusal {
    pub fn new(error: ServerError, message: impl Into<String>) -> Self {
        Self { error, message: message.into() }
    }

    pub fn not_allowed(message: impl Into<String>) -> Self {
        Self::new(ServerError::NotAllowed, message)
    }

    pub fn of(self, request: u64) -> Failure {
        Failure { request, error: self.error as i32, message: self.message }
    }

    /// For the answers that have an error and a message of their own.
    pub fn fields(self) -> (Option<i32>, Option<String>) {
        (Some(self.error as i32), Some(self.message))
    }
}

impl From<Error> for Refusal {
    fn from(Error { code, message, details }: Error) -> Self {
        let error = match code {
            ErrorCode::Unauthenticated => ServerError::Authentication,
            ErrorCode::Forbidden => ServerError::Authorization,
            ErrorCode::NotFound if details.contains_key("transaction") => ServerError::TransactionNotFound,
            ErrorCode::TransactionEnded => ServerError::InvalidTransactionStatus,
            ErrorCode::TransactionConflict => ServerError::TransactionConflict,
            ErrorCode::NotFound => ServerError::TopicNotFound,
            ErrorCode::ConsumerConflict => ServerError::ConsumerBusy,
            ErrorCode::SchemaIncompatible => ServerError::IncompatibleSchema,
            ErrorCode::DataDamaged | ErrorCode::Internal => ServerError::Unknown,
            _ if code.retryable() => ServerError::ServiceNotReady,
            _ => ServerError::NotAllowed,
        };
        Self { error, message }
    }
}
