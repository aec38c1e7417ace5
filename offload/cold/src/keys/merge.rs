//! Joins neighbouring parts of the key index into one, a few blocks of each at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use esker_types::{Offset, Result, StoredRecord};

use super::directory::Directory;
use super::entries::Entries;
use super::postings::Postings;
use super::{KeyIndexer, KeyPart, PartPaths};
use crate::ColdRun;
use crate::write::Upload;

const BLOCKS_PER_REQUEST: usize = 48;

struct Input {
    directory: Arc<Directory>,
    next_block: usize,
    fetched: VecDeque<Bytes>,
    entries: Entries,
}

impl Input {
    /// `false` if it must wait for more blocks.
    fn is_ready(&mut self) -> Result<bool> {
        while self.entries.key().is_none() {
            let Some(block) = self.fetched.pop_front() else {
                return Ok(self.next_block == self.directory.blocks.len());
            };
            self.entries = Entries::open(&block)?;
        }
        Ok(true)
    }
}

type Keep = dyn Fn(&StoredRecord<'_>) -> bool + Send + Sync;

impl KeyIndexer<'_> {
    /// `parts` are in offset order. The result spans `offsets` with the entries that `keep` allows, if there are any.
    pub async fn merge(
        &self,
        paths: &PartPaths,
        parts: &[KeyPart],
        offsets: Range<Offset>,
        runs: &[ColdRun],
        keep: Arc<Keep>,
    ) -> Result<Option<KeyPart>> {
        let mut inputs = Vec::new();
        for part in parts {
            let directory = self.0.directory(part).await?;
            inputs.push(Input { directory, next_block: 0, fetched: VecDeque::new(), entries: Entries::default() });
        }
        let (mut postings, mut upload) = (Postings::default(), Upload::new(&self.0.bucket, &paths.postings));
        loop {
            for (input, part) in inputs.iter_mut().zip(parts).filter(|(input, _)| input.fetched.is_empty()) {
                let blocks = input.directory.blocks[input.next_block..].iter().take(BLOCKS_PER_REQUEST);
                let blocks: Vec<_> = blocks.map(|block| block.in_part(part)).collect();
                input.fetched.extend(self.0.blocks(&part.postings, &blocks).await?);
                input.next_block += blocks.len();
            }
            let keep = keep.clone();
            let merging = move || (merge_fetched(&mut inputs, &mut postings, &*keep), inputs, postings);
            let is_done;
            (is_done, inputs, postings) = self.0.pool.run(merging).await?;
            if is_done? {
                break;
            }
            upload.push(postings.take_pieces()).await?;
        }
        let earlier: Vec<_> = inputs.iter().map(|input| &*input.directory).collect();
        self.finish(paths, postings, upload, offsets, runs, &earlier).await
    }
}

/// Goes on until an input runs dry. Says whether all have ended.
fn merge_fetched(inputs: &mut [Input], postings: &mut Postings, keep: &Keep) -> Result<bool> {
    loop {
        for input in &mut *inputs {
            if !input.is_ready()? {
                return Ok(false);
            }
        }
        // Among equal keys the earliest part comes first, which keeps their offsets in order.
        let keys = inputs.iter().enumerate().filter_map(|(number, input)| Some((input.entries.key()?, number)));
        let Some((_, number)) = keys.min() else { return Ok(true) };
        inputs[number].entries.take(|place, entry| if keep(entry) { postings.push(place, entry) } else { Ok(()) })?;
    }
}
