//! Typed columns: what is stored, and what SQL is shown.

mod properties;
mod rules;

use arrow::array::{Array, ArrayRef};
use arrow::util::display::array_value_to_string;
use esker_cold::Columns;
use esker_cold::columns::ShownField;
use esker_types::{Batch, BatchBuilder, Record};

fn batch(values: &[impl AsRef<[u8]>]) -> Batch {
    let mut builder = BatchBuilder::default();
    values.iter().for_each(|value| builder.push(&Record::of_value(value.as_ref())).unwrap());
    builder.finish()
}

fn observed(batches: &[&Batch]) -> Columns {
    let mut columns = Columns::default();
    for batch in batches {
        columns.observe(batch);
    }
    columns
}

fn cells(array: &ArrayRef) -> Vec<String> {
    let nulls = array.logical_nulls();
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    (0..array.len())
        .map(|row| if is_null(row) { "NULL".into() } else { array_value_to_string(array, row).unwrap() })
        .collect()
}

/// What SQL shows of `batch` when it reads a file that was written with `columns`.
fn from_storage(field: &ShownField, columns: &Columns, batch: &Batch) -> ArrayRef {
    let ids = columns.stored_fields().into_iter().map(|field| field.metadata()["PARQUET:field_id"].parse().unwrap());
    let file: Vec<_> = ids.zip(columns.extract(batch).unwrap()).collect();
    field.merge(columns, &file, batch.len()).unwrap()
}
