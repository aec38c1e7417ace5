//! A cold file for readers that choose their own columns, such as SQL.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use esker_types::Error;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::ChunkReader;

use super::{ColdReader, FileIndex};
use crate::ColdObject;

/// Reads through the cache and checks every byte. Its metadata always has the page indexes.
#[derive(Clone)]
pub struct ColdFile {
    reader: ColdReader,
    object: ColdObject,
    index: Option<Arc<FileIndex>>,
}

fn external(error: Error) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl ColdFile {
    pub(super) fn new(reader: ColdReader, object: ColdObject) -> Self {
        Self { reader, object, index: None }
    }

    async fn index(&mut self) -> Result<Arc<FileIndex>> {
        let index = match self.index.take() {
            Some(index) => index,
            None => self.reader.index(&self.object).await.map_err(external)?,
        };
        Ok(self.index.insert(index).clone())
    }
}

impl AsyncFileReader for ColdFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        Box::pin(async move { Ok(self.get_byte_ranges(vec![range]).await?.pop().unwrap_or_default()) })
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        Box::pin(async move {
            let index = self.index().await?;
            let fetched = self.reader.fetch(&index, &ranges).await.map_err(external)?;
            let bytes_of =
                |range: &Range<u64>| fetched.get_bytes(range.start, range.end.saturating_sub(range.start) as _);
            ranges.iter().map(bytes_of).collect()
        })
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        Box::pin(async move { Ok(self.index().await?.parquet().clone()) })
    }
}
