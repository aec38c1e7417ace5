//! A connection's start: the token, the sizes, and the virtual host.

use std::time::Duration;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::connection::{AMQPMethod, StartOk};
use amq_protocol::protocol::{AMQPClass, AMQPHardError, AMQPSoftError};
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, FieldTable};
use esker_broker::Broker;
use esker_socket::{Client, Input, Outbox};
use esker_types::{Error, Namespace, limits};

use crate::refusal::{Outcome, Refusal};
use crate::wire::{self, Frames, PROTOCOL_HEADER, method};

const HEARTBEAT_SECONDS: u16 = 60;
const LEAST_FRAME_BYTES: usize = 4096;
const CAPABILITIES: [&str; 5] =
    ["publisher_confirms", "basic.nack", "consumer_cancel_notify", "authentication_failure_close", "per_consumer_qos"];

pub(crate) struct Agreed {
    /// It acts as the client.
    pub broker: Broker,
    pub namespace: Namespace,
    pub heartbeat: Option<Duration>,
    pub place: esker_broker::Connection,
}

fn server_properties() -> FieldTable {
    let (mut capabilities, mut properties) = (FieldTable::default(), FieldTable::default());
    CAPABILITIES.into_iter().for_each(|name| _ = capabilities.insert(name.into(), AMQPValue::Boolean(true)));
    properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    properties.insert("product".into(), AMQPValue::LongString("Esker".into()));
    properties.insert("version".into(), AMQPValue::LongString(env!("CARGO_PKG_VERSION").into()));
    properties
}

/// The user's name means nothing.
fn password(StartOk { mechanism, response, .. }: &StartOk) -> Outcome<Option<Vec<u8>>> {
    let response = response.as_bytes();
    match mechanism.as_str() {
        "PLAIN" => Ok(response.splitn(3, |byte| *byte == 0).nth(2).map(Vec::from)),
        "AMQPLAIN" => {
            let table = [&(response.len() as u32).to_be_bytes(), response].concat();
            let fields = parse_field_table(&table[..]).map(|(_, fields)| fields).unwrap_or_default();
            Ok(fields.inner().get("PASSWORD").and_then(AMQPValue::as_long_string).map(|text| text.as_bytes().into()))
        }
        "EXTERNAL" => Ok(None),
        _ => Err(Refusal::soft(AMQPSoftError::ACCESSREFUSED, "the mechanism must be PLAIN, AMQPLAIN or EXTERNAL")),
    }
}

fn namespace_of(virtual_host: &str) -> Result<Namespace, Error> {
    match virtual_host.trim_start_matches('/') {
        "" => Ok(Namespace::default()),
        both if both.contains('/') => both.parse(),
        name => Namespace::new(Namespace::default().tenant(), name),
    }
}

async fn next_method(input: &mut Input, outbox: &Outbox, frames: &mut Frames) -> Outcome<AMQPMethod> {
    outbox.send(std::mem::take(&mut frames.bytes)).await;
    loop {
        match wire::parse(&input.next().await?.ok_or_else(out_of_turn)?.bytes)? {
            AMQPFrame::Method(0, AMQPClass::Connection(method)) => return Ok(method),
            AMQPFrame::Heartbeat => {}
            _ => return Err(out_of_turn()),
        }
    }
}

fn out_of_turn() -> Refusal {
    Refusal::hard(AMQPHardError::COMMANDINVALID, "the connection is not open yet")
}

/// `None` if the client speaks something else.
pub(crate) async fn shake(
    client: &Client,
    input: &mut Input,
    outbox: &Outbox,
    frames: &mut Frames,
) -> Outcome<Option<Agreed>> {
    if !input.next().await.is_ok_and(|first| first.is_some_and(|first| first.bytes == PROTOCOL_HEADER)) {
        outbox.send(PROTOCOL_HEADER.into()).await;
        return Ok(None);
    }
    let (mechanisms, locales) = ("PLAIN AMQPLAIN EXTERNAL".into(), "en_US".into());
    let server_properties = server_properties();
    frames.method(
        0,
        method!(Connection::Start { version_major: 0, version_minor: 9, server_properties, mechanisms, locales }),
    );
    let AMQPMethod::StartOk(start) = next_method(input, outbox, frames).await? else { return Err(out_of_turn()) };
    let broker = client.authenticate(password(&start)?.as_deref()).await?;

    let (channel_max, frame_max) = (limits::AMQP_CHANNELS, limits::AMQP_FRAME_BYTES as u32);
    frames.method(0, method!(Connection::Tune { channel_max, frame_max, heartbeat: HEARTBEAT_SECONDS }));
    let AMQPMethod::TuneOk(tune) = next_method(input, outbox, frames).await? else { return Err(out_of_turn()) };
    let frame_bytes = if tune.frame_max == 0 { frame_max } else { tune.frame_max } as usize;
    if !(LEAST_FRAME_BYTES..=limits::AMQP_FRAME_BYTES).contains(&frame_bytes) {
        return Err(Refusal::hard(
            AMQPHardError::NOTALLOWED,
            format!("frame_max must be from {LEAST_FRAME_BYTES} to {frame_max}"),
        ));
    }
    (frames.frame_bytes, input.most_bytes) = (frame_bytes, limits::AMQP_FRAME_BYTES);

    let AMQPMethod::Open(open) = next_method(input, outbox, frames).await? else { return Err(out_of_turn()) };
    let not_allowed =
        |error: Error| Refusal::hard(AMQPHardError::NOTALLOWED, format!("the virtual host cannot be used: {error}"));
    let namespace = namespace_of(open.virtual_host.as_str()).map_err(not_allowed)?;
    let place = broker.connect(&namespace).map_err(not_allowed)?;
    frames.method(0, method!(Connection::OpenOk {}));
    let heartbeat = (tune.heartbeat > 0).then(|| Duration::from_secs(tune.heartbeat.into()));
    Ok(Some(Agreed { broker, namespace, heartbeat, place }))
}
