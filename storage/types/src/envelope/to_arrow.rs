//! From records to columns, in one pass. A column that a record lacks costs that record nothing.

use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, GenericByteBuilder, Int64Array, Int64Builder, ListArray, RecordBatch,
    RecordBatchOptions, StringBuilder, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{BinaryType, ByteArrayType, DataType, Field, SchemaRef, TimestampMicrosecondType, Utf8Type};
use arrow::error::ArrowError;

use super::*;
use crate::{Batch, Error, Headers, Result, StoredRecord};

/// The records as the columns of `schema`, which may be any of [`full_schema`]'s in any order, or none.
///
/// Each record takes about 100 bytes beside its own, so split a batch of very many with [`Batch::chunks`].
pub fn to_arrow(batch: &Batch, schema: &SchemaRef) -> Result<RecordBatch> {
    batches_to_arrow(std::slice::from_ref(batch), schema)
}

/// As [`to_arrow`], for the records of several batches one after another.
pub fn batches_to_arrow(batches: &[Batch], schema: &SchemaRef) -> Result<RecordBatch> {
    let bytes = batches.iter().map(Batch::byte_len).sum::<usize>();
    if bytes > i32::MAX as usize {
        return Err(Error::internal("the records do not fit one Arrow batch"));
    }
    let rows = batches.iter().map(Batch::len).sum();
    let (mut columns, mut row) = (Columns::new(schema, rows, bytes), 0);
    for batch in batches.iter().filter(|_| !schema.fields().is_empty()) {
        for stored in batch {
            columns.add(row, &stored);
            row += 1;
        }
    }
    let mut arrays: Vec<ArrayRef> = Vec::with_capacity(schema.fields().len());
    let made = schema.fields().iter().try_for_each(|field| {
        let earlier = schema.index_of(field.name()).ok().and_then(|first| arrays.get(first)).cloned();
        arrays.push(earlier.map_or_else(|| columns.finish(field), Ok)?);
        Ok(())
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    made.and_then(|()| RecordBatch::try_new_with_options(schema.clone(), arrays, &options))
        .map_err(|error| Error::internal(format!("records cannot be given as Arrow: {error}")))
}

struct Columns {
    offset: Numbers,
    publish_time: Numbers,
    event_time: Numbers,
    key: Cells<BinaryType>,
    value: Cells<BinaryType>,
    headers: HeaderLists,
    expected_version: Numbers,
    key_version: Numbers,
    producer: Cells<Utf8Type>,
    sequence: Numbers,
    deliver_at: Numbers,
    schema_version: Numbers,
    origin_cluster: Cells<Utf8Type>,
    origin_offset: Numbers,
    origin_publish_time: Numbers,
    transaction: Cells<BinaryType>,
    protocol: Cells<BinaryType>,
}

impl Columns {
    fn new(schema: &Schema, rows: usize, bytes: usize) -> Self {
        let size = |name: &str| if schema.fields().iter().any(|field| field.name() == name) { rows } else { 0 };
        let numbers = |name| Numbers { rows: size(name), builder: None };
        Self {
            offset: numbers(OFFSET),
            publish_time: numbers(PUBLISH_TIME),
            event_time: numbers(EVENT_TIME),
            key: Cells::new(size(KEY), 0),
            value: Cells::new(size(VALUE), bytes),
            headers: HeaderLists::new(size(HEADERS)),
            expected_version: numbers(EXPECTED_VERSION),
            key_version: numbers(KEY_VERSION),
            producer: Cells::new(size(PRODUCER), 0),
            sequence: numbers(SEQUENCE),
            deliver_at: numbers(DELIVER_AT),
            schema_version: numbers(SCHEMA_VERSION),
            origin_cluster: Cells::new(size(ORIGIN_CLUSTER), 0),
            origin_offset: numbers(ORIGIN_OFFSET),
            origin_publish_time: numbers(ORIGIN_PUBLISH_TIME),
            transaction: Cells::new(size(TRANSACTION), 0),
            protocol: Cells::new(size(PROTOCOL), 0),
        }
    }

    /// Unsigned numbers keep their bits, so the rare one past `i64::MAX` still comes back as it was.
    #[inline]
    fn add(&mut self, row: usize, StoredRecord { offset, publish_time, record }: &StoredRecord<'_>) {
        self.offset.set(row, Some(offset.0 as i64));
        self.publish_time.set(row, Some(publish_time.0));
        self.event_time.set(row, record.event_time.map(|time| time.0));
        self.key.set(row, record.key);
        self.value.set(row, record.value);
        self.headers.set(row, record.headers);
        self.expected_version.set(row, record.expected_version.map(|version| version as i64));
        self.key_version.set(row, record.key_version.map(|version| version as i64));
        self.producer.set(row, record.sequence.map(|sequence| sequence.producer));
        self.sequence.set(row, record.sequence.map(|sequence| sequence.number as i64));
        self.deliver_at.set(row, record.deliver_at.map(|time| time.0));
        self.schema_version.set(row, record.schema_version.map(|version| version as i64));
        if let Some(origin) = record.origin {
            self.origin_cluster.set(row, Some(origin.cluster));
            self.origin_offset.set(row, Some(origin.offset.0 as i64));
            self.origin_publish_time.set(row, Some(origin.publish_time.0));
        }
        self.transaction.set(row, record.transaction);
        self.protocol.set(row, record.protocol);
    }

    fn finish(&mut self, field: &Field) -> Result<ArrayRef, ArrowError> {
        Ok(match field.name().as_str() {
            OFFSET => Arc::new(self.offset.finish()),
            PUBLISH_TIME => self.publish_time.finish_as_times(),
            EVENT_TIME => self.event_time.finish_as_times(),
            KEY => self.key.finish(),
            VALUE => self.value.finish(),
            HEADERS => self.headers.finish(field.data_type())?,
            EXPECTED_VERSION => Arc::new(self.expected_version.finish()),
            KEY_VERSION => Arc::new(self.key_version.finish()),
            PRODUCER => self.producer.finish(),
            SEQUENCE => Arc::new(self.sequence.finish()),
            DELIVER_AT => self.deliver_at.finish_as_times(),
            SCHEMA_VERSION => Arc::new(self.schema_version.finish()),
            ORIGIN_CLUSTER => self.origin_cluster.finish(),
            ORIGIN_OFFSET => Arc::new(self.origin_offset.finish()),
            ORIGIN_PUBLISH_TIME => self.origin_publish_time.finish_as_times(),
            TRANSACTION => self.transaction.finish(),
            PROTOCOL => self.protocol.finish(),
            other => return Err(ArrowError::SchemaError(format!("{other} is not an envelope column"))),
        })
    }
}

/// Like the other kinds of column, it has no rows if it is not wanted.
struct Numbers {
    rows: usize,
    builder: Option<Int64Builder>,
}

impl Numbers {
    #[inline]
    fn set(&mut self, row: usize, number: Option<i64>) {
        if let Some(number) = number.filter(|_| self.rows > 0) {
            self.with_nulls_to(row).append_value(number);
        }
    }

    #[inline]
    fn with_nulls_to(&mut self, row: usize) -> &mut Int64Builder {
        let builder = self.builder.get_or_insert_with(|| Int64Builder::with_capacity(self.rows));
        if builder.len() < row {
            builder.append_nulls(row - builder.len());
        }
        builder
    }

    fn finish(&mut self) -> Int64Array {
        if self.builder.is_none() { Int64Array::new_null(self.rows) } else { self.with_nulls_to(self.rows).finish() }
    }

    fn finish_as_times(&mut self) -> ArrayRef {
        Arc::new(self.finish().reinterpret_cast::<TimestampMicrosecondType>().with_timezone(UTC))
    }
}

struct Cells<T: ByteArrayType> {
    rows: usize,
    likely_bytes: usize,
    builder: Option<GenericByteBuilder<T>>,
}

impl<T: ByteArrayType> Cells<T> {
    fn new(rows: usize, likely_bytes: usize) -> Self {
        Self { rows, likely_bytes, builder: None }
    }

    #[inline]
    fn set(&mut self, row: usize, cell: Option<impl AsRef<T::Native>>) {
        if let Some(cell) = cell.filter(|_| self.rows > 0) {
            self.with_nulls_to(row).append_value(cell);
        }
    }

    #[inline]
    fn with_nulls_to(&mut self, row: usize) -> &mut GenericByteBuilder<T> {
        let builder =
            self.builder.get_or_insert_with(|| GenericByteBuilder::with_capacity(self.rows, self.likely_bytes));
        if builder.len() < row {
            builder.append_nulls(row - builder.len());
        }
        builder
    }

    fn finish(&mut self) -> ArrayRef {
        if self.builder.is_none() {
            return new_null_array(&T::DATA_TYPE, self.rows);
        }
        Arc::new(self.with_nulls_to(self.rows).finish())
    }
}

struct HeaderLists {
    rows: usize,
    /// Where each row's pairs begin, up to the last row that has any.
    starts: Vec<i32>,
    names: StringBuilder,
    values: BinaryBuilder,
}

impl HeaderLists {
    fn new(rows: usize) -> Self {
        let (names, values) = (StringBuilder::with_capacity(0, 0), BinaryBuilder::with_capacity(0, 0));
        Self { rows, starts: Vec::with_capacity(rows + 1), names, values }
    }

    #[inline]
    fn set(&mut self, row: usize, headers: Headers<'_>) {
        if !headers.is_empty() && self.rows > 0 {
            self.starts.resize(row + 1, self.names.len() as i32);
            for (name, value) in headers {
                self.names.append_value(name);
                self.values.append_value(value);
            }
        }
    }

    fn finish(&mut self, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
        let wrong_type = || ArrowError::SchemaError(format!("{HEADERS} cannot be {data_type}"));
        let DataType::List(element) = data_type else { return Err(wrong_type()) };
        let DataType::Struct(fields) = element.data_type() else { return Err(wrong_type()) };
        self.starts.resize(self.rows + 1, self.names.len() as i32);
        let offsets = OffsetBuffer::new(std::mem::take(&mut self.starts).into());
        let parts: Vec<ArrayRef> = vec![Arc::new(self.names.finish()), Arc::new(self.values.finish())];
        let pairs = StructArray::try_new(fields.clone(), parts, None)?;
        Ok(Arc::new(ListArray::try_new(element.clone(), offsets, Arc::new(pairs), None)?))
    }
}
