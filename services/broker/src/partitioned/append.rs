//! Divides an append among the partitions. `shard::relay` says why a retry is safe.

use std::collections::{HashMap, HashSet};

use esker_types::{
    Appended, Batch, BatchBuilder, Error, ErrorCode, Offset, Placement, Record, Result, Sequence, TopicName, limits,
    partition_for,
};
use parking_lot::RwLock;

use crate::shard::{
    Admission, PartStored, Recognition, Route, check_versioned, fingerprint, is_unvalidated, no_records,
};
use crate::{Append, Broker, calls};

/// Names that were last seen as parents, so that their records are not first sent to the parent's shard. Only a
/// hint: the parent is asked for every append.
#[derive(Default)]
pub(crate) struct KnownParents(RwLock<HashSet<TopicName>>);

impl KnownParents {
    const MOST: usize = 4096;

    pub(crate) fn contains(&self, name: &TopicName) -> bool {
        self.0.read().contains(name)
    }

    pub(crate) fn insert(&self, name: &TopicName) {
        let mut names = self.0.write();
        if names.len() == Self::MOST {
            names.clear();
        }
        names.insert(name.clone());
    }
}

/// Each record's partition, and the records of each partition.
pub(crate) fn divide(batch: &Batch, route: &Route) -> (Vec<u32>, Vec<Batch>) {
    let (producer, first, rotation) = match &route.recognition {
        Recognition::None => (None, 0, rand::random()),
        Recognition::Token(token) => (None, 0, *token as u32),
        Recognition::Producer(sent) => {
            (Some(sent.name.as_str()), sent.sequence, partition_for(sent.name.as_str().as_bytes(), u32::MAX))
        }
    };
    let (mut chosen, mut parts) = (Vec::with_capacity(batch.len()), Vec::<BatchBuilder>::new());
    for (number, stored) in (first..).zip(batch) {
        let partitions = route.spans.iter().rfind(|span| span.first <= number).map_or(1, |span| span.partitions);
        let partition = match stored.record.key {
            Some(key) => partition_for(key, partitions),
            None => ((number + u64::from(rotation)) % u64::from(partitions)) as u32,
        };
        parts.resize_with(parts.len().max(partition as usize + 1), BatchBuilder::default);
        let sequence = producer.map(|producer| Sequence { producer, number });
        parts[partition as usize].push_copy(&Record { sequence, ..stored.record });
        chosen.push(partition);
    }
    (chosen, parts.into_iter().map(BatchBuilder::finish).collect())
}

/// Partitions store their parts independently, so conditions can hold for a request only if it has one part.
fn check_undivided(batch: &Batch, partitions: u32) -> Result<()> {
    if partitions == 1 || !batch.is_conditional() {
        return Ok(());
    }
    let mut homes = batch.iter().map(|stored| stored.record.key.map(|key| partition_for(key, partitions)));
    let first = homes.next().flatten();
    if homes.all(|home| home == first) {
        return Ok(());
    }
    Err(Error::invalid(
        "a request with expected_version must not span partitions: give each record a key, and send those of one \
         partition together",
    ))
}

pub(crate) fn check_count(batch: &Batch) -> Result<()> {
    let limit = limits::PARTITIONED_APPEND_RECORDS as u64;
    if batch.len() as u64 <= limit {
        return Ok(());
    }
    let message = format!("a request to a partitioned topic may hold {limit} records at most");
    Err(Error::too_large(message).with("limit_records", limit))
}

fn partly_stored(error: &Error) -> Error {
    Error::outcome_unknown(format!("some partitions may have stored their records, and others not: {error}"))
}

/// Every part's answer. An error says that nothing was stored only if that holds for all of them.
fn all_stored(outcomes: Vec<Result<Option<PartStored>>>) -> Result<Vec<Option<PartStored>>> {
    let may_have_stored = outcomes.iter().any(|outcome| match outcome {
        Ok(stored) => stored.is_some(),
        Err(error) => error.code == ErrorCode::OutcomeUnknown,
    });
    outcomes
        .into_iter()
        .collect::<Result<_>>()
        .map_err(|error| if may_have_stored { partly_stored(&error) } else { error })
}

fn answer(chosen: Vec<u32>, stored: &[Option<PartStored>]) -> Appended {
    let mut seen = vec![0; stored.len()];
    let mut key_versions = Vec::new();
    let mut offset_in = |partition: usize| -> Option<Offset> {
        let (part, index) = (stored[partition].as_ref()?, seen[partition]);
        seen[partition] += 1;
        key_versions.extend(part.key_versions.get(index).copied());
        let new = || Some(part.first_new.plus((index - part.duplicates.len()) as u64));
        part.duplicates.get(index).copied().unwrap_or_else(new)
    };
    let results: Vec<_> =
        chosen.into_iter().map(|partition| Placement { partition, offset: offset_in(partition as usize) }).collect();
    let duplicates = stored.iter().flatten().map(|part| part.duplicates.len() as u64).sum();
    Appended { first_offset: None, count: results.len() as u64, duplicates, results, key_versions }
}

/// The answer to an append in a transaction, from those of its partitions. No record has an offset yet.
pub(crate) fn placed(chosen: Vec<u32>, staged: Vec<(u32, Appended)>) -> Appended {
    let duplicates = staged.iter().map(|(_, part)| part.duplicates).sum();
    let mut versions: HashMap<_, _> =
        staged.into_iter().map(|(number, part)| (number, part.key_versions.into_iter())).collect();
    let key_versions = chosen.iter().filter_map(|partition| versions.get_mut(partition)?.next()).collect();
    let results: Vec<_> = chosen.into_iter().map(|partition| Placement { partition, offset: None }).collect();
    Appended { first_offset: None, count: results.len() as u64, duplicates, results, key_versions }
}

impl Broker {
    /// Answers when every part is durable, or with `None` if the name is not a parent's.
    pub(crate) async fn append_to_family(&self, name: &TopicName, append: &Append) -> Result<Option<Appended>> {
        let Some((route, records)) = self.admit(name, append).await? else {
            self.known_parents.0.write().remove(name);
            return Ok(None);
        };
        // The topic may have been created anew since it was first asked.
        route.spans.iter().try_for_each(|span| check_undivided(&append.batch, span.partitions))?;
        let (chosen, parts) = divide(&records, &route);
        let route = &route;
        let store = |(partition, batch): (u32, Batch)| async move {
            if batch.is_empty() {
                return Ok(None);
            }
            let (name, recognition) = (name.partition(partition)?, route.recognition.clone());
            let slot = self.router.slot(&name);
            self.router.call(slot, calls::AppendPart { name, parent: route.parent, batch, recognition }).await.map(Some)
        };
        let stored = all_stored(futures::future::join_all((0..).zip(parts).map(store)).await);
        if let (Err(Error { code: ErrorCode::VersionConflict, .. }), Some(key)) = (&stored, &append.idempotency_key) {
            let (key, fingerprint) = (key.clone(), fingerprint(&append.batch));
            let call = calls::Withdraw { name: name.clone(), id: route.parent, key, fingerprint };
            self.router.call(name, call).await?;
        }
        let stored = stored?;
        if let Recognition::Producer(sent) = &route.recognition {
            let (producer, end) = (sent.name.clone(), sent.sequence + chosen.len() as u64);
            let call = calls::Complete { name: name.clone(), id: route.parent, producer, end };
            self.router.call(name, call).await.map_err(|error| partly_stored(&error))?;
        }
        Ok(Some(answer(chosen, &stored)))
    }

    /// Also gives the records as they are to be stored: with their schema version, if they were validated.
    async fn admit(&self, name: &TopicName, append: &Append) -> Result<Option<(Route, Batch)>> {
        if append.batch.is_empty() {
            return Err(no_records());
        }
        if let Err(refusal) = check_count(&append.batch) {
            return self.parent(name).await?.map_or(Ok(None), |_| Err(refusal));
        }
        if append.batch.is_conditional() || append.batch.len() > limits::VERSIONED_APPEND_RECORDS {
            let Some((head, _)) = self.parent(name).await? else { return Ok(None) };
            check_versioned(name, &head.config, &append.batch)?;
            check_undivided(&append.batch, head.config.partitions.unwrap_or(1))?;
        }
        let mut admission = Admission {
            count: append.batch.len() as u64,
            producer: append.producer.clone(),
            idempotency: append.idempotency_key.clone().map(|key| (key, fingerprint(&append.batch))),
            validated: false,
        };
        // An admission stores no record, and can be asked for again.
        let nothing_stored = |error: Error| match error.code {
            ErrorCode::OutcomeUnknown => Error::unavailable(format!("nothing was stored: {name} does not answer")),
            _ => error,
        };
        let mut records = append.batch.clone();
        loop {
            let call = calls::Admit { name: name.clone(), admission: admission.clone() };
            let admitted = self.router.call(name, call).await;
            if admitted.as_ref().is_err_and(is_unvalidated) {
                records = self.context.validator.validate(&self.router, name, &append.batch).await?;
                admission.validated = true;
                continue;
            }
            if let Some(route) = admitted.map_err(nothing_stored)? {
                return Ok(Some((route, records)));
            }
            let Some((head, _)) = self.parent(name).await.map_err(nothing_stored)? else { return Ok(None) };
            self.settle(name, head).await.map_err(nothing_stored)?;
        }
    }
}
