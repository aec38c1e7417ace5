//! A file's parsed footer and page indexes, and the blocks in which its bytes lie.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use bytes::{Buf, Bytes};
use esker_types::envelope;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::cache::Block;
use crate::ColdObject;
use crate::format::{self, BLOCK_BYTES};

pub struct FileIndex {
    pub object: ColdObject,
    /// Set up for decoding records.
    pub arrow: ArrowReaderMetadata,
    /// The first row of each row group, and then the number of rows.
    pub group_starts: Vec<u64>,
    /// The envelope's columns, as Parquet numbers them: its leaves.
    pub envelope: Vec<usize>,
    pub offset_leaf: usize,
    pub time_leaf: usize,
    pub value_leaf: usize,
    pub checksums: Vec<u32>,
}

impl FileIndex {
    /// `metadata` is the file from `object.metadata_start` on, already checked. An error says what is wrong.
    pub fn parse(object: ColdObject, metadata: Bytes) -> Result<Self, String> {
        let mut parser = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
        let parquet = parser.try_parse_sized(&metadata, object.bytes).and_then(|()| parser.finish());
        let parquet = Arc::new(parquet.map_err(|error| error.to_string())?);
        let checksums = format::checksums(parquet.file_metadata())?;
        if checksums.len() as u64 != object.metadata_start.div_ceil(BLOCK_BYTES as u64) {
            return Err("its checksums do not cover it".into());
        }

        let (names, leaves) = (envelope::full_schema(), parquet.file_metadata().schema_descr().columns());
        let name_of = |leaf: usize| leaves[leaf].path().parts().first().map_or("", String::as_str);
        let envelope: Vec<_> = (0..leaves.len()).filter(|&leaf| names.index_of(name_of(leaf)).is_ok()).collect();
        let leaf =
            |name| envelope.iter().copied().find(|&leaf| name_of(leaf) == name).ok_or(format!("it has no {name}"));
        let (offset_leaf, time_leaf) = (leaf(envelope::OFFSET)?, leaf(envelope::PUBLISH_TIME)?);
        let value_leaf = leaf(envelope::VALUE)?;

        let mut group_starts = vec![0];
        for (group, described) in parquet.row_groups().iter().enumerate() {
            let pages = parquet.page_index_for_row_group(group);
            if envelope.iter().any(|&leaf| pages.page_locations(leaf).is_none_or(Vec::is_empty)) {
                return Err("it has no page index".into());
            }
            group_starts.push(group_starts[group] + described.num_rows() as u64);
        }
        let arrow = with_value_views(parquet).map_err(|error| error.to_string())?;
        Ok(Self { object, arrow, group_starts, envelope, offset_leaf, time_leaf, value_leaf, checksums })
    }

    pub fn parquet(&self) -> &Arc<ParquetMetaData> {
        self.arrow.metadata()
    }

    pub fn rows(&self) -> u64 {
        self.group_starts.last().copied().unwrap_or(0)
    }

    pub fn memory_bytes(&self) -> usize {
        const ARROW_BYTES_PER_FIELD: usize = 1024;
        self.parquet().memory_size()
            + size_of_val(&self.checksums[..])
            + ARROW_BYTES_PER_FIELD * self.arrow.schema().fields().len()
    }
}

/// The blocks that `ranges` touch, each once and in file order.
pub fn blocks_in(object: &ColdObject, checksums: &[u32], ranges: &[Range<u64>]) -> Vec<Block> {
    let (size, data_end) = (BLOCK_BYTES as u64, object.metadata_start);
    let in_data = ranges.iter().filter(|range| range.start < range.end.min(data_end));
    let numbers: BTreeSet<_> =
        in_data.flat_map(|range| range.start / size..range.end.min(data_end).div_ceil(size)).collect();
    let block = |n: u64| Block::new(object, n * size..data_end.min((n + 1) * size), checksums[n as usize]);
    let metadata = ranges.iter().any(|range| range.end > data_end).then(|| Block::metadata(object));
    numbers.into_iter().map(block).chain(metadata).collect()
}

/// Values are decoded as views into their page, which saves a copy of each.
fn with_value_views(parquet: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata, ParquetError> {
    let plain = ArrowReaderMetadata::try_new(parquet.clone(), ArrowReaderOptions::new())?;
    let fields = plain.schema().fields().iter().map(|field| match field.name().as_str() {
        envelope::VALUE => Arc::new(Field::clone(field).with_data_type(DataType::BinaryView)),
        _ => field.clone(),
    });
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    ArrowReaderMetadata::try_new(parquet, ArrowReaderOptions::new().with_schema(schema))
}

/// Some blocks of a file, each with its position, in file order.
#[derive(Clone)]
pub struct Fetched(pub(super) Vec<(u64, Bytes)>);

impl Fetched {
    pub fn new(blocks: &[Block], bytes: Vec<Bytes>) -> Self {
        Self(blocks.iter().map(|block| block.range.start).zip(bytes).collect())
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let first = self.0.partition_point(|(position, bytes)| position + bytes.len() as u64 <= start);
        let mut joined = Vec::new();
        for (position, bytes) in &self.0[first..] {
            let Some(skipped) = (start + joined.len() as u64).checked_sub(*position) else { break };
            let (skipped, missing) = (skipped as usize, length - joined.len());
            let taken = missing.min(bytes.len() - skipped);
            if taken == length {
                return Ok(bytes.slice(skipped..skipped + taken));
            }
            joined.reserve_exact(missing.min((self.len() - position) as usize));
            joined.extend_from_slice(&bytes[skipped..skipped + taken]);
            if taken == missing {
                break;
            }
        }
        if joined.len() < length {
            return Err(ParquetError::EOF(format!("{length} bytes at {start} were not fetched")));
        }
        Ok(joined.into())
    }
}
