//! Appending records, in each of the four encodings.

use axum::Json;
use axum::body::Body;
use axum::http::HeaderMap;
use bytes::Bytes;
use esker_broker::Append;
use esker_client::wire::media::{ARROW, BYTES, JSON, NDJSON};
use esker_client::wire::{AppendAnswer, CommitAnswer, DurationField, IDEMPOTENCY_KEY_HEADER};
use esker_types::{Batch, BatchBuilder, Error, Producer, Record, Result, Timestamp, limits};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::decode::arrow::ArrowBody;
use crate::decode::ndjson::{self, Picks};
use crate::decode::records::{AppendRequest, text_or_base64};
use crate::decode::{self, by_size, json};
use crate::failure::Answer;
use crate::request::{Params, Share, Topic, TopicPath, body, media, single_header, with_zone};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct AppendParams {
    /// NDJSON: the top-level field that holds each record's key.
    key_field: Option<String>,
    /// NDJSON: the top-level field that holds each record's event time, in RFC 3339.
    time_field: Option<String>,
    /// NDJSON: the top-level field that holds each record's `deliver_at`, in RFC 3339.
    deliver_at_field: Option<String>,
    /// NDJSON and octet stream: no subscription delivers the records before this time, unless they have their own.
    deliver_at: Option<String>,
    /// Octet stream: the record's key.
    key: Option<String>,
    /// Octet stream: the record's key, if it is not text.
    key_base64: Option<String>,
    /// Octet stream: the version that the key must have, or 0 if it must have no record yet.
    expected_version: Option<u64>,
    /// With `sequence`, makes a retry safe. A JSON request has both in its body.
    producer: Option<String>,
    /// The number of the request's first record, counted from 0 per producer and topic.
    sequence: Option<u64>,
    /// The records wait for this transaction's commit, and get their offsets then.
    transaction: Option<String>,
    /// Commits the transaction once it has these records, which saves a request.
    #[serde(default)]
    commit: bool,
    /// With `commit`, also begins another transaction with this timeout.
    #[param(value_type = Option<String>, example = "60s")]
    next: Option<DurationField>,
}

enum Format {
    Json,
    Ndjson(Picks),
    Arrow,
    Value { key: Option<Vec<u8>>, deliver_at: Option<Timestamp>, expected_version: Option<u64> },
}

impl Format {
    fn choose(media_type: Option<&str>, params: AppendParams) -> Result<Self> {
        let AppendParams {
            key_field,
            time_field,
            deliver_at_field,
            deliver_at,
            key,
            key_base64,
            producer,
            expected_version,
            ..
        } = params;
        let deliver_at = with_zone("deliver_at", deliver_at.as_deref())?;
        let picks = Picks { key_field, time_field, deliver_at_field, deliver_at };
        let (picks_given, key_given) = (picks.names_a_field(), key.is_some() || key_base64.is_some());
        let format = match media_type {
            Some(JSON) => Self::Json,
            Some(NDJSON) => Self::Ndjson(picks),
            Some(ARROW) => Self::Arrow,
            Some(BYTES) => Self::Value {
                key: text_or_base64("key", key.as_deref(), key_base64.as_deref())?.map(Vec::from),
                deliver_at,
                expected_version,
            },
            other => {
                let advice = format!(
                    "use {JSON} for {{\"records\":[…]}}, {NDJSON} for one JSON value per line, \
                     {BYTES} for one value, or {ARROW}"
                );
                return Err(media::unsupported(other, &advice));
            }
        };
        if picks_given && media_type != Some(NDJSON) {
            return Err(Error::invalid(format!("key_field, time_field and deliver_at_field apply only to {NDJSON}")));
        }
        if key_given && media_type != Some(BYTES) {
            return Err(Error::invalid(format!("the parameters key and key_base64 apply only to {BYTES}")));
        }
        if expected_version.is_some() && media_type != Some(BYTES) {
            return Err(Error::invalid(format!(
                "the parameter expected_version applies only to {BYTES}; in JSON and Arrow each record has its own"
            )));
        }
        if deliver_at.is_some() && matches!(format, Self::Json | Self::Arrow) {
            return Err(Error::invalid(
                "in JSON and Arrow each record has its own deliver_at, in place of the parameter",
            ));
        }
        if producer.is_some() && media_type == Some(JSON) {
            return Err(Error::invalid(r#"in JSON the producer goes in the body: "producer":{"name":…,"sequence":…}"#));
        }
        Ok(format)
    }

    /// Also gives the producer, if the body names one.
    async fn decode(self, body: Bytes, share: &mut Share) -> Result<(Batch, Option<Producer>)> {
        let batch = match self {
            Self::Json => {
                let request: AppendRequest = by_size(body.len(), move || json::object(&body)).await?;
                return Ok((request.records.0?, request.producer.map(|producer| producer.0.into())));
            }
            Self::Ndjson(picks) => by_size(body.len(), move || ndjson::decode(&body, &picks)).await?,
            Self::Arrow => ArrowBody::open(body).await?.decode(share).await?,
            Self::Value { key, deliver_at, expected_version } => {
                let mut builder = BatchBuilder::with_capacity(body.len() + key.as_ref().map_or(0, Vec::len) + 16);
                builder.push(&Record {
                    key: key.as_deref(),
                    deliver_at,
                    expected_version,
                    ..Record::of_value(&body)
                })?;
                builder.finish()
            }
        };
        Ok((batch, None))
    }
}

/// Append records
///
/// Creates the topic if it is missing. The request is stored whole or not at all; on a partitioned topic that
/// holds for each partition's part of it.
#[utoipa::path(post, path = "/v1/topics/{tenant}/{namespace}/{topic}/records", tag = "records",
    params(
        TopicPath,
        AppendParams,
        ("Idempotency-Key" = Option<String>, Header, description = "A repeat within 24 hours gets the first answer."),
    ),
    request_body(description = "Records; one JSON value per line; envelope columns; or one value", content(
        (AppendRequest = "application/json"),
        (String = "application/x-ndjson"),
        ("application/vnd.apache.arrow.stream"),
        ("application/octet-stream"),
    )),
    responses(
        (status = 200, description = "The records are durable", body = AppendAnswer),
        (status = 408, description = "The body stalled"),
        (status = 409, description = "A key has another version, the sequence jumps ahead, the idempotency key is taken, or the transaction has ended"),
        (status = 413, description = "A record or the request is too large"),
        (status = 415, description = "The Content-Type or Content-Encoding is not supported"),
        (status = 429, description = "A quota is reached, or too much is in flight; nothing was stored"),
        (status = 503, description = "Nothing was stored; try again"),
        (status = 504, description = "The records may or may not have been stored"),
    ))]
pub(super) async fn append(
    Shared(server): Shared,
    Topic(topic): Topic,
    Params(params): Params<AppendParams>,
    headers: HeaderMap,
    request: Body,
) -> Answer<Json<AppendAnswer>> {
    let producer = decode::producer(params.producer.as_deref(), params.sequence)?;
    let idempotency_key = single_header(&headers, IDEMPOTENCY_KEY_HEADER)?.map(str::parse).transpose()?;
    let transaction = params.transaction.as_deref().map(str::parse).transpose()?;
    let (commits, next) = (params.commit, params.next.map(|timeout| timeout.0));
    if next.is_some() && !commits {
        return Err(Error::invalid("the parameter next applies only with commit=true").into());
    }
    let format = Format::choose(media::content_type(&headers)?.as_deref(), params)?;
    let (what, limit) = match format {
        Format::Value { .. } => ("the record", limits::RECORD_BYTES),
        _ => ("the request", limits::REQUEST_BYTES),
    };
    server.broker.check_may_append(&topic)?;
    let mut share = Share::empty(&server.broker);
    let body = body::read(&headers, request, what, limit, &mut share).await?;

    let broker = server.broker.clone();
    let answer = server.detach(async move {
        let (batch, named_in_body) = format.decode(body, &mut share).await?;
        let append = Append { batch, producer: producer.or(named_in_body), idempotency_key, step: None, transaction };
        if !commits {
            return broker.append(&topic, append).await.map(AppendAnswer::from);
        }
        let (appended, committed, next) = Box::pin(broker.append_and_commit(&topic, append, next)).await?;
        let commit = CommitAnswer { committed: committed.into(), next: next.map(Into::into) };
        Ok(AppendAnswer { commit: Some(Box::new(commit)), ..appended.into() })
    });
    Ok(Json(answer.await?))
}
