//! What is kept of a client, in the broker's notes.

use std::collections::{BTreeMap, VecDeque};
use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use esker_broker::{Audience, Broker, Note, Notes};
use esker_types::{Namespace, Offset, Position, Result, Timestamp, TopicName};
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

/// Long enough for the connection that is replaced to see it.
const OWNER_LIFE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Options {
    pub qos: u8,
    pub no_local: bool,
    pub keeps_retain: bool,
    pub id: Option<NonZeroU32>,
    /// For a filter on a topic that the session was reading already: earlier records are not for it.
    pub since: Timestamp,
}

/// A message's record.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Source {
    pub topic: TopicName,
    /// The topic, or its partition.
    pub holder: TopicName,
    pub offset: Offset,
    /// Tells it from a record of a later topic of that name.
    pub name_hash: u64,
}

/// The note of a retained message. It has no copy, so erasure, retention and rights apply as to the record.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retained {
    pub source: Source,
    pub qos: u8,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Waiting,
    Sent(NonZeroU16),
    /// At QoS 2, once the client has it.
    Released(NonZeroU16),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outgoing {
    pub source: Source,
    pub qos: u8,
    pub retain: bool,
    pub ids: Vec<NonZeroU32>,
    pub stage: Stage,
}

/// A message of QoS 2 that the client has not released.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Received {
    /// Its append's idempotency key, which is stored first.
    pub token: u128,
    pub is_stored: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    pub filters: BTreeMap<String, Options>,
    /// Every record before these has been delivered, or is in `outgoing`.
    pub positions: BTreeMap<TopicName, Position>,
    pub outgoing: VecDeque<Outgoing>,
    pub received: BTreeMap<NonZeroU16, Received>,
    pub last_packet_id: u16,
}

/// Says which connection has a client id now.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub connection: u64,
    pub resumes: bool,
}

pub(crate) fn hash_of(text: &str) -> u64 {
    XxHash3_64::oneshot(text.as_bytes())
}

pub(crate) fn session_note(broker: &Broker, namespace: &Namespace, client_id: &str) -> Result<Note<Session>> {
    broker.notes(namespace, "mqtt-sessions", Audience::Caller).note(client_id)
}

pub(crate) fn owner_note(broker: &Broker, namespace: &Namespace, client_id: &str) -> Result<Note<Owner>> {
    let mut note = broker.notes(namespace, "mqtt-owners", Audience::Caller).note(client_id)?;
    note.life = Some(OWNER_LIFE);
    Ok(note)
}

/// By MQTT's name. Only a client whose append has succeeded writes one.
pub(crate) fn retained_notes(broker: &Broker, namespace: &Namespace) -> Notes {
    broker.notes(namespace, "mqtt-retained", Audience::Anyone)
}

/// Resolves when another connection has taken the client id.
pub(crate) async fn replaced(note: &mut Note<Owner>, own: u64) -> Owner {
    loop {
        match note.watch(Duration::MAX).await {
            Ok(Some(owner)) if owner.connection != own => return *owner,
            Ok(_) => {}
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}
