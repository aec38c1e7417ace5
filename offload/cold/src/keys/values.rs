//! Reads single pages of a file's `_value` column, without its footer.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use esker_types::{Batch, BatchBuilder, Offset, Record, Result, StoredRecord, envelope};
use futures::TryStreamExt;
use parquet::basic::{Compression, Type as PhysicalType};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::ByteArrayType;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{ColumnDescriptor, ColumnPath, Type};
use serde::{Deserialize, Serialize};

use crate::read::{Fetched, blocks_in, value_pages};
use crate::{ColdObject, ColdReader, ColdRun};

#[derive(Clone, Serialize, Deserialize)]
struct Page {
    rows: Range<u64>,
    bytes: Range<u64>,
}

/// From an offset to its value, in a file of the topic's own.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ValueMap {
    pub object: ColdObject,
    pub offsets: Range<Offset>,
    /// The first offset and row of each stretch of records without a gap.
    stretches: Vec<(Offset, u64)>,
    pages: Vec<Page>,
    checksums: Vec<u32>,
}

impl ValueMap {
    pub(super) async fn of(reader: &ColdReader, run: &ColdRun) -> Result<Self> {
        let index = reader.index(&run.object).await?;
        let mut stretches = vec![(run.offsets.start, 0)];
        if run.has_gaps() {
            let (mut batches, mut next) = (reader.read_envelopes(run.clone(), run.offsets.clone()), stretches[0]);
            while let Some(batch) = batches.try_next().await? {
                for stored in &batch {
                    stretches.extend((stored.offset != next.0).then_some((stored.offset, next.1)));
                    next = (stored.offset.next(), next.1 + 1);
                }
            }
        }
        let pages = value_pages(&index).map(|(rows, bytes)| Page { rows, bytes }).collect();
        let (object, offsets) = (run.object.clone(), run.offsets.clone());
        Ok(Self { object, offsets, stretches, pages, checksums: index.checksums.clone() })
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of_val(&self.stretches[..]) + size_of_val(&self.pages[..]) + size_of_val(&self.checksums[..])
    }

    /// The number of the page that has the record's value, and its place there. `None` for an offset in a gap.
    pub(super) fn locate(&self, offset: Offset) -> Option<(usize, usize)> {
        let after = self.stretches.partition_point(|(first, _)| *first <= offset);
        let (first, first_row) = self.stretches[after.checked_sub(1)?];
        let row = first_row + (offset.0 - first.0);
        if self.stretches.get(after).is_some_and(|(_, next_row)| row >= *next_row) {
            return None;
        }
        let number = self.pages.partition_point(|page| page.rows.end <= row);
        Some((number, row.checked_sub(self.pages.get(number)?.rows.start)? as usize))
    }

    /// The records of `entries`, whose values are at these `places` in one page.
    pub(super) async fn fill(
        &self,
        reader: &ColdReader,
        page: usize,
        entries: Batch,
        places: Vec<usize>,
    ) -> Result<Batch> {
        let Page { rows, bytes } = self.pages[page].clone();
        let blocks = blocks_in(&self.object, &self.checksums, std::slice::from_ref(&bytes));
        let fetched = Fetched::new(&blocks, reader.blocks(&self.object, &blocks).await?);
        let decoding = move || {
            let page = fetched.get_bytes(bytes.start, (bytes.end - bytes.start) as usize)?;
            with_values(page, (rows.end - rows.start) as usize, &entries, &places)
        };
        reader.pool.run(decoding).await?.map_err(|why| reader.bucket.damaged(&self.object.path, why))
    }
}

fn with_values(page: Bytes, rows: usize, entries: &Batch, places: &[usize]) -> Result<Batch, ParquetError> {
    let column = Type::primitive_type_builder(envelope::VALUE, PhysicalType::BYTE_ARRAY).build()?;
    let column = Arc::new(ColumnDescriptor::new(Arc::new(column), 1, 0, ColumnPath::from(envelope::VALUE)));
    let chunk = ColumnChunkMetaData::builder(column.clone())
        .set_compression(Compression::ZSTD(Default::default()))
        .set_total_compressed_size(page.len() as i64)
        .build()?;
    let pages = SerializedPageReader::new(Arc::new(page), &chunk, rows, None)?;
    let mut reader = ColumnReaderImpl::<ByteArrayType>::new(column, Box::new(pages));
    let (mut records, mut next) = (BatchBuilder::default(), 0);
    for (entry, &place) in entries.iter().zip(places) {
        let (mut levels, mut values) = (Vec::new(), Vec::new());
        reader.skip_records(place - next)?;
        if reader.read_records(1, Some(&mut levels), None, &mut values)?.0 != 1 {
            return Err(ParquetError::EOF("a page has fewer values than the key index lists".into()));
        }
        next = place + 1;
        let record = Record { value: values.first().map(|value| value.data()), ..entry.record };
        records.push_stored(&StoredRecord { record, ..entry }).map_err(|error| ParquetError::External(error.into()))?;
    }
    Ok(records.finish())
}
