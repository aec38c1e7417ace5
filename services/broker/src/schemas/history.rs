//! The shapes of all of a topic's schema versions, which its typed columns follow.

use std::sync::Arc;

use esker_cold::Columns;
use esker_schema::{Succession, inherit_keys};
use esker_types::shape::ShapeVersion;
use esker_types::{Result, TopicId, TopicName, limits, unless_missing};
use lru::LruCache;
use parking_lot::Mutex;

use super::validation::load;
use super::{ATTEMPTS, contended};
use crate::context::Context;
use crate::router::Router;
use crate::shard::Registered;

const CACHED_BYTES: usize = 32 * limits::MIB;

/// Oldest first, with the deleted versions that records may have been written under.
pub(crate) type History = Arc<[ShapeVersion]>;

pub(crate) fn byte_len(history: &History) -> usize {
    history.iter().map(|known| size_of_val(known) + known.shape.byte_len()).sum()
}

/// The latest history of each topic that was asked for, and the bytes of them all.
pub(crate) struct Histories(Mutex<(LruCache<TopicId, History>, usize)>);

impl Default for Histories {
    fn default() -> Self {
        Self(Mutex::new((LruCache::unbounded(), 0)))
    }
}

impl Histories {
    fn get(&self, topic: TopicId) -> History {
        self.0.lock().0.get(&topic).cloned().unwrap_or_default()
    }

    fn put(&self, topic: TopicId, history: &History) {
        let (cached, bytes) = &mut *self.0.lock();
        *bytes += byte_len(history);
        *bytes -= cached.put(topic, history.clone()).as_ref().map_or(0, byte_len);
        while *bytes > CACHED_BYTES && cached.len() > 1 {
            *bytes -= cached.pop_lru().map_or(0, |(_, oldest)| byte_len(&oldest));
        }
    }
}

impl Context {
    /// Empty if the topic, or its parent, is gone.
    pub(crate) async fn history(&self, router: &Router, name: &TopicName) -> Result<History> {
        for _ in 0..ATTEMPTS {
            let Some(found) = unless_missing(router.registry(name).await)? else { return Ok(History::default()) };
            if let Some(history) = self.history_in(router, &found).await? {
                return Ok(history);
            }
        }
        Err(contended(name))
    }

    /// `None` if a version has just been deleted.
    async fn history_in(&self, router: &Router, found: &Registered) -> Result<Option<History>> {
        let cached = self.histories.get(found.topic.id);
        let (mut history, mut is_cached) = (Vec::<ShapeVersion>::new(), true);
        for (summary, deleted) in found.registry.history() {
            let version = summary.version;
            // A shape's keys depend on all the versions before it.
            let known = cached.get(history.len()).filter(|known| is_cached && known.version == version);
            is_cached = known.is_some();
            let shape = if let Some(known) = known {
                known.shape.clone()
            } else {
                let Some(definition) = router.definition(found.topic, version).await? else { return Ok(None) };
                let earlier = history.last().cloned();
                let shape = move || {
                    let mut shape = load(&definition, version)?.shape();
                    if let Some(earlier) = earlier {
                        let succession =
                            if earlier.deleted == deleted { Succession::Evolved } else { Succession::Replaced };
                        inherit_keys(&mut shape, version, &earlier.shape, succession);
                    }
                    Ok(Arc::new(shape))
                };
                self.validator.compute(shape).await?
            };
            history.push(ShapeVersion { version, created: summary.created, deleted, shape });
        }
        let history = History::from(history);
        if !is_cached {
            self.histories.put(found.topic.id, &history);
        }
        Ok(Some(history))
    }

    /// Has `columns` follow the history; away from the runtime, if that adds a version's fields.
    pub(crate) async fn follow(&self, mut columns: Columns, history: History) -> Result<Columns> {
        let is_new = history.last().is_some_and(|latest| latest.version > columns.schema_version());
        let follow = move || {
            columns.follow(history);
            Ok(columns)
        };
        if is_new { self.validator.compute(follow).await } else { follow() }
    }
}
