//! From columns to records.

use arrow::array::{Array, AsArray, RecordBatch};

use super::cells::{ByteCells, HeaderCells, NumberCells, TimeCells};
use super::*;
use crate::error::quoted;
use crate::units::format_size;
use crate::{
    Batch, BatchBuilder, Error, HeaderList, Offset, Origin, Record, Result, Sequence, StoredRecord, Timestamp, limits,
};

/// The columns that a producer fills in.
const SUPPLIED: [&str; 6] = [VALUE, KEY, EVENT_TIME, HEADERS, DELIVER_AT, EXPECTED_VERSION];

fn cells<'a, T: Default>(
    columns: &'a RecordBatch,
    name: &str,
    of: impl FnOnce(&str, &'a dyn Array) -> Result<T>,
) -> Result<T> {
    columns.column_by_name(name).map_or_else(|| Ok(T::default()), |array| of(name, array))
}

struct Supplied<'a> {
    key: ByteCells<'a>,
    value: ByteCells<'a>,
    headers: HeaderCells<'a>,
    event_time: TimeCells<'a>,
    deliver_at: TimeCells<'a>,
}

impl<'a> Supplied<'a> {
    fn of(columns: &'a RecordBatch) -> Result<Self> {
        Ok(Self {
            key: cells(columns, KEY, ByteCells::of)?,
            value: cells(columns, VALUE, ByteCells::of)?,
            headers: cells(columns, HEADERS, |_, array| HeaderCells::of(array))?,
            event_time: cells(columns, EVENT_TIME, TimeCells::of)?,
            deliver_at: cells(columns, DELIVER_AT, TimeCells::of)?,
        })
    }

    #[inline(always)]
    fn record<'b>(&'b self, row: usize, headers: &'b mut HeaderList) -> Result<Record<'b>> {
        self.headers.read(row, headers)?;
        Ok(Record {
            key: self.key.get(row),
            value: self.value.get(row),
            headers: headers.as_headers(),
            event_time: self.event_time.get(row),
            deliver_at: self.deliver_at.get(row),
            ..Record::default()
        })
    }
}

/// Records that were read from a topic. Only `_offset` and `_publish_time` must be there; columns outside
/// the envelope are ignored.
pub fn stored_from_arrow(columns: &RecordBatch) -> Result<Batch> {
    let supplied = Supplied::of(columns)?;
    let numbers = |name| cells(columns, name, NumberCells::of);
    let bytes = |name| cells(columns, name, ByteCells::of);
    let (offsets, publish_times) = (numbers(OFFSET)?, cells(columns, PUBLISH_TIME, TimeCells::of)?);
    let (producers, sequences, key_versions) = (bytes(PRODUCER)?, numbers(SEQUENCE)?, numbers(KEY_VERSION)?);
    let (clusters, origin_offsets) = (bytes(ORIGIN_CLUSTER)?, numbers(ORIGIN_OFFSET)?);
    let origin_times = cells(columns, ORIGIN_PUBLISH_TIME, TimeCells::of)?;
    let (schema_versions, transactions, protocols) = (numbers(SCHEMA_VERSION)?, bytes(TRANSACTION)?, bytes(PROTOCOL)?);

    let mut builder = BatchBuilder::with_capacity(likely_bytes(columns));
    let mut headers = HeaderList::default();
    for row in 0..columns.num_rows() {
        let (Some(offset @ 0..), Some(publish_time)) = (offsets.get(row), publish_times.get(row)) else {
            return Err(Error::invalid(format!("row {} lacks a valid {OFFSET} or {PUBLISH_TIME}", row + 1)));
        };
        let mut record = supplied.record(row, &mut headers)?;
        if let Some(number) = sequences.get(row) {
            record.sequence = producers.text(row).map(|producer| Sequence { producer, number: number as u64 });
        }
        if let Some(offset) = origin_offsets.get(row) {
            let (offset, publish_time) = (Offset(offset as u64), origin_times.get(row).unwrap_or(publish_time));
            record.origin = clusters.text(row).map(|cluster| Origin { cluster, offset, publish_time });
        }
        record.key_version = key_versions.get(row).map(|version| version as u64);
        record.schema_version = schema_versions.get(row).map(|version| version as u64);
        (record.transaction, record.protocol) = (transactions.get(row), protocols.get(row));
        builder.push_stored(&StoredRecord { offset: Offset(offset as u64), publish_time, record })?;
    }
    Ok(builder.finish())
}

/// Enough for the usual records, so that the buffer is allocated once.
fn likely_bytes(columns: &RecordBatch) -> usize {
    let span = |offsets: &[i32]| offsets.last().zip(offsets.first()).map_or(0, |(end, start)| (end - start) as usize);
    let of_column = |array: &dyn Array| match array.data_type() {
        _ if array.logical_null_count() == array.len() => 0,
        DataType::Binary => span(array.as_binary::<i32>().value_offsets()) + 3 * array.len(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|length| length as usize + 3).sum(),
        DataType::Utf8 => span(array.as_string::<i32>().value_offsets()) + array.len(),
        DataType::List(_) => array.as_list::<i32>().values().get_buffer_memory_size(),
        _ => 5 * array.len(),
    };
    columns.columns().iter().map(|array| of_column(array)).sum::<usize>().min(limits::REQUEST_BYTES)
}

/// Adds a producer's rows to `builder`. `_value` alone will do, and a null in it is a tombstone.
///
/// Columns that the broker assigns are dropped, so what was read from one topic can be appended to another.
/// Errors count rows from 1, through all that `builder` holds.
pub fn push_from_arrow(columns: &RecordBatch, builder: &mut BatchBuilder) -> Result<()> {
    check_names(columns.schema_ref())?;
    let supplied = Supplied::of(columns)?;
    let expected_versions = cells(columns, EXPECTED_VERSION, NumberCells::of)?;
    let mut headers = HeaderList::default();
    for row in 0..columns.num_rows() {
        let pushed = supplied.record(row, &mut headers).and_then(|record| {
            for (name, time) in [(EVENT_TIME, record.event_time), (DELIVER_AT, record.deliver_at)] {
                if let Some(time) = time {
                    Timestamp::from_micros(time.0).map_err(|error| error.at(name))?;
                }
            }
            let expected_version = expected_versions.get(row).map(u64::try_from).transpose();
            let expected_version =
                expected_version.map_err(|_| Error::invalid(format!("{EXPECTED_VERSION} is negative")))?;
            builder.push(&Record { expected_version, ..record })
        });
        pushed.map_err(|error| error.at(format_args!("row {}", builder.len() + 1)))?;
        // Views, dictionaries and null columns can describe far more than the request holds.
        if builder.byte_len() > limits::REQUEST_BYTES {
            let limit = limits::REQUEST_BYTES as u64;
            let message = format!("row {}: the records pass {}; send fewer at once", builder.len(), format_size(limit));
            return Err(Error::too_large(message).with("limit_bytes", limit));
        }
    }
    Ok(())
}

fn check_names(schema: &Schema) -> Result<()> {
    let envelope = full_schema();
    for (index, field) in schema.fields().iter().enumerate() {
        let name = field.name();
        if envelope.column_with_name(name).is_none() && name != TOPIC && name != EXPECTED_VERSION {
            let known = SUPPLIED.join(", ");
            return Err(Error::invalid(format!("{} is not a column of a record: use {known}", quoted(name))));
        }
        if schema.fields()[..index].iter().any(|earlier| earlier.name() == name) {
            return Err(Error::invalid(format!("the column {name} is given twice")));
        }
    }
    match schema.column_with_name(VALUE) {
        Some(_) => Ok(()),
        None => Err(Error::invalid(format!("the column {VALUE} is missing"))),
    }
}
