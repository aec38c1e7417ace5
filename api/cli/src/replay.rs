use anyhow::{Context, Result};
use esker_types::TopicName;
use futures::TryStreamExt;

use crate::connection::Connection;
use crate::read::{POSITIONS, Selection};
use crate::terminal::{Progress, counted, remark};

const EXAMPLES: &str = "\
Examples:
  esker replay orders orders-retry --from 2026-01-01T00:00:00Z --to 2026-01-02T00:00:00Z --rate 500
  esker replay accounts accounts-now --compacted";

#[derive(clap::Args)]
#[command(after_help = format!("{POSITIONS}\n\n{EXAMPLES}"))]
pub struct Replay {
    /// NAME, or TENANT/NAMESPACE/NAME
    source: TopicName,
    /// The topic that gets the copies; created if missing
    target: TopicName,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    connection: Connection,
}

impl Replay {
    pub async fn run(self) -> Result<()> {
        let mut steps = self.connection.client()?.replay(&self.source, self.selection.into(), &self.target);
        let (progress, mut copied) = (Progress::Records(None).start("Replaying"), 0);
        let stopped = |copied| format!("the replay stopped after {}", counted(copied, "record"));
        while let Some(count) = steps.try_next().await.with_context(|| stopped(copied))? {
            copied += count;
            progress.inc(count);
        }
        drop(progress);
        remark(format_args!("Copied {} from {} to {}", counted(copied, "record"), self.source, self.target));
        Ok(())
    }
}
