//! The thread that owns the journal, and the queue in front of it.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use esker_journal::{Journal, JournalError, Reclaimed};
use esker_replication::{BookieError, Write, Written};
use esker_types::limits::REQUEST_BYTES;
use parking_lot::{Condvar, Mutex};
use tokio::sync::{oneshot, watch};

use crate::metrics::Metrics;

/// A backstop: owners keep far less than this in flight. Fences and trims get twice as much, so they always pass.
const QUEUE_BYTES: usize = 4 * REQUEST_BYTES;
/// What a queued write takes besides its payload.
const WRITE_OVERHEAD: usize = 256;
/// How long the queue stays empty before the last group is marked. A steady producer never pays for a mark.
const IDLE: Duration = Duration::from_millis(10);
/// Segments are trimmed in bursts, so several dead files wait to be reused.
const SPARE_FILES: usize = 6;
/// Spares are deleted when none has been wanted for this long.
const SPARE_PATIENCE: Duration = Duration::from_secs(30);
const FREEING_PAUSE: Duration = Duration::from_millis(2);

/// How the thread ended: closed, or stopped by this failure.
type Ending = Result<(), String>;

pub(crate) struct Writer {
    queue: Arc<Queue>,
    ending: watch::Receiver<Option<Ending>>,
    metrics: Metrics,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    group: Group,
    /// Why no more writes are taken.
    refusal: Option<String>,
}

#[derive(Default)]
struct Group {
    writes: Vec<Write>,
    replies: Vec<oneshot::Sender<Written>>,
    bytes: usize,
    /// Whether the journal's last file is then to be closed.
    retires_file: bool,
}

impl Group {
    fn is_empty(&self) -> bool {
        self.writes.is_empty() && !self.retires_file
    }
}

impl Writer {
    pub fn start(journal: Journal, metrics: Metrics) -> io::Result<Self> {
        let queue = Arc::new(Queue::default());
        let (ended, ending) = watch::channel(None);
        // Closing a deleted file is what frees its pages and blocks, and no acknowledgement should wait for that.
        let (reclaimed, to_free) = sync_channel::<Reclaimed>(16);
        let free = |files: Reclaimed| files.free_gradually(|| thread::sleep(FREEING_PAUSE));
        thread::Builder::new().name("journal-free".into()).spawn(move || to_free.into_iter().for_each(free))?;
        let worker = Worker { queue: queue.clone(), reclaimed, metrics: metrics.clone() };
        thread::Builder::new().name("journal".into()).spawn(move || {
            let ending = worker.run(journal).map_err(|error| error.to_string());
            if let Err(cause) = &ending {
                tracing::error!(cause, "the bookie has stopped");
            }
            drop(worker);
            ended.send_replace(Some(ending));
        })?;
        Ok(Self { queue, ending, metrics })
    }

    pub fn submit(&self, write: Write) -> impl Future<Output = Written> + use<> {
        let queued = self.enqueue(write);
        async { queued?.await.unwrap_or_else(|_| Err(BookieError::Unknown("the bookie has stopped".into()))) }
    }

    fn enqueue(&self, write: Write) -> Result<oneshot::Receiver<Written>, BookieError> {
        let (payload, limit) = match &write {
            Write::Add { payload, .. } | Write::Recover { payload, .. } => (payload.len(), QUEUE_BYTES),
            Write::Fence { .. } | Write::Trim { .. } => (0, 2 * QUEUE_BYTES),
        };
        let (reply, answer) = oneshot::channel();
        let mut waiting = self.queue.waiting.lock();
        if let Some(reason) = &waiting.refusal {
            return Err(BookieError::Unknown(reason.clone()));
        }
        let bytes = waiting.group.bytes + payload + WRITE_OVERHEAD;
        if bytes > limit {
            self.metrics.refused.inc();
            return Err(BookieError::Full("writes arrive faster than the disk takes them".into()));
        }
        waiting.group.bytes = bytes;
        waiting.group.writes.push(write);
        waiting.group.replies.push(reply);
        drop(waiting);
        self.queue.changed.notify_one();
        Ok(answer)
    }

    pub fn retire_last_file(&self) {
        self.queue.waiting.lock().group.retires_file = true;
        self.queue.changed.notify_one();
    }

    pub fn close(&self) {
        self.queue.refuse("the bookie is closed".into());
    }

    pub async fn ended(&self) -> Ending {
        let mut ending = self.ending.clone();
        let ending = ending.wait_for(Option::is_some).await.ok().and_then(|ending| ending.clone());
        ending.unwrap_or_else(|| Err("the journal's thread panicked".into()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.close();
    }
}

impl Queue {
    fn refuse(&self, reason: String) {
        self.waiting.lock().refusal.get_or_insert(reason);
        self.changed.notify_one();
    }

    fn stays_idle(&self, time: Duration) -> bool {
        self.changed.wait_while_for(&mut self.waiting.lock(), Waiting::is_idle, time).timed_out()
    }

    /// All that has arrived, or `None` once nothing more will.
    fn take(&self) -> Option<Group> {
        let mut waiting = self.waiting.lock();
        self.changed.wait_while(&mut waiting, Waiting::is_idle);
        Some(std::mem::take(&mut waiting.group)).filter(|group| !group.is_empty())
    }
}

impl Waiting {
    fn is_idle(&mut self) -> bool {
        self.group.is_empty() && self.refusal.is_none()
    }
}

struct Worker {
    queue: Arc<Queue>,
    reclaimed: SyncSender<Reclaimed>,
    metrics: Metrics,
}

impl Worker {
    fn run(&self, mut journal: Journal) -> Result<(), JournalError> {
        journal.keep_spares(SPARE_FILES);
        let mut spares_expire = Instant::now();
        while let Some(group) = self.queue.take() {
            if group.retires_file {
                journal.retire_last_file();
            }
            let spares = journal.spares();
            self.commit(&mut journal, group)?;
            if spares == 0 || journal.spares() < spares {
                spares_expire = Instant::now() + SPARE_PATIENCE;
            }
            self.free(journal.reclaim()?);
            if self.queue.stays_idle(IDLE) {
                journal.mark()?;
            }
            let patience = spares_expire.saturating_duration_since(Instant::now());
            if journal.spares() > 0 && (patience.is_zero() || self.queue.stays_idle(patience)) {
                self.free(journal.delete_spares()?);
            }
        }
        journal.close()
    }

    fn free(&self, reclaimed: Reclaimed) {
        if reclaimed.files() > 0 {
            self.metrics.files_deleted.inc_by(reclaimed.files() as u64);
            // If the other thread is that far behind, they are freed here.
            let _ = self.reclaimed.try_send(reclaimed);
        }
    }

    fn commit(&self, journal: &mut Journal, Group { writes, replies, bytes, .. }: Group) -> Result<(), JournalError> {
        let started = Instant::now();
        let answers = match journal.commit(writes) {
            Ok(answers) => answers,
            Err(error) => {
                let reason = format!("the bookie has stopped: {error}");
                self.queue.refuse(reason.clone());
                for reply in replies {
                    let _ = reply.send(Err(BookieError::Unknown(reason.clone())));
                }
                return Err(error);
            }
        };
        self.metrics.commit_seconds.observe(started.elapsed().as_secs_f64());
        self.metrics.writes.inc_by(replies.len() as u64);
        self.metrics.write_bytes.inc_by((bytes - replies.len() * WRITE_OVERHEAD) as u64);
        for (reply, answer) in replies.into_iter().zip(answers) {
            if matches!(answer, Err(BookieError::Full(_))) {
                self.metrics.refused.inc();
            }
            // The caller may have left; the write stands.
            let _ = reply.send(answer);
        }
        Ok(())
    }
}

impl Drop for Worker {
    /// However the thread ends, no write is left waiting for an answer.
    fn drop(&mut self) {
        self.queue.refuse("the bookie has stopped".into());
        self.queue.waiting.lock().group = Group::default();
    }
}
