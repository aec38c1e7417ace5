//! Record batches of Kafka's format 2, as Esker's batches and back.

use std::ops::Range;

use bytes::BufMut;
use esker_types::varint::{self, put_signed, take_signed};
use esker_types::{
    Batch, BatchBuilder, Bundling, Error, HeaderList, Offset, Record, Result, StoredRecord, Timestamp, limits,
};

use super::compression::decompress;
use super::{take, take_nullable};

/// In a record's envelope, which lists the headers whose value is null. Most records have none.
const ENVELOPE: u8 = 2;
const MAGIC: u8 = 2;
const MAGIC_AT: usize = 16;
/// The checksum covers everything from here on.
const ATTRIBUTES_AT: usize = 21;
const HEAD_BYTES: usize = 61;
const CODEC: i16 = 0b111;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;
/// Kafka's sequences start again at 0 after this many records.
const LAP: u64 = 1 << 31;

/// An idempotent producer, and its number for the batch's first record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sender {
    pub id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

pub struct Incoming {
    pub batch: Batch,
    pub sender: Option<Sender>,
    pub is_transactional: bool,
}

struct Head {
    attributes: i16,
    base_time: i64,
    sender: Sender,
    count: i32,
}

impl Head {
    fn take(input: &mut &[u8]) -> Option<Self> {
        take::<8>(input)?;
        let length = i32::from_be_bytes(take(input)?);
        let (is_whole, _) = (usize::try_from(length) == Ok(input.len()), take::<9>(input)?);
        let (attributes, _last_delta) = (i16::from_be_bytes(take(input)?), take::<4>(input)?);
        let (base_time, _latest_time) = (i64::from_be_bytes(take(input)?), take::<8>(input)?);
        let (id, epoch) = (i64::from_be_bytes(take(input)?), i16::from_be_bytes(take(input)?));
        let sender = Sender { id, epoch, sequence: i32::from_be_bytes(take(input)?) };
        is_whole.then_some(Self { attributes, base_time, sender, count: i32::from_be_bytes(take(input)?) })
    }
}

/// The number nearest to `known` that Kafka would write as `sequence`.
pub fn unwrapped(sequence: u32, known: u64) -> u64 {
    let sequence = u64::from(sequence) % LAP;
    (known + LAP / 2).saturating_sub(sequence) / LAP * LAP + sequence
}

pub fn is_compressed(batch: &[u8]) -> bool {
    batch.get(ATTRIBUTES_AT + 1).is_some_and(|low| i16::from(*low) & CODEC != 0)
}

fn take_field<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let length = take_signed(input)?;
    take_nullable(input, length)
}

/// Buffers that each record uses in turn.
#[derive(Default)]
struct Scratch {
    headers: HeaderList,
    envelope: Vec<u8>,
}

impl Scratch {
    fn take_record<'a>(&'a mut self, batch: &mut &'a [u8], base_time: i64) -> Option<Record<'a>> {
        let input = &mut take_field(batch)??;
        let (_attributes, time, _offset) = (take::<1>(input)?, take_signed(input)?, take_signed(input)?);
        let (key, value) = (take_field(input)?, take_field(input)?);
        self.headers.clear();
        self.envelope.clear();
        for index in 0..u64::try_from(take_signed(input)?).ok().filter(|count| *count <= limits::KAFKA_ITEMS as u64)? {
            let (name, value) = (str::from_utf8(take_field(input)??).ok()?, take_field(input)?);
            self.headers.push(name, value.unwrap_or_default());
            if value.is_none() {
                if self.envelope.is_empty() {
                    Bundling::default().encode(ENVELOPE, &mut self.envelope);
                }
                varint::put(&mut self.envelope, index);
            }
        }
        let event_time = match base_time.checked_add(time)? {
            ..0 => None,
            millis => Some(Timestamp::from_micros(millis.checked_mul(1000)?).ok()?),
        };
        let (headers, protocol) = (self.headers.as_headers(), Some(&self.envelope[..]).filter(|it| !it.is_empty()));
        input.is_empty().then_some(Record { key, value, headers, event_time, protocol, ..Record::default() })
    }
}

/// Reads exactly one batch. What it decompresses is taken from `room`.
pub fn read(whole: &[u8], room: &mut usize) -> Result<Incoming> {
    if whole.get(MAGIC_AT).is_some_and(|magic| *magic != MAGIC) {
        return Err(Error::invalid("Esker takes only record batches of the format 2, from Kafka 0.11 on"));
    }
    let mut input = whole;
    let head = Head::take(&mut input).ok_or_else(|| Error::invalid("a partition's records must be one whole batch"))?;
    if whole[MAGIC_AT + 1..ATTRIBUTES_AT] != crc_fast::crc32_iscsi(&whole[ATTRIBUTES_AT..]).to_be_bytes() {
        return Err(Error::damaged("the batch does not match its checksum"));
    }
    if head.attributes & CONTROL != 0 {
        return Err(Error::invalid("a client may not send a control batch"));
    }
    let plain;
    if head.attributes & CODEC != 0 {
        // A failure leaves no room, so that a request of many bombs costs no more than one.
        let most = std::mem::take(room);
        plain = decompress(head.attributes & CODEC, input, most)?;
        (input, *room) = (&plain, most - plain.len());
    }
    let (mut batch, mut scratch) = (BatchBuilder::with_capacity(input.len() + input.len() / 16), Scratch::default());
    while !input.is_empty() {
        let mut rest = input;
        let malformed =
            || Error::invalid(format!("record {} is malformed, or its time is out of range", batch.len() + 1));
        batch.push(&scratch.take_record(&mut rest, head.base_time).ok_or_else(malformed)?)?;
        input = &input[input.len() - rest.len()..];
    }
    if usize::try_from(head.count) != Ok(batch.len()) {
        return Err(Error::invalid(format!("the batch has {} records, and says {}", batch.len(), head.count)));
    }
    let sender = Some(head.sender).filter(|sender| sender.id >= 0);
    Ok(Incoming { batch: batch.finish(), sender, is_transactional: head.attributes & TRANSACTIONAL != 0 })
}

/// What Kafka's clients take for a record's time, in milliseconds.
pub fn time_of(stored: &StoredRecord<'_>) -> i64 {
    stored.record.event_time.filter(|time| time.0 >= 0).unwrap_or(stored.publish_time).0 / 1000
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_signed(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}

fn put_headers(out: &mut Vec<u8>, record: &Record<'_>) {
    let envelope = record.protocol.and_then(Bundling::decode).filter(|(_, protocol, _)| *protocol == ENVELOPE);
    let mut indexes = envelope.map_or(&[][..], |(_, _, own)| own);
    let mut nulls = std::iter::from_fn(|| varint::take(&mut indexes)).peekable();
    put_signed(out, record.headers.count() as i64);
    for (index, (name, value)) in (0..).zip(record.headers) {
        put_field(out, Some(name.as_bytes()));
        put_field(out, nulls.next_if_eq(&index).is_none().then_some(value));
    }
}

/// One batch that covers `offsets`, so that a consumer moves past those without a record too.
pub fn write(batch: &Batch, offsets: Range<Offset>, out: &mut Vec<u8>) {
    let (start, base_time) = (out.len(), batch.iter().next().map_or(-1, |first| time_of(&first)));
    out.reserve(HEAD_BYTES + batch.byte_len() + 8 * batch.len());
    out.put_bytes(0, HEAD_BYTES);
    let (mut latest_time, mut before, mut after) = (base_time, Vec::new(), Vec::new());
    for stored in batch {
        let (time, value) = (time_of(&stored), stored.record.value);
        latest_time = latest_time.max(time);
        before.push(0);
        put_signed(&mut before, time - base_time);
        put_signed(&mut before, (stored.offset.0 - offsets.start.0) as i64);
        put_field(&mut before, stored.record.key);
        put_signed(&mut before, value.map_or(-1, |value| value.len() as i64));
        put_headers(&mut after, &stored.record);
        let parts = [&before[..], value.unwrap_or_default(), &after];
        put_signed(out, parts.iter().map(|part| part.len() as i64).sum());
        parts.iter().for_each(|part| out.extend_from_slice(part));
        before.clear();
        after.clear();
    }
    let whole = &mut out[start..];
    let (length, mut head) = (whole.len() as i32 - 12, &mut whole[..]);
    head.put_u64(offsets.start.0);
    head.put_i32(length);
    head.put_i32(-1);
    head.put_u8(MAGIC);
    head.put_bytes(0, 6);
    head.put_i32((offsets.end.0 - offsets.start.0 - 1).min(i32::MAX as u64) as i32);
    head.put_i64(base_time);
    head.put_i64(latest_time);
    // No producer id, epoch or sequence.
    head.put_bytes(0xff, 14);
    head.put_i32(batch.len() as i32);
    let checksum = crc_fast::crc32_iscsi(&whole[ATTRIBUTES_AT..]);
    whole[MAGIC_AT + 1..ATTRIBUTES_AT].copy_from_slice(&checksum.to_be_bytes());
}
