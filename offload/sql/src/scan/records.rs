//! Reads rows through a topic's cursor, computing typed columns from the values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use esker_cold::columns::ShownField;
use esker_cold::query::TablePart;
use esker_types::{Batch, Error, Offset, envelope};
use futures::{Stream, TryStreamExt};

use super::layout::{Layout, Source, partition_column, partition_of};
use super::{BATCH_BYTES, BATCH_ROWS, Scan};
use crate::errors::carry;

pub(super) fn read(scan: Arc<Scan>, part: usize, offsets: Range<Offset>) -> impl Stream<Item = Result<RecordBatch>> {
    async_stream::try_stream! {
        let part = &scan.table.parts[part];
        let converter = Converter::new(&scan.layout, part);
        let rows = scan.limit.map_or(BATCH_ROWS, |limit| limit.clamp(1, BATCH_ROWS));
        let mut batches = part.records.read(offsets.clone());
        while let Some(batch) = batches.try_next().await.map_err(carry)? {
            for chunk in batch.within(offsets.clone()).chunks(rows, BATCH_BYTES) {
                scan.table.resources.scanned.from_records.inc_by(chunk.len() as u64);
                let mut batch = converter.convert(&chunk)?;
                if let Some(predicate) = scan.predicate.as_ref().filter(|_| scan.ordered) {
                    batch = filter_record_batch(&batch, &predicate.test(&batch.project(&predicate.columns)?)?)?;
                }
                yield batch;
            }
        }
    }
}

struct Converter<'a> {
    layout: &'a Layout,
    envelope: SchemaRef,
    typed: Vec<ShownField>,
    part: &'a TablePart,
}

impl<'a> Converter<'a> {
    fn new(layout: &'a Layout, part: &'a TablePart) -> Self {
        let fields = layout.schema.fields().iter().zip(&layout.sources);
        let envelope = fields.filter(|(_, source)| matches!(source, Source::Envelope)).map(|(field, _)| field.clone());
        let envelope = Arc::new(Schema::new(envelope.collect::<Vec<_>>()));
        Self { layout, envelope, typed: layout.typed().cloned().collect(), part }
    }

    fn convert(&self, records: &Batch) -> Result<RecordBatch> {
        let envelope = envelope::to_arrow(records, &self.envelope).map_err(carry)?;
        let typed = ShownField::extract(&self.typed, &self.part.columns, records)
            .ok_or_else(|| carry(Error::internal("a record does not fit the columns that were planned for it")))?;
        let (mut envelope, mut typed) = (envelope.columns().iter().cloned(), typed.into_iter());
        let columns = self.layout.sources.iter().filter_map(|source| match source {
            Source::Envelope => envelope.next(),
            Source::Partition => Some(partition_column(partition_of(self.part), records.len())),
            Source::Typed(_) => typed.next(),
        });
        Ok(self.layout.batch(columns.collect(), records.len())?)
    }
}
