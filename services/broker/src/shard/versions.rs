//! Numbers each key's records, and holds an append to the versions that it expects.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use esker_types::{
    Batch, BatchBuilder, Error, ErrorCode, Offset, Record, Result, StoredRecord, Timestamp, TopicConfig, TopicName,
    limits, partition_for,
};

use super::draft::{Draft, Interruption, Step};
use crate::state::partition_rows::TopicKind;
use crate::state::rows::{TopicHead, TopicRef};
use crate::state::version_rows::{KeySecret, KeyVersion};

/// A conflict does not repeat a longer key.
const SHOWN_KEY_BYTES: usize = limits::KIB;
/// The most that a version and its flag add to a record.
const STAMP_BYTES: usize = 11;

pub(crate) fn no_key_versions(name: &TopicName, what: &str) -> Error {
    Error::invalid(format!("{what} needs a topic created with key_versions, and {name} is not one"))
}

/// Until it is stored, a record's offset is its index in the request.
fn of_record(stored: &StoredRecord<'_>, error: Error) -> Error {
    let number = stored.offset.0 + 1;
    error.at(format_args!("record {number}")).with("record", number)
}

/// Refuses what a topic with these settings never takes, whatever versions its keys have.
pub(crate) fn check_versioned(name: &TopicName, config: &TopicConfig, batch: &Batch) -> Result<()> {
    if !config.has_key_versions() {
        return if batch.is_conditional() { Err(no_key_versions(name, "expected_version")) } else { Ok(()) };
    }
    if batch.len() > limits::VERSIONED_APPEND_RECORDS {
        let limit = limits::VERSIONED_APPEND_RECORDS as u64;
        let message = format!("a request to a topic with key versions may hold {limit} records at most");
        return Err(Error::too_large(message).with("limit_records", limit));
    }
    let keyless = batch.iter().find(|stored| stored.record.expected_version.is_some() && stored.record.key.is_none());
    keyless.map_or(Ok(()), |stored| Err(of_record(&stored, Error::invalid("expected_version needs a key"))))
}

impl TopicHead {
    /// Every record of a key must be counted, and in one place.
    pub(super) fn check_key_versions_kept(&self, name: &TopicName, wanted: &TopicConfig) -> Result<()> {
        let refuse = |why: &str| Err(Error::invalid(format!("{name} {why}; create a new topic instead")));
        match self.kind {
            _ if wanted.has_key_versions() == self.config.has_key_versions() => match self.config.partitions {
                Some(_) if wanted.has_key_versions() && wanted.partitions > self.config.partitions => {
                    refuse("has key versions, and more partitions would part keys from their history")
                }
                _ => Ok(()),
            },
            TopicKind::Plain if self.end_offset == Offset(0) => Ok(()),
            TopicKind::Plain => refuse("has had records, so key_versions cannot change"),
            TopicKind::Parent(_) => refuse("is partitioned, so key_versions cannot change"),
            TopicKind::Partition(_) => refuse("is a partition, so key_versions cannot change"),
        }
    }

    fn check_keys_belong(&self, batch: &Batch) -> Result<()> {
        let TopicKind::Partition(held) = self.kind else { return Ok(()) };
        for stored in batch {
            let home = stored.record.key.map(|key| partition_for(key, held.partitions));
            if let Some(home) = home.filter(|home| *home != held.number) {
                let message = format!("its key's versions are in partition {home}; append there, or to the parent");
                return Err(of_record(&stored, Error::invalid(message).with("partition", u64::from(home))));
            }
        }
        Ok(())
    }
}

/// `current` is what is stored, and `reached` also counts the request's earlier records.
fn conflict(key: &[u8], expected: u64, current: u64, reached: u64) -> Error {
    let mut message = format!("expected_version is {expected}, but the key is at version {current}");
    if reached > current {
        message += &format!(", and at {reached} after the request's earlier records");
    }
    let error = Error::new(ErrorCode::VersionConflict, message)
        .with("expected_version", expected)
        .with("current_version", current);
    match str::from_utf8(key) {
        _ if key.len() > SHOWN_KEY_BYTES => error,
        Ok(text) => error.with("key", text.to_owned()),
        Err(_) => error.with("key_base64", STANDARD.encode(key)),
    }
}

impl Draft<'_> {
    /// Gives the records with their versions in them, and those versions. `new` is the end of a request.
    pub(super) fn count_versions(&mut self, head: &TopicHead, new: &Batch) -> Step<(Batch, Vec<Option<u64>>)> {
        head.check_keys_belong(new)?;
        let mut places = HashMap::new();
        let mut keys = Vec::new();
        for key in new.iter().filter_map(|stored| stored.record.key) {
            places.entry(key).or_insert_with(|| {
                keys.push(key);
                keys.len() - 1
            });
        }
        let (secret, is_first) = self.key_secret(head.topic)?;
        let rows: Vec<_> = keys.iter().map(|key| head.topic.key_version(secret, key)).collect();
        let found = if is_first { vec![None; rows.len()] } else { self.get_all(&rows)? };
        let current: Vec<u64> = found.into_iter().map(|row| row.map_or(0, |row| row.0)).collect();

        let mut reached = current.clone();
        let mut versions = Vec::with_capacity(new.len());
        for stored in new {
            let Some(key) = stored.record.key else {
                versions.push(None);
                continue;
            };
            let place = places[key];
            if let Some(expected) = stored.record.expected_version.filter(|expected| *expected != reached[place]) {
                let error = conflict(key, expected, current[place], reached[place]);
                return Err(Interruption::Refused(of_record(&stored, error)));
            }
            reached[place] += 1;
            versions.push(Some(reached[place]));
        }
        for (row, version) in rows.iter().zip(reached) {
            self.change(row.put(&KeyVersion(version))?);
        }
        Ok((with_versions(new, &versions), versions))
    }

    /// Also says whether it is new, so that no key has a row yet.
    fn key_secret(&mut self, topic: TopicRef) -> Step<(KeySecret, bool)> {
        if let Some(secret) = self.get(&topic.key_secret())? {
            return Ok((secret, false));
        }
        let secret = KeySecret(rand::random());
        self.change(topic.key_secret().put(&secret)?);
        Ok((secret, true))
    }
}

fn with_versions(records: &Batch, versions: &[Option<u64>]) -> Batch {
    let mut builder = BatchBuilder::with_capacity(records.byte_len() + STAMP_BYTES * records.len());
    for (stored, &key_version) in records.iter().zip(versions) {
        builder.push_copy(&Record { key_version, expected_version: None, ..stored.record });
    }
    builder.finish().stamped(Offset(records.end_offset().0 - records.len() as u64), Timestamp::default(), None)
}
