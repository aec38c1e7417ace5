//! Topics as the SQL engine sees them.

use std::sync::Arc;

use async_trait::async_trait;
use esker_cold::query::{TablePart, TableSnapshot, Tables};
use esker_types::{ErrorCode, Result, TopicName};

use crate::cursor::TopicReader;
use crate::shard::ColdSnapshot;
use crate::{Broker, calls};

#[async_trait]
impl Tables for Broker {
    async fn snapshot(&self, name: &TopicName) -> Result<Option<TableSnapshot>> {
        let ColdSnapshot { topic, policy, columns, runs, hot } =
            match self.router.call(name.slot(), calls::Snapshot { name: name.clone() }).await {
                Err(error) if error.code == ErrorCode::NotFound => return Ok(None),
                snapshot => snapshot?,
            };
        let records = Arc::new(TopicReader::new(self, name, topic, hot.end));
        let part = TablePart { topic: topic.id, partition: None, columns, cold: runs, hot, records };
        Ok(Some(TableSnapshot { policy, parts: vec![part] }))
    }
}
