//! Manifests and manifest lists. Each function writes its fields in the order of the Avro schema beside it, and the
//! field ids are those of the Iceberg specification.

use serde_json::{Value, json};

use super::avro::Avro;
use super::statistics::{ColumnStatistics, FileStatistics};
use super::{FORMAT_VERSION, Manifest, Table, Version};
use crate::ColdRun;

const STATUS_ADDED: i64 = 1;
const CONTENT_DATA: i64 = 0;
const UNPARTITIONED: i64 = 0;

fn required(id: u32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": kind.into(), "field-id": id})
}

fn optional(id: u32, name: &str, kind: impl Into<Value>) -> Value {
    json!({"name": name, "type": ["null", kind.into()], "default": null, "field-id": id})
}

fn record(name: &str, fields: &[Value]) -> Value {
    json!({"type": "record", "name": name, "fields": fields})
}

/// Avro's own maps have only text keys.
fn by_column(key_id: u32, kind: &str) -> Value {
    let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", kind)];
    json!({"type": "array", "logicalType": "map", "items": record(&format!("k{key_id}_v{}", key_id + 1), &pair)})
}

fn entry_schema() -> Value {
    let data_file = [
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", &[])),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        optional(108, "column_sizes", by_column(117, "long")),
        optional(109, "value_counts", by_column(119, "long")),
        optional(110, "null_value_counts", by_column(121, "long")),
        optional(137, "nan_value_counts", by_column(138, "long")),
        optional(125, "lower_bounds", by_column(126, "bytes")),
        optional(128, "upper_bounds", by_column(129, "bytes")),
        optional(132, "split_offsets", json!({"type": "array", "items": "long", "element-id": 133})),
    ];
    let entry = [
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", &data_file)),
    ];
    record("manifest_entry", &entry)
}

pub(super) fn manifest(table: &Table, manifest: &Manifest, runs: &[ColdRun], files: &[FileStatistics]) -> Vec<u8> {
    type Count = fn(&ColumnStatistics) -> Option<i64>;
    type Bound = fn(&ColumnStatistics) -> Option<&Vec<u8>>;
    let counts: [Count; 4] = [|of| of.bytes, |of| Some(of.values), |of| of.nulls, |of| of.nans];
    let bounds: [Bound; 2] = [|of| of.lower.as_ref(), |of| of.upper.as_ref()];
    let mut avro = Avro::default();
    for (run, file) in runs.iter().zip(files) {
        avro.long(STATUS_ADDED).present().long(manifest.snapshot_id);
        avro.present().long(manifest.sequence).present().long(manifest.sequence);
        avro.long(CONTENT_DATA).bytes(table.location_of(&run.object.path)).bytes("PARQUET");
        avro.long((run.rows.end - run.rows.start) as i64).long(run.object.bytes as i64);
        for count in counts {
            let known = file.columns.iter().filter_map(|(&id, column)| Some((id, count(column)?)));
            avro.present().array(known, |avro, (id, count)| {
                avro.long(id.into()).long(count);
            });
        }
        for bound in bounds {
            let known = file.columns.iter().filter_map(|(&id, column)| Some((id, bound(column)?)));
            avro.present().array(known, |avro, (id, bound)| {
                avro.long(id.into()).bytes(bound);
            });
        }
        avro.present().array(&file.split_offsets, |avro, &offset| {
            avro.long(offset);
        });
    }
    let metadata = [
        ("schema", table.schema.json.to_string()),
        ("schema-id", table.schema.id.to_string()),
        ("partition-spec", "[]".to_owned()),
        ("partition-spec-id", UNPARTITIONED.to_string()),
        ("format-version", FORMAT_VERSION.to_string()),
        ("content", "data".to_owned()),
    ];
    avro.into_file(runs.len(), &entry_schema(), &metadata)
}

fn list_schema() -> Value {
    let fields = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", json!({"type": "array", "items": partition_summary(), "element-id": 508})),
    ];
    record("manifest_file", &fields)
}

fn partition_summary() -> Value {
    let fields = [
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    record("r508", &fields)
}

pub(super) fn manifest_list(table: &Table, version: &Version) -> Vec<u8> {
    let mut avro = Avro::default();
    for manifest in &version.manifests {
        avro.bytes(table.location_of(&manifest.path)).long(manifest.bytes as i64);
        avro.long(UNPARTITIONED).long(CONTENT_DATA);
        avro.long(manifest.sequence).long(manifest.sequence).long(manifest.snapshot_id);
        avro.long(manifest.files as i64).long(0).long(0);
        avro.long(manifest.records as i64).long(0).long(0);
        // No partition fields to summarise.
        avro.present().long(0);
    }
    let metadata = [
        ("snapshot-id", version.snapshot_id.to_string()),
        ("sequence-number", version.sequence.to_string()),
        ("format-version", FORMAT_VERSION.to_string()),
    ];
    avro.into_file(version.manifests.len(), &list_schema(), &metadata)
}
