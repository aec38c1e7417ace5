//! The rows of a topic with key versions.

use std::collections::VecDeque;

use esker_types::transaction::TransactionId;
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher24;

use super::row::{Key, Row};
use super::rows::TopicRef;

/// Names a topic's version rows, so that they hold no key and no producer can make two keys share one. It is written
/// with the first of them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeySecret(pub [u8; 16]);

impl Row for KeySecret {}

impl KeySecret {
    pub(super) fn hash(&self, key: &[u8]) -> [u8; 16] {
        SipHasher24::new_with_key(&self.0).hash(key).as_bytes()
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct KeyVersion {
    /// How many records the key has had.
    pub stored: u64,
    /// An open transaction that has records of it, and the version of its last.
    pub held: Option<(TransactionId, u64)>,
}

impl Row for KeyVersion {}

impl TopicRef {
    pub(crate) fn key_secret(self) -> Key<KeySecret> {
        self.key(b"k", b"")
    }

    pub(crate) fn key_version(self, secret: KeySecret, key: &[u8]) -> Key<KeyVersion> {
        self.key(b"k", &secret.hash(key))
    }
}

/// The versions of a producer's latest records, by rising sequence, so that a retry can be told them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RecentVersions(VecDeque<(u64, u64)>);

impl RecentVersions {
    /// The last request's are all kept. This many cover small requests that were in flight together.
    const AT_LEAST: usize = 32;

    pub(crate) fn of(&self, sequence: u64) -> Option<u64> {
        let index = self.0.binary_search_by_key(&sequence, |(sequence, _)| *sequence).ok()?;
        Some(self.0[index].1)
    }

    /// `versions` are those of a whole request, of which the first `duplicates` are known.
    pub(crate) fn note(&mut self, sequences: impl Iterator<Item = u64>, versions: &[Option<u64>], duplicates: usize) {
        let new = sequences.zip(versions).skip(duplicates);
        self.0.extend(new.filter_map(|(sequence, version)| Some((sequence, (*version)?))));
        self.0.drain(..self.0.len().saturating_sub(versions.len().max(Self::AT_LEAST)));
    }
}
