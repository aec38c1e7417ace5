//! The threads that queries run on.

use std::sync::Arc;

use esker_types::{Error, Result, limits};
use tokio::runtime::{Builder, Handle, Runtime};

/// Planning recurses with large frames. Only the pages that it touches take memory.
const STACK_BYTES: usize = 64 * limits::MIB;

pub(crate) struct Threads {
    pub all: Pool,
    /// Half as many. With every core busy, a thread that an append wakes can wait a whole tick of the scheduler,
    /// however low the others' priority.
    pub under_quota: Pool,
}

impl Threads {
    pub fn start(count: usize) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { all: Pool::start(count)?, under_quota: Pool::start(count.div_ceil(2))? }))
    }
}

/// A runtime that may be dropped from inside another.
pub(crate) struct Pool {
    pub handle: Handle,
    runtime: Option<Runtime>,
}

impl Pool {
    fn start(count: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(count)
            .max_blocking_threads(2 * count)
            .thread_name("esker-sql")
            .thread_stack_size(STACK_BYTES)
            .on_thread_start(|| esker_priority::step_back(10))
            .enable_all()
            .build()
            .map_err(|error| Error::internal(format!("the SQL threads cannot start: {error}")))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
