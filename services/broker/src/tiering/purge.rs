//! Takes expired records out of the bucket.
//!
//! It goes by the start that the checkpoint holds, never by a newer one in the log, so that a restore finds
//! every record that its topics claim.

use std::time::Duration;

use esker_cold::ColdRun;
use esker_types::{Offset, Result, Timestamp, TopicName, limits};

use super::commit::Commit;
use crate::shard::Shard;
use crate::state::rows::{ColdHead, Review, TopicRef};

const RUNS_PER_STEP: usize = 64;

/// What one look at a topic's files does about its expired records.
pub(super) struct Purge {
    name: TopicName,
    pub topic: TopicRef,
    start: Offset,
    expired: Vec<ColdRun>,
    /// The run that holds the start, unless it begins there.
    pub straddling: Option<ColdRun>,
    /// Whether a merge rewrites that run.
    pub rewritten: bool,
}

impl Purge {
    pub(super) async fn find(shard: &Shard, name: &TopicName, topic: TopicRef, cold: &ColdHead) -> Result<Self> {
        let mut expired = shard.runs_starting_below(topic, cold.start).await?;
        let straddling = expired.pop_if(|run| run.offsets.end > cold.start);
        Ok(Self { name: name.clone(), topic, start: cold.start, expired, straddling, rewritten: false })
    }

    /// Waiting for half of a file keeps the bytes that are rewritten below the bytes that expire.
    pub(super) fn is_worth_rewriting(&self, run: &ColdRun, cold: &ColdHead, now: Timestamp) -> bool {
        self.start.0 - run.offsets.start.0 >= run.offsets.end.0 - self.start.0
            || cold.rewrite_by.is_some_and(|deadline| deadline <= now)
    }

    pub(super) async fn commit(&self, commit: &mut Commit<'_>, grace: Duration, now: Timestamp) -> Result<()> {
        for run in &self.expired {
            commit.remove_run(self.topic, run, grace).await?;
        }
        let head = commit.head(self.topic).await?;
        let left = self.straddling.as_ref().filter(|_| !self.rewritten);
        head.purged = left.map_or(self.start, |run| run.offsets.start);
        // A deadline that was set for a file that has gone does not hurry the next.
        head.rewrite_by = head.rewrite_by.filter(|due| left.is_some() && self.expired.is_empty() && *due > now);
        if left.is_some() && head.rewrite_by.is_none() {
            let due = *head.rewrite_by.insert(now.plus(limits::PARTLY_EXPIRED_FILE));
            let review = Review { due, name: self.name.clone(), topic: self.topic };
            commit.change(review.key().put(&review)?);
        }
        Ok(())
    }
}

impl Shard {
    pub(crate) async fn runs_starting_below(&self, topic: TopicRef, offset: Offset) -> Result<Vec<ColdRun>> {
        let mut runs = Vec::<ColdRun>::new();
        loop {
            let from = runs.last().map_or(Offset(0), |run| run.offsets.end);
            let step = self.checkpoint.scan(topic.runs_from(from), RUNS_PER_STEP).await?;
            let before = runs.len();
            runs.extend(step.into_iter().take_while(|run| run.offsets.start < offset));
            if runs.len() - before < RUNS_PER_STEP {
                return Ok(runs);
            }
        }
    }
}
