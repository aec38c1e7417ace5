//! Reads, watches and replaces notes.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{Result, Slot};
use tokio::sync::Notify;

use super::Shard;
use crate::state::note_rows::NoteRow;
use crate::state::row::{Change, Row, successor};

pub(crate) const NOTES_IN_A_PAGE: usize = 256;

/// Notes share these by their hash, so a watcher may wake in vain.
pub(super) struct NoteSignals(Box<[Notify]>);

impl Default for NoteSignals {
    fn default() -> Self {
        Self((0..256).map(|_| Notify::new()).collect())
    }
}

impl NoteSignals {
    fn of(&self, path: &str) -> &Notify {
        &self.0[usize::from(Slot::of(path).0) % self.0.len()]
    }
}

impl Shard {
    /// `None` if it still has the revision `known` after `wait`.
    pub(crate) async fn read_note(&self, path: &str, known: u64, wait: Duration) -> Result<Option<Option<NoteRow>>> {
        let (key, mut stopped) = (NoteRow::key(path), self.stopped.subscribe());
        let mut deadline = pin!(tokio::time::sleep(wait));
        loop {
            let written = self.note_signals.of(path).notified();
            let row = self.inspect(|memory| memory.get(&key)).await?.filter(|row| row.lasts_at(self.context.now()));
            if row.as_ref().map_or(0, |row| row.revision) != known {
                return Ok(Some(row));
            }
            if wait.is_zero() {
                return Ok(None);
            }
            tokio::select! {
                () = written => {}
                () = &mut deadline => return Ok(None),
                _ = stopped.changed() => return Ok(None),
            }
        }
    }

    /// Says whether it had the revision `expected`, if that is given. A repeat is harmless.
    pub(crate) async fn write_note(&self, path: &str, expected: Option<u64>, new: Option<&NoteRow>) -> Result<bool> {
        let key = NoteRow::key(path);
        let change = match new {
            Some(row) => Change { expires: row.expires, ..key.put(row)? },
            None => key.delete(),
        };
        let written = self.decide(|draft| {
            if let Some(expected) = expected {
                let present = draft.get(&key)?.filter(|row| row.lasts_at(draft.now())).map_or(0, |row| row.revision);
                if present != expected {
                    return Ok(present == new.map_or(0, |row| row.revision));
                }
            }
            draft.change(change.clone());
            Ok(true)
        });
        written.await.inspect(|_| self.note_signals.of(path).notify_waiters())
    }

    pub(crate) async fn list_notes(&self, prefix: &str, after: Option<&str>) -> Result<(Vec<(String, Bytes)>, Slot)> {
        let (all, mut found) = (NoteRow::key(prefix).as_prefix(), Vec::new());
        let mut keys = if let Some(after) = after { all.after(&NoteRow::key(after)) } else { all }.bytes;
        while found.len() < NOTES_IN_A_PAGE {
            let rows = self.scan_acknowledged(keys.clone(), NOTES_IN_A_PAGE).await?;
            let Some((last, _)) = rows.last() else { break };
            keys.start = successor(last);
            for (key, value) in &rows {
                let row = NoteRow::decode(value)?;
                let path = NoteRow::path_in(key).filter(|_| row.lasts_at(self.context.now()));
                found.extend(path.map(|path| (path.to_owned(), row.value)));
            }
        }
        Ok((found, self.slots.end))
    }

    pub(crate) async fn clear_notes(&self, prefix: &str) -> Result<((), Slot)> {
        self.sweep(NoteRow::key(prefix).as_prefix().bytes).await.map(|()| ((), self.slots.end))
    }
}
