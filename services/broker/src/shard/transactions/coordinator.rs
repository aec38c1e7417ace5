//! The row that says whether a transaction is committed.

use std::sync::Weak;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use esker_types::transaction::{TransactionId, TransactionInfo, TransactionState};
use esker_types::{Error, ErrorCode, Result, Slot, Timestamp, TopicName, limits};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Enlistment, PARTIES_AT_ONCE};
use crate::calls;
use crate::shard::draft::{Draft, Step};
use crate::shard::{Shard, is_moving, moving};
use crate::state::row::Change;
use crate::state::transaction_rows::{Coordinated, Participant, Party, Unfinished};

/// How long the request that ends a transaction has to tell its participants, before the shard does so too.
const HEAD_START: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Commit,
    Abort,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Beginning {
    pub owner: Option<String>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Joining {
    pub participants: Vec<Participant>,
    /// The parent whose partitions they are, and how many it was taken to have.
    pub layout: Option<(TopicName, u32)>,
}

/// A transaction, and the one that was begun with its commit.
pub(crate) type Concluded = (TransactionInfo, Option<TransactionInfo>);

/// Never the same twice in this process.
fn unique_time(now: Timestamp) -> Timestamp {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(now.0, Ordering::Relaxed);
    Timestamp(LAST.fetch_add(1, Ordering::Relaxed))
}

/// `caller` is `None` for one that may use any transaction.
pub(super) fn owned(row: Option<Coordinated>, id: TransactionId, caller: Option<&str>) -> Result<Coordinated> {
    let row = row.filter(|row| caller.is_none() || row.owner.as_deref() == caller);
    let message = || format!("there is no transaction {id} of yours; one is kept for a day");
    row.ok_or_else(|| Error::not_found(message()).with("transaction", id.to_string()))
}

pub(super) struct Admitted {
    pub enlistment: Enlistment,
    /// The parent's.
    partitions: Option<u32>,
    pub is_new: bool,
}

impl Coordinated {
    /// What it is bound to become, if nothing else has been decided. A restore may have lost some of its parts.
    pub(super) fn state_at(&self, now: Timestamp, incarnation: u64) -> TransactionState {
        match self.info.state {
            TransactionState::Open if incarnation != self.incarnation => TransactionState::Aborted,
            TransactionState::Open if now >= self.info.deadline => TransactionState::TimedOut,
            state => state,
        }
    }

    /// Nobody joins who has assumed another number of partitions than the transaction has found.
    fn admit(&mut self, joining: &Joining, now: Timestamp, incarnation: u64) -> Result<Admitted> {
        let state = self.state_at(now, incarnation);
        if state != TransactionState::Open {
            return Err(state.refusal(self.info.id));
        }
        let enlistment = Enlistment { transaction: self.info.id, deadline: self.info.deadline };
        let size = |row: &Self| row.participants.len() + row.layouts.len();
        let (before, mut partitions) = (size(self), None);
        if let Some((parent, assumed)) = &joining.layout {
            partitions = self.layouts.iter().find(|(known, _)| known == parent).map(|(_, count)| *count);
            match partitions {
                Some(count) if count != *assumed => return Ok(Admitted { enlistment, partitions, is_new: false }),
                Some(_) => {}
                None => self.layouts.push((parent.clone(), *partitions.insert(*assumed))),
            }
        }
        for participant in &joining.participants {
            if !self.participants.contains(participant) {
                self.participants.push(participant.clone());
            }
        }
        if self.participants.len() > limits::TRANSACTION_PARTS {
            let most = limits::TRANSACTION_PARTS;
            return Err(Error::too_large(format!("a transaction may use {most} topics, partitions and subscriptions")));
        }
        Ok(Admitted { enlistment, partitions, is_new: size(self) > before })
    }
}

impl Draft<'_> {
    /// With `due` the transaction is looked at again then; without, it is over.
    fn put_coordinated(&mut self, row: &Coordinated, due: Option<Timestamp>) -> Step<()> {
        let party = Party::coordinator(row.info.id);
        let expires = due.is_none().then(|| self.now().plus(limits::IDEMPOTENCY_WINDOW));
        self.change(Change { expires, ..party.coordinated().put(row)? });
        let key = party.unfinished();
        self.change(due.map_or_else(|| Ok(key.delete()), |due| key.put(&Unfinished { due, party }))?);
        Ok(())
    }

    pub(super) fn put_decided(&mut self, row: &Coordinated) -> Step<()> {
        self.put_coordinated(row, (!row.participants.is_empty()).then(|| self.now().plus(HEAD_START)))
    }

    pub(super) fn begin(&mut self, slot: Slot, Beginning { owner, timeout }: &Beginning) -> Step<TransactionInfo> {
        let (id, deadline) = (TransactionId::new(slot, unique_time(self.now())), self.now().plus(*timeout));
        let row = Coordinated {
            info: TransactionInfo { id, state: TransactionState::Open, deadline, appended: Vec::new() },
            owner: owner.clone(),
            incarnation: self.incarnation(),
            participants: Vec::new(),
            layouts: Vec::new(),
        };
        self.put_coordinated(&row, Some(deadline)).map(|()| row.info)
    }

    pub(super) fn join(&mut self, id: TransactionId, caller: Option<&str>, joining: &Joining) -> Step<Admitted> {
        let key = Party::coordinator(id).coordinated();
        let mut row = owned(self.get(&key)?, id, caller)?;
        let admitted = row.admit(joining, self.now(), self.incarnation())?;
        if admitted.is_new {
            self.change(key.put(&row)?);
        }
        Ok(admitted)
    }
}

impl Shard {
    pub(crate) async fn begin(&self, slot: Slot, beginning: &Beginning) -> Result<TransactionInfo> {
        if self.memory.lock().unfinished.len() >= limits::OPEN_TRANSACTIONS {
            return Err(Error::new(ErrorCode::Throttled, "too many transactions are open"));
        }
        self.decide(|draft| draft.begin(slot, beginning)).await
    }

    pub(crate) async fn join(
        &self,
        id: TransactionId,
        caller: Option<&str>,
        joining: &Joining,
    ) -> Result<(Enlistment, Option<u32>)> {
        let key = Party::coordinator(id).coordinated();
        let mut row = owned(self.inspect(|memory| memory.get(&key)).await?, id, caller)?;
        let mut admitted = row.admit(joining, self.context.now(), self.context.incarnation)?;
        if admitted.is_new {
            admitted = self.decide(|draft| draft.join(id, caller, joining)).await?;
        }
        Ok((admitted.enlistment, admitted.partitions))
    }

    /// Decides, unless that has been done, and answers once every participant has acted on it. Without a verdict it
    /// decides only what time has. It begins `next` only if that takes no write of its own.
    pub(crate) async fn conclude(
        &self,
        id: TransactionId,
        caller: Option<&str>,
        verdict: Option<Verdict>,
        next: Option<&Beginning>,
    ) -> Result<Concluded> {
        if verdict == Some(Verdict::Commit) {
            match self.commit_at_once(id, caller, next).await {
                Ok(Some(committed)) => return Ok(committed),
                Err(error) if !is_moving(&error) => return Err(error),
                _ => {}
            }
        }
        Ok((self.conclude_in_steps(id, caller, verdict).await?, None))
    }

    async fn conclude_in_steps(
        &self,
        id: TransactionId,
        caller: Option<&str>,
        verdict: Option<Verdict>,
    ) -> Result<TransactionInfo> {
        let key = Party::coordinator(id).coordinated();
        let decided = self.decide(|draft| {
            let mut row = owned(draft.get(&key)?, id, caller)?;
            let state = match (row.state_at(draft.now(), draft.incarnation()), verdict) {
                (TransactionState::Open, Some(Verdict::Commit)) => TransactionState::Committed,
                (TransactionState::Open, Some(Verdict::Abort)) => TransactionState::Aborted,
                (state, _) => state,
            };
            if std::mem::replace(&mut row.info.state, state) != state {
                draft.put_decided(&row)?;
            }
            Ok(row)
        });
        self.carry_through(decided.await?).await
    }

    /// For a row that is durable.
    pub(super) async fn carry_through(&self, mut row: Coordinated) -> Result<TransactionInfo> {
        if row.info.state == TransactionState::Open || row.participants.is_empty() {
            return Ok(row.info);
        }
        self.tell_participants(&mut row).await.map_err(|cause| {
            let (id, state) = (row.info.id, row.info.state.name());
            Error::outcome_unknown(format!(
                "transaction {id} is {state}, and will take effect as soon as it can: {cause}"
            ))
            .with("state", state.to_owned())
        })?;
        // If this is lost, they are told once more.
        let _ = self.sequence(|draft| draft.put_coordinated(&row, None)).await;
        Ok(row.info)
    }

    /// One that is away holds up no other.
    async fn tell_participants(&self, row: &mut Coordinated) -> Result<()> {
        let router = self.router.get().and_then(Weak::upgrade).ok_or_else(moving)?;
        let (id, commits) = (row.info.id, row.info.state == TransactionState::Committed);
        let tell = |participant: Participant| {
            let (router, name) = (router.clone(), participant.topic().clone());
            async move {
                let offsets = router.call(&name, calls::EndPart { id, participant, commits }).await?;
                Ok::<_, Error>(offsets.map(|offsets| (name, offsets)))
            }
        };
        let told = stream::iter(std::mem::take(&mut row.participants)).map(tell).buffered(PARTIES_AT_ONCE);
        let told: Vec<_> = told.collect().await;
        row.info.appended.extend(told.into_iter().filter_map(Result::transpose).collect::<Result<Vec<_>>>()?);
        row.layouts.clear();
        Ok(())
    }
}
