//! Acknowledgements in a transaction. Its claim keeps a record from every other transaction, which is what makes
//! work happen once even if a record has gone to two consumers.

use std::collections::BTreeMap;
use std::time::Duration;

use esker_types::subscription::Stamp;
use esker_types::transaction::TransactionId;
use esker_types::{Error, ErrorCode, Offset, Result, TopicName};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::live::{Live, State};
use crate::shard::Shard;
use crate::shard::transactions::Enlistment;
use crate::state::subscription_rows::Member;
use crate::state::transaction_rows::{ClaimsRow, Part, Participant, Party};

/// Past its deadline, a transaction withholds records only while its coordinator is away, and no longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Claim {
    Deliveries { issuer: (u32, u64), stamps: Vec<Stamp> },
    Offsets(Vec<Offset>),
    Through(Offset),
}

#[derive(Default)]
pub(super) struct Claims {
    by_transaction: BTreeMap<TransactionId, RoaringTreemap>,
    pub has_changed: bool,
}

impl Claims {
    pub(super) fn restore(row: Option<ClaimsRow>) -> Result<Self> {
        let read = |(id, bytes): (TransactionId, bytes::Bytes)| {
            let offsets = RoaringTreemap::deserialize_from(&bytes[..]);
            offsets.map(|offsets| (id, offsets)).map_err(|error| Error::damaged(format!("a claim of {id}: {error}")))
        };
        let by_transaction = row.unwrap_or_default().0.into_iter().map(read).collect::<Result<_>>()?;
        Ok(Self { by_transaction, has_changed: false })
    }

    pub(super) fn any(&self) -> bool {
        !self.by_transaction.is_empty()
    }

    pub(super) fn row(&self) -> Result<Option<ClaimsRow>> {
        let write = |(id, offsets): (&TransactionId, &RoaringTreemap)| {
            let mut bytes = Vec::with_capacity(offsets.serialized_size());
            offsets.serialize_into(&mut bytes).map_err(|error| Error::internal(error.to_string()))?;
            Ok((*id, bytes.into()))
        };
        let claims: Vec<_> = self.by_transaction.iter().map(write).collect::<Result<_>>()?;
        Ok((!claims.is_empty()).then_some(ClaimsRow(claims)))
    }
}

fn conflict(offset: Offset, why: &str) -> Error {
    let message = format!("the record at offset {offset} {why}; abort the transaction");
    Error::new(ErrorCode::TransactionConflict, message).with("offset", offset.0)
}

impl Live {
    fn claim(&self, state: &mut State, Enlistment { transaction, deadline }: Enlistment, claim: &Claim) -> Result<()> {
        let mut offsets: RoaringTreemap = match claim {
            Claim::Deliveries { issuer, stamps } => match (self.is_of_this_era(state, *issuer)?, stamps.first()) {
                (false, Some(first)) => return Err(conflict(first.offset, "was delivered before a seek or a restore")),
                _ => stamps.iter().map(|stamp| stamp.offset.0).collect(),
            },
            Claim::Offsets(offsets) => offsets.iter().map(|offset| offset.0).collect(),
            Claim::Through(last) => state.machine.covered_through(*last)?,
        };
        for (holder, held) in &state.claims.by_transaction {
            if *holder == transaction {
                offsets -= held;
            } else if let Some(offset) = (held & &offsets).min() {
                return Err(conflict(Offset(offset), "is acknowledged in another transaction"));
            }
        }
        if let Some(offset) = state.machine.first_settled(&offsets)? {
            return Err(conflict(offset, "has been acknowledged already, or is a dead letter"));
        }
        state.machine.withhold(&offsets, deadline.plus(LONGEST_WAIT));
        *state.claims.by_transaction.entry(transaction).or_default() |= offsets;
        state.claims.has_changed = true;
        Ok(())
    }
}

impl State {
    /// A seek since the claim has made it void.
    fn end_claim(&mut self, transaction: TransactionId, commits: bool) -> Result<()> {
        let Some(offsets) = self.claims.by_transaction.remove(&transaction) else { return Ok(()) };
        self.claims.has_changed = true;
        if commits {
            return self.machine.ack_withheld(&offsets);
        }
        self.machine.stop_withholding(&offsets);
        Ok(())
    }
}

impl Shard {
    pub(crate) async fn claim(
        &self,
        name: &TopicName,
        member: &Member,
        enlistment: Enlistment,
        claim: &Claim,
    ) -> Result<()> {
        let party = self.party(enlistment.transaction, Participant::Subscription(name.clone(), member.clone()));
        let live = self.live(name, member).await?;
        live.step(self, |_| Ok(())).await?;
        live.store_with(self, |draft| {
            let found = draft.open_part(&party, enlistment)?;
            let part = draft.or_new_part(found, &party, enlistment, live.address.topic)?;
            draft.change(party.part().put(&Part::Open(part))?);
            Ok(live.with(|state| live.claim(state, enlistment, claim))?)
        })
        .await
    }

    pub(in crate::shard) async fn end_claim(
        &self,
        name: &TopicName,
        member: &Member,
        party: &Party,
        commits: bool,
    ) -> Result<()> {
        match self.live(name, member).await {
            Ok(live) => {
                live.step(self, |_| Ok(())).await?;
                live.store_with(self, |draft| {
                    live.with(|state| state.end_claim(party.transaction, commits))?;
                    draft.close_part(party, None)
                })
                .await
            }
            // The subscription is gone, and its claims with it.
            Err(error) if error.code == ErrorCode::NotFound || crate::shard::is_partitioned(&error) => {
                self.decide(|draft| draft.close_part(party, None)).await
            }
            Err(error) => Err(error),
        }
    }
}
