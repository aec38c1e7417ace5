//! Makes one partition of a join's rows, from as many smaller joins as memory demands.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::JoinSide;
use datafusion::common::JoinType::{Full, Inner, Left, LeftAnti, LeftMark, LeftSemi};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream as Rows, TaskContext};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{EmptyRecordBatchStream, ExecutionPlan, SpillManager, execute_stream};
use futures::{Stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::memory::{Gathered, chain};
use super::parts::{Cut, Part};

/// Each is an open file.
const PARTS: usize = 16;
/// A part that is still too large after this many cuts has few keys.
const MOST_CUTS: u64 = 3;

/// A build side that all partitions probe.
#[derive(Clone)]
pub(super) enum CommonBuild {
    /// The join that has it as its input.
    InMemory(Arc<dyn ExecutionPlan>),
    OnDisk(Vec<Part>),
}

#[derive(Clone)]
pub(super) struct Joiner {
    pub join: Arc<HashJoinExec>,
    pub partition: usize,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
}

impl Joiner {
    pub async fn with_own_build(self) -> Result<Rows> {
        let (build, probe) = (self.start(&self.join.left)?, self.start(&self.join.right)?);
        match self.gather(build).await? {
            Gathered { held, rest: None } => self.in_memory(held, probe),
            Gathered { held, rest: Some(rest) } => {
                let build = self.cut(JoinSide::Left, chain(held, rest), 1).await?;
                self.as_planned(self.by_parts(build, probe, 1))
            }
        }
    }

    pub async fn common_build(self) -> Result<CommonBuild> {
        let build = self.join.left.execute(0, self.context.clone())?;
        Ok(match Gathered::read(build, self.context.memory_pool(), 1).await? {
            Gathered { held, rest: None } => CommonBuild::InMemory(self.join_of(held, self.join.right.clone())?),
            Gathered { held, rest: Some(rest) } => {
                CommonBuild::OnDisk(self.cut(JoinSide::Left, chain(held, rest), 1).await?)
            }
        })
    }

    pub fn with_common_build(self, build: CommonBuild) -> Result<Rows> {
        let build = match build {
            CommonBuild::InMemory(join) => return self.run(&*join, self.partition),
            CommonBuild::OnDisk(parts) => parts,
        };
        // Only one that sees every probe row knows which build rows have a match.
        let probe = match (self.join.join_type, self.partition) {
            (Left | LeftSemi | LeftAnti | LeftMark | Full, 0) => {
                execute_stream(self.join.right.clone(), self.context.clone())?
            }
            (Left | LeftSemi | LeftAnti | LeftMark | Full, _) => {
                return Ok(Box::pin(EmptyRecordBatchStream::new(self.join.schema())));
            }
            _ => self.start(&self.join.right)?,
        };
        self.as_planned(self.by_parts(build, probe, 1))
    }

    /// `build` has been cut `cuts` times, and `probe` once less.
    fn by_parts(&self, build: Vec<Part>, probe: Rows, cuts: u64) -> Rows {
        let this = self.clone();
        self.rows(async_stream::try_stream! {
            let all_rows: usize = build.iter().map(|part| part.rows).sum();
            let probe = this.cut(JoinSide::Right, probe, cuts).await?;
            for (build, probe) in build.into_iter().zip(probe) {
                let may_cut = cuts < MOST_CUTS && build.rows < all_rows;
                let mut rows = this.of_pair(build, probe, cuts, may_cut).await?;
                while let Some(batch) = rows.try_next().await? {
                    yield batch;
                }
            }
        })
    }

    async fn of_pair(&self, build: Part, probe: Part, cuts: u64, may_cut: bool) -> Result<Rows> {
        let Gathered { held, rest } = self.gather(build.read()?).await?;
        let Some(rest) = rest else { return self.in_memory(held, probe.read()?) };
        if may_cut {
            let build = self.cut(JoinSide::Left, chain(held, rest), cuts + 1).await?;
            Ok(self.by_parts(build, probe.read()?, cuts + 1))
        } else if matches!(self.join.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark) {
            Ok(self.by_stretches(chain(held, rest), probe))
        } else {
            self.in_memory(chain(held, rest), probe.read()?)
        }
    }

    /// Reads `probe` again for each stretch of `build`, so it is for joins that judge each build row alone.
    fn by_stretches(&self, build: Rows, probe: Part) -> Rows {
        let (this, mut unread) = (self.clone(), Some(build));
        self.rows(async_stream::try_stream! {
            while let Some(build) = unread {
                let Gathered { held, rest } = this.gather(build).await?;
                unread = rest;
                let mut rows = this.in_memory(held, probe.read()?)?;
                while let Some(batch) = rows.try_next().await? {
                    yield batch;
                }
            }
        })
    }

    /// Restores the order and the limit that the rest of the plan counts on.
    fn as_planned(&self, rows: Rows) -> Result<Rows> {
        let mut plan = plan_of(rows)?;
        if let Some(order) = self.join.properties().output_ordering() {
            plan = Arc::new(SortExec::new(order.clone(), plan));
        }
        if let Some(limit) = self.join.fetch() {
            plan = Arc::new(LocalLimitExec::new(plan, limit));
        }
        plan.execute(0, self.context.clone())
    }

    async fn gather(&self, build: Rows) -> Result<Gathered> {
        Gathered::read(build, self.context.memory_pool(), self.join.properties().partitioning.partition_count()).await
    }

    async fn cut(&self, side: JoinSide, rows: Rows, cuts: u64) -> Result<Vec<Part>> {
        let keys = self.join.on.iter().map(|(left, right)| if side == JoinSide::Left { left } else { right });
        // In `NOT IN`, a NULL bears on the rows of every key.
        let parts = if self.join.null_aware { 1 } else { PARTS };
        let cut = Cut { keys: keys.cloned().collect(), nulls: self.join.null_equality, parts, seed: cuts };
        let metrics = SpillMetrics::new(&self.metrics, self.partition);
        let disk = SpillManager::new(self.context.runtime_env(), metrics, rows.schema());
        cut.write(rows, disk).await
    }

    fn in_memory(&self, build: Rows, probe: Rows) -> Result<Rows> {
        self.run(&*self.join_of(build, plan_of(probe)?)?, 0)
    }

    fn join_of(&self, build: Rows, probe: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let join = self.join.builder().reset_state().with_partition_mode(PartitionMode::CollectLeft);
        join.with_new_children(vec![plan_of(build)?, probe])?.build_exec()
    }

    /// Its figures count as this join's in `EXPLAIN ANALYZE`.
    fn run(&self, join: &dyn ExecutionPlan, partition: usize) -> Result<Rows> {
        let rows = join.execute(partition, self.context.clone())?;
        for metric in join.metrics().unwrap_or_default().iter().filter(|it| it.partition() == Some(partition)) {
            self.metrics.register(metric.clone());
        }
        Ok(rows)
    }

    fn start(&self, side: &Arc<dyn ExecutionPlan>) -> Result<Rows> {
        side.execute(self.partition, self.context.clone())
    }

    fn rows(&self, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Rows {
        Box::pin(RecordBatchStreamAdapter::new(self.join.schema(), batches.boxed()))
    }
}

/// A plan that can run once.
fn plan_of(rows: Rows) -> Result<Arc<dyn ExecutionPlan>> {
    let schema = rows.schema();
    let source = Arc::new(Started { schema: schema.clone(), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(schema, vec![source], None, [], false, None)?))
}

struct Started {
    schema: SchemaRef,
    rows: Mutex<Option<Rows>>,
}

impl PartitionStream for Started {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> Rows {
        self.rows.lock().take().unwrap_or_else(|| {
            let error = datafusion::common::internal_err!("a side of a join was read twice");
            Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter([error])))
        })
    }
}

impl fmt::Debug for Started {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Started")
    }
}
