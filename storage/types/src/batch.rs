//! Consecutive records of one topic in one shared buffer.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::record::Step;
use crate::units::format_size;
use crate::{Error, Offset, Producer, Record, Result, Sequence, StoredRecord, Timestamp, limits};

/// Records in offset order. Cloning and splitting copy no record.
///
/// The body holds offsets and publish times only as steps from the batch's base, so the broker stamps a
/// producer's batch without touching its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    base_offset: Offset,
    base_time: Timestamp,
    end_offset: Offset,
    count: usize,
    /// Numbers the records that carry no sequence of their own.
    producer: Option<Producer>,
    may_have: Fields,
    body: Bytes,
}

/// Spares most batches the search for a field that none of their records has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Fields {
    key: bool,
    expected_version: bool,
}

impl Fields {
    #[inline(always)]
    fn note(&mut self, record: &Record<'_>) {
        self.key |= record.key.is_some();
        self.expected_version |= record.expected_version.is_some();
    }
}

/// A serialised [`Batch`], read where it lies.
#[derive(Deserialize)]
pub struct BatchView<'a>(Offset, Timestamp, Offset, usize, Option<Producer>, Fields, &'a [u8]);

impl BatchView<'_> {
    /// `buffer` is what it was read from.
    pub fn within(self, buffer: &Bytes) -> Batch {
        let Self(base_offset, base_time, end_offset, count, producer, may_have, body) = self;
        Batch { base_offset, base_time, end_offset, count, producer, may_have, body: buffer.slice_ref(body) }
    }
}

impl Batch {
    /// Reads a stored [`Batch::body`], as [`Batch::stamped`] then placed it.
    pub fn decode(body: Bytes, first: Offset, time: Timestamp, producer: Option<Producer>) -> Result<Self> {
        let mut batch =
            Self { base_offset: first, base_time: time, end_offset: first, producer, body, ..Self::default() };
        let (mut records, mut count, mut may_have) = (batch.iter(), 0, Fields::default());
        for stored in records.by_ref() {
            may_have.note(&stored.record);
            count += 1;
        }
        if !records.rest.is_empty() {
            return Err(Error::damaged(format!("the record at offset {} cannot be decoded", records.next_offset)));
        }
        (batch.end_offset, batch.count, batch.may_have) = (records.next_offset, count, may_have);
        Ok(batch)
    }

    /// Places a batch made with [`BatchBuilder::push`] in a topic.
    #[must_use]
    pub fn stamped(self, first: Offset, time: Timestamp, producer: Option<Producer>) -> Self {
        let end_offset = first.plus(self.end_offset.0 - self.base_offset.0);
        Self { base_offset: first, base_time: time, end_offset, producer, ..self }
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether any record has an `expected_version`.
    pub fn is_conditional(&self) -> bool {
        self.may_have.expected_version && self.iter().any(|stored| stored.record.expected_version.is_some())
    }

    /// Those of the records that have one.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        self.iter().take(if self.may_have.key { self.count } else { 0 }).filter_map(|stored| stored.record.key)
    }

    /// The one that [`Batch::stamped`] was given.
    pub fn producer(&self) -> Option<&Producer> {
        self.producer.as_ref()
    }

    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The encoded size, which is what byte budgets count.
    pub fn byte_len(&self) -> usize {
        self.body.len()
    }

    /// One past the last record.
    pub fn end_offset(&self) -> Offset {
        self.end_offset
    }

    pub fn iter(&self) -> Records<'_> {
        Records {
            rest: &self.body,
            next_offset: self.base_offset,
            time: self.base_time,
            sequence: self.producer.as_ref().map(|p| Sequence { producer: p.name.as_str(), number: p.sequence }),
        }
    }

    /// Removes and returns the leading records for which `wanted` holds. It is given each record and the
    /// bytes taken so far, that record included.
    pub fn take_while(&mut self, mut wanted: impl FnMut(&StoredRecord<'_>, usize) -> bool) -> Self {
        let mut records = self.iter();
        let (mut count, mut bytes, mut end_offset, mut time) = (0, 0, self.base_offset, self.base_time);
        while let Some(stored) = records.next() {
            let with_record = self.body.len() - records.rest.len();
            if !wanted(&stored, with_record) {
                break;
            }
            (count, bytes, end_offset, time) = (count + 1, with_record, records.next_offset, records.time);
        }
        let body = self.body.split_to(bytes);
        let front = Self { end_offset, count, producer: self.producer.clone(), body, ..*self };
        (self.base_offset, self.base_time) = (end_offset, time);
        self.count -= count;
        if let Some(producer) = &mut self.producer {
            producer.sequence += count as u64;
        }
        front
    }

    /// Removes and returns as many leading records as fit both bounds, and at least one.
    pub fn take(&mut self, max_records: usize, max_bytes: usize) -> Self {
        if self.count <= max_records && self.body.len() <= max_bytes {
            let emptied = Self { base_offset: self.end_offset, end_offset: self.end_offset, ..Self::default() };
            return std::mem::replace(self, emptied);
        }
        let mut seen = 0;
        self.take_while(|_, bytes| {
            seen += 1;
            seen == 1 || (seen <= max_records && bytes <= max_bytes)
        })
    }

    /// The same records in pieces, each as [`Batch::take`] cuts it. One request can hold millions of tiny
    /// records, so split a batch before turning it into anything with a fixed cost per record.
    pub fn chunks(mut self, max_records: usize, max_bytes: usize) -> impl Iterator<Item = Self> + Send {
        std::iter::from_fn(move || (!self.is_empty()).then(|| self.take(max_records, max_bytes)))
    }

    /// A copy of the wanted records, with their offsets.
    pub fn filtered(&self, is_wanted: impl Fn(&StoredRecord<'_>) -> bool) -> Result<Self> {
        let mut kept = BatchBuilder::default();
        self.iter().filter(is_wanted).try_for_each(|stored| kept.push_stored(&stored))?;
        Ok(kept.finish())
    }

    /// The records whose offsets lie in `offsets`.
    #[must_use]
    pub fn within(mut self, offsets: Range<Offset>) -> Self {
        if self.base_offset < offsets.start {
            self.take_while(|stored, _| stored.offset < offsets.start);
        }
        if self.end_offset > offsets.end { self.take_while(|stored, _| stored.offset < offsets.end) } else { self }
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = StoredRecord<'a>;
    type IntoIter = Records<'a>;

    fn into_iter(self) -> Records<'a> {
        self.iter()
    }
}

#[derive(Clone)]
pub struct Records<'a> {
    rest: &'a [u8],
    next_offset: Offset,
    time: Timestamp,
    sequence: Option<Sequence<'a>>,
}

impl<'a> Iterator for Records<'a> {
    type Item = StoredRecord<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let mut rest = self.rest;
        let (mut record, step) = Record::decode(&mut rest)?;
        let offset = self.next_offset.plus(step.skipped_offsets);
        (self.rest, self.next_offset) = (rest, offset.next());
        self.time.0 = self.time.0.wrapping_add(step.micros);
        if let Some(sequence) = &mut self.sequence {
            record.sequence.get_or_insert(*sequence);
            sequence.number = sequence.number.wrapping_add(1);
        }
        Some(StoredRecord { offset, publish_time: self.time, record })
    }
}

/// Builds a batch either of new records (`push`) or of stored ones (`push_stored`), not of both.
#[derive(Debug, Default)]
pub struct BatchBuilder {
    body: Vec<u8>,
    count: usize,
    base: (Offset, Timestamp),
    next_offset: Offset,
    time: Timestamp,
    may_have: Fields,
}

impl BatchBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { body: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Adds a record that has no offset yet, or refuses it as too large.
    #[inline]
    pub fn push(&mut self, record: &Record<'_>) -> Result<()> {
        if record.size() > limits::RECORD_BYTES {
            return Err(record_too_large(record.size()));
        }
        self.push_copy(record);
        Ok(())
    }

    /// As [`Self::push`], for a record that was accepted before: headers that Esker adds may take it past the limit.
    #[inline(always)]
    pub fn push_copy(&mut self, record: &Record<'_>) {
        record.encode(Step::default(), &mut self.body);
        self.may_have.note(record);
        self.count += 1;
        self.next_offset = self.next_offset.next();
    }

    /// Adds a record that was read from storage. Offsets must rise.
    #[inline(always)]
    pub fn push_stored(&mut self, stored: &StoredRecord<'_>) -> Result<()> {
        if self.count == 0 {
            self.base = (stored.offset, stored.publish_time);
            (self.next_offset, self.time) = self.base;
        }
        let Some(skipped_offsets) = stored.offset.0.checked_sub(self.next_offset.0) else {
            return Err(Error::damaged(format!("offset {} is out of order", stored.offset)));
        };
        let step = Step { skipped_offsets, micros: stored.publish_time.0.wrapping_sub(self.time.0) };
        stored.record.encode(step, &mut self.body);
        self.may_have.note(&stored.record);
        self.count += 1;
        (self.next_offset, self.time) = (stored.offset.next(), stored.publish_time);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn byte_len(&self) -> usize {
        self.body.len()
    }

    pub fn finish(self) -> Batch {
        Batch {
            base_offset: self.base.0,
            base_time: self.base.1,
            end_offset: self.next_offset,
            count: self.count,
            producer: None,
            may_have: self.may_have,
            body: self.body.into(),
        }
    }
}

#[cold]
fn record_too_large(size: usize) -> Error {
    let limit = limits::RECORD_BYTES as u64;
    Error::too_large(format!("the record has {size} bytes, over the limit of {}", format_size(limit)))
        .with("limit_bytes", limit)
}
