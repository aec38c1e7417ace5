//! An entry from a producer, as records.

use bytes::Bytes;
use esker_types::{Batch, BatchBuilder, Error, Result, limits};
use prost::Message;

use super::envelope::{BatchPlace, Envelope};
use super::records::{RecordWriter, push_message};
use crate::wire::{MemberRef, Metadata, Payload, decompress, take_member};

/// What a record takes beside its own bytes, with the longest name of a producer.
const RECORD_OVERHEAD: usize = limits::LABEL_BYTES + 64;
const USUAL_OVERHEAD: usize = 48;
/// Past this, an entry is decompressed away from the threads that acknowledge writes.
const INLINE_BYTES: usize = 512 * limits::KIB;

pub(crate) struct Incoming {
    pub metadata: Metadata,
    body: Body,
    /// Of its last message, if the ids of a batch rise by one. Those of batches by key may interleave.
    pub last_sequence_id: Option<u64>,
}

enum Body {
    Single(Bytes),
    /// Its members have been checked. They are read again, as holding them would take many times their bytes.
    Batch(Bytes),
    /// As it came: encrypted, a chunk, or with a message that is within a record's limit only while it is compressed.
    Sealed(Bytes),
}

fn is_chunk(metadata: &Metadata) -> bool {
    metadata.chunks() > 1 && metadata.batch_size.is_none()
}

fn stays_closed(metadata: &Metadata) -> bool {
    is_chunk(metadata) || !metadata.encryption_keys.is_empty()
}

fn opened_size(metadata: &Metadata) -> usize {
    if metadata.compression() == 0 || stays_closed(metadata) { 0 } else { metadata.uncompressed_size() as usize }
}

/// The memory that an entry will take, unless it is past a limit.
pub(crate) fn weight_of(Payload { metadata, bytes }: &Payload) -> Result<usize> {
    if metadata.marker.is_some() {
        return Err(Error::invalid("Esker does not take Pulsar's markers"));
    }
    let (count, size) = (metadata.batch_size.unwrap_or(1), opened_size(metadata));
    if !(1..=limits::PULSAR_BATCH_MESSAGES as i32).contains(&count) {
        return Err(Error::too_large(format!(
            "a batch may have 1 to {} messages, not {count}",
            limits::PULSAR_BATCH_MESSAGES
        )));
    }
    if size > limits::PULSAR_ENTRY_BYTES {
        return Err(Error::too_large(format!(
            "it has {size} bytes once it is decompressed, over the limit of {}; send it in chunks, or in smaller batches",
            limits::PULSAR_ENTRY_BYTES
        )));
    }
    Ok(bytes.len().max(size) + metadata.encoded_len() + count as usize * RECORD_OVERHEAD)
}

/// An entry that a Pulsar broker has delivered. Its schema's version means nothing here.
pub async fn records_of(mut payload: Payload) -> Result<Batch> {
    weight_of(&payload)?;
    payload.metadata.schema_version = None;
    let (entry, mut records) = (Incoming::open(payload).await?, BatchBuilder::default());
    entry.push(&entry.metadata.producer_name, false, &mut records).map(|()| records.finish())
}

impl Incoming {
    /// It must have passed [`weight_of`].
    pub async fn open(payload: Payload) -> Result<Self> {
        if opened_size(&payload.metadata) <= INLINE_BYTES {
            return Self::open_now(payload);
        }
        tokio::task::spawn_blocking(|| Self::open_now(payload))
            .await
            .map_err(|error| Error::internal(error.to_string()))?
    }

    fn open_now(Payload { metadata, bytes }: Payload) -> Result<Self> {
        if stays_closed(&metadata) {
            return Ok(Self { metadata, body: Body::Sealed(bytes), last_sequence_id: None });
        }
        let opened = decompress(metadata.compression(), &bytes, opened_size(&metadata))?;
        let (mut largest, mut last_sequence_id) = (opened.len(), None);
        if let Some(count) = metadata.batch_size {
            let (mut rest, mut is_dense) = (&opened[..], true);
            largest = 0;
            for expected in (0..count as u64).map(|index| metadata.sequence_id.wrapping_add(index)) {
                let before = rest.len();
                is_dense &= take_member(&mut rest, |_, _| ())?.sequence_id == Some(expected);
                (largest, last_sequence_id) = (largest.max(before - rest.len()), is_dense.then_some(expected));
            }
            if !rest.is_empty() {
                return Err(Error::invalid(format!("the batch has more bytes than its {count} messages")));
            }
        }
        let body = match metadata.batch_size {
            _ if metadata.compression() != 0 && largest > limits::RECORD_BYTES => Body::Sealed(bytes),
            Some(_) => Body::Batch(opened),
            None => Body::Single(opened),
        };
        Ok(Self { metadata, body, last_sequence_id })
    }

    /// About what its records take, so that they need not be moved as they grow.
    pub fn stored_size(&self) -> usize {
        let (Body::Single(bytes) | Body::Batch(bytes) | Body::Sealed(bytes)) = &self.body;
        bytes.len() + self.metadata.batch_size.unwrap_or(1) as usize * USUAL_OVERHEAD
    }

    /// Whether it is a chunk that others follow.
    pub fn is_unfinished(&self) -> bool {
        is_chunk(&self.metadata) && self.metadata.chunk() < self.metadata.chunks() - 1
    }

    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.is_unfinished() && self.metadata.chunked_id == next.metadata.chunked_id
    }

    /// `is_continued` says that its next chunk is stored right behind it.
    pub fn push(&self, producer: &str, is_continued: bool, records: &mut BatchBuilder) -> Result<()> {
        let (metadata, mut writer) = (&self.metadata, RecordWriter::new(&self.metadata, producer, records));
        let size = metadata.batch_size.map(|size| size as u32);
        let at = |index| Envelope { place: size.map(|size| BatchPlace { index, size }), ..Envelope::default() };
        match (&self.body, size) {
            (Body::Batch(opened), Some(size)) => {
                let mut rest = &opened[..];
                for index in 0..size {
                    let member = take_member(&mut rest, |name, value| writer.add_header(name, value))?;
                    writer.push(member, at(index), false);
                }
            }
            (Body::Sealed(bytes), _) => {
                let (mut member, mut sealed) =
                    (MemberRef { value: Some(bytes), ..writer.whole(bytes) }, opening(metadata));
                // A batch's key is only that of its first message, which compaction must not go by.
                if size.is_some() {
                    (member.key, sealed.key, sealed.key_is_base64) =
                        (None, metadata.key.clone(), metadata.key_is_base64);
                }
                writer.push(member, Envelope { sealed: Some(&sealed.encode_to_vec()), ..at(0) }, is_continued);
                for index in 1..size.unwrap_or(1) {
                    let empty = MemberRef { value: Some(&[]), ..MemberRef::default() };
                    writer.push(empty, Envelope { is_placeholder: true, ..at(index) }, false);
                }
            }
            (Body::Single(value) | Body::Batch(value), _) => push_message(metadata, value, producer, records),
        }
        Ok(())
    }
}

/// What a client needs to decrypt, join and decompress a payload.
fn opening(metadata: &Metadata) -> Metadata {
    Metadata {
        compression: metadata.compression,
        uncompressed_size: metadata.uncompressed_size,
        encryption_keys: metadata.encryption_keys.clone(),
        encryption_algorithm: metadata.encryption_algorithm.clone(),
        encryption_parameter: metadata.encryption_parameter.clone(),
        chunked_id: metadata.chunked_id.clone(),
        chunks: metadata.chunks,
        chunked_size: metadata.chunked_size,
        chunk: metadata.chunk,
        value_is_null: metadata.value_is_null,
        ..Metadata::default()
    }
}
