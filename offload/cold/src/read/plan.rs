//! Works out from a file's indexes which rows, columns and bytes a read needs. No I/O.

use std::ops::Range;

use esker_types::Offset;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;

use super::FileIndex;
use crate::ColdRun;

/// Memory that a decoded row takes beside its own bytes.
const ROW_OVERHEAD: u64 = 48;

#[derive(Clone, Copy)]
pub enum Column {
    Offset,
    PublishTime,
    Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Records,
    /// Records, with their values left in their pages where that can be done.
    Pages,
    /// All but the values.
    Envelopes,
}

/// The part of one page that lies in the rows asked for. Rows count from the start of the file.
pub struct Page {
    pub group: usize,
    pub rows: Range<u64>,
    /// Bounds for the whole page, or the widest if it has none.
    pub min: i64,
    pub max: i64,
    /// Of variable-length values, before compression.
    pub bytes_per_row: u64,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// For each page of a column in a row group: its rows in the file, and its bytes.
pub fn locations(index: &FileIndex, group: usize, leaf: usize) -> impl Iterator<Item = (Range<u64>, Range<u64>)> {
    let pages = index.parquet().page_index().and_then(|pages| pages.page_locations(group, leaf));
    let pages = pages.map_or(&[][..], Vec::as_slice);
    let (start, end) = (index.group_starts[group], index.group_starts[group + 1]);
    pages.iter().enumerate().map(move |(number, page)| {
        let page_end = pages.get(number + 1).map_or(end, |next| start + next.first_row_index as u64);
        let bytes = page.offset as u64..page.offset as u64 + page.compressed_page_size as u64;
        (start + page.first_row_index as u64..page_end, bytes)
    })
}

/// The rows and the bytes of every page of values.
pub fn value_pages(index: &FileIndex) -> impl Iterator<Item = (Range<u64>, Range<u64>)> {
    (0..index.parquet().num_row_groups()).flat_map(|group| locations(index, group, index.value_leaf))
}

/// The row groups that hold the run, each with offsets that span its part of it. They do not overlap.
pub fn group_offsets(index: &FileIndex, run: &ColdRun) -> impl Iterator<Item = (usize, Range<Offset>)> {
    // A run with gaps has its file to itself, so the bounds of its pages are its own.
    let offset_of = move |row: u64| match pages(index, Column::Offset, row..run.rows.end).next() {
        None => run.offsets.end,
        Some(page) if run.has_gaps() => Offset(page.min.max(0) as u64),
        Some(_) => run.offsets.start.plus(row - run.rows.start),
    };
    let groups = index.group_starts.windows(2).map(|ends| overlap(&(ends[0]..ends[1]), &run.rows)).enumerate();
    groups
        .filter(|(_, rows)| !rows.is_empty())
        .map(move |(group, rows)| (group, offset_of(rows.start)..offset_of(rows.end)))
}

/// The pages of `column` that hold any of `rows`, in order.
pub fn pages(index: &FileIndex, column: Column, rows: Range<u64>) -> impl Iterator<Item = Page> {
    let leaf = match column {
        Column::Offset => index.offset_leaf,
        Column::PublishTime => index.time_leaf,
        Column::Value => index.value_leaf,
    };
    let first = index.group_starts.partition_point(|&start| start <= rows.start).saturating_sub(1);
    let end = index.group_starts.partition_point(|&start| start < rows.end).min(index.parquet().num_row_groups());
    (first..end).flat_map(move |group| {
        let (rows, indexes) = (rows.clone(), index.parquet().page_index());
        let bounds = match indexes.and_then(|indexes| indexes.column_index(group, leaf)) {
            Some(ColumnIndexMetaData::INT64(bounds)) => Some(bounds),
            _ => None,
        };
        let sizes = indexes.and_then(|indexes| indexes.offset_index(group, leaf)?.unencoded_byte_array_data_bytes());
        let average = bytes_per_row(index, group, leaf);
        locations(index, group, leaf).enumerate().filter_map(move |(number, (whole, _))| {
            let rows = Some(overlap(&whole, &rows)).filter(|rows| !rows.is_empty())?;
            let size = sizes.and_then(|sizes| sizes.get(number));
            Some(Page {
                group,
                rows,
                min: bounds.and_then(|bounds| bounds.min_values().get(number).copied()).unwrap_or(i64::MIN),
                max: bounds.and_then(|bounds| bounds.max_values().get(number).copied()).unwrap_or(i64::MAX),
                bytes_per_row: size.map_or(average, |&size| size as u64 / (whole.end - whole.start)),
            })
        })
    })
}

fn bytes_per_row(index: &FileIndex, group: usize, leaf: usize) -> u64 {
    let group = index.parquet().row_group(group);
    let chunk = group.column(leaf);
    let bytes = chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size());
    (bytes / group.num_rows().max(1)) as u64
}

/// Rows that hold all of the run's records in `offsets`: exactly those, unless the run has gaps.
pub fn rows_of(index: &FileIndex, run: &ColdRun, offsets: &Range<Offset>) -> Range<u64> {
    let (from, to) = (offsets.start.max(run.offsets.start).0, offsets.end.min(run.offsets.end).0);
    // Every row takes up at least one offset.
    let start = run.rows.end.saturating_sub(run.offsets.end.0.saturating_sub(from));
    let end = run.rows.start.saturating_add(to.saturating_sub(run.offsets.start.0));
    // In a shared file a page's bounds cover other topics too, which only makes them looser.
    pages(index, Column::Offset, overlap(&run.rows, &(start..end)))
        .filter(|page| page.max >= from as i64 && page.min < to as i64)
        .map(|page| page.rows)
        .reduce(|first, last| first.start..last.end)
        .unwrap_or(0..0)
}

/// Consecutive rows of one row group that are fetched and decoded together.
#[derive(Clone)]
pub struct Step {
    pub group: usize,
    pub rows: Range<u64>,
    pub leaves: Vec<usize>,
    /// An estimate of the decoded size.
    pub bytes: u64,
    pub keeps_pages: bool,
}

fn is_all_null(chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().and_then(|statistics| statistics.null_count_opt()) == Some(chunk.num_values() as u64)
}

impl Step {
    /// The first of `rows` that come to about `target` bytes. Ends with a page of values where it can, so
    /// that none is decompressed twice.
    pub fn first_of(index: &FileIndex, rows: Range<u64>, target: u64, wanted: Wanted) -> Option<Self> {
        let mut pages = pages(index, Column::Value, rows.clone()).peekable();
        let group = pages.peek()?.group;
        let chunks = index.parquet().row_group(group).columns();
        let mut leaves: Vec<_> = index.envelope.iter().copied().filter(|&leaf| !is_all_null(&chunks[leaf])).collect();
        leaves.retain(|&leaf| wanted != Wanted::Envelopes || leaf != index.value_leaf);
        let others = leaves.iter().filter(|&&leaf| leaf != index.value_leaf);
        let beside_value = ROW_OVERHEAD + others.map(|&leaf| bytes_per_row(index, group, leaf)).sum::<u64>();

        let mut step =
            Self { group, rows: rows.start..rows.start, leaves, bytes: 0, keeps_pages: wanted == Wanted::Pages };
        for page in pages.take_while(|page| page.group == group) {
            let taken = (page.rows.end - page.rows.start).min(target.div_ceil(beside_value));
            step.rows.end += taken;
            step.bytes += taken * (beside_value + if wanted == Wanted::Envelopes { 0 } else { page.bytes_per_row });
            if step.bytes >= target {
                break;
            }
        }
        Some(step)
    }

    /// The offsets and publish times of a page's rows.
    pub fn of_times(index: &FileIndex, page: &Page) -> Self {
        let (rows, leaves) = (page.rows.clone(), vec![index.offset_leaf, index.time_leaf]);
        Self { group: page.group, bytes: (rows.end - rows.start) * ROW_OVERHEAD, rows, leaves, keeps_pages: false }
    }

    pub fn byte_ranges(&self, index: &FileIndex) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for &leaf in &self.leaves {
            let (chunk_start, _) = index.parquet().row_group(self.group).column(leaf).byte_range();
            let mut pages = locations(index, self.group, leaf).peekable();
            // Whatever precedes the first page is the dictionary.
            ranges.extend(pages.peek().map(|(_, first)| chunk_start..first.start));
            ranges.extend(pages.filter(|(rows, _)| !overlap(rows, &self.rows).is_empty()).map(|(_, bytes)| bytes));
        }
        ranges
    }
}
