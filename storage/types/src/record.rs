//! One record, and its bytes inside a batch. `docs/formats/shard.md` describes the encoding.

use crate::varint::{put, put_bytes, put_signed, take, take_bytes, take_signed, take_text};
use crate::{Headers, Offset, Timestamp};

/// What a producer supplies. An absent key or value is not the same as an empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub event_time: Option<Timestamp>,
    pub sequence: Option<Sequence<'a>>,
    pub key_version: Option<u64>,
    pub deliver_at: Option<Timestamp>,
    pub schema_version: Option<u64>,
    pub origin: Option<Origin<'a>>,
    pub transaction: Option<&'a [u8]>,
    /// Whatever a protocol adapter needs to give the record back in its original form.
    pub protocol: Option<&'a [u8]>,
    /// The version that the key must have for the append to succeed; 0 if it must have no record. Never stored.
    pub expected_version: Option<u64>,
}

/// The producer that sent a record, and its number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence<'a> {
    pub producer: &'a str,
    pub number: u64,
}

/// Where a replicated record was first written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin<'a> {
    pub cluster: &'a str,
    pub offset: Offset,
    pub publish_time: Timestamp,
}

/// A record with what the broker gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredRecord<'a> {
    pub offset: Offset,
    pub publish_time: Timestamp,
    pub record: Record<'a>,
}

impl<'a> StoredRecord<'a> {
    /// Writes it with its offset and publish time as steps from `previous`, which must not lie after it.
    #[inline(always)]
    pub fn encode_after(&self, (offset, time): (Offset, Timestamp), out: &mut Vec<u8>) {
        let step = Step { skipped_offsets: self.offset.0 - offset.0, micros: self.publish_time.0.wrapping_sub(time.0) };
        self.record.encode(step, out);
    }

    #[inline(always)]
    pub fn decode_after((offset, time): (Offset, Timestamp), input: &mut &'a [u8]) -> Option<Self> {
        let (record, step) = Record::decode(input)?;
        let publish_time = Timestamp(time.0.wrapping_add(step.micros));
        Some(Self { offset: offset.plus(step.skipped_offsets), publish_time, record })
    }
}

/// How far a record's offset and publish time lie beyond those that its predecessor implies.
#[derive(Clone, Copy, Default)]
pub(crate) struct Step {
    pub skipped_offsets: u64,
    pub micros: i64,
}

const VALUE: u64 = 1;
const KEY: u64 = 1 << 1;
const EVENT_TIME: u64 = 1 << 2;
const HEADERS: u64 = 1 << 3;
const SKIPPED_OFFSETS: u64 = 1 << 4;
const TIME_STEP: u64 = 1 << 5;
const SEQUENCE: u64 = 1 << 6;
const KEY_VERSION: u64 = 1 << 7;
const DELIVER_AT: u64 = 1 << 8;
const SCHEMA_VERSION: u64 = 1 << 9;
const ORIGIN: u64 = 1 << 10;
const TRANSACTION: u64 = 1 << 11;
const PROTOCOL: u64 = 1 << 12;
const EXPECTED_VERSION: u64 = 1 << 13;
const KNOWN_FIELDS: u64 = (1 << 14) - 1;

impl<'a> Record<'a> {
    pub fn of_value(value: &'a [u8]) -> Self {
        Self { value: Some(value), ..Self::default() }
    }

    /// The bytes that count towards [`crate::limits::RECORD_BYTES`].
    pub fn size(&self) -> usize {
        self.key.map_or(0, <[u8]>::len) + self.value.map_or(0, <[u8]>::len) + self.headers.0.len()
    }

    #[inline(always)]
    pub(crate) fn encode(&self, step: Step, out: &mut Vec<u8>) {
        let flag = |present: bool, bit: u64| if present { bit } else { 0 };
        let flags = flag(self.value.is_some(), VALUE)
            | flag(self.key.is_some(), KEY)
            | flag(self.event_time.is_some(), EVENT_TIME)
            | flag(!self.headers.is_empty(), HEADERS)
            | flag(step.skipped_offsets != 0, SKIPPED_OFFSETS)
            | flag(step.micros != 0, TIME_STEP)
            | flag(self.sequence.is_some(), SEQUENCE)
            | flag(self.key_version.is_some(), KEY_VERSION)
            | flag(self.deliver_at.is_some(), DELIVER_AT)
            | flag(self.schema_version.is_some(), SCHEMA_VERSION)
            | flag(self.origin.is_some(), ORIGIN)
            | flag(self.transaction.is_some(), TRANSACTION)
            | flag(self.protocol.is_some(), PROTOCOL)
            | flag(self.expected_version.is_some(), EXPECTED_VERSION);
        put(out, flags);
        if let Some(value) = self.value {
            put_bytes(out, value);
        }
        if let Some(key) = self.key {
            put_bytes(out, key);
        }
        if let Some(time) = self.event_time {
            put_signed(out, time.0);
        }
        if flags & HEADERS != 0 {
            put_bytes(out, self.headers.0);
        }
        if flags & SKIPPED_OFFSETS != 0 {
            put(out, step.skipped_offsets);
        }
        if flags & TIME_STEP != 0 {
            put_signed(out, step.micros);
        }
        if let Some(sequence) = self.sequence {
            put_bytes(out, sequence.producer.as_bytes());
            put(out, sequence.number);
        }
        if flags >= KEY_VERSION {
            self.encode_rare_fields(out);
        }
    }

    #[inline(always)]
    fn encode_rare_fields(&self, out: &mut Vec<u8>) {
        if let Some(version) = self.key_version {
            put(out, version);
        }
        if let Some(time) = self.deliver_at {
            put_signed(out, time.0);
        }
        if let Some(version) = self.schema_version {
            put(out, version);
        }
        if let Some(origin) = self.origin {
            put_bytes(out, origin.cluster.as_bytes());
            put(out, origin.offset.0);
            put_signed(out, origin.publish_time.0);
        }
        for bytes in [self.transaction, self.protocol].into_iter().flatten() {
            put_bytes(out, bytes);
        }
        if let Some(version) = self.expected_version {
            put(out, version);
        }
    }

    /// `None` if the input is cut short or holds a field that this version does not know. Inlined, it spares
    /// a caller the fields that it does not look at.
    #[inline(always)]
    pub(crate) fn decode(input: &mut &'a [u8]) -> Option<(Self, Step)> {
        let flags = take(input)?;
        let (mut record, mut step) = (Self::default(), Step::default());
        if flags & VALUE != 0 {
            record.value = Some(take_bytes(input)?);
        }
        if flags & KEY != 0 {
            record.key = Some(take_bytes(input)?);
        }
        if flags & EVENT_TIME != 0 {
            record.event_time = Some(Timestamp(take_signed(input)?));
        }
        if flags & HEADERS != 0 {
            record.headers = Headers(take_bytes(input)?);
        }
        if flags & SKIPPED_OFFSETS != 0 {
            step.skipped_offsets = take(input)?;
        }
        if flags & TIME_STEP != 0 {
            step.micros = take_signed(input)?;
        }
        if flags & SEQUENCE != 0 {
            record.sequence = Some(Sequence { producer: take_text(input)?, number: take(input)? });
        }
        if flags >= KEY_VERSION {
            record.decode_rare_fields(flags, input)?;
        }
        Some((record, step))
    }

    #[inline(always)]
    fn decode_rare_fields(&mut self, flags: u64, input: &mut &'a [u8]) -> Option<()> {
        if flags & KEY_VERSION != 0 {
            self.key_version = Some(take(input)?);
        }
        if flags & DELIVER_AT != 0 {
            self.deliver_at = Some(Timestamp(take_signed(input)?));
        }
        if flags & SCHEMA_VERSION != 0 {
            self.schema_version = Some(take(input)?);
        }
        if flags & ORIGIN != 0 {
            let (cluster, offset) = (take_text(input)?, Offset(take(input)?));
            self.origin = Some(Origin { cluster, offset, publish_time: Timestamp(take_signed(input)?) });
        }
        if flags & TRANSACTION != 0 {
            self.transaction = Some(take_bytes(input)?);
        }
        if flags & PROTOCOL != 0 {
            self.protocol = Some(take_bytes(input)?);
        }
        if flags & EXPECTED_VERSION != 0 {
            self.expected_version = Some(take(input)?);
        }
        (flags <= KNOWN_FIELDS).then_some(())
    }
}
