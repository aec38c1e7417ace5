//! Pulsar's transaction coordinator. Clients are told that there is one, number 0, which any broker speaks for.

use std::time::Duration;

use esker_broker::Broker;
use esker_types::transaction::TransactionId;
use esker_types::{Error, Result};

use crate::refusal::Refusal;
use crate::wire::{self, ServerError, TransactionAnswer, TransactionRequest};

/// Clients take its number of partitions for that of the coordinators.
pub(super) const ASSIGNMENT_TOPIC: &str = "persistent://pulsar/system/transaction_coordinator_assign";

pub(super) const COORDINATOR_CONNECT: u32 = 62;
pub(super) const NEW: u32 = 50;
pub(super) const ADD_PARTITION: u32 = 52;
pub(super) const ADD_SUBSCRIPTION: u32 = 54;
pub(super) const END: u32 = 56;

/// Each answer has the number after its command's.
pub(super) async fn answer(broker: Broker, number: u32, request: u64, step: Step) -> Vec<u8> {
    let (id, outcome) = match step {
        Step::Begin(timeout) => match broker.begin(timeout).await {
            Ok(info) => (Some(info.id), Ok(())),
            Err(error) => (None, Err(error)),
        },
        // A topic or a subscription joins with its first message or ack.
        Step::Check(id) => (Some(id), broker.check_open(id).await),
        Step::End(id, Some(false)) => (Some(id), broker.commit(id).await.map(drop)),
        Step::End(id, Some(true)) => (Some(id), broker.abort(id).await.map(drop)),
        Step::End(id, None) => (Some(id), Err(Error::invalid("the command says neither to commit nor to abort"))),
    };
    let refusal = |error: Error| match error.code.retryable() {
        // The one error after which clients ask again.
        true => Refusal::new(ServerError::CoordinatorNotFound, error.message),
        false => error.into(),
    };
    let ((error, message), mut frame) =
        (outcome.err().map(refusal).map(Refusal::fields).unwrap_or_default(), Vec::new());
    let answer = TransactionAnswer { request, transaction: id.map(|id| id.0), coordinator: Some(0), error, message };
    wire::encode_as(number + 1, &answer, &mut frame);
    frame
}

pub(super) enum Step {
    Begin(Option<Duration>),
    Check(TransactionId),
    /// With whether it aborts.
    End(TransactionId, Option<bool>),
}

impl Step {
    /// With the request's id.
    pub(super) fn of(frame: &wire::Frame) -> Result<(u64, Self)> {
        let TransactionRequest { request, subject } = frame.command()?;
        let id = TransactionId(subject.unwrap_or(0));
        Ok((
            request,
            match frame.number {
                // The field is named for seconds, and clients fill it with milliseconds.
                NEW => Self::Begin(subject.filter(|millis| *millis > 0).map(Duration::from_millis)),
                END => Self::End(id, frame.command::<wire::EndTransaction>()?.aborts),
                _ => Self::Check(id),
            },
        ))
    }
}
