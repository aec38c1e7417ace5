//! Rules out row groups and pages by a file's statistics.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection, RowSelector};
use parquet::file::metadata::RowGroupMetaData;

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
            let &[root] = roots else { return None };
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

    /// The name, the shown type and the stored columns of each column that files hold.
    fn columns(&self) -> impl Iterator<Item = (&'a str, &'a DataType, &'a [usize])> {
        let layout = &self.predicate.layout;
        let columns = layout.schema.fields().iter().zip(&self.stored.roots).zip(&layout.sources);
        columns
            .filter(|(_, source)| !matches!(source, Source::Partition))
            .map(|((field, roots), _)| (field.name().as_str(), field.data_type(), roots.as_slice()))
    }

    /// `None` unless the column sorts as it is shown: numbers that are shown as text do not.
    fn converter(&self, root: usize, shown: &DataType) -> Option<StatisticsConverter<'a>> {
        let field = self.file.schema().field(root);
        let widened = (field.data_type(), shown) == (&DataType::Int64, &DataType::Float64);
        if shown.is_nested() || (field.data_type() != shown && !widened) {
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
            let extreme = |of: fn(&Sibling) -> &ArrayRef, pick: fn(f64, f64) -> f64| {
                let of_group = |group: usize| {
                    let is_empty =
                        |it: &&Sibling| it.nulls.is_valid(group) && it.nulls.value(group) == rows.value(group);
                    let bound = |it: &Sibling| {
                        let bounds = of(it).as_primitive_opt::<Float64Type>()?;
                        bounds.is_valid(group).then(|| bounds.value(group))
                    };
                    let bounds = [one, other].into_iter().filter(|it| !is_empty(it)).map(bound);
                    bounds.reduce(|all, next| Some(pick(all?, next?)))?
                };
                Some(Arc::new((0..rows.len()).map(of_group).collect::<Float64Array>()) as ArrayRef)
            };
            // A row has a value in one sibling at most.
            let counts = one.nulls.iter().zip(&other.nulls).zip(rows.values());
            let nulls: UInt64Array = counts.map(|((one, other), &rows)| (one? + other?).checked_sub(rows)).collect();
            let (min, max) = (extreme(|it| &it.min, f64::min), extreme(|it| &it.max, f64::max));
            Some(Bounds { min, max, nulls: Some(Arc::new(nulls)) })
        }
        _ => None,
    }
}
