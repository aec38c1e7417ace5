//! Creating, describing, listing and deleting a shard's topics.

use std::collections::BTreeMap;
use std::time::Duration;

use esker_types::{ConfigChange, Error, Namespace, Offset, ProducerName, Result, TopicInfo, TopicName, TopicPage};
use tokio::time::Instant;

use super::Shard;
use super::draft::Step;
use super::memory::ShardMemory;
use crate::state::row::successor;
use crate::state::rows::{Doomed, TopicHead, TopicRef};

/// A deleted topic's objects go once the deletion is checkpointed. Waiting a moment lets one checkpoint
/// cover many deletions.
const SEAL_AFTER_DELETION: Duration = Duration::from_millis(200);

pub(crate) fn missing(name: &TopicName) -> Error {
    Error::not_found(format!("there is no topic {name}"))
}

impl ShardMemory {
    pub(crate) fn head(&mut self, name: &TopicName) -> Step<TopicHead> {
        Ok(self.get(&TopicHead::key(name))?.ok_or_else(|| missing(name))?)
    }

    /// For a reader that is part-way through: a new topic of the same name is not the one it reads.
    pub(crate) fn head_of(&mut self, name: &TopicName, topic: TopicRef) -> Step<TopicHead> {
        let head = self.get(&TopicHead::key(name))?.filter(|head| head.topic == topic);
        Ok(head.ok_or_else(|| Error::not_found(format!("topic {name} has been deleted")))?)
    }

    fn describe(&mut self, name: &TopicName, shard: &Shard) -> Step<TopicInfo> {
        let head = self.head(name)?;
        let id = head.topic.id;
        let offloaded_offset = self.hot.start(id).unwrap_or(head.end_offset);
        let cold = if offloaded_offset > Offset(0) { self.get(&head.topic.cold_head())? } else { None };
        Ok(TopicInfo {
            name: name.clone(),
            id,
            created: head.created,
            config: head.config,
            start_offset: Offset(0),
            end_offset: head.end_offset,
            offloaded_offset,
            hot_bytes: self.hot.bytes(id),
            cold_bytes: cold.map_or(0, |cold| cold.stored_bytes),
            location: shard.context.bucket.url_of(&esker_cold::table_directory(id)),
        })
    }
}

impl Shard {
    pub(crate) async fn describe(&self, name: &TopicName) -> Result<TopicInfo> {
        self.inspect(|memory| memory.describe(name, self)).await
    }

    pub(crate) async fn configure(&self, name: &TopicName, change: &ConfigChange) -> Result<TopicInfo> {
        let key = TopicHead::key(name);
        let sequenced = self.sequence(|draft| {
            let mut head = match (draft.get(&key)?, change) {
                (Some(head), _) => head,
                (None, ConfigChange::Replace(_)) => TopicHead::create(name, self.context.now()),
                (None, ConfigChange::Merge(_)) => return Err(missing(name).into()),
            };
            head.config = change.applied_to(&head.config);
            draft.change(key.put(&head)?);
            Ok(())
        });
        sequenced.await?.durable().await?;
        self.describe(name).await
    }

    pub(crate) async fn delete(&self, name: &TopicName) -> Result<()> {
        let key = TopicHead::key(name);
        let sequenced = self.sequence(|draft| {
            let doomed = Doomed(draft.get(&key)?.ok_or_else(|| missing(name))?.topic);
            draft.change(key.delete());
            draft.change(doomed.key().put(&doomed)?);
            draft.deleted_topic = Some(doomed.0.id);
            Ok(())
        });
        sequenced.await?.durable().await?;
        self.memory.lock().seal_by(Instant::now() + SEAL_AFTER_DELETION);
        self.writer_wakeup.notify_one();
        Ok(())
    }

    pub(crate) async fn next_sequence(&self, name: &TopicName, producer: &ProducerName) -> Result<u64> {
        self.inspect(|memory| {
            let key = memory.head(name)?.topic.producer(producer);
            Ok(memory.get(&key)?.map_or(0, |row| row.next_sequence))
        })
        .await
    }

    pub(crate) async fn list(
        &self,
        namespace: &Namespace,
        after: Option<&TopicName>,
        limit: usize,
    ) -> Result<TopicPage> {
        let all = TopicHead::in_namespace(namespace);
        let mut keys = if let Some(after) = after { all.after(&TopicHead::key(after)) } else { all }.bytes;
        let (mut topics, step) = (Vec::new(), limit + 1);
        while topics.len() <= limit && !keys.is_empty() {
            // Memory first: what leaves it meanwhile is in the checkpoint by the time that is read.
            let recent = self.inspect(|memory| Ok(memory.layers.changes_in(&keys, step))).await?;
            let stored = self.checkpoint.scan_bytes(keys.clone(), step).await?;
            let last_keys = [recent.keys().nth(limit), stored.get(limit).map(|(key, _)| key)];
            keys.start = last_keys.into_iter().flatten().min().map_or(keys.end.clone(), |last| successor(last));
            let mut rows: BTreeMap<_, _> = stored.into_iter().map(|(key, value)| (key, Some(value))).collect();
            rows.extend(recent);
            let live = rows.range(..keys.start.clone()).filter(|(_, value)| value.is_some());
            topics.extend(live.filter_map(|(key, _)| TopicHead::name_in(key)));
        }
        let more = topics.len() > limit;
        topics.truncate(limit);
        Ok(TopicPage { topics, more })
    }
}
