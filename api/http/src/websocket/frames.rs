//! What frames say, in both directions.

use arrow::datatypes::Schema;
use axum::extract::ws::Message;
use esker_broker::Append;
use esker_client::wire::{AppendAnswer, ErrorObject};
use esker_types::{Appended, Error, IdempotencyKey, Producer, Result, limits};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::decode::json::{self, Object};
use crate::decode::records::{ProducerField, Records};
use crate::failure::{over_limit, quoted};

/// What a client calls a frame, to be repeated in the answer.
pub(super) type Id = Option<Box<RawValue>>;

pub(super) enum Request {
    Append(Append),
    Credit(u64),
}

/// Read first and leniently, so that even a frame that is refused is answered under its id.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AppendFrame {
    #[serde(rename = "type")]
    _kind: IgnoredAny,
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
    records: Records,
    producer: Option<Object<ProducerField>>,
    idempotency_key: Option<IdempotencyKey>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CreditFrame {
    #[serde(rename = "type")]
    _kind: IgnoredAny,
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
    records: u64,
}

fn check_id(id: &str) -> Result<()> {
    if id.len() > limits::LABEL_BYTES { Err(over_limit("the id", limits::LABEL_BYTES)) } else { Ok(()) }
}

pub(super) fn parse(text: &[u8], id: &mut Id) -> Result<Request> {
    let head: Head<'_> = json::object(text)?;
    head.id.map(RawValue::get).map(check_id).transpose()?;
    *id = head.id.map(RawValue::to_owned);
    match head.kind.as_deref() {
        Some("append") => {
            let AppendFrame { records, producer, idempotency_key, .. } = json::object(text)?;
            Ok(Request::Append(Append { batch: records.0?, producer: producer.map(Producer::from), idempotency_key }))
        }
        Some("credit") => json::object(text).map(|frame: CreditFrame| Request::Credit(frame.records)),
        Some(other) => Err(Error::invalid(format!("{} is not a type of frame: use append or credit", quoted(other)))),
        None => Err(Error::invalid("the frame has no type: use append or credit")),
    }
}

/// A binary frame has no fields beside its records, so it carries them in its schema's metadata.
pub(super) fn parse_metadata(schema: &Schema, id: &mut Id) -> Result<(Option<Producer>, Option<IdempotencyKey>)> {
    const KEYS: [&str; 4] = ["esker.id", "esker.producer", "esker.sequence", "esker.idempotency_key"];
    let [given_id, name, sequence, key] = KEYS.map(|key| schema.metadata().get(key).map(String::as_str));
    given_id.map(check_id).transpose()?;
    *id = given_id.and_then(|text| serde_json::value::to_raw_value(text).ok());
    if let Some(unknown) =
        schema.metadata().keys().find(|key| key.starts_with("esker.") && !KEYS.contains(&key.as_str()))
    {
        return Err(Error::invalid(format!("unknown metadata {}: use {}", quoted(unknown), KEYS.join(", "))));
    }
    let sequence =
        sequence.map(str::parse).transpose().map_err(|_| Error::invalid("esker.sequence is not a number"))?;
    Ok((crate::decode::producer(name, sequence)?, key.map(str::parse).transpose()?))
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum AnswerFrame {
    Appended {
        id: Id,
        #[serde(flatten)]
        answer: AppendAnswer,
    },
    Error {
        id: Id,
        error: ErrorObject,
    },
}

pub(super) fn answer(id: Id, outcome: Result<Appended>) -> Message {
    let frame = match outcome {
        Ok(appended) => AnswerFrame::Appended { id, answer: appended.into() },
        Err(error) => AnswerFrame::Error { id, error: error.into() },
    };
    Message::text(serde_json::to_string(&frame).unwrap_or_default())
}
