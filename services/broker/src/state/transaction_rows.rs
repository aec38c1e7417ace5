//! The rows of transactions. Each key begins with a slot, so that a split can divide them.

use std::ops::Range;

use bytes::Bytes;
use esker_types::transaction::{TransactionId, TransactionInfo};
use esker_types::{Batch, BatchView, Offset, Result, Slot, Timestamp, TopicName};
use serde::{Deserialize, Serialize};

use super::row::{Key, KeyRange, Row};
use super::rows::{IdempotentAnswer, TopicRef};
use super::subscription_rows::Member;

/// These outlast their transaction for a while.
pub(crate) const LASTING: &[u8] = b"X";
/// These two are deleted when it ends, most often before any checkpoint has them.
pub(crate) const UNFINISHED: &[u8] = b"T";
pub(crate) const STAGED: &[u8] = b"Y";

pub(crate) fn rows_in(kind: &[u8], slots: &Range<Slot>) -> Range<Bytes> {
    let first_of = |slot: Slot| Key::<()>::new(&[kind, &slot.0.to_be_bytes()]).bytes;
    first_of(slots.start)..first_of(slots.end)
}

pub(crate) fn slot_in(key: &[u8]) -> Option<Slot> {
    Some(Slot(u16::from_be_bytes(*key.get(1..)?.first_chunk()?)))
}

/// What a transaction changes, on one topic or partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Participant {
    Topic(TopicName),
    Subscription(TopicName, Member),
    Store(TopicName),
}

impl Participant {
    pub(crate) fn topic(&self) -> &TopicName {
        let (Self::Topic(name) | Self::Subscription(name, _) | Self::Store(name)) = self;
        name
    }
}

/// Where the rows of a transaction's coordinator lie, or those of one participant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Party {
    pub slot: Slot,
    pub transaction: TransactionId,
    pub participant: Option<Participant>,
}

impl Party {
    pub(crate) fn coordinator(transaction: TransactionId) -> Self {
        Self { slot: transaction.slot(), transaction, participant: None }
    }

    fn key<R: Row>(&self, kind: &[u8], rest: &[u8]) -> Key<R> {
        // No name holds a space.
        let label = match &self.participant {
            None => String::new(),
            Some(Participant::Topic(name)) => format!("{name}  "),
            Some(Participant::Subscription(name, member)) => format!("{name} {} ", member.label()),
            Some(Participant::Store(name)) => format!("{name} / "),
        };
        Key::new(&[kind, &self.slot.0.to_be_bytes(), &self.transaction.0.to_be_bytes(), label.as_bytes(), rest])
    }

    pub(crate) fn coordinated(&self) -> Key<Coordinated> {
        self.key(LASTING, b"")
    }

    pub(crate) fn part(&self) -> Key<Part> {
        self.key(LASTING, b"")
    }

    pub(crate) fn answer(&self, request: u128) -> Key<IdempotentAnswer> {
        self.key(LASTING, &request.to_be_bytes())
    }

    pub(crate) fn unfinished(&self) -> Key<Unfinished> {
        self.key(UNFINISHED, b"")
    }

    pub(crate) fn staged(&self, number: u32) -> Key<Staged> {
        self.key(STAGED, &number.to_be_bytes())
    }

    pub(crate) fn all_staged(&self) -> KeyRange<Staged> {
        self.key(STAGED, b"").as_prefix()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Coordinated {
    pub info: TransactionInfo,
    /// The subject that began it, on a server with tokens.
    pub owner: Option<String>,
    pub incarnation: u64,
    /// Those that have yet to be told its outcome.
    pub participants: Vec<Participant>,
    /// How many partitions it has found each parent to have, so that a retry divides its records alike.
    pub layouts: Vec<(TopicName, u32)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Part {
    Open(OpenPart),
    /// With where its records went. It turns away a request that was overtaken by the outcome.
    Ended(Option<Range<Offset>>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OpenPart {
    pub topic: TopicRef,
    /// How many [`Staged`] rows it has.
    pub appends: u32,
    pub records: u64,
    pub bytes: u64,
    pub holds_keys: bool,
}

/// When to look whether a party has been forgotten.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unfinished {
    pub due: Timestamp,
    pub party: Party,
}

/// One append of an open transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Staged {
    /// Only in the log. The records are the last bytes of the row, where a commit can point at them.
    Here(Batch),
    /// Only in the checkpoint: where the row that the log had now lies.
    Spilled { path: String, bytes: Range<u64>, checksum: u32 },
    /// As `Here`, on a topic with key versions. Even an abort needs these, to free their keys.
    Holding(Batch),
    /// In place of `Here`, once a later segment has ended the part. Only a restore, which has lost that, meets it.
    Ended,
}

impl Staged {
    const HERE: &[u8] = &[Self::VERSION, 0];
    pub(crate) const ENDED: &[u8] = &[Self::VERSION, 3];

    /// What the row's value becomes once a later segment has deleted it. It decodes no record.
    pub(crate) fn once_ended(value: &[u8]) -> Option<Bytes> {
        value.starts_with(Self::HERE).then_some(Bytes::from_static(Self::ENDED))
    }

    /// As [`Row::decode`], without a copy of the records.
    pub(crate) fn decode_in_place(value: &Bytes) -> Result<Self> {
        match value.strip_prefix(Self::HERE).map(postcard::from_bytes::<BatchView<'_>>) {
            Some(Ok(view)) => Ok(Self::Here(view.within(value))),
            _ => Self::decode(value),
        }
    }
}

/// The offsets that each open transaction is to acknowledge on one subscription, as a portable roaring bitmap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ClaimsRow(pub Vec<(TransactionId, Bytes)>);

impl Row for Coordinated {}
impl Row for Part {}
impl Row for Unfinished {}
impl Row for Staged {}
impl Row for ClaimsRow {}
