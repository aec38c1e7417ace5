//! Where a file's records come from, and their division into even pieces of work.

use async_stream::try_stream;
use esker_types::limits::MIB;
use esker_types::{Batch, BatchBuilder, Result};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

pub const CHUNK_BYTES: usize = MIB;
pub const CHUNK_ROWS: usize = crate::format::PAGE_ROWS;

/// Records of one topic in offset order. Every opening gives the same ones.
pub trait BatchSource: Send + Sync {
    fn open(&self) -> BoxStream<'static, Result<Batch>>;
}

impl BatchSource for Vec<Batch> {
    fn open(&self) -> BoxStream<'static, Result<Batch>> {
        stream::iter(self.clone()).map(Ok).boxed()
    }
}

/// The same records in batches that are neither empty nor much over either bound. Small batches are
/// copied at once, since each may keep a far larger buffer alive.
pub fn chunks(mut batches: BoxStream<'static, Result<Batch>>) -> BoxStream<'static, Result<Batch>> {
    Box::pin(try_stream! {
        let mut small = BatchBuilder::default();
        while let Some(batch) = batches.try_next().await? {
            for piece in batch.chunks(CHUNK_ROWS, CHUNK_BYTES) {
                let large = piece.len() >= CHUNK_ROWS / 8 || piece.byte_len() >= CHUNK_BYTES / 8;
                if !large {
                    piece.iter().try_for_each(|stored| small.push_stored(&stored))?;
                }
                if (large && !small.is_empty()) || small.len() >= CHUNK_ROWS || small.byte_len() >= CHUNK_BYTES {
                    yield std::mem::take(&mut small).finish();
                }
                if large {
                    yield piece;
                }
            }
        }
        if !small.is_empty() {
            yield small.finish();
        }
    })
}
