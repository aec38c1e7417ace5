//! What the bucket says of the cluster that it belongs to: enough to restore it, and to notice a wrong pairing,
//! which would otherwise look like lost data.

use std::ops::Range;

use esker_cold::Bucket;
use esker_metadata::{ClusterRecord, Metadata};
use esker_replication::Quorum;
use esker_types::tenancy::Tenancy;
use esker_types::{ClusterId, Error, Result, ShardId, Slot};
use futures::TryStreamExt;
use object_store::{ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MANIFEST: &str = "esker.json";
const SHARD_MAPS: &str = "shards/maps";
const TENANCIES: &str = "shards/tenancy";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub cluster: ClusterId,
    pub incarnation: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ShardMap {
    pub shards: Vec<MappedShard>,
    /// Those beside the default one, in the order of their slots.
    #[serde(default)]
    pub pools: Vec<(String, Quorum)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct MappedShard {
    pub id: ShardId,
    pub slots: Range<Slot>,
}

fn bucket_error(bucket: &Bucket, path: &str, error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("{}: {error}", bucket.url_of(path)))
}

async fn read<T: DeserializeOwned>(bucket: &Bucket, path: &str) -> Result<Option<T>> {
    let bytes = match async { bucket.store().get(&path.into()).await?.bytes().await }.await {
        Ok(bytes) => bytes,
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        Err(error) => return Err(bucket_error(bucket, path, error)),
    };
    let unreadable = |cause: String| Error::damaged(format!("{}: {cause}", bucket.url_of(path)));
    let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))?;
    if value["version"] != FORMAT_VERSION {
        return Err(unreadable(format!("format version {} needs a newer Esker", value["version"])));
    }
    serde_json::from_value(value).map_err(|error| unreadable(error.to_string()))
}

/// With `PutMode::Create`, an object that is there already is left as it is.
async fn write(bucket: &Bucket, path: &str, document: impl Serialize, mode: PutMode) -> Result<()> {
    let mut value = serde_json::to_value(document).map_err(|error| Error::internal(error.to_string()))?;
    value["version"] = FORMAT_VERSION.into();
    match bucket.store().put_opts(&path.into(), format!("{value:#}\n").into(), mode.into()).await {
        Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
        Err(error) => Err(bucket_error(bucket, path, error)),
    }
}

impl Manifest {
    pub(super) fn foreign(&self, bucket: &Bucket) -> Error {
        Error::invalid(format!(
            "the bucket {} belongs to another Esker (cluster {}); give this one a bucket or prefix of its own, or, if \
             that one is gone for good, run `esker restore`",
            bucket.url_of(""),
            self.cluster
        ))
    }

    pub(super) async fn read(bucket: &Bucket) -> Result<Option<Self>> {
        read(bucket, MANIFEST).await
    }

    pub(super) async fn write(bucket: &Bucket, cluster: &ClusterRecord, mode: PutMode) -> Result<()> {
        write(bucket, MANIFEST, Self { cluster: cluster.id, incarnation: cluster.incarnation }, mode).await
    }
}

/// Shards are only ever added, so a map is named by how many it has, and two writers of one name agree on them.
pub(crate) async fn record_shards(metadata: &Metadata, bucket: &Bucket) -> Result<()> {
    let view = metadata.existing_view().await?;
    let firsts = view.shards.iter().filter(|shard| shard.slots.start == shard.slots.start.pool().start).skip(1);
    let pools = firsts.filter_map(|shard| Some((shard.pool.clone(), *view.cluster.pools.get(&shard.pool)?))).collect();
    let shards: Vec<_> =
        view.shards.into_iter().map(|shard| MappedShard { id: shard.id, slots: shard.slots }).collect();
    write(bucket, &format!("{SHARD_MAPS}/{:04}.json", shards.len()), ShardMap { shards, pools }, PutMode::Overwrite)
        .await
}

/// For a change that the metadata store has taken, and the bucket has not.
pub(crate) fn unrecorded(cause: Error) -> Error {
    Error::outcome_unknown(format!("the change is made, but a restore would lack it; repeat it: {cause}"))
}

/// `None` if no shard was ever opened.
pub(super) async fn latest_shard_map(bucket: &Bucket) -> Result<Option<ShardMap>> {
    latest(bucket, SHARD_MAPS).await
}

/// Named by its serial, so that a slow writer cannot replace a newer one.
pub(crate) async fn record_tenancy(bucket: &Bucket, tenancy: &Tenancy) -> Result<()> {
    let path = |serial: u64| format!("{TENANCIES}/{serial:020}.json");
    // The bucket holds no secret, and a restored cluster sends nothing until it is told to.
    let mut copy = tenancy.clone();
    copy.links.values_mut().for_each(|link| (link.token, link.is_paused) = (None, true));
    write(bucket, &path(tenancy.serial), copy, PutMode::Overwrite).await?;
    if let Some(replaced) = tenancy.serial.checked_sub(1) {
        // One that stays does no harm.
        let _ = bucket.store().delete(&path(replaced).into()).await;
    }
    Ok(())
}

pub(super) async fn latest_tenancy(bucket: &Bucket) -> Result<Option<Tenancy>> {
    latest(bucket, TENANCIES).await
}

async fn latest<T: DeserializeOwned>(bucket: &Bucket, folder: &str) -> Result<Option<T>> {
    let all: Result<Vec<_>, _> = bucket.store().list(Some(&folder.into())).map_ok(|it| it.location).try_collect().await;
    match all.map_err(|error| bucket_error(bucket, folder, error))?.into_iter().max() {
        Some(latest) => read(bucket, latest.as_ref()).await,
        None => Ok(None),
    }
}

/// Fails unless the bucket still belongs to `cluster`. A restore takes it away from any node left running.
pub(crate) async fn check_owner(bucket: &Bucket, cluster: ClusterId) -> Result<()> {
    let location = bucket.url_of("");
    match Manifest::read(bucket).await? {
        Some(manifest) if manifest.cluster == cluster => Ok(()),
        Some(manifest) => Err(manifest.foreign(bucket)),
        None => Err(Error::invalid(format!(
            "the bucket {location} has no {MANIFEST}, so it is not the one that holds this Esker's records; check --bucket"
        ))),
    }
}
