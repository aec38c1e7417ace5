//! Finds the first row of each partition without a sort. It is how a query asks for the latest record of each key.
//!
//! `row_number() over (partition by k order by t) = 1` becomes a grouping by `k` that keeps one row for each group.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, Window, col, lit,
};

use super::first_row::FirstRow;

/// For an optimised plan, in which a window's input has only the columns that are needed.
pub(super) fn group_instead_of_sorting(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let places: Vec<_> =
            split_conjunction(&filter.predicate).into_iter().filter_map(at_most_one).cloned().collect();
        plan.map_children(|input| rewrite(input, &places))
    });
    rewritten.data()
}

/// The column that `test` wants to be no more than 1.
fn at_most_one(test: &Expr) -> Option<&Column> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = test else { return None };
    match (op, right.as_literal()?) {
        (Operator::Eq | Operator::LtEq, ScalarValue::UInt64(Some(1))) => left.try_as_col(),
        (Operator::Lt, ScalarValue::UInt64(Some(2))) => left.try_as_col(),
        _ => None,
    }
}

/// Rows of `plan` are wanted only where each of `places` is at most 1.
fn rewrite(plan: LogicalPlan, places: &[Column]) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Projection(projection) => {
            let source = |place| match &projection.expr[projection.schema.maybe_index_of_column(place)?] {
                Expr::Alias(alias) => alias.expr.try_as_col().cloned(),
                other => other.try_as_col().cloned(),
            };
            let places: Vec<_> = places.iter().filter_map(source).collect();
            plan.map_children(|input| rewrite(input, &places))
        }
        LogicalPlan::Window(window) => match row_number(window, places) {
            Some(numbering) => Ok(grouped(window, numbering)?.map_or(Transformed::no(plan), Transformed::yes)),
            None => Ok(Transformed::no(plan)),
        },
        _ => Ok(Transformed::no(plan)),
    }
}

/// Any other function of the same window needs the other rows.
fn row_number<'a>(window: &'a Window, places: &[Column]) -> Option<&'a WindowFunctionParams> {
    let [only] = &window.window_expr[..] else { return None };
    let Expr::WindowFunction(call) = (if let Expr::Alias(alias) = only { &*alias.expr } else { only }) else {
        return None;
    };
    let is_tested = places.contains(&window.schema.columns().pop()?);
    let has_keys = !call.params.partition_by.is_empty() && !call.params.order_by.is_empty();
    (is_tested && has_keys && call.fun.name() == "row_number").then_some(&call.params)
}

/// The window's first rows with its columns, unless their types do not allow it.
fn grouped(window: &Window, numbering: &WindowFunctionParams) -> Result<Option<LogicalPlan>> {
    let (input, keys, order) = (window.input.schema(), &numbering.partition_by, &numbering.order_by);
    let columns: Vec<_> = input.columns().into_iter().map(Expr::Column).collect();
    let sorted_by: Vec<_> = order.iter().map(|sort| sort.expr.clone()).collect();
    let types = |exprs: &[Expr]| exprs.iter().map(|expr| expr.get_type(input)).collect::<Result<Vec<_>>>();
    // Groups and sorts may disagree on whether two of these are equal.
    let is_unsure = |of: &DataType| of.is_nested() || of.is_floating();
    if types(keys)?.iter().any(is_unsure) || types(&sorted_by)?.iter().any(DataType::is_nested) {
        return Ok(None);
    }
    let mut kept = sorted_by;
    let mut place_of = |column: &Expr| {
        kept.iter().position(|kept| kept == column).unwrap_or_else(|| {
            kept.push(column.clone());
            kept.len() - 1
        })
    };
    let mut values: Vec<_> = (columns.iter())
        .map(|column| match keys.iter().position(|key| key == column) {
            Some(key) => col(format!("key{key}")),
            None => col("first").field(FirstRow::field_name(place_of(column))),
        })
        .collect();
    values.push(lit(1u64));
    let fields = kept.iter().map(|expr| Ok(expr.to_field(input)?.1)).collect::<Result<Vec<_>>>()?;
    let Some(first_row) = FirstRow::udf(&fields, order) else { return Ok(None) };
    let keys = keys.iter().enumerate().map(|(place, key)| key.clone().alias(format!("key{place}")));
    let groups = Aggregate::try_new(window.input.clone(), keys.collect(), vec![first_row.call(kept).alias("first")])?;
    let named = values.into_iter().zip(window.schema.columns());
    let named = named.map(|(value, column)| value.alias_qualified(column.relation, column.name));
    let rows = Projection::try_new(named.collect(), Arc::new(LogicalPlan::Aggregate(groups)))?;
    Ok(Some(LogicalPlan::Projection(rows)))
}
