//! A data directory written by an earlier build: metadata, journal, log entries, checkpoint and Parquet.
//!
//! To add one for a new format version, set `ESKER_WRITE_FIXTURE` to its name. Never rewrite a released one.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use esker_broker::{Append, Broker, Node, NodeConfig};
use esker_types::schema::{ForeignSchema, SchemaDefinition, SchemaType};
use esker_types::subscription::{Ack, Backoff, Filter, Match, SubscriptionSettings, SubscriptionType};
use esker_types::usage::Resource;
use esker_types::writer::{Access, Attachment, Writer, WriterProgress, WriterStep};
use esker_types::{
    ColumnPolicy, ConfigChange, ErrorCode, Offset, Position, QuotaPolicy, Record, Retention, Timestamp, TopicConfig,
};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::backlogs::gauges::until_gauge;
use crate::backlogs::quota::{hold_at, quota};
use crate::backlogs::set;
use crate::backlogs::ttl::ttl;
use crate::quotas::{is_over, limit, total};
use crate::retention::hours;
use crate::schemas::{NUMBER, set as set_schema, validating, violator};
use crate::subscriptions::rig::{HOUR, Queue, batch_of, counted, keyed as keyed_by, of_type, offsets};
use crate::subscriptions::several_topics::{in_namespace, matching};
use crate::tenancy::{retain_all, tenant};
use crate::transactions::{begin, claim, stage};
use crate::versions::{by_producer, create, expecting, history};
use crate::views::of_key;
use crate::world::{drain, metric_of, name, numbered, records, sequenced, until};

/// Far ahead, so that the stored idempotency key is still within its window.
const WRITTEN_AT: Timestamp = Timestamp(4_000_000_000_000_000);

async fn open(directory: &Path, now: Timestamp) -> Node {
    let mut config = NodeConfig::new(directory);
    (config.settings.segment_size, config.settings.segment_age) = (200_000, Duration::from_secs(3600));
    config.settings.clock = Arc::new(move || now);
    Node::standalone(config).await.unwrap()
}

fn keyed() -> Append {
    Append { idempotency_key: Some("k".parse().unwrap()), ..records(&["keyed"]) }
}

fn untyped() -> TopicConfig {
    TopicConfig { columns: Some(ColumnPolicy::None), ..TopicConfig::default() }
}

fn job_topic() -> TopicConfig {
    let retention = Retention { acknowledged: Some(true), ..Retention::default() };
    TopicConfig { retention, ttl: ttl(24).ttl, ..quota(Some(100), Some(1 << 20), QuotaPolicy::Skip) }
}

fn workers() -> SubscriptionSettings {
    SubscriptionSettings {
        max_deliveries: Some(Some(2)),
        dead_letter_topic: Some(Some(name("dead"))),
        backoff: Some(Some(Backoff { min: Duration::from_secs(1), max: HOUR })),
        ..of_type(SubscriptionType::Shared)
    }
}

/// Leaves `jobs` with: 0 acknowledged, 1 in its second delivery, 2 acknowledged, 3 a dead letter that a quota holds
/// up, 4 nacked for two hours, 5 delayed by three, 6 unseen, 7 acknowledged ahead.
async fn write_subscriptions(broker: &Broker) {
    set(broker, "dead", hold_at(1)).await;
    Queue::on(broker, "dead", "operator").with(of_type(SubscriptionType::Exclusive)).await;
    broker.append(&name("dead"), records(&["earlier"])).await.unwrap();
    set(broker, "jobs", job_topic()).await;
    let filter = Some(Some(Filter { key: Some(Match::Prefix("k".into())), headers: Vec::new() }));
    in_namespace(broker, "audit").with(SubscriptionSettings { filter, ..matching("jo.*") }).await;
    let queue = Queue::on(broker, "jobs", "workers").with(workers()).await;
    broker.append(&name("jobs"), records(&numbered(0..5, 1))).await.unwrap();
    let later = Record { key: Some(b"k"), deliver_at: Some(WRITTEN_AT.plus(3 * HOUR)), ..Record::of_value(b"5") };
    broker.append(&name("jobs"), batch_of([later])).await.unwrap();
    let got = queue.take("c", 10).await;
    queue.ack(&[got[0].clone(), got[2].clone()]).await;
    queue.nack(&got[4..], Some(2 * HOUR)).await;
    queue.nack(&[got[1].clone(), got[3].clone()], Some(Duration::ZERO)).await;
    queue.nack(&queue.take("c", 10).await[1..], None).await;
    broker.append(&name("jobs"), records(&["6", "7"])).await.unwrap();
    queue.0.ack(Ack::Offsets(vec![Offset(7)])).await.unwrap();
}

async fn check_subscriptions_as_written(directory: &Path) {
    let node = open(directory, WRITTEN_AT).await;
    let broker = node.broker();
    until_gauge(&node, "backlog", "jobs", "workers", Some(5)).await;
    assert_eq!(broker.describe(&name("jobs")).await.unwrap().config, job_topic());
    assert_eq!(broker.append(&name("dead"), records(&["held"])).await.unwrap_err().code, ErrorCode::Throttled);
    let queue = Queue::on(&broker, "jobs", "workers");
    let info = queue.0.describe().await.unwrap();
    assert_eq!((info.stats.in_flight, info.stats.delayed, info.stats.counters.redeliveries), (1, 1, 2));
    assert_eq!((info.config.backoff, &*info.consumers[0].name.to_string()), (workers().backoff.unwrap(), "c"));
    assert_eq!(offsets(&queue.drain("other").await), [6]);
    node.close().await;
}

async fn check_subscriptions_hours_later(directory: &Path) {
    let node = open(directory, WRITTEN_AT.plus(4 * HOUR)).await;
    let broker = node.broker();
    let (queue, operator) = (Queue::on(&broker, "jobs", "workers"), Queue::on(&broker, "dead", "operator"));
    let mut got = queue.gather("other", 2).await;
    got.sort_by_key(|got| got.offset);
    assert_eq!(counted(&got), [("4", 2), ("5", 1)]);
    queue.ack(&got).await;
    // The lease has timed out, in what was the last delivery.
    let mut letters = Vec::new();
    until(async || {
        letters.extend(operator.drain("c").await.into_iter().map(|got| got.value));
        letters.len() == 3
    })
    .await;
    letters.sort();
    assert_eq!(letters, ["1", "3", "earlier"]);
    assert_eq!(offsets(&in_namespace(&broker, "audit").drain("c").await), [5]);
    queue.until_backlog(0).await;
    node.close().await;
    drop((queue, operator, broker));

    let node = open(directory, WRITTEN_AT.plus(5 * HOUR)).await;
    until(async || node.broker().describe(&name("jobs")).await.unwrap().start_offset == Offset(8)).await;
    node.close().await;
}

fn writer() -> Writer {
    Writer { name: "w".parse().unwrap(), session: 1, access: Access::Fencing, epoch: None, is_anonymous: false }
}

fn progress() -> WriterProgress {
    WriterProgress { appends: 1, note: vec![7] }
}

fn foreign_schema() -> SchemaDefinition {
    let foreign = Some(ForeignSchema { kind: "other:INT".into(), form: vec![1] });
    SchemaDefinition { foreign, ..SchemaDefinition::new(SchemaType::Bytes, "") }
}

async fn write_for_adapters(broker: &Broker) {
    let topic = name("acme/eu/t");
    retain_all(broker, "acme/eu", Retention { keep_backlog: Some(true), ..hours(100) }).await;
    broker.attach(&topic, &writer()).await.unwrap();
    let step = Some(WriterStep { name: writer().name, is_anonymous: false, epoch: 1, progress: progress() });
    broker.append(&topic, Append { step, ..records(&["1"]) }).await.unwrap();
    broker.park(&topic, "reader", Offset(1)).await.unwrap();
    broker.set_schema(&topic, foreign_schema(), None).await.unwrap();
}

async fn check_for_adapters(broker: &Broker) {
    let topic = name("acme/eu/t");
    let retention = broker.describe(&topic).await.unwrap().inherited.retention;
    assert_eq!(retention, Retention { keep_backlog: Some(true), ..hours(100) });
    assert_eq!(broker.attach(&topic, &writer()).await.unwrap(), Attachment::Ready { epoch: 2, progress: progress() });
    assert_eq!(broker.unpark(&topic, "reader").await.unwrap(), Some(Offset(1)));
    assert_eq!(broker.schema(&topic, None).await.unwrap().definition, foreign_schema());
}

/// A pool of its own, a quota, and a pack of two topics.
async fn write_tenant(broker: &Broker) {
    broker.cluster().unwrap().set_pool("own", 1, 1, None).await.unwrap();
    broker.change_policies(tenant("small"), |it| it.pool = Some("own".into())).await.unwrap();
    limit(broker, tenant("small"), Resource::Connections, Some(0)).await;
    crate::packed::pack(broker, "small").await;
    for topic in ["small/eu/a", "small/eu/b"] {
        broker.append(&name(topic), records(&[topic])).await.unwrap();
    }
    broker.cluster().unwrap().offload().await.unwrap();
}

async fn check_tenant(broker: &Broker) {
    assert!(is_over(&broker.connect(&"small/eu".parse().unwrap()), Resource::Connections));
    assert_eq!(total(broker, "small").await[Resource::RecordsIn], 2);
    // Dividing the pack needs the list of its runs.
    let shards = broker.cluster().unwrap().status().await.shards;
    assert_ne!(name("small/eu/a").slot().0 / 512, name("small/eu/b").slot().0 / 512);
    broker.cluster().unwrap().split(shards.iter().find(|shard| shard.pool == "own").unwrap().id).await.unwrap();
    for topic in ["small/eu/a", "small/eu/b"] {
        assert_eq!(
            drain(&mut broker.cursor(&name(topic), Position::Earliest, None).await.unwrap()).await.unwrap(),
            [topic]
        );
    }
}

/// Leaves a transaction with a claim, a held key, records in the bucket and records in the log. Its id is in `ids`.
async fn write_transaction(broker: &Broker) {
    let id = begin(broker).await;
    broker.append(&name("ids"), records(&[id.to_string()])).await.unwrap();
    let replicated = SubscriptionSettings { is_replicated: Some(true), ..of_type(SubscriptionType::Shared) };
    let queue = Queue::on(broker, "ids", "s").with(replicated).await;
    claim(&queue, id, &queue.take("c", 1).await).await.unwrap();
    create(broker, "held", None).await;
    stage(broker, id, "held", expecting(&[("a", 0)])).await.unwrap();
    broker.offload(&name("ids")).await.unwrap();
    stage(broker, id, "held", by_producer(0, expecting(&[("a", 1)]))).await.unwrap();
}

async fn check_transaction(broker: &Broker) {
    let ids = drain(&mut broker.cursor(&name("ids"), Position::Earliest, None).await.unwrap()).await.unwrap();
    let id = ids[0].parse().unwrap();
    assert_eq!(broker.append(&name("held"), keyed_by(&["a"])).await.unwrap_err().code, ErrorCode::Unavailable);
    assert_eq!(stage(broker, id, "held", by_producer(0, expecting(&[("a", 1)]))).await.unwrap().duplicates, 1);
    broker.commit(id).await.unwrap();
    assert_eq!(history(broker, "held", "a", 0).await.unwrap(), [1, 2]);
    let subscription = Queue::on(broker, "ids", "s").0.describe().await.unwrap();
    assert_eq!((subscription.stats.backlog, subscription.config.is_replicated), (0, true));
}

async fn write(directory: &Path) {
    let node = open(directory, WRITTEN_AT).await;
    let broker = node.broker();
    write_tenant(&broker).await;
    write_subscriptions(&broker).await;
    write_for_adapters(&broker).await;
    broker.configure(&name("shared"), ConfigChange::Replace(untyped())).await.unwrap();
    broker.append(&name("shared"), keyed()).await.unwrap();
    broker.append(&name("both"), sequenced("p", 0, &[r#"{"tier":"cold"}"#])).await.unwrap();
    create(&broker, "events", Some(2)).await;
    broker.append(&name("events"), by_producer(0, expecting(&[("a", 0)]))).await.unwrap();
    validating(&broker, "checked", None, NUMBER).await;
    broker
        .append(&name("keys"), keyed_by(&[vec!["many"; 9000], vec!["once", "erased", "hidden"]].concat()))
        .await
        .unwrap();
    broker.erase(&name("keys"), b"erased").await.unwrap();
    broker.offload(&name("keys")).await.unwrap();
    broker.append(&name("deleted"), records(&["gone"])).await.unwrap();
    broker.offload(&name("both")).await.unwrap();
    broker.load_table(&name("both")).await.unwrap();
    write_transaction(&broker).await;
    broker.append(&name("both"), sequenced("p", 1, &[r#"{"tier":"hot"}"#])).await.unwrap();
    broker.delete(&name("deleted")).await.unwrap();
    broker.append(&name("keys"), keyed_by(&["once"])).await.unwrap();
    broker.erase(&name("keys"), b"hidden").await.unwrap();
    node.close().await;
}

async fn check(directory: &Path) {
    let node = open(directory, WRITTEN_AT).await;
    let broker = node.broker();
    let read = async |topic| drain(&mut broker.cursor(&name(topic), Position::Earliest, None).await?).await;
    assert_eq!(read("both").await.unwrap(), [r#"{"tier":"cold"}"#, r#"{"tier":"hot"}"#]);
    assert_eq!(set_schema(&broker, "checked", NUMBER, None).await, Ok(1));
    assert_eq!(violator(&broker, "checked", records(&["1", "null"])).await, 2.into());
    for (key, records) in [("once", 2), ("erased", 0), ("hidden", 0)] {
        let mut cursor = broker.view(&name("keys"), Position::Earliest, None, None, of_key(key)).await.unwrap();
        assert_eq!(drain(&mut cursor).await.unwrap(), vec![key; records]);
    }
    // Only an index that cannot be read has a key read fall back on the cursor.
    assert!(metric_of(&node, "cold_read_bytes_total") < 1000);
    check_for_adapters(&broker).await;
    check_transaction(&broker).await;
    check_tenant(&broker).await;
    assert_eq!(read("shared").await.unwrap(), ["keyed"]);
    assert_eq!(read("deleted").await.unwrap_err().code, ErrorCode::NotFound);
    assert_eq!(broker.describe(&name("shared")).await.unwrap().config, untyped());
    assert_eq!(broker.append(&name("shared"), keyed()).await.unwrap().duplicates, 1);
    assert_eq!(broker.append(&name("both"), sequenced("p", 1, &["again", "new"])).await.unwrap().duplicates, 1);
    let retried = broker.append(&name("events"), by_producer(0, expecting(&[("a", 0), ("a", 1)]))).await.unwrap();
    assert_eq!((retried.duplicates, retried.key_versions), (1, vec![Some(1), Some(2)]));
    assert_eq!(broker.offload(&name("both")).await.unwrap().offloaded_offset, Offset(3));
    assert!(broker.load_table(&name("both")).await.unwrap().metadata.contains(r#""total-records":"3""#));
    assert_eq!(broker.files(&name("shared")).await.unwrap().end_offset, Offset(1));
    node.close().await;
}

fn copy_tree(from: &Path, to: &Path, convert: fn(Vec<u8>) -> Vec<u8>) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            copy_tree(&entry.path(), &target, convert);
        } else {
            fs::create_dir_all(to).unwrap();
            fs::write(target, convert(fs::read(entry.path()).unwrap())).unwrap();
        }
    }
}

fn pack(bytes: Vec<u8>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&bytes).unwrap();
    encoder.finish().unwrap()
}

fn unpack(packed: Vec<u8>) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn every_stored_data_directory_still_opens_whole() {
    let fixtures = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    if let Some(fixture) = std::env::var_os("ESKER_WRITE_FIXTURE") {
        let directory = tempfile::tempdir().unwrap();
        write(directory.path()).await;
        copy_tree(directory.path(), &fixtures.join(fixture), pack);
    }
    let stored: Vec<_> = fs::read_dir(fixtures).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!stored.is_empty());
    for fixture in stored {
        let directory = tempfile::tempdir().unwrap();
        copy_tree(&fixture, directory.path(), unpack);
        check(directory.path()).await;
        check_subscriptions_as_written(directory.path()).await;
        check_subscriptions_hours_later(directory.path()).await;
    }
}
