//! The one task that rewrites and removes a shard's files. It sleeps until something is due.

use std::sync::Arc;
use std::time::Duration;

use esker_types::{Result, Timestamp};

use super::commit::Commit;
use super::merge::{Merges, Scope};
use super::{garbage, iceberg};
use crate::shard::Shard;
use crate::state::rows::Review;

const RETRY: Duration = Duration::from_secs(1);
/// Bounds the effect of a wall clock that jumps.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// One commit covers many slow topics, but not so many that an explicit offload waits long behind it.
const REVIEWS_PER_STEP: usize = 128;
const BYTES_PER_STEP: u64 = 64 << 20;

pub(crate) async fn maintain_continually(shard: Arc<Shard>) {
    while let Err(error) = garbage::abandon_earlier_uploads(&shard).await {
        pause_after(&shard, &error).await;
    }
    loop {
        promote_on_request(&shard).await;
        iceberg::publish_on_request(&shard).await;
        match step(&shard).await {
            Ok(next) => {
                let sleep = next.map_or(LONGEST_SLEEP, |due| due.since(shard.context.now()).min(LONGEST_SLEEP));
                let _ = tokio::time::timeout(sleep, shard.tiering.maintenance_wakeup.notified()).await;
            }
            Err(error) => pause_after(&shard, &error).await,
        }
    }
}

async fn pause_after(shard: &Shard, error: &esker_types::Error) {
    if !shard.is_stopped() {
        tracing::warn!(shard = %shard.id, %error, "tidying the bucket failed and will be repeated");
    }
    tokio::time::sleep(RETRY).await;
}

/// Does a bounded amount of each job, so that one that keeps failing starves no other. Says when more is due.
async fn step(shard: &Shard) -> Result<Option<Timestamp>> {
    let deletions = garbage::remove_deleted_topics(shard).await.map(|more| more.then(|| shard.context.now()));
    let garbage = garbage::collect(shard).await;
    let reviews = review(shard).await;
    Ok([deletions?, garbage?, reviews?].into_iter().flatten().min())
}

async fn promote_on_request(shard: &Shard) {
    let requests = std::mem::take(&mut *shard.tiering.promotions.lock());
    for request in requests.into_iter().filter(|request| !request.done.is_closed()) {
        let promote = async {
            let mut merges = Merges::default();
            merges.consider(shard, &request.name, request.topic, Scope::SharedRuns).await?;
            merges.carry_out(shard).await?.into_values().next().map_or(Ok(()), Err)
        };
        let outcome = promote.await;
        let _ = request.done.send(outcome);
    }
}

async fn review(shard: &Shard) -> Result<Option<Timestamp>> {
    let now = shard.context.now();
    let first = shard.checkpoint.scan(Review::by_due_time(), 1).await?.pop().map(|review| review.due);
    if first.is_none_or(|due| due > now) {
        return Ok(first);
    }
    let (mut merges, mut reviewed) = (Merges::default(), Vec::new());
    for review in shard.checkpoint.scan(Review::by_due_time(), REVIEWS_PER_STEP).await? {
        if review.due > now || merges.bytes() >= BYTES_PER_STEP {
            break;
        }
        let exists = merges.consider(shard, &review.name, review.topic, Scope::SmallFiles).await?;
        reviewed.push((review, exists));
    }
    let failed = merges.carry_out(shard).await?;
    let mut commit = Commit::begin(shard).await;
    for (review, exists) in reviewed {
        commit.change(review.key().delete());
        if exists {
            let head = commit.head(review.topic).await?;
            head.review_scheduled = false;
            // A run that was offloaded meanwhile found a review scheduled, and relies on this one.
            let unpurged = head.purged < head.start && head.rewrite_by.is_none();
            if head.shared_runs > 0 || unpurged || failed.contains_key(&review.topic) {
                commit.schedule_review(&review.name, review.topic).await?;
            }
        }
    }
    commit.finish().await?;
    failed.into_values().next().map_or(Ok(Some(now)), Err)
}
