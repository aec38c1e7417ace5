//! Topics as the SQL engine sees them.

use std::sync::Arc;

use async_trait::async_trait;
use esker_cold::query::{TablePart, TableSnapshot, Tables};
use esker_types::access::Right;
use esker_types::{ColumnPolicy, ErrorCode, Namespace, Result, TopicName, limits};

use crate::cursor::TopicReader;
use crate::partitioned::Answers;
use crate::shard::ColdSnapshot;
use crate::{Broker, calls};

#[async_trait]
impl Tables for Broker {
    async fn snapshot(&self, name: &TopicName) -> Result<Option<TableSnapshot>> {
        self.require("query", Right::Query, name)?;
        let part = |name: &TopicName, partition, snapshot| {
            let ColdSnapshot { topic, columns, runs, hot, .. } = snapshot;
            let records = Arc::new(TopicReader::new(self, name, topic, hot.end).of_snapshot());
            TablePart { topic: topic.id, partition, columns, cold: runs, hot, records }
        };
        let mut table = match self.ask_all(name, |name| calls::Snapshot { name }).await {
            Ok(Answers::OfTopic(snapshot)) => {
                TableSnapshot { policy: snapshot.policy, parts: vec![part(name, None, snapshot)] }
            }
            Ok(Answers::OfPartitions(family, snapshots)) => {
                let parts = (0..).zip(&family.partitions).zip(snapshots);
                let parts = parts.map(|((partition, name), snapshot)| part(name, Some(partition), snapshot)).collect();
                TableSnapshot { policy: family.head.effective().columns.unwrap_or_default(), parts }
            }
            Err(error) if error.code == ErrorCode::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        if table.policy != ColumnPolicy::None {
            // Read second, it has every version that those records were written under.
            let history = self.context.history(&self.router, name).await?;
            for part in &mut table.parts {
                part.columns = self.context.follow(std::mem::take(&mut part.columns), history.clone()).await?;
            }
        }
        Ok(Some(table))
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
