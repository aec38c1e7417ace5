//! The seam between the workers that run functions, and the engines of SQL and WebAssembly, which they do not link.

mod results;
mod state;

use std::time::Duration;

pub use self::results::{Destination, Results, Tally};
pub use self::state::{COUNTER, META, State, VALUE};
use crate::job::WasmWork;
use crate::{Batch, Offset, Result, TopicId, TopicName};

/// A step ends after about this long, so that a slow function still commits, and can be stopped.
pub const STEP_TIME: Duration = Duration::from_secs(1);

/// One input, or one partition of it, as far as an instance has read it.
#[derive(Clone, Debug)]
pub struct Lane {
    pub topic: TopicName,
    pub id: TopicId,
    pub partition: Option<u32>,
    pub next: Offset,
    pub is_caught_up: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Whole,
    /// The step is full. This record and those after it are for the next.
    Before(Offset),
    /// Likewise, and they need a processor that is opened anew, from the state that this one leaves.
    Outgrown(Offset),
}

/// After an error it is dropped, along with what it has done to the state and the results.
pub trait Processor: Send {
    /// `lanes[lane]` has `records`. One that fails is rejected in `results`, and is no error.
    fn process(
        &mut self,
        lanes: &[Lane],
        lane: usize,
        records: &Batch,
        state: &mut State,
        results: &mut Results,
    ) -> Result<Progress>;

    /// Ends each step. `is_over` says that no more records are to be waited for.
    fn settle(&mut self, _: &[Lane], _is_over: bool, _: &mut State, _: &mut Results) -> Result<()> {
        Ok(())
    }

    /// The first record that it would have to be given again after a restart, if that is one that it has had.
    fn needs_from(&self, _: &Lane) -> Option<Offset> {
        None
    }

    /// Records before this one it has had before a restart, and gets only to rebuild what it held.
    fn new_from(&self, _: &Lane) -> Offset {
        Offset(0)
    }

    /// Whether one instance must get all records.
    fn needs_all_keys(&self) -> bool {
        false
    }
}

pub trait Sandbox: Send + Sync {
    /// Compiles the module and starts it, which may take seconds.
    fn open(&self, module: &[u8], work: &WasmWork, memory: u64, max_attempts: u32) -> Result<Box<dyn Processor>>;
}
