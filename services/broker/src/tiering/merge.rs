//! Rewrites a topic's runs in shared files, and its small files, into larger files of its own. No
//! file that it writes holds an expired record.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use esker_cold::{BatchSource, ColdReader, ColdRun, Columns, FileKind};
use esker_types::{Batch, ColumnPolicy, Error, ErrorCode, ObjectId, Offset, Result, TopicName, limits};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};

use super::commit::{Commit, upload_and_commit};
use super::purge::Purge;
use crate::shard::Shard;
use crate::state::rows::{TopicHead, TopicRef};

const TARGET_BYTES: u64 = 128 * limits::MIB as u64;
/// Fewer files than this are left alone, unless they reach the target together.
const FILES_PER_MERGE: usize = 8;
/// An older file joins a merge only when the newer ones add up to this many times its size, so a record is
/// rewritten a logarithmic number of times.
const GROWTH_FACTOR: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Leaves every file in the topic's own directory as it is, unless it holds an expired record.
    SharedRuns,
    SmallFiles,
}

/// Consecutive runs that become one file.
struct Merge {
    name: TopicName,
    topic: TopicRef,
    policy: ColumnPolicy,
    path: String,
    runs: Arc<[ColdRun]>,
    /// Earlier records have expired.
    from: Offset,
}

#[derive(Default)]
pub(super) struct Merges {
    considered: HashSet<TopicRef>,
    merges: Vec<Merge>,
    /// For each topic, the offset below which no run needs another look.
    settled: Vec<(TopicRef, Offset)>,
    purges: Vec<Purge>,
}

impl Merges {
    /// Adds what the topic needs, unless it has been deleted. Says whether it still exists.
    pub(super) async fn consider(
        &mut self,
        shard: &Shard,
        name: &TopicName,
        topic: TopicRef,
        scope: Scope,
    ) -> Result<bool> {
        let head = shard.inspect(|memory| memory.get(&TopicHead::key(name))).await?;
        let Some(head) = head.filter(|head| head.topic == topic) else { return Ok(false) };
        // A topic can have two reviews due.
        if !self.considered.insert(topic) {
            return Ok(true);
        }
        let cold = shard.cold_head(topic).await?;
        let runs = shard.checkpoint.scan(topic.runs_from(cold.settled.max(cold.start)), usize::MAX).await?;
        let (groups, settled_runs) =
            if scope == Scope::SharedRuns { (shared_groups(&runs), 0) } else { small_groups(&runs) };
        let mut groups: Vec<Arc<[ColdRun]>> = groups.into_iter().map(|group| runs[group].into()).collect();
        if cold.purged < cold.start {
            let mut purge = Purge::find(shard, name, topic, &cold).await?;
            if let Some(run) = &purge.straddling {
                let merged = groups.first().is_some_and(|group| group[0] == *run);
                purge.rewritten =
                    merged || scope == Scope::SharedRuns || purge.is_worth_rewriting(run, &cold, shard.context.now());
                if purge.rewritten && !merged {
                    groups.insert(0, [run.clone()].into());
                }
            }
            self.purges.push(purge);
        }
        for runs in groups {
            let from = runs[0].offsets.start.max(cold.start);
            let path = esker_cold::table_path(topic.id, from, ObjectId::random());
            let policy = head.config.columns.unwrap_or_default();
            self.merges.push(Merge { name: name.clone(), topic, policy, path, runs, from });
        }
        self.settled.extend(runs[..settled_runs].last().map(|run| (topic, run.offsets.end)));
        Ok(true)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.merges.iter().flat_map(|merge| merge.runs.iter()).map(|run| run.stored_bytes).sum()
    }

    /// Gives the topics whose files could not be rewritten. The others' merges are committed all the same, so
    /// that one damaged file holds up nothing else.
    pub(super) async fn carry_out(mut self, shard: &Shard) -> Result<HashMap<TopicRef, Error>> {
        let paths: Vec<String> = self.merges.iter().map(|merge| merge.path.clone()).collect();
        let mut failed = HashMap::new();
        let work = async {
            let mut written = Vec::<(&Merge, ColdRun, Option<Columns>)>::new();
            for merge in &self.merges {
                let earlier = written.last().filter(|(earlier, ..)| earlier.topic == merge.topic);
                match merge.write(shard, earlier.and_then(|(.., columns)| columns.clone())).await {
                    Ok((run, columns)) => written.push((merge, run, columns)),
                    Err(error) if error.code == ErrorCode::DataDamaged => drop(failed.insert(merge.topic, error)),
                    Err(error) => return Err(error),
                }
            }
            let mut commit = Commit::begin(shard).await;
            for (merge, run, columns) in &written {
                for replaced in merge.runs.iter() {
                    commit.remove_run(merge.topic, replaced, shard.context.settings.replaced_file_grace).await?;
                }
                commit.add_run(merge.topic, run, columns.as_ref()).await?;
                shard.context.metrics.merged_files.inc_by(merge.runs.len() as u64);
            }
            for &(topic, offset) in self.settled.iter().filter(|(topic, _)| !failed.contains_key(topic)) {
                commit.head(topic).await?.settled = offset;
            }
            for purge in &mut self.purges {
                purge.rewritten &= !failed.contains_key(&purge.topic);
                purge.commit(&mut commit, shard.context.settings.replaced_file_grace, shard.context.now()).await?;
            }
            Ok(commit)
        };
        upload_and_commit(shard, &paths, work).await?;
        Ok(failed)
    }
}

impl Merge {
    /// `columns` are those of the topic's previous merge in the same commit, if there is one.
    async fn write(&self, shard: &Shard, columns: Option<Columns>) -> Result<(ColdRun, Option<Columns>)> {
        let stored = if let Some(columns) = columns { columns } else { shard.cold_head(self.topic).await?.columns };
        let columns = shard.columns_to_write(&self.name, self.policy, stored).await?;
        let source = ColdSource { reader: shard.context.cold_reader.clone(), runs: self.runs.clone(), from: self.from };
        let written = shard.context.cold_writer.write_table(&self.path, self.topic.id, columns, &source).await?;
        self.check_complete(&written.0)?;
        Ok(written)
    }

    fn check_complete(&self, merged: &ColdRun) -> Result<()> {
        let rows = |run: &ColdRun| run.rows.end - run.rows.start;
        let offsets = self.from..self.runs[self.runs.len() - 1].offsets.end;
        let expired = self.from.0 - self.runs[0].offsets.start.0;
        if merged.offsets == offsets && rows(merged) + expired == self.runs.iter().map(rows).sum::<u64>() {
            Ok(())
        } else {
            Err(Error::internal(format!("{} does not hold the records of the files it was to replace", self.path)))
        }
    }
}

fn is_shared(run: &ColdRun) -> bool {
    run.kind == FileKind::Shared
}

fn shared_groups(runs: &[ColdRun]) -> Vec<Range<usize>> {
    let mut start = 0;
    let stretches = runs.chunk_by(|a, b| is_shared(a) == is_shared(b)).map(|stretch| {
        start += stretch.len();
        start - stretch.len()..start
    });
    stretches.filter(|stretch| is_shared(&runs[stretch.start])).collect()
}

/// The groups to merge, and how many leading runs are then as large as they will get.
fn small_groups(runs: &[ColdRun]) -> (Vec<Range<usize>>, usize) {
    let (mut groups, mut start, mut bytes) = (Vec::new(), 0, 0);
    let worthwhile = |group: &Range<usize>, least| group.len() >= least || runs[group.clone()].iter().any(is_shared);
    for (index, run) in runs.iter().enumerate() {
        bytes += run.stored_bytes;
        let large = run.stored_bytes >= TARGET_BYTES / 2 && !is_shared(run);
        if large || bytes >= TARGET_BYTES {
            groups.extend(Some(start..if large { index } else { index + 1 }).filter(|group| worthwhile(group, 2)));
            (start, bytes) = (index + 1, 0);
        }
    }
    let settled = start;
    while let Some(oldest) = runs.get(start).filter(|run| !is_shared(run))
        && bytes - oldest.stored_bytes < GROWTH_FACTOR * oldest.stored_bytes
    {
        bytes -= oldest.stored_bytes;
        start += 1;
    }
    groups.extend(Some(start..runs.len()).filter(|group| worthwhile(group, FILES_PER_MERGE)));
    (groups, settled)
}

struct ColdSource {
    reader: ColdReader,
    runs: Arc<[ColdRun]>,
    from: Offset,
}

impl BatchSource for ColdSource {
    fn open(&self) -> BoxStream<'static, Result<Batch>> {
        let (reader, runs, from) = (self.reader.clone(), self.runs.clone(), self.from);
        stream::iter(0..runs.len())
            .flat_map(move |index| {
                reader.read(runs[index].clone(), from.max(runs[index].offsets.start)..runs[index].offsets.end)
            })
            .boxed()
    }
}
