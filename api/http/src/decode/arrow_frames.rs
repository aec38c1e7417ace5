//! Splits an Arrow IPC stream into its messages, and checks every length that they claim before anything
//! is allocated for it.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow::ipc::reader::{read_dictionary, read_record_batch};
use arrow::ipc::{self, Endianness, Message};
use bytes::Bytes;
use esker_types::{Error, Result, limits};
use flatbuffers::VerifierOptions;

use crate::encode::arrow::CONTINUATION;
use crate::failure::{over_limit, quoted, shortened};

fn malformed(cause: impl Display) -> Error {
    Error::invalid(format!("malformed Arrow stream: {}", shortened(&cause.to_string(), 300)))
}

fn truncated() -> Error {
    malformed("it stops before its end marker; close the writer before sending")
}

struct Frame {
    metadata: Range<usize>,
    body: Range<usize>,
}

pub(super) struct Frames {
    stream: Bytes,
    pub schema: SchemaRef,
    frames: Vec<Frame>,
    /// What the buffers take once they are decompressed.
    pub unpacked_bytes: usize,
}

impl Frames {
    pub fn split(stream: Bytes) -> Result<Self> {
        if stream.starts_with(b"ARROW1") {
            return Err(Error::invalid("the body is an Arrow file: send the Arrow stream format"));
        }
        let no_schema = || malformed("it does not begin with a schema");
        let (first, head) = frame_at(&stream, 0)?.ok_or_else(no_schema)?;
        let schema = checked_schema(head.header_as_schema().ok_or_else(no_schema)?)?;

        let (mut frames, mut end, mut unpacked_bytes) = (Vec::new(), first.body.end, 0usize);
        let mut dictionary_bytes = HashMap::<i64, usize>::new();
        while let Some((frame, message)) = frame_at(&stream, end)? {
            let body = &stream[frame.body.clone()];
            let bytes = if let Some(batch) = message.header_as_record_batch() {
                buffer_bytes(batch, body)?
            } else if let Some(dictionary) = message.header_as_dictionary_batch() {
                let values = dictionary.data().ok_or_else(|| malformed("a dictionary has no values"))?;
                // Each addition to a dictionary makes a new copy of the whole.
                let total = dictionary_bytes.entry(dictionary.id()).or_default();
                *total = buffer_bytes(values, body)?.saturating_add(if dictionary.isDelta() { *total } else { 0 });
                *total
            } else {
                return Err(malformed("a message is neither a record batch nor a dictionary"));
            };
            unpacked_bytes = unpacked_bytes.saturating_add(bytes);
            if unpacked_bytes > limits::REQUEST_BYTES {
                return Err(over_limit("the request, once unpacked,", limits::REQUEST_BYTES));
            }
            if frames.len() == limits::ARROW_MESSAGES {
                let limit = limits::ARROW_MESSAGES;
                return Err(Error::too_large(format!("the stream has over {limit} batches: put more rows in each")));
            }
            end = frame.body.end;
            frames.push(frame);
        }
        if end + 8 != stream.len() {
            return Err(malformed("bytes follow its end marker"));
        }
        Ok(Self { stream, schema, frames, unpacked_bytes })
    }

    /// The columns share the request's bytes, unless those are compressed or misaligned.
    pub fn decode(self) -> Result<Vec<RecordBatch>> {
        // The library asserts some of what it should check, and none of its state outlives this call.
        catch_unwind(AssertUnwindSafe(|| self.decode_frames()))
            .unwrap_or_else(|_| Err(malformed("its buffers do not fit its columns")))
    }

    fn decode_frames(&self) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut dictionaries) = (Vec::new(), HashMap::new());
        for frame in &self.frames {
            let message = message(&self.stream[frame.metadata.clone()])?;
            let (body, version) = (Buffer::from(self.stream.slice(frame.body.clone())), message.version());
            if let Some(batch) = message.header_as_record_batch() {
                let read = read_record_batch(&body, batch, self.schema.clone(), &dictionaries, None, &version);
                batches.push(read.map_err(malformed)?);
            } else if let Some(dictionary) = message.header_as_dictionary_batch() {
                read_dictionary(&body, dictionary, &self.schema, &mut dictionaries, &version).map_err(malformed)?;
            }
        }
        Ok(batches)
    }
}

/// `length` bytes from `start`, if both are sane and the range lies within `bytes`.
fn span(bytes: &[u8], start: impl TryInto<usize>, length: impl TryInto<usize>) -> Option<Range<usize>> {
    let start = start.try_into().ok()?;
    let end = start.checked_add(length.try_into().ok()?)?;
    (end <= bytes.len()).then_some(start..end)
}

/// `None` at the end marker.
fn frame_at(stream: &[u8], start: usize) -> Result<Option<(Frame, Message<'_>)>> {
    let (marker, rest) = stream[start..].split_first_chunk().ok_or_else(truncated)?;
    if *marker != CONTINUATION {
        return Err(malformed(format_args!("no message begins at byte {start}")));
    }
    let length = u32::from_le_bytes(*rest.first_chunk().ok_or_else(truncated)?);
    if length == 0 {
        return Ok(None);
    }
    let metadata = span(stream, start + 8, length).ok_or_else(truncated)?;
    let message = message(&stream[metadata.clone()])?;
    let body = span(stream, metadata.end, message.bodyLength()).ok_or_else(truncated)?;
    Ok(Some((Frame { metadata, body }, message)))
}

fn message(metadata: &[u8]) -> Result<Message<'_>> {
    if metadata.len() > limits::ARROW_METADATA_BYTES {
        return Err(over_limit("the metadata of an Arrow message", limits::ARROW_METADATA_BYTES));
    }
    // Parts of a flatbuffer can be shared, so a small one can describe a vast schema.
    let bounds = VerifierOptions {
        max_depth: 16,
        max_tables: 1024,
        max_apparent_size: 16 * metadata.len(),
        ..Default::default()
    };
    ipc::root_as_message_with_opts(&bounds, metadata).map_err(|_| malformed("a message's metadata cannot be read"))
}

/// Buffers may overlap, so this can be far more than the body's length even without compression.
fn buffer_bytes(batch: ipc::RecordBatch<'_>, body: &[u8]) -> Result<usize> {
    let nodes = batch.nodes().into_iter().flatten().map(|node| (node.length(), node.null_count()));
    for (rows, nulls) in nodes.chain([(batch.length(), 0)]) {
        if !(0..=rows).contains(&nulls) {
            return Err(malformed("a column has an impossible count of rows or nulls"));
        }
        if rows > limits::REQUEST_BYTES as i64 {
            return Err(over_limit("the request, once unpacked,", limits::REQUEST_BYTES));
        }
    }
    batch.buffers().into_iter().flatten().try_fold(0usize, |total, buffer| {
        let range = span(body, buffer.offset(), buffer.length());
        let stored = &body[range.ok_or_else(|| malformed("a buffer lies outside its message"))?];
        // A compressed buffer begins with its full length, or with -1 if it was left as it is.
        let claimed = stored.first_chunk().filter(|_| batch.compression().is_some()).map(|n| i64::from_le_bytes(*n));
        Ok(total.saturating_add(claimed.and_then(|bytes| usize::try_from(bytes).ok()).unwrap_or(stored.len())))
    })
}

fn checked_schema(schema: ipc::Schema<'_>) -> Result<SchemaRef> {
    if schema.endianness() != Endianness::Little {
        return Err(Error::invalid("the Arrow stream is big-endian: send it little-endian"));
    }
    let Schema { fields, metadata } = ipc::convert::try_fb_to_schema(schema).map_err(malformed)?;
    let fields = fields.iter().map(|field| {
        readable_field(field).ok_or_else(|| {
            let found = shortened(&field.data_type().to_string(), 200);
            Error::invalid(format!("the column {} is {found}, which no part of a record can be", quoted(field.name())))
        })
    });
    Ok(Arc::new(Schema::new_with_metadata(fields.collect::<Result<Vec<_>>>()?, metadata)))
}

fn readable_field(field: &FieldRef) -> Option<FieldRef> {
    Some(Arc::new(field.as_ref().clone().with_data_type(readable_type(field.data_type())?)))
}

/// The type to decode a column as, or `None` if it is not one whose decoding is known to be cheap.
fn readable_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    Some(match data_type {
        // Checking that views are UTF-8 costs their expanded size, which is not yet known to be within limits.
        Utf8View => BinaryView,
        Null | Binary | LargeBinary | BinaryView | FixedSizeBinary(0..) | Utf8 | LargeUtf8 => data_type.clone(),
        _ if data_type.is_integer() || matches!(data_type, Timestamp(..)) => data_type.clone(),
        List(item) => List(readable_field(item)?),
        LargeList(item) => LargeList(readable_field(item)?),
        Map(pair, sorted) if matches!(pair.data_type(), Struct(both) if both.len() == 2) => {
            Map(readable_field(pair)?, *sorted)
        }
        Struct(fields) => Struct(fields.iter().map(readable_field).collect::<Option<_>>()?),
        Dictionary(key, values) if values.is_string() || values.is_binary() || values.is_null() => {
            Dictionary(key.clone(), readable_type(values)?.into())
        }
        _ => return None,
    })
}
