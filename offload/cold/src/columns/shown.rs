//! Fields as SQL shows them: one column each, in a type that holds all of its siblings.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, NullArray, new_null_array};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use esker_types::Batch;

use super::builder::{Builder, ColumnType};
use super::row::RowReader;
use super::value::Value;
use super::{Columns, Seen};

/// Its type follows from the values seen, whatever their order and however they were stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShownField {
    key: String,
    name: String,
    /// `None` while the field has only been null.
    column_type: Option<ColumnType>,
}

impl ShownField {
    /// The fields of a table whose parts each have their own columns.
    pub fn union(parts: &[Columns]) -> Vec<Self> {
        let mut all = Columns::default();
        parts.iter().for_each(|part| all.absorb(part));
        let shown = all.fields.iter().map(|field| {
            // A part that had no room for the field may hold anything in it.
            let untracked = parts.iter().any(|part| !part.tracks(&field.key));
            let column_type = if untracked { Some(ColumnType::Text) } else { widest(&field.seen()) };
            Self { key: field.key.clone(), name: field.name.clone(), column_type }
        });
        shown.collect()
    }

    /// The name in the JSON object.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn field(&self) -> Field {
        Field::new(&self.name, self.data_type(), true)
    }

    fn data_type(&self) -> DataType {
        self.column_type.map_or(DataType::Null, ColumnType::data_type)
    }

    /// Makes one column of those siblings that a file has, each of `rows` rows. `None` if they do not fit.
    pub fn merge(&self, siblings: &[ArrayRef], rows: usize) -> Option<ArrayRef> {
        let filled: Vec<_> = siblings.iter().filter(|sibling| sibling.null_count() < rows).collect();
        match filled[..] {
            [] => return Some(new_null_array(&self.data_type(), rows)),
            [only] if *only.data_type() == self.data_type() => return Some(only.clone()),
            _ => {}
        }
        let mut merged = Builder::new(self.column_type?, rows);
        for row in 0..rows {
            let holder = filled.iter().find(|sibling| sibling.is_valid(row));
            let value = holder.map_or(Some(Value::Null), |sibling| value_at(sibling, row))?;
            merged.append_widened(value).then_some(())?;
        }
        Some(merged.finish())
    }

    /// Computes `fields`, which are distinct, from the values. `None` if the batch was not observed and does not fit.
    pub fn extract(fields: &[Self], batch: &Batch) -> Option<Vec<ArrayRef>> {
        if fields.is_empty() {
            return Some(Vec::new());
        }
        let mut reader = RowReader::new(fields.iter().map(Self::key));
        let builder = |field: &Self| field.column_type.map(|column_type| Builder::new(column_type, batch.len()));
        let mut builders: Vec<_> = fields.iter().map(builder).collect();
        for stored in batch {
            reader.read(stored.record.value);
            for (builder, &value) in builders.iter_mut().zip(reader.cells()) {
                let fits = builder.as_mut().map_or(matches!(value, Value::Null), |it| it.append_widened(value));
                fits.then_some(())?;
            }
        }
        let nulls = || Arc::new(NullArray::new(batch.len())) as ArrayRef;
        Some(builders.into_iter().map(|builder| builder.map_or_else(nulls, Builder::finish)).collect())
    }
}

fn widest(seen: &Seen) -> Option<ColumnType> {
    let integers = seen.integers + seen.wide_integers;
    match (seen.booleans, integers, seen.doubles, seen.texts) {
        (0, 0, 0, 0) => None,
        (_, 0, 0, 0) => Some(ColumnType::Boolean),
        (0, _, 0, 0) => Some(ColumnType::Int64),
        (0, _, _, 0) if seen.wide_integers == 0 => Some(ColumnType::Double),
        _ => Some(ColumnType::Text),
    }
}

fn value_at(array: &ArrayRef, row: usize) -> Option<Value<'_>> {
    match array.data_type() {
        DataType::Boolean => Some(Value::Boolean(array.as_boolean().value(row))),
        DataType::Int64 => Some(Value::of_i64(array.as_primitive::<Int64Type>().value(row))),
        DataType::Float64 => Some(Value::Double(array.as_primitive::<Float64Type>().value(row))),
        DataType::Utf8 => Some(Value::Text(array.as_string::<i32>().value(row))),
        _ => None,
    }
}
