//! From batches and query results to bodies.

pub(crate) mod arrow;
mod cells;
pub(crate) mod deliveries;
pub(crate) mod records;
pub(crate) mod rows;
pub(crate) mod stream;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
pub(crate) use esker_types::json::put_json;

fn put_number(out: &mut Vec<u8>, number: u64) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn put_base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    let written = STANDARD.encode_slice(bytes, &mut out[start..]);
    debug_assert!(written.is_ok());
}
