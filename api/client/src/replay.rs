use async_stream::try_stream;
use esker_types::{Error, Producer, ProducerName, Result, TopicName};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::{Client, ReadOptions};

impl Client {
    /// Appends what a read of `source` gives to `target`, once and in order, with keys, headers, event times and
    /// delays. Each item is how many more records are durable there; drop the stream to stop.
    pub fn replay(
        &self,
        source: &TopicName,
        options: ReadOptions,
        target: &TopicName,
    ) -> BoxStream<'static, Result<u64>> {
        let (client, source, target) = (self.clone(), source.clone(), target.clone());
        Box::pin(try_stream! {
            let is_related = source.parent().as_ref() == Some(&target) || target.parent().as_ref() == Some(&source);
            if source == target || is_related {
                Err(Error::invalid(format!("a replay of {source} into {target} could meet its own copies")))?;
            }
            let name: ProducerName = format!("replay:{:016x}", rand::random::<u64>()).parse()?;
            let mut appender = client.appender(&target, Producer { name, sequence: 0 });
            let mut batches = client.read(&source, options);
            while let Some(batch) = batches.try_next().await? {
                appender.append(&batch).await?;
                yield batch.len() as u64;
            }
        })
    }
}
