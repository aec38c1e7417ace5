//! Records in, checksummed blocks of a Parquet file out. No I/O.

use std::fmt::Display;
use std::io;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef};
use bytes::Bytes;
use esker_types::limits::MIB;
use esker_types::{Batch, Error, Result, envelope};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;

use crate::FileKind;
use crate::format::{self, BLOCK_BYTES};

/// A row group is held in memory until it is complete.
const ROW_GROUP_ENCODED_BYTES: usize = 8 * MIB;
/// Bounds what a reader must hold for one row group, however well it compresses.
const ROW_GROUP_RECORD_BYTES: usize = 32 * MIB;

pub struct Encoder {
    writer: ArrowWriter<Blocks>,
    envelope: SchemaRef,
    schema: SchemaRef,
    group_record_bytes: usize,
}

/// The rest of a file.
pub struct Ending {
    pub blocks: Vec<Bytes>,
    pub metadata_start: u64,
    pub metadata: Bytes,
}

fn failed(error: impl Display) -> Error {
    Error::internal(format!("records could not be encoded as Parquet: {error}"))
}

impl Encoder {
    pub fn new(kind: FileKind, extra: Vec<FieldRef>) -> Result<Self> {
        let schema = format::file_schema(extra);
        let options =
            ArrowWriterOptions::new().with_properties(format::properties(kind)).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Blocks::default(), schema.clone(), options).map_err(failed)?;
        Ok(Self { writer, envelope: format::file_schema(Vec::new()), schema, group_record_bytes: 0 })
    }

    /// `extra` has the columns that follow the envelope.
    pub fn push(&mut self, batches: &[Batch], extra: Vec<ArrayRef>) -> Result<()> {
        if self.writer.in_progress_size() >= ROW_GROUP_ENCODED_BYTES
            || self.group_record_bytes >= ROW_GROUP_RECORD_BYTES
        {
            self.writer.flush().map_err(failed)?;
        }
        let groups = self.writer.flushed_row_groups().len();
        let (_, mut columns, _) = envelope::batches_to_arrow(batches, &self.envelope)?.into_parts();
        columns.extend(extra);
        let fresh = self.writer.in_progress_rows() == 0;
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), columns).map_err(failed)?).map_err(failed)?;
        if fresh || self.writer.flushed_row_groups().len() > groups {
            self.group_record_bytes = 0;
        }
        self.group_record_bytes += batches.iter().map(Batch::byte_len).sum::<usize>();
        Ok(())
    }

    /// The file's next bytes, in whole blocks.
    pub fn take_blocks(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.writer.inner_mut().complete)
    }

    pub fn finish(mut self) -> Result<Ending> {
        self.writer.flush().map_err(failed)?;
        self.writer.sync().map_err(failed)?;
        let metadata_start = self.writer.bytes_written() as u64;
        let blocks = self.writer.inner_mut();
        blocks.close_block();
        blocks.in_metadata = true;
        let checksums = format::checksums_entry(&blocks.checksums);
        self.writer.append_key_value_metadata(checksums);
        let Blocks { complete, open, .. } = self.writer.into_inner().map_err(failed)?;
        Ok(Ending { blocks: complete, metadata_start, metadata: open.into() })
    }
}

#[derive(Default)]
struct Blocks {
    complete: Vec<Bytes>,
    checksums: Vec<u32>,
    open: Vec<u8>,
    /// The page indexes and the footer stay in one piece.
    in_metadata: bool,
}

impl Blocks {
    fn close_block(&mut self) {
        if !self.open.is_empty() {
            self.checksums.push(crc32fast::hash(&self.open));
            self.complete.push(std::mem::take(&mut self.open).into());
        }
    }
}

impl io::Write for Blocks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.in_metadata {
            return self.open.write(bytes);
        }
        let room = BLOCK_BYTES - self.open.len();
        let taken = bytes.len().min(room);
        self.open.reserve_exact(room);
        self.open.extend_from_slice(&bytes[..taken]);
        if taken == room {
            self.close_block();
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
