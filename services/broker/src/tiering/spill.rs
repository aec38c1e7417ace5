//! The records of transactions that are still open when their segment is offloaded. They go into private objects and
//! not into the checkpoint, whose old files could outlast an erasure.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{Batch, Error, ObjectId, Result, Slot};
use object_store::{ObjectStoreExt, PutPayload};

use super::commit::Commit;
use crate::partitioned::for_each;
use crate::shard::Shard;
use crate::state::layers::View;
use crate::state::row::{Change, Key, Row};
use crate::state::transaction_rows::{STAGED, Staged, UNFINISHED, rows_in, slot_in};

const LOOKS: usize = 20;
const LOOK_EVERY: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Spill {
    /// One for each slot, so that the halves of a split share none.
    objects: BTreeMap<Option<Slot>, (String, Vec<Bytes>, u64)>,
    obsolete: BTreeSet<String>,
}

impl Spill {
    /// Leaves in `rows` what the checkpoint is to get.
    pub(super) async fn out_of(shard: &Shard, rows: &mut BTreeMap<Bytes, Change>) -> Result<Self> {
        let mut spill = Self::default();
        drop_passing(shard, rows, UNFINISHED).await?;
        let mut still_used = BTreeSet::new();
        for (key, value) in drop_passing(shard, rows, STAGED).await? {
            if let Staged::Spilled { path, .. } = Staged::decode(&value)? {
                if rows.contains_key(&key) { &mut spill.obsolete } else { &mut still_used }.insert(path);
            }
        }
        spill.obsolete.retain(|path| !still_used.contains(path));
        let ended = ended_soon(shard, rows).await;
        for (key, change) in rows.range_mut(rows_in(STAGED, &shard.slots)) {
            let Some(value) = change.value.take() else { continue };
            let value = Staged::once_ended(&value).filter(|_| ended.contains(key)).unwrap_or(value);
            if value == Staged::ENDED {
                change.value = Some(value);
                continue;
            }
            let new = || (format!("staging/{}", ObjectId::random()), Vec::new(), 0);
            let (path, values, end) = spill.objects.entry(slot_in(key)).or_insert_with(new);
            let bytes = *end..*end + value.len() as u64;
            *end = bytes.end;
            let row = Staged::Spilled { path: path.clone(), bytes, checksum: crc32fast::hash(&value) };
            *change = Key::of(key.clone()).put(&row)?;
            values.push(value);
        }
        Ok(spill)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &String> {
        self.objects.values().map(|(path, ..)| path)
    }

    /// Each is read back, since it is about to be the only copy.
    pub(super) async fn upload(&self, shard: &Shard) -> Result<()> {
        let upload = |(path, values, _): (String, Vec<Bytes>, u64)| async move {
            let (store, location) = (shard.context.bucket.store(), path.as_str().into());
            let stored = async {
                store.put(&location, PutPayload::from_iter(values.clone())).await?;
                store.get(&location).await?.bytes().await
            };
            match stored.await.map_err(|error| failure(shard, &path, error))? == values.concat() {
                true => Ok(()),
                false => Err(Error::damaged(format!("{path} does not hold what was written to it"))),
            }
        };
        for_each(self.objects.values().cloned(), upload).await.map(drop)
    }

    pub(super) fn add_to(&self, commit: &mut Commit<'_>) -> Result<()> {
        self.paths().for_each(|path| commit.keep_upload(path));
        self.obsolete.iter().try_for_each(|path| commit.discard(path, Duration::ZERO))
    }
}

/// The staged rows that a later segment has deleted. Most transactions are short, so it waits a little for the rest.
async fn ended_soon(shard: &Shard, rows: &BTreeMap<Bytes, Change>) -> BTreeSet<Bytes> {
    let staged = rows.range(rows_in(STAGED, &shard.slots)).filter(|(_, change)| change.value.is_some());
    let (mut open, mut ended): (BTreeSet<_>, _) = (staged.map(|(key, _)| key.clone()).collect(), BTreeSet::new());
    for _ in 0..LOOKS {
        let is_deleted = |key: &Bytes| shard.memory.lock().layers.find(key, View::Acknowledged) == Some(None);
        ended.extend(open.extract_if(.., is_deleted));
        if open.is_empty() {
            break;
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
    ended
}

/// Leaves out the deletions of rows that the checkpoint never had, which would slow every scan. Gives the rows of this
/// kind that it does have, unless `rows` changes none.
async fn drop_passing(
    shard: &Shard,
    rows: &mut BTreeMap<Bytes, Change>,
    kind: &[u8],
) -> Result<BTreeMap<Bytes, Bytes>> {
    let keys = rows_in(kind, &shard.slots);
    if rows.range(keys.clone()).next().is_none() {
        return Ok(BTreeMap::new());
    }
    let stored: BTreeMap<_, _> = shard.checkpoint.scan_bytes(keys.clone(), usize::MAX).await?.into_iter().collect();
    rows.extract_if(keys, |key, change| change.value.is_none() && !stored.contains_key(key)).for_each(drop);
    Ok(stored)
}

fn failure(shard: &Shard, path: &str, error: object_store::Error) -> Error {
    Error::unavailable(format!("{}: {error}", shard.context.bucket.url_of(path)))
}

impl Shard {
    /// Their records, from wherever they are. If a restore has lost some, it gives none.
    pub(crate) async fn read_staged(&self, rows: Vec<Staged>) -> Result<Vec<Batch>> {
        if rows.iter().any(|row| matches!(row, Staged::Ended)) {
            return Ok(Vec::new());
        }
        let mut wanted = BTreeMap::<String, Vec<Range<u64>>>::new();
        for row in &rows {
            if let Staged::Spilled { path, bytes, .. } = row {
                wanted.entry(path.clone()).or_default().push(bytes.clone());
            }
        }
        let mut fetched = BTreeMap::new();
        for (path, ranges) in wanted {
            let values = self.context.bucket.store().get_ranges(&path.as_str().into(), &ranges).await;
            let values = values.map_err(|error| failure(self, &path, error))?;
            fetched.insert(path, values.into_iter());
        }
        let records_of = |row| match row {
            Staged::Here(batch) | Staged::Holding(batch) => Ok(batch),
            Staged::Ended => Ok(Batch::default()),
            Staged::Spilled { path, checksum, .. } => {
                let value = fetched.get_mut(&path).and_then(Iterator::next);
                match value.filter(|value| crc32fast::hash(value) == checksum).map(|value| Staged::decode(&value)) {
                    Some(Ok(Staged::Here(batch) | Staged::Holding(batch))) => Ok(batch),
                    _ => Err(Error::damaged(format!("{} fails its checksum", self.context.bucket.url_of(&path)))),
                }
            }
        };
        rows.into_iter().map(records_of).collect()
    }
}
