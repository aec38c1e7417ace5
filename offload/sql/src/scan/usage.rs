//! What `EXPLAIN` says about the files of one topic.

use std::collections::{HashMap, HashSet};

use esker_cold::query::TablePart;
use esker_cold::{ReadTally, Reads};
use esker_types::TopicName;
use parking_lot::Mutex;

use super::pieces::{Piece, Rows};

/// All scans of the topic in one query count together.
pub(crate) struct FileUsage {
    topic: TopicName,
    /// The size of each file of the snapshot, by its path.
    sizes: HashMap<String, u64>,
    /// The files that some scan may open.
    wanted: Mutex<HashSet<String>>,
    pub(super) tally: ReadTally,
}

impl FileUsage {
    pub(super) fn new(topic: &TopicName, parts: &[TablePart]) -> Self {
        let sizes = parts.iter().flat_map(|part| &part.cold).map(|run| (run.object.path.clone(), run.object.bytes));
        Self { topic: topic.clone(), sizes: sizes.collect(), wanted: Mutex::default(), tally: ReadTally::default() }
    }

    pub fn topic(&self) -> &TopicName {
        &self.topic
    }

    pub(super) fn expect(&self, parts: &[TablePart], pieces: &[Piece]) {
        for piece in pieces {
            let cold = &parts[piece.part].cold;
            let runs = match &piece.rows {
                Rows::Columns { run, .. } => *run..*run + 1,
                Rows::Records(offsets) => {
                    let first = cold.partition_point(|run| run.offsets.end <= offsets.start);
                    first..cold.partition_point(|run| run.offsets.start < offsets.end)
                }
            };
            self.wanted.lock().extend(cold[runs].iter().map(|run| run.object.path.clone()));
        }
    }

    /// What is known without opening a file.
    pub fn planned(&self) -> String {
        let wanted = self.wanted.lock();
        let (files, bytes) = (wanted.len(), wanted.iter().filter_map(|path| self.sizes.get(path)).sum::<u64>());
        let (files_skipped, bytes_skipped) = (self.sizes.len() - files, self.sizes.values().sum::<u64>() - bytes);
        format!(
            "files_to_read={files}, files_skipped={files_skipped}, bytes_to_read={bytes}, bytes_skipped={bytes_skipped}"
        )
    }

    /// A file that was written after the snapshot counts if the query has followed its records into it.
    pub fn actual(&self) -> String {
        let Reads { files, bucket_requests, bucket_bytes } = self.tally.reads();
        let unopened: Vec<_> = self.sizes.iter().filter(|(path, _)| !files.contains_key(*path)).collect();
        let bytes_read: u64 = files.values().map(|file| file.bytes_read).sum();
        let unread = files.values().map(|file| file.bytes.saturating_sub(file.bytes_read));
        let bytes_skipped: u64 = unread.chain(unopened.iter().map(|(_, bytes)| **bytes)).sum();
        format!(
            "files_read={}, files_skipped={}, bytes_read={bytes_read}, bytes_skipped={bytes_skipped}, \
             bucket_requests={bucket_requests}, bucket_bytes={bucket_bytes}",
            files.len(),
            unopened.len(),
        )
    }
}
