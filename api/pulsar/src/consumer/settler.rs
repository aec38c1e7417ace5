//! Makes a consumer's acks durable in their order, as many in one write as have gathered during the last.

use std::ops::Range;

use esker_broker::Subscription;
use esker_types::subscription::{Ack, AckIds, Issuer, Stamp};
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
    pub refusal: Option<Refusal>,
    /// To answer once it is durable.
    pub request: Option<u64>,
    pub done: Option<oneshot::Sender<()>>,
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
        let mut ids = AckIds::default();
        for (issuer, stamps) in settlements.iter().filter_map(|settlement| settlement.stamps.as_ref()) {
            for some in stamps.chunks(limits::ACK_RECORDS) {
                if ids.len() >= limits::ACK_RECORDS {
                    self.ack(Ack::Ids(std::mem::take(&mut ids))).await?;
                }
                ids.add(issuer, some);
            }
        }
        if !ids.is_empty() {
            self.ack(Ack::Ids(ids)).await?;
        }
        for settlement in settlements.iter_mut().filter(|settlement| !settlement.others.is_empty()) {
            match self.ack_others(&settlement.others, settlement.is_cumulative).await {
                Err(error) if error.code == ErrorCode::OffsetOutOfRange => settlement.refusal = Some(error.into()),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The router has waited out a change of owner already, so one more attempt covers an answer that was lost.
    async fn ack(&self, ack: Ack) -> Result<()> {
        let Some(subscription) = &self.subscription else { return Ok(()) };
        match subscription.ack(ack.clone()).await {
            Err(error) if error.code.retryable() => subscription.ack(ack).await.map(drop),
            outcome => outcome.map(drop),
        }
    }

    async fn ack_others(&self, ids: &[MessageId], is_cumulative: bool) -> Result<()> {
        let mut offsets = Vec::new();
        for id in ids {
            let Some(entry) = id.entry_offset() else { continue };
            let Range { start: Offset(start), end: Offset(end) } = self.extent(id, entry).await?;
            if !is_cumulative {
                offsets.extend((start..end).map(Offset));
            } else if let Some(last) = end.checked_sub(1) {
                self.ack(Ack::Through(Offset(last))).await?;
            }
            while offsets.len() >= limits::ACK_RECORDS {
                self.ack(Ack::Offsets(offsets.drain(..limits::ACK_RECORDS).collect())).await?;
            }
        }
        if offsets.is_empty() { Ok(()) } else { self.ack(Ack::Offsets(offsets)).await }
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
