//! Moves sealed segments to the bucket, oldest first.
//!
//! One checkpoint write commits the files together with the segments' own rows. So the bucket always describes
//! one point in the log, and freeing the journal never needs room in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_bookie::{FileContents, HotRun, OffloadPlan, PlannedFile, TopicRuns, WrittenFile};
use esker_types::{BucketNumber, Error, NodeId, ObjectId, Offset, Result, TopicId, TopicName, limits};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout};

use super::chores::Chore;
use super::columns::Offloaded;
use super::commit::{Commit, upload_and_commit};
use super::key_index::Effort;
use super::merge::stays_packed;
use super::spill::Spill;
use crate::roster::Member;
use crate::shard::Shard;
use crate::state::row::{Change, Row};
use crate::state::rows::{Progress, TopicHead};

/// A topic with less than this in a round shares a file, so that requests follow bytes and not topics.
pub(super) const OWN_FILE_BYTES: u64 = limits::MIB as u64;
/// A backlog goes in rounds of several segments, which makes fewer and larger files.
const SEGMENTS_PER_ROUND: usize = 4;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
const HEADS_LOADED_AT_ONCE: usize = 32;

/// Sealed segments that one bookie can offload together.
struct Round {
    bookie: Member,
    segments: usize,
    next_segment: u64,
    rows: BTreeMap<Bytes, Change>,
}

struct RoundTopic {
    name: TopicName,
    head: TopicHead,
    offsets: Range<Offset>,
    records: u64,
    goes_to_pack: bool,
}

/// What the topics in one shared file have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Sharing {
    tenant: String,
    bucket: BucketNumber,
    goes_to_pack: bool,
    /// Even if there is only one.
    must_share: bool,
}

pub(crate) async fn offload_continually(shard: Arc<Shard>) {
    let (tiering, metrics) = (&shard.tiering, &shard.context.metrics);
    let mut failures = 0u32;
    loop {
        let outcome = match next_round(&shard, failures as usize) {
            Ok(Some(round)) => offload(&shard, round).await,
            Ok(None) => {
                tiering.offload_wakeup.notified().await;
                continue;
            }
            Err(error) => Err(error),
        };
        *tiering.last_failure.lock() = outcome.clone().err();
        tiering.attempted.notify_waiters();
        match outcome {
            Ok(()) => failures = 0,
            Err(_) if shard.is_stopped() => return,
            Err(error) => {
                metrics.offload_failures.inc();
                tracing::warn!(shard = %shard.id, %error, "offload failed; the records stay hot and it will be repeated");
                tokio::time::sleep(FIRST_RETRY.saturating_mul(1 << failures.min(16)).min(SLOWEST_RETRY)).await;
                failures = failures.saturating_add(1);
            }
        }
    }
}

/// Each further `attempt` turns to another of the oldest segment's bookies.
fn next_round(shard: &Shard, attempt: usize) -> Result<Option<Round>> {
    let roster = shard.context.roster();
    let memory = shard.memory.lock();
    let sealed = |number: u64| memory.chain.segment(number).filter(|segment| segment.length.is_some());
    let Some(oldest) = memory.layers.hot().front().and_then(|layer| sealed(layer.segment)) else { return Ok(None) };
    let mut up: Vec<(&NodeId, &Member)> =
        oldest.bookies.iter().filter_map(|node| roster.members.get_key_value(node)).collect();
    up.sort_by_key(|(_, member)| !member.alive);
    let Some(&(node, bookie)) = attempt.checked_rem(up.len()).map(|index| &up[index]) else {
        return Err(Error::unavailable(format!("no bookie that holds segment {} is up", oldest.number)));
    };
    let mut round = Round { bookie: bookie.clone(), segments: 0, next_segment: 0, rows: BTreeMap::new() };
    // After a failure, one segment at a time: another may have its good copy elsewhere.
    let most = if attempt == 0 { SEGMENTS_PER_ROUND } else { 1 };
    for layer in memory.layers.hot().iter().take(most) {
        if !sealed(layer.segment).is_some_and(|segment| segment.bookies.contains(node)) {
            break;
        }
        round.rows.extend(layer.rows.iter().map(|(key, change)| (key.clone(), change.clone())));
        round.segments += 1;
        round.next_segment = layer.segment + 1;
    }
    Ok(Some(round))
}

#[tracing::instrument(target = "spans", level = "trace", skip_all, fields(shard = %shard.id, segments = round.segments))]
async fn offload(shard: &Shard, mut round: Round) -> Result<()> {
    let (plan, topics) = plan(shard, &round).await?;
    let spill = Spill::out_of(shard, &mut round.rows).await?;
    let paths: Vec<String> = plan.files.iter().map(|file| &file.path).chain(spill.paths()).cloned().collect();
    let mut to_index = Vec::new();
    let work = async {
        let written = if plan.files.is_empty() { Vec::new() } else { round.bookie.offloader.offload(plan).await? };
        check_complete(&topics, &written)?;
        spill.upload(shard).await?;
        let mut commit = Commit::begin(shard).await;
        spill.add_to(&mut commit)?;
        for (name, head) in heads_in(&round.rows)?
            .into_iter()
            .filter(|(_, head)| head.end_offset > Offset(0) || head.erasures.count > 0)
        {
            let cold = shard.cold_head(head.topic).await?;
            if cold.start < head.start_offset || cold.erasure.requested < head.erasures.count {
                let cold = commit.head(head.topic).await?;
                (cold.start, cold.erasure.requested) = (head.start_offset, head.erasures.count);
                commit.schedule_review(&name, head.topic).await?;
            } else if cold.packed_runs > 0 && !head.effective().is_packed() {
                commit.schedule_review(&name, head.topic).await?;
            }
        }
        round.rows.into_values().for_each(|change| commit.change(change));
        commit.change(
            Progress::key().put(&Progress { next_segment: round.next_segment, slots: Some(shard.slots.clone()) })?,
        );
        for file in &written {
            let runs: Vec<_> = file.runs.iter().filter_map(|run| Some((topics.get(&run.topic)?, run))).collect();
            if let Some((any, _)) = runs.first().filter(|(topic, _)| topic.goes_to_pack) {
                let runs: Vec<_> = runs.iter().map(|(topic, run)| (topic.head.topic, *run)).collect();
                commit.add_pack(any.name.tenant(), &runs).await?;
            }
            for (topic, run) in runs {
                if !topic.goes_to_pack {
                    commit.add_run(topic.head.topic, run, file.columns.as_ref()).await?;
                }
                let cold = commit.head(topic.head.topic).await?;
                cold.keys.note_offloaded(run);
                to_index.extend(Some(topic).filter(|_| cold.keys.backlog >= Effort::KeepingUp.least_backlog()));
                let is_at_rest = stays_packed(&topic.head, cold)
                    && cold.keys.backlog < Effort::Thorough.least_backlog()
                    && run.offsets.start >= topic.head.start_offset;
                if !(topic.goes_to_pack && is_at_rest) {
                    commit.schedule_review(&topic.name, topic.head.topic).await?;
                }
            }
        }
        Ok(commit)
    };
    upload_and_commit(shard, &paths, work).await.inspect_err(|_| {
        let used = paths.iter().map(|path| esker_cold::split_path(path).0);
        shard.tiering.doubted_buckets.lock().extend(used.filter(|bucket| *bucket != BucketNumber::CLUSTERS));
    })?;
    for topic in to_index {
        drop(shard.request(&topic.name, topic.head.topic, Chore::Index(Effort::KeepingUp)));
    }
    shard.memory.lock().release_below(round.next_segment);
    shard.writer_wakeup.notify_one();
    shard.context.metrics.offloaded_segments.inc_by(round.segments as u64);
    tracing::debug!(shard = %shard.id, segments = round.segments, files = paths.len(), "offloaded");
    Ok(())
}

/// Every append rewrites its topic's head, so the round's rows name every topic that has records in it, except
/// those that it also deletes.
fn heads_in(rows: &BTreeMap<Bytes, Change>) -> Result<Vec<(TopicName, TopicHead)>> {
    let heads = rows.values().filter_map(|row| Some((TopicHead::name_in(&row.key)?, row.value.as_ref()?)));
    heads.map(|(name, value)| Ok((name, TopicHead::decode(value)?))).collect()
}

/// The tenants' buckets among `used` that take no writes. Their records wait in the cluster's, in shared files, so
/// that one tenant's bucket cannot fill the journal of all.
async fn buckets_away(shard: &Shard, used: BTreeSet<BucketNumber>) -> BTreeSet<BucketNumber> {
    let doubted = &*shard.tiering.doubted_buckets.lock() & &used;
    let is_away = async |bucket| {
        let checked = timeout(shard.context.settings.patience / 5, shard.context.bucket.check_writable(bucket)).await;
        if matches!(checked, Ok(Ok(()))) {
            shard.tiering.doubted_buckets.lock().remove(&bucket);
            return None;
        }
        let url = shard.context.bucket.url_of(&esker_cold::root_of(bucket));
        tracing::warn!(url, "a tenant's bucket takes no writes, so its records wait in the cluster's");
        Some(bucket)
    };
    join_all(doubted.into_iter().map(is_away)).await.into_iter().flatten().collect()
}

async fn plan(shard: &Shard, round: &Round) -> Result<(OffloadPlan, HashMap<TopicId, RoundTopic>)> {
    let mut heads = heads_in(&round.rows)?;
    heads.retain(|(_, head)| head.end_offset > Offset(0));
    // Also brings each head into memory ahead of the commit, which reads them one by one.
    let refs: Vec<_> = heads.iter().map(|(_, head)| head.topic).collect();
    let away = buckets_away(shard, refs.iter().map(|topic| topic.bucket).collect()).await;
    let columns = stream::iter(refs)
        .map(|topic| async move { Ok::<_, Error>((topic.id, shard.cold_head(topic).await?.columns)) });
    let mut columns: HashMap<_, _> = columns.buffer_unordered(HEADS_LOADED_AT_ONCE).try_collect().await?;

    let (mut topics, mut tables) = (HashMap::new(), Vec::new());
    let mut shared = BTreeMap::<Sharing, Vec<TopicRuns>>::new();
    for (name, head) in heads {
        let topic = head.topic.id;
        let mut runs = shard.memory.lock().hot.runs_below_segment(topic, round.next_segment);
        runs.retain(|run| run.offsets.end > head.start_offset);
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { continue };
        let offsets = first.offsets.start..last.offsets.end;
        let records = runs.iter().map(|run| run.offsets.end.0 - run.offsets.start.0).sum();
        let is_small = runs.iter().map(HotRun::byte_len).sum::<u64>() < OWN_FILE_BYTES;
        let is_diverted = away.contains(&head.topic.bucket);
        let goes_to_pack = is_small && !is_diverted && head.effective().is_packed();
        if is_small || is_diverted {
            let bucket = if is_diverted { BucketNumber::CLUSTERS } else { head.topic.bucket };
            let sharing = Sharing {
                tenant: name.tenant().to_owned(),
                bucket,
                must_share: goes_to_pack || is_diverted,
                goes_to_pack,
            };
            shared.entry(sharing).or_default().push(TopicRuns { topic, runs });
        } else {
            tables.push(TopicRuns { topic, runs });
        }
        topics.insert(topic, RoundTopic { name, head, offsets, records, goes_to_pack });
    }

    let shared_file = |bucket, runs| PlannedFile {
        path: esker_cold::shared_path(bucket, shard.id, ObjectId::random()),
        contents: FileContents::Shared(runs),
    };
    let mut files = Vec::new();
    for (Sharing { bucket, must_share, .. }, mut small) in shared {
        if small.len() == 1 && !must_share {
            tables.append(&mut small);
        } else {
            small.sort_by_key(|runs| runs.topic);
            files.push(shared_file(bucket, small));
        }
    }
    let deadline = Instant::now() + shard.context.settings.patience / 5;
    for runs in tables {
        let topic = &topics[&runs.topic];
        let stored = columns.remove(&runs.topic).unwrap_or_default();
        let policy = topic.head.effective().columns.unwrap_or_default();
        let Offloaded::With(columns) = shard.columns_to_offload(&topic.name, policy, stored, deadline).await? else {
            files.push(shared_file(topic.head.topic.bucket, vec![runs]));
            continue;
        };
        let path = esker_cold::table_path(topic.head.topic, topic.offsets.start, ObjectId::random());
        files.push(PlannedFile { path, contents: FileContents::Table(runs, columns) });
    }
    Ok((OffloadPlan { shard: shard.id, files }, topics))
}

/// The last check before the hot copy goes: each topic came back once, with every record.
fn check_complete(topics: &HashMap<TopicId, RoundTopic>, written: &[WrittenFile]) -> Result<()> {
    let runs = || written.iter().flat_map(|file| &file.runs);
    let by_topic: HashMap<_, _> = runs().map(|run| (run.topic, run)).collect();
    let whole = |(id, topic): (&TopicId, &RoundTopic)| {
        by_topic.get(id).is_some_and(|run| run.offsets == topic.offsets && run.records() == topic.records)
    };
    if runs().count() == topics.len() && topics.iter().all(whole) {
        Ok(())
    } else {
        Err(Error::internal("the files that were written do not hold the records that were planned"))
    }
}
