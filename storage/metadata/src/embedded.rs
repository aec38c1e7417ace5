//! The metadata store of a standalone node: one redb file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use esker_types::{Error, Result};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};
use tokio::sync::watch;

use crate::{Entry, Lease, MetadataStore, Revision, Transaction};

const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
const LAST_REVISION: TableDefinition<(), u64> = TableDefinition::new("last_revision");
const LEASED_KEYS: TableDefinition<&str, i64> = TableDefinition::new("leased_keys");
const CACHE_BYTES: usize = 1 << 20;

/// Only one process can have it open, so a lease lasts until it is revoked or that process ends.
#[derive(Clone)]
pub struct EmbeddedStore {
    path: PathBuf,
    /// redb refuses all work after an I/O error, such as a full disk, until it is opened again.
    database: Arc<Mutex<Option<Database>>>,
    leases: Arc<Mutex<Vec<Lease>>>,
    changed: watch::Sender<()>,
}

impl EmbeddedStore {
    pub async fn open(path: &Path) -> Result<Self> {
        let store = Self {
            path: path.to_owned(),
            database: Arc::default(),
            leases: Arc::default(),
            changed: watch::Sender::new(()),
        };
        store.end_leases(None).await?;
        Ok(store)
    }

    /// Deletes the keys of one lease, or of all.
    async fn end_leases(&self, only: Option<Lease>) -> Result<()> {
        self.with_database(move |database| {
            let mut delete = Vec::new();
            for leased in database.begin_read()?.open_table(LEASED_KEYS)?.iter()? {
                let (key, lease) = leased?;
                if only.is_none_or(|only| only.0 == lease.value()) {
                    delete.push(key.value().to_owned());
                }
            }
            if delete.is_empty() {
                Ok(None)
            } else {
                apply(database, &Transaction { delete, ..Transaction::default() })
            }
        })
        .await?;
        self.changed.send_replace(());
        Ok(())
    }

    async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        let outcome = tokio::task::spawn_blocking(move || {
            let mut slot = store.database.lock();
            let database = slot.take().map_or_else(|| open_database(&store.path), Ok)?;
            let value = work(&database)?;
            *slot = Some(database);
            Ok::<_, redb::Error>(value)
        });
        let failed = |cause: String| Error::unavailable(format!("metadata file {}: {cause}", self.path.display()));
        outcome.await.map_err(|error| failed(error.to_string()))?.map_err(|error| failed(error.to_string()))
    }
}

fn open_database(path: &Path) -> Result<Database, redb::Error> {
    let database = Database::builder().set_cache_size(CACHE_BYTES).create(path)?;
    if database.begin_read()?.open_table(LEASED_KEYS).is_err() {
        let transaction = database.begin_write()?;
        transaction.open_table(ENTRIES)?;
        transaction.open_table(LEASED_KEYS)?;
        transaction.commit()?;
    }
    if let Some(directory) = path.parent() {
        std::fs::File::open(directory)?.sync_all()?;
    }
    Ok(database)
}

fn entry(key: &str, (revision, value): (u64, &[u8])) -> Entry {
    Entry { key: key.to_owned(), value: value.to_vec(), revision: Revision(revision) }
}

fn apply(database: &Database, change: &Transaction) -> Result<Option<Revision>, redb::Error> {
    let transaction = database.begin_write()?;
    let revision = {
        let mut entries = transaction.open_table(ENTRIES)?;
        for (key, expected) in &change.expect {
            if entries.get(key.as_str())?.map(|found| Revision(found.value().0)) != *expected {
                return Ok(None);
            }
        }
        let mut last = transaction.open_table(LAST_REVISION)?;
        let revision = last.get(())?.map_or(0, |found| found.value()) + 1;
        last.insert((), revision)?;
        let mut leased_keys = transaction.open_table(LEASED_KEYS)?;
        for (key, value) in &change.put {
            entries.insert(key.as_str(), (revision, value.as_slice()))?;
            leased_keys.remove(key.as_str())?;
        }
        for (key, value, lease) in &change.put_leased {
            entries.insert(key.as_str(), (revision, value.as_slice()))?;
            leased_keys.insert(key.as_str(), lease.0)?;
        }
        for key in &change.delete {
            entries.remove(key.as_str())?;
            leased_keys.remove(key.as_str())?;
        }
        revision
    };
    transaction.commit()?;
    Ok(Some(Revision(revision)))
}

#[async_trait]
impl MetadataStore for EmbeddedStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let key = key.to_owned();
        self.with_database(move |database| {
            let entries = database.begin_read()?.open_table(ENTRIES)?;
            let found = entries.get(key.as_str())?;
            Ok(found.map(|found| entry(&key, found.value())))
        })
        .await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        let prefix = prefix.to_owned();
        self.with_database(move |database| {
            let mut entries = Vec::new();
            for found in database.begin_read()?.open_table(ENTRIES)?.range(prefix.as_str()..)? {
                let (key, value) = found?;
                if !key.value().starts_with(&prefix) {
                    break;
                }
                entries.push(entry(key.value(), value.value()));
            }
            Ok(entries)
        })
        .await
    }

    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        if transaction.put_leased.iter().any(|(_, _, lease)| !self.leases.lock().contains(lease)) {
            return Err(Error::unavailable("the lease has ended"));
        }
        // Told by the thread that commits, so that a caller who stops waiting hides no change.
        let changed = self.changed.clone();
        self.with_database(move |database| apply(database, &transaction).inspect(|_| changed.send_replace(()))).await
    }

    fn watch(&self) -> BoxStream<'static, Result<Vec<Entry>>> {
        let mut changed = self.changed.subscribe();
        changed.mark_changed();
        let next = |(store, mut changed): (Self, watch::Receiver<()>)| async move {
            let _ = changed.changed().await;
            Ok(Some((store.list("").await?, (store, changed))))
        };
        stream::try_unfold((self.clone(), changed), next).boxed()
    }

    async fn grant(&self, _: Duration) -> Result<Lease> {
        let lease = Lease(rand::random());
        self.leases.lock().push(lease);
        Ok(lease)
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        Ok(self.leases.lock().contains(&lease))
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        self.leases.lock().retain(|held| *held != lease);
        self.end_leases(Some(lease)).await
    }
}
