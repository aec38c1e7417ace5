//! The JSON of etcd's gateway: bytes are base64, 64-bit integers are strings, and a zero field is left out.
//!
//! Each reply requires its header, so that some other server's JSON never passes for "no such key".

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub(super) fn encoded(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

fn bytes<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(json)?).map_err(D::Error::custom)
}

fn integer<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: std::fmt::Display>>(json: D) -> Result<T, D::Error> {
    String::deserialize(json)?.parse().map_err(D::Error::custom)
}

#[derive(Deserialize)]
pub(super) struct Header {
    #[serde(default, deserialize_with = "integer")]
    pub revision: u64,
}

#[derive(Deserialize)]
pub(super) struct KeyValue {
    #[serde(deserialize_with = "bytes")]
    pub key: Vec<u8>,
    #[serde(default, deserialize_with = "bytes")]
    pub value: Vec<u8>,
    #[serde(deserialize_with = "integer")]
    pub mod_revision: u64,
}

#[derive(Deserialize)]
pub(super) struct Range {
    pub header: Header,
    #[serde(default)]
    pub kvs: Vec<KeyValue>,
    /// Of the keys in the range, before any filter.
    #[serde(default, deserialize_with = "integer")]
    pub count: usize,
}

#[derive(Deserialize)]
pub(super) struct Outcome {
    pub header: Header,
    #[serde(default)]
    pub succeeded: bool,
}

#[derive(Deserialize)]
pub(super) struct LeaseState {
    #[serde(rename = "ID", deserialize_with = "integer")]
    pub id: i64,
    #[serde(rename = "TTL", default, deserialize_with = "integer")]
    pub seconds: i64,
}

/// The one line of the stream that answers a renewal.
#[derive(Deserialize)]
pub(super) struct Renewal {
    pub result: LeaseState,
}

#[derive(Deserialize)]
pub(super) struct Changes {
    #[serde(default)]
    pub canceled: bool,
    #[serde(default)]
    pub cancel_reason: String,
    #[serde(default, deserialize_with = "integer")]
    pub compact_revision: u64,
    #[serde(default)]
    pub events: Vec<Event>,
}

#[derive(Deserialize)]
pub(super) struct Event {
    #[serde(rename = "type", default)]
    pub kind: EventKind,
    pub kv: KeyValue,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum EventKind {
    #[default]
    Put,
    Delete,
}

/// One line of a streamed reply.
#[derive(Deserialize)]
pub(super) struct Streamed<T> {
    pub result: Option<T>,
    pub error: Option<Refusal>,
}

#[derive(Deserialize)]
pub(super) struct Refusal {
    /// A gRPC status, which streams name differently before 3.6.
    #[serde(alias = "grpc_code")]
    pub code: u32,
    pub message: String,
}
