//! Which typed columns a topic's next file starts with.

use esker_cold::Columns;
use esker_types::{ColumnPolicy, Result, TopicName};

use crate::shard::Shard;

impl Shard {
    /// `stored` are the columns of the topic's files so far. `None` is for a file of the envelope alone.
    pub(super) async fn columns_to_write(
        &self,
        _name: &TopicName,
        policy: ColumnPolicy,
        stored: Columns,
    ) -> Result<Option<Columns>> {
        Ok((policy == ColumnPolicy::Auto).then_some(stored))
    }
}
