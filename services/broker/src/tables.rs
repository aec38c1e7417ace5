//! Topics as the SQL engine sees them.

use std::sync::Arc;

use async_trait::async_trait;
use esker_cold::query::{TablePart, TableSnapshot, Tables};
use esker_types::{ErrorCode, Namespace, Result, TopicName, limits};

use crate::cursor::TopicReader;
use crate::partitioned::Answers;
use crate::shard::ColdSnapshot;
use crate::{Broker, calls};

#[async_trait]
impl Tables for Broker {
    async fn snapshot(&self, name: &TopicName) -> Result<Option<TableSnapshot>> {
        let part = |name: &TopicName, partition, snapshot| {
            let ColdSnapshot { topic, columns, runs, hot, .. } = snapshot;
            let records = Arc::new(TopicReader::new(self, name, topic, hot.end).of_snapshot());
            TablePart { topic: topic.id, partition, columns, cold: runs, hot, records }
        };
        match self.ask_all(name, |name| calls::Snapshot { name }).await {
            Ok(Answers::OfTopic(snapshot)) => {
                Ok(Some(TableSnapshot { policy: snapshot.policy, parts: vec![part(name, None, snapshot)] }))
            }
            Ok(Answers::OfPartitions(family, snapshots)) => {
                let parts = (0..).zip(&family.partitions).zip(snapshots);
                let parts = parts.map(|((partition, name), snapshot)| part(name, Some(partition), snapshot)).collect();
                Ok(Some(TableSnapshot { policy: family.head.config.columns.unwrap_or_default(), parts }))
            }
            Err(error) if error.code == ErrorCode::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn names(&self, namespace: &Namespace) -> Result<Vec<TopicName>> {
        let mut names = Vec::new();
        loop {
            let page = self.list(namespace, names.last(), limits::LIST_PAGE).await?;
            names.extend(page.topics);
            if !page.more {
                return Ok(names);
            }
        }
    }
}
