//! Stores as participants: a change is staged like records, and becomes rows at the commit.

use bytes::Bytes;
use esker_types::transaction::TransactionId;
use esker_types::{Batch, BucketNumber, Error, ErrorCode, Result, TopicId, TopicName};

use super::Enlistment;
use crate::shard::{Shard, moving};
use crate::state::row::Row;
use crate::state::rows::TopicRef;
use crate::state::store_rows::{StoreHead, StoreRef, StoreValue};
use crate::state::transaction_rows::{Part, Participant, Party, Staged};

impl Shard {
    fn store<'a>(&self, name: &'a TopicName) -> StoreRef<'a> {
        StoreRef(name.slot().in_pool_of(self.slots.start), name)
    }

    /// Gives the last transaction that an earlier holder has used it in.
    pub(crate) async fn seize_store(&self, name: &TopicName, holder: u64) -> Result<Option<TransactionId>> {
        let key = self.store(name).head();
        self.decide(|draft| {
            let head = StoreHead { holder, ..draft.get(&key)?.unwrap_or_default() };
            draft.change(key.put(&head)?);
            Ok(head.latest)
        })
        .await
    }

    pub(crate) async fn stage_in_store(
        &self,
        name: &TopicName,
        holder: u64,
        enlistment: Enlistment,
        changes: &Batch,
    ) -> Result<()> {
        let (key, id) = (self.store(name).head(), enlistment.transaction);
        let party = self.party(id, Participant::Store(name.clone()));
        self.decide(|draft| {
            if draft.get(&key)?.is_none_or(|head| head.holder != holder) {
                return Err(Error::new(ErrorCode::TransactionConflict, "another worker has taken the job over").into());
            }
            if draft.open_part(&party, enlistment)?.is_none() {
                let no_topic = TopicRef { slot: party.slot, id: TopicId(0), bucket: BucketNumber::CLUSTERS };
                let part = draft.or_new_part(None, &party, enlistment, no_topic)?;
                draft.change(party.part().put(&Part::Open(part))?);
                draft.change(key.put(&StoreHead { holder, latest: Some(id) })?);
                draft.put_staged(&party.staged(0), Staged::Here(changes.clone()));
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn end_store_part(&self, name: &TopicName, party: &Party, commits: bool) -> Result<()> {
        let (store, seen) = (self.store(name), self.inspect(|memory| memory.get(&party.part())).await?);
        let mut changes = Vec::new();
        if commits && matches!(seen, Some(Part::Open(_))) {
            for stored in self.staged_batches(party, 1).await?.iter().flatten() {
                let key = store.value(stored.record.key.unwrap_or_default());
                let value = stored.record.value.map(|value| StoreValue(Bytes::copy_from_slice(value)));
                changes.push(value.map_or_else(|| Ok(key.delete()), |value| key.put(&value))?);
            }
        }
        self.decide(|draft| {
            let (found, is_there) = (draft.get(&party.part())?, draft.get(&store.head())?.is_some());
            match found {
                Some(Part::Ended(_)) => return Ok(()),
                _ if found != seen => return Err(moving().into()),
                Some(Part::Open(_)) => draft.change(party.staged(0).delete()),
                None => {}
            }
            changes.iter().filter(|_| is_there).for_each(|change| draft.change(change.clone()));
            draft.close_part(party, None)
        })
        .await
    }

    pub(crate) async fn scan_store(
        &self,
        name: &TopicName,
        prefix: &[u8],
        after: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<(Bytes, Bytes)>> {
        let store = self.store(name);
        let (all, own) = (store.value(prefix).as_prefix(), store.value(b"").bytes.len());
        let keys = if let Some(after) = after { all.after(&store.value(after)) } else { all };
        let rows = self.scan_acknowledged(keys.bytes, limit.max(1)).await?;
        rows.into_iter().map(|(key, value)| Ok((key.slice(own..), StoreValue::decode(&value)?.0))).collect()
    }

    pub(crate) async fn clear_store(&self, name: &TopicName) -> Result<()> {
        let store = self.store(name);
        self.decide(|draft| {
            draft.change(store.head().delete());
            Ok(())
        })
        .await?;
        self.sweep(store.value(b"").as_prefix().bytes).await
    }
}
