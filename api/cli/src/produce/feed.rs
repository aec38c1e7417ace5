//! Runs an import on a thread of its own, so that the next batch is read while one is being sent.

use std::collections::HashSet;

use esker_types::{Batch, Error, Result};
use indicatif::ProgressBar;
use tokio::sync::{mpsc, oneshot};

use crate::import::{Findings, Import, ImportOptions, Input};
use crate::terminal::{Progress, remark};

enum Event {
    Batch(Batch),
    Note(String),
    End,
}

pub struct Feed {
    pub findings: Findings,
    events: mpsc::Receiver<Result<Event>>,
    pending: Batch,
    ended: bool,
}

impl Feed {
    /// Returns once the input has been checked, as far as it can be, and shows the notes on it.
    pub async fn open(input: Input, options: ImportOptions, show_progress: bool) -> Result<Self> {
        let progress = if show_progress { Progress::Bytes.start("Checking") } else { ProgressBar::hidden() };
        let ((opened, findings), (sender, events)) = (oneshot::channel(), mpsc::channel(1));
        // Not one of the runtime's threads: it waits for those at exit, and a pipe may never end.
        std::thread::spawn(move || {
            let import = Import::open(input, &options, &progress);
            progress.finish_and_clear();
            opened.send(import.as_ref().map(|import| import.findings().clone()).map_err(Error::clone)).ok()?;
            pump(import.ok()?, &sender)
        });
        let findings = findings.await.map_err(|_| stopped())??;
        findings.notes.iter().for_each(|note| remark(format!("Note: {note}")));
        Ok(Self { findings, events, pending: Batch::default(), ended: false })
    }

    /// Up to `max_records` more. Notes are shown above `progress`.
    pub async fn next(&mut self, max_records: usize, progress: &ProgressBar) -> Result<Option<Batch>> {
        while self.pending.is_empty() && !self.ended {
            match self.events.recv().await.ok_or_else(stopped)?? {
                Event::Batch(batch) => self.pending = batch,
                Event::Note(note) => progress.suspend(|| remark(format!("Note: {note}"))),
                Event::End => self.ended = true,
            }
        }
        Ok((!self.ended).then(|| self.pending.take(max_records, usize::MAX)))
    }
}

fn pump(mut import: Import, events: &mpsc::Sender<Result<Event>>) -> Option<()> {
    let mut noted = HashSet::new();
    loop {
        let batch = match import.next_batch() {
            Ok(Some(batch)) => batch,
            last => return events.blocking_send(last.map(|_| Event::End)).ok(),
        };
        for note in import.later_notes().into_iter().filter(|note| noted.insert(note.clone())) {
            events.blocking_send(Ok(Event::Note(note))).ok()?;
        }
        events.blocking_send(Ok(Event::Batch(batch))).ok()?;
    }
}

fn stopped() -> Error {
    Error::internal("reading the input stopped unexpectedly")
}
