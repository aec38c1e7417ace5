//! A message as the WebSocket API and REST take it, and the partition that it goes to.

use std::collections::BTreeMap;

use bytes::Bytes;
use esker_types::{BatchBuilder, Error, ProducerName, Result, Timestamp, limits};
use serde::Deserialize;

use crate::entry::push_message;
use crate::wire::{Metadata, Property};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Message {
    pub payload: Option<String>,
    pub context: Option<String>,
    key: Option<String>,
    properties: Option<BTreeMap<String, String>>,
    event_time: Option<u64>,
    sequence_id: Option<u64>,
    deliver_at: Option<i64>,
    deliver_after_ms: Option<i64>,
}

pub(super) struct Publisher {
    name: ProducerName,
    pub schema_version: Option<Bytes>,
    sent: u64,
    first_partition: usize,
}

impl Publisher {
    pub fn new(name: &str) -> Result<Self> {
        let name = if name.is_empty() { format!("esker-{:016x}", rand::random::<u64>()).parse() } else { name.parse() };
        Ok(Self { name: name?, schema_version: None, sent: 0, first_partition: rand::random::<u16>().into() })
    }

    /// As Java's client chooses by default, which is what Pulsar's own gateways use.
    pub fn partition_for(&self, message: &Message, partitions: usize) -> usize {
        let hash =
            |key: &String| key.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        let by_key = message.key.as_ref().map(|key| (hash(key) & i32::MAX as u32) as usize);
        by_key.unwrap_or(self.first_partition + self.sent as usize) % partitions
    }

    pub fn push(&mut self, message: &Message, value: Option<&[u8]>, records: &mut BatchBuilder) -> Result<()> {
        let now = Timestamp::now().0 / 1000;
        let property =
            |(name, value): (&String, &String)| Property { name: name.clone().into(), value: value.clone().into() };
        let positive = |millis: Option<i64>| millis.filter(|millis| *millis > 0);
        let metadata = Metadata {
            sequence_id: message.sequence_id.unwrap_or(self.sent),
            publish_time: now as u64,
            properties: message.properties.iter().flatten().map(property).collect(),
            key: message.key.clone().map(Bytes::from),
            event_time: message.event_time,
            schema_version: self.schema_version.clone(),
            deliver_at: positive(message.deliver_at)
                .or(positive(message.deliver_after_ms).map(|after| now.saturating_add(after))),
            value_is_null: value.is_none().then_some(true),
            ..Metadata::default()
        };
        let size = prost::Message::encoded_len(&metadata) + value.map_or(0, <[u8]>::len);
        if size > limits::RECORD_BYTES {
            return Err(Error::too_large(format!(
                "the message has {size} bytes, over the limit of {}",
                limits::RECORD_BYTES
            )));
        }
        push_message(&metadata, value.unwrap_or_default(), self.name.as_str(), records);
        self.sent += 1;
        Ok(())
    }
}
