//! Checks records against their topic's schema, once the shard has said that the topic asks for it.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;

use esker_schema::Schema;
use esker_types::schema::SchemaDefinition;
use esker_types::{Batch, BatchBuilder, Error, ErrorCode, Record, Result, TopicId, TopicName, limits};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{ATTEMPTS, contended};
use crate::router::Router;
use crate::state::rows::TopicRef;

/// Up to here a request is checked where it is, as handing it to a thread would cost more.
const INLINE_BYTES: usize = 4 * limits::KIB;
const INLINE_RECORDS: usize = 8;
/// A larger one goes in turns, between which the requests of other topics get theirs.
const TURN_BYTES: usize = 256 * limits::KIB;
const TURN_RECORDS: usize = 1024;
/// What a version usually adds to a record.
const STAMP_BYTES: usize = 3;
const CACHED_SCHEMAS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub(crate) struct Validator {
    /// A version never changes, so nothing here gets stale.
    parsed: Mutex<LruCache<(TopicId, u32), Arc<Schema>>>,
    threads: Arc<Semaphore>,
}

/// A stored definition that does not parse is the server's failure, not the request's.
pub(super) fn load(definition: &SchemaDefinition, version: u32) -> Result<Schema> {
    Schema::parse(definition)
        .map_err(|error| Error::internal(format!("schema version {version} cannot be loaded: {error}")))
}

/// The latest version, and those that records say they were written under.
type Versions = BTreeMap<u64, Arc<Schema>>;

/// Adds the records to those that have `passed`. Until it is stored, a record's offset is its index in the request.
fn check(versions: &Versions, records: &Batch, mut passed: BatchBuilder) -> Result<BatchBuilder> {
    for stored in records {
        let own = stored.record.schema_version.and_then(|version| versions.get_key_value(&version));
        let (&version, schema) = own.or(versions.last_key_value()).ok_or_else(|| Error::internal("no schema"))?;
        let checked = stored.record.value.map_or(Ok(()), |value| schema.validate(value));
        checked.map_err(|error| {
            let number = stored.offset.0 + 1;
            let error = error.at(format!("record {number} does not fit schema version {version}"));
            error.with("record", number).with("version", version)
        })?;
        passed.push_copy(&Record { schema_version: stored.record.value.map(|_| version), ..stored.record });
    }
    Ok(passed)
}

impl Validator {
    pub(crate) fn new() -> Self {
        let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        Self { parsed: Mutex::new(LruCache::new(CACHED_SCHEMAS)), threads: Arc::new(Semaphore::new(threads)) }
    }

    /// Runs `work` off the runtime that acknowledges writes.
    pub(super) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.threads.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        done.await.map_err(|error| Error::internal(format!("a schema check did not finish: {error}")))?
    }

    /// Gives the records with the version that their values fit, by which typed columns will decode them.
    pub(crate) async fn validate(&self, router: &Router, name: &TopicName, records: &Batch) -> Result<Batch> {
        let Some(first) = records.iter().find(|stored| stored.record.value.is_some()).map(|stored| stored.offset)
        else {
            return Ok(records.clone());
        };
        let stamps = records.iter().filter_map(|stored| stored.record.schema_version).collect();
        let versions = self.versions(router, name, &stamps).await.map_err(|error| match error.code {
            ErrorCode::OutcomeUnknown => {
                Error::unavailable(format!("nothing was stored: no answer on {name}'s schema"))
            }
            _ => error,
        });
        let versions = match versions {
            // The namespace has asked for validation, and this append would have created the topic.
            Err(error) if error.code == ErrorCode::NotFound => Arc::default(),
            versions => Arc::new(versions?),
        };
        if versions.is_empty() {
            let message = format!("{name} validates its records, but has no schema; set one, or turn validate off");
            return Err(Error::new(ErrorCode::SchemaViolation, message).with("record", first.0 + 1));
        }
        let mut passed = BatchBuilder::with_capacity(records.byte_len() + STAMP_BYTES * records.len());
        if records.len() <= INLINE_RECORDS && records.byte_len() <= INLINE_BYTES {
            return check(&versions, records, passed).map(BatchBuilder::finish);
        }
        for turn in records.clone().chunks(TURN_RECORDS, TURN_BYTES) {
            let versions = versions.clone();
            passed = self.compute(move || check(&versions, &turn, passed)).await?;
        }
        Ok(passed.finish())
    }

    async fn versions(&self, router: &Router, name: &TopicName, stamps: &BTreeSet<u64>) -> Result<Versions> {
        'attempts: for _ in 0..ATTEMPTS {
            let (found, mut versions) = (router.registry(name).await?, Versions::new());
            for version in found.registry.versions.iter().rev().map(|(summary, _)| summary.version) {
                if versions.is_empty() || stamps.contains(&version.into()) {
                    let Some(schema) = self.version(router, found.topic, version).await? else { continue 'attempts };
                    versions.insert(version.into(), schema);
                }
            }
            return Ok(versions);
        }
        Err(contended(name))
    }

    /// `None` if it has just been deleted.
    async fn version(&self, router: &Router, topic: TopicRef, version: u32) -> Result<Option<Arc<Schema>>> {
        if let Some(schema) = self.parsed.lock().get(&(topic.id, version)) {
            return Ok(Some(schema.clone()));
        }
        let Some(definition) = router.definition(topic, version).await? else { return Ok(None) };
        let schema = Arc::new(self.compute(move || load(&definition, version)).await?);
        self.parsed.lock().put((topic.id, version), schema.clone());
        Ok(Some(schema))
    }
}
