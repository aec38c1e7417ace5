//! What is posted to a subscription. Ack ids are borrowed, since one request has thousands.

use std::borrow::Cow;

use esker_types::subscription::{Ack, AckIds, ConsumerName, Nack, Receive, Skip};
use esker_types::{Error, Offset, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::lists::{ack_ids, some_ack_ids, some_offsets};
use crate::wire::{DurationField, PositionField, SizeField};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReceiveRequest {
    /// A random name if it is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer: Option<String>,
    /// The most records, 100 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub max: Option<usize>,
    /// The most stored bytes, `4MiB` by default. The first record is given whatever its size.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "4MiB")]
    pub max_bytes: Option<SizeField>,
    /// How long to wait for a first record. By default, not at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "5s")]
    pub wait: Option<DurationField>,
    /// How long to go on gathering after the first record, while the batch is not full.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "50ms")]
    pub linger: Option<DurationField>,
}

impl ReceiveRequest {
    pub fn new(consumer: &ConsumerName, Receive { max, max_bytes, wait, linger }: Receive) -> Self {
        Self {
            consumer: Some(consumer.to_string()),
            max: Some(max),
            max_bytes: Some(SizeField(max_bytes as u64)),
            wait: Some(DurationField(wait)),
            linger: Some(DurationField(linger)),
        }
    }

    /// With defaults for what is left out.
    pub fn bounds(&self) -> Receive {
        let usual = Receive::default();
        Receive {
            max: self.max.unwrap_or(usual.max),
            max_bytes: self.max_bytes.map_or(usual.max_bytes, |size| size.0.try_into().unwrap_or(usize::MAX)),
            wait: self.wait.map_or(usual.wait, |span| span.0),
            linger: self.linger.map_or(usual.linger, |span| span.0),
        }
    }
}

/// Exactly one of the three.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AckRequest<'a> {
    #[serde(default, borrow, deserialize_with = "some_ack_ids", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    pub ack_ids: Option<Vec<Cow<'a, str>>>,
    /// Only on a single topic.
    #[serde(default, deserialize_with = "some_offsets", skip_serializing_if = "Option::is_none")]
    pub offsets: Option<Vec<u64>>,
    /// Every record up to and including this offset. Only on a single topic, and not on the shared types.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub through: Option<u64>,
}

impl TryFrom<AckRequest<'_>> for Ack {
    type Error = Error;

    fn try_from(request: AckRequest<'_>) -> Result<Self> {
        match (request.ack_ids, request.offsets, request.through) {
            (Some(ids), None, None) => AckIds::parse(ids).map(Self::Ids),
            (None, Some(offsets), None) => Ok(Self::Offsets(offsets.into_iter().map(Offset).collect())),
            (None, None, Some(last)) => Ok(Self::Through(Offset(last))),
            _ => Err(Error::invalid("an ack takes exactly one of ack_ids, offsets and through")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NackRequest<'a> {
    #[serde(borrow, deserialize_with = "ack_ids")]
    #[schema(value_type = Vec<String>)]
    pub ack_ids: Vec<Cow<'a, str>>,
    /// Until the records are delivered again. By default the subscription's backoff, or else none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "10s")]
    pub delay: Option<DurationField>,
    /// Goes with a record if this makes it a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl NackRequest<'_> {
    pub fn parse(self) -> Result<(AckIds, Nack)> {
        Ok((AckIds::parse(self.ack_ids)?, Nack { delay: self.delay.map(|span| span.0), reason: self.reason }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ExtendRequest<'a> {
    #[serde(borrow, deserialize_with = "ack_ids")]
    #[schema(value_type = Vec<String>)]
    pub ack_ids: Vec<Cow<'a, str>>,
    /// The deliveries time out this long from now, unless they had longer.
    #[schema(value_type = String, example = "60s")]
    pub by: DurationField,
}

/// The answer to an ack, a nack or an extension.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StaleAnswer {
    /// The ack ids that had no effect: for an ack, those from before a seek or a restore; otherwise, those that
    /// were no longer in flight.
    #[serde(default)]
    pub stale: Vec<String>,
}

impl From<AckIds> for StaleAnswer {
    fn from(ids: AckIds) -> Self {
        Self { stale: ids.iter().map(|id| id.to_string()).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SeekRequest {
    #[schema(value_type = String, example = "earliest")]
    pub to: PositionField,
}

/// Exactly one of the two.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SkipRequest {
    /// The oldest so many of the backlog. Only on a single topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<u64>,
    /// All before this position.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "latest")]
    pub to: Option<PositionField>,
}

impl From<Skip> for SkipRequest {
    fn from(skip: Skip) -> Self {
        match skip {
            Skip::Records(count) => Self { records: Some(count), to: None },
            Skip::To(to) => Self { records: None, to: Some(PositionField(to)) },
        }
    }
}

impl TryFrom<SkipRequest> for Skip {
    type Error = Error;

    fn try_from(request: SkipRequest) -> Result<Self> {
        match (request.records, request.to) {
            (Some(count), None) => Ok(Self::Records(count)),
            (None, Some(to)) => Ok(Self::To(to.0)),
            _ => Err(Error::invalid("a skip takes exactly one of records and to")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SkipAnswer {
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RedriveRequest {
    /// The most dead letters to send back. By default, all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RedriveAnswer {
    pub redriven: u64,
}
