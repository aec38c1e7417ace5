//! What one cluster sends another. `docs/formats/links.md` describes it; postcard is positional, so any change to
//! these types, or to the settings in them, needs a new version.

use std::ops::Range;

use bytes::Bytes;
use esker_types::schema::SchemaDefinition;
use esker_types::subscription::{SubscriptionConfig, SubscriptionRef};
use esker_types::{ClusterId, Error, Offset, Result, TopicConfig, TopicId, TopicName, limits};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zstd::bulk::Compressor;

use crate::state::link_rows::Mark;
use crate::state::rows::Restore;

const VERSION: u8 = 1;
const PREFIX_BYTES: usize = 13;
const ZSTD_LEVEL: i32 = 1;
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
    /// The topic is new there, so it wants everything.
    Created,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    pub cluster: ClusterId,
    pub outcomes: Vec<Result<Done>>,
}

pub(super) fn malformed(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("this is not what one Esker cluster sends another: {why}"))
}

/// The version, the lengths of the head, the bodies and the tail, then head and bodies in zstd frames. The tail is a
/// last body that would not shrink, and follows as it is.
pub(super) fn pack(head: &impl Serialize, bodies: &[Bytes]) -> Result<[Bytes; 2]> {
    let failed = |error: &dyn std::error::Error| Error::internal(error.to_string());
    let mut compressor = Compressor::new(ZSTD_LEVEL).map_err(|error| failed(&error))?;
    // Small bodies compress better together. A large one is not worth the copy.
    let (small, mut large) = match bodies {
        [others @ .., last] if last.len() >= OWN_FRAME_BYTES => (others, last.clone()),
        all => (all, Bytes::new()),
    };
    let shrinks = large.is_empty() || shrinks(&large, &mut compressor).map_err(|error| failed(&error))?;
    let tail = if shrinks { Bytes::new() } else { std::mem::take(&mut large) };
    let mut plain = postcard::to_stdvec(head).map_err(|error| failed(&error))?;
    let lengths = [plain.len(), small.iter().map(Bytes::len).sum::<usize>() + large.len(), tail.len()];
    let bound = zstd::zstd_safe::compress_bound;
    let mut packed = Vec::with_capacity(PREFIX_BYTES + bound(lengths[0] + lengths[1]) + 2 * bound(0));
    packed.push(VERSION);
    packed.extend(lengths.into_iter().flat_map(|length| (length as u32).to_le_bytes()));
    small.iter().for_each(|body| plain.extend_from_slice(body));
    for frame in [&plain[..], &large].into_iter().filter(|frame| !frame.is_empty()) {
        let mut end = std::io::Cursor::new(&mut packed);
        end.set_position(end.get_ref().len() as u64);
        compressor.compress_to_buffer(frame, &mut end).map_err(|error| failed(&error))?;
    }
    Ok([packed.into(), tail])
}

pub(super) fn byte_len([frames, tail]: &[Bytes; 2]) -> usize {
    frames.len() + tail.len()
}

/// Searching values that are compressed or encrypted already would take a quarter of the sender's time.
fn shrinks(large: &[u8], compressor: &mut Compressor<'_>) -> std::io::Result<bool> {
    Ok(compressor.compress(&large[large.len() / 2..][..SAMPLE_BYTES])?.len() <= SAMPLE_BYTES - SAMPLE_BYTES / 20)
}

/// Checked, but not yet decompressed.
pub(super) struct Packed {
    head_bytes: usize,
    /// Of head and bodies.
    pub plain_bytes: usize,
    frames: Bytes,
    pub tail: Bytes,
}

impl Packed {
    pub(super) fn of(bytes: Bytes) -> Result<Self> {
        let short = || malformed("it is too short");
        let &[version, ref lengths @ ..] = bytes.first_chunk::<PREFIX_BYTES>().ok_or_else(short)?;
        if version != VERSION {
            return Err(malformed(format_args!("it has format version {version}, and this Esker reads {VERSION}")));
        }
        let [head_bytes, body_bytes, tail_bytes] =
            std::array::from_fn(|at| u32::from_le_bytes(lengths.as_chunks().0[at]) as usize);
        if head_bytes > MANIFEST_BYTES || body_bytes + tail_bytes > limits::REQUEST_BYTES {
            return Err(Error::too_large("the shipment is too large once it is decompressed"));
        }
        let mut frames = bytes.slice(PREFIX_BYTES..);
        let tail = frames.split_off(frames.len().checked_sub(tail_bytes).ok_or_else(short)?);
        Ok(Self { head_bytes, plain_bytes: head_bytes + body_bytes, frames, tail })
    }

    /// Gives the head, and the bodies without the tail.
    pub(super) fn unpack<T: DeserializeOwned>(self) -> Result<(T, Bytes)> {
        let mut plain = Bytes::from(zstd::bulk::decompress(&self.frames, self.plain_bytes).map_err(malformed)?);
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
