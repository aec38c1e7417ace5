//! The list of all jobs, and where each keeps its rows.

use esker_broker::{Note, Store};
use esker_types::job::{Job, JobName, Owner};
use esker_types::subscription::SubscriptionName;
use esker_types::{Error, NodeId, Result, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Jobs, Labels};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub name: JobName,
    /// Tells it from an earlier job of its name.
    pub id: u64,
    /// Grows with each change, a pause included.
    pub revision: u64,
    pub owner: Option<Owner>,
    pub job: Job,
    /// The key of its module's row, and its size.
    pub module: Option<(u64, u64)>,
    pub is_paused: bool,
    pub is_deleting: bool,
    pub created: Timestamp,
    pub updated: Timestamp,
}

/// What an instance has last said of itself.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    pub revision: u64,
    pub worker: NodeId,
    pub error: Option<String>,
}

impl Entry {
    pub(crate) fn is_wanted(&self) -> bool {
        !self.is_paused && !self.is_deleting
    }

    pub fn subscription(&self, instance: u32) -> Result<SubscriptionName> {
        format!("{}:{}:{:08x}:{instance}", self.name.kind, self.name.local_name(), self.id as u32).parse()
    }

    pub(crate) fn labels(&self) -> Labels {
        [("kind", self.name.kind.to_string()), ("name", self.name.path())]
    }
}

impl Jobs {
    /// As it is now.
    pub(crate) async fn note_of(&self, name: &JobName) -> Result<Note<Entry>> {
        let mut note = self.root.job_notes().note(&format!("{} ({})", name.path(), name.kind))?;
        note.read().await?;
        Ok(note)
    }

    pub(crate) async fn entry(&self, name: &JobName) -> Result<Entry> {
        self.note_of(name).await?.get().cloned().ok_or_else(|| missing(name))
    }

    /// Those whose path begins so.
    pub(crate) async fn entries(&self, begin: &str) -> Result<Vec<Entry>> {
        let (notes, mut all) = (self.root.job_notes(), Vec::<(String, Entry)>::new());
        loop {
            let page = notes.page(begin, all.last().map(|(name, _)| &**name)).await?;
            if page.is_empty() {
                return Ok(all.into_iter().map(|(_, entry)| entry).collect());
            }
            all.extend(page);
        }
    }

    /// It is written after each change of the list, so that workers need watch only this.
    pub(crate) fn bell(&self) -> Result<Note<u64>> {
        self.root.cluster_notes("job-changes").note("")
    }

    pub(crate) fn status_note(&self, entry: &Entry, instance: u32) -> Result<Note<Status>> {
        self.root.cluster_notes("job-status").note(&format!("{:016x}:{instance}", entry.id))
    }

    fn store_named(&self, entry: &Entry, part: &str) -> Result<Store> {
        self.root.store(entry.name.namespace.topic(&format!("job:{:016x}:{part}", entry.id))?)
    }

    pub(crate) fn state_store(&self, entry: &Entry, instance: u32) -> Result<Store> {
        self.store_named(entry, &instance.to_string())
    }

    pub(crate) fn module_store(&self, entry: &Entry) -> Result<Store> {
        self.store_named(entry, "module")
    }

    pub(crate) async fn module_of(&self, entry: &Entry) -> Result<Option<bytes::Bytes>> {
        let Some((key, _)) = entry.module else { return Ok(None) };
        let module = self.module_store(entry)?.get(&key.to_be_bytes()).await?;
        module.map(Some).ok_or_else(|| Error::unavailable("its module is gone, as after a restore; deploy it again"))
    }
}

pub(crate) fn missing(name: &JobName) -> Error {
    Error::not_found(format!("there is no {name}"))
}
