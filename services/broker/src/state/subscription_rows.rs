//! The rows of subscriptions. Their state lies with each topic that they cover, in that topic's own rows.

use std::ops::Range;

use bytes::Bytes;
use esker_subscription::{Chunk, DeadLetter, HandoutRow, Page, PageKey, Progress};
use esker_types::subscription::{Scope, SubscriptionConfig, SubscriptionName, SubscriptionRef};
use esker_types::{Namespace, Position, Result, Slot, Timestamp, TopicName};
use serde::{Deserialize, Serialize};

use super::link_rows::Relayed;
use super::partition_rows::Revision;
use super::row::{Key, KeyRange, Row};
use super::rows::TopicRef;
use super::transaction_rows::ClaimsRow;

const REDRIVE_PREFIX: &str = "redrive-";

/// Which of a topic's subscriptions. The topic and its namespace can each have one of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Member {
    pub name: SubscriptionName,
    pub of_namespace: bool,
}

impl Member {
    pub(crate) fn of(subscription: &SubscriptionRef) -> Self {
        Self { name: subscription.name.clone(), of_namespace: matches!(subscription.scope, Scope::Namespace(_)) }
    }

    /// On a dead-letter topic, it keeps how far `of` has been redriven.
    pub(crate) fn redrive_reader(of: &SubscriptionRef) -> Result<Self> {
        let hash = twox_hash::XxHash64::oneshot(0, format!("{}/{}", of.scope, of.name).as_bytes());
        Ok(Self { name: format!("{REDRIVE_PREFIX}{hash:016x}").parse()?, of_namespace: false })
    }

    pub(crate) fn is_redrive_reader(&self) -> bool {
        let hash = self.name.as_str().strip_prefix(REDRIVE_PREFIX);
        hash.is_some_and(|hash| hash.len() == 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
    }

    /// Unique within a topic.
    pub(crate) fn label(&self) -> String {
        format!("{}{}", if self.of_namespace { "@" } else { "" }, self.name)
    }

    /// As users name it on `topic`.
    pub(crate) fn on(&self, topic: &TopicName) -> SubscriptionRef {
        let scope = if self.of_namespace { Scope::Namespace(topic.namespace()) } else { Scope::Topic(topic.clone()) };
        SubscriptionRef { scope, name: self.name.clone() }
    }
}

/// A subscription's settings. One over several topics has this at its home, a parent or a namespace, and a copy
/// with each topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub subscription: SubscriptionRef,
    /// Random, and of this row alone.
    pub id: u64,
    /// In a copy, the id at the home.
    pub home: Option<u64>,
    pub created: Timestamp,
    pub revision: Revision,
    pub config: SubscriptionConfig,
    pub from: Position,
    /// At a home, while the copies are being deleted.
    pub deleting: bool,
}

impl Row for Definition {}

impl Definition {
    pub(crate) fn in_namespace(namespace: &Namespace, name: &str) -> Key<Self> {
        Key::new(&[b"m", namespace.as_str().as_bytes(), b"/", name.as_bytes()])
    }

    pub(crate) fn of_all_namespaces() -> KeyRange<Self> {
        Key::new(&[b"m"]).as_prefix()
    }

    /// The slot of a subscription's home, in the first pool.
    pub(crate) fn slot_of(subscription: &SubscriptionRef) -> Slot {
        match &subscription.scope {
            Scope::Topic(topic) => topic.slot(),
            Scope::Namespace(namespace) => namespace.topic(subscription.name.as_str()).map_or(Slot(0), |it| it.slot()),
        }
    }
}

/// Every change to a subscription's state rewrites it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// Rises with each seek, which leaves the earlier [`Details`] to be swept.
    pub generation: u32,
    /// Rises with each write. A write that does not find its predecessor's knows that memory is ahead of the log.
    pub serial: u64,
    pub progress: Progress,
}

impl Row for Standing {}
impl Row for Chunk {}
impl Row for HandoutRow {}
impl Row for Page {}

/// Dead letters on their way. Written before the append, so that a repeat after a crash is recognised.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Burial {
    pub token: u64,
    pub letters: Vec<DeadLetter>,
}

impl Row for Burial {}

impl TopicRef {
    pub(crate) fn definition(self, label: &str) -> Key<Definition> {
        self.key(b"S", label.as_bytes())
    }

    pub(crate) fn standing(self, id: u64) -> Key<Standing> {
        self.key(b"C", &id.to_be_bytes())
    }
}

/// Where one generation of a subscription's state lies.
#[derive(Clone, Copy)]
pub(crate) struct Details {
    pub topic: TopicRef,
    pub id: u64,
    pub generation: u32,
}

impl Details {
    fn key<R: Row>(self, kind: &[u8], rest: &[u8]) -> Key<R> {
        self.topic.key(b"D", &[&self.id.to_be_bytes()[..], &self.generation.to_be_bytes(), kind, rest].concat())
    }

    pub(crate) fn earlier_generations(self) -> Range<Bytes> {
        Self { generation: 0, ..self }.key::<()>(b"", b"").bytes..self.key::<()>(b"", b"").bytes
    }

    pub(crate) fn chunk(self, number: u64) -> Key<Chunk> {
        self.key(b"c", &number.to_be_bytes())
    }

    pub(crate) fn chunks_from(self, number: u64) -> KeyRange<Chunk> {
        let mut all = self.key(b"c", b"").as_prefix();
        all.bytes.start = self.chunk(number).bytes;
        all
    }

    pub(crate) fn handout(self, slot: u32) -> Key<HandoutRow> {
        self.key(b"h", &slot.to_be_bytes())
    }

    pub(crate) fn handouts(self) -> KeyRange<HandoutRow> {
        self.key(b"h", b"").as_prefix()
    }

    pub(crate) fn page(self, key: PageKey) -> Key<Page> {
        self.key(b"p", &[key.due.0.to_be_bytes(), key.serial.to_be_bytes()].concat())
    }

    pub(crate) fn pages_after(self, after: Option<PageKey>) -> KeyRange<Page> {
        self.key(b"p", b"").as_prefix().after(&self.page(after.unwrap_or_default()))
    }

    pub(crate) fn burial(self) -> Key<Burial> {
        self.key(b"b", b"")
    }

    pub(crate) fn claims(self) -> Key<ClaimsRow> {
        self.key(b"t", b"")
    }

    pub(crate) fn relayed(self, link: &str) -> Key<Relayed> {
        self.key(b"r", link.as_bytes())
    }
}
