//! Records as entries for a consumer. A batch comes back with the boundaries that it was sent with.

use std::borrow::Cow;
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use esker_types::{Offset, StoredRecord};
use prost::Message;

use super::envelope::Envelope;
use crate::schemas::version_bytes;
use crate::wire::{MESSAGE_BYTES, Member, Metadata, Property, ZSTD, put_member};

/// Stands for the producer of a record that has none, as clients require a name.
const NO_PRODUCER: &str = "esker";
const ZSTD_LEVEL: i32 = 3;

pub(crate) struct Outgoing<'a> {
    pub entry: Offset,
    /// Which of the given records it carries.
    pub records: Range<usize>,
    pub metadata: Metadata,
    pub bytes: Cow<'a, [u8]>,
    /// A bit for each message that is there, if some of its batch are not.
    pub present: Vec<i64>,
    /// Only a client can take it apart, so it is delivered and acknowledged whole.
    pub is_sealed: bool,
}

/// `records` rise by offset. What is left of a batch goes as a batch with gaps if `keeps_gaps` says so of its entry,
/// and else as single messages, each with its own offset as its entry. Placeholders without their batch are left out.
pub(crate) fn entries<'a>(records: &[StoredRecord<'a>], keeps_gaps: impl Fn(Offset) -> bool) -> Vec<Outgoing<'a>> {
    let all: Vec<_> = records.iter().map(|stored| (stored, Envelope::of(stored))).collect();
    let entry_of = |(stored, envelope): &Opened<'_, '_>| envelope.entry_at(stored.offset);
    let (mut entries, mut start) = (Vec::new(), 0);
    for group in all.chunk_by(|one, next| entry_of(one) == entry_of(next)) {
        let (entry, (first, envelope), records) = (entry_of(&group[0]), &group[0], start..start + group.len());
        start = records.end;
        let size = envelope.place.map(|place| place.size as usize);
        if envelope.is_placeholder {
            continue;
        } else if envelope.sealed.is_some() {
            entries.push(Outgoing { records, ..single(first, envelope, 0) });
            continue;
        }
        let size = size.filter(|size| *size == group.len() || keeps_gaps(entry));
        match size.and_then(|size| batch(group, size, entry, records.clone())) {
            Some(batch) => entries.push(batch),
            None => entries.extend(records.zip(group).map(|(at, (stored, envelope))| single(stored, envelope, at))),
        }
    }
    entries
}

type Opened<'r, 'a> = (&'r StoredRecord<'a>, Envelope<'a>);

/// All but its size. Text that Pulsar's clients did not write is made UTF-8, which they count on.
pub(crate) fn member_of(stored: &StoredRecord<'_>, envelope: &Envelope<'_>) -> Member {
    let record = &stored.record;
    let text = |bytes: &[u8]| match envelope.is_foreign {
        true => String::from_utf8_lossy(bytes).into_owned().into(),
        false => Bytes::copy_from_slice(bytes),
    };
    let is_binary = |key: &[u8]| envelope.is_foreign && str::from_utf8(key).is_err();
    let key_is_base64 = envelope.key_is_base64 || record.key.is_some_and(is_binary);
    let key = |key| if key_is_base64 { BASE64_STANDARD.encode(key).into() } else { Bytes::copy_from_slice(key) };
    Member {
        properties: record
            .headers
            .map(|(name, value)| Property { name: text(name.as_bytes()), value: text(value) })
            .collect(),
        key: record.key.map(key),
        event_time: envelope.event_time.or(record.event_time.and_then(|time| u64::try_from(time.0 / 1000).ok())),
        key_is_base64: key_is_base64.then_some(true),
        ordering_key: envelope.ordering_key.map(Bytes::copy_from_slice),
        sequence_id: Some(record.sequence.map_or(stored.offset.0, |sequence| sequence.number)),
        value_is_null: record.value.is_none().then_some(true),
        key_is_null: envelope.key_is_null.then_some(true),
        ..Member::default()
    }
}

fn metadata_of(stored: &StoredRecord<'_>, envelope: &Envelope<'_>) -> Metadata {
    let (record, member) = (&stored.record, member_of(stored, envelope));
    let sealed = envelope.sealed.and_then(|sealed| Metadata::decode(sealed).ok()).unwrap_or_default();
    Metadata {
        producer_name: record.sequence.map_or(NO_PRODUCER, |sequence| sequence.producer).to_owned(),
        sequence_id: member.sequence_id(),
        publish_time: envelope.publish_millis,
        properties: member.properties,
        key: member.key.or(sealed.key.clone()),
        key_is_base64: member.key_is_base64.or(sealed.key_is_base64),
        key_is_null: member.key_is_null,
        value_is_null: member.value_is_null.or(sealed.value_is_null),
        ordering_key: member.ordering_key,
        event_time: member.event_time,
        deliver_at: record.deliver_at.map(|time| time.0 / 1000),
        schema_version: record.schema_version.map(version_bytes),
        ..sealed
    }
}

fn single<'a>(stored: &StoredRecord<'a>, envelope: &Envelope<'_>, at: usize) -> Outgoing<'a> {
    let is_sealed = envelope.sealed.is_some();
    let batch_size = envelope.place.filter(|_| is_sealed).map(|place| place.size as i32);
    Outgoing {
        entry: stored.offset,
        records: at..at + 1,
        metadata: Metadata { batch_size, ..metadata_of(stored, envelope) },
        bytes: stored.record.value.unwrap_or_default().into(),
        present: Vec::new(),
        is_sealed,
    }
}

/// `None` if it does not fit a frame, even compressed.
fn batch<'a>(group: &[Opened<'_, '_>], size: usize, entry: Offset, records: Range<usize>) -> Option<Outgoing<'a>> {
    let mut bytes = Vec::with_capacity(group.iter().map(|(stored, _)| stored.record.size() + 16).sum());
    let (mut present, mut members) = (vec![0; size.div_ceil(64)], group.iter().peekable());
    for index in 0..size {
        let (member, value) = match members.next_if(|(stored, _)| stored.offset == entry.plus(index as u64)) {
            Some((stored, envelope)) => {
                present[index / 64] |= 1 << (index % 64);
                (member_of(stored, envelope), stored.record.value.unwrap_or_default())
            }
            None => (Member { is_compacted_out: Some(true), ..Member::default() }, &[][..]),
        };
        put_member(member, value, &mut bytes);
    }
    let (first, envelope) = &group[0];
    let mut metadata = Metadata {
        batch_size: Some(size as i32),
        properties: Vec::new(),
        event_time: None,
        value_is_null: None,
        key_is_null: None,
        ..metadata_of(first, envelope)
    };
    let room = MESSAGE_BYTES.saturating_sub(metadata.encoded_len());
    if bytes.len() > room {
        (metadata.compression, metadata.uncompressed_size) = (Some(ZSTD), Some(bytes.len() as u32));
        bytes = zstd::bulk::compress(&bytes, ZSTD_LEVEL).ok().filter(|compressed| compressed.len() <= room)?;
    }
    let present = if group.len() < size { present } else { Vec::new() };
    Some(Outgoing { entry, records, metadata, bytes: bytes.into(), present, is_sealed: false })
}
