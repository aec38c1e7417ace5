//! A topic's Parquet columns as an Iceberg schema, with the same field ids.

use std::collections::BTreeSet;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use esker_types::envelope::FIELD_ID_KEY;
use serde_json::{Value, json};

use crate::{Columns, format};

pub(super) struct Schema {
    pub json: Value,
    /// Rises whenever a column is added or renamed.
    pub id: i64,
    pub last_column_id: i32,
    /// The columns with one plain value in each row. Only they get statistics.
    pub scalars: BTreeSet<i32>,
}

impl Schema {
    pub fn of(columns: &Columns) -> Self {
        let mut schema = Self { json: Value::Null, id: 0, last_column_id: 0, scalars: BTreeSet::new() };
        let fields = schema.fields(format::file_schema(columns.stored_fields()).fields(), false);
        schema.id = i64::from(schema.last_column_id) + i64::from(columns.schema_version());
        schema.json = json!({"type": "struct", "schema-id": schema.id, "fields": fields});
        schema
    }

    /// Leaves out a field of a type that Iceberg lacks. Its values are still in `_value`.
    fn fields(&mut self, fields: &Fields, repeated: bool) -> Vec<Value> {
        let described = fields.iter().filter_map(|field| {
            let (id, kind) = self.id_and_type(field, repeated)?;
            Some(json!({"id": id, "name": field.name(), "required": !field.is_nullable(), "type": kind}))
        });
        described.collect()
    }

    fn id_and_type(&mut self, field: &Field, repeated: bool) -> Option<(i32, Value)> {
        let id = field.metadata().get(FIELD_ID_KEY)?.parse().ok()?;
        self.last_column_id = self.last_column_id.max(id);
        let kind = match field.data_type() {
            DataType::Struct(fields) => json!({"type": "struct", "fields": self.fields(fields, repeated)}),
            DataType::List(element) => {
                let (id, kind) = self.id_and_type(element, true)?;
                json!({"type": "list", "element-id": id, "element": kind, "element-required": !element.is_nullable()})
            }
            DataType::Map(entries, _) => {
                let DataType::Struct(pair) = entries.data_type() else { return None };
                let (key_id, key) = self.id_and_type(pair.first()?, true)?;
                let (value_id, value) = self.id_and_type(pair.last()?, true)?;
                json!({
                    "type": "map", "key-id": key_id, "key": key,
                    "value-id": value_id, "value": value, "value-required": false,
                })
            }
            plain => {
                let name = primitive(plain)?;
                self.scalars.extend((!repeated).then_some(id));
                name.into()
            }
        };
        Some((id, kind))
    }
}

fn primitive(data_type: &DataType) -> Option<String> {
    let name = match data_type {
        DataType::Decimal128(precision, scale) => return Some(format!("decimal({precision}, {scale})")),
        DataType::Boolean => "boolean",
        DataType::Int32 => "int",
        DataType::Int64 => "long",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Utf8 => "string",
        DataType::Binary => "binary",
        DataType::Date32 => "date",
        DataType::Timestamp(TimeUnit::Microsecond, Some(_)) => "timestamptz",
        DataType::Timestamp(TimeUnit::Microsecond, None) => "timestamp",
        DataType::Time64(TimeUnit::Microsecond) => "time",
        _ => return None,
    };
    Some(name.to_owned())
}
