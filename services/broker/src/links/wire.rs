//! What one cluster sends another. `docs/formats/links.md` describes it; postcard is positional, so any change to
//! these types, or to the settings in them, needs a new version.

use std::ops::Range;

use bytes::Bytes;
use esker_types::schema::SchemaDefinition;
use esker_types::subscription::{SubscriptionConfig, SubscriptionRef};
use esker_types::{ClusterId, Error, Offset, Result, TopicConfig, TopicId, TopicName, limits};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::state::link_rows::Mark;
use crate::state::rows::Restore;

const VERSION: u8 = 1;
const PREFIX_BYTES: usize = 9;
const ZSTD_LEVEL: i32 = 1;
/// It looks for hardly any repeats, and so runs at the speed of a copy.
const STORING_LEVEL: i32 = -10_000;
const SAMPLE_BYTES: usize = 16 * limits::KIB;
const OWN_FRAME_BYTES: usize = 256 * limits::KIB;
/// Parsed, it takes many times its size.
pub(super) const MANIFEST_BYTES: usize = 2 * limits::MIB;
pub(super) const ITEMS: usize = 1024;

/// Consecutive offsets of a topic. Its body has those of their records that began in the sending cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stretch {
    pub log: TopicId,
    pub restores: Vec<Restore>,
    /// Earlier records have expired.
    pub start: Offset,
    pub offsets: Range<Offset>,
    /// The one before it has not been answered, and may arrive later.
    pub follows_another: bool,
    pub has_key_versions: bool,
    /// The sender is not where the topic began.
    pub is_from_copy: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Errand {
    /// For a partition, the settings are its parent's.
    Create {
        config: TopicConfig,
        is_copy: bool,
    },
    Schema(SchemaDefinition),
    Records(Stretch),
    Home {
        cluster: String,
        epoch: u64,
        is_forced: bool,
    },
    Position {
        of: SubscriptionRef,
        config: SubscriptionConfig,
        marks: Vec<Mark>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    pub topic: TopicName,
    pub errand: Errand,
    pub body_bytes: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub from: String,
    pub to: String,
    pub items: Vec<Item>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Done {
    Nothing,
    Schema(u32),
    /// The offset that is wanted next.
    Records(Offset),
    Position {
        marks: Vec<Mark>,
        has_more: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub cluster: ClusterId,
    pub outcomes: Vec<Result<Done>>,
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("this is not what one Esker cluster sends another: {why}"))
}

/// The version, the lengths of the head and of the bodies, then both in zstd frames.
pub(super) fn pack(head: &impl Serialize, bodies: &[Bytes]) -> Result<Bytes> {
    let failed = |error: &dyn std::error::Error| Error::internal(error.to_string());
    let mut plain = postcard::to_stdvec(head).map_err(|error| failed(&error))?;
    let lengths = [plain.len(), bodies.iter().map(Bytes::len).sum()];
    let bound = zstd::zstd_safe::compress_bound;
    let mut packed = Vec::with_capacity(PREFIX_BYTES + bound(lengths[0] + lengths[1]) + 2 * bound(0));
    packed.push(VERSION);
    packed.extend(lengths.into_iter().flat_map(|length| (length as u32).to_le_bytes()));
    // Small bodies compress better together. A large one is not worth the copy.
    let (small, large) = match bodies {
        [others @ .., last] if last.len() >= OWN_FRAME_BYTES => (others, &last[..]),
        all => (all, &[][..]),
    };
    small.iter().for_each(|body| plain.extend_from_slice(body));
    let mut compressor = zstd::bulk::Compressor::new(ZSTD_LEVEL).map_err(|error| failed(&error))?;
    for frame in [&plain[..], large].into_iter().filter(|frame| !frame.is_empty()) {
        let level = level_for(frame, &mut compressor).map_err(|error| failed(&error))?;
        compressor.set_compression_level(level).map_err(|error| failed(&error))?;
        let mut end = std::io::Cursor::new(&mut packed);
        end.set_position(end.get_ref().len() as u64);
        compressor.compress_to_buffer(frame, &mut end).map_err(|error| failed(&error))?;
    }
    Ok(packed.into())
}

/// Searching values that are compressed or encrypted already would take a quarter of the sender's time.
fn level_for(frame: &[u8], compressor: &mut zstd::bulk::Compressor<'_>) -> std::io::Result<i32> {
    if frame.len() < OWN_FRAME_BYTES {
        return Ok(ZSTD_LEVEL);
    }
    compressor.set_compression_level(ZSTD_LEVEL)?;
    let sample = compressor.compress(&frame[frame.len() / 2..][..SAMPLE_BYTES])?;
    Ok(if sample.len() > SAMPLE_BYTES - SAMPLE_BYTES / 20 { STORING_LEVEL } else { ZSTD_LEVEL })
}

/// Checked, but not yet decompressed.
pub(super) struct Packed {
    head_bytes: usize,
    pub plain_bytes: usize,
    frame: Bytes,
}

impl Packed {
    pub(super) fn of(bytes: Bytes) -> Result<Self> {
        let &[version, h0, h1, h2, h3, b0, b1, b2, b3] =
            bytes.first_chunk().ok_or_else(|| malformed("it is too short"))?;
        if version != VERSION {
            return Err(malformed(format_args!("it has format version {version}, and this Esker reads {VERSION}")));
        }
        let [head_bytes, body_bytes] = [[h0, h1, h2, h3], [b0, b1, b2, b3]].map(|it| u32::from_le_bytes(it) as usize);
        if head_bytes > MANIFEST_BYTES || body_bytes > limits::REQUEST_BYTES {
            return Err(Error::too_large("the shipment is too large once it is decompressed"));
        }
        Ok(Self { head_bytes, plain_bytes: head_bytes + body_bytes, frame: bytes.slice(PREFIX_BYTES..) })
    }

    pub(super) fn unpack<T: DeserializeOwned>(self) -> Result<(T, Bytes)> {
        let mut plain = Bytes::from(zstd::bulk::decompress(&self.frame, self.plain_bytes).map_err(malformed)?);
        if plain.len() != self.plain_bytes {
            return Err(malformed("it is shorter than it says"));
        }
        Ok((postcard::from_bytes(&plain.split_to(self.head_bytes)).map_err(malformed)?, plain))
    }
}

/// Keeps work on many bytes off the runtime that acknowledges writes.
pub(super) async fn by_size<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes <= 32 * limits::KIB {
        return work();
    }
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::internal(error.to_string()))?
}
