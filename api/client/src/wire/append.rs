use esker_types::{Appended, Offset, Placement};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CommitAnswer;

/// Sent once every record of the request is durable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AppendAnswer {
    /// The offset of the request's first record; null on a partitioned topic, in a transaction, or for a duplicate too
    /// old to be placed.
    pub first_offset: Option<u64>,
    /// The records in the request, duplicates included.
    pub count: u64,
    /// How many records had been stored before. Left out when none had.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub duplicates: u64,
    /// On a partitioned topic, where each record went, in the request's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<RecordPlace>,
    /// On a topic with key versions, each record's; null without a key, or for a duplicate too old to be placed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub key_versions: Vec<Option<u64>>,
    /// Only for a request that commits its transaction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<Box<CommitAnswer>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RecordPlace {
    pub partition: u32,
    /// Null in a transaction, or for a duplicate too old to be placed.
    pub offset: Option<u64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl From<Appended> for AppendAnswer {
    fn from(Appended { first_offset, count, duplicates, results, key_versions }: Appended) -> Self {
        let place = |Placement { partition, offset }| RecordPlace { partition, offset: offset.map(|offset| offset.0) };
        let results = results.into_iter().map(place).collect();
        Self {
            first_offset: first_offset.map(|offset| offset.0),
            count,
            duplicates,
            results,
            key_versions,
            commit: None,
        }
    }
}

impl From<AppendAnswer> for Appended {
    fn from(AppendAnswer { first_offset, count, duplicates, results, key_versions, .. }: AppendAnswer) -> Self {
        let place = |RecordPlace { partition, offset }| Placement { partition, offset: offset.map(Offset) };
        let results = results.into_iter().map(place).collect();
        Self { first_offset: first_offset.map(Offset), count, duplicates, results, key_versions }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NextSequence {
    /// The sequence that the producer's next new record must have; 0 for a producer never seen.
    pub next_sequence: u64,
}
