//! A query's rows as records. The columns that are named like the envelope's give the key, value, time and topic.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, can_cast_types, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Schema, TimestampMicrosecondType};
use esker_types::cells::Members;
use esker_types::envelope::{self, EVENT_TIME, KEY, TOPIC, VALUE};
use esker_types::function::Results;
use esker_types::{Error, Record, Result, StoredRecord, Timestamp};

use super::failed;
use super::steps::Passed;
use crate::plan::StreamPlan;

pub(super) struct Output {
    /// The original value, with any columns added to it.
    keeps_value: bool,
}

fn type_of(column: &str) -> Option<DataType> {
    match column {
        KEY | VALUE => Some(DataType::Binary),
        EVENT_TIME => Some(envelope::timestamp_type()),
        TOPIC => Some(DataType::Utf8),
        _ => None,
    }
}

/// A number becomes bytes as its digits.
fn by_way_of(from: &DataType, to: &DataType) -> DataType {
    if *to == DataType::Binary && !from.is_binary() { DataType::Utf8 } else { to.clone() }
}

fn special(rows: &RecordBatch, name: &str) -> Result<Option<ArrayRef>> {
    let (Some(column), Some(to)) = (rows.column_by_name(name), type_of(name)) else { return Ok(None) };
    let cast = |array: &ArrayRef, to| cast_with_options(array, to, &CastOptions { safe: false, ..<_>::default() });
    let step = by_way_of(column.data_type(), &to);
    cast(column, &step).and_then(|array| cast(&array, &to)).map(Some).map_err(|error| failed(error).at(name))
}

pub(super) fn as_object(rows: &RecordBatch, row: usize) -> Result<Vec<u8>> {
    let mut object = vec![b'{'];
    Members::of(rows.schema_ref().fields().iter().zip(rows.columns()))?.finish_object(row, &mut object);
    Ok(object)
}

/// Writes all of a JSON object but its closing brace, ready for another member.
fn reopen(object: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let inside = object.trim_ascii().strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}"));
    let inside =
        inside.ok_or_else(|| Error::invalid("its value is not a JSON object, so no column can be added to it"))?;
    out.push(b'{');
    out.extend_from_slice(inside);
    out.extend((!inside.trim_ascii().is_empty()).then_some(b','));
    Ok(())
}

impl Output {
    pub fn new(schema: &Schema, keeps_value: bool) -> Result<Self> {
        for field in schema.fields() {
            let (name, from) = (field.name(), field.data_type());
            if type_of(name).is_some_and(|to| from.is_nested() || !can_cast_types(from, &by_way_of(from, &to))) {
                return Err(Error::invalid(format!("{name} cannot be of the type {from}")));
            }
        }
        Ok(Self { keeps_value })
    }

    /// An error comes before any row is written. A row that fails by itself goes to `reject`, with its origin.
    pub fn write(
        &self,
        Passed { batch, origins }: &Passed,
        stored: &[StoredRecord<'_>],
        results: &mut Results,
        mut reject: impl FnMut(&mut Results, usize, Error),
    ) -> Result<()> {
        if origins.is_empty() {
            return Ok(());
        }
        let [keys, values, times, topics] = [KEY, VALUE, EVENT_TIME, TOPIC].map(|name| special(batch, name));
        let (keys, values, times, topics) = (keys?, values?, times?, topics?);
        let is_member =
            |(field, _): &(&FieldRef, _)| type_of(field.name()).is_none() && !StreamPlan::is_filler(field.name());
        let mut members = Members::of(batch.schema_ref().fields().iter().zip(batch.columns()).filter(is_member))?;
        let mut object = Vec::new();
        for (row, origin) in origins.values().iter().map(|origin| *origin as usize).enumerate() {
            let source = &stored[origin].record;
            let mut write = || {
                let base = values.as_ref().map(|it| bytes_in(it, row)).or(self.keeps_value.then_some(source.value));
                let value = match base {
                    Some(value) if members.is_empty() || value.is_none() => value,
                    _ => {
                        object.clear();
                        reopen(base.flatten().unwrap_or(b"{}"), &mut object)?;
                        members.finish_object(row, &mut object);
                        Some(&object[..])
                    }
                };
                let event_time = match times.as_ref().map(|times| times.as_primitive::<TimestampMicrosecondType>()) {
                    Some(times) => times.is_valid(row).then(|| Timestamp::from_micros(times.value(row))).transpose()?,
                    None => source.event_time,
                };
                let route = topics.as_ref().filter(|it| it.is_valid(row)).map(|it| it.as_string::<i32>().value(row));
                let (key, headers) = (keys.as_ref().map_or(source.key, |keys| bytes_in(keys, row)), source.headers);
                let destination = results.destination(route)?;
                results.push(destination, &Record { key, value, event_time, headers, ..Record::default() })
            };
            if let Err(fault) = write() {
                reject(results, origin, fault);
            }
        }
        Ok(())
    }
}

fn bytes_in(column: &ArrayRef, row: usize) -> Option<&[u8]> {
    column.is_valid(row).then(|| column.as_binary::<i32>().value(row))
}
