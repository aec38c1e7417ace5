//! The writer: applies groups of writes, and shows them to readers once they are durable.

use std::sync::Arc;

use bytes::Bytes;
use esker_replication::{BookieError, Write, Written};
use esker_types::limits::{MIB, REQUEST_BYTES};
use esker_types::{EntryId, NodeId, SegmentId, ShardId};
use parking_lot::RwLock;

use crate::active::Active;
use crate::disk::Disk;
use crate::error::{JournalError, Result};
use crate::frame::{HEADER, Kind, Placed};
use crate::ledger::{Ledger, ShardState};
use crate::reader::JournalReader;
use crate::recovery::{Recovered, recover};
use crate::space::{Closed, Need, Reclaimed};
use crate::spares::Spares;

/// Well above the largest request with its framing, and well within a file's 32-bit positions.
pub(crate) const MAX_PAYLOAD: usize = 4 * REQUEST_BYTES;
const _: () = assert!(MAX_PAYLOAD <= 1024 * MIB);

#[derive(Clone, Copy, Debug)]
pub struct JournalConfig {
    /// How much is set aside for each file; at most a quarter of `capacity` is used. A larger entry gets its own.
    pub file_size: u64,
    /// The most that files with live entries may take on disk, unless they hold just one entry, or a takeover needs more.
    pub capacity: u64,
    /// The identity to take if the directory is new.
    pub node: NodeId,
    /// The source of the files' salts. Clients must not be able to guess it.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JournalUsage {
    /// Payloads that are not trimmed.
    pub live_bytes: u64,
    /// The size of the journal's files.
    pub disk_bytes: u64,
    pub capacity: u64,
}

/// Any error stops the journal for good: an fsync that succeeds after one that failed proves nothing.
pub struct Journal {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) config: JournalConfig,
    pub(crate) node: NodeId,
    pub(crate) ledger: Ledger,
    pub(crate) closed: Vec<Closed>,
    pub(crate) active: Active,
    pub(crate) spares: Spares,
    pub(crate) has_ballast: bool,
    pub(crate) may_have_dead_files: bool,
    /// Files below this number are to take no more entries.
    pub(crate) retired_below: u64,
    unpublished: Vec<Change>,
    reader: JournalReader,
}

enum Change {
    Added(Placed),
    Trimmed(ShardId, u64),
}

impl Journal {
    pub fn open(disk: Arc<dyn Disk>, config: JournalConfig) -> Result<Self> {
        let Recovered { node, ledger, index, closed, active, torn } = recover(&*disk, &config)?;
        let mut journal = Self {
            disk,
            config,
            node,
            ledger,
            closed,
            active,
            spares: Spares::default(),
            has_ballast: false,
            may_have_dead_files: true,
            retired_below: 0,
            unpublished: Vec::new(),
            reader: JournalReader { index: Arc::new(RwLock::new(index)), capacity: config.capacity },
        };
        journal.restore_ballast()?;
        if let Some(torn) = torn {
            journal.leave_torn_tail(torn)?;
        }
        journal.reclaim()?;
        journal.mark()?;
        Ok(journal)
    }

    pub fn id(&self) -> NodeId {
        self.node
    }

    pub fn reader(&self) -> JournalReader {
        self.reader.clone()
    }

    /// Applies the writes in order with one sync, or more if a file fills up, and answers each.
    /// After an error, any prefix of them may turn out to be stored.
    pub fn commit(&mut self, writes: Vec<Write>) -> Result<Vec<Written>> {
        self.or_stop(|journal| {
            let answers = writes.into_iter().map(|write| journal.apply(write)).collect::<Result<_>>()?;
            journal.flush()?;
            Ok(answers)
        })
    }

    /// Deletes the files in which nothing is live. Call it once a commit's answers are sent; it costs nothing
    /// when there are none. [`Journal::commit`] does this itself only when the disk is full.
    pub fn reclaim(&mut self) -> Result<Reclaimed> {
        self.or_stop(|journal| {
            let reclaimed = journal.delete_dead_files()?;
            journal.restore_ballast()?;
            Ok(reclaimed)
        })
    }

    /// Has [`Journal::reclaim`] close the last file, so that its trimmed entries stay on the disk only as long as
    /// those that are live now, however slowly it would have filled.
    pub fn retire_last_file(&mut self) {
        (self.retired_below, self.may_have_dead_files) = (self.active.file.number + 1, true);
        self.spares.reusable_from = self.retired_below;
    }

    /// Notes, without a sync, that the last group is durable, so that damage to it cannot pass for a torn write.
    /// Call it when no further group is waiting.
    pub fn mark(&mut self) -> Result<()> {
        self.or_stop(|journal| {
            if journal.active.needs_mark && journal.active.room() >= HEADER as u64 {
                journal.active.stage(Kind::Mark, Bytes::new());
            }
            journal.active.write()
        })
    }

    pub fn close(mut self) -> Result<()> {
        self.mark()?;
        self.active.sync()
    }

    pub(crate) fn or_stop<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(reason) = &self.reader.index.read().stopped {
            return Err(JournalError::Stopped(reason.clone()));
        }
        work(self).inspect_err(|error| self.reader.index.write().stop(error.to_string()))
    }

    fn apply(&mut self, write: Write) -> Result<Written> {
        let (shard, epoch, below) = match write {
            Write::Add { segment, epoch, .. }
            | Write::Recover { segment, epoch, .. }
            | Write::Fence { segment, epoch } => (segment.shard, epoch, 0),
            Write::Trim { shard, epoch, below } => (shard, epoch, below),
        };
        let before = self.ledger.shard(shard);
        if epoch < before.fence {
            return Ok(Err(BookieError::Fenced(before.fence)));
        }
        let after = ShardState { fence: epoch, trimmed_below: before.trimmed_below.max(below) };
        if after != before {
            if let Err(reason) = self.make_room(Need::Control)? {
                return Ok(Err(BookieError::Full(reason)));
            }
            self.active.stage(Kind::Shard(shard, after), Bytes::new());
            self.ledger.set_shard(shard, after);
            self.unpublished.push(Change::Trimmed(shard, after.trimmed_below));
            self.may_have_dead_files = true;
        }
        match write {
            Write::Trim { .. } => Ok(Ok(EntryId(0))),
            Write::Add { segment, .. } | Write::Recover { segment, .. } | Write::Fence { segment, .. }
                if self.ledger.is_trimmed(segment) =>
            {
                Ok(Err(BookieError::Trimmed))
            }
            Write::Fence { segment, .. } => Ok(Ok(self.ledger.length(segment))),
            Write::Add { segment, entry, payload, .. } => self.add(segment, entry, payload, Need::Entry),
            Write::Recover { segment, entry, payload, .. } => self.add(segment, entry, payload, Need::Recovery),
        }
    }

    fn add(&mut self, segment: SegmentId, entry: EntryId, payload: Bytes, need: fn(usize) -> Need) -> Result<Written> {
        let length = self.ledger.length(segment);
        if entry != length {
            return Ok(if entry < length { Ok(length) } else { Err(BookieError::Short(length)) });
        }
        if payload.len() > MAX_PAYLOAD {
            let reason = format!("it takes entries of up to {MAX_PAYLOAD} bytes, not {}", payload.len());
            return Ok(Err(BookieError::Full(reason)));
        }
        if let Err(reason) = self.make_room(need(payload.len()))? {
            return Ok(Err(BookieError::Full(reason)));
        }
        let placed = self.active.stage(Kind::Entry { segment, entry }, payload);
        self.unpublished.extend(placed.map(Change::Added));
        self.ledger.lengths.insert(segment, entry.next());
        Ok(Ok(entry.next()))
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        if !self.unpublished.is_empty() {
            self.active.sync()?;
            self.publish();
        }
        Ok(())
    }

    /// All that is staged must have been synced.
    pub(crate) fn publish(&mut self) {
        let others = self.closed.iter().chain(&self.spares.files);
        let disk_bytes = self.active.size + others.map(|closed| closed.size).sum::<u64>();
        let mut index = self.reader.index.write();
        index.disk_bytes = disk_bytes;
        for change in self.unpublished.drain(..) {
            match change {
                Change::Added(placed) => index.add(&self.active.file, placed),
                Change::Trimmed(shard, below) => index.trim(shard, below),
            }
        }
    }
}

impl Drop for Journal {
    /// Whoever opens the directory next may add entries, which a reader left over from here must not deny.
    fn drop(&mut self) {
        self.reader.index.write().stop("it was closed".to_owned());
    }
}
