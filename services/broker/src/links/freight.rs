//! A stretch's records on their way. They travel as their origin has them, and get their `origin` on arrival.

use bytes::Bytes;
use esker_cold::{PageValues, Piece};
use esker_types::{Batch, BatchBuilder, Error, Offset, Origin, Record, Result, StoredRecord, Timestamp, limits};

use super::wire::{Body, Contents, PageShape, Stretch, malformed};

/// The most that a record grows by on arrival.
pub(super) fn origin_bytes(cluster: &str) -> usize {
    cluster.len() + 24
}

/// The records that began here, from `start` on. Either all pieces have pages, or none has.
pub(super) fn load(pieces: Vec<Piece>, start: Offset, schemas: &[(u32, u32)]) -> (Contents, Body) {
    let there = |version| schemas.iter().find(|(here, _)| u64::from(*here) == version).map(|it| it.1.into());
    // A batch may name its records' producer only once, and has its first offset and time beside them.
    let named = |records: &Batch| records.producer().map_or(0, |it| (it.name.as_str().len() + 12) * records.len());
    let mut plain = Vec::with_capacity(pieces.iter().map(|it| it.records.byte_len() + named(&it.records) + 24).sum());
    let (mut contents, mut pages, mut previous) = (Contents::default(), Vec::new(), (start, Timestamp(0)));
    for Piece { records, page } in pieces {
        for mut stored in records.iter().filter(|it| it.record.origin.is_none()) {
            stored.record.schema_version = stored.record.schema_version.and_then(there);
            stored.encode_after(previous, &mut plain);
            previous = (stored.offset.next(), stored.publish_time);
            contents.records += 1;
        }
        if let Some(page) = page {
            contents.pages.push(PageShape { records: records.len() as u32, bytes: page.plain_bytes as u32 });
            pages.push(page);
        }
    }
    (contents, Body { plain: plain.into(), pages })
}

struct Unloading<'a> {
    cluster: &'a str,
    stretch: &'a Stretch,
    rest: &'a [u8],
    previous: (Offset, Timestamp),
    arrived: BatchBuilder,
}

impl Unloading<'_> {
    /// `paged` is its value, if a page has that.
    #[inline(always)]
    fn take_record(&mut self, paged: Option<&[u8]>) -> Result<()> {
        let stored = StoredRecord::decode_after(self.previous, &mut self.rest);
        let StoredRecord { offset, publish_time, record } = stored.ok_or_else(|| misfit("a record is cut short"))?;
        let origin = Some(Origin { cluster: self.cluster, offset, publish_time });
        let arrived = Record { value: paged.or(record.value), origin, ..record };
        // Dead letters' headers may take a record past the usual limit.
        if !(self.previous.0..self.stretch.offsets.end).contains(&offset)
            || record.origin.is_some()
            || record.expected_version.is_some()
            || arrived.size() > limits::RECORD_BYTES + limits::MIB
        {
            return Err(misfit("a record does not fit its stretch"));
        }
        for time in [record.event_time, record.deliver_at, Some(publish_time)].into_iter().flatten() {
            Timestamp::from_micros(time.0).map_err(malformed)?;
        }
        self.arrived.push_copy(&arrived);
        self.previous = (offset.next(), publish_time);
        Ok(())
    }

    fn take_page(&mut self, page: &[u8], records: u32) -> Result<()> {
        let cut_short = || misfit("a page is cut short");
        let mut values = PageValues::of(page).ok_or_else(cut_short)?;
        (0..records).try_for_each(|_| self.take_record(values.next().ok_or_else(cut_short)?))?;
        if values.is_spent() { Ok(()) } else { Err(misfit("a page has more values than records")) }
    }
}

#[cold]
fn misfit(why: &str) -> Error {
    malformed(why)
}

/// The records as they are to be stored, if they are what `cluster` may have made of the stretch.
pub(super) fn unload(body: &Bytes, contents: &Contents, cluster: &str, stretch: &Stretch) -> Result<Batch> {
    let total = |part: fn(&PageShape) -> u32| contents.pages.iter().map(|page| part(page) as usize).sum::<usize>();
    let (records, paged_records) = (contents.records as usize, total(|page| page.records));
    if stretch.has_key_versions && records > limits::VERSIONED_APPEND_RECORDS + limits::PULSAR_BATCH_MESSAGES {
        return Err(misfit("a stretch has too many records"));
    }
    let pages_at = body.len().checked_sub(total(|page| page.bytes)).filter(|_| [0, records].contains(&paged_records));
    let (rest, mut pages) = body.split_at(pages_at.ok_or_else(|| misfit("a stretch's pages do not fit it"))?);
    let arrived = BatchBuilder::with_capacity(contents.stored_bytes(body.len(), cluster));
    let mut unloading = Unloading { cluster, stretch, rest, previous: (stretch.offsets.start, Timestamp(0)), arrived };
    for shape in &contents.pages {
        unloading.take_page(pages.split_off(..shape.bytes as usize).unwrap_or_default(), shape.records)?;
    }
    (paged_records..records).try_for_each(|_| unloading.take_record(None))?;
    if !unloading.rest.is_empty() {
        return Err(misfit("a stretch has more records than it says"));
    }
    Ok(unloading.arrived.finish())
}
