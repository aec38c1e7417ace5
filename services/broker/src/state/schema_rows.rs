//! A topic's schema registry. A partitioned topic has it at its parent.

use esker_types::Timestamp;
use esker_types::schema::{Compatibility, SchemaDefinition, SchemaSummary};
use serde::{Deserialize, Serialize};

use super::row::{Key, Row};
use super::rows::TopicRef;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registry {
    /// Outlasts the deletion of the versions, so that no number is used twice.
    pub last_version: u32,
    /// `None` follows the namespace.
    pub compatibility: Option<Compatibility>,
    /// Oldest first, each with a hash of its canonical form.
    pub versions: Vec<(SchemaSummary, u128)>,
    /// Versions that records may have been written under, oldest first, each with the time of its deletion. Their
    /// definitions stay, for the typed columns of those records.
    pub deleted: Vec<(SchemaSummary, Timestamp)>,
}

impl Registry {
    /// The deleted versions, then the others.
    pub(crate) fn history(&self) -> impl Iterator<Item = (SchemaSummary, Option<Timestamp>)> {
        let deleted = self.deleted.iter().map(|&(summary, time)| (summary, Some(time)));
        deleted.chain(self.versions.iter().map(|&(summary, _)| (summary, None)))
    }
}

impl Row for Registry {}
impl Row for SchemaDefinition {}

impl TopicRef {
    pub(crate) fn registry(self) -> Key<Registry> {
        self.key(b"W", b"")
    }

    pub(crate) fn schema(self, version: u32) -> Key<SchemaDefinition> {
        self.key(b"V", &version.to_be_bytes())
    }
}
