//! A transaction's records wait beside their topic, as rows, and get their offsets when it commits. So no reader and
//! no file needs to know of transactions.

use std::ops::Range;

use esker_types::units::format_size;
use esker_types::{Appended, Batch, BatchBuilder, Error, ErrorCode, Offset, Result, Timestamp, TopicName, limits};
use tokio::sync::SemaphorePermit;
use twox_hash::XxHash3_128;

use super::Entrance;
use crate::Append;
use crate::router::Router;
use crate::shard::append::PreparedAppend;
use crate::shard::draft::{Draft, Sequenced, Step};
use crate::shard::parents::partitioned;
use crate::shard::schemas::check_validated;
use crate::shard::versions::{Counting, check_versioned};
use crate::shard::{Shard, fingerprint, is_unvalidated, missing, moving};
use crate::state::layers::View;
use crate::state::partition_rows::TopicKind;
use crate::state::row::Change;
use crate::state::rows::{IdempotentAnswer, TopicHead};
use crate::state::transaction_rows::{OpenPart, Part, Participant, Party, Staged};

/// What a retry has in common with its first try. It counts only within the transaction, or records that are sent
/// again after an abort would be dropped as repeats.
pub(crate) fn request_token(append: &Append) -> Option<u128> {
    let label = match (&append.idempotency_key, &append.producer) {
        (Some(key), _) => format!("key {}", key.as_str()),
        (None, Some(producer)) => format!("{} {}", producer.sequence, producer.name.as_str()),
        (None, None) => return None,
    };
    Some(XxHash3_128::oneshot(label.as_bytes()))
}

fn check_size(name: &TopicName, part: &OpenPart) -> Result<()> {
    let limit = match part {
        _ if part.bytes > limits::TRANSACTION_BYTES as u64 => format_size(limits::TRANSACTION_BYTES as u64),
        _ if part.appends as usize > limits::TRANSACTION_APPENDS => format!("{} appends", limits::TRANSACTION_APPENDS),
        _ if part.holds_keys && part.records > limits::VERSIONED_APPEND_RECORDS as u64 => {
            format!("{} records with key versions", limits::VERSIONED_APPEND_RECORDS)
        }
        _ => return Ok(()),
    };
    Err(Error::too_large(format!("a transaction may hold {limit} for {name}; commit what it has, and begin another")))
}

fn repeated(first: IdempotentAnswer, fingerprint: u64) -> Result<Appended> {
    if first.fingerprint != fingerprint {
        let message = "this transaction has other records under the same idempotency key, or producer and sequence";
        return Err(Error::new(ErrorCode::IdempotencyConflict, message));
    }
    Ok(Appended { count: first.count, duplicates: first.count, key_versions: first.key_versions, ..<_>::default() })
}

/// Each record keeps its producer and sequence.
fn joined(batches: &[Batch]) -> Batch {
    let mut all = BatchBuilder::with_capacity(batches.iter().map(Batch::byte_len).sum());
    batches.iter().flatten().for_each(|stored| all.push_copy(&stored.record));
    all.finish()
}

/// A part as it was seen, with its records as its end needs them.
pub(super) struct Ending<'a> {
    seen: Option<Part>,
    commits: bool,
    appends: Vec<PreparedAppend>,
    /// In their place, for a topic with key versions.
    joined: Option<Batch>,
    _memory: Option<SemaphorePermit<'a>>,
}

fn is_versioned(head: Option<&TopicHead>) -> bool {
    head.is_some_and(|head| head.config.has_key_versions())
}

impl Shard {
    /// Makes every check that an append would, so that the commit need make none.
    pub(crate) async fn stage(
        &self,
        router: &Router,
        name: &TopicName,
        mut append: Append,
        entrance: &Entrance,
    ) -> Result<Sequenced<Appended>> {
        let retry = request_token(&append).map(|token| (token, fingerprint(&append.batch)));
        match self.try_to_stage(name, &append, false, retry, entrance).await {
            Err(error) if is_unvalidated(&error) => {
                append.batch = self.context.validator.validate(router, name, &append.batch).await?;
                self.try_to_stage(name, &append, true, retry, entrance).await
            }
            sequenced => sequenced,
        }
    }

    async fn try_to_stage(
        &self,
        name: &TopicName,
        append: &Append,
        is_validated: bool,
        retry: Option<(u128, u64)>,
        entrance: &Entrance,
    ) -> Result<Sequenced<Appended>> {
        let party = self.party(entrance.transaction(), Participant::Topic(name.clone()));
        let retry = retry.map(|(token, fingerprint)| (party.answer(token), fingerprint));
        let (count, bytes) = (append.batch.len() as u64, append.batch.byte_len() as u64);
        let numbered = |batch: Batch| batch.stamped(Offset(0), Timestamp(0), append.producer.clone());
        self.sequence_append(name, |draft, measured| {
            let (enlistment, found) = draft.enter(&party, entrance)?;
            if let Some((key, fingerprint)) = retry.as_ref().filter(|_| found.is_some())
                && let Some(first) = draft.get(key)?
            {
                return Ok(repeated(first, *fingerprint)?);
            }
            let existing = draft.get(&TopicHead::key(name))?;
            let mut head = existing.clone().map_or_else(|| draft.implied_head(name), Ok)?;
            if let TopicKind::Parent(_) = head.kind {
                return Err(partitioned(name).into());
            }
            if let Some(step) = &append.step {
                draft.take_step(existing.as_ref().ok_or_else(|| missing(name))?, step)?;
            }
            check_validated(&head, is_validated).and(check_versioned(name, &head.config, &append.batch))?;
            head.take_room(name, bytes, measured)?;

            let mut part = draft.or_new_part(found, &party, enlistment, head.topic)?;
            let (row, key_versions) = (party.staged(part.appends), head.config.has_key_versions());
            if key_versions {
                draft.check_home(name, head.topic, !std::mem::replace(&mut part.holds_keys, true))?;
            }
            (part.appends, part.records, part.bytes) = (part.appends + 1, part.records + count, part.bytes + bytes);
            check_size(name, &part)?;
            let key_versions = if key_versions {
                let (stamped, versions) =
                    draft.count_versions(&head, &append.batch, Counting::Holding(party.transaction))?;
                draft.put_staged(&row, Staged::Holding(numbered(stamped)));
                versions
            } else {
                draft.put_staged(&row, Staged::Here(numbered(append.batch.clone())));
                Vec::new()
            };
            draft.change(party.part().put(&Part::Open(part))?);
            if existing.as_ref() != Some(&head) {
                draft.change(TopicHead::key(name).put(&head)?);
            }
            if let Some((key, fingerprint)) = &retry {
                let expires = enlistment.deadline.plus(limits::TRANSACTION_LIFE);
                let (fingerprint, key_versions) = (*fingerprint, key_versions.clone());
                let answer = IdempotentAnswer { first_offset: None, count, fingerprint, expires, key_versions };
                draft.change(Change { expires: Some(expires), ..key.put(&answer)? });
            }
            Ok(Appended { count, key_versions, ..Appended::default() })
        })
        .await
    }

    /// A commit is one write, so the topic shows all of the part's records at once, side by side.
    pub(super) async fn end_staging(
        &self,
        name: &TopicName,
        party: &Party,
        commits: bool,
    ) -> Result<Option<Range<Offset>>> {
        let ending = self.prepare_ending(name, party, commits).await?;
        self.decide(|draft| draft.end_staging(name, party, &ending)).await
    }

    pub(super) async fn prepare_ending(&self, name: &TopicName, party: &Party, commits: bool) -> Result<Ending<'_>> {
        let seen = self.inspect(|memory| memory.get(&party.part())).await?;
        let is_versioned = is_versioned(self.look_up(name).await?.as_ref());
        let (mut batches, mut memory) = (Vec::new(), None);
        if let Some(Part::Open(part)) = &seen
            && (commits || part.holds_keys)
        {
            memory = self.unstaging.acquire_many(part.bytes as u32).await.ok();
            batches = self.staged_batches(party, part.appends).await?;
        }
        Ok(Ending {
            seen,
            commits,
            joined: is_versioned.then(|| joined(&batches)),
            appends: batches.into_iter().filter(|_| !is_versioned).map(PreparedAppend::of_checked).collect(),
            _memory: memory,
        })
    }

    pub(super) async fn staged_batches(&self, party: &Party, count: u32) -> Result<Vec<Batch>> {
        let at_hand = self.inspect(|memory| {
            let value = |number| memory.layers.find(&party.staged(number).bytes, View::Acknowledged).flatten();
            Ok((0..count).map(value).collect::<Option<Vec<_>>>())
        });
        let rows = match at_hand.await? {
            Some(values) => values.iter().map(Staged::decode_in_place).collect::<Result<_>>()?,
            None => self.all_rows(party.all_staged()).await?,
        };
        // The part has grown or ended since it was seen.
        if rows.len() != count as usize {
            return Err(moving());
        }
        self.read_staged(rows).await
    }
}

impl Draft<'_> {
    pub(super) fn end_staging(
        &mut self,
        name: &TopicName,
        party: &Party,
        ending: &Ending<'_>,
    ) -> Step<Option<Range<Offset>>> {
        let (found, head) = (self.get(&party.part())?, self.get(&TopicHead::key(name))?);
        let offsets = match &found {
            Some(Part::Ended(offsets)) => return Ok(offsets.clone()),
            _ if found != ending.seen || is_versioned(head.as_ref()) != ending.joined.is_some() => {
                return Err(moving().into());
            }
            None => None,
            Some(Part::Open(part)) => {
                (0..part.appends).for_each(|number| self.change(party.staged(number).delete()));
                match head.filter(|head| head.topic == part.topic) {
                    Some(head) => self.unstage(name, head, party, part, ending)?,
                    None => None,
                }
            }
        };
        self.close_part(party, offsets.clone()).map(|()| offsets)
    }

    fn unstage(
        &mut self,
        name: &TopicName,
        mut head: TopicHead,
        party: &Party,
        part: &OpenPart,
        Ending { appends, joined, commits, .. }: &Ending<'_>,
    ) -> Step<Option<Range<Offset>>> {
        if part.holds_keys {
            self.note_transaction_ended(name, &head)?;
        }
        let first = head.end_offset;
        match (joined, commits) {
            (Some(records), false) => return self.free_keys(&head, records, party.transaction).map(|()| None),
            (None, false) => return Ok(None),
            (Some(records), true) => {
                let (stamped, _) = self.count_versions(&head, records, Counting::Committing(party.transaction))?;
                PreparedAppend::of_checked(stamped).add_to(self, &mut head, 0);
            }
            (None, true) => {
                for (number, append) in (0..).zip(appends) {
                    self.add_runs_staged_in(&party.staged(number).bytes, |draft| append.add_to(draft, &mut head, 0));
                }
            }
        }
        let offsets = first..head.end_offset;
        self.put_grown(name, head).map(|()| Some(offsets))
    }
}
