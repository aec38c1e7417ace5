//! A scan's filters: which rows pass them, and which stretches of rows cannot.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::utils::Guarantee;
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use super::layout::Layout;

#[derive(Clone)]
pub(super) struct Predicate {
    /// The columns that the filters use.
    pub layout: Layout,
    /// Where the scan has them.
    pub columns: Vec<usize>,
    test: Arc<dyn PhysicalExpr>,
    pruning: Option<Arc<PruningPredicate>>,
}

impl Predicate {
    /// DataFusion applies every filter again, so one that cannot be used here is left out.
    pub fn new(session: &dyn Session, filters: &[Expr], scanned: &Layout) -> Result<Option<Self>> {
        let used = filters.iter().flat_map(Expr::column_refs);
        let columns: BTreeSet<_> = used.filter_map(|column| scanned.schema.index_of(column.name()).ok()).collect();
        let columns = Vec::from_iter(columns);
        let layout = scanned.project(&columns)?;
        let schema = DFSchema::try_from(layout.schema.clone())?;
        let compile = |filter: &Expr| session.create_physical_expr(unnormalize_col(filter.clone()), &schema).ok();
        let tests: Vec<_> = filters.iter().filter(|filter| !filter.is_volatile()).filter_map(compile).collect();
        if tests.is_empty() {
            return Ok(None);
        }
        let test = conjunction(tests);
        let pruning = PruningPredicateBuilder::new().with_file_schema(layout.schema.clone()).build(test.clone());
        Ok(Some(Self { layout, columns, test, pruning }))
    }

    /// `batch` has the columns of `self.layout`.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        Ok(as_boolean_array(&self.test.evaluate(batch)?.into_array(batch.num_rows())?)?.clone())
    }

    /// For each stretch, false only if none of its rows can pass.
    pub fn may_pass(&self, stretches: &Stretches) -> Vec<bool> {
        let pruned = self.pruning.as_ref().and_then(|pruning| pruning.prune(stretches).ok());
        pruned.unwrap_or_else(|| vec![true; stretches.count])
    }

    /// The values of which a passing row must have one in the binary `column`, if the filters say so.
    pub fn required_values(&self, column: &str) -> Option<Vec<&[u8]>> {
        let mut guarantees = self.pruning.as_ref()?.literal_guarantees().iter();
        let required = guarantees.find(|it| it.guarantee == Guarantee::In && it.column.name() == column)?;
        let values = required.literals.iter().map(|literal| match literal {
            ScalarValue::Binary(bytes) => bytes.as_deref(),
            _ => None,
        });
        values.collect()
    }

    /// Trims from both ends of `range` the values of `column`, a number or a time, that cannot pass.
    /// Bisecting with the pruning predicate understands every filter that it does, casts and ORs included.
    pub fn narrow(&self, column: &str, range: Range<i64>) -> Range<i64> {
        let Ok(field) = self.layout.schema.field_with_name(column) else { return range };
        let excluded = |values: Range<i64>| {
            let array = |value| cast(&Int64Array::from(vec![value]), field.data_type()).ok();
            let bounds = Bounds { min: array(values.start), max: array(values.end - 1), nulls: None };
            !self.may_pass(&Stretches::new(1, None).with(column, bounds))[0]
        };
        let start = range.start + longest(range.end - range.start, |n| excluded(range.start..range.start + n));
        start..range.end - longest(range.end - start, |n| excluded(range.end - n..range.end))
    }
}

/// The greatest length up to `most` that `holds` for, or zero.
fn longest(most: i64, holds: impl Fn(i64) -> bool) -> i64 {
    if most <= 0 || !holds(1) {
        return 0;
    }
    let (mut good, mut bad) = (1, most + 1);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *(if holds(middle) { &mut good } else { &mut bad }) = middle;
    }
    good
}

/// What is known of one column, with an item for each stretch. Null or `None` is unknown.
#[derive(Clone, Default)]
pub(super) struct Bounds {
    pub min: Option<ArrayRef>,
    pub max: Option<ArrayRef>,
    pub nulls: Option<ArrayRef>,
}

/// Statistics of runs, row groups or pages.
pub(super) struct Stretches {
    count: usize,
    rows: Option<ArrayRef>,
    columns: HashMap<String, Bounds>,
}

impl Stretches {
    pub fn new(count: usize, rows: Option<ArrayRef>) -> Self {
        Self { count, rows, columns: HashMap::new() }
    }

    pub fn with(mut self, column: &str, bounds: Bounds) -> Self {
        self.columns.insert(column.to_owned(), bounds);
        self
    }
}

impl PruningStatistics for Stretches {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.columns.get(column.name())?.min.clone()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.columns.get(column.name())?.max.clone()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.columns.get(column.name())?.nulls.clone()
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        self.rows.clone()
    }

    fn num_containers(&self) -> usize {
        self.count
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
