//! A bookie in this process.

use std::sync::Arc;

use bytes::Bytes;
use esker_journal::{Disk, Journal, JournalConfig, JournalError, JournalReader, JournalUsage};
use esker_replication::{BookieError, Read, Write, Written};
use esker_types::NodeId;
use esker_types::limits::{GIB, MIB};
use futures::future::BoxFuture;
use prometheus_client::registry::Registry;

use crate::bookie::Bookie;
use crate::metrics::Metrics;
use crate::reads::Reads;
use crate::writer::Writer;

#[derive(Clone, Copy, Debug)]
pub struct BookieConfig {
    /// The size of each journal file.
    pub file_size: u64,
    /// The most that the journal may take on disk.
    pub capacity: u64,
    /// Memory for recently read parts of entries.
    pub cache_bytes: usize,
}

impl Default for BookieConfig {
    fn default() -> Self {
        Self { file_size: 64 * MIB as u64, capacity: 8 * GIB as u64, cache_bytes: 32 * MIB }
    }
}

/// Clones share one bookie, which closes in the background when the last is dropped.
#[derive(Clone)]
pub struct LocalBookie {
    id: NodeId,
    journal: JournalReader,
    writer: Arc<Writer>,
    reads: Arc<Reads>,
    metrics: Metrics,
}

impl LocalBookie {
    /// Blocks while the journal recovers.
    pub fn open(disk: Arc<dyn Disk>, config: BookieConfig) -> Result<Self, JournalError> {
        let BookieConfig { file_size, capacity, cache_bytes } = config;
        let path = disk.path("");
        let journal =
            Journal::open(disk, JournalConfig { file_size, capacity, node: NodeId::random(), seed: rand::random() })?;
        let (id, reader, metrics) = (journal.id(), journal.reader(), Metrics::new());
        let writer = Writer::start(journal, metrics.clone()).map_err(|cause| JournalError::Io {
            action: "start a thread for",
            path,
            cause,
        })?;
        let reads = Reads::new(reader.clone(), cache_bytes, metrics.clone());
        Ok(Self { id, journal: reader, writer: Arc::new(writer), reads: Arc::new(reads), metrics })
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn usage(&self) -> JournalUsage {
        self.journal.usage()
    }

    /// Lets go of every trimmed entry: at once in memory, and on disk once the entries that are live now are trimmed.
    pub fn wipe(&self) {
        self.reads.clear_cache();
        self.writer.retire_last_file();
    }

    /// Resolves, with the cause, when an I/O failure stops the bookie; never after a clean close.
    pub async fn failed(&self) -> String {
        match self.writer.ended().await {
            Err(cause) => cause,
            Ok(()) => std::future::pending().await,
        }
    }

    /// Finishes the queued writes and lets go of the disk. Later requests get [`BookieError::Unknown`].
    pub async fn close(&self) {
        self.writer.close();
        // A failure is logged, and is for `failed` to report.
        let _ = self.writer.ended().await;
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.metrics.register(registry, self.journal.clone());
    }
}

impl Bookie for LocalBookie {
    fn write(&self, write: Write) -> BoxFuture<'static, Written> {
        Box::pin(self.writer.submit(write))
    }

    fn read(&self, read: Read) -> BoxFuture<'static, Result<Vec<Bytes>, BookieError>> {
        Box::pin(self.reads.clone().serve(read))
    }
}
