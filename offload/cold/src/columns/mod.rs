//! Typed columns: those that a topic's schemas declare, and those inferred from its JSON objects. `docs/sql.md` and
//! `docs/schemas.md` give the rules.
//!
//! [`Columns`] is what Parquet files store: a field has one column for each type that its values have needed.
//! [`ShownField`] is what SQL makes of them.

mod builder;
mod datum;
mod declared;
mod decode;
mod field;
mod growth;
mod json_function;
mod json_path;
mod merge;
mod names;
mod placement;
mod row;
mod scalar;
mod scanner;
mod shown;
mod value;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
use esker_types::Batch;
use esker_types::shape::ShapeVersion;
use serde::{Deserialize, Serialize};

use builder::{Filling, Held, MembersBuilder};
use datum::Datum;
use decode::decode;
use field::Field;
use growth::{Room, Seen};
pub use json_function::{JsonFunction, JsonPaths};
pub use json_path::JsonPath;
use row::RowReader;
pub use shown::ShownField;

/// A topic's typed columns. They only grow: no type or field id ever changes, and a name only if a schema renames it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Versioned", into = "Versioned")]
pub struct Columns {
    fields: Vec<Field>,
    room: Room,
    /// The newest schema version whose fields have been added.
    followed: u32,
    /// What values are decoded by, oldest first.
    schemas: Arc<[ShapeVersion]>,
}

#[derive(Serialize, Deserialize)]
enum Versioned {
    V1(Vec<Field>, Room, u32, Arc<[ShapeVersion]>),
}

impl Columns {
    /// Adds the fields of those versions that are new, and from now on decodes values by `schemas`. They are all of
    /// the topic's versions, oldest first.
    pub fn follow(&mut self, schemas: Arc<[ShapeVersion]>) {
        let (unstored, followed) = (self.room.next_id(), self.followed);
        for schema in schemas.iter().filter(|schema| schema.version > followed) {
            self.room.absorb(&mut self.fields, &declared::fields(schema), unstored);
            self.followed = schema.version;
        }
        self.schemas = schemas;
    }

    /// The newest schema version that [`Columns::follow`] has seen; 0 if none.
    pub fn schema_version(&self) -> u32 {
        self.followed
    }

    /// What [`Columns::follow`] was last given.
    pub fn schemas(&self) -> Arc<[ShapeVersion]> {
        self.schemas.clone()
    }

    /// The form to store: the registry has the schemas already.
    pub fn without_schemas(&self) -> Self {
        Self { schemas: Arc::default(), ..self.clone() }
    }

    /// Adds what `batch` needs, after which [`Columns::extract`] takes it. True if anything changed, which need
    /// not be a stored field.
    pub fn observe(&mut self, batch: &Batch) -> bool {
        let Self { fields, room, schemas, .. } = self;
        let before = *room;
        let mut reader = RowReader::new(fields.iter().map(|field| field.key.as_str()));
        let mut seen = vec![Seen::default(); fields.len()];
        for stored in batch {
            if let Some(members) = decode(schemas, &stored) {
                room.make_for_members(fields, &members);
                fields[reader.cells().len()..].iter().for_each(|field| reader.add(&field.key));
                continue;
            }
            if reader.read(stored.record.value) && !room.is_full() {
                reader.add_fields(stored.record.value, |key| room.add_field(fields, key, key, false).is_some());
                reader.read(stored.record.value);
            }
            seen.resize(fields.len(), Seen::default());
            for ((field, seen), value) in fields.iter_mut().zip(&mut seen).zip(reader.cells()) {
                if field.declared_in == 0 { seen.count(value) } else { room.make_for(field, &Datum::Plain(*value)) }
            }
        }
        fields.iter_mut().zip(&seen).for_each(|(field, seen)| room.make_for_all(field, seen));
        *room != before
    }

    /// Adds what the records that `other` observed need, without reading them again.
    pub fn absorb(&mut self, other: &Self) {
        self.room.absorb(&mut self.fields, &other.fields, i32::MAX);
    }

    /// Whether these are `earlier`, or grew from them.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.followed >= earlier.followed && growth::extends(&self.fields, &earlier.fields)
    }

    /// The Parquet columns, in the order of their field ids.
    pub fn stored_fields(&self) -> Vec<FieldRef> {
        let of_field =
            |field: &'_ Field| -> Vec<_> { (0..field.siblings.len()).map(|place| field.arrow_field(place)).collect() };
        self.in_id_order(self.fields.iter().flat_map(of_field))
    }

    /// An array for each of [`Columns::stored_fields`], or `None` if `batch` must be observed first.
    pub fn extract(&self, batch: &Batch) -> Option<Vec<ArrayRef>> {
        let arrays = self.build(&Vec::from_iter(&self.fields), Some(&self.room), batch)?;
        Some(self.in_id_order(arrays.into_iter().flatten()))
    }

    /// The Parquet field ids of the columns that store the field `key`.
    pub fn field_ids(&self, key: &str) -> Vec<i32> {
        self.field(key).into_iter().flat_map(|field| &field.siblings).map(|sibling| sibling.id).collect()
    }

    /// False if observed records may have the field `key` in `_value` alone, for want of room.
    pub fn tracks(&self, key: &str) -> bool {
        !self.room.is_full() || self.field(key).is_some()
    }

    /// What the values know their top-level fields by.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.key.as_str())
    }

    fn field(&self, key: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.key == key)
    }

    /// The arrays of each field's siblings. The fields are stored ones with their `room`, or else shown ones.
    fn build(&self, fields: &[&Field], room: Option<&Room>, batch: &Batch) -> Option<Vec<Vec<ArrayRef>>> {
        let mut builder = MembersBuilder::new(fields.iter().copied(), batch.len());
        let mut reader = RowReader::new(fields.iter().map(|field| field.key.as_str()));
        for stored in batch {
            let mut filling = Filling::new(room, stored.record.value.map_or(0, <[u8]>::len));
            let held = if let Some(members) = decode(&self.schemas, &stored) {
                builder.append(&members, &mut filling).0
            } else {
                filling.has_outgrown = reader.read(stored.record.value) && !self.room.is_full();
                let cells = builder.fields.iter_mut().zip(reader.cells());
                cells.fold(Held::All, |held, (field, &value)| held.min(field.append_value(value, &mut filling)))
            };
            if held == Held::Nothing || (filling.has_outgrown && room.is_some()) {
                return None;
            }
        }
        Some(builder.fields.into_iter().map(|field| field.finish()).collect())
    }

    /// `items` has one for each sibling of each field.
    fn in_id_order<T>(&self, items: impl Iterator<Item = T>) -> Vec<T> {
        let ids = self.fields.iter().flat_map(|field| &field.siblings).map(|sibling| sibling.id);
        let mut items: Vec<_> = ids.zip(items).collect();
        items.sort_by_key(|(id, _)| *id);
        items.into_iter().map(|(_, item)| item).collect()
    }
}

impl From<Versioned> for Columns {
    fn from(Versioned::V1(fields, room, followed, schemas): Versioned) -> Self {
        Self { fields, room, followed, schemas }
    }
}

impl From<Columns> for Versioned {
    fn from(Columns { fields, room, followed, schemas }: Columns) -> Self {
        Self::V1(fields, room, followed, schemas)
    }
}
