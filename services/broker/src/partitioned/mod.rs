//! Partitioned topics. The parent is only a catalog row; each partition is a topic on whichever shard its name
//! falls, so everything here is done through the router, by the broker that took the request.

mod append;
mod lifecycle;

use esker_types::{Offset, Result, TopicFiles, TopicInfo, TopicName};
use futures::{StreamExt, TryStreamExt, stream};

pub(crate) use self::append::{KnownParents, check_count, divide, placed};
use crate::shard::is_partitioned;
use crate::state::rows::TopicHead;
use crate::{Broker, calls};

const CALLS_AT_ONCE: usize = 64;

/// A parent whose partitions exist.
pub(crate) struct Family {
    pub head: TopicHead,
    pub partitions: Vec<TopicName>,
}

/// The results in the order of `items`, or the first error.
pub(crate) async fn for_each<I, T, F: Future<Output = Result<T>>>(
    items: impl IntoIterator<Item = I>,
    call: impl FnMut(I) -> F,
) -> Result<Vec<T>> {
    let calls: Vec<F> = items.into_iter().map(call).collect();
    stream::iter(calls).buffered(CALLS_AT_ONCE).try_collect().await
}

impl Broker {
    /// Asks the topic; or, if it is a parent, which is also given, each of its partitions.
    pub(crate) async fn ask_all<C: calls::ShardCall>(
        &self,
        name: &TopicName,
        call: impl Fn(TopicName) -> C,
    ) -> Result<Answers<C::Reply>> {
        match self.router.call(name, call(name.clone())).await {
            Err(error) if is_partitioned(&error) => {
                let family = self.family(name).await?;
                let calls: Vec<_> =
                    family.partitions.iter().map(|name| (self.router.slot(name), call(name.clone()))).collect();
                let replies = for_each(calls, |(slot, call)| self.router.call(slot, call)).await?;
                Ok(Answers::OfPartitions(Box::new(family), replies))
            }
            reply => reply.map(Answers::OfTopic),
        }
    }
}

pub(crate) enum Answers<T> {
    OfTopic(T),
    OfPartitions(Box<Family>, Vec<T>),
}

impl Answers<TopicInfo> {
    pub(crate) fn combined(self, name: &TopicName) -> TopicInfo {
        let (head, partitions) = match self {
            Self::OfTopic(info) => return info,
            Self::OfPartitions(family, partitions) => (family.head, partitions),
        };
        let sum = |of: fn(&TopicInfo) -> u64| partitions.iter().map(of).sum();
        TopicInfo {
            name: name.clone(),
            id: head.topic.id,
            created: head.created,
            config: head.config,
            inherited: partitions.first().map_or(head.inherited, |info| info.inherited),
            incarnation: partitions.first().map_or(0, |info| info.incarnation),
            start_offset: Offset(sum(|info| info.start_offset.0)),
            end_offset: Offset(sum(|info| info.end_offset.0)),
            offloaded_offset: Offset(sum(|info| info.offloaded_offset.0)),
            hot_bytes: sum(|info| info.hot_bytes),
            cold_bytes: sum(|info| info.cold_bytes),
            location: String::new(),
            partitions,
        }
    }
}

impl Answers<TopicFiles> {
    pub(crate) fn combined(self) -> TopicFiles {
        let lists = match self {
            Self::OfTopic(files) => return files,
            Self::OfPartitions(_, lists) => lists,
        };
        let mut all = TopicFiles {
            files: Vec::new(),
            start_offset: Offset(lists.iter().map(|list| list.start_offset.0).sum()),
            end_offset: Offset(lists.iter().map(|list| list.end_offset.0).sum()),
            valid_until: lists.iter().map(|list| list.valid_until).min().unwrap_or_default(),
        };
        for (partition, mut list) in (0..).zip(lists) {
            list.files.iter_mut().for_each(|file| file.partition = Some(partition));
            all.files.append(&mut list.files);
        }
        all
    }
}
