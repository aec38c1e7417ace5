//! Where a topic starts and ends, and what a reader outside of that is told.

use esker_types::{Error, ErrorCode, Offset, Result, TopicName};
use serde::{Deserialize, Serialize};

use crate::state::rows::{Restore, TopicHead, TopicRef};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Resolved {
    pub topic: TopicRef,
    pub offset: Offset,
    pub start_offset: Offset,
    pub end_offset: Offset,
    pub has_key_versions: bool,
    /// How many erasures the topic has had.
    pub erasures: u64,
    restores: Vec<Restore>,
}

impl Resolved {
    pub(super) fn new(mut head: TopicHead, offset: Offset, incarnation: u64) -> Self {
        head.enter(incarnation);
        let TopicHead { topic, start_offset, end_offset, restores, config, erasures, .. } = head;
        let has_key_versions = config.has_key_versions();
        Self { topic, offset, start_offset, end_offset, has_key_versions, erasures: erasures.count, restores }
    }

    /// Refuses an offset that the topic does not hold, or that meant another record in incarnation `seen_in`.
    pub(crate) fn check(&self, name: &TopicName, seen_in: Option<u64>) -> Result<()> {
        let Self { offset, start_offset, end_offset, restores, .. } = self;
        let since_seen = seen_in.and_then(|seen_in| restores.iter().find(|restore| restore.incarnation > seen_in));
        let undercut = since_seen.filter(|restore| restore.end < *offset);
        let bounds = format!("{name} starts at {start_offset} and ends at {end_offset}");
        let out_of_range = |why: String| {
            Error::new(ErrorCode::OffsetOutOfRange, format!("offset {offset} {why}"))
                .with("start_offset", start_offset.0)
                .with("end_offset", end_offset.0)
        };
        if let Some(Restore { end, .. }) = undercut.or(restores.last().filter(|_| offset > end_offset)) {
            let error = out_of_range(format!(
                "is out of range: the cluster was restored from its bucket, where the topic ended at {end}, and any \
                 records from there on are new ones; {bounds}"
            ));
            let incarnation = restores.last().map_or(0, |restore| restore.incarnation);
            Err(error.with("restored_end", end.0).with("incarnation", incarnation))
        } else if offset < start_offset {
            Err(out_of_range(format!("has expired: {bounds}")))
        } else if offset > end_offset {
            Err(out_of_range(format!("is out of range: {bounds}")))
        } else {
            Ok(())
        }
    }
}
