use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::DurationField;
use esker_types::transaction::TransactionInfo;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BeginRequest {
    /// It is aborted unless it is committed within this, `60s` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "60s")]
    pub timeout: Option<DurationField>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitRequest {
    /// Begins another once this one is committed, which saves a request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<BeginRequest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CommitAnswer {
    #[serde(flatten)]
    pub committed: TransactionDescription,
    /// Absent unless it was asked for and could be begun. A repeated commit begins another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<TransactionDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TransactionDescription {
    pub id: String,
    /// `open`, `committed`, `aborted` or `timed_out`.
    pub state: String,
    #[schema(format = DateTime)]
    pub deadline: String,
    /// Once it is committed: where its records lie in each topic or partition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub appended: Vec<CommittedRecords>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CommittedRecords {
    pub topic: String,
    pub first_offset: u64,
    pub count: u64,
}

impl From<TransactionInfo> for TransactionDescription {
    fn from(TransactionInfo { id, state, deadline, appended }: TransactionInfo) -> Self {
        let appended = appended.into_iter().map(|(topic, offsets)| CommittedRecords {
            topic: topic.to_string(),
            first_offset: offsets.start.0,
            count: offsets.end.0 - offsets.start.0,
        });
        let (state, deadline) = (state.name().to_owned(), deadline.to_millis_string());
        Self { id: id.to_string(), state, deadline, appended: appended.collect() }
    }
}
