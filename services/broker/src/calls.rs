//! Everything that is asked of a shard, as values, so that the router can take each to the shard's owner.

use std::ops::Range;
use std::time::Duration;

use esker_types::{
    ConfigChange, Namespace, Offset, Position, ProducerName, Result, TopicFiles, TopicInfo, TopicName, TopicPage,
};

use crate::shard::{ColdSnapshot, Fetched, Resolved, Shard};
use crate::state::rows::TopicRef;

pub(crate) trait ShardCall: Send + Sync {
    type Reply: Send;

    fn run(&self, shard: &Shard) -> impl Future<Output = Result<Self::Reply>> + Send;
}

macro_rules! shard_calls {
    ($($name:ident { $($field:ident: $type:ty),* } -> $reply:ty = |$shard:ident| $body:expr;)*) => {$(
        pub(crate) struct $name {
            $(pub $field: $type),*
        }

        impl ShardCall for $name {
            type Reply = $reply;

            async fn run(&self, $shard: &Shard) -> Result<$reply> {
                let Self { $($field),* } = self;
                $body.await
            }
        }
    )*};
}

shard_calls! {
    Configure { name: TopicName, change: ConfigChange } -> TopicInfo = |shard| shard.configure(name, change);
    Describe { name: TopicName } -> TopicInfo = |shard| shard.describe(name);
    Delete { name: TopicName } -> () = |shard| shard.delete(name);
    List { namespace: Namespace, after: Option<TopicName>, limit: usize } -> TopicPage
        = |shard| shard.list(namespace, after.as_ref(), *limit);
    NextSequence { name: TopicName, producer: ProducerName } -> u64 = |shard| shard.next_sequence(name, producer);
    Offload { name: TopicName } -> TopicInfo = |shard| shard.offload(name);
    Files { name: TopicName } -> TopicFiles = |shard| shard.files(name);
    Resolve { name: TopicName, topic: Option<TopicRef>, position: Position } -> Resolved
        = |shard| shard.resolve(name, *topic, *position);
    Fetch { name: TopicName, topic: TopicRef, offsets: Range<Offset>, max_bytes: u64 } -> Fetched
        = |shard| shard.fetch(name, *topic, offsets.clone(), *max_bytes);
    WaitPast { name: TopicName, topic: TopicRef, offset: Offset, patience: Duration } -> Offset
        = |shard| shard.wait_past(name, *topic, *offset, *patience);
    Snapshot { name: TopicName } -> ColdSnapshot = |shard| shard.snapshot(name);
}
