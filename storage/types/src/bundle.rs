//! The start of a record's protocol envelope, which is the same for every protocol: how the record travels with its
//! neighbours.

use twox_hash::XxHash3_64;

use crate::Record;

const CONTINUES: u8 = 1;
const HAS_ROUTE: u8 = 2;
const ROUTED_ANYWHERE: u8 = 4;
const IS_PART: u8 = 8;

/// What decides which consumer of a key-shared subscription gets a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    OwnKey,
    /// Only a hash, so that no record holds another's key.
    Hash(u64),
    Anywhere,
}

impl Route {
    /// Its top 16 bits are the key's place in Pulsar's ranges, which a consumer may ask for by number.
    pub fn hash_of(key: &[u8]) -> u64 {
        let place = murmur3::murmur3_32(&mut &*key, 0).unwrap_or_default() as u16;
        u64::from(place) << 48 | XxHash3_64::oneshot(key) >> 16
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bundling {
    /// The next record must go to the same consumer, at the same time.
    pub continues: bool,
    /// Its value goes on in the next record, so compaction keeps both or neither.
    pub is_part: bool,
    pub route: Route,
}

impl Bundling {
    /// What follows is the protocol's own.
    pub fn encode(self, protocol: u8, out: &mut Vec<u8>) {
        let flags = (u8::from(self.continues) * CONTINUES) | (u8::from(self.is_part) * IS_PART);
        match self.route {
            Route::OwnKey => out.extend([protocol, flags]),
            Route::Anywhere => out.extend([protocol, flags | ROUTED_ANYWHERE]),
            Route::Hash(hash) => out.extend([protocol, flags | HAS_ROUTE].into_iter().chain(hash.to_le_bytes())),
        }
    }

    /// Also gives the protocol, and its own bytes.
    pub fn decode(envelope: &[u8]) -> Option<(Self, u8, &[u8])> {
        let (&[protocol, flags], rest) = envelope.split_first_chunk()?;
        let (route, rest) = match (flags & HAS_ROUTE, flags & ROUTED_ANYWHERE) {
            (0, 0) => (Route::OwnKey, rest),
            (0, _) => (Route::Anywhere, rest),
            _ => rest.split_first_chunk().map(|(hash, rest)| (Route::Hash(u64::from_le_bytes(*hash)), rest))?,
        };
        Some((Self { continues: flags & CONTINUES != 0, is_part: flags & IS_PART != 0, route }, protocol, rest))
    }

    pub fn of(record: &Record<'_>) -> Self {
        record.protocol.and_then(Self::decode).map(|(bundling, ..)| bundling).unwrap_or_default()
    }

    /// `None` if it may go to anyone.
    pub fn route_hash(self, key: Option<&[u8]>) -> Option<u64> {
        match self.route {
            Route::OwnKey => key.map(Route::hash_of),
            Route::Hash(hash) => Some(hash),
            Route::Anywhere => None,
        }
    }
}
