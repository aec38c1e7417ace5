//! A key's latest record, and erasing a key.

use axum::Json;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::IntoResponse;
use esker_client::wire::{EraseAnswer, media};
use esker_types::{Error, Result, TopicName};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::decode::records::text_or_base64;
use crate::encode::records::{Encoding, RecordSchema, RecordWriter};
use crate::failure::{Answer, quoted};
use crate::request::{Names, NoParams, Params, Topic, TopicPath};
use crate::server::Server;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct KeyPath {
    key: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct LatestParams {
    encoding: Option<Encoding>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct KeyParams {
    key: Option<String>,
    key_base64: Option<String>,
    encoding: Option<Encoding>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct EraseParams {
    key: Option<String>,
    key_base64: Option<String>,
}

fn given_key(key: Option<&str>, key_base64: Option<&str>) -> Result<Vec<u8>> {
    Ok(text_or_base64("key", key, key_base64)?.ok_or_else(|| Error::invalid("give key or key_base64"))?.to_vec())
}

/// Get a key's latest record
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/keys/{key}", tag = "records",
    params(TopicPath, KeyPath, LatestParams),
    responses(
        (status = 200, description = "The record, which may be a tombstone", body = RecordSchema),
        (status = 404, description = "No such topic, or no record with this key"),
    ))]
pub(super) async fn latest(
    Shared(server): Shared,
    Topic(topic): Topic,
    Names(KeyPath { key }): Names<KeyPath>,
    Params(LatestParams { encoding }): Params<LatestParams>,
) -> Answer {
    answer(&server, &topic, key.as_bytes(), encoding).await
}

/// Get the latest record of a key that cannot be part of a path
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/keys", tag = "records",
    params(TopicPath, KeyParams),
    responses(
        (status = 200, description = "The record, which may be a tombstone", body = RecordSchema),
        (status = 404, description = "No such topic, or no record with this key"),
    ))]
pub(super) async fn latest_by_parameter(
    Shared(server): Shared,
    Topic(topic): Topic,
    Params(params): Params<KeyParams>,
) -> Answer {
    answer(&server, &topic, &given_key(params.key.as_deref(), params.key_base64.as_deref())?, params.encoding).await
}

/// Erase all records that a key has, for good
#[utoipa::path(delete, path = "/v1/topics/{tenant}/{namespace}/{topic}/keys/{key}", tag = "records",
    params(TopicPath, KeyPath),
    responses(
        (status = 200, description = "No read gives them any more", body = EraseAnswer),
        (status = 404, description = "No such topic"),
    ))]
pub(super) async fn erase(
    Shared(server): Shared,
    Topic(topic): Topic,
    Names(KeyPath { key }): Names<KeyPath>,
    _: NoParams,
) -> Answer<Json<EraseAnswer>> {
    Ok(Json(server.broker.erase(&topic, key.as_bytes()).await?.into()))
}

/// Erase a key that cannot be part of a path
#[utoipa::path(delete, path = "/v1/topics/{tenant}/{namespace}/{topic}/keys", tag = "records",
    params(TopicPath, EraseParams),
    responses(
        (status = 200, description = "No read gives them any more", body = EraseAnswer),
        (status = 404, description = "No such topic"),
    ))]
pub(super) async fn erase_by_parameter(
    Shared(server): Shared,
    Topic(topic): Topic,
    Params(EraseParams { key, key_base64 }): Params<EraseParams>,
) -> Answer<Json<EraseAnswer>> {
    Ok(Json(server.broker.erase(&topic, &given_key(key.as_deref(), key_base64.as_deref())?).await?.into()))
}

async fn answer(server: &Server, topic: &TopicName, key: &[u8], encoding: Option<Encoding>) -> Answer {
    let missing =
        || Error::not_found(format!("{topic} has no record with the key {}", quoted(&String::from_utf8_lossy(key))));
    let (partition, record) = server.unless_stopping(server.broker.latest(topic, key)).await?.ok_or_else(missing)?;
    let body = RecordWriter::new(encoding.unwrap_or_default()).lines(&record, partition);
    Ok(([(CONTENT_TYPE, media::JSON), (CACHE_CONTROL, "no-store")], body).into_response())
}
