//! One side of a join on disk, cut by key so that rows which match are in parts of the same number.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use datafusion::common::NullEquality;
use datafusion::common::float_semantics::normalize_floats;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes_with_hasher};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SpillFile};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{EmptyRecordBatchStream, SpillManager};
use futures::TryStreamExt;

#[derive(Clone)]
pub(super) struct Part {
    /// `None` if it has no rows. The last clone deletes it.
    file: Option<Arc<dyn SpillFile>>,
    disk: SpillManager,
    pub rows: usize,
}

impl Part {
    pub fn read(&self) -> Result<SendableRecordBatchStream> {
        match &self.file {
            Some(file) => self.disk.read_spill_as_stream_unbuffered(file.clone(), None),
            None => Ok(Box::pin(EmptyRecordBatchStream::new(self.disk.schema().clone()))),
        }
    }
}

pub(super) struct Cut {
    pub keys: Vec<Arc<dyn PhysicalExpr>>,
    pub nulls: NullEquality,
    pub parts: usize,
    /// Cutting a part again takes another.
    pub seed: u64,
}

impl Cut {
    pub async fn write(&self, mut input: SendableRecordBatchStream, disk: SpillManager) -> Result<Vec<Part>> {
        let start = |_| Ok((disk.create_in_progress_file("joining")?, 0));
        let mut files = (0..self.parts).map(start).collect::<Result<Vec<_>>>()?;
        while let Some(batch) = input.try_next().await? {
            for ((file, written), rows) in files.iter_mut().zip(self.rows_of_parts(&batch)?) {
                if !rows.is_empty() {
                    *written += rows.len();
                    file.append_batch(&take_record_batch(&batch, &UInt32Array::from(rows))?)?;
                }
            }
        }
        files.into_iter().map(|(mut file, rows)| Ok(Part { file: file.finish()?, disk: disk.clone(), rows })).collect()
    }

    fn rows_of_parts(&self, batch: &RecordBatch) -> Result<Vec<Vec<u32>>> {
        let mut hashes = vec![0; batch.num_rows()];
        // The join takes -0.0 for 0.0.
        let key = |key: &Arc<dyn PhysicalExpr>| Ok(normalize_floats(&key.evaluate(batch)?.into_array(hashes.len())?));
        let keys = self.keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        create_hashes_with_hasher(&keys, &QualityRandomState::with_seed(self.seed), &mut hashes)?;
        if self.nulls == NullEquality::NullEqualsNothing {
            // These match nothing, so they may be anywhere, and together they might not fit.
            for nulls in keys.iter().filter_map(Array::logical_nulls) {
                (0..hashes.len()).filter(|&row| nulls.is_null(row)).for_each(|row| hashes[row] = row as u64);
            }
        }
        let mut parts = vec![Vec::new(); self.parts];
        for (row, hash) in hashes.into_iter().enumerate() {
            parts[hash as usize % self.parts].push(row as u32);
        }
        Ok(parts)
    }
}
