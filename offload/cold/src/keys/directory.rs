//! A part's small file: where each block of entries lies, and each page of values.

use std::ops::Range;
use std::sync::Arc;

use esker_types::{Error, Offset, Result};
use serde::{Deserialize, Serialize};

use super::postings::compress;
use super::values::ValueMap;
use super::{KeyPart, KeyPlace};
use crate::ColdReader;
use crate::read::Block;

/// It also covers the part's postings.
const VERSION: u8 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct BlockEntry {
    pub first: KeyPlace,
    pub last: KeyPlace,
    /// One past the highest offset in it.
    pub end_offset: Offset,
    pub start: u64,
    pub bytes: u32,
    pub checksum: u32,
}

impl BlockEntry {
    pub(super) fn range(&self) -> Range<u64> {
        self.start..self.start + u64::from(self.bytes)
    }

    pub(super) fn in_part(&self, part: &KeyPart) -> Block {
        Block::new(&part.postings, self.range(), self.checksum)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    pub(super) blocks: Vec<BlockEntry>,
    /// In offset order. A file may have been replaced since, and a run in a shared file has none.
    pub(super) files: Vec<ValueMap>,
}

impl Directory {
    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let plain = postcard::to_stdvec(self).map_err(|error| Error::internal(error.to_string()))?;
        Ok([&[VERSION][..], &compress(&plain)?].concat())
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        let Some((&VERSION, compressed)) = bytes.split_first() else {
            return Err(format!("its format version is not {VERSION}; upgrade Esker"));
        };
        let plain = zstd::decode_all(compressed).map_err(|error| error.to_string())?;
        postcard::from_bytes(&plain).map_err(|error| error.to_string())
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        size_of_val(&self.blocks[..]) + self.files.iter().map(ValueMap::memory_bytes).sum::<usize>()
    }

    /// The numbers of the blocks that can have keys at `place`.
    pub(super) fn blocks_at(&self, place: KeyPlace) -> Range<usize> {
        let start = self.blocks.partition_point(|block| block.last < place);
        start..self.blocks.partition_point(|block| block.first <= place).max(start)
    }
}

impl ColdReader {
    pub(super) async fn directory(&self, part: &KeyPart) -> Result<Arc<Directory>> {
        let block = Block::metadata(&part.directory);
        if let Some(cached) = self.directories.get(&block.key) {
            return Ok(cached.value().clone());
        }
        let bytes = self.blocks(&part.directory, std::slice::from_ref(&block)).await?.pop().unwrap_or_default();
        let decoded = self.pool.run(move || Directory::decode(&bytes)).await?;
        let directory = Arc::new(decoded.map_err(|why| self.bucket.damaged(&part.directory.path, why))?);
        self.directories.insert(block.key, directory.clone());
        Ok(directory)
    }
}
