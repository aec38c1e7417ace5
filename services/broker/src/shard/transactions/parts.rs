//! What topics, subscriptions and stores share as participants: a part opens with its first request, and ends once.

use std::ops::Range;
use std::time::Duration;

use esker_types::transaction::{TransactionId, TransactionState};
use esker_types::{Error, ErrorCode, Offset, Result, limits};

use super::Enlistment;
use crate::shard::Shard;
use crate::shard::draft::{Draft, Step};
use crate::state::row::Change;
use crate::state::rows::TopicRef;
use crate::state::transaction_rows::{OpenPart, Part, Participant, Party, Unfinished};

/// How far past its deadline a part takes requests, and waits to be told the outcome. Clocks differ.
const GRACE: Duration = Duration::from_secs(10);

impl Draft<'_> {
    /// `None` if it has yet to be opened.
    pub(in crate::shard) fn open_part(&mut self, party: &Party, enlistment: Enlistment) -> Step<Option<OpenPart>> {
        match self.get(&party.part())? {
            Some(Part::Ended(_)) => Err(TransactionState::Open.refusal(party.transaction).into()),
            _ if self.now() > enlistment.deadline.plus(GRACE) => {
                Err(TransactionState::Open.refusal(party.transaction).into())
            }
            Some(Part::Open(part)) => Ok(Some(part)),
            None => Ok(None),
        }
    }

    /// Gives `found`, or else a new part. Asks for no row.
    pub(in crate::shard) fn or_new_part(
        &mut self,
        found: Option<OpenPart>,
        party: &Party,
        enlistment: Enlistment,
        topic: TopicRef,
    ) -> Step<OpenPart> {
        match found {
            Some(part) if part.topic == topic => Ok(part),
            Some(_) => {
                let message =
                    "the topic has been deleted since the transaction first used it; abort, and begin another";
                Err(Error::new(ErrorCode::TransactionConflict, message).into())
            }
            None => {
                let unfinished = Unfinished { due: enlistment.deadline.plus(GRACE), party: party.clone() };
                self.change(party.unfinished().put(&unfinished)?);
                Ok(OpenPart { topic, appends: 0, records: 0, bytes: 0, holds_keys: false })
            }
        }
    }

    pub(in crate::shard) fn close_part(&mut self, party: &Party, offsets: Option<Range<Offset>>) -> Step<()> {
        let expires = Some(self.now().plus(limits::IDEMPOTENCY_WINDOW));
        self.change(Change { expires, ..party.part().put(&Part::Ended(offsets))? });
        self.change(party.unfinished().delete());
        Ok(())
    }
}

impl Shard {
    pub(in crate::shard) fn party(&self, transaction: TransactionId, participant: Participant) -> Party {
        let slot = participant.topic().slot().in_pool_of(self.slots.start);
        Party { slot, transaction, participant: Some(participant) }
    }

    /// Gives where its records went, if it had any and commits.
    pub(crate) async fn end_part(
        &self,
        id: TransactionId,
        participant: &Participant,
        commits: bool,
    ) -> Result<Option<Range<Offset>>> {
        let party = self.party(id, participant.clone());
        match participant {
            Participant::Topic(name) => self.end_staging(name, &party, commits).await,
            Participant::Store(name) => self.end_store_part(name, &party, commits).await.map(|()| None),
            Participant::Subscription(name, member) => {
                self.end_claim(name, member, &party, commits).await.map(|()| None)
            }
        }
    }
}
