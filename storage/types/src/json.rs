//! JSON as text: checks that leave it as it is, and writing it in place.

use serde::Serialize;
use serde::de::IgnoredAny;

use crate::{Error, Result, limits};

/// Appends `value` as JSON. Only for values that cannot fail to serialise: text, numbers and wire types.
pub fn put_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    let written = serde_json::to_writer(out, value);
    debug_assert!(written.is_ok());
}

/// Refuses text whose arrays and objects nest deeper than [`limits::JSON_NESTING`].
pub fn check_nesting(text: &[u8]) -> Result<()> {
    // Counting brackets is far quicker than tracking strings, and settles almost every value.
    if memchr::memchr2_iter(b'[', b'{', text).nth(limits::JSON_NESTING).is_none() {
        return Ok(());
    }
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = text.iter();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => drop(bytes.next()),
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > limits::JSON_NESTING {
            return Err(Error::invalid(format!("JSON is nested more than {} levels deep", limits::JSON_NESTING)));
        }
    }
    Ok(())
}

/// Whether `bytes` is exactly one JSON value within the nesting limit.
pub fn is_json(bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok() && check_nesting(bytes).is_ok())
}
