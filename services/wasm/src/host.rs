//! What a module can call. Whatever it does for a record is kept apart, and undone if that record fails.

use std::ops::Range;

use esker_types::function::{COUNTER, State, VALUE};
use esker_types::limits;
use esker_types::units::format_size;
use wasmtime::{Caller, Linker, Memory, ResourceLimiter, Result, bail, ensure, format_err};

use crate::frames::ABSENT;

const MODULE: &str = "esker_v1";
const TABLE_ELEMENTS: usize = 100_000;
/// What each emitted record and each change takes beside its bytes.
const ITEM_BYTES: usize = 32;

type EarlierRow = (Box<[u8]>, Option<Box<[u8]>>);

/// What the present record has led to.
#[derive(Default)]
pub(crate) struct Call {
    pub ticks_left: u32,
    pub emitted: Vec<u8>,
    pub frames: Vec<Range<usize>>,
    pub lines: Vec<String>,
    pub failure: Option<String>,
    undo: Vec<EarlierRow>,
    bytes: usize,
}

impl Call {
    pub fn begin(&mut self, ticks: u32) {
        (self.ticks_left, self.failure, self.bytes) = (ticks, None, 0);
        self.emitted.clear();
        self.frames.clear();
        self.lines.clear();
        self.undo.clear();
    }

    fn charge(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes + ITEM_BYTES;
        let most = limits::CALL_BYTES;
        ensure!(self.bytes <= most, "it emitted and changed over {} for one record", format_size(most as u64));
        Ok(())
    }
}

pub(crate) struct Host {
    pub memory: Option<Memory>,
    pub memory_limit: usize,
    pub config: String,
    /// The job's, for the length of a step.
    pub state: State,
    pub call: Call,
    pub row_key: Vec<u8>,
}

impl Host {
    pub fn undo(&mut self) {
        for (key, value) in self.call.undo.drain(..).rev() {
            self.state.set(&key, value);
        }
    }

    fn name_row(&mut self, kind: u8, key: &[u8]) -> Result<()> {
        ensure!(key.len() <= limits::STATE_KEY_BYTES, "a key of the state may have {} bytes", limits::STATE_KEY_BYTES);
        self.row_key.clear();
        self.row_key.push(kind);
        self.row_key.extend_from_slice(key);
        Ok(())
    }

    fn change_row(&mut self, value: Option<&[u8]>) -> Result<()> {
        let old = self.state.put(&self.row_key, value)?;
        let bytes = self.row_key.len() + old.as_ref().map_or(0, |old| old.len());
        self.call.undo.push((self.row_key[..].into(), old));
        self.call.charge(bytes)
    }
}

impl ResourceLimiter for Host {
    fn memory_growing(&mut self, _: usize, wanted: usize, _: Option<usize>) -> Result<bool> {
        ensure!(
            wanted <= self.memory_limit,
            "it needs more than its memory of {}",
            format_size(self.memory_limit as u64)
        );
        Ok(true)
    }

    fn table_growing(&mut self, _: usize, wanted: usize, _: Option<usize>) -> Result<bool> {
        ensure!(wanted <= TABLE_ELEMENTS, "a table may have {TABLE_ELEMENTS} elements");
        Ok(true)
    }

    fn memories(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        4
    }
}

fn parts<'a>(caller: &'a mut Caller<'_, Host>) -> Result<(&'a mut [u8], &'a mut Host)> {
    let Some(memory) = caller.data().memory else { bail!("it called Esker before its first record") };
    Ok(memory.data_and_store_mut(caller))
}

pub(crate) fn bytes_at(memory: &mut [u8], start: u32, length: u32) -> Result<&mut [u8]> {
    let bytes = memory.get_mut(start as usize..start as usize + length as usize);
    bytes.ok_or_else(|| format_err!("it pointed outside its memory"))
}

/// Copies `bytes` only if they fit, and gives their length in any case.
fn give(memory: &mut [u8], bytes: &[u8], out: u32, room: u32) -> Result<u32> {
    if let Some(out) = bytes_at(memory, out, room)?.get_mut(..bytes.len()) {
        out.copy_from_slice(bytes);
    }
    Ok(bytes.len() as u32)
}

fn line_at(memory: &mut [u8], start: u32, length: u32) -> Result<String> {
    Ok(String::from_utf8_lossy(bytes_at(memory, start, length.min(limits::WASM_LOG_LINE_BYTES as u32))?).into_owned())
}

fn emit(mut caller: Caller<'_, Host>, start: u32, length: u32) -> Result<()> {
    let (memory, Host { call, .. }) = parts(&mut caller)?;
    call.charge(length as usize)?;
    call.frames.push(call.emitted.len()..call.emitted.len() + length as usize);
    call.emitted.extend_from_slice(bytes_at(memory, start, length)?);
    Ok(())
}

fn say(mut caller: Caller<'_, Host>, start: u32, length: u32) -> Result<()> {
    let (memory, host) = parts(&mut caller)?;
    if host.call.lines.len() < limits::WASM_LOG_LINES {
        host.call.lines.push(line_at(memory, start, length)?);
    }
    Ok(())
}

fn fail(mut caller: Caller<'_, Host>, start: u32, length: u32) -> Result<()> {
    let (memory, host) = parts(&mut caller)?;
    host.call.failure = Some(line_at(memory, start, length)?);
    Ok(())
}

fn config(mut caller: Caller<'_, Host>, out: u32, room: u32) -> Result<u32> {
    let (memory, host) = parts(&mut caller)?;
    give(memory, host.config.as_bytes(), out, room)
}

fn get(mut caller: Caller<'_, Host>, key: u32, key_length: u32, out: u32, room: u32) -> Result<u32> {
    let (memory, host) = parts(&mut caller)?;
    host.name_row(VALUE, bytes_at(memory, key, key_length)?)?;
    host.state.get(&host.row_key).map_or(Ok(ABSENT), |value| give(memory, value, out, room))
}

fn put(mut caller: Caller<'_, Host>, key: u32, key_length: u32, value: u32, length: u32) -> Result<()> {
    let (memory, host) = parts(&mut caller)?;
    host.name_row(VALUE, bytes_at(memory, key, key_length)?)?;
    host.change_row(if length == ABSENT { None } else { Some(bytes_at(memory, value, length)?) })
}

fn add(mut caller: Caller<'_, Host>, key: u32, key_length: u32, amount: i64) -> Result<i64> {
    let (memory, host) = parts(&mut caller)?;
    host.name_row(COUNTER, bytes_at(memory, key, key_length)?)?;
    let before = host.state.get(&host.row_key).and_then(|bytes| bytes.try_into().ok()).map_or(0, i64::from_le_bytes);
    let after = before.checked_add(amount).ok_or_else(|| format_err!("a counter has overflowed"))?;
    if amount != 0 {
        host.change_row((after != 0).then_some(&after.to_le_bytes()[..]))?;
    }
    Ok(after)
}

pub(crate) fn link(linker: &mut Linker<Host>) -> Result<()> {
    linker
        .func_wrap(MODULE, "emit", emit)?
        .func_wrap(MODULE, "say", say)?
        .func_wrap(MODULE, "fail", fail)?
        .func_wrap(MODULE, "config", config)?
        .func_wrap(MODULE, "get", get)?
        .func_wrap(MODULE, "put", put)?
        .func_wrap(MODULE, "add", add)?;
    Ok(())
}
