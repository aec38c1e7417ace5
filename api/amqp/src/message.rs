//! Messages as records, and records as messages. What a record has no field for is in its envelope.

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::basic::{AMQPProperties, gen_properties, parse_properties};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use esker_types::{Bundling, HeaderList, Record, StoredRecord, Timestamp};
use serde::{Deserialize, Serialize};

use crate::wire::short;

const ENVELOPE: u8 = 4;
const PERSISTENT: u8 = 2;
/// For the fixed part of a header frame, and for each header.
const FRAME_SPARE: usize = 64;
const HEADER_OVERHEAD: usize = 6;

/// In postcard. `docs/formats/adapters.md` describes it.
#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    exchange: &'a str,
    /// Unless it is the record's key.
    routing_key: Option<&'a str>,
    /// As AMQP writes them, without the headers that are strings.
    properties: &'a [u8],
}

#[derive(Clone)]
pub(crate) struct Message {
    pub exchange: ShortString,
    pub routing_key: ShortString,
    pub properties: AMQPProperties,
    pub body: Vec<u8>,
}

/// What a message's record borrows beside the message.
pub(crate) struct Encoded {
    headers: HeaderList,
    envelope: Vec<u8>,
}

/// So that other protocols and SQL see a header that is a number or a flag.
pub(crate) fn text_of(value: &AMQPValue) -> Option<String> {
    Some(match value {
        AMQPValue::Boolean(it) => it.to_string(),
        AMQPValue::ShortShortInt(it) => it.to_string(),
        AMQPValue::ShortShortUInt(it) => it.to_string(),
        AMQPValue::ShortInt(it) => it.to_string(),
        AMQPValue::ShortUInt(it) => it.to_string(),
        AMQPValue::LongInt(it) => it.to_string(),
        AMQPValue::LongUInt(it) => it.to_string(),
        AMQPValue::LongLongInt(it) => it.to_string(),
        AMQPValue::Float(it) => it.to_string(),
        AMQPValue::Double(it) => it.to_string(),
        AMQPValue::Timestamp(it) => it.to_string(),
        AMQPValue::ShortString(it) => it.to_string(),
        AMQPValue::LongString(it) => it.to_string(),
        _ => return None,
    })
}

impl Message {
    /// On the default exchange the routing key only names the queue.
    fn key(&self) -> Option<&str> {
        Some(self.routing_key.as_str()).filter(|key| !key.is_empty() && !self.exchange.is_empty())
    }

    pub fn encode(&self) -> Encoded {
        let (mut headers, mut others, mut properties) =
            (HeaderList::default(), FieldTable::default(), self.properties.clone());
        for (name, value) in self.properties.headers().iter().flatten() {
            if let AMQPValue::LongString(text) = value {
                headers.push(name.as_str(), text.as_bytes());
            } else {
                text_of(value).inspect(|text| headers.push(name.as_str(), text.as_bytes()));
                others.insert(name.clone(), value.clone());
            }
        }
        if properties.headers().is_some() {
            properties = properties.with_headers(others);
        }
        let properties =
            gen_properties(&properties)(WriteContext::from(Vec::new())).map(|it| it.into_inner().0).unwrap_or_default();
        let (routing_key, mut envelope) = (self.key().is_none().then_some(self.routing_key.as_str()), Vec::new());
        Bundling::default().encode(ENVELOPE, &mut envelope);
        let own = Envelope { exchange: self.exchange.as_str(), routing_key, properties: &properties };
        Encoded { headers, envelope: postcard::to_extend(&own, envelope).unwrap_or_default() }
    }

    pub fn record<'a>(&'a self, Encoded { headers, envelope }: &'a Encoded) -> Record<'a> {
        let micros =
            self.properties.timestamp().and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(1_000_000));
        Record {
            key: self.key().map(str::as_bytes),
            headers: headers.as_headers(),
            event_time: micros.and_then(|micros| Timestamp::from_micros(micros).ok()),
            protocol: Some(envelope),
            ..Record::of_value(&self.body)
        }
    }

    /// Another protocol's record comes by the default exchange, under its key or else the queue's name. Headers that
    /// do not fit a frame are left out.
    pub fn of(StoredRecord { record, .. }: &StoredRecord<'_>, queue: &str, frame_bytes: usize) -> Self {
        let own = record.protocol.and_then(Bundling::decode).filter(|(_, protocol, _)| *protocol == ENVELOPE);
        let envelope: Option<Envelope<'_>> = own.and_then(|(_, _, bytes)| postcard::from_bytes(bytes).ok());
        let (exchange, routing_key, encoded) =
            envelope.map_or(("", None, &[][..]), |it| (it.exchange, it.routing_key, it.properties));
        let mut properties = parse_properties(encoded).map(|(_, properties)| properties).unwrap_or_else(|_| {
            let properties = AMQPProperties::default().with_delivery_mode(PERSISTENT);
            let seconds = record.event_time.and_then(|time| u64::try_from(time.0 / 1_000_000).ok());
            seconds.map_or(properties.clone(), |seconds| properties.with_timestamp(seconds))
        });
        let (mut table, mut room) =
            (properties.headers().clone().unwrap_or_default(), frame_bytes.saturating_sub(FRAME_SPARE + encoded.len()));
        for (name, value) in record.headers {
            let left = room
                .checked_sub(HEADER_OVERHEAD + name.len() + value.len())
                .filter(|_| !table.contains_key(name) && !name.contains('\0'));
            if let (Some(left), Ok(name)) = (left, ShortString::try_new(name)) {
                room = left;
                table.insert(name, AMQPValue::LongString(value.into()));
            }
        }
        if !table.inner().is_empty() {
            properties = properties.with_headers(table);
        }
        let routing_key = routing_key.or(record.key.and_then(|key| str::from_utf8(key).ok())).unwrap_or(queue);
        Self {
            exchange: short(exchange),
            routing_key: short(routing_key),
            properties,
            body: record.value.unwrap_or_default().into(),
        }
    }
}
