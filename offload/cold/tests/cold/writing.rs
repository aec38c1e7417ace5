use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use esker_cold::{BatchSource, Columns, FileKind, Operation};
use esker_types::{Batch, Error, ErrorCode, Offset, Result, TopicId};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::rig::*;

const PATH: &str = "topics/t/file.parquet";

struct Opened<F>(F);

impl<F: Fn() -> BoxStream<'static, Result<Batch>> + Send + Sync> BatchSource for Opened<F> {
    fn open(&self) -> BoxStream<'static, Result<Batch>> {
        self.0()
    }
}

#[tokio::test]
async fn a_small_file_takes_one_put_and_its_run_describes_it() {
    let (rig, batch) = (Rig::new(), small([5, 6, 9, 30]));
    let singles: Vec<_> = batch.clone().chunks(1, usize::MAX).chain([Batch::default()]).collect();
    let (run, columns) = rig.writer.write_table(PATH, TOPIC, None, &singles).await.unwrap();
    assert_eq!((run.kind, columns), (FileKind::Untyped, None));
    assert_eq!((run.rows.clone(), run.offsets.clone()), (0..4, Offset(5)..Offset(31)));
    assert_eq!((run.first_publish_time, run.last_publish_time), (time_of(5), time_of(30)));
    assert_eq!(run.stored_bytes, rig.file(&run).await.len() as u64);
    assert_eq!((rig.store.requests(Operation::Put), rig.store.requests(Operation::StartUpload)), (1, 0));
    assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &batch);
}

#[tokio::test]
async fn a_stalled_bucket_stops_the_writer_from_reading_on_and_leaving_aborts_the_upload() {
    let (rig, pulled) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
    let mut builder = esker_types::BatchBuilder::default();
    noise(0..15, 64 * 1024).iter().for_each(|stored| builder.push(&stored.record).unwrap());
    let (mebibyte, counter) = (builder.finish(), pulled.clone());
    let endless = Opened(move || {
        let (mebibyte, counter) = (mebibyte.clone(), counter.clone());
        let next = move |_| counter.fetch_add(1, Ordering::SeqCst) as u64;
        let placed = move |n: u64| Ok(mebibyte.clone().stamped(Offset(15 * n), time_of(0), None));
        stream::iter(0..).map(next).map(placed).boxed()
    });
    rig.store.only_operations(&[Operation::PutPart]);
    rig.store.pause();
    tokio::select! {
        ended = rig.writer.write_table(PATH, TOPIC, None, &endless) => panic!("{ended:?}"),
        () = until("two parts are held", || rig.store.held_requests() == 2) => {}
    }
    assert!(pulled.load(Ordering::SeqCst) < 40, "{pulled:?} MiB were read");
    until("the upload is aborted", || rig.store.requests(Operation::AbortUpload) == 1).await;
    assert_eq!((rig.store.held_requests(), rig.object_count().await), (0, 0));
}

#[tokio::test]
async fn a_failed_part_or_completion_aborts_the_upload() {
    for operation in [Operation::PutPart, Operation::CompleteUpload] {
        let rig = Rig::new();
        rig.store.only_operations(&[operation]);
        rig.store.set_outage(true);
        assert_eq!(rig.try_write(PATH, &large()).await.unwrap_err().code, ErrorCode::Unavailable);
        until("the upload is aborted", || rig.store.requests(Operation::AbortUpload) == 1).await;
        assert_eq!(rig.object_count().await, 0);
    }
}

#[tokio::test]
async fn a_source_that_fails_midway_leaves_no_file() {
    let rig = Rig::new();
    let failing = Opened(|| stream::iter([Ok(large()), Err(Error::damaged("a bad frame"))]).boxed());
    assert_eq!(rig.writer.write_table(PATH, TOPIC, None, &failing).await, Err(Error::damaged("a bad frame")));
    until("the upload is aborted", || rig.store.requests(Operation::AbortUpload) == 1).await;
    assert_eq!(rig.object_count().await, 0);
}

#[tokio::test]
async fn records_out_of_order_are_refused() {
    let rig = Rig::new();
    for source in [vec![small(5..9), small(8..12)], vec![small(0..2000), small(1999..4000)]] {
        assert!(rig.writer.write_table(PATH, TOPIC, None, &source).await.is_err());
    }
    assert_eq!(rig.object_count().await, 0);
}

#[tokio::test]
async fn a_write_that_the_bucket_cut_short_is_not_reported_as_done() {
    for batch in [small(0..100), large()] {
        let rig = Rig::new();
        rig.store.truncate_next_write();
        let error = rig.try_write(PATH, &batch).await.unwrap_err();
        assert!(error.code.retryable() && error.message.contains("bytes instead of"), "{error}");
    }
}

#[tokio::test]
async fn a_write_is_repeated_under_its_name_until_it_succeeds_whatever_earlier_tries_did() {
    let (rig, batch) = (Rig::new(), small(0..100));
    rig.store.fail_after_effect(1.0, 0);
    assert!(rig.try_write(PATH, &batch).await.is_err());
    assert_eq!(rig.object_count().await, 1);
    for seed in 0..10 {
        rig.store.fail_before_effect(0.4, seed);
        rig.store.fail_after_effect(0.4, seed + 100);
        let run = loop {
            match rig.try_write(PATH, &batch).await {
                Ok(run) => break run,
                Err(error) => assert_eq!(error.code, ErrorCode::Unavailable),
            }
        };
        rig.store.heal();
        assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &batch);
    }
    assert!(rig.store.requests(Operation::Put) > 11, "no fault was injected");
}

#[tokio::test]
async fn a_field_that_appears_late_gets_its_column_in_a_second_pass() {
    let rig = Rig::new();
    let batch = batch_of(0..18_000, |offset| match offset {
        9000 => br#"{"n":1,"late":true}"#.to_vec(),
        17_000 => br#"{"n":2,"later":"x"}"#.to_vec(),
        17_001 => b"\xff not JSON".to_vec(),
        _ => br#"{"n":3}"#.to_vec(),
    });
    let opened = AtomicUsize::new(0);
    let source = Opened(|| {
        opened.fetch_add(1, Ordering::SeqCst);
        vec![batch.clone()].open()
    });
    let (run, columns) = rig.writer.write_table(PATH, TOPIC, Some(Columns::default()), &source).await.unwrap();
    assert_eq!((run.kind, opened.load(Ordering::SeqCst)), (FileKind::Typed, 2));
    let file = ParquetRecordBatchReaderBuilder::try_new(rig.file(&run).await).unwrap();
    let table = file.with_batch_size(batch.len()).build().unwrap().next().unwrap().unwrap();
    let filled = |name| batch.len() - table.column_by_name(name).unwrap().null_count();
    assert_eq!([filled("n"), filled("late"), filled("later")], [17_999, 1, 1]);
    assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &batch);

    let (_, again) = rig.writer.write_table("second", TOPIC, columns.clone(), &source).await.unwrap();
    assert_eq!((again, opened.load(Ordering::SeqCst)), (columns, 3));
}

#[tokio::test]
async fn a_shared_file_gives_each_topic_its_own_records_for_one_put() {
    let rig = Rig::new();
    let offsets = |topic: u64| (0..if topic == 500 { 9000 } else { topic % 4 }).map(move |n| topic % 7 + 2 * n);
    let of_topic = |topic: u64| batch_of(offsets(topic), |offset| format!("{topic}/{offset}").into_bytes());
    let sources: Vec<_> = (0..2000)
        .map(|topic| (TopicId(topic.into()), Arc::new(vec![of_topic(topic)]) as Arc<dyn BatchSource>))
        .collect();
    let runs = rig.writer.write_shared(PATH, &sources).await.unwrap();
    assert_eq!((runs.len(), rig.store.requests(Operation::Put)), (1501, 1));
    assert_eq!(runs.iter().map(|run| run.stored_bytes).sum::<u64>(), runs[0].object.bytes);

    let reader = rig.reader().await;
    for run in runs.iter().filter(|run| run.topic.0 % 97 == 1 || (499..=501).contains(&run.topic.0)) {
        let expected = of_topic(run.topic.0 as u64);
        assert_same(&read(&reader, run, ALL).await.unwrap(), &expected);
        let middle = Offset(4)..Offset(17_000);
        assert_same(&read(&reader, run, middle.clone()).await.unwrap(), &expected.clone().within(middle));
        let first_of_last = expected.iter().find(|stored| stored.publish_time == run.last_publish_time).unwrap();
        assert_eq!(reader.offset_at(run, run.last_publish_time).await, Ok(first_of_last.offset));
    }
    let file = ParquetRecordBatchReaderBuilder::try_new(rig.file(&runs[0]).await).unwrap();
    let table = file.build().unwrap().next().unwrap().unwrap();
    let topics = arrow::array::as_string_array(table.column_by_name("_topic").unwrap());
    assert_eq!(topics.value(runs[9].rows.start as usize), runs[9].topic.to_string());
    assert_eq!(rig.writer.write_shared("empty", &sources[..1]).await, Ok(vec![]));
}
