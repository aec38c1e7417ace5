//! The plan node that runs a scan's pieces.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use super::pieces::{Piece, Rows};
use super::{Scan, columns, records};

pub(super) struct TopicScanExec {
    scan: Arc<Scan>,
    pieces: Vec<Piece>,
    partitions: usize,
    properties: Arc<PlanProperties>,
}

impl TopicScanExec {
    pub fn new(scan: Scan, pieces: Vec<Piece>, most_partitions: usize) -> Self {
        let partitions = if scan.limit.is_some() { 1 } else { pieces.len().min(most_partitions).max(1) };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(scan.layout.schema.clone()),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        Self { scan: Arc::new(scan), pieces, partitions, properties }
    }

    fn pieces_of(&self, partition: usize) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().skip(partition).step_by(self.partitions)
    }
}

/// Yields to the runtime after every batch, so that a cancelled query stops and others get their turn.
fn read(scan: &Arc<Scan>, piece: Piece) -> BoxStream<'static, Result<RecordBatch>> {
    let batches = match piece.rows {
        Rows::Columns { run, share, shares } => columns::read(scan.clone(), piece.part, run, (share, shares)).boxed(),
        Rows::Records(offsets) => records::read(scan.clone(), piece.part, offsets).boxed(),
    };
    let after_yielding = |batch| async {
        tokio::task::yield_now().await;
        batch
    };
    batches.then(after_yielding).boxed()
}

/// Starts a piece on a task of its own, which lives as long as the stream.
fn spawn(scan: &Arc<Scan>, piece: Piece) -> SendableRecordBatchStream {
    let mut builder = RecordBatchReceiverStream::builder(scan.layout.schema.clone(), 1);
    let (mut batches, sender) = (read(scan, piece), builder.tx());
    builder.spawn(async move {
        while let Some(batch) = batches.next().await {
            let is_empty = batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0);
            if !is_empty && sender.send(batch).await.is_err() {
                break;
            }
        }
        Ok(())
    });
    builder.build()
}

/// The pieces' rows in order, with a piece under way for each thread.
fn read_ahead(scan: Arc<Scan>, pieces: Vec<Piece>) -> BoxStream<'static, Result<RecordBatch>> {
    let batches = async_stream::stream! {
        let (mut waiting, mut started) = (pieces.into_iter(), std::collections::VecDeque::new());
        loop {
            let room = scan.table.resources.threads - started.len();
            started.extend(waiting.by_ref().take(room).map(|piece| spawn(&scan, piece)));
            let Some(piece) = started.pop_front() else { break };
            for await batch in piece {
                yield batch;
            }
        }
    };
    batches.boxed()
}

impl ExecutionPlan for TopicScanExec {
    fn name(&self) -> &str {
        "TopicScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (scan, pieces) = (self.scan.clone(), self.pieces_of(partition).cloned().collect());
        let batches = if scan.ordered && scan.limit.is_none() {
            read_ahead(scan, pieces)
        } else {
            stream::iter(pieces).flat_map(move |piece| read(&scan, piece)).boxed()
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    /// Lets a join hold its smaller side in memory. Inexact, since offsets may have gaps.
    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], arguments: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let rows: u64 = match arguments.partition() {
            Some(partition) => self.pieces_of(partition).map(|piece| piece.estimated_rows).sum(),
            None => self.pieces.iter().map(|piece| piece.estimated_rows).sum(),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Inexact(rows as usize))))
    }
}

impl DisplayAs for TopicScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let files = self.pieces.iter().filter(|piece| matches!(piece.rows, Rows::Columns { share: 0, .. })).count();
        let records = self.pieces.iter().map(|piece| match &piece.rows {
            Rows::Records(offsets) => offsets.end.0 - offsets.start.0,
            Rows::Columns { .. } => 0,
        });
        let columns: Vec<_> = self.scan.layout.schema.fields().iter().map(|field| field.name().as_str()).collect();
        let (topic, records, columns) = (self.scan.table.name(), records.sum::<u64>(), columns.join(", "));
        write!(f, "TopicScanExec: topic={topic}, typed_files={files}, other_records={records}, columns=[{columns}]")
    }
}

impl fmt::Debug for TopicScanExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
