//! Which typed columns a topic's next file starts with.

use std::sync::Weak;

use esker_cold::Columns;
use esker_types::{ColumnPolicy, Result, TopicName, limits};
use tokio::time::{Instant, timeout_at};

use crate::schemas::history::{self, History};
use crate::shard::{Shard, moving};
use crate::state::partition_rows::TopicKind;

/// Of one topic's schemas in a plan for a bookie. A topic has a file of its own from as many bytes of records.
const PLANNED_SCHEMA_BYTES: usize = limits::MIB;

/// What offload does with a topic that has enough records for a file of its own.
pub(super) enum Offloaded {
    With(Option<Columns>),
    /// Its records go to a shared file, and get their columns when merging promotes them.
    WithoutColumnsYet,
}

impl Shard {
    /// `stored` are the columns of the topic's files so far. `None` is for a file of the envelope alone.
    pub(super) async fn columns_to_write(
        &self,
        name: &TopicName,
        policy: ColumnPolicy,
        stored: Columns,
    ) -> Result<Option<Columns>> {
        if policy == ColumnPolicy::None {
            return Ok(None);
        }
        let history = if self.may_have_schema(name).await? { self.history(name).await? } else { History::default() };
        self.context.follow(stored, history).await.map(Some)
    }

    /// Offload frees the journal, so it waits for schemas only until `deadline`: a partition's are on another shard.
    pub(super) async fn columns_to_offload(
        &self,
        name: &TopicName,
        policy: ColumnPolicy,
        stored: Columns,
        deadline: Instant,
    ) -> Result<Offloaded> {
        if policy == ColumnPolicy::None || !self.may_have_schema(name).await? {
            return Ok(Offloaded::With((policy == ColumnPolicy::Auto).then_some(stored)));
        }
        Ok(match timeout_at(deadline, self.history(name)).await {
            Ok(Ok(history)) if history::byte_len(&history) <= PLANNED_SCHEMA_BYTES => {
                Offloaded::With(Some(self.context.follow(stored, history).await?))
            }
            _ => Offloaded::WithoutColumnsYet,
        })
    }

    async fn may_have_schema(&self, name: &TopicName) -> Result<bool> {
        let own = self.registry(name).await?;
        Ok(own.is_some_and(|own| matches!(own.kind, TopicKind::Partition(_)) || own.registry.last_version > 0))
    }

    async fn history(&self, name: &TopicName) -> Result<History> {
        let router = self.router.get().and_then(Weak::upgrade).ok_or_else(moving)?;
        self.context.history(&router, name).await
    }
}
