//! What a consumer says of its deliveries, in a request's body or in a frame.

use std::time::Duration;

use esker_broker::Subscription;
use esker_client::wire::{AckRequest, ExtendRequest, NackRequest};
use esker_types::Result;
use esker_types::subscription::{Ack, AckIds, Nack};
use esker_types::transaction::TransactionId;

pub(crate) enum Settlement {
    Ack(Ack, Option<TransactionId>),
    Nack(AckIds, Nack),
    Extend(AckIds, Duration),
}

impl Settlement {
    pub fn ack(request: AckRequest<'_>, transaction: Option<TransactionId>) -> Result<Self> {
        request.try_into().map(|ack| Self::Ack(ack, transaction))
    }

    pub fn nack(request: NackRequest<'_>) -> Result<Self> {
        request.parse().map(|(ids, nack)| Self::Nack(ids, nack))
    }

    pub fn extend(request: ExtendRequest<'_>) -> Result<Self> {
        AckIds::parse(request.ack_ids).map(|ids| Self::Extend(ids, request.by.0))
    }

    /// Gives the ids on which it had no effect.
    pub async fn apply(self, subscription: &Subscription) -> Result<AckIds> {
        match self {
            Self::Ack(ack, None) => subscription.ack(ack).await,
            Self::Ack(ack, Some(transaction)) => {
                subscription.ack_in(transaction, ack).await.map(|()| AckIds::default())
            }
            Self::Nack(ids, nack) => subscription.nack(ids, nack).await,
            Self::Extend(ids, by) => subscription.extend(ids, by).await,
        }
    }
}
