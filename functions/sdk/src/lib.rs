//! Write a function for Esker, and build it as a `cdylib` for `wasm32-unknown-unknown`.
//!
//! ```ignore
//! use esker_function::{Output, Record, Result};
//!
//! esker_function::function!(shout);
//!
//! fn shout(record: Record<'_>) -> Result {
//!     Output::like(&record).value(&record.text()?.to_uppercase()).emit();
//!     Ok(())
//! }
//! ```
//!
//! What a call emits and changes takes effect exactly once, and not at all if it fails or panics. Statics last only
//! until the module is started anew, which can happen at any time: use them as caches.

#[doc(hidden)]
pub mod abi;
mod output;
mod record;

pub use output::Output;
pub use record::Record;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Names the `fn(Record<'_>) -> Result` that gets each record.
#[macro_export]
macro_rules! function {
    ($handler:path) => {
        #[unsafe(no_mangle)]
        extern "C" fn esker_v1_buffer(size: usize) -> *mut u8 {
            $crate::abi::buffer(size)
        }

        #[unsafe(no_mangle)]
        extern "C" fn esker_v1_process(_: *const u8, length: usize) {
            $crate::abi::process(length, $handler)
        }
    };
}

/// The function's `config`, as JSON.
pub fn config() -> String {
    // SAFETY: the host writes no more than `room` bytes.
    let bytes = abi::fetched(|out, room| unsafe { abi::config(out, room) });
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
}

/// Adds a line to the function's log topic.
pub fn log(line: &str) {
    // SAFETY: here and below, the host reads only the bytes that it is given.
    unsafe { abi::say(line.as_ptr(), line.len()) }
}

pub fn get(key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    let key = key.as_ref();
    abi::fetched(|out, room| unsafe { abi::get(key.as_ptr(), key.len(), out, room) })
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
    let (key, value) = (key.as_ref(), value.as_ref());
    unsafe { abi::put(key.as_ptr(), key.len(), value.as_ptr(), value.len()) }
}

pub fn delete(key: impl AsRef<[u8]>) {
    let key = key.as_ref();
    unsafe { abi::put(key.as_ptr(), key.len(), std::ptr::null(), abi::ABSENT as usize) }
}

/// Adds to a counter, which starts at 0, and gives its new value. Counters are apart from values of the same key.
pub fn add(counter: impl AsRef<[u8]>, amount: i64) -> i64 {
    let key = counter.as_ref();
    unsafe { abi::add(key.as_ptr(), key.len(), amount) }
}
