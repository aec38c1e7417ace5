//! Decides what a scan must read, and cuts it into pieces for the threads.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use esker_cold::query::TablePart;
use esker_cold::{ColdRun, FileKind};
use esker_types::{Offset, Result, Timestamp, envelope, limits};

use super::layout::{partition_column, partition_of};
use super::predicate::{Bounds, Predicate, Stretches};
use super::{BATCH_ROWS, PARTITION, Scan};

/// Publish times from 1970 to 2255, which can be cast to nanoseconds as comparisons may do.
const TIMES: Range<i64> = 0..9_000_000_000_000_000;

/// A file is split between threads only if each gets about this much.
const SHARE_BYTES: u64 = limits::MIB as u64;

#[derive(Clone)]
pub(super) struct Piece {
    /// An index into the table's parts.
    pub part: usize,
    pub rows: Rows,
    pub estimated_rows: u64,
}

#[derive(Clone)]
pub(super) enum Rows {
    /// One of `shares` consecutive sets of the row groups of a typed run, which is given by its index.
    Columns {
        run: usize,
        share: usize,
        shares: usize,
    },
    Records(Range<Offset>),
}

/// The pieces in offset order, part after part.
pub(super) async fn cut(scan: &Scan) -> Result<Vec<Piece>> {
    let times = scan.predicate.as_ref().map_or(TIMES, |predicate| predicate.narrow(envelope::PUBLISH_TIME, TIMES));
    let mut pieces = Vec::new();
    for (index, part) in scan.table.parts.iter().enumerate() {
        let mut cutter = Cutter { scan, part, index, times: times.clone(), published: None, pieces: &mut pieces };
        cutter.cut().await?;
    }
    Ok(pieces)
}

struct Cutter<'a> {
    scan: &'a Scan,
    part: &'a TablePart,
    index: usize,
    /// The publish times that may pass, and once they are needed, the offsets that have them.
    times: Range<i64>,
    published: Option<Range<Offset>>,
    pieces: &'a mut Vec<Piece>,
}

impl Cutter<'_> {
    async fn cut(&mut self) -> Result<()> {
        let (part, predicate) = (self.part, self.scan.predicate.as_ref());
        if predicate.is_some_and(|predicate| !predicate.may_pass(&of_partition(part, 1))[0]) {
            return Ok(());
        }
        let wanted = predicate.map(|predicate| predicate.may_pass(&of_runs(part)));
        let has_columns = self.scan.layout.typed().all(|field| part.columns.tracks(field.key()));
        let mut records = Offset(0)..Offset(0);
        for (index, run) in part.cold.iter().enumerate() {
            if wanted.as_ref().is_some_and(|wanted| !wanted[index]) {
                continue;
            }
            if run.kind == FileKind::Typed && has_columns {
                self.add_records(std::mem::take(&mut records)).await?;
                self.add_columns(index, run);
            } else {
                self.extend(&mut records, &run.offsets).await?;
            }
        }
        self.extend(&mut records, &part.hot).await?;
        self.add_records(records).await
    }

    /// One cursor serves neighbouring ranges.
    async fn extend(&mut self, records: &mut Range<Offset>, next: &Range<Offset>) -> Result<()> {
        if records.end == next.start {
            records.end = next.end;
            return Ok(());
        }
        self.add_records(std::mem::replace(records, next.clone())).await
    }

    fn add_columns(&mut self, index: usize, run: &ColdRun) {
        let shares = self.shares(run.stored_bytes / SHARE_BYTES);
        let estimated_rows = run.rows.end.saturating_sub(run.rows.start) / shares as u64;
        let piece =
            |share| Piece { part: self.index, rows: Rows::Columns { run: index, share, shares }, estimated_rows };
        self.pieces.extend((0..shares).map(piece));
    }

    async fn add_records(&mut self, mut offsets: Range<Offset>) -> Result<()> {
        if let Some(predicate) = &self.scan.predicate {
            offsets = narrowed(predicate, &offsets);
        }
        if !offsets.is_empty() {
            let published = self.published().await?;
            offsets = offsets.start.max(published.start)..offsets.end.min(published.end);
        }
        let count = offsets.end.0.saturating_sub(offsets.start.0);
        let share = count.div_ceil(self.shares(count / BATCH_ROWS as u64) as u64);
        while !offsets.is_empty() {
            let end = offsets.start.plus(share).min(offsets.end);
            self.pieces.push(Piece {
                part: self.index,
                rows: Rows::Records(offsets.start..end),
                estimated_rows: share,
            });
            offsets.start = end;
        }
        Ok(())
    }

    fn shares(&self, worthwhile: u64) -> usize {
        let threads = if self.scan.limit.is_some() { 1 } else { self.scan.table.resources.threads };
        worthwhile.clamp(1, threads as u64) as usize
    }

    async fn published(&mut self) -> Result<Range<Offset>> {
        if let Some(known) = &self.published {
            return Ok(known.clone());
        }
        let mut offsets = Offset(0)..Offset(u64::MAX);
        if self.times.start > TIMES.start {
            offsets.start = self.part.records.offset_at(Timestamp(self.times.start)).await?;
        }
        if self.times.end < TIMES.end {
            offsets.end = self.part.records.offset_at(Timestamp(self.times.end)).await?;
        }
        Ok(self.published.insert(offsets).clone())
    }
}

fn narrowed(predicate: &Predicate, offsets: &Range<Offset>) -> Range<Offset> {
    let left = predicate.narrow(envelope::OFFSET, offsets.start.0 as i64..offsets.end.0 as i64);
    Offset(left.start as u64)..Offset(left.end as u64)
}

fn of_partition(part: &TablePart, count: usize) -> Stretches {
    let partition = Some(partition_column(partition_of(part), count));
    Stretches::new(count, None).with(PARTITION, Bounds { min: partition.clone(), max: partition, nulls: None })
}

fn of_runs(part: &TablePart) -> Stretches {
    let offsets = |of: fn(&ColdRun) -> u64| {
        Some(Arc::new(Int64Array::from_iter_values(part.cold.iter().map(|run| of(run) as i64))) as ArrayRef)
    };
    let times = |of: fn(&ColdRun) -> Timestamp| {
        let times = TimestampMicrosecondArray::from_iter_values(part.cold.iter().map(|run| of(run).0));
        Some(Arc::new(times.with_data_type(envelope::timestamp_type())) as ArrayRef)
    };
    let (first, last) = (offsets(|run| run.offsets.start.0), offsets(|run| run.offsets.end.0.saturating_sub(1)));
    let (earliest, latest) = (times(|run| run.first_publish_time), times(|run| run.last_publish_time));
    of_partition(part, part.cold.len())
        .with(envelope::OFFSET, Bounds { min: first, max: last, nulls: None })
        .with(envelope::PUBLISH_TIME, Bounds { min: earliest, max: latest, nulls: None })
}
