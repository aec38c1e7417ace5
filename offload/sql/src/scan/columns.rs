//! Reads rows from the columns of a typed Parquet file.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::error::ArrowError;
use datafusion::error::{DataFusionError, Result};
use esker_cold::query::TablePart;
use esker_cold::{ColdFile, ColdRun};
use esker_types::{Error, envelope};
use futures::{Stream, TryStreamExt};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderMetadata, ArrowReaderOptions, RowFilter, RowSelection,
};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, RowGroupMetaData};

use super::layout::{Layout, Source, partition_column, partition_of};
use super::predicate::Predicate;
use super::statistics::FileStatistics;
use super::{BATCH_BYTES, BATCH_ROWS, Scan};
use crate::errors::{carried, carry};

/// Reads one of `shares` consecutive sets of the run's row groups.
pub(super) fn read(
    scan: Arc<Scan>,
    part: usize,
    run: usize,
    (share, shares): (usize, usize),
) -> impl Stream<Item = Result<RecordBatch>> {
    async_stream::try_stream! {
        let (parts, resources) = (&scan.table.parts, &scan.table.resources);
        let run = &parts[part].cold[run];
        let unreadable = |error: ParquetError| unreadable(run, &error);
        let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
        let file = ArrowReaderMetadata::load_async(&mut resources.reader.file(&run.object), options).await;
        let file = file.map_err(unreadable)?;
        let find = |layout| Stored::find(&file, parts, part, layout);
        let stored = find(&scan.layout);
        let filter = scan.predicate.as_ref().map(|predicate| (predicate, find(&predicate.layout)));
        let statistics = filter.as_ref().map(|(predicate, stored)| FileStatistics { file: &file, predicate, stored });
        let keys = scan.predicate.as_ref().and_then(|predicate| predicate.required_values(envelope::KEY));

        let groups = groups_of(&file, run, statistics.as_ref())?;
        for (group, of_run) in &groups[groups.len() * share / shares..groups.len() * (share + 1) / shares] {
            let pages = statistics.as_ref().and_then(|statistics| statistics.pages(*group));
            let selection = pages.map_or_else(|| of_run.clone(), |pages| pages.intersection(of_run));
            let rows = selection.row_count().min(scan.limit.unwrap_or(usize::MAX));
            let input = resources.reader.file(&run.object);
            let mut builder = ParquetRecordBatchStreamBuilder::new_with_metadata(input, file.clone());
            if rows == 0 || lacks_keys(&mut builder, *group, keys.as_deref()).await.map_err(unreadable)? {
                continue;
            }
            resources.scanned.from_columns.inc_by(rows as u64);
            builder = builder
                .with_row_groups(vec![*group])
                .with_row_selection(selection)
                .with_limit(rows)
                .with_batch_size(stored.batch_rows(&file, file.metadata().row_group(*group)))
                .with_projection(stored.mask(&file));
            let refusal = Refusal::default();
            // Filtering first spares the pages of the other columns in which no row passes.
            if let Some((predicate, tested)) = filter.as_ref().filter(|_| scan.ordered) {
                builder = builder.with_row_filter(row_filter(&file, predicate, tested, refusal.clone()));
            }
            let mut batches = builder.build().map_err(unreadable)?;
            let failure = |error| refusal.lock().take().unwrap_or_else(|| unreadable(error));
            while let Some(batch) = batches.try_next().await.map_err(failure)? {
                yield stored.convert(&batch, &scan.layout).map_err(|error| self::unreadable(run, &error))?;
            }
        }
    }
}

fn unreadable(run: &ColdRun, error: &(dyn std::error::Error + 'static)) -> DataFusionError {
    carry(carried(error).unwrap_or_else(|| Error::damaged(format!("{} cannot be read: {error}", run.object.path))))
}

/// The row groups that may have a row that passes, each with its rows that belong to the run.
fn groups_of(
    file: &ArrowReaderMetadata,
    run: &ColdRun,
    statistics: Option<&FileStatistics<'_>>,
) -> Result<Vec<(usize, RowSelection)>> {
    let wanted = statistics.map(FileStatistics::row_groups);
    let (mut groups, mut first) = (Vec::new(), 0);
    for (index, group) in file.metadata().row_groups().iter().enumerate() {
        let rows = group.num_rows() as u64;
        let within = |row: u64| row.saturating_sub(first).min(rows) as usize;
        let of_run = within(run.rows.start)..within(run.rows.end);
        if !of_run.is_empty() && wanted.as_ref().is_none_or(|wanted| wanted[index]) {
            groups.push((index, RowSelection::from_consecutive_ranges([of_run].into_iter(), rows as usize)));
        }
        first += rows;
    }
    if first < run.rows.end {
        return Err(carry(Error::damaged(format!("{} has {first} rows, not {}", run.object.path, run.rows.end))));
    }
    Ok(groups)
}

/// Whether the row group's bloom filter rules out all of `keys`.
async fn lacks_keys(
    file: &mut ParquetRecordBatchStreamBuilder<ColdFile>,
    group: usize,
    keys: Option<&[&[u8]]>,
) -> Result<bool, ParquetError> {
    let column = file.parquet_schema().columns().iter().position(|column| column.path().parts() == [envelope::KEY]);
    let (Some(keys), Some(column)) = (keys, column) else { return Ok(false) };
    let filter = file.get_row_group_column_bloom_filter(group, column).await?;
    Ok(filter.is_some_and(|filter| !keys.iter().any(|&key| filter.check(key))))
}

/// Why a filter failed, such as a division by zero. Parquet's own error would make it look like damage.
type Refusal = Arc<Mutex<Option<DataFusionError>>>;

fn row_filter(file: &ArrowReaderMetadata, predicate: &Predicate, stored: &Stored, refusal: Refusal) -> RowFilter {
    let (mask, predicate, stored) = (stored.mask(file), predicate.clone(), stored.clone());
    let test = move |batch: RecordBatch| {
        predicate.test(&stored.convert(&batch, &predicate.layout)?).map_err(|error| {
            *refusal.lock() = Some(error);
            ArrowError::ComputeError("the filter failed".to_owned())
        })
    };
    RowFilter::new(vec![Box::new(ArrowPredicateFn::new(mask, test))])
}

/// Where one file has the columns of a [`Layout`].
#[derive(Clone)]
pub(super) struct Stored {
    /// For each column, the file's top-level columns that hold it: none if the file predates it.
    pub roots: Vec<Vec<usize>>,
    /// All of `roots` in order, as a batch read from the file has them.
    read: Vec<usize>,
    /// The field id of each of the file's top-level columns.
    ids: Vec<Option<i32>>,
    parts: Arc<[TablePart]>,
    /// The one that the file belongs to.
    part: usize,
}

impl Stored {
    fn find(file: &ArrowReaderMetadata, parts: &Arc<[TablePart]>, part: usize, layout: &Layout) -> Self {
        let fields = file.parquet_schema().root_schema().get_fields().iter().map(|field| field.get_basic_info());
        let ids: Vec<_> = fields.map(|field| field.has_id().then(|| field.id())).collect();
        let (columns, with_id) = (&parts[part].columns, |id| ids.iter().position(|&other| other == Some(id)));
        let roots = layout.schema.fields().iter().zip(&layout.sources).map(|(field, source)| match source {
            Source::Envelope => file.schema().index_of(field.name()).into_iter().collect(),
            Source::Partition => Vec::new(),
            Source::Typed(typed) => columns.field_ids(typed.key()).into_iter().filter_map(with_id).collect(),
        });
        let roots: Vec<Vec<_>> = roots.collect();
        let mut read = roots.concat();
        read.sort_unstable();
        read.dedup();
        Self { roots, read, ids, parts: parts.clone(), part }
    }

    fn mask(&self, file: &ArrowReaderMetadata) -> ProjectionMask {
        ProjectionMask::roots(file.parquet_schema(), self.read.iter().copied())
    }

    /// Records may have megabytes each.
    fn batch_rows(&self, file: &ArrowReaderMetadata, group: &RowGroupMetaData) -> usize {
        let chunks = leaves(file, &self.read).map(|leaf| group.column(leaf));
        let bytes: i64 = chunks.map(|it| it.unencoded_byte_array_data_bytes().unwrap_or(it.uncompressed_size())).sum();
        let row_bytes = usize::try_from(bytes / group.num_rows().max(1)).unwrap_or(0);
        (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS)
    }

    fn convert(&self, batch: &RecordBatch, layout: &Layout) -> Result<RecordBatch, ArrowError> {
        let (rows, part) = (batch.num_rows(), &self.parts[self.part]);
        let array = |root| batch.column(self.read.partition_point(|read| read < root)).clone();
        let columns = layout.schema.fields().iter().zip(&layout.sources).zip(&self.roots);
        let columns = columns.map(|((field, source), roots)| {
            let arrays: Vec<(i32, ArrayRef)> =
                roots.iter().map(|root| (self.ids[*root].unwrap_or_default(), array(root))).collect();
            match (source, arrays.first()) {
                (Source::Envelope, Some((_, array))) => cast(array, field.data_type()),
                (Source::Envelope, None) => Ok(new_null_array(field.data_type(), rows)),
                (Source::Partition, _) => Ok(partition_column(partition_of(part), rows)),
                (Source::Typed(typed), _) => typed.merge(&part.columns, &arrays, rows).ok_or_else(|| {
                    ArrowError::SchemaError(format!("{} is not of the type that the topic records", field.name()))
                }),
            }
        });
        layout.batch(columns.collect::<Result<_, _>>()?, rows)
    }
}

/// The Parquet columns that make up the top-level columns `roots`.
pub(super) fn leaves(file: &ArrowReaderMetadata, roots: &[usize]) -> impl Iterator<Item = usize> {
    let schema = file.parquet_schema();
    (0..schema.num_columns()).filter(move |&leaf| roots.contains(&schema.get_column_root_idx(leaf)))
}
