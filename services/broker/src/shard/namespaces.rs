//! A namespace has no row of its own: it is there while it has a topic.

use esker_types::{Namespace, Result};

use super::Shard;
use crate::state::rows::TopicHead;

impl Shard {
    /// Reads one topic of each namespace, however many it has.
    pub(crate) async fn namespaces(&self) -> Result<Vec<Namespace>> {
        let (mut found, mut keys) = (Vec::new(), TopicHead::all().bytes);
        while let Some((key, _)) = self.scan_acknowledged(keys.clone(), 1).await?.pop()
            && let Some(name) = TopicHead::name_in(&key)
        {
            keys.start = TopicHead::in_namespace(&name.namespace()).bytes.end;
            found.push(name.namespace());
        }
        Ok(found)
    }
}
