//! Messages as records, and records as messages. User properties are headers, and the rest is in the envelope.

use std::num::NonZeroU32;

use bytes::Bytes;
use esker_types::{Bundling, HeaderList, Record, StoredRecord, Timestamp, TopicName};
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::{LastWill, PublishProperties};
use serde::{Deserialize, Serialize};

use crate::names;

const ENVELOPE: u8 = 3;
/// What the length of one of MQTT's strings can say.
const TEXT_BYTES: usize = u16::MAX as usize;

/// In postcard. `docs/formats/adapters.md` describes it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Envelope<'a> {
    pub qos: u8,
    pub retain: bool,
    /// The hash of the publisher's client id.
    pub sender: u64,
    /// The name's first level, where the topic's name differs from it.
    level: Option<&'a str>,
    expiry_seconds: Option<NonZeroU32>,
    is_text: bool,
    content_type: Option<&'a str>,
    response_topic: Option<&'a str>,
    correlation: Option<&'a [u8]>,
}

/// A message on its way into a topic.
pub(crate) struct Incoming {
    pub publish: Publish,
    pub topic: TopicName,
    headers: HeaderList,
    envelope: Vec<u8>,
}

impl Incoming {
    pub fn new(mut publish: Publish, topic: TopicName, sender: u64) -> Self {
        let (properties, mut headers, mut bytes) =
            (publish.properties.take().unwrap_or_default(), HeaderList::default(), Vec::new());
        properties.user_properties.iter().for_each(|(name, value)| headers.push(name, value.as_bytes()));
        let envelope = Envelope {
            qos: publish.qos.value(),
            retain: publish.retain,
            sender,
            level: Some(names::split(&publish.topic).0).filter(|level| *level != topic.local_name()),
            expiry_seconds: properties.message_expiry_interval,
            is_text: properties.is_utf8_payload,
            content_type: properties.content_type.as_deref(),
            response_topic: properties.response_topic.as_deref(),
            correlation: properties.correlation_data.as_deref(),
        };
        Bundling::default().encode(ENVELOPE, &mut bytes);
        let envelope = postcard::to_extend(&envelope, bytes).unwrap_or_default();
        Self { publish, topic, headers, envelope }
    }

    pub fn record(&self) -> Record<'_> {
        let key = names::split(&self.publish.topic).1.map(str::as_bytes);
        Record {
            key,
            headers: self.headers.as_headers(),
            protocol: Some(&self.envelope),
            ..Record::of_value(&self.publish.payload)
        }
    }
}

pub(crate) fn publish_of_will(will: LastWill) -> Publish {
    let LastWill {
        qos,
        retain,
        topic,
        message,
        correlation_data,
        message_expiry_interval,
        content_type,
        user_properties,
        response_topic,
        ..
    } = will;
    let properties = PublishProperties {
        is_utf8_payload: will.is_utf8_payload.unwrap_or(false),
        correlation_data,
        message_expiry_interval,
        content_type,
        user_properties,
        response_topic,
        ..<_>::default()
    };
    Publish { dup: false, retain, qos, topic, packet_id: None, payload: message, properties: Some(properties) }
}

/// A record as a subscriber sees it.
pub(crate) struct Message<'a> {
    pub stored: StoredRecord<'a>,
    pub name: String,
    pub envelope: Envelope<'a>,
}

impl<'a> Message<'a> {
    /// Another protocol's record is delivered at whatever QoS was subscribed with.
    pub fn of(topic: &TopicName, stored: StoredRecord<'a>) -> Self {
        let own = stored.record.protocol.and_then(Bundling::decode).filter(|(_, protocol, _)| *protocol == ENVELOPE);
        let envelope = own.and_then(|(_, _, bytes)| postcard::from_bytes(bytes).ok());
        let envelope = envelope.unwrap_or(Envelope { qos: 2, ..Envelope::default() });
        Self { name: names::name_of(envelope.level.unwrap_or(topic.local_name()), stored.record.key), stored, envelope }
    }

    /// At QoS 0. `None` if it has expired.
    pub fn to_publish(&self) -> Option<Publish> {
        let Self { stored: StoredRecord { record, publish_time, .. }, envelope, name } = self;
        let age = Timestamp::now().since(*publish_time).as_secs().try_into().unwrap_or(u32::MAX);
        let message_expiry_interval = match envelope.expiry_seconds {
            Some(seconds) => Some(NonZeroU32::new(seconds.get().saturating_sub(age))?),
            None => None,
        };
        let fits = |text: &&str| text.len() <= TEXT_BYTES && !text.contains('\0');
        let property = |(name, value): (&str, &[u8])| {
            Some((Some(name).filter(fits)?.into(), str::from_utf8(value).ok().filter(fits)?.into()))
        };
        let properties = PublishProperties {
            message_expiry_interval,
            is_utf8_payload: envelope.is_text,
            content_type: envelope.content_type.map(Into::into),
            response_topic: envelope.response_topic.map(Into::into),
            correlation_data: envelope.correlation.map(Bytes::copy_from_slice),
            user_properties: record.headers.filter_map(property).collect(),
            ..<_>::default()
        };
        let (topic, payload) = (name.as_str().into(), Bytes::copy_from_slice(record.value.unwrap_or_default()));
        Some(Publish {
            dup: false,
            retain: false,
            qos: QoS::AtMostOnce,
            topic,
            packet_id: None,
            payload,
            properties: Some(properties),
        })
    }
}
