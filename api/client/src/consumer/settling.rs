//! Acks, nacks and extensions. An id names one delivery, so each of them is safe to send again.

use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

use esker_types::subscription::{Nack, check_span};
use esker_types::transaction::TransactionId;
use esker_types::{Offset, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use tokio::time::Instant;

use super::{AckId, Consumer};
use crate::transport::Effect;
use crate::wire::{AckRequest, DurationField, ExtendRequest, NackRequest, StaleAnswer};

/// Taken before the future begins, so that the future is `Send` whatever the iterator is.
fn ids_of(records: impl IntoIterator<Item: AsRef<AckId>>) -> Vec<AckId> {
    records.into_iter().map(|record| record.as_ref().clone()).collect()
}

fn texts(ids: &[AckId]) -> Vec<Cow<'_, str>> {
    ids.iter().map(|id| id.as_str().into()).collect()
}

impl Consumer {
    /// Takes deliveries or their ids, and resolves when the ack is durable. A late or repeated ack counts.
    ///
    /// Gives the ids that acknowledged nothing, because they are from before a seek or a restore.
    pub fn ack(&self, records: impl IntoIterator<Item: AsRef<AckId>>) -> BoxFuture<'_, Result<Vec<AckId>>> {
        let ids = ids_of(records);
        async move {
            let stale =
                self.post("ack", &ids, AckRequest { ack_ids: Some(texts(&ids)), ..AckRequest::default() }).await?;
            ids.iter().for_each(AckId::settle);
            Ok(stale)
        }
        .boxed()
    }

    pub(crate) fn ack_in(
        &self,
        transaction: TransactionId,
        records: impl IntoIterator<Item: AsRef<AckId>>,
    ) -> BoxFuture<'_, Result<()>> {
        let ids = ids_of(records);
        async move {
            let request = AckRequest { ack_ids: Some(texts(&ids)), ..AckRequest::default() };
            self.post(&format!("ack?transaction={transaction}"), &ids, request).await?;
            ids.iter().for_each(AckId::settle);
            Ok(())
        }
        .boxed()
    }

    /// Acknowledges every record up to and including `last`. Only on one topic, of type exclusive or failover.
    pub async fn ack_through(&self, last: Offset) -> Result<()> {
        let request = AckRequest { through: Some(last.0), ..AckRequest::default() };
        self.subscription().post::<StaleAnswer>(Effect::Idempotent, "ack", &request).await?;
        self.0.holdings.settle_through(last);
        Ok(())
    }

    /// Has the records delivered again, or moved to the dead-letter topic if this was their last delivery.
    ///
    /// Gives the ids that were no longer in flight, as all are when the answer to an earlier try was lost.
    pub fn nack(
        &self,
        records: impl IntoIterator<Item: AsRef<AckId>>,
        nack: Nack,
    ) -> BoxFuture<'_, Result<Vec<AckId>>> {
        let ids = ids_of(records);
        async move {
            nack.check()?;
            let request =
                NackRequest { ack_ids: texts(&ids), delay: nack.delay.map(DurationField), reason: nack.reason };
            let stale = self.post("nack", &ids, request).await?;
            ids.iter().for_each(AckId::settle);
            Ok(stale)
        }
        .boxed()
    }

    /// The deliveries time out `by` from now, unless they had longer.
    ///
    /// Gives the ids that were no longer in flight: another consumer may have those records by now.
    pub fn extend(
        &self,
        records: impl IntoIterator<Item: AsRef<AckId>>,
        by: Duration,
    ) -> BoxFuture<'_, Result<Vec<AckId>>> {
        let ids = ids_of(records);
        async move {
            check_span("by", by, Duration::from_millis(1))?;
            let stale =
                self.post("extend", &ids, ExtendRequest { ack_ids: texts(&ids), by: DurationField(by) }).await?;
            let until = Instant::now() + by;
            ids.iter().for_each(|id| id.extend(until));
            stale.iter().for_each(AckId::settle);
            Ok(stale)
        }
        .boxed()
    }

    /// Gives those of `ids` that are stale.
    async fn post(&self, action: &str, ids: &[AckId], request: impl Serialize) -> Result<Vec<AckId>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let StaleAnswer { stale } = self.subscription().post(Effect::Idempotent, action, &request).await?;
        let stale = HashSet::<String>::from_iter(stale);
        Ok(ids.iter().filter(|id| stale.contains(id.as_str())).cloned().collect())
    }
}
