//! Rules out row groups and pages by a file's statistics.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection, RowSelector};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::statistics::Statistics;

use super::columns::{Stored, leaves};
use super::layout::Source;
use super::predicate::{Bounds, Predicate, Stretches};

/// `stored` is where the file has the predicate's columns.
pub(super) struct FileStatistics<'a> {
    pub file: &'a ArrowReaderMetadata,
    pub predicate: &'a Predicate,
    pub stored: &'a Stored,
}

impl<'a> FileStatistics<'a> {
    /// For each row group, whether a row of it may pass.
    pub fn row_groups(&self) -> Vec<bool> {
        let groups = self.file.metadata().row_groups();
        let rows = UInt64Array::from_iter_values(groups.iter().map(|group| group.num_rows() as u64));
        let mut stretches = Stretches::new(groups.len(), Some(Arc::new(rows.clone())));
        for (name, shown, roots) in self.columns() {
            let siblings = roots.iter().map(|&root| of_groups(&self.converter(root, shown)?, groups, shown));
            let bounds = siblings.collect::<Option<Vec<_>>>().and_then(|siblings| combine(siblings, &rows));
            stretches = stretches.with(name, bounds.unwrap_or_default());
        }
        self.predicate.may_pass(&stretches)
    }

    /// The rows of a group whose pages may pass. Columns have their own page breaks, so each is judged alone.
    pub fn pages(&self, group: usize) -> Option<RowSelection> {
        let selections = self.columns().filter_map(|(name, shown, roots)| {
            let [root] = roots[..] else { return None };
            let (converter, metadata, group) = (self.converter(root, shown)?, self.file.metadata(), [group]);
            let index = metadata.page_index()?.as_ref();
            let rows = converter.data_page_row_counts(index, metadata.row_groups(), &group).ok()??;
            let bounds = Bounds {
                min: Some(cast(&converter.data_page_mins(index, &group).ok()?, shown).ok()?),
                max: Some(cast(&converter.data_page_maxes(index, &group).ok()?, shown).ok()?),
                nulls: Some(Arc::new(converter.data_page_null_counts(index, &group).ok()?)),
            };
            let pages = Stretches::new(rows.len(), Some(Arc::new(rows.clone()))).with(name, bounds);
            let selector = |(wanted, &rows): (bool, &u64)| RowSelector { row_count: rows as usize, skip: !wanted };
            Some(self.predicate.may_pass(&pages).into_iter().zip(rows.values()).map(selector).collect::<RowSelection>())
        });
        selections.reduce(|all, next| all.intersection(&next))
    }

    /// The name, the shown type and the stored columns with values, of each column that statistics tell of.
    fn columns(&self) -> impl Iterator<Item = (&'a str, &'a DataType, Vec<usize>)> {
        let layout = &self.predicate.layout;
        let columns = layout.schema.fields().iter().zip(&self.stored.roots).zip(&layout.sources);
        let told_of = columns.filter(|(_, source)| match source {
            Source::Envelope => true,
            Source::Partition => false,
            Source::Typed(typed) => !typed.is_remainder(),
        });
        told_of.map(|((field, roots), _)| {
            let filled = roots.iter().copied().filter(|&root| !self.is_all_null(root));
            (field.name().as_str(), field.data_type(), filled.collect())
        })
    }

    /// Whether `holds` of the column's statistics in every row group in which it has a value.
    fn wherever_filled(&self, root: usize, holds: impl Fn(&Statistics) -> bool) -> bool {
        leaves(self.file, &[root]).all(|leaf| {
            self.file.metadata().row_groups().iter().all(|group| {
                let is_empty = |of: &Statistics| of.null_count_opt() == Some(group.num_rows() as u64);
                group.column(leaf).statistics().is_some_and(|of| is_empty(of) || holds(of))
            })
        })
    }

    fn is_all_null(&self, root: usize) -> bool {
        !self.file.schema().field(root).data_type().is_nested() && self.wherever_filled(root, |_| false)
    }

    /// `None` unless the column sorts as it is shown: numbers that are shown as text do not. Nor does NaN, which
    /// bounds leave out and comparisons do not.
    fn converter(&self, root: usize, shown: &DataType) -> Option<StatisticsConverter<'a>> {
        let field = self.file.schema().field(root);
        let is_widened = field.data_type().is_numeric() && matches!(shown, DataType::Int64 | DataType::Float64);
        let may_have_nan =
            || field.data_type().is_floating() && !self.wherever_filled(root, |of| of.nan_count_opt() == Some(0));
        if shown.is_nested() || (field.data_type() != shown && !is_widened) || may_have_nan() {
            return None;
        }
        let leaf = leaves(self.file, &[root]).next()?;
        let converter = StatisticsConverter::from_column_index(leaf, field, self.file.parquet_schema()).ok()?;
        let orders = self.file.metadata().file_metadata().column_orders().map(Vec::as_slice);
        Some(converter.with_missing_null_counts_as_zero(false).with_column_orders(orders))
    }
}

struct Sibling {
    min: ArrayRef,
    max: ArrayRef,
    nulls: UInt64Array,
}

fn of_groups(converter: &StatisticsConverter<'_>, groups: &[RowGroupMetaData], shown: &DataType) -> Option<Sibling> {
    Some(Sibling {
        min: cast(&converter.row_group_mins(groups).ok()?, shown).ok()?,
        max: cast(&converter.row_group_maxes(groups).ok()?, shown).ok()?,
        nulls: converter.row_group_null_counts(groups).ok()?,
    })
}

/// A file that predates a field has only nulls in it. Two siblings that both sort as shown are numbers.
fn combine(siblings: Vec<Sibling>, rows: &UInt64Array) -> Option<Bounds> {
    match &siblings[..] {
        [] => Some(Bounds { nulls: Some(Arc::new(rows.clone())), ..Bounds::default() }),
        [Sibling { min, max, nulls }] => {
            Some(Bounds { min: Some(min.clone()), max: Some(max.clone()), nulls: Some(Arc::new(nulls.clone())) })
        }
        [one, other] => {
            let extreme = |of: fn(&Sibling) -> &ArrayRef, wanted: Ordering| {
                let unknown = ScalarValue::try_from(of(one).data_type()).ok()?;
                let of_group = |group: usize| {
                    let is_empty =
                        |it: &&Sibling| it.nulls.is_valid(group) && it.nulls.value(group) == rows.value(group);
                    let bound = |it| ScalarValue::try_from_array(of(it), group).ok().filter(|bound| !bound.is_null());
                    let pick = |all: ScalarValue, next| if all.partial_cmp(&next) == Some(wanted) { all } else { next };
                    let bounds = [one, other].into_iter().filter(|it| !is_empty(it)).map(bound);
                    bounds.reduce(|all, next| Some(pick(all?, next?))).flatten().unwrap_or_else(|| unknown.clone())
                };
                ScalarValue::iter_to_array((0..rows.len()).map(of_group)).ok()
            };
            // A row has a value in one sibling at most.
            let counts = one.nulls.iter().zip(&other.nulls).zip(rows.values());
            let nulls: UInt64Array = counts.map(|((one, other), &rows)| (one? + other?).checked_sub(rows)).collect();
            let (min, max) = (extreme(|it| &it.min, Ordering::Less), extreme(|it| &it.max, Ordering::Greater));
            Some(Bounds { min, max, nulls: Some(Arc::new(nulls)) })
        }
        _ => None,
    }
}
