//! From records to columns.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, Int64Builder, ListArray, RecordBatch, RecordBatchOptions, StringBuilder, StructArray,
    new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, SchemaRef, TimestampMicrosecondType};
use arrow::error::ArrowError;

use super::*;
use crate::{Batch, Error, Result, StoredRecord};

/// The records as the columns of `schema`, which may be any of [`full_schema`]'s in any order, or none.
///
/// Each record takes about 250 bytes beside its own, so split a batch of very many with [`Batch::chunks`].
pub fn to_arrow(batch: &Batch, schema: &SchemaRef) -> Result<RecordBatch> {
    batches_to_arrow(std::slice::from_ref(batch), schema)
}

/// As [`to_arrow`], for the records of several batches one after another.
pub fn batches_to_arrow(batches: &[Batch], schema: &SchemaRef) -> Result<RecordBatch> {
    if batches.iter().map(Batch::byte_len).sum::<usize>() > i32::MAX as usize {
        return Err(Error::internal("the records do not fit one Arrow batch"));
    }
    let count = batches.iter().map(Batch::len).sum();
    let mut rows = Vec::new();
    if !schema.fields().is_empty() {
        rows.reserve_exact(count);
        batches.iter().for_each(|batch| rows.extend(batch));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(count));
    let columns = schema.fields().iter().map(|field| column(&rows, field)).collect::<Result<_, _>>();
    columns
        .and_then(|columns| RecordBatch::try_new_with_options(schema.clone(), columns, &options))
        .map_err(|error| Error::internal(format!("records cannot be given as Arrow: {error}")))
}

fn column(rows: &[StoredRecord<'_>], field: &Field) -> Result<ArrayRef, ArrowError> {
    // Unsigned numbers keep their bits, so the rare one past `i64::MAX` still comes back as it was.
    Ok(match field.name().as_str() {
        OFFSET => Arc::new(numbers(rows, |row| Some(row.offset.0 as i64)).finish()),
        PUBLISH_TIME => times(rows, |row| Some(row.publish_time.0)),
        EVENT_TIME => times(rows, |row| Some(row.record.event_time?.0)),
        KEY => binary(rows, |row| row.record.key),
        VALUE => binary(rows, |row| row.record.value),
        HEADERS => headers(rows, field.data_type())?,
        EXPECTED_VERSION => Arc::new(numbers(rows, |row| Some(row.record.expected_version? as i64)).finish()),
        KEY_VERSION => Arc::new(numbers(rows, |row| Some(row.record.key_version? as i64)).finish()),
        PRODUCER => text(rows, |row| Some(row.record.sequence?.producer)),
        SEQUENCE => Arc::new(numbers(rows, |row| Some(row.record.sequence?.number as i64)).finish()),
        DELIVER_AT => times(rows, |row| Some(row.record.deliver_at?.0)),
        SCHEMA_VERSION => Arc::new(numbers(rows, |row| Some(row.record.schema_version? as i64)).finish()),
        ORIGIN_CLUSTER => text(rows, |row| Some(row.record.origin?.cluster)),
        ORIGIN_OFFSET => Arc::new(numbers(rows, |row| Some(row.record.origin?.offset.0 as i64)).finish()),
        TRANSACTION => binary(rows, |row| row.record.transaction),
        PROTOCOL => binary(rows, |row| row.record.protocol),
        other => return Err(ArrowError::SchemaError(format!("{other} is not an envelope column"))),
    })
}

fn numbers(rows: &[StoredRecord<'_>], get: impl Fn(&StoredRecord<'_>) -> Option<i64>) -> Int64Builder {
    let mut builder = Int64Builder::with_capacity(rows.len());
    let absent = rows.iter().take_while(|row| get(row).is_none()).count();
    if absent > 0 {
        builder.append_nulls(absent);
    }
    rows[absent..].iter().for_each(|row| builder.append_option(get(row)));
    builder
}

fn times(rows: &[StoredRecord<'_>], get: impl Fn(&StoredRecord<'_>) -> Option<i64>) -> ArrayRef {
    Arc::new(numbers(rows, get).finish().reinterpret_cast::<TimestampMicrosecondType>().with_timezone(UTC))
}

fn binary<'a>(rows: &[StoredRecord<'a>], get: impl Fn(&StoredRecord<'a>) -> Option<&'a [u8]>) -> ArrayRef {
    let Some(bytes) = rows.iter().filter_map(&get).map(<[u8]>::len).reduce(|a, b| a + b) else {
        return new_null_array(&DataType::Binary, rows.len());
    };
    let mut builder = BinaryBuilder::with_capacity(rows.len(), bytes);
    rows.iter().for_each(|row| builder.append_option(get(row)));
    Arc::new(builder.finish())
}

fn text<'a>(rows: &[StoredRecord<'a>], get: impl Fn(&StoredRecord<'a>) -> Option<&'a str>) -> ArrayRef {
    let Some(bytes) = rows.iter().filter_map(&get).map(str::len).reduce(|a, b| a + b) else {
        return new_null_array(&DataType::Utf8, rows.len());
    };
    let mut builder = StringBuilder::with_capacity(rows.len(), bytes);
    rows.iter().for_each(|row| builder.append_option(get(row)));
    Arc::new(builder.finish())
}

fn headers(rows: &[StoredRecord<'_>], data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let wrong_type = || ArrowError::SchemaError(format!("{HEADERS} cannot be {data_type}"));
    let DataType::List(element) = data_type else { return Err(wrong_type()) };
    let DataType::Struct(fields) = element.data_type() else { return Err(wrong_type()) };
    let bytes = rows.iter().map(|row| row.record.headers.0.len()).sum::<usize>();
    let expected = rows.len().min(bytes);
    let mut names = StringBuilder::with_capacity(expected, bytes / 2);
    let mut values = BinaryBuilder::with_capacity(expected, bytes);
    let offsets = OffsetBuffer::from_lengths(rows.iter().map(|row| {
        row.record.headers.fold(0, |count, (name, value)| {
            names.append_value(name);
            values.append_value(value);
            count + 1
        })
    }));
    let pairs = StructArray::try_new(fields.clone(), vec![Arc::new(names.finish()), Arc::new(values.finish())], None)?;
    Ok(Arc::new(ListArray::try_new(element.clone(), offsets, Arc::new(pairs), None)?))
}
