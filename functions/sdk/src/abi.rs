//! The calls between a module and Esker. `docs/formats/functions.md` describes them.

use std::cell::RefCell;
use std::sync::Once;

use crate::{Record, Result};

pub(crate) const ABSENT: u32 = u32::MAX;
pub(crate) const NO_TIME: i64 = i64::MIN;

#[link(wasm_import_module = "esker_v1")]
unsafe extern "C" {
    pub(crate) fn emit(frame: *const u8, length: usize);
    pub(crate) fn say(line: *const u8, length: usize);
    pub(crate) fn config(out: *mut u8, room: usize) -> u32;
    pub(crate) fn get(key: *const u8, key_length: usize, out: *mut u8, room: usize) -> u32;
    pub(crate) fn put(key: *const u8, key_length: usize, value: *const u8, length: usize);
    pub(crate) fn add(key: *const u8, key_length: usize, amount: i64) -> i64;
    fn fail(reason: *const u8, length: usize);
}

thread_local! {
    static INPUT: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn report(reason: &str) {
    // SAFETY: the host reads only these bytes.
    unsafe { fail(reason.as_ptr(), reason.len()) }
}

pub fn buffer(size: usize) -> *mut u8 {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| std::panic::set_hook(Box::new(|panic| report(&panic.to_string()))));
    INPUT.with_borrow_mut(|input| {
        *input = vec![0; size];
        input.as_mut_ptr()
    })
}

pub fn process(length: usize, handler: impl FnOnce(Record<'_>) -> Result) {
    INPUT.with_borrow(|input| match Record::read(&input[..length]).map(handler) {
        Some(Ok(())) => {}
        Some(Err(error)) => report(&error.to_string()),
        None => report("the module cannot read its record"),
    });
}

/// `fetch` gives the length of the bytes, and writes them if they fit.
pub(crate) fn fetched(fetch: impl Fn(*mut u8, usize) -> u32) -> Option<Vec<u8>> {
    let mut bytes = vec![0; 64];
    loop {
        let length = Some(fetch(bytes.as_mut_ptr(), bytes.len())).filter(|length| *length != ABSENT)? as usize;
        let has_fitted = length <= bytes.len();
        bytes.resize(length, 0);
        if has_fitted {
            return Some(bytes);
        }
    }
}
