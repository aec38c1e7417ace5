//! Esker's errors as Kafka's. The code decides whether a client tries again, so it depends on what was asked.

use esker_types::{Error, ErrorCode};
pub(crate) use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

#[derive(Clone)]
pub(crate) struct Refusal {
    pub code: Code,
    pub message: String,
}

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

pub(crate) fn text(text: impl Into<String>) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub(crate) fn code_of<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().err().map_or(0, |refusal| refusal.code.code())
}

pub(crate) fn message_of<T>(outcome: &Outcome<T>) -> Option<StrBytes> {
    outcome.as_ref().err().map(|refusal| text(format!("{:.1000}", refusal.message)))
}

impl Refusal {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Where a client looks for the coordinator again if the refusal may pass.
    pub fn of_coordinator(error: Error, forbidden: Code) -> Self {
        match error.code {
            code if code.retryable() => Self::new(Code::CoordinatorNotAvailable, error.message),
            ErrorCode::Forbidden | ErrorCode::Unauthenticated => Self::new(forbidden, error.message),
            _ => error.into(),
        }
    }

    pub fn of_group(error: Error) -> Self {
        match error.code {
            ErrorCode::TooLarge => Self::new(Code::GroupMaxSizeReached, error.message),
            _ => Self::of_coordinator(error, Code::GroupAuthorizationFailed),
        }
    }

    /// Replaces one code by another, which the same clients understand in this answer.
    pub fn with(self, present: Code, wanted: Code) -> Self {
        if self.code == present { Self { code: wanted, ..self } } else { self }
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self::new(code, code.to_string())
    }
}

/// For a request about a topic.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let code = match error.code {
            ErrorCode::NotFound => Code::UnknownTopicOrPartition,
            ErrorCode::Forbidden | ErrorCode::Unauthenticated => Code::TopicAuthorizationFailed,
            ErrorCode::SequenceGap => Code::OutOfOrderSequenceNumber,
            ErrorCode::TooLarge => Code::MessageTooLarge,
            ErrorCode::OffsetOutOfRange => Code::OffsetOutOfRange,
            ErrorCode::Throttled | ErrorCode::Unavailable => Code::NotLeaderOrFollower,
            ErrorCode::OutcomeUnknown => Code::RequestTimedOut,
            ErrorCode::TransactionEnded => Code::InvalidProducerEpoch,
            ErrorCode::DataDamaged | ErrorCode::Internal => {
                tracing::error!(%error, "a Kafka client's request failed");
                Code::UnknownServerError
            }
            _ => Code::InvalidRequest,
        };
        Self::new(code, error.message)
    }
}
