use std::sync::Arc;

use bytes::Bytes;
use esker_bookie::{Bookie, BookieConfig, LocalBookie};
use esker_journal::{FsDisk, SimDisk};
use esker_replication::{BookieError, EntryPart, Read, Write};
use esker_types::limits::{MIB, REQUEST_BYTES};
use esker_types::{EntryId, Epoch, SegmentId, ShardId};
use futures::FutureExt;
use futures::future::join_all;
use prometheus_client::registry::Registry;

use crate::gate::{Gate, Gated};

const CONFIG: BookieConfig = BookieConfig { file_size: 1 << 20, capacity: 1 << 30, cache_bytes: 1 << 20 };
const SEGMENT: SegmentId = SegmentId { shard: ShardId(1), number: 0 };
const TRIM: Write = Write::Trim { shard: SEGMENT.shard, epoch: Epoch(1), below: 1 };

fn text(entry: u64) -> Bytes {
    format!("entry {entry}").into()
}

fn add_payload(entry: u64, payload: Bytes) -> Write {
    Write::Add { segment: SEGMENT, epoch: Epoch(1), entry: EntryId(entry), payload }
}

fn add(entry: u64) -> Write {
    add_payload(entry, text(entry))
}

fn whole(entries: impl IntoIterator<Item = u64>, cache: bool) -> Read {
    let parts = entries.into_iter().map(|entry| EntryPart { entry: EntryId(entry), bytes: None }).collect();
    Read { segment: SEGMENT, parts, cache }
}

fn gated() -> (LocalBookie, SimDisk, Arc<Gate>) {
    let (disk, gate) = (SimDisk::new(0), Arc::new(Gate::default()));
    (LocalBookie::open(Arc::new(Gated(disk.clone(), gate.clone())), CONFIG).unwrap(), disk, gate)
}

fn metrics(bookie: &LocalBookie) -> String {
    let (mut registry, mut page) = (Registry::with_prefix("esker"), String::new());
    bookie.register_metrics(&mut registry);
    prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
    page
}

#[tokio::test]
async fn writes_that_arrive_during_a_sync_share_the_next_one_in_call_order() {
    let (bookie, disk, gate) = gated();
    let (held, syncs) = (gate.lock.lock().await, disk.syncs());
    let first = bookie.write(add(0));
    gate.sync_is_waiting.notified().await;
    drop(bookie.write(add(1)));
    let rest: Vec<_> = (2..500).map(|entry| bookie.write(add(entry))).collect();
    drop(held);
    let answers = join_all(rest.into_iter().rev()).await;
    assert_eq!(answers, (3..=500).rev().map(|length| Ok(EntryId(length))).collect::<Vec<_>>());
    assert_eq!((first.await, disk.syncs()), (Ok(EntryId(1)), syncs + 2));
}

#[tokio::test]
async fn during_a_sync_reads_go_on_and_the_new_entry_is_neither_answered_nor_shown() {
    let (bookie, _, gate) = gated();
    bookie.write(add(0)).await.unwrap();
    let held = gate.lock.lock().await;
    let mut second = bookie.write(add(1));
    gate.sync_is_waiting.notified().await;
    assert_eq!(bookie.read(whole([0], false)).await, Ok(vec![text(0)]));
    assert_eq!(bookie.read(whole([1], false)).await, Err(BookieError::Short(EntryId(1))));
    assert_eq!((&mut second).now_or_never(), None);
    drop(held);
    assert_eq!(second.await, Ok(EntryId(2)));
}

#[tokio::test]
async fn a_full_queue_refuses_adds_and_lets_a_fence_through() {
    let (bookie, _, gate) = gated();
    let held = gate.lock.lock().await;
    drop(bookie.write(add(0)));
    gate.sync_is_waiting.notified().await;
    let large = Bytes::from(vec![0; REQUEST_BYTES]);
    let refusal = (0..10).find_map(|_| bookie.write(add_payload(0, large.clone())).now_or_never());
    assert!(matches!(refusal, Some(Err(BookieError::Full(_)))));
    let fence = bookie.write(Write::Fence { segment: SEGMENT, epoch: Epoch(2) });
    drop(held);
    assert_eq!(fence.await, Ok(EntryId(1)));
}

#[tokio::test]
async fn the_cache_serves_repeated_reads_and_never_a_trimmed_segment() {
    let (bookie, ..) = gated();
    join_all((0..4).map(|entry| bookie.write(add(entry)))).await;
    bookie.read(whole([0, 2], false)).await.unwrap();
    bookie.read(whole([1, 3], true)).await.unwrap();
    assert_eq!(bookie.read(whole(0..4, true)).await, Ok((0..4).map(text).collect()));
    let page = metrics(&bookie);
    for line in ["esker_bookie_cache_hits_total 2", "esker_bookie_cache_misses_total 4", "esker_journal_live_bytes 28"]
    {
        assert!(page.lines().any(|found| found == line), "{line} is not in {page}");
    }
    bookie.write(TRIM).await.unwrap();
    assert_eq!(bookie.read(whole([1], true)).await, Err(BookieError::Trimmed));
}

#[tokio::test]
async fn a_failed_sync_stops_the_bookie() {
    let (bookie, disk, _) = gated();
    disk.fail_next_sync();
    assert!(matches!(bookie.write(add(0)).await, Err(BookieError::Unknown(_))));
    assert!(bookie.failed().await.contains("cannot sync"));
    assert!(matches!(bookie.write(add(0)).await, Err(BookieError::Unknown(_))));
    assert!(matches!(bookie.read(whole([0], true)).await, Err(BookieError::Unknown(_))));
}

#[tokio::test]
async fn closing_finishes_queued_writes_and_frees_the_directory() {
    let directory = tempfile::tempdir().unwrap();
    let open = || LocalBookie::open(Arc::new(FsDisk::open(directory.path()).unwrap()), CONFIG).unwrap();
    let (first, large) = (open(), Bytes::from(vec![7; 70 * MIB]));
    let queued = [first.write(add_payload(0, large.clone())), first.write(add(1))];
    first.close().await;
    assert_eq!(join_all(queued).await, [Ok(EntryId(1)), Ok(EntryId(2))]);
    assert!(matches!(first.write(add(2)).await, Err(BookieError::Unknown(_))));
    assert_eq!(first.failed().now_or_never(), None);

    let second = open();
    assert_eq!(second.id(), first.id());
    assert!(second.read(whole(0..2, true)).await == Ok(vec![large, text(1)]));
    second.write(TRIM).await.unwrap();
    second.close().await;
    let sizes = std::fs::read_dir(directory.path()).unwrap().map(|file| file.unwrap().metadata().unwrap().len());
    assert!(sizes.sum::<u64>() < 2 * CONFIG.file_size);
}
