//! Threads for Parquet, compression and functions, so that none delays the runtime that acknowledges writes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use esker_types::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

type Job = Box<dyn FnOnce() + Send>;

/// A fixed number of threads, which end with the last clone.
#[derive(Clone, Debug)]
pub struct CpuPool {
    jobs: mpsc::Sender<Job>,
    /// Bounds the queue. Other work waits in its caller's future, and is freed with it.
    places: Arc<Semaphore>,
}

impl CpuPool {
    pub fn new(threads: usize) -> Self {
        Self::with_stacks(threads, 2 * esker_types::limits::MIB)
    }

    pub fn with_stacks(threads: usize, stack_bytes: usize) -> Self {
        let threads = threads.max(1);
        let (jobs, queue) = mpsc::channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..threads {
            let queue = queue.clone();
            let thread = std::thread::Builder::new().name("esker-cpu".into()).stack_size(stack_bytes);
            if let Err(error) = thread.spawn(move || serve(&queue)) {
                tracing::error!(%error, "a thread for background work could not be started");
            }
        }
        Self { jobs, places: Arc::new(Semaphore::new(2 * threads)) }
    }

    /// Runs `work`, unless the caller has left by the time its turn comes. A panic becomes an error.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let stopped = || Error::internal("no thread is left for background work");
        let place = self.places.clone().acquire_owned().await.map_err(|_| stopped())?;
        let (answer, answered) = oneshot::channel();
        let job = move || {
            if !answer.is_closed() {
                let _ = answer.send(catch_unwind(AssertUnwindSafe(work)));
            }
            drop(place);
        };
        self.jobs.send(Box::new(job)).map_err(|_| stopped())?;
        answered.await.map_err(|_| stopped())?.map_err(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Error::internal(format!("background work panicked: {}", text.unwrap_or("no message")))
        })
    }
}

fn serve(queue: &Mutex<mpsc::Receiver<Job>>) {
    esker_priority::step_back(5);
    loop {
        let Ok(job) = queue.lock().recv() else { return };
        job();
    }
}
