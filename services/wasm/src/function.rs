//! Gives a module one record after another, and starts it anew after each failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use esker_types::function::{Lane, Processor, Progress, Results, STEP_TIME, State};
use esker_types::job::WasmWork;
use esker_types::units::format_exact_duration;
use esker_types::{Batch, BatchBuilder, Error, HeaderList, Result, StoredRecord, TopicName, limits};
use wasmtime::{InstancePre, Linker, Module, Store, Trap, TypedFunc, UpdateDeadline, bail, format_err};

use crate::frames;
use crate::host::{self, Host, bytes_at};
use crate::ticker::{TICK, Ticker};

struct Running {
    store: Store<Host>,
    buffer: TypedFunc<u32, u32>,
    process: TypedFunc<(u32, u32), ()>,
    /// The start and the size of what `buffer` gave last.
    room: (u32, u32),
}

pub(crate) struct Function {
    recipe: Recipe,
    ticker: Arc<Ticker>,
    max_attempts: u32,
    running: Running,
    frame: Vec<u8>,
    headers: HeaderList,
}

struct Recipe {
    module: InstancePre<Host>,
    config: String,
    timeout: Duration,
    memory: usize,
}

/// Without the backtrace, whose addresses mean nothing to a user.
fn describe(error: &wasmtime::Error) -> String {
    error.downcast_ref::<Trap>().map_or_else(|| error.root_cause().to_string(), Trap::to_string)
}

impl Recipe {
    fn ticks(&self) -> u32 {
        (self.timeout.as_millis() / TICK.as_millis()) as u32
    }

    fn instantiate(&self) -> Result<Running> {
        let (memory_limit, config, timeout) = (self.memory, self.config.clone(), self.timeout);
        let host = Host {
            memory: None,
            memory_limit,
            config,
            state: State::new(0),
            call: <_>::default(),
            row_key: Vec::new(),
        };
        let mut store = Store::new(self.module.module().engine(), host);
        store.limiter(|host| host);
        store.data_mut().call.begin(self.ticks());
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(move |mut store| match &mut store.data_mut().call.ticks_left {
            0 => bail!("it ran for longer than its timeout of {}", format_exact_duration(timeout)),
            left => {
                *left -= 1;
                Ok(UpdateDeadline::Continue(1))
            }
        });
        let instance = self.module.instantiate(&mut store);
        let instance =
            instance.map_err(|error| Error::invalid(format!("the module cannot start: {}", describe(&error))))?;
        let lacks = |name| Error::invalid(format!("the module does not export {name} as the SDK's function! would"));
        let buffer = instance.get_typed_func(&mut store, "esker_v1_buffer").map_err(|_| lacks("esker_v1_buffer"))?;
        let process = instance.get_typed_func(&mut store, "esker_v1_process").map_err(|_| lacks("esker_v1_process"))?;
        store.data_mut().memory = Some(instance.get_memory(&mut store, "memory").ok_or_else(|| lacks("memory"))?);
        Ok(Running { store, buffer, process, room: (0, 0) })
    }
}

impl Running {
    fn call(&mut self, frame: &[u8], ticks: u32) -> wasmtime::Result<()> {
        let length = frame.len() as u32;
        self.store.data_mut().call.begin(ticks);
        if length > self.room.1 {
            let size = length.next_multiple_of(4096);
            self.room = (self.buffer.call(&mut self.store, size)?, size);
        }
        let memory = self.store.data().memory.ok_or_else(|| format_err!("it has no memory"))?;
        bytes_at(memory.data_mut(&mut self.store), self.room.0, length)?.copy_from_slice(frame);
        self.process.call(&mut self.store, (self.room.0, length))
    }
}

impl Function {
    pub fn start(
        module: &Module,
        ticker: Arc<Ticker>,
        work: &WasmWork,
        memory: usize,
        max_attempts: u32,
    ) -> Result<Self> {
        let mut linker = Linker::new(module.engine());
        let module = host::link(&mut linker).and_then(|()| linker.instantiate_pre(module)).map_err(|error| {
            let advice = "a function has no WASI, so build it for wasm32-unknown-unknown";
            Error::invalid(format!("the module needs what Esker does not give: {error:#}; {advice}"))
        })?;
        let recipe = Recipe { module, config: work.config.clone(), timeout: work.timeout, memory };
        let _ticking = ticker.run();
        let running = recipe.instantiate()?;
        Ok(Self { recipe, ticker, max_attempts, running, frame: Vec::new(), headers: HeaderList::default() })
    }

    /// Passes on all that the module has emitted, or nothing.
    fn deliver(&mut self, results: &mut Results) -> Result<()> {
        let call = &self.running.store.data().call;
        if call.frames.len() > 1 {
            for frame in &call.frames {
                let (route, record) = frames::read_output(&call.emitted[frame.clone()], &mut self.headers)?;
                results.destination(route)?;
                if record.size() > limits::RECORD_BYTES {
                    BatchBuilder::default().push(&record)?;
                }
            }
        }
        for frame in &call.frames {
            let (route, record) = frames::read_output(&call.emitted[frame.clone()], &mut self.headers)?;
            let destination = results.destination(route)?;
            results.push(destination, &record)?;
        }
        Ok(())
    }

    fn handle(&mut self, topic: &TopicName, stored: &StoredRecord<'_>, results: &mut Results) -> Result<()> {
        frames::write_input(topic, stored, &mut self.frame);
        for attempt in 1..=self.max_attempts {
            let trap = self.running.call(&self.frame, self.recipe.ticks()).err();
            let failure = self.running.store.data_mut().call.failure.take().or_else(|| trap.as_ref().map(describe));
            let failure = failure.or_else(|| self.deliver(results).err().map(|error| error.message));
            let host = self.running.store.data_mut();
            if failure.is_none() || attempt == self.max_attempts {
                host.call.lines.iter().for_each(|line| results.log(topic, stored, line));
            }
            let Some(failure) = failure else { break };
            host.undo();
            if attempt == self.max_attempts {
                results.reject(topic, stored, failure);
            }
            // A trap may leave its memory in any condition.
            if trap.is_some() {
                let mut fresh = self.recipe.instantiate()?;
                std::mem::swap(&mut fresh.store.data_mut().state, &mut host.state);
                self.running = fresh;
            }
        }
        Ok(())
    }

    fn handle_all(&mut self, topic: &TopicName, records: &Batch, results: &mut Results) -> Result<Progress> {
        let began = Instant::now();
        for stored in records {
            let changed_bytes = self.running.store.data().state.changed_bytes();
            if results.is_full() || changed_bytes > limits::STEP_BYTES || began.elapsed() > STEP_TIME {
                return Ok(Progress::Before(stored.offset));
            }
            self.handle(topic, &stored, results)?;
        }
        Ok(Progress::Whole)
    }
}

impl Processor for Function {
    fn process(
        &mut self,
        lanes: &[Lane],
        lane: usize,
        records: &Batch,
        state: &mut State,
        results: &mut Results,
    ) -> Result<Progress> {
        let _ticking = self.ticker.run();
        std::mem::swap(state, &mut self.running.store.data_mut().state);
        let progress = self.handle_all(&lanes[lane].topic, records, results);
        std::mem::swap(state, &mut self.running.store.data_mut().state);
        progress
    }
}
