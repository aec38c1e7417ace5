//! Where a topic shares its shard with the coordinator, one write takes the steps of both. It leaves the rows that the
//! long way would, so either can follow the other. Only an append that carries the commit leaves no part: its topic has
//! never joined, so nothing more can come for it.

use esker_types::transaction::{TransactionId, TransactionState};
use esker_types::{Batch, Error, Result, TopicName, limits};
use serde::{Deserialize, Serialize};

use super::coordinator::owned;
use super::{Beginning, Concluded, Enlistment, Joining};
use crate::shard::append::PreparedAppend;
use crate::shard::draft::{Draft, Step};
use crate::shard::schemas::check_validated;
use crate::shard::{Shard, is_moving, moving};
use crate::state::partition_rows::TopicKind;
use crate::state::rows::TopicHead;
use crate::state::transaction_rows::{OpenPart, Participant, Party};

/// How an append comes into its transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Entrance {
    Enlisted(Enlistment),
    /// Its topic joins in the write that stages it.
    Joining {
        id: TransactionId,
        caller: Option<String>,
    },
}

impl Entrance {
    pub(super) fn transaction(&self) -> TransactionId {
        let (Self::Enlisted(Enlistment { transaction: id, .. }) | Self::Joining { id, .. }) = self;
        *id
    }
}

impl Draft<'_> {
    /// Gives the party's part too, unless it has yet to be opened.
    pub(super) fn enter(&mut self, party: &Party, entrance: &Entrance) -> Step<(Enlistment, Option<OpenPart>)> {
        let (enlistment, is_new) = match entrance {
            Entrance::Enlisted(enlistment) => (*enlistment, false),
            Entrance::Joining { id, .. } if !self.has_slot(id.slot()) => {
                return Err(Error::unavailable("nothing was stored: the shard has just been split").into());
            }
            Entrance::Joining { id, caller } => {
                let joining = Joining { participants: party.participant.iter().cloned().collect(), layout: None };
                let admitted = self.join(*id, caller.as_deref(), &joining)?;
                (admitted.enlistment, admitted.is_new)
            }
        };
        // That spares a search of the checkpoint.
        Ok((enlistment, if is_new { None } else { self.open_part(party, enlistment)? }))
    }
}

impl Shard {
    fn is_home_of(&self, name: &TopicName) -> bool {
        self.slots.contains(&self.context.roster().view.slot_of(name))
    }

    /// `None` unless it is open, and has only one participant, which is a topic of this shard.
    pub(super) async fn commit_at_once(
        &self,
        id: TransactionId,
        caller: Option<&str>,
        next: Option<&Beginning>,
    ) -> Result<Option<Concluded>> {
        let key = Party::coordinator(id).coordinated();
        let seen = owned(self.inspect(|memory| memory.get(&key)).await?, id, caller)?;
        let [participant @ Participant::Topic(name)] = &seen.participants[..] else { return Ok(None) };
        if seen.info.state != TransactionState::Open || !self.is_home_of(name) {
            return Ok(None);
        }
        let party = self.party(id, participant.clone());
        // If the bucket has its records and is away, the long way can still decide it.
        let Ok(ending) = self.prepare_ending(name, &party, true).await else { return Ok(None) };
        self.decide(|draft| {
            let mut row = owned(draft.get(&key)?, id, caller)?;
            let is_open = row.state_at(draft.now(), draft.incarnation()) == TransactionState::Open;
            if !is_open || std::mem::take(&mut row.participants) != seen.participants {
                return Err(moving().into());
            }
            let offsets = draft.end_staging(name, &party, &ending)?;
            row.info.state = TransactionState::Committed;
            row.info.appended.extend(offsets.map(|offsets| (name.clone(), offsets)));
            row.layouts.clear();
            draft.put_decided(&row)?;
            Ok(Some((row.info, next.map(|next| draft.begin(id.slot(), next)).transpose()?)))
        })
        .await
    }

    /// Appends in the write that decides, so the records are never staged. `None`, with nothing done, unless the
    /// transaction is open and new to the topic, and that is a plain one of this shard.
    pub(crate) async fn commit_with_append(
        &self,
        id: TransactionId,
        caller: Option<&str>,
        name: &TopicName,
        records: &Batch,
        next: Option<&Beginning>,
    ) -> Result<Option<Concluded>> {
        if !self.is_home_of(name) {
            return Ok(None);
        }
        let (key, own) = (Party::coordinator(id).coordinated(), Participant::Topic(name.clone()));
        let append = PreparedAppend::of_checked(records.clone());
        let sequenced = self.sequence_append(name, |draft, measured| {
            let mut row = owned(draft.get(&key)?, id, caller)?;
            let suits = row.state_at(draft.now(), draft.incarnation()) == TransactionState::Open
                && !row.participants.contains(&own)
                && row.participants.len() < limits::TRANSACTION_PARTS;
            let head = draft.get(&TopicHead::key(name))?.filter(|head| suits && is_plain(head)).ok_or_else(moving)?;
            row.info.state = TransactionState::Committed;
            row.info.appended.push((name.clone(), head.end_offset..head.end_offset.plus(records.len() as u64)));
            append.store(draft, name, head, 0, measured)?;
            draft.put_decided(&row)?;
            Ok((row, next.map(|next| draft.begin(id.slot(), next)).transpose()?))
        });
        match async { sequenced.await?.durable().await }.await {
            Ok((row, next)) => Ok(Some((self.carry_through(row).await?, next))),
            Err(error) if is_moving(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// It stores records as they come: it neither divides, numbers nor validates them.
fn is_plain(head: &TopicHead) -> bool {
    !matches!(head.kind, TopicKind::Parent(_))
        && !head.config.has_key_versions()
        && check_validated(head, false).is_ok()
}
