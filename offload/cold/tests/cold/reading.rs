use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use esker_cold::{CacheConfig, Operation};
use esker_types::limits::{KIB, MIB};
use esker_types::{Batch, ErrorCode, Offset, Timestamp};
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};

use crate::rig::*;

/// 20 MiB, in three row groups.
static LONG: LazyLock<Batch> = LazyLock::new(|| noise(100..5100, 4 * KIB));

#[tokio::test]
async fn any_range_of_a_run_with_gaps_gives_exactly_its_records() {
    let (rig, batch) = (Rig::new(), small((10..30_000).filter(|n| n % 7 != 3 && !(12_000..15_000).contains(n))));
    let (run, reader) = (rig.write(&batch).await, rig.reader().await);
    let ranges = [(0, 10), (0, 12), (17, 18), (9500, 9600), (11_999, 15_001), (12_500, 13_000), (29_999, u64::MAX)];
    for (from, to) in ranges.into_iter().chain([(30_000, 40_000), (50, 40), (u64::MAX, u64::MAX), (0, u64::MAX)]) {
        let found = read(&reader, &run, Offset(from)..Offset(to)).await.unwrap();
        assert!(found.iter().all(|batch| !batch.is_empty()));
        assert_same(&found, &batch.clone().within(Offset(from)..Offset(to)));
    }
}

#[tokio::test]
async fn a_time_finds_the_first_record_published_at_or_after_it() {
    let (rig, batch) = (Rig::new(), small((10..20_000).filter(|n| !(12_000..13_000).contains(n))));
    let (run, reader) = (rig.write(&batch).await, rig.reader().await);
    for near in [0, 10, 12, 8201, 8202, 8204, 12_500, 19_999, 25_000] {
        for time in [time_of(near), Timestamp(time_of(near).0 + 1)] {
            let first = batch.iter().find(|stored| stored.publish_time >= time);
            assert_eq!(reader.offset_at(&run, time).await, Ok(first.map_or(Offset(20_000), |stored| stored.offset)));
        }
    }
}

#[tokio::test]
async fn the_first_records_from_anywhere_take_three_small_requests() {
    let rig = Rig::new();
    let run = rig.write(&LONG).await;
    for from in [100, 1500, 3333, 5099] {
        let (requests, bytes) = (rig.store.requests(Operation::Get), rig.store.bytes_read());
        let first = rig.reader().await.read(run.clone(), Offset(from)..Offset::MAX).next().await.unwrap().unwrap();
        assert_eq!(first.iter().next().unwrap().offset, Offset(from));
        assert!(rig.store.requests(Operation::Get) - requests <= 3);
        assert!(rig.store.bytes_read() - bytes < MIB as u64);
    }
}

#[tokio::test]
async fn readers_of_one_run_share_its_fetches_and_get_modest_batches() {
    let rig = Rig::new();
    let (run, reader) = (rig.write(&LONG).await, rig.reader().await);
    let starts = [100, 100, 2000, 100];
    let reads = try_join_all(starts.map(|from| read(&reader, &run, Offset(from)..Offset::MAX))).await.unwrap();
    for (found, from) in reads.iter().zip(starts) {
        assert_same(found, &LONG.clone().within(Offset(from)..Offset::MAX));
        assert!(found.len() < 40 && found.iter().all(|batch| batch.byte_len() <= 2 * MIB));
    }
    assert!(rig.store.bytes_read() < run.object.bytes * 5 / 4, "{} bytes were read", rig.store.bytes_read());

    let requests = rig.store.requests(Operation::Get);
    assert_same(&read(&reader, &run, ALL).await.unwrap(), &LONG);
    assert_eq!(rig.store.requests(Operation::Get), requests);
    let text = metrics(|registry| reader.register_metrics(registry));
    let blocks = run.object.metadata_start.div_ceil(64 * KIB as u64) + 1;
    assert!(text.contains(&format!("cold_cache_misses_total {blocks}\n")), "{blocks} blocks, but {text}");
}

#[tokio::test]
async fn a_replay_fetches_in_parallel_and_leaving_cancels_every_fetch() {
    let rig = Rig::new();
    let (run, reader) = (rig.write(&LONG).await, rig.reader().await);
    let mut batches = reader.read(run.clone(), Offset(100)..Offset::MAX);
    batches.next().await.unwrap().unwrap();
    rig.store.pause();
    tokio::select! {
        _ = batches.next() => panic!("records came from a paused bucket"),
        () = until("fetches overlap", || rig.store.held_requests() >= 2) => {}
    }
    drop(batches);
    until("the fetches are cancelled", || rig.store.held_requests() == 0).await;
    rig.store.resume();
    assert_same(&read(&reader, &run, ALL).await.unwrap(), &LONG);
}

#[tokio::test]
async fn a_fetch_outlives_the_reader_that_began_it_if_another_waits() {
    let (rig, batch) = (Rig::new(), small(0..100));
    let (run, reader) = (rig.write(&batch).await, rig.reader().await);
    rig.store.pause();
    let (mut first, mut second) = (Box::pin(read(&reader, &run, ALL)), Box::pin(read(&reader, &run, ALL)));
    assert!(futures::poll!(&mut first).is_pending() && futures::poll!(&mut second).is_pending());
    drop(first);
    assert_eq!(rig.store.held_requests(), 1);
    rig.store.resume();
    assert_same(&second.await.unwrap(), &batch);
}

#[tokio::test]
async fn stalled_readers_hold_up_no_other_give_their_budget_back_and_can_go_on_later() {
    let rig = Rig::new();
    let (run, reader) = (rig.write(&LONG).await, rig.reader().await);
    // Together they ask for more than the budget for prefetch.
    let mut stalled: Vec<_> = (0..12).map(|_| reader.read(run.clone(), ALL)).collect();
    let prefetched = || {
        let text = metrics(|registry| reader.register_metrics(registry));
        text.lines().find_map(|line| line.strip_prefix("cold_prefetch_bytes ")?.parse::<usize>().ok()).unwrap()
    };
    let mut firsts = join_all(stalled.iter_mut().map(|batches| batches.take(3).try_collect::<Vec<_>>())).await;
    assert!((1..=64 * MIB).contains(&prefetched()));
    assert_same(&read(&reader, &run, ALL).await.unwrap(), &LONG);

    until("the stalled readers hold nothing", || prefetched() == 0).await;
    let mut found = firsts.swap_remove(0).unwrap();
    found.extend(stalled.swap_remove(0).try_collect::<Vec<_>>().await.unwrap());
    assert_same(&found, &LONG);
}

#[tokio::test]
async fn an_outage_is_unavailable_and_leaves_no_trace() {
    let (rig, batch) = (Rig::new(), small(0..100));
    let (run, reader) = (rig.write(&batch).await, rig.reader().await);
    rig.store.set_outage(true);
    assert_eq!(read(&reader, &run, ALL).await.unwrap_err().code, ErrorCode::Unavailable);
    assert_eq!(reader.offset_at(&run, time_of(50)).await.unwrap_err().code, ErrorCode::Unavailable);
    rig.store.set_outage(false);
    assert_same(&read(&reader, &run, ALL).await.unwrap(), &batch);
}

#[tokio::test]
async fn the_disk_cache_takes_space_only_for_what_it_holds_and_serves_what_memory_cannot() {
    let (rig, directory, batch) = (Rig::new(), tempfile::tempdir().unwrap(), noise(0..200, 4 * KIB));
    let files = || std::fs::read_dir(directory.path().join("blocks")).unwrap().map(|entry| entry.unwrap());
    let used = || files().map(|file| file.metadata().unwrap().blocks() * 512).sum::<u64>();
    let run = rig.write(&batch).await;
    let reader = rig.reader_with(CacheConfig { memory_bytes: 0, disk: Some((directory.path().into(), 1 << 30)) }).await;
    assert!(used() < MIB as u64);

    assert_same(&read(&reader, &run, ALL).await.unwrap(), &batch);
    until("the blocks are on disk", || used() >= run.object.bytes).await;
    reader.close().await;
    rig.store.set_outage(true);
    assert_same(&read(&reader, &run, ALL).await.unwrap(), &batch);

    rig.store.set_outage(false);
    for file in files() {
        std::fs::write(file.path(), vec![0x55; 2 * MIB]).unwrap();
    }
    assert_same(&read(&reader, &run, ALL).await.unwrap(), &batch);
}

#[tokio::test]
async fn a_query_of_one_column_fetches_little_else() {
    let rig = Rig::new();
    let run = rig.write(&LONG).await;
    let file = ParquetRecordBatchStreamBuilder::new(rig.reader().await.file(&run.object)).await.unwrap();
    assert!(file.metadata().page_index().is_some());
    let keys = ProjectionMask::columns(file.parquet_schema(), ["_key"]);
    let tables: Vec<_> = file.with_projection(keys).build().unwrap().try_collect().await.unwrap();
    assert_eq!(tables.iter().map(|table| table.num_rows()).sum::<usize>(), LONG.len());
    assert!(rig.store.bytes_read() < MIB as u64);
}
