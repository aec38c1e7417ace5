//! The columns that a scan yields, and where each comes from.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use esker_cold::columns::ShownField;
use esker_cold::query::TablePart;

use super::PARTITION;

#[derive(Clone)]
pub(super) enum Source {
    Envelope,
    Partition,
    Typed(ShownField),
}

#[derive(Clone)]
pub(super) struct Layout {
    pub schema: SchemaRef,
    /// One for each column.
    pub sources: Vec<Source>,
}

impl Layout {
    /// `schema` ends with the columns of `typed`.
    pub fn new(schema: SchemaRef, typed: Vec<ShownField>) -> Self {
        let leading = &schema.fields()[..schema.fields().len() - typed.len()];
        let leading =
            leading.iter().map(|it| if it.name() == PARTITION { Source::Partition } else { Source::Envelope });
        let sources = leading.chain(typed.into_iter().map(Source::Typed)).collect();
        Self { schema, sources }
    }

    pub fn project(&self, columns: &[usize]) -> Result<Self, ArrowError> {
        let schema = Arc::new(self.schema.project(columns)?);
        Ok(Self { schema, sources: columns.iter().map(|&column| self.sources[column].clone()).collect() })
    }

    pub fn typed(&self) -> impl Iterator<Item = &ShownField> {
        self.sources.iter().filter_map(|source| match source {
            Source::Typed(field) => Some(field),
            Source::Envelope | Source::Partition => None,
        })
    }

    /// A batch may have rows and no columns.
    pub fn batch(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch, ArrowError> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)
    }
}

pub(super) fn partition_of(part: &TablePart) -> i32 {
    part.partition.unwrap_or(0) as i32
}

pub(super) fn partition_column(partition: i32, rows: usize) -> ArrayRef {
    Arc::new(Int32Array::from_value(partition, rows))
}
