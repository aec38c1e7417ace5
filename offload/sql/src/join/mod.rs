//! Hash joins that spill. DataFusion's own fail when their build side, the left one, outgrows memory.
//!
//! A build side that fits in [`memory`] goes to DataFusion's join as it is. Otherwise both sides are cut by key into
//! [`parts`] on disk, and the [`joiner`] runs DataFusion's join on each pair.

mod joiner;
mod memory;
mod parts;

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};

use joiner::{CommonBuild, Joiner};

/// Must follow DataFusion's rules, which know only its own join.
#[derive(Debug)]
pub(crate) struct SpillJoins;

impl PhysicalOptimizerRule for SpillJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let spilling = plan.transform_up(|plan| match plan.downcast_ref::<HashJoinExec>() {
            // In this form of `NOT IN`, each probe row must see the whole build side.
            Some(join) if !(join.null_aware && join.join_type == JoinType::RightAnti) => {
                Ok(Transformed::yes(SpillingJoinExec::around(join.builder().build()?)))
            }
            _ => Ok(Transformed::no(plan)),
        });
        spilling.data()
    }

    fn name(&self) -> &str {
        "spill_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

type Building = Shared<BoxFuture<'static, Result<CommonBuild, Arc<DataFusionError>>>>;

struct SpillingJoinExec {
    /// Never runs itself: it is the pattern for the joins that do.
    join: Arc<HashJoinExec>,
    /// When all partitions probe one build side.
    common: OnceLock<Building>,
    metrics: ExecutionPlanMetricsSet,
}

impl SpillingJoinExec {
    fn around(join: HashJoinExec) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self { join: Arc::new(join), common: OnceLock::new(), metrics: ExecutionPlanMetricsSet::new() })
    }
}

impl ExecutionPlan for SpillingJoinExec {
    fn name(&self) -> &str {
        "SpillingJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.join.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.join.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::around(self.join.builder().with_new_children(children)?.build()?))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let joiner = Joiner { join: self.join.clone(), partition, context, metrics: self.metrics.clone() };
        let rows = if self.join.mode == PartitionMode::Partitioned {
            joiner.with_own_build().boxed()
        } else {
            let common = self.common.get_or_init(|| joiner.clone().common_build().map_err(Arc::new).boxed().shared());
            let common = common.clone().map_err(DataFusionError::Shared);
            async move { joiner.with_common_build(common.await?) }.boxed()
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

impl DisplayAs for SpillingJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.join.fmt_as(format, f)
    }
}

impl fmt::Debug for SpillingJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
