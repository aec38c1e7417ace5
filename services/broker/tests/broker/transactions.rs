use std::time::Duration;

use esker_broker::{Append, Broker};
use esker_types::subscription::{Ack, SubscriptionSettings, SubscriptionType};
use esker_types::transaction::{TransactionId, TransactionInfo, TransactionState};
use esker_types::{Appended, ErrorCode, Offset, Result, Role, limits, partition_for};
use futures::{FutureExt, TryStreamExt};
use object_store::{ObjectStore, ObjectStoreExt};

use crate::cluster::nodes::{BROKER, Nodes};
use crate::partitions::partition;
use crate::restored_readers::lose_disk_and_restore;
use crate::schemas::{NUMBER, validating};
use crate::subscriptions::rig::{Got, Queue, counted, ids, keyed, of_type, shared, values};
use crate::versions::{create, current_version, expecting, history};
use crate::world::{World, name, numbered, records, sequenced, until};

const NONE: [&str; 0] = [];

pub async fn begin(broker: &Broker) -> TransactionId {
    broker.begin(Some(Duration::from_secs(600))).await.unwrap().id
}

pub async fn stage(broker: &Broker, id: TransactionId, topic: &str, append: Append) -> Result<Appended> {
    broker.append(&name(topic), Append { transaction: Some(id), ..append }).await
}

pub async fn claim(queue: &Queue, id: TransactionId, got: &[Got]) -> Result<()> {
    queue.0.ack_in(id, Ack::Ids(ids(got))).await
}

#[track_caller]
fn code<T: std::fmt::Debug>(outcome: Result<T>) -> ErrorCode {
    outcome.unwrap_err().code
}

async fn objects_with(world: &World, text: &str) -> Vec<String> {
    let (mut found, all) = (Vec::new(), world.objects.list(None).try_collect::<Vec<_>>().await.unwrap());
    for object in all {
        let Ok(bytes) = async { world.objects.get(&object.location).await?.bytes().await }.await else { continue };
        found.extend(bytes.windows(text.len()).any(|it| it == text.as_bytes()).then(|| object.location.to_string()));
    }
    found
}

#[tokio::test]
async fn appends_and_acks_take_effect_together_at_the_commit_even_after_a_crash() {
    let mut world = World::new().await;
    world.append("t", &["job"]).await;
    let (broker, queue) = (world.broker(), world.queue().with(shared()).await);
    let id = begin(&broker).await;
    claim(&queue, id, &queue.take("c", 1).await).await.unwrap();
    assert_eq!(stage(&broker, id, "a", records(&["a1"])).await.unwrap().first_offset, None);
    world.append("a", &["plain"]).await;
    stage(&broker, id, "a", records(&["a2"])).await.unwrap();
    stage(&broker, id, "b", records(&["b1"])).await.unwrap();
    drop((broker, queue));
    world.crash_and_restart().await;

    world.queue().leave("c").await;
    assert_eq!(values(&world.queue().take("other", 1).await), NONE);
    assert_eq!((world.read("a").await.len(), world.read("b").await.len()), (1, 0));
    let committed = world.broker().commit(id).await.unwrap();
    assert_eq!(committed.appended, [(name("a"), Offset(1)..Offset(3)), (name("b"), Offset(0)..Offset(1))]);
    world.crash_and_restart().await;

    assert_eq!(world.broker().commit(id).await.unwrap(), committed);
    assert_eq!(world.read("a").await, ["plain", "a1", "a2"]);
    assert_eq!(world.read("b").await, ["b1"]);
    assert_eq!(world.queue().stats().await.backlog, 0);
    assert_eq!(code(world.broker().abort(id).await), ErrorCode::TransactionEnded);
    assert_eq!(code(stage(&world.broker(), id, "a", records(&["late"])).await), ErrorCode::TransactionEnded);
}

#[tokio::test]
async fn an_abandoned_transaction_times_out_and_gives_back_its_records_and_keys() {
    let mut world = World::new().await;
    world.append("t", &["job"]).await;
    create(&world.broker(), "accounts", None).await;
    let (id, queue) = (begin(&world.broker()).await, world.queue().with(shared()).await);
    claim(&queue, id, &queue.take("c", 1).await).await.unwrap();
    stage(&world.broker(), id, "accounts", expecting(&[("a", 0)])).await.unwrap();
    world.offload("t").await;
    drop(queue);
    world.crash_and_restart().await;
    world.shift_clock(601);

    assert_eq!(counted(&world.queue().gather("other", 1).await), [("job", 2)]);
    let broker = world.broker();
    until(async || broker.append(&name("accounts"), expecting(&[("a", 0)])).await.is_ok()).await;
    let refusal = broker.commit(id).await.unwrap_err();
    assert!(refusal.code == ErrorCode::TransactionEnded && refusal.message.contains("timed out"), "{refusal}");
    assert_eq!(broker.abort(id).await.unwrap().state, TransactionState::TimedOut);
    assert_eq!(history(&broker, "accounts", "a", 0).await.unwrap(), [1]);
}

#[tokio::test]
async fn records_that_are_undecided_at_an_offload_wait_outside_parquet_and_the_checkpoint() {
    let mut world = World::new().await;
    let (kept, dropped) = (begin(&world.broker()).await, begin(&world.broker()).await);
    let many = numbered(0..3000, 500);
    stage(&world.broker(), kept, "t", sequenced("p", 7, &many)).await.unwrap();
    stage(&world.broker(), dropped, "t", records(&["never to be seen"])).await.unwrap();
    world.append("t", &["plain"]).await;
    world.offload("t").await;
    stage(&world.broker(), kept, "t", records(&["last"])).await.unwrap();
    let holders = objects_with(&world, "never to be seen").await;
    assert!(holders.len() == 1 && holders[0].starts_with("staging/"), "{holders:?}");
    world.crash_and_restart().await;

    world.broker().abort(dropped).await.unwrap();
    assert_eq!(code(world.broker().commit(dropped).await), ErrorCode::TransactionEnded);
    world.broker().cluster().unwrap().offload().await.unwrap();
    world.broker().commit(kept).await.unwrap();
    world.offload("t").await;
    assert_eq!(world.read("t").await, [vec!["plain".to_owned()], many, vec!["last".to_owned()]].concat());
    until(async || objects_with(&world, "never to be seen").await.is_empty()).await;
}

#[tokio::test]
async fn transactions_that_span_segments_are_whole_after_a_crash_and_whole_or_gone_after_a_restore() {
    let mut world = World::with(|settings| settings.segment_size = 8 * limits::KIB as u64).await;
    let (broker, parts) = (world.broker(), numbered(0..3, 3000));
    let commit = async |_| {
        let id = begin(&broker).await;
        for part in &parts {
            stage(&broker, id, "t", records(&[part])).await.unwrap();
        }
        broker.commit(id).await.unwrap();
    };
    for _ in 0..10 {
        futures::future::join_all((0..4).map(commit)).await;
    }
    drop(broker);
    world.crash_and_restart().await;
    assert_eq!(world.read("t").await, vec![parts.clone(); 40].concat());
    lose_disk_and_restore(&mut world).await;
    assert!(world.read("t").await.chunks(3).all(|all| all == parts));
}

#[tokio::test]
async fn a_commit_logs_no_record_again_and_its_order_counts_in_both_tiers() {
    // In a later segment, a commit has copies.
    let mut world = World::with(|settings| settings.segment_size = 64 << 20).await;
    let (broker, mut ids) = (world.broker(), Vec::new());
    let (small, large) = (numbered(0..3, 100), numbered(0..3, 300_000));
    for value in &small {
        ids.push(begin(&broker).await);
        for (topic, values) in [("a", vec![value]), ("b", vec![value]), ("large", large.iter().collect())] {
            let values: Vec<_> = values.into_iter().map(String::as_str).collect();
            stage(&broker, ids[ids.len() - 1], topic, records(&values)).await.unwrap();
        }
    }
    let staged = world.disk.used();
    for id in ids.into_iter().rev() {
        broker.commit(id).await.unwrap();
    }
    drop(broker);
    assert!(staged > 2_700_000 && world.disk.used() < staged + 1_000_000, "{staged} grew to {}", world.disk.used());

    let reversed: Vec<_> = small.iter().rev().cloned().collect();
    for _tier in ["tail", "bucket"] {
        assert_eq!((world.read("a").await, world.read("b").await), (reversed.clone(), reversed.clone()));
        assert!(world.read("large").await == vec![large.clone(); 3].concat());
        world.crash_and_restart().await;
        world.broker().offload(&name("a")).await.unwrap();
    }
}

#[tokio::test]
async fn a_cumulative_ack_may_cover_a_long_run_that_was_never_delivered() {
    let world = World::new().await;
    world.append("t", &vec![""; 2 * limits::ACK_RECORDS]).await;
    let (broker, queue) = (world.broker(), world.queue().with(of_type(SubscriptionType::Failover)).await);
    queue.0.ack(Ack::Offsets(vec![Offset(5), Offset(150_001)])).await.unwrap();
    let id = begin(&broker).await;
    queue.0.ack_in(id, Ack::Through(Offset(150_000))).await.unwrap();
    let place = async || {
        queue.0.place().await.map(|(place, is_claimed)| (place.next_offset.0, place.stats.counters.acked, is_claimed))
    };
    assert_eq!(place().await.unwrap(), (0, 2, true));
    broker.commit(id).await.unwrap();
    assert_eq!(place().await.unwrap(), (150_002, 150_002, false));
}

#[tokio::test]
async fn key_versions_are_held_until_the_end_and_an_abort_leaves_no_gap() {
    let world = World::new().await;
    let (broker, topic) = (world.broker(), name("t"));
    create(&broker, "t", None).await;
    world.send(expecting(&[("a", 0)])).await;
    let (first, second) = (begin(&broker).await, begin(&broker).await);
    assert_eq!(current_version(&stage(&broker, first, "t", expecting(&[("a", 0)])).await.unwrap_err()), 1);
    for (expected, version) in [(1, 2), (2, 3)] {
        let staged = stage(&broker, first, "t", expecting(&[("a", expected)])).await.unwrap();
        assert_eq!(staged.key_versions, [Some(version)]);
    }
    assert_eq!(code(stage(&broker, second, "t", keyed(&["a"])).await), ErrorCode::TransactionConflict);
    assert_eq!(code(broker.append(&topic, keyed(&["a"])).await), ErrorCode::Unavailable);
    world.send(expecting(&[("b", 0)])).await;

    broker.abort(first).await.unwrap();
    stage(&broker, second, "t", expecting(&[("a", 1), ("b", 1), ("a", 2)])).await.unwrap();
    broker.commit(second).await.unwrap();
    world.send(expecting(&[("a", 3), ("b", 2)])).await;
    assert_eq!(history(&broker, "t", "a", 0).await.unwrap(), [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_conditional_batch_may_span_partitions_and_a_conflict_in_one_aborts_all() {
    let world = World::new().await;
    let broker = world.broker();
    create(&broker, "t", Some(2)).await;
    let other = ["b", "c", "d", "e"].into_iter().find(|key| partition_for(key.as_bytes(), 2) != partition_for(b"a", 2));
    let (other, id) = (other.unwrap(), begin(&broker).await);
    let staged = stage(&broker, id, "t", expecting(&[("a", 0), (other, 0), ("a", 1)])).await.unwrap();
    assert_eq!(staged.key_versions, [Some(1), Some(1), Some(2)]);
    assert_eq!(broker.commit(id).await.unwrap().appended.len(), 2);

    let id = begin(&broker).await;
    assert_eq!(current_version(&stage(&broker, id, "t", expecting(&[("a", 2), (other, 0)])).await.unwrap_err()), 1);
    assert_eq!(code(broker.commit(id).await), ErrorCode::TransactionEnded);
    world.send(expecting(&[("a", 2)])).await;
}

#[tokio::test]
async fn a_retry_is_known_within_its_transaction_and_not_after_an_abort() {
    let world = World::new().await;
    let (broker, sent) = (world.broker(), numbered(0..12, 2));
    partition(&broker, "parts", 2).await.unwrap();
    let keyed = || Append { idempotency_key: Some("k".parse().unwrap()), ..records(&sent) };
    for (partitions, commits) in [(3, false), (5, true)] {
        let id = begin(&broker).await;
        for duplicates in [0, 12] {
            for (topic, append) in [("t", sequenced("p", 0, &sent)), ("t", keyed()), ("parts", keyed())] {
                assert_eq!(stage(&broker, id, topic, append).await.unwrap().duplicates, duplicates, "{topic}");
            }
            partition(&broker, "parts", partitions).await.unwrap();
        }
        assert_eq!(code(stage(&broker, id, "t", sequenced("p", 0, &["other"])).await), ErrorCode::IdempotencyConflict);
        if commits { broker.commit(id).await } else { broker.abort(id).await }.unwrap();
    }
    let mut in_parts = world.read("parts").await;
    in_parts.sort();
    assert_eq!((world.read("t").await, in_parts), ([&sent[..], &sent].concat(), sent));
}

#[tokio::test]
async fn a_record_that_went_to_two_consumers_is_committed_by_only_one() {
    let world = World::new().await;
    world.append("t", &["job"]).await;
    let (broker, queue) = (world.broker(), world.queue().with(shared()).await);
    let zombies = queue.take("zombie", 1).await;
    queue.leave("zombie").await;
    let heirs = queue.take("heir", 1).await;
    let (late, prompt) = (begin(&broker).await, begin(&broker).await);
    for _repeat in 0..2 {
        claim(&queue, prompt, &heirs).await.unwrap();
    }
    assert_eq!(code(claim(&queue, late, &zombies).await), ErrorCode::TransactionConflict);
    broker.commit(prompt).await.unwrap();
    assert_eq!(code(claim(&queue, late, &zombies).await), ErrorCode::TransactionConflict);
    assert_eq!(code(queue.0.ack_in(late, Ack::Offsets(vec![Offset(0)])).await), ErrorCode::TransactionConflict);
    // The end of an earlier transaction, sent again, does not touch the next.
    stage(&broker, late, "t", records(&["next"])).await.unwrap();
    broker.commit(prompt).await.unwrap();
    assert_eq!(broker.transaction(late).await.unwrap().state, TransactionState::Open);
    assert_eq!(world.read("t").await, ["job"]);
}

#[tokio::test]
async fn a_key_waits_for_the_outcome_and_aborts_count_toward_dead_letters() {
    let world = World::new().await;
    world.send(keyed(&["a", "a", "b"])).await;
    let settings = SubscriptionSettings { max_deliveries: Some(Some(2)), ..of_type(SubscriptionType::KeyShared) };
    let (broker, queue) = (world.broker(), world.queue().with(settings).await);
    for (delivery, others) in [(1, &["b"][..]), (2, &[])] {
        let (id, got) = (begin(&broker).await, queue.take("c", 1).await);
        assert_eq!((got[0].offset, got[0].delivery), (0, delivery));
        claim(&queue, id, &got).await.unwrap();
        assert_eq!(values(&queue.drain("c").await), others);
        broker.abort(id).await.unwrap();
    }
    assert_eq!(queue.gather("c", 1).await[0].offset, 1);
    until(async || queue.stats().await.counters.dead_lettered == 1).await;
}

#[tokio::test]
async fn a_cumulative_ack_is_claimed_and_a_seek_voids_a_claim() {
    let world = World::new().await;
    world.append("t", &["0", "1", "2"]).await;
    let (broker, queue) = (world.broker(), world.queue().with(of_type(SubscriptionType::Exclusive)).await);
    queue.take("c", 1).await;
    let id = begin(&broker).await;
    queue.0.ack_in(id, Ack::Through(Offset(1))).await.unwrap();
    broker.commit(id).await.unwrap();
    let (id, got) = (begin(&broker).await, queue.take("c", 10).await);
    assert_eq!(values(&got), ["2"]);
    claim(&queue, id, &got).await.unwrap();
    queue.0.seek(&crate::world::at(0)).await.unwrap();
    assert_eq!(code(claim(&queue, id, &got).await), ErrorCode::TransactionConflict);
    broker.commit(id).await.unwrap();
    assert_eq!(values(&queue.drain("c").await), ["0", "1", "2"]);
}

#[tokio::test]
async fn what_a_topic_would_refuse_is_refused_before_the_commit() {
    let world = World::new().await;
    let broker = world.broker();
    validating(&broker, "t", None, NUMBER).await;
    let id = begin(&broker).await;
    assert_eq!(code(stage(&broker, id, "t", records(&["null"])).await), ErrorCode::SchemaViolation);
    stage(&broker, id, "t", records(&["1"])).await.unwrap();
    let large = records(&vec![vec![b'x'; limits::RECORD_BYTES]; limits::TRANSACTION_BYTES / limits::RECORD_BYTES + 1]);
    assert_eq!(code(stage(&broker, id, "large", large).await), ErrorCode::TooLarge);
    stage(&broker, id, "deleted", records(&["gone"])).await.unwrap();
    broker.delete(&name("deleted")).await.unwrap();
    world.append("deleted", &["anew"]).await;
    assert_eq!(broker.commit(id).await.unwrap().appended, [(name("t"), Offset(0)..Offset(1))]);
    assert_eq!(world.read("deleted").await, ["anew"]);
    assert_eq!(code(broker.commit(TransactionId(7)).await), ErrorCode::NotFound);
    assert_eq!(code(broker.begin(Some(2 * limits::TRANSACTION_LIFE)).await), ErrorCode::InvalidRequest);
}

#[tokio::test]
async fn a_restore_aborts_what_was_open_since_it_may_have_lost_a_part() {
    let mut world = World::new().await;
    let id = begin(&world.broker()).await;
    stage(&world.broker(), id, "t", records(&["offloaded"])).await.unwrap();
    world.broker().cluster().unwrap().offload().await.unwrap();
    stage(&world.broker(), id, "t", records(&["lost"])).await.unwrap();
    lose_disk_and_restore(&mut world).await;
    assert_eq!(code(world.broker().commit(id).await), ErrorCode::TransactionEnded);
    assert_eq!(world.read("t").await, NONE);
}

#[tokio::test]
async fn open_transactions_outlast_a_split_and_a_broker() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let (topics, mut open) = (numbered(0..8, 1), Vec::new());
    for value in numbered(0..8, 1) {
        let id = begin(&nodes.broker(BROKER)).await;
        for topic in &topics {
            stage(&nodes.broker(BROKER), id, topic, records(&[&value])).await.unwrap();
        }
        open.push(id);
    }
    let shard = nodes.status(BROKER).await.shards[0].id;
    nodes.broker(BROKER).cluster().unwrap().split(shard).await.unwrap();
    let second = nodes.add(Role::Broker, "b").await;
    for (number, id) in open.into_iter().enumerate() {
        if number == 4 {
            nodes.broker(second).cluster().unwrap().offload().await.unwrap();
            nodes.kill(BROKER).await;
        }
        let broker = nodes.broker(second);
        until(async || if number % 2 == 0 { broker.commit(id).await } else { broker.abort(id).await }.is_ok()).await;
    }
    for topic in &topics {
        assert_eq!(nodes.read(second, topic).await.unwrap(), ["0", "2", "4", "6"]);
    }
}

#[tokio::test]
async fn a_chained_transaction_on_one_topic_takes_two_writes_and_outlasts_a_crash() {
    let mut world = World::new().await;
    world.append("t", &["plain"]).await;
    let (broker, first) = (world.broker(), begin(&world.broker()).await);
    let before = world.metric("append_seconds_count");
    stage(&broker, first, "t", records(&["first"])).await.unwrap();
    let (committed, second) = broker.commit_and_begin(first, None).await.unwrap();
    assert_eq!(world.metric("append_seconds_count") - before, 2);
    assert_eq!(committed.appended, [(name("t"), Offset(1)..Offset(2))]);
    drop(broker);
    world.crash_and_restart().await;

    let (broker, second) = (world.broker(), second.unwrap().id);
    stage(&broker, second, "t", records(&["second"])).await.unwrap();
    let (repeated, spare) = broker.commit_and_begin(first, None).await.unwrap();
    assert!(repeated == committed && spare.unwrap().id != second);
    assert_eq!(code(broker.commit_and_begin(second, Some(Duration::ZERO)).await), ErrorCode::InvalidRequest);
    assert_eq!(world.read("t").await, ["plain", "first"]);
    world.shift_clock(61);
    assert_eq!(code(broker.commit_and_begin(second, None).await), ErrorCode::TransactionEnded);
    assert_eq!(world.read("t").await, ["plain", "first"]);
}

async fn commit_with(broker: &Broker, id: TransactionId, topic: &str, append: Append) -> Result<TransactionInfo> {
    let append = Append { transaction: Some(id), ..append };
    Ok(broker.append_and_commit(&name(topic), append, None).await?.1)
}

#[tokio::test]
async fn an_append_that_carries_the_commit_takes_one_write_and_brings_the_other_parts_along() {
    let mut world = World::new().await;
    world.append("t", &["job"]).await;
    world.append("out", &["plain"]).await;
    let (broker, first) = (world.broker(), begin(&world.broker()).await);
    let before = world.metric("append_seconds_count");
    let append = Append { transaction: Some(first), ..sequenced("p", 7, &["first"]) };
    let (_, _, second) = broker.append_and_commit(&name("out"), append, Some(Duration::from_secs(600))).await.unwrap();
    assert_eq!(world.metric("append_seconds_count") - before, 1);

    let (second, queue) = (second.unwrap().id, world.queue().with(shared()).await);
    claim(&queue, second, &queue.take("c", 1).await).await.unwrap();
    stage(&broker, second, "other", records(&["staged"])).await.unwrap();
    let committed = commit_with(&broker, second, "out", records(&["second"])).await.unwrap();
    assert_eq!(committed.appended, [(name("out"), Offset(2)..Offset(3)), (name("other"), Offset(0)..Offset(1))]);
    assert_eq!(queue.stats().await.backlog, 0);
    drop((broker, queue));
    world.crash_and_restart().await;

    assert_eq!(world.broker().commit(second).await.unwrap(), committed);
    assert_eq!(
        code(commit_with(&world.broker(), second, "out", records(&["second"])).await),
        ErrorCode::TransactionEnded
    );
    assert_eq!(world.read("out").await, ["plain", "first", "second"]);
    assert_eq!(world.read("other").await, ["staged"]);
}

#[tokio::test]
async fn an_append_that_carries_the_commit_is_checked_like_any_other() {
    let world = World::new().await;
    let broker = world.broker();
    world.append("t", &["plain"]).await;
    validating(&broker, "numbers", None, NUMBER).await;
    create(&broker, "accounts", None).await;
    partition(&broker, "parts", 2).await.unwrap();
    let (aborted, late, id) = (begin(&broker).await, broker.begin(None).await.unwrap().id, begin(&broker).await);
    broker.abort(aborted).await.unwrap();
    world.shift_clock(61);
    for (refusal, id, topic, append) in [
        (ErrorCode::TransactionEnded, aborted, "t", records(&["aborted"])),
        (ErrorCode::TransactionEnded, late, "t", records(&["late"])),
        (ErrorCode::SchemaViolation, id, "numbers", records(&["null"])),
        (ErrorCode::VersionConflict, id, "accounts", expecting(&[("a", 1)])),
        (ErrorCode::InvalidRequest, id, "t", expecting(&[("a", 0)])),
        (ErrorCode::InvalidRequest, id, "t", records(&NONE)),
    ] {
        assert_eq!(code(commit_with(&broker, id, topic, append).await), refusal, "{topic}");
    }
    // As after a first try that got no further than staging.
    stage(&broker, id, "t", sequenced("p", 0, &["once"])).await.unwrap();
    commit_with(&broker, id, "t", sequenced("p", 0, &["once"])).await.unwrap();
    assert_eq!(world.read("t").await, ["plain", "once"]);
    for topic in ["numbers", "parts", "new"] {
        commit_with(&broker, begin(&broker).await, topic, records(&["1"])).await.unwrap();
        assert_eq!(world.read(topic).await, ["1"]);
    }
}

#[tokio::test]
async fn a_commit_that_races_appends_and_an_abort_has_exactly_what_was_accepted() {
    race_commits(false).await;
}

#[tokio::test]
async fn an_append_that_carries_a_racing_commit_is_stored_only_if_that_wins() {
    race_commits(true).await;
}

/// With `carries`, an append carries each commit.
async fn race_commits(carries: bool) {
    let world = World::new().await;
    let (broker, mut expected) = (world.broker(), [Vec::new(), Vec::new()]);
    let topics = ["a", "b"];
    for topic in topics {
        create(&broker, topic, None).await;
    }
    let after = async |steps| {
        for _ in 0..steps {
            tokio::task::yield_now().await;
        }
    };
    world.append("last", &["plain"]).await;
    let commit = async |id| match carries {
        true => commit_with(&broker, id, "last", records(&["carried"])).await,
        false => broker.commit(id).await,
    };
    let mut carried = 0;
    for round in 0..128 {
        let (id, other) = (begin(&broker).await, round % 2);
        let (early, late) = (format!("early {round}"), format!("late {round}"));
        stage(&broker, id, "a", keyed(&[&early])).await.unwrap();
        let (staged, committed, aborted) = tokio::join!(
            after(round / 2 % 4).then(|()| stage(&broker, id, topics[other], keyed(&[&late]))),
            after(round / 8 % 4).then(|()| commit(id)),
            after(round / 32 * 2).then(|()| broker.abort(id)),
        );
        assert_ne!(committed.is_ok(), aborted.is_ok());
        if committed.is_ok() {
            carried += usize::from(carries);
            expected[0].push(early);
            expected[other].extend(staged.ok().map(|_| late));
        }
    }
    assert_eq!([world.read("a").await, world.read("b").await], expected);
    assert_eq!(world.read("last").await.len(), 1 + carried);
    assert!((carried > 0) == carries && expected[0].len() < 128 && !expected[1].is_empty(), "{expected:?}");
}

#[tokio::test]
async fn a_chain_moves_to_the_shard_of_its_topic() {
    let nodes = Nodes::start(4, |_| {}).await;
    let broker = nodes.broker(BROKER);
    let mut id = begin(&broker).await;
    for topic in numbered(0..8, 1) {
        stage(&broker, id, &topic, records(&["only"])).await.unwrap();
        id = broker.commit_and_begin(id, None).await.unwrap().1.unwrap().id;
        assert!(nodes.shard_of(BROKER, &topic).await.slots.contains(&id.slot()));
        assert_eq!(nodes.read(BROKER, &topic).await.unwrap(), ["only"]);
    }
}
