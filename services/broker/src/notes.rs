//! Small values that an adapter keeps for its clients, such as a group or a session. They are rows of the shards, so
//! they are as durable as records, and any broker can serve a client that another one had.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use esker_types::access::{Grant, Right};
use esker_types::subscription::SubscriptionName;
use esker_types::{Error, Namespace, Result, Slot, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::shard::NOTES_IN_A_PAGE;
use crate::state::note_rows::NoteRow;
use crate::{Broker, calls};

/// A change to the fields of any note needs a new one, and a decoder for the old.
const VERSION: u8 = 1;
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// Who shares a folder of notes. Each needs some right in the namespace.
#[derive(Clone)]
pub enum Audience {
    /// Each subject has its own.
    Caller,
    Anyone,
    /// Those who may use a subscription of this name, on any topic.
    Consumers(SubscriptionName),
    /// Anyone reads. Writing takes `produce` or `consume` on the whole namespace.
    Users,
}

#[derive(Clone)]
pub struct Notes {
    broker: Broker,
    /// `None` for the cluster's own, which are in the first pool.
    namespace: Option<Namespace>,
    audience: Audience,
    prefix: String,
}

/// One note, as it was last read or written.
pub struct Note<T> {
    notes: Notes,
    path: String,
    revision: u64,
    value: Option<T>,
    /// How long it lasts after each write from now on.
    pub life: Option<Duration>,
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let unreadable = |cause: String| Error::damaged(format!("a note of {}: {cause}", std::any::type_name::<T>()));
    match bytes.split_first() {
        Some((&VERSION, rest)) => postcard::from_bytes(rest).map_err(|error| unreadable(error.to_string())),
        _ => Err(unreadable("its format needs a newer Esker".into())),
    }
}

impl Broker {
    pub fn notes(&self, namespace: &Namespace, folder: &'static str, audience: Audience) -> Notes {
        let subject = self.subject().filter(|_| matches!(audience, Audience::Caller)).unwrap_or_default();
        let prefix = format!("{namespace}/{folder}\0{subject}\0");
        Notes { broker: self.clone(), namespace: Some(namespace.clone()), audience, prefix }
    }

    /// Those that belong to no tenant. Only an admin of the cluster may use them.
    pub fn cluster_notes(&self, folder: &'static str) -> Notes {
        Notes { broker: self.clone(), namespace: None, audience: Audience::Anyone, prefix: format!("/{folder}\0") }
    }

    /// The functions and connectors, each under a name that begins with its namespace and a slash.
    pub fn job_notes(&self) -> Notes {
        self.cluster_notes("jobs")
    }

    /// The name of one that a tenant or a namespace has.
    pub(crate) async fn some_job_of(&self, group: &str) -> Result<Option<String>> {
        Ok(self.job_notes().unchecked_page::<()>(&format!("{group}/"), None).await?.pop().map(|(name, ())| name))
    }

    /// Those of a tenant or a namespace that is being deleted.
    pub(crate) async fn clear_notes(&self, group: &str) -> Result<()> {
        let slots = self.context.roster().view.all_slots();
        self.router.call_each(slots, || calls::ClearNotes { prefix: format!("{group}/") }).await.map(drop)
    }
}

impl Notes {
    fn check(&self, is_write: bool) -> Result<()> {
        let (broker, Some(namespace)) = (&self.broker, &self.namespace) else {
            return self.broker.check_may_watch_cluster();
        };
        let allows = |grant: &Grant, right| grant.allows(right, namespace.into(), None);
        broker.require_any("connect", namespace)?;
        let suffices = |grant: &Grant| match &self.audience {
            Audience::Consumers(name) => {
                grant.touches(namespace.into())
                    && (grant.rights.contains(&Right::Consume) || grant.rights.contains(&Right::Admin))
                    && grant.subscription.as_ref().is_none_or(|own| own == name.as_str())
            }
            Audience::Users if is_write => allows(grant, Right::Produce) || allows(grant, Right::Consume),
            _ => true,
        };
        match broker.has_grant(namespace.tenant(), suffices) {
            true => Ok(()),
            false => broker.require("use a group, a queue or an exchange", Right::Consume, namespace),
        }
    }

    /// Reads nothing yet.
    pub fn note<T>(&self, name: &str) -> Result<Note<T>> {
        if name.len() > limits::NOTE_NAME_BYTES {
            return Err(Error::too_large(format!("the name may have {} bytes", limits::NOTE_NAME_BYTES)));
        }
        Ok(Note { notes: self.clone(), path: format!("{}{name}", self.prefix), revision: 0, value: None, life: None })
    }

    /// Some of those whose names begin so, in order. It is empty at the end.
    pub async fn page<T: DeserializeOwned>(&self, begin: &str, after: Option<&str>) -> Result<Vec<(String, T)>> {
        self.check(false)?;
        self.unchecked_page(begin, after).await
    }

    fn slots(&self) -> Range<Slot> {
        self.namespace.as_ref().map_or(Slot(0).pool(), |namespace| self.broker.router.slots_of(namespace))
    }

    async fn unchecked_page<T: DeserializeOwned>(&self, begin: &str, after: Option<&str>) -> Result<Vec<(String, T)>> {
        let (router, path) = (&self.broker.router, |name| format!("{}{name}", self.prefix));
        let call = || calls::ListNotes { prefix: path(begin), after: after.map(path) };
        let mut found = router.call_each(self.slots(), call).await?.concat();
        found.sort();
        found.dedup_by(|later, earlier| later.0 == earlier.0);
        let named = |(path, value): &(String, Bytes)| Ok((path[self.prefix.len()..].to_owned(), decode(value)?));
        found.iter().take(NOTES_IN_A_PAGE).map(named).collect()
    }
}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> Note<T> {
    pub fn get(&self) -> Option<&T> {
        self.value.as_ref()
    }

    fn slot(&self) -> Slot {
        Slot::of(&self.path).in_pool_of(self.notes.slots().start)
    }

    /// Sees every write that has been answered. One that has not changed is not sent again.
    pub async fn read(&mut self) -> Result<Option<&T>> {
        self.watch(Duration::ZERO).await
    }

    /// As [`Self::read`], once it has changed, or after `wait` at the latest. Cancel-safe.
    pub async fn watch(&mut self, wait: Duration) -> Result<Option<&T>> {
        self.notes.check(false)?;
        let call = calls::ReadNote { path: self.path.clone(), known: self.revision, wait: wait.min(LONGEST_WAIT) };
        if let Some(row) = self.notes.broker.router.call(self.slot(), call).await? {
            self.value = row.as_ref().map(|row| decode(&row.value)).transpose()?;
            self.revision = row.map_or(0, |row| row.revision);
        }
        Ok(self.get())
    }

    /// Does nothing, and gives `false`, if it has changed since it was read or written. `None` deletes it.
    pub async fn replace(&mut self, value: Option<T>) -> Result<bool> {
        self.write(Some(self.revision), value).await
    }

    pub async fn overwrite(&mut self, value: Option<T>) -> Result<()> {
        self.write(None, value).await.map(drop)
    }

    /// `change` gets the present value, and may run more than once. Nothing is written if it leaves that as it is.
    pub async fn update<R>(&mut self, mut change: impl FnMut(&mut Option<T>) -> R) -> Result<R> {
        loop {
            let mut value = self.read().await?.cloned();
            let outcome = change(&mut value);
            if value == self.value || self.replace(value).await? {
                return Ok(outcome);
            }
        }
    }

    async fn write(&mut self, expected: Option<u64>, value: Option<T>) -> Result<bool> {
        self.notes.check(true)?;
        let (broker, revision) = (&self.notes.broker, value.as_ref().map_or(0, |_| rand::random::<u64>().max(1)));
        let bytes = value.as_ref().map(|value| postcard::to_extend(value, vec![VERSION])).transpose();
        let bytes = bytes.map_err(|error| Error::internal(error.to_string()))?;
        if bytes.as_ref().is_some_and(|bytes| bytes.len() > limits::NOTE_BYTES) {
            return Err(Error::too_large(format!("its state may have {} bytes", limits::NOTE_BYTES)));
        }
        let expires = self.life.map(|life| broker.context.now().plus(life));
        let new = bytes.map(|bytes| NoteRow { revision, expires, value: bytes.into() });
        let is_written =
            broker.router.call(self.slot(), calls::WriteNote { path: self.path.clone(), expected, new }).await?;
        if is_written {
            (self.revision, self.value) = (revision, value);
        }
        Ok(is_written)
    }
}
