//! Pages of values as their file has them, for a reader that only passes them on and so need not decompress them.

use std::error::Error;
use std::sync::Arc;

use bytes::Bytes;
use esker_types::{Batch, envelope, varint};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::serialized_reader::SerializedPageReader;

use super::plan::{Step, locations};
use super::{Fetched, FileIndex};

/// Records with these are passed on or not one by one, or in groups that a page knows nothing of.
const SINGLED_OUT: [&str; 2] = [envelope::ORIGIN_CLUSTER, envelope::PROTOCOL];

/// One zstd frame. [`PageValues`] reads what it holds.
pub struct ValuePage {
    pub frame: Bytes,
    pub plain_bytes: usize,
}

/// Records in offset order. With a page, that has their values and they have none.
pub struct Piece {
    pub records: Batch,
    pub page: Option<ValuePage>,
}

impl Piece {
    /// About the size of the records with their values.
    pub fn byte_len(&self) -> usize {
        self.records.byte_len() + self.page.as_ref().map_or(0, |page| page.plain_bytes)
    }
}

impl From<Batch> for Piece {
    fn from(records: Batch) -> Self {
        Self { records, page: None }
    }
}

/// Each with its number of rows.
type CountedPages = Vec<(usize, ValuePage)>;

/// `None` unless the step is made of whole pages that can be passed on.
pub fn pages_of(index: &FileIndex, step: &Step, fetched: &Fetched) -> Result<Option<CountedPages>, Box<dyn Error>> {
    let chunks = index.parquet().row_group(step.group).columns();
    let is_singled_out = |leaf: &usize| SINGLED_OUT.contains(&chunks[*leaf].column_descr().name());
    let (rows, bytes): (Vec<_>, Vec<_>) = locations(index, step.group, index.value_leaf)
        .filter(|(rows, _)| step.rows.start <= rows.start && rows.end <= step.rows.end)
        .map(|(rows, bytes)| ((rows.end - rows.start) as usize, bytes))
        .unzip();
    let (chunk, all_rows) = (&chunks[index.value_leaf], rows.iter().sum::<usize>());
    if all_rows as u64 != step.rows.end - step.rows.start
        || step.leaves.iter().any(is_singled_out)
        || !step.leaves.contains(&index.value_leaf)
        || !matches!(chunk.compression(), Compression::ZSTD(_))
    {
        return Ok(None);
    }
    // Told that the chunk begins here and is not compressed, the crate takes off only each page's header.
    let as_it_lies = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED);
    let as_it_lies = as_it_lies.set_dictionary_page_offset(None).set_data_page_offset(bytes[0].start as i64).build()?;
    let places = bytes.iter().map(|bytes| PageLocation {
        offset: bytes.start as i64,
        compressed_page_size: (bytes.end - bytes.start) as i32,
        first_row_index: 0,
    });
    let reader = SerializedPageReader::new(Arc::new(fetched.clone()), &as_it_lies, all_rows, Some(places.collect()))?;
    let usable = |(page, rows)| match page {
        Page::DataPage { buf, encoding: Encoding::PLAIN, def_level_encoding: Encoding::RLE, .. } => {
            let plain_bytes = zstd::zstd_safe::get_frame_content_size(&buf).ok()?? as usize;
            Some((rows, ValuePage { frame: buf, plain_bytes }))
        }
        _ => None,
    };
    Ok(reader.collect::<Result<Vec<_>, _>>()?.into_iter().zip(rows).map(usable).collect())
}

/// Reads a decompressed page, whatever its source: Parquet's first kind of data page, of optional plain bytes.
#[derive(Default)]
pub struct PageValues<'a> {
    /// Runs that say which rows have a value.
    levels: &'a [u8],
    run: Run<'a>,
    /// Rows of `run` that have been read.
    taken: u64,
    values: &'a [u8],
}

enum Run<'a> {
    Same { rows: u64, has_value: bool },
    Bits(&'a [u8]),
}

impl Default for Run<'_> {
    fn default() -> Self {
        Self::Bits(&[])
    }
}

#[inline]
fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = input.split_first_chunk()?;
    let sized;
    (sized, *input) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some(sized)
}

impl<'a> PageValues<'a> {
    pub fn of(mut page: &'a [u8]) -> Option<Self> {
        Some(Self { levels: take_sized(&mut page)?, values: page, ..Self::default() })
    }

    /// Whether every value has been read. The levels may be padded, so they do not say how many rows there are.
    pub fn is_spent(&self) -> bool {
        self.values.is_empty()
    }

    fn next_run(&mut self) -> Option<Run<'a>> {
        let header = varint::take(&mut self.levels)?;
        Some(match header & 1 {
            0 => Run::Same { rows: header >> 1, has_value: *self.levels.split_off_first()? != 0 },
            _ => Run::Bits(self.levels.split_off(..usize::try_from(header >> 1).ok()?)?),
        })
    }
}

/// Ends where the page is cut short.
impl<'a> Iterator for PageValues<'a> {
    type Item = Option<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let has_value = match self.run {
                Run::Same { rows, has_value } => (self.taken < rows).then_some(has_value),
                Run::Bits(bits) => bits.get(self.taken as usize / 8).map(|byte| byte >> (self.taken % 8) & 1 == 1),
            };
            if let Some(has_value) = has_value {
                self.taken += 1;
                return if has_value { take_sized(&mut self.values).map(Some) } else { Some(None) };
            }
            (self.run, self.taken) = (self.next_run()?, 0);
        }
    }
}
