//! A shard's steps in an append to a partitioned topic: the parent admits it, each partition stores its part,
//! and the parent notes that it is complete.
//!
//! Admission fixes for good where each record of a producer or an idempotency key goes, so a retry meets the
//! partition that knows it. A partition keeps only a producer's highest sequence. That is enough because the
//! parent admits no request that starts past what is complete, so a part never overtakes one that failed.

use std::time::Duration;

use esker_types::{
    Batch, Error, IdempotencyKey, Offset, Producer, ProducerName, Result, Timestamp, TopicId, TopicName, limits,
};
use serde::{Deserialize, Serialize};

use super::Shard;
use super::append::{PreparedAppend, RECENT_RUNS, key_conflict, sequence_gap};
use super::draft::{Draft, Step};
use super::schemas::check_validated;
use crate::Append;
use crate::state::partition_rows::{RelayedProducer, RoutedRequest, Span, StoredPart, TopicKind};
use crate::state::row::Change;
use crate::state::rows::{IdempotentAnswer, TopicHead, TopicRef};

/// A partition remembers a request this much longer than its parent, whose clock may differ.
const OUTLAST_PARENT: Duration = Duration::from_secs(3600);

/// How a partition knows a part that it has stored before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Recognition {
    None,
    /// By the sequences that the records carry.
    Producer(Producer),
    Token(u128),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Admission {
    pub count: u64,
    pub producer: Option<Producer>,
    /// With the fingerprint of the records.
    pub idempotency: Option<(IdempotencyKey, u64)>,
    /// Whether the records have been checked against the topic's schema.
    pub validated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Route {
    pub parent: TopicId,
    /// By a producer's sequence, or else by a record's index in the request. The first starts at 0.
    pub spans: Vec<Span>,
    pub recognition: Recognition,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct PartStored {
    /// One for each leading record that had been stored before, with its offset if that is still known.
    pub duplicates: Vec<Option<Offset>>,
    /// Where the others start.
    pub first_new: Offset,
    /// On a topic with key versions, one for each record.
    pub key_versions: Vec<Option<u64>>,
}

impl Route {
    fn even(parent: TopicRef, partitions: u32, recognition: Recognition) -> Self {
        Self { parent: parent.id, spans: vec![Span { first: 0, partitions }], recognition }
    }
}

impl Admission {
    fn draft(&self, draft: &mut Draft<'_>, parent: TopicRef, partitions: u32, now: Timestamp) -> Step<Route> {
        let Some((key, fingerprint)) = &self.idempotency else {
            return match &self.producer {
                Some(producer) => self.of_producer(draft, parent, partitions, producer),
                None => Ok(Route::even(parent, partitions, Recognition::None)),
            };
        };
        let first = match draft.get(&parent.routed_request(key))?.filter(|first| first.expires > now) {
            Some(first) if first.fingerprint != *fingerprint => return Err(key_conflict(key).into()),
            Some(first) => first,
            None => {
                let (expires, producer) = (now.plus(limits::IDEMPOTENCY_WINDOW), self.producer.clone());
                let row =
                    RoutedRequest { fingerprint: *fingerprint, expires, partitions, token: rand::random(), producer };
                draft.change(Change { expires: Some(expires), ..parent.routed_request(key).put(&row)? });
                row
            }
        };
        match &first.producer {
            Some(producer) => self.of_producer(draft, parent, partitions, producer),
            None => Ok(Route::even(parent, first.partitions, Recognition::Token(first.token))),
        }
    }

    fn of_producer(&self, draft: &mut Draft<'_>, parent: TopicRef, partitions: u32, sent: &Producer) -> Step<Route> {
        let key = parent.routed_producer(&sent.name);
        let mut row = draft.get(&key)?.unwrap_or_default();
        if sent.sequence > row.complete {
            return Err(sequence_gap(sent, row.complete).into());
        }
        if sent.sequence + self.count > row.admitted {
            if row.spans.last().is_none_or(|span| span.partitions != partitions) {
                row.spans.push(Span { first: row.admitted, partitions });
            }
            row.admitted = sent.sequence + self.count;
            draft.change(key.put(&row)?);
        }
        Ok(Route { parent: parent.id, spans: row.spans, recognition: Recognition::Producer(sent.clone()) })
    }
}

impl RelayedProducer {
    fn offsets_of(&self, stored: &[u64]) -> Vec<Option<Offset>> {
        let mut offsets = vec![None; stored.len()];
        for part in &self.recent {
            if let Ok(first) = stored.binary_search(&part.first_sequence) {
                let places = offsets[first..].iter_mut().zip(0..part.count);
                places.for_each(|(offset, index)| *offset = Some(part.first_offset.plus(index)));
            }
        }
        offsets
    }

    fn advance(&mut self, new: &[u64], first_offset: Offset) {
        let (Some(&first_sequence), Some(last)) = (new.first(), new.last()) else { return };
        if self.recent.len() == RECENT_RUNS {
            self.recent.pop_front();
        }
        self.recent.push_back(StoredPart { first_sequence, first_offset, count: new.len() as u64 });
        self.next_sequence = last + 1;
    }
}

impl Shard {
    /// `None` unless the name is that of a parent whose partitions are ready.
    pub(crate) async fn admit_to_parent(&self, name: &TopicName, admission: &Admission) -> Result<Option<Route>> {
        let usable = |head: Option<TopicHead>| match head {
            Some(TopicHead { topic, kind: TopicKind::Parent(parent), .. }) => {
                parent.is_usable(self.context.incarnation).then_some((topic, parent.ready))
            }
            _ => None,
        };
        if admission.producer.is_none() && admission.idempotency.is_none() {
            let head = self.look_up(name).await?;
            head.iter().try_for_each(|head| check_validated(head, admission.validated))?;
            let parent = usable(head);
            return Ok(parent.map(|(topic, ready)| Route::even(topic, ready, Recognition::None)));
        }
        self.decide(|draft| {
            let head = draft.get(&TopicHead::key(name))?;
            head.iter().try_for_each(|head| admission.check_validated(draft, head))?;
            let parent = usable(head);
            parent.map(|(topic, ready)| admission.draft(draft, topic, ready, self.context.now())).transpose()
        })
        .await
    }

    pub(crate) async fn append_part(
        &self,
        name: &TopicName,
        parent: TopicId,
        batch: &Batch,
        recognition: &Recognition,
    ) -> Result<PartStored> {
        let sequences: Vec<u64> = batch.iter().map_while(|stored| Some(stored.record.sequence?.number)).collect();
        let (prepared, count) =
            (PreparedAppend::new(Append { batch: batch.clone(), ..Append::default() })?, batch.len() as u64);
        let sequenced = self.sequence_append(name, |draft, measured| {
            let now = self.context.now();
            let belongs = |head: &TopicHead| matches!(head.kind, TopicKind::Partition(held) if held.parent == parent);
            let head = draft.get(&TopicHead::key(name))?.filter(belongs);
            let head = head.ok_or_else(|| Error::not_found(format!("topic {name} has been deleted")))?;
            let (topic, first_new, has_versions) = (head.topic, head.end_offset, head.config.has_key_versions());
            let mut stored = PartStored { duplicates: Vec::new(), first_new, key_versions: Vec::new() };
            match recognition {
                Recognition::None => stored.key_versions = prepared.store(draft, name, head, 0, measured)?,
                Recognition::Producer(producer) => {
                    let key = topic.relayed_producer(parent, &producer.name);
                    let mut row = draft.get(&key)?.unwrap_or_default();
                    let (old, new) = sequences.split_at(sequences.partition_point(|&n| n < row.next_sequence));
                    stored.duplicates = row.offsets_of(old);
                    if has_versions {
                        stored.key_versions = old.iter().map(|sequence| row.versions.of(*sequence)).collect();
                    }
                    if !new.is_empty() {
                        stored.key_versions.extend(prepared.store(draft, name, head, old.len() as u64, measured)?);
                        row.advance(new, first_new);
                        row.versions.note(sequences.iter().copied(), &stored.key_versions, old.len());
                        draft.change(key.put(&row)?);
                    }
                }
                Recognition::Token(token) => {
                    let key = topic.relayed_request(*token);
                    if let Some(first) = draft.get(&key)? {
                        stored.duplicates = (0..count).map(|n| Some(first.first_offset?.plus(n))).collect();
                        stored.key_versions = first.key_versions;
                    } else {
                        stored.key_versions = prepared.store(draft, name, head, 0, measured)?;
                        let expires = now.plus(limits::IDEMPOTENCY_WINDOW + OUTLAST_PARENT);
                        let (first_offset, key_versions) = (Some(first_new), stored.key_versions.clone());
                        let row = IdempotentAnswer { first_offset, count, fingerprint: 0, expires, key_versions };
                        draft.change(Change { expires: Some(expires), ..key.put(&row)? });
                    }
                }
            }
            Ok(stored)
        });
        sequenced.await?.durable().await
    }

    /// Frees the idempotency key of a request that was refused whole, unless another has it by now.
    pub(crate) async fn withdraw(
        &self,
        name: &TopicName,
        id: TopicId,
        key: &IdempotencyKey,
        fingerprint: u64,
    ) -> Result<()> {
        self.decide(|draft| {
            let key = draft.parent(name, id)?.0.topic.routed_request(key);
            if draft.get(&key)?.is_some_and(|row| row.fingerprint == fingerprint) {
                draft.change(key.delete());
            }
            Ok(())
        })
        .await
    }

    /// Notes that every record of the producer below `end` is stored.
    pub(crate) async fn complete(
        &self,
        name: &TopicName,
        id: TopicId,
        producer: &ProducerName,
        end: u64,
    ) -> Result<()> {
        self.decide(|draft| {
            let key = draft.parent(name, id)?.0.topic.routed_producer(producer);
            if let Some(mut row) = draft.get(&key)?.filter(|row| row.complete < end) {
                row.complete = end;
                draft.change(key.put(&row)?);
            }
            Ok(())
        })
        .await
    }
}
