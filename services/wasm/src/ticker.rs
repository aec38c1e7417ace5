//! The clock of time limits. A module counts only the ticks that find it running, so one that waits for a core on a
//! busy machine does not use up its time.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use wasmtime::Engine;

pub(crate) const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Ticker {
    users: Mutex<usize>,
    wakeup: Condvar,
}

/// It ticks while one of these exists.
pub(crate) struct Ticking(Arc<Ticker>);

impl Ticker {
    pub fn start(engine: Engine) -> io::Result<Arc<Self>> {
        let ticker = Arc::<Self>::default();
        let own = ticker.clone();
        std::thread::Builder::new().name("esker-wasm-clock".into()).spawn(move || {
            loop {
                own.wakeup.wait_while(&mut own.users.lock(), |users| *users == 0);
                std::thread::sleep(TICK);
                engine.increment_epoch();
            }
        })?;
        Ok(ticker)
    }

    pub fn run(self: &Arc<Self>) -> Ticking {
        *self.users.lock() += 1;
        self.wakeup.notify_one();
        Ticking(self.clone())
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        *self.0.users.lock() -= 1;
    }
}
