//! Writes hot records to the bucket, beside the bookie that holds them. It keeps no state: the shard's owner
//! makes the plan, and commits the outcome or collects what it left behind.

use std::sync::Arc;

use esker_cold::{BatchSource, ColdRun, ColdWriter, Columns};
use esker_types::{Batch, Result, ShardId, TopicId, limits};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::{Bookie, HotRun, read_runs};

/// Each file being written holds a row group and an upload part in memory.
const FILES_AT_ONCE: usize = 2;
const READ_BYTES: u64 = 2 * limits::MIB as u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OffloadPlan {
    pub shard: ShardId,
    pub files: Vec<PlannedFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedFile {
    /// Never used before, and never again.
    pub path: String,
    pub contents: FileContents,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileContents {
    /// One topic, with its typed columns so far, or `None` for the envelope alone.
    Table(TopicRuns, Option<Columns>),
    Shared(Vec<TopicRuns>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopicRuns {
    pub topic: TopicId,
    pub runs: Vec<HotRun>,
}

/// A verified file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenFile {
    pub runs: Vec<ColdRun>,
    /// The planned columns, and any that the records added.
    pub columns: Option<Columns>,
}

pub trait Offloader: Send + Sync {
    /// Dropping the future cancels the work.
    fn offload(&self, plan: OffloadPlan) -> BoxFuture<'static, Result<Vec<WrittenFile>>>;
}

#[derive(Clone)]
pub struct LocalOffloader {
    bookie: Arc<dyn Bookie>,
    writer: ColdWriter,
}

impl LocalOffloader {
    pub fn new(bookie: Arc<dyn Bookie>, writer: ColdWriter) -> Self {
        Self { bookie, writer }
    }

    async fn write(self, shard: ShardId, file: PlannedFile) -> Result<WrittenFile> {
        let source = |runs: Vec<HotRun>| JournalSource { bookie: self.bookie.clone(), shard, runs: runs.into() };
        match file.contents {
            FileContents::Table(TopicRuns { topic, runs }, columns) => {
                let (run, columns) = self.writer.write_table(&file.path, topic, columns, &source(runs)).await?;
                Ok(WrittenFile { runs: vec![run], columns })
            }
            FileContents::Shared(topics) => {
                let boxed = |topic: TopicRuns| (topic.topic, Arc::new(source(topic.runs)) as Arc<dyn BatchSource>);
                let sources: Vec<_> = topics.into_iter().map(boxed).collect();
                Ok(WrittenFile { runs: self.writer.write_shared(&file.path, &sources).await?, columns: None })
            }
        }
    }
}

impl Offloader for LocalOffloader {
    fn offload(&self, plan: OffloadPlan) -> BoxFuture<'static, Result<Vec<WrittenFile>>> {
        let offloader = self.clone();
        let writes = stream::iter(plan.files).map(move |file| offloader.clone().write(plan.shard, file));
        writes.buffer_unordered(FILES_AT_ONCE).try_collect().boxed()
    }
}

struct JournalSource {
    bookie: Arc<dyn Bookie>,
    shard: ShardId,
    runs: Arc<[HotRun]>,
}

impl BatchSource for JournalSource {
    fn open(&self) -> BoxStream<'static, Result<Batch>> {
        let (bookie, shard, runs) = (self.bookie.clone(), self.shard, self.runs.clone());
        Box::pin(async_stream::try_stream! {
            let mut rest = &runs[..];
            while let Some(group) = rest.split_off(..one_read(rest)).filter(|group| !group.is_empty()) {
                for batch in read_runs(&*bookie, shard, group, false).await? {
                    yield batch;
                }
            }
        })
    }
}

/// How many of the leading runs to read together.
fn one_read(runs: &[HotRun]) -> usize {
    let mut bytes = 0;
    let fits = |run: &&HotRun| {
        let fits = bytes < READ_BYTES && run.segment == runs[0].segment;
        bytes += run.byte_len();
        fits
    };
    runs.iter().take_while(fits).count()
}
