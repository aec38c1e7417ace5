//! Writes the messages of one entry as records.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use esker_types::{BatchBuilder, Bundling, HeaderList, Record, Route, Sequence, Timestamp};

use super::envelope::Envelope;
use crate::schemas::version_in;
use crate::wire::{MemberRef, Metadata};

/// The end of the year 9999.
const LAST_MILLIS: u64 = 253_402_300_799_999;

/// A message that is neither compressed nor in a batch.
pub(crate) fn push_message(metadata: &Metadata, value: &[u8], producer: &str, records: &mut BatchBuilder) {
    let mut writer = RecordWriter::new(metadata, producer, records);
    let member = writer.whole(value);
    writer.push(member, Envelope::default(), false);
}

/// The key's own bytes, and whether they came as base64.
fn key_bytes(key: &[u8], is_base64: bool) -> (Cow<'_, [u8]>, bool) {
    match is_base64.then(|| BASE64_STANDARD.decode(key)) {
        Some(Ok(decoded)) => (decoded.into(), true),
        _ => (key.into(), false),
    }
}

fn as_time(millis: u64) -> Timestamp {
    Timestamp(millis.min(LAST_MILLIS) as i64 * 1000)
}

pub(super) struct RecordWriter<'a> {
    metadata: &'a Metadata,
    producer: &'a str,
    records: &'a mut BatchBuilder,
    /// Pulsar routes a whole entry by its ordering key, or else its key. This is that with its hash.
    route: Option<(u64, Cow<'a, [u8]>)>,
    schema_version: Option<u64>,
    headers: HeaderList,
    envelope: Vec<u8>,
}

impl<'a> RecordWriter<'a> {
    pub fn new(metadata: &'a Metadata, producer: &'a str, records: &'a mut BatchBuilder) -> Self {
        let key = || metadata.key.as_ref().map(|key| key_bytes(key, metadata.key_is_base64()).0);
        let route = metadata.ordering_key.as_deref().map(Cow::from).or_else(key).map(|key| (Route::hash_of(&key), key));
        let schema_version = metadata.schema_version.as_deref().and_then(version_in).map(u64::from);
        Self {
            metadata,
            producer,
            records,
            route,
            schema_version,
            headers: HeaderList::default(),
            envelope: Vec::new(),
        }
    }

    /// For the next record.
    pub fn add_header(&mut self, name: &[u8], value: &[u8]) {
        self.headers.push(&String::from_utf8_lossy(name), value);
    }

    /// The entry as one message, which is to be pushed next.
    pub fn whole(&mut self, value: &'a [u8]) -> MemberRef<'a> {
        let metadata = self.metadata;
        metadata.properties.iter().for_each(|property| self.add_header(&property.name, &property.value));
        MemberRef {
            key: metadata.key.as_deref(),
            key_is_base64: metadata.key_is_base64(),
            key_is_null: metadata.key_is_null(),
            ordering_key: metadata.ordering_key.as_deref(),
            event_time: metadata.event_time(),
            sequence_id: None,
            value: (!metadata.value_is_null()).then_some(value),
        }
    }

    #[inline]
    pub fn push(&mut self, member: MemberRef<'_>, envelope: Envelope<'_>, is_part: bool) {
        let (key, key_is_base64) = member.key.map(|key| key_bytes(key, member.key_is_base64)).unzip();
        let route = match &self.route {
            same if same.as_ref().map(|(_, key)| key) == key.as_ref() => Route::OwnKey,
            Some((hash, _)) => Route::Hash(*hash),
            None => Route::Anywhere,
        };
        let envelope = Envelope {
            publish_millis: self.metadata.publish_time,
            key_is_base64: key_is_base64.unwrap_or(false),
            key_is_null: member.key_is_null,
            ordering_key: member.ordering_key,
            event_time: Some(member.event_time).filter(|millis| *millis > LAST_MILLIS),
            ..envelope
        };
        self.envelope.clear();
        envelope
            .encode(Bundling { continues: is_part || envelope.records_left() > 0, is_part, route }, &mut self.envelope);
        let implied = self.metadata.sequence_id.wrapping_add(envelope.place.map_or(0, |place| place.index.into()));
        // The limit on a frame stands in for that on a record, which a chunk and its key may just pass.
        self.records.push_copy(&Record {
            key: key.as_deref(),
            value: member.value,
            headers: self.headers.as_headers(),
            event_time: Some(member.event_time).filter(|millis| (1..=LAST_MILLIS).contains(millis)).map(as_time),
            sequence: Some(Sequence { producer: self.producer, number: member.sequence_id.unwrap_or(implied) }),
            deliver_at: self.metadata.deliver_at.map(|millis| as_time(millis.max(0) as u64)),
            schema_version: self.schema_version,
            protocol: Some(&self.envelope),
            ..Record::default()
        });
        self.headers.clear();
    }
}
