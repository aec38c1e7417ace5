//! Builds one atomic change to a shard's index of the bucket.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use esker_cold::{ColdRun, Columns, FileKind};
use esker_types::{Error, Result, Timestamp, TopicName};
use tokio::sync::MutexGuard;

use crate::Settings;
use crate::shard::Shard;
use crate::state::row::Change;
use crate::state::rows::{ColdHead, Garbage, Review, SharedFile, TopicRef, Upload};

/// When an abandoned upload is deleted: at once, and again in case a stalled writer has finished it since.
const DELETE_ABANDONED_AFTER: [Duration; 4] =
    [Duration::ZERO, Duration::from_secs(30), Duration::from_secs(900), Duration::from_secs(24 * 3600)];

pub(super) struct Commit<'a> {
    shard: &'a Shard,
    _exclusive: MutexGuard<'a, ()>,
    now: Timestamp,
    changes: Vec<Change>,
    heads: HashMap<TopicRef, ColdHead>,
    shared_files: HashMap<String, SharedFile>,
    added_paths: HashSet<String>,
}

impl<'a> Commit<'a> {
    pub(super) async fn begin(shard: &'a Shard) -> Self {
        let exclusive = shard.tiering.commit_lock.lock().await;
        let now = shard.context.now();
        Self {
            shard,
            _exclusive: exclusive,
            now,
            changes: Vec::new(),
            heads: HashMap::new(),
            shared_files: HashMap::new(),
            added_paths: HashSet::new(),
        }
    }

    pub(super) fn change(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub(super) async fn head(&mut self, topic: TopicRef) -> Result<&mut ColdHead> {
        Ok(match self.heads.entry(topic) {
            Entry::Occupied(head) => head.into_mut(),
            Entry::Vacant(slot) => slot.insert(self.shard.cold_head(topic).await?),
        })
    }

    pub(super) async fn add_run(&mut self, topic: TopicRef, run: &ColdRun, columns: Option<&Columns>) -> Result<()> {
        let head = self.head(topic).await?;
        match columns {
            Some(columns) if columns.extends(&head.columns) => head.columns = columns.without_schemas(),
            // An offload and a merge each added columns. The later one starts again from the other's.
            Some(columns) if !head.columns.extends(columns) => {
                return Err(Error::unavailable("the topic's columns changed while a file was being written"));
            }
            _ => {}
        }
        head.stored_bytes += run.stored_bytes;
        head.end = head.end.max(run.offsets.end);
        if run.kind == FileKind::Shared {
            head.shared_runs += 1;
            self.shared_files.entry(run.object.path.clone()).or_insert(SharedFile { runs: 0 }).runs += 1;
        }
        self.added_paths.insert(run.object.path.clone());
        self.change(topic.run(run.offsets.end).put(run)?);
        Ok(())
    }

    /// Takes a run out of the index. Its file goes after `grace`; a shared one, which is never listed to
    /// anyone, as soon as no run is left in it.
    pub(super) async fn remove_run(&mut self, topic: TopicRef, run: &ColdRun, grace: Duration) -> Result<()> {
        self.change(topic.run(run.offsets.end).delete());
        let head = self.head(topic).await?;
        head.stored_bytes = head.stored_bytes.saturating_sub(run.stored_bytes);
        head.keys.note_replaced(&run.offsets);
        if run.kind != FileKind::Shared {
            return self.discard(&run.object.path, grace);
        }
        head.shared_runs = head.shared_runs.saturating_sub(1);
        let file = match self.shared_files.entry(run.object.path.clone()) {
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(slot) => {
                let stored = self.shard.checkpoint.get(&SharedFile::key(slot.key())).await?;
                slot.insert(stored.ok_or_else(|| Error::damaged(format!("{} has no count of runs", run.object.path)))?)
            }
        };
        file.runs = file.runs.saturating_sub(1);
        Ok(())
    }

    pub(super) async fn schedule_review(&mut self, name: &TopicName, topic: TopicRef) -> Result<()> {
        if !std::mem::replace(&mut self.head(topic).await?.review_scheduled, true) {
            let review =
                Review { due: self.now.plus(self.shard.context.settings.merge_after), name: name.clone(), topic };
            self.change(review.key().put(&review)?);
        }
        Ok(())
    }

    /// Has every node wipe its disk once the files that are replaced or shared now have gone. All that fall into one
    /// grace period share a time, so that caches are not emptied all day.
    pub(super) fn schedule_wipe(&mut self) -> Result<()> {
        let Settings { replaced_file_grace: grace, merge_after, .. } = self.shard.context.settings;
        let (earliest, period) = (self.now.plus(grace + merge_after).0, (grace.as_micros() as i64).max(1));
        let garbage =
            Garbage { due: Timestamp(earliest + period - earliest % period), path: Garbage::LOCAL_COPIES.into() };
        self.change(garbage.key().put(&garbage)?);
        Ok(())
    }

    pub(super) fn intend_upload(&mut self, path: &str) -> Result<()> {
        self.change(Upload::key(path).put(&Upload { path: path.to_owned(), epoch: self.shard.epoch })?);
        Ok(())
    }

    /// For an object that holds no run, but that a row of this commit refers to.
    pub(super) fn keep_upload(&mut self, path: &str) {
        self.added_paths.insert(path.to_owned());
    }

    /// The object becomes garbage, unless this commit keeps it or has added a run in it.
    pub(super) fn end_upload(&mut self, path: &str) -> Result<()> {
        self.change(Upload::key(path).delete());
        if !self.added_paths.contains(path) {
            DELETE_ABANDONED_AFTER.into_iter().try_for_each(|wait| self.discard(path, wait))?;
        }
        Ok(())
    }

    pub(super) fn discard(&mut self, path: &str, after: Duration) -> Result<()> {
        let garbage = Garbage { due: self.now.plus(after), path: path.to_owned() };
        self.change(garbage.key().put(&garbage)?);
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<()> {
        for (topic, head) in std::mem::take(&mut self.heads) {
            self.change(topic.cold_head().put(&head)?);
        }
        for (path, file) in std::mem::take(&mut self.shared_files) {
            if file.runs == 0 {
                self.change(SharedFile::key(&path).delete());
                self.discard(&path, Duration::ZERO)?;
            } else {
                self.change(SharedFile::key(&path).put(&file)?);
            }
        }
        if !self.changes.is_empty() {
            self.shard.commit(self.changes).await?;
            self.shard.tiering.maintenance_wakeup.notify_one();
        }
        Ok(())
    }
}

/// Records the intent to write `paths`, runs `work`, and finishes the commit that it built.
///
/// If `work` fails, the uploads become garbage. If the commit fails its outcome is unknown, so nothing is
/// touched: the shard stops, and its next owner reads what the checkpoint says.
pub(super) async fn upload_and_commit<'a>(
    shard: &'a Shard,
    paths: &[String],
    work: impl Future<Output = Result<Commit<'a>>>,
) -> Result<()> {
    let mut intent = Commit::begin(shard).await;
    paths.iter().try_for_each(|path| intent.intend_upload(path))?;
    intent.finish().await?;
    let error = match work.await {
        Ok(mut commit) => {
            paths.iter().try_for_each(|path| commit.end_upload(path))?;
            return commit.finish().await;
        }
        Err(error) => error,
    };
    let mut abandonment = Commit::begin(shard).await;
    paths.iter().try_for_each(|path| abandonment.end_upload(path))?;
    abandonment.finish().await?;
    Err(error)
}

impl Shard {
    pub(super) async fn cold_head(&self, topic: TopicRef) -> Result<ColdHead> {
        Ok(self.inspect(|memory| memory.get(&topic.cold_head())).await?.unwrap_or_default())
    }
}
