//! Typed columns, inferred from the values that are JSON objects. `docs/sql.md` gives the rules.
//!
//! [`Columns`] is what Parquet files store: a field has one column for each type that its values have needed.
//! [`ShownField`] is what SQL makes of them.

mod builder;
mod json_function;
mod json_path;
mod names;
mod row;
mod scanner;
mod shown;
mod value;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef};
use esker_types::{Batch, limits};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

use builder::{Builder, ColumnType};
pub use json_function::{JsonFunction, JsonPaths};
pub use json_path::JsonPath;
use row::RowReader;
pub use shown::ShownField;
use value::Value;

/// Smaller Parquet field ids belong to the envelope.
const FIRST_FIELD_ID: i32 = 1000;

/// A topic's typed columns. They only grow: no name, type or field id ever changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Versioned", into = "Versioned")]
pub struct Columns {
    fields: Vec<JsonField>,
}

#[derive(Serialize, Deserialize)]
enum Versioned {
    V1(Vec<JsonField>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct JsonField {
    key: String,
    name: String,
    /// A value goes to the first that stores it. Empty while the field has only been null.
    siblings: Vec<Sibling>,
    /// Whether its int64 column holds a number that a double might round.
    wide_integers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Sibling {
    id: i32,
    column_type: ColumnType,
}

/// How many values of each sort a field had.
#[derive(Clone, Copy, Default)]
struct Seen {
    booleans: usize,
    integers: usize,
    wide_integers: usize,
    doubles: usize,
    texts: usize,
}

impl Columns {
    /// Adds what `batch` needs, after which [`Columns::extract`] takes it. True if anything changed, which need
    /// not be a stored field.
    pub fn observe(&mut self, batch: &Batch) -> bool {
        let known = self.fields.len();
        let mut reader = self.reader();
        let mut seen = vec![Seen::default(); known];
        for stored in batch {
            if reader.read(stored.record.value) && !self.is_full() {
                reader.add_fields(stored.record.value, |key| self.add_field(key));
                seen.resize(self.fields.len(), Seen::default());
                reader.read(stored.record.value);
            }
            seen.iter_mut().zip(reader.cells()).for_each(|(seen, value)| seen.count(value));
        }
        let mut next_id = self.next_id();
        let mut grew = self.fields.len() > known;
        for (field, seen) in self.fields.iter_mut().zip(&seen) {
            grew |= field.make_room(seen, &mut next_id);
        }
        grew
    }

    /// Adds what the records that `other` observed need, without reading them again.
    pub fn absorb(&mut self, other: &Self) {
        let mut next_id = self.next_id();
        for theirs in &other.fields {
            if self.field(&theirs.key).is_none() && !self.is_full() {
                self.add_field(&theirs.key);
            }
            if let Some(ours) = self.fields.iter_mut().find(|field| field.key == theirs.key) {
                ours.make_room(&theirs.seen(), &mut next_id);
            }
        }
    }

    /// Whether these are `earlier`, or grew from them.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.fields.len() >= earlier.fields.len()
            && self.fields.iter().zip(&earlier.fields).all(|(now, then)| {
                (&now.key, &now.name) == (&then.key, &then.name)
                    && now.siblings.starts_with(&then.siblings)
                    && now.wide_integers >= then.wide_integers
            })
    }

    /// The Parquet columns, in the order of their field ids.
    pub fn stored_fields(&self) -> Vec<FieldRef> {
        let stored = self.fields.iter().flat_map(|field| {
            field.siblings.iter().enumerate().map(|(place, &Sibling { id, column_type })| {
                let name = if place == 0 { field.name.clone() } else { names::sibling(&field.name, column_type) };
                let metadata = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]);
                (id, Arc::new(Field::new(name, column_type.data_type(), true).with_metadata(metadata)))
            })
        });
        in_id_order(stored.collect())
    }

    /// An array for each of [`Columns::stored_fields`], or `None` if `batch` must be observed first.
    pub fn extract(&self, batch: &Batch) -> Option<Vec<ArrayRef>> {
        let builders_of = |field: &JsonField| -> Vec<_> {
            field.siblings.iter().map(|sibling| Builder::new(sibling.column_type, batch.len())).collect()
        };
        let mut builders: Vec<_> = self.fields.iter().map(builders_of).collect();
        let mut reader = self.reader();
        for stored in batch {
            if reader.read(stored.record.value) && !self.is_full() {
                return None;
            }
            for ((field, siblings), &value) in self.fields.iter().zip(&mut builders).zip(reader.cells()) {
                let mut placed = matches!(value, Value::Null);
                for sibling in siblings {
                    if !placed && sibling.append(value) {
                        placed = true;
                    } else {
                        sibling.append_null();
                    }
                }
                if !placed || (matches!(value, Value::WideInteger(_)) && !field.wide_integers) {
                    return None;
                }
            }
        }
        let ids = self.fields.iter().flat_map(|field| &field.siblings).map(|sibling| sibling.id);
        Some(in_id_order(ids.zip(builders.into_iter().flatten().map(Builder::finish)).collect()))
    }

    /// The Parquet field ids of the columns that store the field `key`.
    pub fn field_ids(&self, key: &str) -> Vec<i32> {
        self.field(key).into_iter().flat_map(|field| &field.siblings).map(|sibling| sibling.id).collect()
    }

    /// False if observed records may have the field `key` in `_value` alone, for want of room.
    pub fn tracks(&self, key: &str) -> bool {
        !self.is_full() || self.field(key).is_some()
    }

    /// The names of the fields in the JSON objects.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.key.as_str())
    }

    fn field(&self, key: &str) -> Option<&JsonField> {
        self.fields.iter().find(|field| field.key == key)
    }

    fn is_full(&self) -> bool {
        self.fields.len() >= limits::TYPED_FIELDS
    }

    fn next_id(&self) -> i32 {
        FIRST_FIELD_ID + self.fields.iter().map(|field| field.siblings.len() as i32).sum::<i32>()
    }

    fn reader<'a>(&self) -> RowReader<'a> {
        RowReader::new(self.keys())
    }

    fn add_field(&mut self, key: &str) {
        let name = names::escape(key, self.fields.iter().map(|field| field.name.as_str()));
        self.fields.push(JsonField { key: key.to_owned(), name, siblings: Vec::new(), wide_integers: false });
    }
}

fn in_id_order<T>(mut items: Vec<(i32, T)>) -> Vec<T> {
    items.sort_by_key(|(id, _)| *id);
    items.into_iter().map(|(_, item)| item).collect()
}

impl JsonField {
    fn has(&self, column_type: ColumnType) -> bool {
        self.siblings.iter().any(|sibling| sibling.column_type == column_type)
    }

    /// One value of each sort that made the field what it is.
    fn seen(&self) -> Seen {
        Seen {
            booleans: self.has(ColumnType::Boolean).into(),
            integers: self.has(ColumnType::Int64).into(),
            wide_integers: self.wide_integers.into(),
            doubles: self.has(ColumnType::Double).into(),
            texts: self.has(ColumnType::Text).into(),
        }
    }

    /// True if the field changed.
    fn make_room(&mut self, seen: &Seen, next_id: &mut i32) -> bool {
        let (as_double, as_int64) =
            if seen.doubles > 0 || self.has(ColumnType::Double) { (seen.integers, 0) } else { (0, seen.integers) };
        let mut needs = [
            (ColumnType::Double, seen.doubles + as_double),
            (ColumnType::Int64, seen.wide_integers + as_int64),
            (ColumnType::Text, seen.texts),
            (ColumnType::Boolean, seen.booleans),
        ];
        // The commonest type comes first, since a field's first column gets its plain name.
        needs.sort_by_key(|&(_, values)| std::cmp::Reverse(values));
        let before = (self.siblings.len(), self.wide_integers);
        for (column_type, values) in needs {
            if values > 0 && !self.has(column_type) {
                self.siblings.push(Sibling { id: *next_id, column_type });
                *next_id += 1;
            }
        }
        self.wide_integers |= seen.wide_integers > 0;
        before != (self.siblings.len(), self.wide_integers)
    }
}

impl Seen {
    #[inline]
    fn count(&mut self, value: &Value<'_>) {
        match value {
            Value::Null => {}
            Value::Boolean(_) => self.booleans += 1,
            Value::Integer(_) => self.integers += 1,
            Value::WideInteger(_) => self.wide_integers += 1,
            Value::Double(_) => self.doubles += 1,
            Value::Text(_) | Value::Escaped(_) => self.texts += 1,
        }
    }
}

impl From<Versioned> for Columns {
    fn from(Versioned::V1(fields): Versioned) -> Self {
        Self { fields }
    }
}

impl From<Columns> for Versioned {
    fn from(columns: Columns) -> Self {
        Self::V1(columns.fields)
    }
}
