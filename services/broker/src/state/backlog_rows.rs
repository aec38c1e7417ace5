//! What lets a shard watch over subscriptions that are not loaded.

use std::ops::Range;

use bytes::Bytes;
use esker_types::{Offset, Slot, TopicName};
use serde::{Deserialize, Serialize};

use super::row::{Key, KeyRange, Row};
use super::rows::TopicRef;
use super::subscription_rows::Member;

/// The part of a topic's head that serves its TTL, backlog quota and retention of acknowledged records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BacklogWatch {
    /// A subscription has changed since the last look at them ended, perhaps unseen by one that is under way.
    pub stirred: bool,
    /// The subscriptions of its parent and its namespace that are older than the topic have their copies here.
    pub enrolled: bool,
    /// Rises when the settings change, or a backlog grows other than by an append. Either voids `room`.
    pub upsets: u64,
    /// Counted only under a quota that holds producers.
    pub appended_bytes: u64,
    pub room: Room,
}

/// No backlog has reached the quota while the topic's end and its `appended_bytes` are below these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Room {
    pub end: Offset,
    pub appended_bytes: u64,
}

/// An entry in the shard's directory of subscriptions, whose other rows are scattered among those of their topics.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub name: TopicName,
    pub topic: TopicRef,
    pub member: Member,
    pub id: u64,
}

impl Row for Listed {}

impl Listed {
    fn key_of(topic: TopicRef, rest: &[u8]) -> Key<Self> {
        Key::new(&[b"n", &topic.slot.0.to_be_bytes(), &topic.id.0.to_be_bytes(), rest])
    }

    pub(crate) fn key(topic: TopicRef, id: u64) -> Key<Self> {
        Self::key_of(topic, &id.to_be_bytes())
    }

    pub(crate) fn of_topic(topic: TopicRef) -> KeyRange<Self> {
        Self::key_of(topic, b"").as_prefix()
    }

    pub(crate) fn in_slots(slots: &Range<Slot>) -> Range<Bytes> {
        let first_of = |slot: Slot| Key::<Self>::new(&[b"n", &slot.0.to_be_bytes()]).bytes;
        first_of(slots.start)..first_of(slots.end)
    }

    /// `None` for the key of any other row.
    pub(crate) fn slot_in(key: &[u8]) -> Option<Slot> {
        Some(Slot(u16::from_be_bytes(*key.strip_prefix(b"n")?.first_chunk()?)))
    }
}
