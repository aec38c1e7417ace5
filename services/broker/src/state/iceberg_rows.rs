//! The row that names the current version of a topic's Iceberg table. It is written to the checkpoint directly.

use esker_cold::iceberg::Version;

use super::row::{Key, Row};
use super::rows::TopicRef;

impl Row for Version {}

impl TopicRef {
    pub(crate) fn iceberg_version(self) -> Key<Version> {
        self.key(b"B", b"")
    }
}
