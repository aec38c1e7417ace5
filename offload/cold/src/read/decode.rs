//! From fetched pages to records.

use esker_types::limits::MIB;
use esker_types::{Batch, envelope};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelectionPolicy, RowSelector};

use super::{Fetched, FileIndex, Step};

const BATCH_BYTES: usize = MIB;

/// An error says what is wrong with the file.
pub fn decode(index: &FileIndex, step: &Step, fetched: Fetched) -> Result<Vec<Batch>, Box<dyn std::error::Error>> {
    let skipped = (step.rows.start - index.group_starts[step.group]) as usize;
    let rows = (step.rows.end - step.rows.start) as usize;
    let pieces = ((step.bytes as usize + BATCH_BYTES / 2) / BATCH_BYTES).max(1);
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, index.arrow.clone())
        .with_projection(ProjectionMask::leaves(index.arrow.parquet_schema(), step.leaves.iter().copied()))
        .with_row_groups(vec![step.group])
        .with_row_selection(vec![RowSelector::skip(skipped), RowSelector::select(rows)].into())
        // The other policies decode skipped rows, whose pages were not fetched.
        .with_row_selection_policy(RowSelectionPolicy::Selectors)
        .with_batch_size(rows.div_ceil(pieces))
        .build()?;
    let mut batches = Vec::with_capacity(pieces);
    for columns in reader {
        // Records of very unequal sizes can put most of the bytes in one piece.
        batches.extend(envelope::stored_from_arrow(&columns?)?.chunks(usize::MAX, 2 * BATCH_BYTES));
    }
    if batches.iter().map(Batch::len).sum::<usize>() != rows {
        return Err("it has fewer rows than its footer lists".into());
    }
    Ok(batches)
}
