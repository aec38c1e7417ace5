//! Holds as much of a build side as a join has room for.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use esker_types::limits::KIB;
use futures::{StreamExt, TryStreamExt};

/// What a hash table may take for each row.
const TABLE_ROW_BYTES: usize = 48;
/// Spilling less than this frees nothing worth its files.
const LEAST_BYTES: usize = 256 * KIB;

pub(super) struct Gathered {
    /// Keeps the join's memory reserved until it is read.
    pub held: SendableRecordBatchStream,
    /// `None` if everything fitted.
    pub rest: Option<SendableRecordBatchStream>,
}

impl Gathered {
    /// Stops after the batch that would leave the pool less than `builders` times what has been taken.
    pub async fn read(
        mut input: SendableRecordBatchStream,
        pool: &Arc<dyn MemoryPool>,
        builders: usize,
    ) -> Result<Self> {
        let reservation = MemoryConsumer::new("JoinBuildSide").register(pool);
        let limit = if let MemoryLimit::Finite(limit) = pool.memory_limit() { limit } else { usize::MAX };
        let (mut counter, mut fits) = (RecordBatchMemoryCounter::new(), true);
        let mut batches = Vec::<(RecordBatch, usize)>::new();
        while fits && let Some(batch) = input.try_next().await? {
            let bytes = counter.count_batch(&batch);
            // The join copies its batches into one.
            let needed = 2 * bytes + TABLE_ROW_BYTES * batch.num_rows();
            let share = limit.saturating_sub(pool.reserved() + needed) / builders;
            fits = reservation.size() + needed <= share.max(LEAST_BYTES) && reservation.try_grow(needed).is_ok();
            batches.push((batch, if fits { bytes } else { 0 }));
        }
        let held = async_stream::stream! {
            for (batch, bytes) in batches {
                reservation.shrink(bytes);
                yield Ok(batch);
            }
            drop(reservation);
        };
        let held = Box::pin(RecordBatchStreamAdapter::new(input.schema(), held));
        Ok(Self { held, rest: (!fits).then_some(input) })
    }
}

pub(super) fn chain(first: SendableRecordBatchStream, then: SendableRecordBatchStream) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(first.schema(), first.chain(then)))
}
