//! What frames say, in both directions.

use std::fmt;
use std::marker::PhantomData;

use arrow::datatypes::Schema;
use axum::extract::ws::Message;
use esker_broker::Append;
use esker_client::wire::{AppendAnswer, BeginRequest, CommittedRecords, ErrorBody};
use esker_types::transaction::TransactionId;
use esker_types::{Error, IdempotencyKey, Producer, Result, limits};
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::transactions::Step;
use crate::decode::json::{self, Object, Text};
use crate::decode::records::{ProducerField, Records};
use crate::decode::settlement::Settlement;
use crate::failure::{over_limit, quoted};

/// What a client calls a frame, to be repeated in the answer.
pub(super) type Id = Option<Box<RawValue>>;

/// What is known of a frame even if it is refused.
#[derive(Default)]
pub(super) struct Label {
    pub id: Id,
    /// The one that it appends or acknowledges in.
    pub transaction: Option<TransactionId>,
}

pub(super) enum Request {
    Append(Append),
    Credit(u64),
    Settle(Settlement),
    Transact(Step),
}

const TYPES: &str = "append, credit, ack, nack, extend, begin, commit or abort";

/// Read first and leniently, so that even a frame that is refused is answered under its id.
#[derive(Deserialize)]
struct Head<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    transaction: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AppendFrame {
    records: Records,
    producer: Option<Object<ProducerField>>,
    idempotency_key: Option<IdempotencyKey>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CreditFrame {
    records: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoFields {}

/// A frame's fields other than those of its [`Head`], so that a route's body can be read from it as it is.
struct Rest<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Rest<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(Rest(map)))
            }
        }

        deserializer.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Rest<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(Text(name)) = self.0.next_key()? {
            if !["type", "id", "transaction"].contains(&&*name) {
                return seed.deserialize(name.into_deserializer()).map(Some);
            }
            self.0.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

fn fields<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Result<T> {
    json::document(text).map(|Rest(fields)| fields)
}

fn check_id(id: &str) -> Result<()> {
    if id.len() > limits::LABEL_BYTES { Err(over_limit("the id", limits::LABEL_BYTES)) } else { Ok(()) }
}

pub(super) fn parse(text: &[u8], label: &mut Label) -> Result<Request> {
    let head: Head<'_> = json::object(text)?;
    head.id.map(RawValue::get).map(check_id).transpose()?;
    label.id = head.id.map(RawValue::to_owned);
    let transaction = head.transaction.map(|text| text.get().trim_matches('"').parse()).transpose()?;
    let kind = head.kind.as_deref();
    label.transaction = transaction.filter(|_| matches!(kind, Some("append" | "ack")));
    let ended = || {
        fields::<NoFields>(text)?;
        transaction.ok_or_else(|| Error::invalid("the frame names no transaction"))
    };
    match kind {
        Some("credit" | "nack" | "extend" | "begin") if transaction.is_some() => {
            Err(Error::invalid("only append, ack, commit and abort take a transaction"))
        }
        Some("begin") => {
            fields(text).map(|BeginRequest { timeout }| Request::Transact(Step::Begin(timeout.map(|span| span.0))))
        }
        Some("commit") => ended().map(Step::Commit).map(Request::Transact),
        Some("abort") => ended().map(Step::Abort).map(Request::Transact),
        Some("append") => {
            let Rest(AppendFrame { records, producer, idempotency_key }) = json::object(text)?;
            Ok(Request::Append(Append {
                step: None,
                batch: records.0?,
                producer: producer.map(|producer| producer.0.into()),
                idempotency_key,
                transaction,
            }))
        }
        Some("credit") => fields(text).map(|CreditFrame { records }| Request::Credit(records)),
        Some("ack") => Settlement::ack(fields(text)?, transaction).map(Request::Settle),
        Some("nack") => Settlement::nack(fields(text)?).map(Request::Settle),
        Some("extend") => Settlement::extend(fields(text)?).map(Request::Settle),
        Some(other) => Err(Error::invalid(format!("{} is not a type of frame: use {TYPES}", quoted(other)))),
        None => Err(Error::invalid(format!("the frame has no type: use {TYPES}"))),
    }
}

/// A binary frame has no fields beside its records, so it carries them in its schema's metadata.
pub(super) fn parse_metadata(schema: &Schema, label: &mut Label) -> Result<(Option<Producer>, Option<IdempotencyKey>)> {
    const KEYS: [&str; 5] =
        ["esker.id", "esker.producer", "esker.sequence", "esker.idempotency_key", "esker.transaction"];
    let [given_id, name, sequence, key, transaction] = KEYS.map(|key| schema.metadata().get(key).map(String::as_str));
    given_id.map(check_id).transpose()?;
    label.id = given_id.and_then(|text| serde_json::value::to_raw_value(text).ok());
    label.transaction = transaction.map(str::parse).transpose()?;
    if let Some(unknown) =
        schema.metadata().keys().find(|key| key.starts_with("esker.") && !KEYS.contains(&key.as_str()))
    {
        return Err(Error::invalid(format!("unknown metadata {}: use {}", quoted(unknown), KEYS.join(", "))));
    }
    let sequence =
        sequence.map(str::parse).transpose().map_err(|_| Error::invalid("esker.sequence is not a number"))?;
    Ok((crate::decode::producer(name, sequence)?, key.map(str::parse).transpose()?))
}

/// What a frame that succeeded is answered with.
#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Done {
    Appended(AppendAnswer),
    Settled {
        #[serde(skip)]
        kind: &'static str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        stale: Vec<String>,
    },
    Transaction {
        #[serde(skip)]
        kind: &'static str,
        transaction: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        appended: Vec<CommittedRecords>,
    },
}

/// The type of the frame that answers it.
pub(super) fn past_tense(settlement: &Settlement) -> &'static str {
    match settlement {
        Settlement::Ack(..) => "acked",
        Settlement::Nack(..) => "nacked",
        Settlement::Extend(..) => "extended",
    }
}

fn frame(kind: &str, id: Id, rest: impl Serialize) -> Message {
    #[derive(Serialize)]
    struct Frame<'a, T> {
        #[serde(rename = "type")]
        kind: &'a str,
        id: Id,
        #[serde(flatten)]
        rest: T,
    }
    Message::text(serde_json::to_string(&Frame { kind, id, rest }).unwrap_or_default())
}

pub(super) fn answer(id: Id, outcome: Result<Done>) -> Message {
    match outcome {
        Ok(done @ Done::Appended(_)) => frame("appended", id, done),
        Ok(done @ (Done::Settled { kind, .. } | Done::Transaction { kind, .. })) => frame(kind, id, done),
        Err(error) => refusal(id, error),
    }
}

pub(super) fn refusal(id: Id, error: Error) -> Message {
    frame("error", id, ErrorBody::from(error))
}
