use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Totals since it was created. They commit with its work, so each record counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JobFigures {
    /// Records of its inputs that it has yet to acknowledge, those in open windows included.
    pub backlog: u64,
    pub read: u64,
    pub written: u64,
    pub dead_lettered: u64,
    /// Those dead letters that came after their window had closed.
    pub late: u64,
    /// The reason of its latest dead letter.
    pub last_dead_letter: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JobInstance {
    pub state: String,
    pub error: Option<String>,
    /// The node that runs it.
    pub worker: Option<String>,
    /// It has one of this name on each input, or on each partition of it.
    pub subscription: Option<String>,
    #[serde(flatten)]
    pub figures: JobFigures,
}

/// A function or a connector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobDescription {
    /// As `tenant/namespace/name`.
    pub name: String,
    /// `sql`, `wasm`, or a connector's.
    #[serde(rename = "type")]
    pub kind: String,
    /// `starting`, `running`, `failing`, `paused` or `deleting`. One that is failing keeps trying.
    pub state: String,
    /// Why it is failing.
    pub error: Option<String>,
    pub inputs: Vec<String>,
    pub output: Option<String>,
    /// A `PUT` of these would change nothing but its owner.
    #[schema(value_type = Object)]
    pub settings: Value,
    /// The names of a connector's secrets.
    pub secrets: Vec<String>,
    pub module_bytes: Option<u64>,
    /// The subject whose rights it has.
    pub owner: Option<String>,
    #[schema(format = DateTime)]
    pub created: String,
    #[schema(format = DateTime)]
    pub updated: String,
    #[serde(flatten)]
    pub figures: JobFigures,
    pub instances: Vec<JobInstance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FunctionList {
    pub functions: Vec<JobDescription>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConnectorList {
    pub connectors: Vec<JobDescription>,
}

/// What a function has under one key. Bytes that are not UTF-8 are in base64.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StateEntry {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_base64: Option<String>,
    /// With several instances, that of the first which has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
    /// The sum over its instances.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counter: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StatePage {
    pub entries: Vec<StateEntry>,
    /// If given, the next page's `after`.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TrialOutput {
    pub topic: String,
    /// As a read would give them.
    #[schema(value_type = Vec<Object>)]
    pub records: Box<serde_json::value::RawValue>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TrialAnswer {
    /// Its dead letters and its log are among them.
    pub outputs: Vec<TrialOutput>,
    pub state: Vec<StateEntry>,
    #[serde(flatten)]
    pub figures: JobFigures,
}
