//! Streamed answers: cuts them into whole records, and tells a complete stream from a broken one.

use std::collections::VecDeque;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::Int32Type;
use arrow::ipc::reader::StreamDecoder;
use bytes::{Bytes, BytesMut};
use esker_types::{Batch, Error, Offset, Result, envelope, limits};
use serde::Deserialize;

use crate::wire::{STREAM_FAILURE_BYTES, media, stream_failure};

/// The latest chunks of a stream, where a failed one names its cause.
#[derive(Default)]
pub(crate) struct Tail {
    chunks: VecDeque<Bytes>,
    bytes: usize,
}

impl Tail {
    /// Returns the chunks that are now too far from the end to hold the cause.
    pub fn push(&mut self, chunk: Bytes) -> Vec<Bytes> {
        self.bytes += chunk.len();
        self.chunks.push_back(chunk);
        let mut passed = Vec::new();
        while let Some(front) = self.chunks.pop_front_if(|front| self.bytes - front.len() >= STREAM_FAILURE_BYTES) {
            self.bytes -= front.len();
            passed.push(front);
        }
        passed
    }

    pub fn failure(&mut self) -> Option<Error> {
        stream_failure(&self.chunks.make_contiguous().concat())
    }

    pub fn into_chunks(self) -> VecDeque<Bytes> {
        self.chunks
    }
}

/// Whole records, and where the read goes on after them.
pub(crate) struct Piece<T> {
    pub records: T,
    pub count: u64,
    /// For each partition among them, in the order of their last records; `None` on a plain topic.
    pub next: Vec<(Option<u32>, Offset)>,
}

pub(crate) trait Decoder: Default + Send + 'static {
    type Records: Send + 'static;
    const MEDIA_TYPE: &'static str;

    /// Takes bytes from `chunk` until it has a piece or they run out.
    fn decode(&mut self, chunk: &mut Bytes) -> Result<Option<Piece<Self::Records>>>;

    /// Whether a stream may end here.
    fn is_complete(&mut self) -> bool;
}

#[derive(Default)]
pub(crate) struct ArrowDecoder(StreamDecoder);

impl ArrowDecoder {
    /// Takes bytes from `chunk` up to the end of a message, and gives its rows if it has any.
    pub fn columns(&mut self, chunk: &mut Bytes) -> Result<Option<RecordBatch>> {
        let mut buffer = Buffer::from(chunk.clone());
        let columns = self.0.decode(&mut buffer).map_err(|error| Error::internal(error.to_string()))?;
        *chunk = chunk.slice(chunk.len() - buffer.len()..);
        Ok(columns.filter(|columns| columns.num_rows() > 0))
    }
}

impl Decoder for ArrowDecoder {
    type Records = (Option<u32>, Batch);
    const MEDIA_TYPE: &'static str = media::ARROW;

    fn decode(&mut self, chunk: &mut Bytes) -> Result<Option<Piece<Self::Records>>> {
        let Some(mut columns) = self.columns(chunk)? else { return Ok(None) };
        let partition = take_partition(&mut columns);
        let batch = envelope::stored_from_arrow(&columns)?;
        let (count, next) = (batch.len() as u64, vec![(partition, batch.end_offset())]);
        Ok(Some(Piece { records: (partition, batch), count, next }))
    }

    fn is_complete(&mut self) -> bool {
        // `finish` is content between any two messages. Only after the end marker is one more byte refused.
        self.0.finish().is_ok() && self.0.decode(&mut Buffer::from([0xffu8])).is_err()
    }
}

/// The rows of one message are all of one partition.
pub(crate) fn take_partition(columns: &mut RecordBatch) -> Option<u32> {
    let column = columns.remove_column(columns.schema().index_of(envelope::PARTITION).ok()?);
    column.as_primitive_opt::<Int32Type>()?.iter().next()?.map(|partition| partition as u32)
}

#[derive(Deserialize)]
struct Placed {
    offset: Offset,
    partition: Option<u32>,
}

/// Where each stretch of one partition ends.
fn partition_ends(lines: &[u8]) -> Result<Vec<(Option<u32>, Offset)>> {
    let mut ends = Vec::new();
    for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let Placed { offset, partition } =
            serde_json::from_slice(line).map_err(|error| Error::internal(error.to_string()))?;
        ends.pop_if(|(earlier, _)| *earlier == partition);
        ends.push((partition, offset.next()));
    }
    Ok(ends)
}

#[derive(Default)]
pub(crate) struct LineDecoder {
    partial: BytesMut,
}

impl Decoder for LineDecoder {
    type Records = Bytes;
    const MEDIA_TYPE: &'static str = media::NDJSON;

    fn decode(&mut self, chunk: &mut Bytes) -> Result<Option<Piece<Bytes>>> {
        let Some(last_break) = memchr::memrchr(b'\n', chunk) else {
            self.partial.extend_from_slice(&std::mem::take(chunk));
            let plausible = self.partial.len() <= 2 * limits::REQUEST_BYTES;
            return if plausible { Ok(None) } else { Err(Error::internal("a line has no end")) };
        };
        self.partial.extend_from_slice(&chunk.split_to(last_break + 1));
        let mut lines = self.partial.split().freeze();
        // The last line may be a failure's cause, or blank; neither is a record.
        loop {
            lines.truncate(lines.trim_ascii_end().len() + 1);
            let start = memchr::memrchr(b'\n', &lines[..lines.len() - 1]).map_or(0, |at| at + 1);
            let last = &lines[start..];
            match serde_json::from_slice::<Placed>(last) {
                Ok(Placed { offset, partition }) => {
                    let next = if partition.is_some() { partition_ends(&lines)? } else { vec![(None, offset.next())] };
                    let count = memchr::memchr_iter(b'\n', &lines).count() as u64;
                    return Ok(Some(Piece { records: lines, count, next }));
                }
                Err(_) if last.trim_ascii().is_empty() => return Ok(None),
                Err(error) if start == 0 => return Err(Error::internal(error.to_string())),
                // Hand on the records before it, and meet it again on the next call.
                Err(_) => *chunk = [&lines.split_off(start), &chunk[..]].concat().into(),
            }
        }
    }

    fn is_complete(&mut self) -> bool {
        self.partial.is_empty()
    }
}
