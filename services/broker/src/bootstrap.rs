//! Ties the metadata store to its bucket. Either one paired with the wrong other would look like lost data,
//! so a node refuses to start that way.

use std::ops::Range;

use esker_cold::Bucket;
use esker_metadata::{ClusterRecord, Metadata, ShardRecord};
use esker_replication::Quorum;
use esker_types::{ClusterId, Epoch, Error, Result, ShardId, Slot, limits};
use object_store::{ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};

const MANIFEST: &str = "esker.json";
const FORMAT_VERSION: u32 = 1;

/// What the bucket says of the cluster that it belongs to.
#[derive(Debug, Serialize, Deserialize)]
struct Manifest {
    version: u32,
    cluster: ClusterId,
    shards: Vec<ManifestShard>,
}

#[derive(Debug, Serialize, Deserialize)]
struct ManifestShard {
    id: ShardId,
    slots: Range<Slot>,
}

fn bucket_error(bucket: &Bucket, error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("{}: {error}", bucket.url_of(MANIFEST)))
}

async fn read_manifest(bucket: &Bucket) -> Result<Option<Manifest>> {
    let bytes = match async { bucket.store().get(&MANIFEST.into()).await?.bytes().await }.await {
        Ok(bytes) => bytes,
        Err(object_store::Error::NotFound { .. }) => return Ok(None),
        Err(error) => return Err(bucket_error(bucket, error)),
    };
    let unreadable = |cause: String| Error::damaged(format!("{}: {cause}", bucket.url_of(MANIFEST)));
    let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(|error| unreadable(error.to_string()))?;
    if value["version"] != FORMAT_VERSION {
        return Err(unreadable(format!("format version {} needs a newer Esker", value["version"])));
    }
    serde_json::from_value(value).map_err(|error| unreadable(error.to_string()))
}

async fn create_manifest(bucket: &Bucket, cluster: ClusterId, shards: &[ShardRecord]) -> Result<()> {
    let shards = shards.iter().map(|shard| ManifestShard { id: shard.id, slots: shard.slots.clone() }).collect();
    let body = serde_json::to_vec_pretty(&Manifest { version: FORMAT_VERSION, cluster, shards });
    let body = body.map_err(|error| Error::internal(error.to_string()))?;
    match bucket.store().put_opts(&MANIFEST.into(), body.into(), PutMode::Create.into()).await {
        Ok(_) | Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
        Err(error) => Err(bucket_error(bucket, error)),
    }
}

/// Creates the cluster if both sides are new. Safe to repeat, and to run on several nodes at once.
pub(crate) async fn join_or_create(metadata: &Metadata, bucket: &Bucket, quorum: Quorum) -> Result<ClusterRecord> {
    let location = bucket.url_of("");
    loop {
        // The manifest is written second, so it is read first.
        match (read_manifest(bucket).await?, metadata.cluster().await?) {
            (Some(manifest), Some(cluster)) if manifest.cluster == cluster.id => return Ok(cluster),
            (Some(manifest), _) => {
                return Err(Error::invalid(format!(
                    "the bucket {location} belongs to another Esker (cluster {}); give this one a bucket or prefix of its own",
                    manifest.cluster
                )));
            }
            (None, None) => {
                let cluster = ClusterRecord { id: ClusterId::random(), quorum };
                metadata.create_cluster(&cluster, &[ShardRecord::new(Slot(0)..Slot(limits::SLOTS))]).await?;
            }
            (None, Some(cluster)) => {
                let shards = metadata.shards().await?;
                if shards.iter().all(|shard| shard.epoch == Epoch(0)) {
                    create_manifest(bucket, cluster.id, &shards).await?;
                } else if read_manifest(bucket).await?.is_none() {
                    return Err(Error::invalid(format!(
                        "the bucket {location} has no {MANIFEST}, so it is not the one that holds this Esker's records; \
                         check --bucket"
                    )));
                }
            }
        }
    }
}
