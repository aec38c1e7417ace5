//! Reading, adding and deleting a topic's schemas.

use std::collections::BTreeMap;

use axum::routing::get;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use esker_types::schema::SchemaVersion;
use esker_types::{Error, Result, quoted};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::schemas::{self, TYPE_NAMES};
use crate::web::request::{Answer, Document, Given, Topic};
use crate::web::{Routes, Shared};
use crate::wire::{Property, Schema, put_sized, take_sized};

const KEY_VALUE: &str = "KEY_VALUE";

pub(super) fn routes() -> Routes {
    let of = |rest: &str| format!("/schemas/{{tenant}}/{{namespace}}/{{topic}}/{rest}");
    Router::new()
        .route(&of("schema"), get(one).post(add).delete(delete))
        .route(&of("schema/{version}"), get(one))
        .route(&of("schemas"), get(all))
}

#[derive(Deserialize)]
pub(crate) struct SchemaBody {
    #[serde(rename = "type")]
    kind: String,
    schema: Option<String>,
    properties: Option<BTreeMap<String, String>>,
}

impl SchemaBody {
    /// REST has its definition in base64, or as it is.
    pub(crate) fn into_schema(self, may_be_base64: bool) -> Result<Schema> {
        let name = if self.kind == "BYTES" { "NONE" } else { &self.kind };
        let kind = TYPE_NAMES.iter().position(|known| *known == name);
        let kind = kind.ok_or_else(|| Error::invalid(format!("{} is no type of schema", quoted(name))))? as i32;
        let text = self.schema.unwrap_or_default();
        let mut data = BASE64_STANDARD.decode(&text).ok().filter(|_| may_be_base64).unwrap_or(text.into_bytes());
        if name == KEY_VALUE {
            let halves: Value = serde_json::from_slice(&std::mem::take(&mut data)).unwrap_or_default();
            for half in ["key", "value"] {
                let half =
                    halves.get(half).ok_or_else(|| Error::invalid("a KEY_VALUE schema has a key and a value"))?;
                put_sized(&mut data, |out| out.extend(half.as_str().map_or(half.to_string(), str::to_owned).bytes()));
            }
        }
        let property = |(name, value): (String, String)| Property { name: name.into(), value: value.into() };
        let properties = self.properties.into_iter().flatten().map(property).collect();
        Ok(Schema { name: Bytes::new(), data: data.into(), kind, properties })
    }
}

fn body(found: &SchemaVersion) -> Result<Value> {
    let schema = schemas::as_pulsar(&found.definition);
    let (kind, text) = (schemas::type_name(&schema)?, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
    let mut rest = schema.data.clone();
    let mut half = || take_sized(&mut rest).and_then(|half| serde_json::from_slice(&half).ok()).unwrap_or(json!(""));
    let data =
        if kind == KEY_VALUE { json!({ "key": half(), "value": half() }).to_string() } else { text(&schema.data) };
    let properties: Map<_, _> = schema.properties.iter().map(|it| (text(&it.name), text(&it.value).into())).collect();
    let (version, timestamp) = (found.version - 1, found.created.0 / 1000);
    Ok(json!({ "version": version, "type": kind, "timestamp": timestamp, "data": data, "properties": properties }))
}

async fn one(Shared(adapter): Shared, Topic(topic): Topic, given: Given) -> Answer<Json<Value>> {
    let version = given.optional::<i64>("version")?.and_then(|version| schemas::version_in(&version.to_be_bytes()));
    Ok(Json(body(&adapter.broker.schema(&topic, version).await?)?))
}

async fn all(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<Value>> {
    let mut all = Vec::new();
    for summary in adapter.broker.schema_versions(&topic).await? {
        all.push(body(&adapter.broker.schema(&topic, Some(summary.version)).await?)?);
    }
    Ok(Json(json!({ "getSchemaResponses": all })))
}

async fn add(
    Shared(adapter): Shared,
    Topic(topic): Topic,
    Document(given): Document<SchemaBody>,
) -> Answer<Json<Value>> {
    let definition = schemas::as_esker(&given.into_schema(false)?)?;
    let definition = definition.ok_or_else(|| Error::invalid("a topic without a schema takes any bytes already"))?;
    let added = adapter.broker.set_schema(&schemas::home(&adapter.broker, &topic).await?, definition, None).await?;
    Ok(Json(json!({ "version": { "version": added.version - 1 } })))
}

async fn delete(Shared(adapter): Shared, Topic(topic): Topic) -> Answer<Json<Value>> {
    let topic = schemas::home(&adapter.broker, &topic).await?;
    let latest = adapter.broker.schema(&topic, None).await?.version;
    adapter.broker.delete_schema(&topic).await?;
    Ok(Json(json!({ "version": latest - 1 })))
}
