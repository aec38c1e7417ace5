//! From fetched pages to records.

use std::error::Error;

use esker_types::envelope;
use esker_types::limits::MIB;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelectionPolicy, RowSelector,
};

use super::pages::{Piece, pages_of};
use super::{Fetched, FileIndex, Step};

const BATCH_BYTES: usize = MIB;
const TOO_FEW_ROWS: &str = "it has fewer rows than its footer lists";

/// An error says what is wrong with the file.
pub fn decode(index: &FileIndex, step: &Step, fetched: Fetched) -> Result<Vec<Piece>, Box<dyn Error>> {
    let rows = (step.rows.end - step.rows.start) as usize;
    if step.keeps_pages
        && let Some(pages) = pages_of(index, step, &fetched)?
    {
        let others = step.leaves.iter().copied().filter(|leaf| *leaf != index.value_leaf);
        let columns = columns(index, step, others, rows, fetched)?.next().transpose()?;
        let (columns, mut end) = (columns.filter(|all| all.num_rows() == rows).ok_or(TOO_FEW_ROWS)?, 0);
        let piece = |(rows, page)| {
            end += rows;
            Ok(Piece { records: envelope::stored_from_arrow(&columns.slice(end - rows, rows))?, page: Some(page) })
        };
        return pages.into_iter().map(piece).collect();
    }
    let count = ((step.bytes as usize + BATCH_BYTES / 2) / BATCH_BYTES).max(1);
    let mut pieces = Vec::with_capacity(count);
    for columns in columns(index, step, step.leaves.iter().copied(), rows.div_ceil(count), fetched)? {
        // Records of very unequal sizes can put most of the bytes in one piece.
        pieces.extend(envelope::stored_from_arrow(&columns?)?.chunks(usize::MAX, 2 * BATCH_BYTES).map(Piece::from));
    }
    if pieces.iter().map(|piece| piece.records.len()).sum::<usize>() != rows {
        return Err(TOO_FEW_ROWS.into());
    }
    Ok(pieces)
}

fn columns(
    index: &FileIndex,
    step: &Step,
    leaves: impl Iterator<Item = usize>,
    rows_at_once: usize,
    fetched: Fetched,
) -> parquet::errors::Result<ParquetRecordBatchReader> {
    let skipped = (step.rows.start - index.group_starts[step.group]) as usize;
    let rows = (step.rows.end - step.rows.start) as usize;
    ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, index.arrow.clone())
        .with_projection(ProjectionMask::leaves(index.arrow.parquet_schema(), leaves))
        .with_row_groups(vec![step.group])
        .with_row_selection(vec![RowSelector::skip(skipped), RowSelector::select(rows)].into())
        // The other policies decode skipped rows, whose pages were not fetched.
        .with_row_selection_policy(RowSelectionPolicy::Selectors)
        .with_batch_size(rows_at_once)
        .build()
}
