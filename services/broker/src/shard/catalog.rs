//! Creating, describing, listing and deleting a shard's topics.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{
    ConfigChange, Error, Namespace, Offset, ProducerName, Result, TopicConfig, TopicId, TopicInfo, TopicName, TopicPage,
};
use tokio::time::Instant;

use super::Shard;
use super::draft::Step;
use super::memory::ShardMemory;
use super::parents::partitioned;
use crate::state::partition_rows::TopicKind;
use crate::state::row::{Change, successor};
use crate::state::rows::{Doomed, TopicHead, TopicRef};

/// A deleted topic's objects go once the deletion is checkpointed. Waiting a moment lets one checkpoint
/// cover many deletions.
const SEAL_AFTER_DELETION: Duration = Duration::from_millis(200);

pub(crate) fn missing(name: &TopicName) -> Error {
    Error::not_found(format!("there is no topic {name}"))
}

pub(super) fn cannot_be_partitioned(name: &TopicName) -> Error {
    Error::invalid(format!("{name} exists without partitions, and cannot get any; create a new topic with them"))
}

impl ShardMemory {
    /// The head of a topic that holds records.
    pub(crate) fn head(&mut self, name: &TopicName) -> Step<TopicHead> {
        match self.get(&TopicHead::key(name))?.ok_or_else(|| missing(name))? {
            TopicHead { kind: TopicKind::Parent(_), .. } => Err(partitioned(name).into()),
            head => Ok(head),
        }
    }

    /// For a reader that is part-way through: a new topic of the same name is not the one it reads.
    pub(crate) fn head_of(&mut self, name: &TopicName, topic: TopicRef) -> Step<TopicHead> {
        let head = self.get(&TopicHead::key(name))?.filter(|head| head.topic == topic);
        Ok(head.ok_or_else(|| Error::not_found(format!("topic {name} has been deleted")))?)
    }
}

impl Shard {
    pub(crate) async fn describe(&self, name: &TopicName) -> Result<TopicInfo> {
        let found = self.inspect(|memory| {
            let head = memory.head(name)?;
            let hot_start = memory.hot.start(head.topic.id).unwrap_or(head.end_offset);
            let cold = if hot_start > head.start_offset { memory.get(&head.topic.cold_head())? } else { None };
            Ok((hot_start, memory.hot.bytes_from(head.topic.id, head.start_offset), cold, head))
        });
        let (hot_start, hot_bytes, cold, head) = found.await?;
        let (id, start) = (head.topic.id, head.start_offset);
        let mut cold_bytes = cold.as_ref().map_or(0, |cold| cold.stored_bytes);
        if cold.is_some_and(|cold| cold.purged < start) {
            for run in self.runs_in(head.topic, Offset(0)..start).await? {
                let Range { start: Offset(first), end: Offset(end) } = run.offsets;
                let expired = u128::from(run.stored_bytes) * u128::from(start.0.min(end) - first);
                cold_bytes = cold_bytes.saturating_sub((expired / u128::from(end - first).max(1)) as u64);
            }
        }
        Ok(TopicInfo {
            name: name.clone(),
            id,
            created: head.created,
            config: head.config,
            inherited: self.context.inherited_by(name),
            incarnation: self.context.incarnation,
            start_offset: start,
            end_offset: head.end_offset,
            offloaded_offset: hot_start.max(start),
            hot_bytes,
            cold_bytes,
            location: self.context.bucket.url_of(&esker_cold::table_directory(head.topic)),
            partitions: Vec::new(),
        })
    }

    pub(crate) async fn configure(&self, name: &TopicName, change: &ConfigChange) -> Result<TopicInfo> {
        let wants_partitions = change.settings().partitions.is_some();
        self.decide(|draft| {
            let now = self.context.now();
            let head = match (draft.get(&TopicHead::key(name))?, change) {
                (Some(TopicHead { kind: TopicKind::Parent(_), .. }), _) => return Err(partitioned(name).into()),
                (Some(_), _) if wants_partitions => return Err(cannot_be_partitioned(name).into()),
                (Some(head), _) => head,
                (None, ConfigChange::Merge(_)) => return Err(missing(name).into()),
                (None, _) if wants_partitions => return Err(partitioned(name).into()),
                (None, _) => draft.new_head(name)?,
            };
            let config = change.applied_to(&head.config)?;
            head.check_key_versions_kept(name, &config)?;
            draft.reconfigure(name, head, config, now)
        })
        .await?;
        self.describe(name).await
    }

    /// `false` if the name is taken.
    pub(crate) async fn create(&self, name: &TopicName, config: &TopicConfig) -> Result<bool> {
        self.decide(|draft| {
            let is_free = draft.get(&TopicHead::key(name))?.is_none();
            if is_free {
                draft.reconfigure(name, draft.new_head(name)?, config.clone(), draft.now())?;
            }
            Ok(is_free)
        })
        .await
    }

    /// Without `family`, deletes a plain topic. With it, the parent of that id or one of its partitions.
    pub(crate) async fn delete(&self, name: &TopicName, family: Option<TopicId>) -> Result<()> {
        let key = TopicHead::key(name);
        self.decide(|draft| {
            let mut head = draft.get(&key)?.ok_or_else(|| missing(name))?;
            let member_of = match head.kind {
                TopicKind::Plain => None,
                TopicKind::Parent(_) => Some(head.topic.id),
                TopicKind::Partition(held) => Some(held.parent),
            };
            if member_of != family {
                return Err(if family.is_some() { missing(name) } else { partitioned(name) }.into());
            }
            let doomed = Doomed { topic: head.topic, had_erasures: head.erasures.count > 0 };
            draft.schedule_expiry(name, &mut head, None)?;
            draft.change(key.delete());
            draft.change(doomed.key().put(&doomed)?);
            draft.deleted_topic = Some(doomed.topic.id);
            Ok(())
        })
        .await?;
        self.memory.lock().seal_by(Instant::now() + SEAL_AFTER_DELETION);
        self.writer_wakeup.notify_one();
        Ok(())
    }

    pub(crate) async fn next_sequence(&self, name: &TopicName, producer: &ProducerName) -> Result<u64> {
        self.inspect(|memory| match memory.get(&TopicHead::key(name))?.ok_or_else(|| missing(name))? {
            TopicHead { kind: TopicKind::Parent(parent), .. } if parent.deleting => Err(missing(name).into()),
            TopicHead { kind: TopicKind::Parent(_), topic, .. } => {
                Ok(memory.get(&topic.routed_producer(producer))?.map_or(0, |row| row.complete))
            }
            TopicHead { topic, .. } => Ok(memory.get(&topic.producer(producer))?.map_or(0, |row| row.next_sequence)),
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
        let keys = if let Some(after) = after { all.after(&TopicHead::key(after)) } else { all }.bytes;
        let rows = self.scan_acknowledged(keys, limit + 1).await?;
        let topics = rows.iter().take(limit).filter_map(|(key, _)| TopicHead::name_in(key)).collect();
        Ok(TopicPage { topics, more: rows.len() > limit })
    }

    /// Logs a change to one of a topic's own rows, unless the topic has been deleted.
    pub(crate) async fn put_beside(&self, name: &TopicName, topic: TopicRef, change: Change) -> Result<()> {
        self.decide(|draft| {
            if draft.get(&TopicHead::key(name))?.is_some_and(|head| head.topic == topic) {
                draft.change(change.clone());
            }
            Ok(())
        })
        .await
    }

    /// The first `limit` rows in `keys`, whether they are in the checkpoint yet or not.
    pub(crate) async fn scan_acknowledged(&self, mut keys: Range<Bytes>, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let mut found = Vec::new();
        while found.len() < limit && !keys.is_empty() {
            // Memory first: what leaves it meanwhile is in the checkpoint by the time that is read.
            let recent = self.inspect(|memory| Ok(memory.layers.changes_in(&keys, limit))).await?;
            let stored = self.checkpoint.scan_bytes(keys.clone(), limit).await?;
            let last_keys = [recent.keys().nth(limit - 1), stored.get(limit - 1).map(|(key, _)| key)];
            keys.start = last_keys.into_iter().flatten().min().map_or(keys.end.clone(), |last| successor(last));
            let mut rows: BTreeMap<_, _> = stored.into_iter().map(|(key, value)| (key, Some(value))).collect();
            rows.extend(recent);
            let whole = rows.into_iter().take_while(|(key, _)| *key < keys.start);
            found.extend(whole.filter_map(|(key, value)| Some((key, value?))));
        }
        found.truncate(limit);
        Ok(found)
    }
}
