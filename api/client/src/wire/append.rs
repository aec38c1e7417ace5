use esker_types::{Appended, Offset};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Sent once every record of the request is durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AppendAnswer {
    /// The offset of the request's first record; null if it is a duplicate too old to be placed.
    pub first_offset: Option<u64>,
    /// The records in the request, duplicates included.
    pub count: u64,
    /// How many of the leading records had been stored before. Left out when none had.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub duplicates: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl From<Appended> for AppendAnswer {
    fn from(Appended { first_offset, count, duplicates }: Appended) -> Self {
        Self { first_offset: first_offset.map(|offset| offset.0), count, duplicates }
    }
}

impl From<AppendAnswer> for Appended {
    fn from(AppendAnswer { first_offset, count, duplicates }: AppendAnswer) -> Self {
        Self { first_offset: first_offset.map(Offset), count, duplicates }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct NextSequence {
    /// The sequence that the producer's next new record must have; 0 for a producer never seen.
    pub next_sequence: u64,
}
