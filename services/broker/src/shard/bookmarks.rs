//! A reader's position between two connections, which may reach different brokers.

use std::time::Duration;

use esker_types::{Offset, Result, TopicName};

use super::{Shard, missing};
use crate::state::row::Change;
use crate::state::rows::{Parked, TopicHead};

/// Long enough to reconnect. A later reader of the same name must not start there.
const PARKING: Duration = Duration::from_secs(60);

impl Shard {
    pub(crate) async fn park(&self, name: &TopicName, reader: u128, offset: Offset) -> Result<()> {
        self.decide(|draft| {
            let head = draft.get(&TopicHead::key(name))?.ok_or_else(|| missing(name))?;
            let expires = draft.now().plus(PARKING);
            draft.change(Change {
                expires: Some(expires),
                ..head.topic.parked(reader).put(&Parked { offset, expires })?
            });
            Ok(())
        })
        .await
    }

    pub(crate) async fn unpark(&self, name: &TopicName, reader: u128) -> Result<Option<Offset>> {
        let key = self.inspect(|memory| memory.head(name)).await?.topic.parked(reader);
        let parked =
            self.inspect(|memory| memory.get(&key)).await?.filter(|parked| parked.expires > self.context.now());
        if parked.is_some() {
            self.decide(|draft| {
                draft.change(key.delete());
                Ok(())
            })
            .await?;
        }
        Ok(parked.map(|parked| parked.offset))
    }
}
