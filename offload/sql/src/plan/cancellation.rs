//! Makes joins stop when their query is cancelled.
//!
//! A task stops only where it yields, and DataFusion yields where it reads. A join can work for hours on one
//! batch that it has read.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use tokio_util::sync::CancellationToken;

/// For a join whose condition rejects every pair, so that it makes no batch to yield at.
pub(super) fn check_in_conditions(plan: LogicalPlan, cancelled: &CancellationToken) -> Result<LogicalPlan> {
    let cancelled = cancelled.clone();
    let check = move |_: &[ColumnarValue]| {
        if cancelled.is_cancelled() {
            return exec_err!("the query was cancelled");
        }
        Ok(ColumnarValue::Scalar(ScalarValue::from(true)))
    };
    let wanted = create_udf("not_cancelled", Vec::new(), DataType::Boolean, Volatility::Volatile, Arc::new(check));
    let checked = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Join(mut join) if join.filter.is_some() => {
            join.filter = join.filter.map(|filter| wanted.call(Vec::new()).and(filter));
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    });
    checked.data()
}

/// For a join that makes many batches of each.
#[derive(Debug)]
pub(super) struct YieldAfterJoins;

impl PhysicalOptimizerRule for YieldAfterJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let yielding = plan.transform_up(|plan| {
            Ok(if plan.name().ends_with("JoinExec") {
                Transformed::yes(Arc::new(CooperativeExec::new(plan)) as _)
            } else {
                Transformed::no(plan)
            })
        });
        yielding.data()
    }

    fn name(&self) -> &str {
        "yield_after_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
