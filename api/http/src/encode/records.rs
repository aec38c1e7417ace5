//! Stored records as JSON. Written by hand, because a value that is JSON must go out as its own text.

use std::collections::{BTreeMap, HashSet};

use esker_types::json::is_json;
use esker_types::{Batch, Headers, Position, StoredRecord, Timestamp};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{put_base64, put_json, put_number};
use crate::decode::records::Header;

/// `auto` gives a value as JSON or text where it can; `base64` always gives its exact bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Encoding {
    #[default]
    Auto,
    Base64,
}

/// A record has exactly one of `value`, `value_text`, `value_base64` and `tombstone`.
#[derive(ToSchema)]
#[schema(as = Record)]
#[expect(dead_code, reason = "describes for OpenAPI what `RecordWriter` writes")]
pub(crate) struct RecordSchema {
    offset: u64,
    /// Only on a partitioned topic.
    partition: Option<u32>,
    #[schema(format = DateTime)]
    publish_time: String,
    key: Option<String>,
    /// For a key that is not UTF-8.
    key_base64: Option<String>,
    key_version: Option<u64>,
    headers: Option<BTreeMap<String, String>>,
    /// In place of `headers` if a name repeats or a value is not UTF-8.
    header_list: Option<Vec<Header>>,
    #[schema(format = DateTime)]
    event_time: Option<String>,
    /// No subscription delivers the record before this time.
    #[schema(format = DateTime)]
    deliver_at: Option<String>,
    /// Only on a record that was replicated from another cluster.
    origin: Option<OriginSchema>,
    value: Option<serde_json::Value>,
    value_text: Option<String>,
    value_base64: Option<String>,
    tombstone: Option<bool>,
}

/// Where a record was first written, with its offset and publish time there.
#[derive(ToSchema)]
#[schema(as = Origin)]
#[expect(dead_code, reason = "describes for OpenAPI what `RecordWriter` writes")]
struct OriginSchema {
    cluster: String,
    offset: u64,
    #[schema(format = DateTime)]
    publish_time: String,
}

/// Neighbouring records mostly share their times, and formatting one is slow.
#[derive(Default)]
struct LastTime(Option<Timestamp>, String);

impl LastTime {
    fn text(&mut self, time: Timestamp, format: impl FnOnce(Timestamp) -> String) -> &[u8] {
        if self.0 != Some(time) {
            *self = Self(Some(time), format(time));
        }
        self.1.as_bytes()
    }
}

/// As a page of a read has them, with commas between them.
pub fn put_records(batch: &Batch, out: &mut Vec<u8>) {
    RecordWriter::new(Encoding::Auto).list(batch, None, out);
}

/// As a streamed read has them, one in each line.
pub fn record_lines(batch: &Batch) -> Vec<u8> {
    RecordWriter::new(Encoding::Auto).lines(batch, None)
}

pub(crate) struct RecordWriter {
    encoding: Encoding,
    publish_time: LastTime,
    event_time: LastTime,
    deliver_at: LastTime,
    origin_time: LastTime,
}

impl RecordWriter {
    pub fn new(encoding: Encoding) -> Self {
        Self {
            encoding,
            publish_time: LastTime::default(),
            event_time: LastTime::default(),
            deliver_at: LastTime::default(),
            origin_time: LastTime::default(),
        }
    }

    /// The records with commas between them.
    pub fn list(&mut self, batch: &Batch, partition: Option<u32>, out: &mut Vec<u8>) {
        out.reserve(likely_bytes(batch));
        for (index, stored) in batch.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            self.record(&stored, partition, out);
        }
    }

    pub fn lines(&mut self, batch: &Batch, partition: Option<u32>) -> Vec<u8> {
        let mut out = Vec::with_capacity(likely_bytes(batch));
        for stored in batch {
            self.record(&stored, partition, &mut out);
            out.push(b'\n');
        }
        out
    }

    /// An event's id is its offset or, on a partitioned topic, `position` moved past it.
    pub fn events(&mut self, batch: &Batch, partition: Option<u32>, position: &mut Position) -> Vec<u8> {
        let mut out = Vec::with_capacity(likely_bytes(batch));
        for stored in batch {
            out.extend_from_slice(b"id: ");
            match (partition, &mut *position) {
                (Some(partition), Position::Partitions(offsets)) => {
                    offsets.advance(partition, stored.offset.next());
                    out.extend_from_slice(offsets.to_string().as_bytes());
                }
                _ => put_number(&mut out, stored.offset.0),
            }
            out.extend_from_slice(b"\ndata: ");
            self.record(&stored, partition, &mut out);
            out.extend_from_slice(b"\n\n");
        }
        out
    }

    fn record(&mut self, stored: &StoredRecord<'_>, partition: Option<u32>, out: &mut Vec<u8>) {
        self.unclosed(stored, partition, out);
        out.push(b'}');
    }

    /// The record's object without its closing brace.
    pub(super) fn unclosed(&mut self, stored: &StoredRecord<'_>, partition: Option<u32>, out: &mut Vec<u8>) {
        let record = &stored.record;
        out.extend_from_slice(b"{\"offset\":");
        put_number(out, stored.offset.0);
        if let Some(partition) = partition {
            out.extend_from_slice(b",\"partition\":");
            put_number(out, partition.into());
        }
        out.extend_from_slice(b",\"publish_time\":\"");
        out.extend_from_slice(self.publish_time.text(stored.publish_time, Timestamp::to_millis_string));
        out.push(b'"');
        if let Some(key) = record.key {
            put_bytes(out, b",\"key\":", b",\"key_base64\":\"", key);
        }
        if let Some(version) = record.key_version {
            out.extend_from_slice(b",\"key_version\":");
            put_number(out, version);
        }
        if !record.headers.is_empty() {
            put_headers(out, record.headers);
        }
        if let Some(time) = record.event_time {
            out.extend_from_slice(b",\"event_time\":\"");
            out.extend_from_slice(self.event_time.text(time, |time| time.to_string()));
            out.push(b'"');
        }
        if let Some(time) = record.deliver_at {
            out.extend_from_slice(b",\"deliver_at\":\"");
            out.extend_from_slice(self.deliver_at.text(time, |time| time.to_string()));
            out.push(b'"');
        }
        if let Some(origin) = record.origin {
            out.extend_from_slice(b",\"origin\":{\"cluster\":");
            put_json(out, origin.cluster);
            out.extend_from_slice(b",\"offset\":");
            put_number(out, origin.offset.0);
            out.extend_from_slice(b",\"publish_time\":\"");
            out.extend_from_slice(self.origin_time.text(origin.publish_time, Timestamp::to_millis_string));
            out.extend_from_slice(b"\"}");
        }
        match record.value {
            None => out.extend_from_slice(b",\"tombstone\":true"),
            Some(value) if self.encoding == Encoding::Base64 => put_encoded(out, VALUE_BASE64, value),
            Some(value) if is_json(value) => put_source(out, value),
            Some(value) => put_bytes(out, b",\"value_text\":", VALUE_BASE64, value),
        }
    }
}

const VALUE_BASE64: &[u8] = b",\"value_base64\":\"";

pub(super) fn likely_bytes(batch: &Batch) -> usize {
    batch.byte_len() + 128 * batch.len()
}

/// In JSON a line break can only stand between tokens, where a space does as well and keeps a record on one line.
fn put_source(out: &mut Vec<u8>, json: &[u8]) {
    out.extend_from_slice(b",\"value\":");
    let start = out.len();
    out.extend_from_slice(json);
    memchr::memchr2_iter(b'\n', b'\r', json).for_each(|at| out[start + at] = b' ');
}

fn put_bytes(out: &mut Vec<u8>, as_text: &[u8], as_base64: &[u8], bytes: &[u8]) {
    match str::from_utf8(bytes) {
        Ok(text) => {
            out.extend_from_slice(as_text);
            put_json(out, text);
        }
        Err(_) => put_encoded(out, as_base64, bytes),
    }
}

fn put_encoded(out: &mut Vec<u8>, opening: &[u8], bytes: &[u8]) {
    out.extend_from_slice(opening);
    put_base64(out, bytes);
    out.push(b'"');
}

fn put_headers(out: &mut Vec<u8>, headers: Headers<'_>) {
    let mut names = HashSet::new();
    let fit_an_object = { headers }.all(|(name, value)| str::from_utf8(value).is_ok() && names.insert(name));
    out.extend_from_slice(if fit_an_object { b",\"headers\":{" } else { b",\"header_list\":[" });
    for (index, (name, value)) in headers.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        if fit_an_object {
            put_json(out, name);
            out.push(b':');
            put_json(out, &String::from_utf8_lossy(value));
        } else {
            out.extend_from_slice(b"{\"name\":");
            put_json(out, name);
            put_bytes(out, b",\"value\":", VALUE_BASE64, value);
            out.push(b'}');
        }
    }
    out.push(if fit_an_object { b'}' } else { b']' });
}
