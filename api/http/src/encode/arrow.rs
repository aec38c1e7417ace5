//! Columns as an Arrow IPC stream, without copying the large buffers.

use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamEncoder;
use bytes::Bytes;
use esker_types::envelope::read_schema;
use esker_types::{Batch, Error, Result, envelope, limits};

/// Begins every message of a stream.
pub(crate) const CONTINUATION: [u8; 4] = [0xff; 4];

/// A smaller buffer is cheaper to copy than to send as a chunk of its own.
const SHARED_BYTES: usize = 16 * limits::KIB;

pub(crate) struct ArrowWriter(StreamEncoder);

impl ArrowWriter {
    pub fn new(schema: &SchemaRef) -> Result<Self> {
        StreamEncoder::try_new(schema).map(Self).map_err(unencodable)
    }

    /// The first call also gives the schema.
    pub fn write(&mut self, columns: &RecordBatch) -> Result<Vec<Bytes>> {
        self.0.encode(columns).map(chunks).map_err(unencodable)
    }

    pub fn finish(self) -> Result<Vec<Bytes>> {
        self.0.finish().map(chunks).map_err(unencodable)
    }
}

/// The columns of a read: [`read_schema`] and, on a partitioned topic, the partition.
pub(crate) fn record_columns(batch: &Batch, partition: Option<u32>) -> Result<RecordBatch> {
    let columns = envelope::to_arrow(batch, &read_schema())?;
    let Some(partition) = partition else { return Ok(columns) };
    let (schema, mut arrays, rows) = columns.into_parts();
    let field = Arc::new(Field::new(envelope::PARTITION, DataType::Int32, false));
    let fields: Vec<_> = schema.fields().iter().cloned().chain([field]).collect();
    arrays.push(Arc::new(Int32Array::from_value(partition as i32, rows)));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).map_err(unencodable)
}

pub(super) fn unencodable(error: ArrowError) -> Error {
    Error::internal(format!("the answer cannot be given as Arrow: {error}"))
}

fn chunks(buffers: Vec<Buffer>) -> Vec<Bytes> {
    let (mut chunks, mut small) = (Vec::<Bytes>::new(), Vec::new());
    for buffer in buffers {
        if buffer.len() < SHARED_BYTES {
            small.extend_from_slice(&buffer);
        } else {
            chunks.extend([std::mem::take(&mut small).into(), buffer.into()]);
        }
    }
    chunks.push(small.into());
    chunks.retain(|chunk| !chunk.is_empty());
    chunks
}
