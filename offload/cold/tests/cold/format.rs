use esker_cold::{ColdObject, ColdRun, Columns, FileKind};
use esker_types::{Batch, BatchBuilder, HeaderList, Offset, Origin, Record, Sequence, StoredRecord, Timestamp};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding};

use crate::rig::*;

const VERSION_1: &[u8] = include_bytes!("version-1.parquet");
const VERSION_1_METADATA_START: u64 = 1169;

fn fixture_records() -> Batch {
    let mut headers = HeaderList::default();
    headers.push("trace", b"abc");
    headers.push("trace", b"\xff\x00");
    let full = Record {
        key: Some(b"order-1"),
        value: Some(br#"{"total":12.50,"item":"tea"}"#),
        headers: headers.as_headers(),
        event_time: Some(Timestamp(1_600_000_000_000_001)),
        sequence: Some(Sequence { producer: "till", number: 40 }),
        key_version: Some(3),
        deliver_at: Some(Timestamp(1_800_000_000_000_000)),
        schema_version: Some(2),
        origin: Some(Origin { cluster: "east", offset: Offset(99), publish_time: time_of(5) }),
        transaction: Some(b"\x01\x02"),
        protocol: Some(b"\x03"),
        expected_version: None,
    };
    let empty = Record { key: Some(b""), ..Record::of_value(b"") };
    let mut builder = BatchBuilder::default();
    for (offset, record) in [(5, full), (6, Record::default()), (9, empty), (10, Record::of_value(b"\xfe"))] {
        builder.push_stored(&StoredRecord { offset: Offset(offset), publish_time: time_of(offset), record }).unwrap();
    }
    builder.finish()
}

async fn stored(rig: &Rig, file: Vec<u8>) -> ColdRun {
    let object = ColdObject {
        path: "fixture.parquet".into(),
        bytes: file.len() as u64,
        metadata_start: VERSION_1_METADATA_START,
        metadata_checksum: crc32fast::hash(&file[VERSION_1_METADATA_START as usize..]),
    };
    let run = ColdRun {
        topic: TOPIC,
        stored_bytes: object.bytes,
        object,
        kind: FileKind::Typed,
        rows: 0..4,
        keyed_rows: 2,
        offsets: Offset(5)..Offset(11),
        first_publish_time: time_of(5),
        last_publish_time: time_of(10),
    };
    rig.replace(&run, file).await;
    run
}

#[tokio::test]
async fn a_file_of_version_1_keeps_opening() {
    let rig = Rig::new();
    let run = stored(&rig, VERSION_1.to_vec()).await;
    assert_same(&read(&rig.reader().await, &run, ALL).await.unwrap(), &fixture_records());
}

#[tokio::test]
async fn a_newer_version_is_refused_by_name() {
    let (rig, mut file) = (Rig::new(), VERSION_1.to_vec());
    let entry = b"esker.format\x18\x011";
    let position = memchr::memmem::find(&file, entry).unwrap();
    file[position + entry.len() - 1] = b'2';
    let error = read(&rig.reader().await, &stored(&rig, file).await, ALL).await.unwrap_err();
    assert!(error.message.contains("format version 2") && error.message.contains("fixture.parquet"), "{error}");
}

#[tokio::test]
async fn a_file_is_laid_out_as_documented() {
    let (rig, batch) = (Rig::new(), batch_of(0..3000, |n| format!("{{\"n\":{n}}}").into_bytes()));
    let (run, _) = rig.writer.write_table("file", TOPIC, Some(Columns::default()), &vec![batch]).await.unwrap();
    let file = ParquetRecordBatchReaderBuilder::try_new(rig.file(&run).await).unwrap();
    let group = file.metadata().row_group(0);
    let ids: Vec<_> = group.columns().iter().map(|c| c.column_descr().self_type().get_basic_info().id()).collect();
    assert_eq!(ids[..17], [1, 2, 3, 4, 51, 52, 7, 8, 9, 10, 11, 12, 13, 14, 15, 17, 5]);
    assert!(ids[17] >= 1000);
    assert_eq!(group.sorting_columns().unwrap()[0].column_idx, 0);
    assert!(group.columns().iter().all(|chunk| matches!(chunk.compression(), Compression::ZSTD(_))));
    let (offset, key, value) = (group.column(0), group.column(3), group.column(16));
    assert!(offset.encodings().any(|encoding| encoding == Encoding::DELTA_BINARY_PACKED));
    assert!(value.statistics().is_none() && value.dictionary_page_offset().is_none());
    assert!(key.bloom_filter_length().unwrap() < 512, "50 keys need few bits");
    let filter = file.get_row_group_column_bloom_filter(0, 3).unwrap().unwrap();
    assert!(filter.check("key-7") && !filter.check("key-77"));
}
