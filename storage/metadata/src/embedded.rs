//! The metadata store of a standalone node: one redb file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use esker_types::{Error, Result};
use parking_lot::Mutex;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::{Entry, MetadataStore, Revision, Transaction};

const ENTRIES: TableDefinition<&str, (u64, &[u8])> = TableDefinition::new("entries");
const LAST_REVISION: TableDefinition<(), u64> = TableDefinition::new("last_revision");
const CACHE_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct EmbeddedStore {
    path: PathBuf,
    /// redb refuses all work after an I/O error, such as a full disk, until it is opened again.
    database: Arc<Mutex<Option<Database>>>,
}

impl EmbeddedStore {
    pub async fn open(path: &Path) -> Result<Self> {
        let store = Self { path: path.to_owned(), database: Arc::default() };
        store.with_database(|_| Ok(())).await?;
        Ok(store)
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
    if database.begin_read()?.open_table(ENTRIES).is_err() {
        let transaction = database.begin_write()?;
        transaction.open_table(ENTRIES)?;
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
        for (key, value) in &change.put {
            entries.insert(key.as_str(), (revision, value.as_slice()))?;
        }
        for key in &change.delete {
            entries.remove(key.as_str())?;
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
        self.with_database(move |database| apply(database, &transaction)).await
    }
}
