//! Gives records their offsets, and recognises retries.

use esker_types::writer::WriterStep;
use esker_types::{Appended, Batch, Error, ErrorCode, IdempotencyKey, Offset, Producer, Result, TopicName, limits};

use super::Shard;
use super::draft::{Draft, Sequenced, Step};
use super::entry::RunHeader;
use super::parents::partitioned;
use super::schemas::check_validated;
use super::subscriptions::Measured;
use super::versions::{Counting, check_versioned};
use crate::Append;
use crate::state::key_filter::KeyFilter;
use crate::state::partition_rows::TopicKind;
use crate::state::row::Change;
use crate::state::rows::{IdempotentAnswer, ProducerRow, SequenceRun, TopicHead};

/// A reader fetches and checksums a whole run to get at one record of it.
const RUN_BYTES: usize = 512 * limits::KIB;
/// Kafka's clients keep up to five requests in flight; this covers their retries with room to spare.
pub(super) const RECENT_RUNS: usize = 8;

/// An append with the per-byte work done, so that none of it happens under the shard's lock.
pub(crate) struct PreparedAppend {
    pub batch: Batch,
    /// Whether the records have been checked against the topic's schema.
    validated: bool,
    /// The same records.
    pieces: Vec<Piece>,
    count: u64,
    bytes: u64,
    producer: Option<Producer>,
    step: Option<WriterStep>,
    /// With the fingerprint of the records.
    idempotency: Option<(IdempotencyKey, u64)>,
}

impl PreparedAppend {
    pub(crate) fn new(append: Append) -> Result<Self> {
        let Append { batch, producer, idempotency_key, step, .. } = append;
        if batch.is_empty() {
            return Err(no_records());
        }
        if batch.byte_len() > 2 * limits::REQUEST_BYTES {
            return Err(Error::too_large("the records are larger than one request may be"));
        }
        let idempotency = idempotency_key.map(|key| (key, fingerprint(&batch)));
        Ok(Self { producer, idempotency, step, validated: false, ..Self::of_checked(batch) })
    }

    /// For records that have been accepted already: by a transaction, or in another cluster.
    pub(super) fn of_checked(batch: Batch) -> Self {
        let (count, bytes, producer) = (batch.len() as u64, batch.byte_len() as u64, batch.producer().cloned());
        let pieces = in_pieces(batch.clone());
        Self { pieces, batch, count, bytes, producer, idempotency: None, step: None, validated: true }
    }

    /// `stamped` has the same records with their schema version. The fingerprint stays that of the request, so that
    /// a retry is recognised under any later version.
    pub(crate) fn validated_as(self, stamped: Batch) -> Self {
        let bytes = stamped.byte_len() as u64;
        Self { pieces: in_pieces(stamped.clone()), batch: stamped, bytes, validated: true, ..self }
    }

    fn draft(&self, draft: &mut Draft<'_>, name: &TopicName, measured: Option<&Measured>) -> Step<Appended> {
        let now = draft.now();
        let existing = draft.get(&TopicHead::key(name))?;
        // A new topic has a new id, so none of its other rows can exist.
        let is_new = existing.is_none();
        let head = existing.map_or_else(|| draft.implied_head(name), Ok)?;
        if let TopicKind::Parent(_) = head.kind {
            return Err(partitioned(name).into());
        }

        if let Some((key, fingerprint)) = &self.idempotency
            && !is_new
            && let Some(first) = draft.get(&head.topic.idempotent(key))?.filter(|first| first.expires > now)
        {
            return Ok(repeated(key, first, *fingerprint)?);
        }

        if let Some(step) = &self.step {
            // The id of a topic that this would create is random, so no row of it could ever be loaded.
            if is_new {
                return Err(super::missing(name).into());
            }
            draft.take_step(&head, step)?;
        }

        let mut answer = Appended { first_offset: Some(head.end_offset), count: self.count, ..Appended::default() };
        let (topic, end) = (head.topic, head.end_offset);
        let mut row = ProducerRow::default();
        if let Some(producer) = &self.producer {
            row = if is_new { None } else { draft.get(&topic.producer(&producer.name))? }.unwrap_or_default();
            answer.duplicates = row.already_stored(producer)?.min(self.count);
            if answer.duplicates > 0 {
                answer.first_offset = row.offset_of(producer.sequence);
            }
            if head.config.has_key_versions() {
                answer.key_versions = (0..answer.duplicates).map(|n| row.versions.of(producer.sequence + n)).collect();
            }
        }

        if answer.duplicates < self.count {
            check_validated(&head, self.validated)?;
            answer.key_versions.extend(self.store(draft, name, head, answer.duplicates, measured)?);
            if let Some(producer) = &self.producer {
                row.advance(end, self.count - answer.duplicates);
                row.versions.note(producer.sequence.., &answer.key_versions, answer.duplicates as usize);
                draft.change(topic.producer(&producer.name).put(&row)?);
            }
        }
        if let Some((key, fingerprint)) = &self.idempotency {
            let expires = now.plus(limits::IDEMPOTENCY_WINDOW);
            let Appended { first_offset, count, .. } = answer;
            let key_versions = answer.key_versions.clone();
            let row = IdempotentAnswer { first_offset, count, fingerprint: *fingerprint, expires, key_versions };
            draft.change(Change { expires: Some(expires), ..topic.idempotent(key).put(&row)? });
        }
        Ok(answer)
    }

    /// Adds every record but the first `skipped`, and moves the topic's end past them. Gives their versions, if
    /// the topic has any.
    pub(super) fn store(
        &self,
        draft: &mut Draft<'_>,
        name: &TopicName,
        mut head: TopicHead,
        skipped: u64,
        measured: Option<&Measured>,
    ) -> Step<Vec<Option<u64>>> {
        check_versioned(name, &head.config, &self.batch)?;
        head.take_room(name, self.bytes - self.bytes * skipped / self.count, measured)?;
        let versions = if head.config.has_key_versions() {
            draft.check_home(name, head.topic, false)?;
            let new = self.batch.clone().within(Offset(skipped)..Offset::MAX);
            let (stamped, versions) = draft.count_versions(&head, &new, Counting::Appending)?;
            self.add_runs(draft, &mut head, &in_pieces(stamped), skipped);
            versions
        } else {
            self.add_to(draft, &mut head, skipped);
            Vec::new()
        };
        draft.put_grown(name, head).map(|()| versions)
    }

    /// As they are, and without any check. [`Draft::put_grown`] must follow.
    pub(super) fn add_to(&self, draft: &mut Draft<'_>, head: &mut TopicHead, skipped: u64) {
        self.add_runs(draft, head, &self.pieces, skipped);
    }

    fn add_runs(&self, draft: &mut Draft<'_>, head: &mut TopicHead, pieces: &[Piece], skipped: u64) {
        head.enter(draft.incarnation());
        head.last_publish_time = head.last_publish_time.max(draft.now());
        for whole @ Piece { records, .. } in pieces.iter().filter(|piece| piece.records.end_offset().0 > skipped) {
            // Until it is stamped, a record's offset is its index in the request.
            let Piece { records: piece, checksum, keys } = if records.end_offset().0 - (records.len() as u64) < skipped
            {
                Piece::of(records.clone().within(Offset(skipped)..Offset::MAX))
            } else {
                whole.clone()
            };
            let index = piece.end_offset().0 - piece.len() as u64;
            let offsets = head.end_offset..head.end_offset.plus(piece.len() as u64);
            head.end_offset = offsets.end;
            let run = RunHeader {
                topic: head.topic.id,
                offsets,
                publish_time: head.last_publish_time,
                producer: self.producer.clone().map(|first| Producer { sequence: first.sequence + index, ..first }),
                bytes: piece.byte_len() as u32,
                checksum,
                keys,
                staged_at: None,
            };
            draft.add_run(run, piece.body().clone());
        }
    }
}

impl Draft<'_> {
    pub(super) fn put_grown(&mut self, name: &TopicName, mut head: TopicHead) -> Step<()> {
        self.expect_expiry(name, &mut head, self.now())?;
        self.change(TopicHead::key(name).put(&head)?);
        Ok(())
    }
}

/// Records that become one run.
#[derive(Clone)]
struct Piece {
    records: Batch,
    checksum: u32,
    keys: KeyFilter,
}

impl Piece {
    fn of(records: Batch) -> Self {
        Self { checksum: crc32fast::hash(records.body()), keys: KeyFilter::of(&records), records }
    }
}

fn in_pieces(batch: Batch) -> Vec<Piece> {
    batch.chunks(usize::MAX, RUN_BYTES).map(Piece::of).collect()
}

/// Tells a retry from another request with the same idempotency key.
pub(crate) fn fingerprint(batch: &Batch) -> u64 {
    twox_hash::XxHash3_64::oneshot(batch.body())
}

pub(crate) fn no_records() -> Error {
    Error::invalid("the request holds no records")
}

pub(super) fn key_conflict(key: &IdempotencyKey) -> Error {
    let message = format!("idempotency key {:?} was used for other records; give each request its own", key.as_str());
    Error::new(ErrorCode::IdempotencyConflict, message)
}

pub(super) fn sequence_gap(producer: &Producer, expected: u64) -> Error {
    let (name, sent) = (producer.name.as_str(), producer.sequence);
    let message = format!("producer {name:?} sent sequence {sent}, but {expected} is the next expected");
    Error::new(ErrorCode::SequenceGap, message).with("expected_sequence", expected)
}

fn repeated(key: &IdempotencyKey, first: IdempotentAnswer, fingerprint: u64) -> Result<Appended> {
    if first.fingerprint != fingerprint {
        return Err(key_conflict(key));
    }
    let IdempotentAnswer { first_offset, count, key_versions, .. } = first;
    Ok(Appended { first_offset, count, duplicates: count, results: Vec::new(), key_versions })
}

impl ProducerRow {
    /// How many records from `producer.sequence` on are stored already.
    fn already_stored(&self, producer: &Producer) -> Result<u64> {
        self.next_sequence.checked_sub(producer.sequence).ok_or_else(|| sequence_gap(producer, self.next_sequence))
    }

    fn offset_of(&self, sequence: u64) -> Option<Offset> {
        let run = self.recent.iter().rfind(|run| run.first_sequence <= sequence)?;
        Some(run.first_offset.plus(sequence - run.first_sequence))
    }

    fn advance(&mut self, first_offset: Offset, count: u64) {
        if self.offset_of(self.next_sequence) != Some(first_offset) {
            if self.recent.len() == RECENT_RUNS {
                self.recent.pop_front();
            }
            self.recent.push_back(SequenceRun { first_sequence: self.next_sequence, first_offset });
        }
        self.next_sequence += count;
    }
}

impl Shard {
    pub(crate) async fn append(&self, name: &TopicName, append: &PreparedAppend) -> Result<Sequenced<Appended>> {
        self.sequence_append(name, |draft, measured| append.draft(draft, name, measured)).await
    }
}
