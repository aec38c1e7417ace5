//! Runs WebAssembly functions. The only crate that links wasmtime.
//!
//! A module gets the calls in `host` and nothing else, so it has no file, socket or clock. `docs/formats/functions.md`
//! describes them, and the `frames` that they pass.

mod frames;
mod function;
mod host;
mod ticker;

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use esker_types::function::{Processor, Sandbox};
use esker_types::job::WasmWork;
use esker_types::{Error, Result};
use parking_lot::Mutex;
use wasmtime::{Config, Engine, Module};

use self::function::Function;
use self::ticker::Ticker;

/// Instances of one function share a compilation, and so does one that starts again.
const COMPILED_MODULES: usize = 8;

type Compilation = Arc<OnceLock<Result<Module>>>;

/// Sets nothing up before the first module.
#[derive(Default)]
pub struct Wasm {
    engine: OnceLock<Result<(Engine, Arc<Ticker>)>>,
    compiled: Mutex<VecDeque<(Vec<u8>, Compilation)>>,
}

fn start_engine() -> Result<(Engine, Arc<Ticker>)> {
    let failed = |error: &dyn std::fmt::Display| Error::internal(format!("WebAssembly cannot start: {error}"));
    let engine = Engine::new(Config::new().epoch_interruption(true)).map_err(|error| failed(&error))?;
    Ticker::start(engine.clone()).map(|ticker| (engine, ticker)).map_err(|error| failed(&error))
}

impl Wasm {
    fn compile(&self, engine: &Engine, bytes: &[u8]) -> Result<Module> {
        let cell = {
            let mut compiled = self.compiled.lock();
            let known = compiled.iter().position(|(known, _)| known == bytes).and_then(|place| compiled.remove(place));
            let (bytes, cell) = known.unwrap_or_else(|| (bytes.to_vec(), Arc::default()));
            compiled.push_front((bytes, cell.clone()));
            compiled.truncate(COMPILED_MODULES);
            cell
        };
        let invalid = |error| Error::invalid(format!("the module is not valid WebAssembly: {error:#}"));
        cell.get_or_init(|| Module::from_binary(engine, bytes).map_err(invalid)).clone()
    }
}

impl Sandbox for Wasm {
    fn open(&self, module: &[u8], work: &WasmWork, memory: u64, max_attempts: u32) -> Result<Box<dyn Processor>> {
        if !module.starts_with(b"\0asm") {
            return Err(Error::invalid("the module is not WebAssembly: give the .wasm file that cargo builds"));
        }
        let (engine, ticker) = self.engine.get_or_init(start_engine).clone()?;
        let module = self.compile(&engine, module)?;
        Ok(Box::new(Function::start(&module, ticker, work, memory as usize, max_attempts)?))
    }
}
