//! Makes a consumer's acks durable in their order, as many in one write as have gathered during the last.

use std::ops::Range;
use std::time::Duration;

use esker_broker::Subscription;
use esker_types::subscription::{Ack, AckIds, Issuer, Nack, Stamp};
use esker_types::transaction::TransactionId;
use esker_types::{ErrorCode, Offset, Result, TopicName, limits};
use tokio::sync::{mpsc, oneshot};

use crate::connection::Link;
use crate::positions;
use crate::refusal::Refusal;
use crate::wire::{self, Acknowledged, MessageId};

pub(super) const QUEUE: usize = 1024;

#[derive(Default)]
pub(super) struct Settlement {
    pub stamps: Option<(Issuer, Vec<Stamp>)>,
    /// Entries that this connection does not hold, as the client has them from an earlier one.
    pub others: Vec<MessageId>,
    pub is_cumulative: bool,
    pub transaction: Option<TransactionId>,
    pub refusal: Option<Refusal>,
    /// To answer once it is durable.
    pub request: Option<u64>,
    pub done: Option<oneshot::Sender<()>>,
}

pub(super) async fn nack_now(subscription: &Subscription, issuer: &Issuer, stamps: &[Stamp]) -> Result<()> {
    for some in stamps.chunks(limits::ACK_RECORDS) {
        let mut ids = AckIds::default();
        ids.add(issuer, some);
        subscription.nack(ids, Nack { delay: Some(Duration::ZERO), reason: None }).await?;
    }
    Ok(())
}

pub(super) struct Settler {
    pub link: Link,
    pub topic: TopicName,
    /// A reader has none, and its acks are only answered.
    pub subscription: Option<Subscription>,
    pub consumer: u64,
    pub has_one_consumer: bool,
}

impl Settler {
    /// Ends when an ack has failed for good. The consumer then reconnects, and gets those records again.
    pub async fn run(self, mut queue: mpsc::Receiver<Settlement>) {
        let mut settlements = Vec::new();
        while queue.recv_many(&mut settlements, QUEUE).await > 0 {
            let outcome = self.store(&mut settlements).await;
            let mut frames = Vec::new();
            for Settlement { refusal, request, .. } in settlements.iter_mut().filter(|it| it.request.is_some()) {
                let refusal = outcome.clone().err().map(Refusal::from).or(refusal.take());
                let (error, message) = refusal.map(Refusal::fields).unwrap_or_default();
                wire::encode(&Acknowledged { consumer: self.consumer, error, message, request: *request }, &mut frames);
            }
            if !frames.is_empty() {
                self.link.outbox.send_frames(frames).await;
            }
            if let Err(error) = outcome {
                return tracing::debug!(topic = %self.topic, %error, "a Pulsar consumer's acks failed");
            }
            settlements.drain(..).filter_map(|settlement| settlement.done).for_each(|done| _ = done.send(()));
        }
    }

    async fn store(&self, settlements: &mut [Settlement]) -> Result<()> {
        for some in settlements.chunk_by_mut(|one, next| one.transaction == next.transaction) {
            let transaction = some[0].transaction;
            match self.store_in(transaction, some).await {
                // The client aborts. What the transaction has not taken would otherwise stay in flight for ever.
                Err(error) if transaction.is_some() && !error.code.retryable() => {
                    for settlement in some {
                        settlement.refusal = Some(error.clone().into());
                        self.give_back(settlement).await?;
                    }
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn give_back(&self, settlement: &Settlement) -> Result<()> {
        let Some((subscription, (issuer, stamps))) = self.subscription.as_ref().zip(settlement.stamps.as_ref()) else {
            return Ok(());
        };
        nack_now(subscription, issuer, stamps).await
    }

    async fn store_in(&self, transaction: Option<TransactionId>, settlements: &mut [Settlement]) -> Result<()> {
        let mut ids = AckIds::default();
        for (issuer, stamps) in settlements.iter().filter_map(|settlement| settlement.stamps.as_ref()) {
            for some in stamps.chunks(limits::ACK_RECORDS) {
                if ids.len() >= limits::ACK_RECORDS {
                    self.ack(transaction, Ack::Ids(std::mem::take(&mut ids))).await?;
                }
                ids.add(issuer, some);
            }
        }
        if !ids.is_empty() {
            self.ack(transaction, Ack::Ids(ids)).await?;
        }
        for settlement in settlements.iter_mut().filter(|settlement| !settlement.others.is_empty()) {
            match self.ack_others(transaction, &settlement.others, settlement.is_cumulative).await {
                Err(error) if error.code == ErrorCode::OffsetOutOfRange => settlement.refusal = Some(error.into()),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The router has waited out a change of owner already, so one more attempt covers an answer that was lost.
    async fn ack(&self, transaction: Option<TransactionId>, ack: Ack) -> Result<()> {
        let Some(subscription) = &self.subscription else { return Ok(()) };
        let attempt = async |ack| match transaction {
            Some(transaction) => subscription.ack_in(transaction, ack).await,
            None => subscription.ack(ack).await.map(drop),
        };
        match attempt(ack.clone()).await {
            Err(error) if error.code.retryable() => attempt(ack).await,
            outcome => outcome,
        }
    }

    async fn ack_others(
        &self,
        transaction: Option<TransactionId>,
        ids: &[MessageId],
        is_cumulative: bool,
    ) -> Result<()> {
        let mut offsets = Vec::new();
        for id in ids {
            let Some(entry) = id.entry_offset() else { continue };
            let Range { start: Offset(start), end: Offset(end) } = self.extent(id, entry).await?;
            if !is_cumulative {
                offsets.extend((start..end).map(Offset));
            } else if let Some(last) = end.checked_sub(1) {
                self.ack(transaction, Ack::Through(Offset(last))).await?;
            }
            while offsets.len() >= limits::ACK_RECORDS {
                self.ack(transaction, Ack::Offsets(offsets.drain(..limits::ACK_RECORDS).collect())).await?;
            }
        }
        if offsets.is_empty() { Ok(()) } else { self.ack(transaction, Ack::Offsets(offsets)).await }
    }

    /// What an id surely stands for; the rest comes again. On a shared subscription a batch's first record may have gone
    /// to this consumer alone, under the batch's id. A batch that is partly acknowledged may be sealed.
    async fn extent(&self, id: &MessageId, entry: Offset) -> Result<Range<Offset>> {
        let is_partial = id.unacked.iter().any(|word| *word != 0);
        match (is_partial, self.has_one_consumer) {
            (true, _) => Ok(entry..entry),
            (false, true) => positions::extent(&self.link.broker, &self.topic, entry).await,
            (false, false) => Ok(entry..entry.next()),
        }
    }
}
