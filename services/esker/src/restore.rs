//! `esker restore`.

use std::io::Write;
use std::path::PathBuf;

use clap::Args;
use esker_broker::{RestoreTarget, RestoredTopic};
use esker_cold::Bucket;

use crate::cluster_args::ClusterArgs;

#[derive(Args)]
#[command(after_help = "\
Stop every node first. The bucket then belongs to the new cluster, and records that were only on the
old one's bookies stay behind. It prints where each topic ends.

Examples:
  esker restore --bucket s3://logs/esker --metadata etcd://10.0.0.2:2379
  esker restore --copy-from file:///srv/esker-data/bucket --bucket s3://logs/esker --metadata etcd://10.0.0.2:2379")]
pub struct RestoreArgs {
    /// file://, s3:// or gs://
    #[arg(long, env = "ESKER_BUCKET", value_name = "URL")]
    bucket: String,

    /// First copy this bucket into the empty --bucket, as when a standalone node moves into a cluster
    #[arg(long, value_name = "URL")]
    copy_from: Option<String>,

    /// Without --metadata: the new standalone node's directory
    #[arg(long, env = "ESKER_DATA_DIR", value_name = "DIR", default_value = "./esker-data")]
    data_dir: PathBuf,

    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(arguments: RestoreArgs) -> anyhow::Result<()> {
    let (target, next_step) = match arguments.cluster.store_and_quorum()? {
        Some((metadata, quorum)) => {
            (RestoreTarget::Cluster { metadata, quorum }, "the nodes on empty data directories")
        }
        None => (
            RestoreTarget::Standalone { data_dir: arguments.data_dir },
            "`esker serve` with the same --bucket and --data-dir",
        ),
    };
    let bucket = Bucket::open(&arguments.bucket).await?;
    let source = match &arguments.copy_from {
        Some(url) => Some(Bucket::open(url).await?),
        None => None,
    };
    let mut topics = 0u64;
    let report = |RestoredTopic { name, end_offset, last_publish_time }| {
        topics += 1;
        let last = last_publish_time.map(|time| format!(", last published {}", time.to_millis_string()));
        // A closed pipe must not stop the restore half-way.
        let _ = writeln!(std::io::stdout(), "{name} ends at offset {end_offset}{}", last.unwrap_or_default());
    };
    esker_broker::restore(&bucket, source.as_ref(), target, report).await?;
    eprintln!("Restored {topics} topic(s). Now start {next_step}.");
    Ok(())
}
