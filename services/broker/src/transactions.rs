//! Transactions as adapters use them. `shard::transactions` says why they are safe.

use std::time::Duration;

use esker_types::transaction::{TransactionId, TransactionInfo, TransactionState};
use esker_types::units::format_exact_duration;
use esker_types::{Appended, Error, ErrorCode, Offset, Result, Slot, Timestamp, TopicName, limits};
use futures::FutureExt;
use futures::future::join_all;
use tracing::Instrument;

use crate::partitioned::{divide, placed};
use crate::shard::{
    Beginning, Concluded, Enlistment, Entrance, Joining, Recognition, Route, Verdict, is_partitioned, no_records,
    request_token,
};
use crate::state::partition_rows::Span;
use crate::state::transaction_rows::Participant;
use crate::{Append, Broker, PendingAppend, calls};

/// For a step that leaves nothing behind that matters, whether or not it was stored.
fn harmless(error: Error) -> Error {
    match error.code {
        ErrorCode::OutcomeUnknown => Error::unavailable("nothing was stored: the transaction's shard does not answer"),
        _ => error,
    }
}

impl Broker {
    /// It is aborted unless it has been committed within `timeout`. Only its caller's subject can use it.
    pub async fn begin(&self, timeout: Option<Duration>) -> Result<TransactionInfo> {
        self.begin_beside(None, self.beginning(timeout)?).await
    }

    fn beginning(&self, timeout: Option<Duration>) -> Result<Beginning> {
        self.require_token()?;
        let timeout = timeout.unwrap_or(limits::TRANSACTION_TIMEOUT);
        if timeout.is_zero() || timeout > limits::TRANSACTION_LIFE {
            let most = format_exact_duration(limits::TRANSACTION_LIFE);
            return Err(Error::invalid(format!("a transaction's timeout must be over 0s, and {most} at most")));
        }
        Ok(Beginning { owner: self.subject(), timeout })
    }

    /// An id can name only a slot of the first pool.
    async fn begin_beside(&self, topic: Option<&TopicName>, beginning: Beginning) -> Result<TransactionInfo> {
        let slot = topic.map(|topic| self.router.slot(topic)).filter(|slot| slot.0 < limits::SLOTS);
        let slot = slot.unwrap_or_else(|| Slot(rand::random_range(0..limits::SLOTS)));
        self.router.call(slot, calls::Begin { slot, beginning }).await.map_err(harmless)
    }

    /// Answers once all of it can be read. A repeat gets the same answer.
    pub async fn commit(&self, id: TransactionId) -> Result<TransactionInfo> {
        Ok(self.commit_before(id, None).await?.0)
    }

    /// Also begins the next, on the shard of this one's first topic. The commit stands even if that fails.
    pub async fn commit_and_begin(
        &self,
        id: TransactionId,
        timeout: Option<Duration>,
    ) -> Result<(TransactionInfo, Result<TransactionInfo>)> {
        self.commit_and_begin_with(id, self.beginning(timeout)?).await
    }

    /// Commits the append's transaction once that has the records. With `next`, also begins one with that timeout.
    pub async fn append_and_commit(
        &self,
        topic: &TopicName,
        append: Append,
        next: Option<Duration>,
    ) -> Result<(Appended, TransactionInfo, Option<TransactionInfo>)> {
        let id =
            append.transaction.ok_or_else(|| Error::invalid("an append can commit only if it names a transaction"))?;
        let next = next.map(|timeout| self.beginning(Some(timeout))).transpose()?;
        let (span, count) = self.admit_append(topic, &append.batch).await?;
        if let Some((info, next)) = self.commit_in_one_write(id, topic, &append, &next).instrument(span.clone()).await?
        {
            let appended = Appended { count: append.batch.len() as u64, ..Appended::default() };
            count(&appended);
            return Ok((appended, info, next));
        }
        let appended = async { self.stage(id, topic, append).await?.await }.instrument(span).await.inspect(count)?;
        let committed = match next {
            Some(next) => self.commit_and_begin_with(id, next).await.map(|(info, next)| (info, next.ok())),
            None => self.commit_before(id, None).await,
        };
        let (info, next) = committed.map_err(|error| match error.code {
            // These would invite a plain repeat, which would stage the records twice.
            ErrorCode::Unavailable | ErrorCode::Throttled => {
                Error::outcome_unknown(format!("transaction {id} has the records, but its commit failed: {error}"))
            }
            _ => error,
        })?;
        Ok((appended, info, next))
    }

    /// `None` if the records have to be staged.
    async fn commit_in_one_write(
        &self,
        id: TransactionId,
        topic: &TopicName,
        Append { batch, producer, step, .. }: &Append,
        next: &Option<Beginning>,
    ) -> Result<Option<Concluded>> {
        let fits = !batch.is_empty() && batch.byte_len() <= limits::TRANSACTION_BYTES;
        if !fits || step.is_some() || !self.router.shares_shard(id.slot(), topic) {
            return Ok(None);
        }
        let (caller, name, next) = (self.transaction_caller()?, topic.clone(), next.clone());
        let records = batch.clone().stamped(Offset(0), Timestamp(0), producer.clone());
        self.router.call(id.slot(), calls::CommitWithAppend { id, caller, name, records, next }).await
    }

    async fn commit_and_begin_with(
        &self,
        id: TransactionId,
        beginning: Beginning,
    ) -> Result<(TransactionInfo, Result<TransactionInfo>)> {
        let (info, next) = self.commit_before(id, Some(beginning.clone())).await?;
        let next = match next {
            Some(next) => Ok(next),
            None => self.begin_beside(info.appended.first().map(|(topic, _)| topic), beginning).await,
        };
        Ok((info, next))
    }

    async fn commit_before(&self, id: TransactionId, next: Option<Beginning>) -> Result<Concluded> {
        let call = calls::Conclude { id, caller: self.transaction_caller()?, verdict: Some(Verdict::Commit), next };
        let (info, next) = self.router.call(id.slot(), call).await?;
        if info.state == TransactionState::Committed { Ok((info, next)) } else { Err(info.state.refusal(id)) }
    }

    pub async fn abort(&self, id: TransactionId) -> Result<TransactionInfo> {
        let info = self.conclude(id, Some(Verdict::Abort)).await?;
        if info.state == TransactionState::Committed { Err(info.state.refusal(id)) } else { Ok(info) }
    }

    pub async fn transaction(&self, id: TransactionId) -> Result<TransactionInfo> {
        self.conclude(id, None).await
    }

    /// Refuses one that has ended, or is not the caller's.
    pub async fn check_open(&self, id: TransactionId) -> Result<()> {
        self.join(id, Joining::default()).await.map(drop)
    }

    fn transaction_caller(&self) -> Result<Option<String>> {
        self.require_token().map(|()| self.subject().filter(|_| !self.is_cluster_admin()))
    }

    async fn conclude(&self, id: TransactionId, verdict: Option<Verdict>) -> Result<TransactionInfo> {
        let call = calls::Conclude { id, caller: self.transaction_caller()?, verdict, next: None };
        Ok(self.router.call(id.slot(), call).await?.0)
    }

    pub(crate) async fn join(&self, id: TransactionId, joining: Joining) -> Result<(Enlistment, Option<u32>)> {
        let call = calls::Join { id, caller: self.transaction_caller()?, joining };
        self.router.call(id.slot(), call).await.map_err(harmless)
    }

    /// For a request that goes to several participants. A retry may complete it; failing that, the half of it that
    /// has been taken must never be committed.
    pub(crate) async fn all_or_abort<T>(&self, id: TransactionId, outcomes: Vec<Result<T>>) -> Result<Vec<T>> {
        let is_partial = outcomes.len() > 1
            && outcomes.iter().any(|outcome| !matches!(outcome, Err(error) if error.code != ErrorCode::OutcomeUnknown));
        let lasting =
            outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).find(|error| !error.code.retryable());
        match (lasting.cloned(), outcomes.into_iter().collect()) {
            (Some(error), _) if is_partial => {
                self.abort(id).await?;
                Err(Error { message: format!("{error}. The transaction has been aborted"), ..error })
            }
            (None, Err(error)) if is_partial => {
                Err(Error::outcome_unknown(format!("the transaction has only a part of the request: {error}")))
            }
            (_, all) => all,
        }
    }

    pub(crate) async fn stage(&self, id: TransactionId, topic: &TopicName, append: Append) -> Result<PendingAppend> {
        if append.batch.is_empty() {
            return Err(no_records());
        }
        if !self.known_parents.contains(topic) || self.parent(topic).await?.is_none() {
            let entrance = if self.router.shares_shard(id.slot(), topic) {
                Entrance::Joining { id, caller: self.transaction_caller()? }
            } else {
                let joining = Joining { participants: vec![Participant::Topic(topic.clone())], layout: None };
                Entrance::Enlisted(self.join(id, joining).await?.0)
            };
            match self.router.submit(topic, append.clone(), Some(entrance)).await {
                Err(error) if is_partitioned(&error) => self.known_parents.insert(topic),
                pending => return pending,
            }
        }
        Ok(std::future::ready(Ok(self.stage_in_family(id, topic, append).await?)).boxed())
    }

    async fn stage_in_family(&self, id: TransactionId, name: &TopicName, append: Append) -> Result<Appended> {
        crate::partitioned::check_count(&append.batch)?;
        let (family, token) = (self.family(name).await?, request_token(&append));
        let recognition = match (&append.producer, token) {
            (Some(producer), _) => Recognition::Producer(producer.clone()),
            (None, token) => token.map_or(Recognition::None, Recognition::Token),
        };
        let idempotency_key = token.map(|token| format!("{token:x}").parse()).transpose()?;
        let mut partitions = family.partitions.len() as u32;
        let (chosen, parts, enlistment) = loop {
            let (spans, recognition) = (vec![Span { first: 0, partitions }], recognition.clone());
            let (chosen, parts) = divide(&append.batch, &Route { parent: family.head.topic.id, spans, recognition });
            let parts = (0..).zip(parts).filter(|(_, batch)| !batch.is_empty());
            let parts = parts.map(|(number, batch)| Ok((number, name.partition(number)?, batch)));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let participants = parts.iter().map(|(_, name, _)| Participant::Topic(name.clone())).collect();
            match self.join(id, Joining { participants, layout: Some((name.clone(), partitions)) }).await? {
                (_, Some(earlier)) if earlier != partitions => partitions = earlier,
                (enlistment, _) => break (chosen, parts, enlistment),
            }
        };
        let stage = |(number, name, batch)| {
            let part = Append { batch, idempotency_key: Clone::clone(&idempotency_key), ..Append::default() };
            async move { Ok((number, self.router.submit(&name, part, Some(Entrance::Enlisted(enlistment))).await?.await?)) }
        };
        let staged = self.all_or_abort(id, join_all(parts.into_iter().map(stage)).await).await?;
        Ok(placed(chosen, staged))
    }
}
