//! Moves sealed segments to the bucket, oldest first.
//!
//! One checkpoint write commits the files together with the segments' own rows. So the bucket always describes
//! one point in the log, and freeing the journal never needs room in it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_bookie::{FileContents, HotRun, OffloadPlan, PlannedFile, TopicRuns, WrittenFile};
use esker_types::{Error, NodeId, ObjectId, Offset, Result, TopicId, TopicName, limits};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::chores::Chore;
use super::columns::Offloaded;
use super::commit::{Commit, upload_and_commit};
use super::key_index::Effort;
use crate::roster::Member;
use crate::shard::Shard;
use crate::state::row::{Change, Row};
use crate::state::rows::{Progress, TopicHead};

/// A topic with less than this in a round shares a file, so that requests follow bytes and not topics.
const OWN_FILE_BYTES: u64 = limits::MIB as u64;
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

async fn offload(shard: &Shard, round: Round) -> Result<()> {
    let (plan, topics) = plan(shard, &round).await?;
    let paths: Vec<String> = plan.files.iter().map(|file| file.path.clone()).collect();
    let mut to_index = Vec::new();
    let work = async {
        let written = if paths.is_empty() { Vec::new() } else { round.bookie.offloader.offload(plan).await? };
        check_complete(&topics, &written)?;
        let mut commit = Commit::begin(shard).await;
        let removes = |(_, head): &(_, TopicHead)| head.start_offset > Offset(0) || head.erasures.count > 0;
        for (name, head) in heads_in(&round.rows)?.into_iter().filter(removes) {
            let cold = shard.cold_head(head.topic).await?;
            if cold.start < head.start_offset || cold.erasure.requested < head.erasures.count {
                let cold = commit.head(head.topic).await?;
                (cold.start, cold.erasure.requested) = (head.start_offset, head.erasures.count);
                commit.schedule_review(&name, head.topic).await?;
            }
        }
        round.rows.into_values().for_each(|change| commit.change(change));
        commit.change(
            Progress::key().put(&Progress { next_segment: round.next_segment, slots: Some(shard.slots.clone()) })?,
        );
        for file in &written {
            for (run, topic) in file.runs.iter().filter_map(|run| Some((run, topics.get(&run.topic)?))) {
                commit.add_run(topic.head.topic, run, file.columns.as_ref()).await?;
                commit.schedule_review(&topic.name, topic.head.topic).await?;
                let keys = &mut commit.head(topic.head.topic).await?.keys;
                keys.note_offloaded(run);
                to_index.extend(Some(topic).filter(|_| keys.backlog >= Effort::KeepingUp.least_backlog()));
            }
        }
        Ok(commit)
    };
    upload_and_commit(shard, &paths, work).await?;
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

async fn plan(shard: &Shard, round: &Round) -> Result<(OffloadPlan, HashMap<TopicId, RoundTopic>)> {
    let mut topics = HashMap::new();
    let mut tables = Vec::new();
    let mut small_by_tenant = BTreeMap::<String, Vec<TopicRuns>>::new();
    for (name, head) in heads_in(&round.rows)? {
        let topic = head.topic.id;
        let mut runs = shard.memory.lock().hot.runs_below_segment(topic, round.next_segment);
        runs.retain(|run| run.offsets.end > head.start_offset);
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else { continue };
        let offsets = first.offsets.start..last.offsets.end;
        let records = runs.iter().map(|run| run.offsets.end.0 - run.offsets.start.0).sum();
        if runs.iter().map(HotRun::byte_len).sum::<u64>() < OWN_FILE_BYTES {
            small_by_tenant.entry(name.tenant().to_owned()).or_default().push(TopicRuns { topic, runs });
        } else {
            tables.push(TopicRuns { topic, runs });
        }
        topics.insert(topic, RoundTopic { name, head, offsets, records });
    }
    // Also brings each head into memory ahead of the commit, which reads them one by one.
    let refs: Vec<_> = topics.values().map(|topic| topic.head.topic).collect();
    let heads =
        stream::iter(refs).map(|topic| async move { Ok::<_, Error>((topic.id, shard.cold_head(topic).await?)) });
    let mut heads: HashMap<_, _> = heads.buffer_unordered(HEADS_LOADED_AT_ONCE).try_collect().await?;

    let mut files = Vec::new();
    for mut small in small_by_tenant.into_values() {
        if small.len() == 1 {
            tables.append(&mut small);
        } else {
            small.sort_by_key(|runs| runs.topic);
            let path = esker_cold::shared_path(shard.id, ObjectId::random());
            files.push(PlannedFile { path, contents: FileContents::Shared(small) });
        }
    }
    let deadline = Instant::now() + shard.context.settings.patience / 5;
    for runs in tables {
        let topic = &topics[&runs.topic];
        let stored = heads.remove(&runs.topic).unwrap_or_default().columns;
        let policy = topic.head.effective().columns.unwrap_or_default();
        let Offloaded::With(columns) = shard.columns_to_offload(&topic.name, policy, stored, deadline).await? else {
            let path = esker_cold::shared_path(shard.id, ObjectId::random());
            files.push(PlannedFile { path, contents: FileContents::Shared(vec![runs]) });
            continue;
        };
        let path = esker_cold::table_path(runs.topic, topic.offsets.start, ObjectId::random());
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
