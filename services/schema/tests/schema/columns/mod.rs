//! From definitions, by way of their shapes, to typed columns.

mod avro;
mod json;
mod properties;
mod protobuf;

use std::slice;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use esker_cold::Columns;
use esker_cold::columns::ShownField;
use esker_schema::{Succession, inherit_keys};
use esker_types::schema::SchemaType;
use esker_types::shape::ShapeVersion;
use esker_types::{Batch, BatchBuilder, Offset, Record, Timestamp};

use crate::parse;

/// A topic with a clock that ticks at each step, and a typed file for each append.
#[derive(Default)]
struct Topic {
    history: Vec<ShapeVersion>,
    columns: Columns,
    files: Vec<(Batch, Vec<(i32, ArrayRef)>)>,
    clock: i64,
}

impl Topic {
    fn with(kind: SchemaType, definition: &str) -> Self {
        let mut topic = Self::default();
        topic.declare(kind, definition);
        topic
    }

    fn tick(&mut self) -> Timestamp {
        self.clock += 1;
        Timestamp(self.clock)
    }

    fn declare(&mut self, kind: SchemaType, definition: &str) {
        let (mut shape, version) = (parse(kind, definition).shape(), self.history.len() as u32 + 1);
        if let Some(earlier) = self.history.last() {
            inherit_keys(&mut shape, version, &earlier.shape, Succession::Evolved);
        }
        let created = self.tick();
        self.history.push(ShapeVersion { version, created, deleted: None, shape: Arc::new(shape) });
    }

    fn append(&mut self, values: &[impl AsRef<[u8]>]) {
        self.append_stamped(None, values);
    }

    fn append_stamped(&mut self, schema_version: Option<u64>, values: &[impl AsRef<[u8]>]) {
        let mut builder = BatchBuilder::default();
        values.iter().for_each(|it| builder.push_copy(&Record { schema_version, ..Record::of_value(it.as_ref()) }));
        let (batch, earlier) = (builder.finish().stamped(Offset(0), self.tick(), None), self.columns.clone());
        self.columns = self.followed();
        let fitted = self.columns.extract(&batch).is_some();
        assert!(self.columns.observe(&batch) || fitted);
        assert!(self.columns.extends(&earlier));
        let (fields, arrays) = (self.columns.stored_fields(), self.columns.extract(&batch).unwrap());
        assert!(fields.iter().map(|field| field.data_type()).eq(arrays.iter().map(|array| array.data_type())));
        let ids = fields.iter().map(|field| field.metadata()["PARQUET:field_id"].parse().unwrap());
        self.files.push((batch, ids.zip(arrays).collect()));
    }

    fn followed(&self) -> Columns {
        let mut columns = self.columns.clone();
        columns.follow(self.history.clone().into());
        columns
    }

    fn stored(&self) -> String {
        described(&self.followed().stored_fields())
    }

    fn shown(&self) -> String {
        described(&ShownField::union(&[self.followed()]).iter().map(ShownField::field).collect::<Vec<_>>())
    }

    /// What SQL shows, from the files or else from the values: `|` between cells.
    fn read(&self, from_files: bool) -> Vec<String> {
        let columns = self.followed();
        let (fields, options) = (ShownField::union(slice::from_ref(&columns)), FormatOptions::new().with_null("-"));
        let rows = self.files.iter().flat_map(|(batch, file)| {
            let arrays = match from_files {
                true => fields.iter().map(|field| field.merge(&columns, file, batch.len()).unwrap()).collect(),
                false => ShownField::extract(&fields, &columns, batch).unwrap(),
            };
            assert!(fields.iter().zip(&arrays).all(|(field, array)| field.field().data_type() == array.data_type()));
            let cells: Vec<_> = arrays.iter().map(|array| ArrayFormatter::try_new(array, &options).unwrap()).collect();
            let row = |row| cells.iter().map(|cells| cells.value(row).to_string()).collect::<Vec<_>>().join("|");
            (0..batch.len()).map(row).collect::<Vec<_>>()
        });
        rows.collect()
    }

    #[track_caller]
    fn rows(&self) -> Vec<String> {
        assert_eq!(self.read(true), self.read(false));
        self.read(true)
    }
}

fn described(fields: &[FieldRef]) -> String {
    let fields = fields.iter().map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
    fields.collect::<Vec<_>>().join(", ")
}

fn type_name(of: &DataType) -> String {
    match of {
        DataType::Struct(members) => format!("{{{}}}", described(members)),
        DataType::List(item) => format!("[{}]", type_name(item.data_type())),
        DataType::Map(entries, _) => format!("Map{}", type_name(entries.data_type())),
        DataType::Timestamp(..) => "Timestamp".to_owned(),
        scalar => scalar.to_string(),
    }
}
