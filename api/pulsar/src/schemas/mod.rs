//! Pulsar's schemas in Esker's registry. Each becomes the definition that types and validates its values, and is
//! kept beside that as the client gave it.

mod avro;
mod json;
mod protobuf;

use bytes::Bytes;
use esker_broker::Broker;
use esker_types::schema::{ForeignSchema, SchemaDefinition, SchemaType};
use esker_types::{Error, ErrorCode, Result, TopicName, limits};
use prost::Message;

use crate::refusal::{Outcome, Refusal};
use crate::wire::{Schema, ServerError};

/// In the order of their numbers.
pub(crate) const TYPE_NAMES: [&str; 22] = [
    "NONE",
    "STRING",
    "JSON",
    "PROTOBUF",
    "AVRO",
    "BOOLEAN",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "FLOAT",
    "DOUBLE",
    "DATE",
    "TIME",
    "TIMESTAMP",
    "KEY_VALUE",
    "INSTANT",
    "LOCAL_DATE",
    "LOCAL_TIME",
    "LOCAL_DATE_TIME",
    "PROTOBUF_NATIVE",
    "AUTO_CONSUME",
];
const PROTOCOL: &str = "pulsar:";

/// Pulsar counts versions from 0, and Esker from 1.
pub(crate) fn version_bytes(version: u64) -> Bytes {
    version.saturating_sub(1).to_be_bytes().to_vec().into()
}

/// `None` for what stands for the latest, or for no schema.
pub(crate) fn version_in(bytes: &[u8]) -> Option<u32> {
    let version = u64::try_from(i64::from_be_bytes(bytes.try_into().ok()?)).ok()?;
    Some(u32::try_from(version + 1).unwrap_or(u32::MAX))
}

pub(crate) fn type_name(schema: &Schema) -> Result<&'static str> {
    let name = TYPE_NAMES.get(schema.kind as usize).copied();
    name.ok_or_else(|| Error::invalid(format!("Esker does not take schemas of type {}", schema.kind)))
}

/// `None` for a client that takes any bytes.
pub(crate) fn as_esker(schema: &Schema) -> Result<Option<SchemaDefinition>> {
    if schema.encoded_len() > limits::SCHEMA_BYTES {
        return Err(Error::too_large(format!("a schema may have {} KiB at most", limits::SCHEMA_BYTES / limits::KIB)));
    }
    let name = type_name(schema)?;
    let document = || {
        serde_json::from_slice(&schema.data)
            .map_err(|error| Error::invalid(format!("the {name} schema is not JSON: {error}")))
    };
    let definition = match name {
        "NONE" | "AUTO_CONSUME" => return Ok(None),
        // Java's client may name another character set.
        "STRING" if schema.properties.iter().all(|it| it.name != "__charset" || it.value == "UTF-8") => {
            SchemaDefinition::new(SchemaType::String, "")
        }
        "AVRO" => SchemaDefinition::new(SchemaType::Avro, avro::made_sound(document()?).to_string()),
        "JSON" => SchemaDefinition::new(SchemaType::Json, json::from_avro(document()?)?.to_string()),
        "PROTOBUF_NATIVE" => protobuf::definition(&document()?)?,
        _ => SchemaDefinition::new(SchemaType::Bytes, ""),
    };
    let form = Schema { name: Bytes::new(), ..schema.clone() }.encode_to_vec();
    Ok(Some(SchemaDefinition {
        foreign: Some(ForeignSchema { kind: format!("{PROTOCOL}{name}"), form }),
        ..definition
    }))
}

pub(crate) fn as_pulsar(definition: &SchemaDefinition) -> Schema {
    let given = definition.foreign.as_ref().filter(|foreign| foreign.kind.starts_with(PROTOCOL));
    given.and_then(|given| Schema::decode(&given.form[..]).ok()).unwrap_or_else(|| {
        let (name, data) = match definition.kind {
            SchemaType::String => ("STRING", ""),
            SchemaType::Json => ("JSON", &*definition.text),
            SchemaType::Avro => ("AVRO", &*definition.text),
            SchemaType::Protobuf | SchemaType::Bytes => ("NONE", ""),
        };
        let kind = TYPE_NAMES.iter().position(|known| *known == name).unwrap_or(0) as i32;
        Schema { kind, data: data.to_owned().into(), ..Schema::default() }
    })
}

/// A partition's schema is its parent's.
pub(crate) async fn home(broker: &Broker, topic: &TopicName) -> Result<TopicName> {
    let Some(parent) = topic.parent() else { return Ok(topic.clone()) };
    Ok(if broker.partitions(&parent).await?.is_some_and(|count| count > 0) { parent } else { topic.clone() })
}

fn refused(error: Error) -> Refusal {
    match error.code {
        ErrorCode::InvalidRequest | ErrorCode::TooLarge => Refusal::new(ServerError::IncompatibleSchema, error.message),
        _ => error.into(),
    }
}

/// Gives the version, which is empty without a schema.
pub(crate) async fn register(broker: &Broker, topic: &TopicName, schema: Option<&Schema>) -> Outcome<Bytes> {
    let Some(definition) = schema.map(as_esker).transpose().map_err(refused)?.flatten() else {
        return Ok(Bytes::new());
    };
    let registered = broker.set_schema(&home(broker, topic).await?, definition, None).await.map_err(refused)?;
    Ok(version_bytes(registered.version.into()))
}

/// A consumer's schema becomes that of a topic which has neither a schema nor records.
pub(crate) async fn admit_consumer(broker: &Broker, topic: &TopicName, schema: Option<&Schema>) -> Outcome {
    let Some(definition) = schema.map(as_esker).transpose().map_err(refused)?.flatten() else { return Ok(()) };
    let has_schema = broker.check_reader_schema(topic, definition).await.map_err(refused)?;
    if !has_schema && broker.describe(&home(broker, topic).await?).await?.end_offset.0 == 0 {
        match register(broker, topic, schema).await {
            // One that may only consume leaves that to the first producer.
            Err(refusal) if refusal.error == ServerError::Authorization => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}
