//! Reads the records of one key.

use std::ops::Range;

use bytes::Bytes;
use esker_types::{Batch, Offset, Position, Result, StoredRecord, TopicName};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};

use super::TopicReader;
use crate::partitioned::{Answers, for_each};
use crate::shard::Resolved;
use crate::{Broker, calls};

impl TopicReader {
    /// `offsets` must end within the topic. No batch is empty.
    pub(super) fn stream_key(
        &self,
        key: Bytes,
        from_version: u64,
        offsets: Range<Offset>,
    ) -> BoxStream<'static, Result<Batch>> {
        let is_wanted = move |StoredRecord { record, .. }: &StoredRecord<'_>| {
            record.key == Some(&key) && record.key_version.unwrap_or(0) >= from_version
        };
        let batches = self.stream(offsets).map(move |batch| batch?.filtered(&is_wanted));
        batches.try_filter(|batch| future::ready(!batch.is_empty())).boxed()
    }

    /// The key's last record in `offsets`, alone in its batch.
    async fn latest_of_key(&self, key: Bytes, offsets: Range<Offset>) -> Result<Option<Batch>> {
        let last = self.stream_key(key, 0, offsets).try_fold(None, |_, batch| future::ready(Ok(Some(batch)))).await?;
        last.map(|batch| batch.filtered(|stored| stored.offset.next() == batch.end_offset())).transpose()
    }
}

impl Broker {
    /// The key's latest record, which may be a tombstone, alone in a batch; with its partition, if there are any.
    pub async fn latest(&self, topic: &TopicName, key: &[u8]) -> Result<Option<(Option<u32>, Batch)>> {
        let resolve = |name| calls::Resolve { name, topic: None, position: Position::Earliest };
        let logs: Vec<(Option<u32>, (TopicName, Resolved))> = match self.ask_all(topic, resolve).await? {
            Answers::OfTopic(resolved) => vec![(None, (topic.clone(), resolved))],
            Answers::OfPartitions(family, all) => (0..).map(Some).zip(family.partitions.into_iter().zip(all)).collect(),
        };
        let look = |(partition, (name, at)): (Option<u32>, (TopicName, Resolved))| async move {
            let reader = TopicReader::new(self, &name, at.topic, at.end_offset).of_snapshot();
            let latest = reader.latest_of_key(Bytes::copy_from_slice(key), at.start_offset..at.end_offset).await?;
            Ok(latest.map(|batch| (partition, batch)))
        };
        let found = for_each(logs, look).await?.into_iter().flatten();
        Ok(found.max_by_key(|(_, batch)| batch.iter().next().map(|stored| stored.publish_time)))
    }
}
