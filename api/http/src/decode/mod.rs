//! From the bodies that producers send to batches. A body is decoded whole or not at all.

pub(crate) mod arrow;
mod arrow_frames;
pub(crate) mod json;
pub(crate) mod ndjson;
pub(crate) mod records;
pub(crate) mod settlement;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use esker_types::{Error, Producer, Result, limits};

/// Work on more bytes than this would hold up the other requests on its thread.
const INLINE_BYTES: usize = 64 * limits::KIB;

/// Runs `work`, whose cost grows with `bytes`, off the async threads if it is big.
pub(crate) async fn by_size<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes <= INLINE_BYTES {
        return work();
    }
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| Err(Error::internal(format!("decoding the request failed: {error}"))))
}

/// The standard alphabet, with or without padding.
pub(crate) fn base64(field: impl std::fmt::Display, text: &str) -> Result<Vec<u8>> {
    let decoded = if text.ends_with('=') { STANDARD.decode(text) } else { STANDARD_NO_PAD.decode(text) };
    decoded.map_err(|error| Error::invalid(format!("{field} is not base64: {error}")))
}

/// A producer given in two separate parts.
pub(crate) fn producer(name: Option<&str>, sequence: Option<u64>) -> Result<Option<Producer>> {
    match (name, sequence) {
        (Some(name), Some(sequence)) => Ok(Some(Producer { name: name.parse()?, sequence })),
        (None, None) => Ok(None),
        _ => Err(Error::invalid("producer and sequence go together: give both or neither")),
    }
}
