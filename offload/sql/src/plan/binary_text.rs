//! Reads keys and values as text wherever a query asks for it, without failing on those that are not UTF-8.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarUDF, Volatility, create_udf,
};
use datafusion::optimizer::AnalyzerRule;

/// Runs after type coercion, so it also sees the casts that `LIKE` implies.
#[derive(Debug)]
pub(super) struct BinaryAsText(ScalarUDF);

impl Default for BinaryAsText {
    fn default() -> Self {
        Self(create_udf("as_text", vec![DataType::Binary], DataType::Utf8, Volatility::Immutable, Arc::new(as_text)))
    }
}

fn as_text(arguments: &[ColumnarValue]) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(arguments)?;
    let bytes = arrays[0].as_binary::<i32>();
    let text = StringArray::try_from_binary(bytes.clone())
        .unwrap_or_else(|_| bytes.iter().map(|value| value.map(String::from_utf8_lossy)).collect());
    Ok(ColumnarValue::Array(Arc::new(text) as ArrayRef))
}

impl AnalyzerRule for BinaryAsText {
    fn name(&self) -> &str {
        "binary_as_text"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|plan| {
            let schema = merge_schema(&plan.inputs());
            let names = NamePreserver::new(&plan);
            let replace_cast = |expr| match expr {
                Expr::Cast(Cast { expr, field })
                    if (field.data_type().is_string() || field.data_type().is_numeric())
                        && matches!(expr.get_type(&schema), Ok(DataType::Binary)) =>
                {
                    Ok(Transformed::yes(Expr::Cast(Cast { expr: Box::new(self.0.call(vec![*expr])), field })))
                }
                other => Ok(Transformed::no(other)),
            };
            let rewrite = |expr: Expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(replace_cast)?.update_data(|expr| name.restore(expr)))
            };
            let plan = plan.map_expressions(|expr| match expr {
                Expr::GroupingSet(_) => expr.map_children(rewrite),
                _ => rewrite(expr),
            })?;
            if plan.transformed { plan.map_data(LogicalPlan::recompute_schema) } else { Ok(plan) }
        });
        rewritten.data()
    }
}
