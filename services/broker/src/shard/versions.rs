//! Numbers each key's records, and holds an append to the versions that it expects.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use esker_types::transaction::TransactionId;
use esker_types::{
    Batch, BatchBuilder, Error, ErrorCode, Offset, Record, Result, StoredRecord, Timestamp, TopicConfig, TopicName,
    limits, partition_for,
};

use super::draft::{Draft, Interruption, Step};
use crate::state::partition_rows::TopicKind;
use crate::state::row::Key;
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

/// Whose records are counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Counting {
    Appending,
    /// The keys are kept from all others until the transaction ends, so its versions hold.
    Holding(TransactionId),
    Committing(TransactionId),
    /// They have their versions from another cluster.
    Copying,
}

impl Counting {
    /// The version that a key's next record follows.
    fn base(self, row: &KeyVersion) -> Result<u64> {
        let message = "its key is held by an open transaction";
        match (self, row.held) {
            (Self::Holding(own), Some((holder, version))) if holder == own => Ok(version),
            (Self::Holding(_), Some(_)) => {
                Err(Error::new(ErrorCode::TransactionConflict, format!("{message}; abort this one")))
            }
            (Self::Appending | Self::Copying, Some(_)) => {
                Err(Error::unavailable(format!("{message}; nothing was stored")))
            }
            _ => Ok(row.stored),
        }
    }

    fn row_after(self, row: KeyVersion, reached: u64) -> KeyVersion {
        match self {
            Self::Holding(own) => KeyVersion { held: Some((own, reached)), ..row },
            Self::Committing(own) => {
                KeyVersion { stored: reached, held: row.held.filter(|(holder, _)| *holder != own) }
            }
            Self::Appending | Self::Copying => KeyVersion { stored: reached, ..row },
        }
    }
}

/// The rows of the different keys in a batch.
struct KeyRows<'a> {
    places: HashMap<&'a [u8], usize>,
    rows: Vec<(Key<KeyVersion>, KeyVersion)>,
}

impl Draft<'_> {
    /// Gives the records with their versions in them, and those versions. `new` is the end of a request.
    pub(super) fn count_versions(
        &mut self,
        head: &TopicHead,
        new: &Batch,
        counting: Counting,
    ) -> Step<(Batch, Vec<Option<u64>>)> {
        head.check_keys_belong(new)?;
        let KeyRows { places, rows } = self.key_rows(head.topic, new)?;
        let mut reached = vec![None; rows.len()];
        let mut versions = Vec::with_capacity(new.len());
        for stored in new {
            let Some(key) = stored.record.key else {
                versions.push(None);
                continue;
            };
            let place = places[key];
            let current = counting.base(&rows[place].1).map_err(|error| of_record(&stored, error))?;
            let last = reached[place].unwrap_or(current);
            if let Some(expected) = stored.record.expected_version.filter(|expected| *expected != last) {
                return Err(Interruption::Refused(of_record(&stored, conflict(key, expected, current, last))));
            }
            // A copy may skip versions, which have expired or been erased.
            let version =
                stored.record.key_version.filter(|_| counting == Counting::Copying).unwrap_or(last.saturating_add(1));
            if version <= last {
                let message = format!("a key has version {last} here already, so the clusters' histories have parted");
                return Err(Error::new(ErrorCode::VersionConflict, message).into());
            }
            reached[place] = Some(version);
            versions.push(Some(version));
        }
        for ((key, row), version) in rows.into_iter().zip(reached.into_iter().flatten()) {
            self.change(key.put(&counting.row_after(row, version))?);
        }
        Ok((with_versions(new, &versions), versions))
    }

    /// For the records of a transaction that is aborted.
    pub(super) fn free_keys(&mut self, head: &TopicHead, records: &Batch, transaction: TransactionId) -> Step<()> {
        for (key, row) in self.key_rows(head.topic, records)?.rows {
            if row.held.is_some_and(|(holder, _)| holder == transaction) {
                self.change(if row.stored == 0 { key.delete() } else { key.put(&KeyVersion { held: None, ..row })? });
            }
        }
        Ok(())
    }

    fn key_rows<'a>(&mut self, topic: TopicRef, records: &'a Batch) -> Step<KeyRows<'a>> {
        let (secret, is_first) = self.key_secret(topic)?;
        let (mut places, mut keys) = (HashMap::new(), Vec::new());
        for key in records.iter().filter_map(|stored| stored.record.key) {
            places.entry(key).or_insert_with(|| {
                keys.push(topic.key_version(secret, key));
                keys.len() - 1
            });
        }
        let found = if is_first { vec![None; keys.len()] } else { self.get_all(&keys)? };
        Ok(KeyRows { places, rows: keys.into_iter().zip(found.into_iter().map(Option::unwrap_or_default)).collect() })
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
