//! Records as the rows of their topic's table. Only the columns that the query uses are filled.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, NullArray, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use esker_cold::Columns;
use esker_cold::columns::ShownField;
use esker_types::{Batch, Error, Result, envelope, quoted};

use super::batch_of;

pub(super) struct Rows {
    pub columns: Columns,
    /// All of the table's.
    fields: Vec<FieldRef>,
    envelope: SchemaRef,
    typed: Vec<ShownField>,
    awaited: Vec<FieldRef>,
}

fn shown(columns: &Columns) -> Vec<ShownField> {
    ShownField::union(std::slice::from_ref(columns))
}

fn plain(field: &Field) -> FieldRef {
    Arc::new(Field::new(field.name(), field.data_type().clone(), true))
}

impl Rows {
    pub fn new(columns: Columns) -> Self {
        let (envelope, typed) = (envelope::read_schema(), shown(&columns));
        let mut fields: Vec<_> = envelope.fields().iter().map(|field| plain(field)).collect();
        fields.push(Arc::new(Field::new(envelope::PARTITION, DataType::Int32, true)));
        fields.extend(typed.iter().map(|shown| plain(&shown.field())));
        Self { columns, fields, envelope, typed, awaited: Vec::new() }
    }

    pub fn fields(&self) -> Vec<FieldRef> {
        self.fields.clone()
    }

    pub fn has_typed(&self) -> bool {
        !self.typed.is_empty()
    }

    pub fn keep(&mut self, used: &HashSet<String>, awaited: Vec<FieldRef>) {
        let envelope = self.envelope.fields().iter().filter(|field| used.contains(field.name())).cloned();
        self.envelope = Arc::new(Schema::new(envelope.collect::<Vec<_>>()));
        self.typed.retain(|shown| used.contains(shown.field().name()));
        self.fields.extend(awaited.iter().cloned());
        self.awaited = awaited;
    }

    /// `None` if the records need wider columns, which `columns` then has.
    pub fn convert(&mut self, records: &Batch, partition: Option<u32>) -> Result<Option<RecordBatch>> {
        let typed = ShownField::extract(&self.typed, &self.columns, records);
        if (typed.is_none() || !self.awaited.is_empty()) && self.widen(records)? {
            return Ok(None);
        }
        let typed = typed.ok_or_else(|| Error::invalid("a value does not fit its column"))?;
        let (envelope, count) = (envelope::to_arrow(records, &self.envelope)?, records.len());
        let names: Vec<_> = self.typed.iter().map(ShownField::field).collect();
        let column = |field: &FieldRef| -> ArrayRef {
            match (names.iter().position(|own| own.name() == field.name()), envelope.column_by_name(field.name())) {
                (Some(place), _) => typed[place].clone(),
                (_, Some(array)) => array.clone(),
                _ if field.name() != envelope::PARTITION => Arc::new(NullArray::new(count)),
                _ => match partition {
                    Some(number) => Arc::new(Int32Array::from_value(number as i32, count)),
                    None => new_null_array(field.data_type(), count),
                },
            }
        };
        batch_of(self.fields.iter().map(|field| (field.name(), column(field)))).map(Some)
    }

    /// A column may get its first type, and one of integers may come to hold decimals. Says whether any has changed.
    fn widen(&mut self, records: &Batch) -> Result<bool> {
        let mut grown = self.columns.clone();
        grown.observe(records);
        let fields: Vec<_> = shown(&grown).iter().map(ShownField::field).collect();
        let has_come = |awaited: &FieldRef| fields.iter().any(|it| it.name().eq_ignore_ascii_case(awaited.name()));
        let mut has_grown = self.awaited.iter().any(has_come);
        for before in self.typed.iter().map(ShownField::field) {
            let Some(after) = fields.iter().find(|after| after.name() == before.name()) else { continue };
            has_grown |= match (before.data_type(), after.data_type()) {
                (before, after) if before == after => false,
                (DataType::Null, _) | (DataType::Int32 | DataType::Int64, DataType::Int64 | DataType::Float64) => true,
                (kind, _) => {
                    let (name, kind) = (quoted(before.name()), kind.to_string().to_lowercase());
                    return Err(Error::invalid(format!("the value of {name} does not fit its column, of type {kind}")));
                }
            };
        }
        if has_grown && records.len() > 1 {
            // The caller halves them, so that a type does not depend on which records are read together.
            return Err(Error::invalid("one of the records needs wider columns"));
        } else if has_grown {
            self.columns = grown;
        }
        Ok(has_grown)
    }
}
