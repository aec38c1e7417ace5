//! A bucket that fails on demand, for tests.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, ObjectStore, PutPayload, Result};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;

use super::intercept::{Intercepted, Interceptor, Operation};

/// Wraps any [`ObjectStore`], and behaves like it until told otherwise.
pub type FaultyStore = Intercepted<Faults>;

#[derive(Debug, Default)]
pub struct Faults {
    state: Mutex<State>,
    paused: watch::Sender<bool>,
    /// Each held request owns a clone.
    held: Arc<()>,
}

#[derive(Debug, Default)]
struct State {
    path_filter: String,
    operation_filter: Vec<Operation>,
    outage: bool,
    fail_before: Option<(f64, StdRng)>,
    fail_after: Option<(f64, StdRng)>,
    truncate_next_write: bool,
    requests: HashMap<Operation, u64>,
    bytes_read: u64,
}

impl State {
    fn matches_path(&self, path: &Path) -> bool {
        // A path never ends in a slash, but a filter such as "topics/" should match a listing of that folder.
        format!("{path}/").contains(&self.path_filter)
    }

    fn matches(&self, operation: Operation, path: &Path) -> bool {
        self.matches_path(path) && (self.operation_filter.is_empty() || self.operation_filter.contains(&operation))
    }
}

fn strikes(chance: &mut Option<(f64, StdRng)>) -> bool {
    chance.as_mut().is_some_and(|(probability, random)| random.random::<f64>() < *probability)
}

fn injected(what: &str) -> Error {
    Error::Generic { store: "FaultyStore", source: what.into() }
}

impl FaultyStore {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self::wrap(inner, Faults::default())
    }

    /// Confines faults, pauses and counts to paths that contain `text`. The empty text matches all.
    pub fn only_paths(&self, text: &str) {
        self.interceptor.state.lock().path_filter = text.to_owned();
    }

    /// Confines failures and pauses to these operations. The empty list matches all.
    pub fn only_operations(&self, operations: &[Operation]) {
        self.interceptor.state.lock().operation_filter = operations.to_vec();
    }

    /// While on, every request fails and has no effect.
    pub fn set_outage(&self, outage: bool) {
        self.interceptor.state.lock().outage = outage;
    }

    /// This share of requests fails and has no effect.
    pub fn fail_before_effect(&self, probability: f64, seed: u64) {
        self.interceptor.state.lock().fail_before = Some((probability, StdRng::seed_from_u64(seed)));
    }

    /// This share of writes and deletions takes effect and then reports a failure.
    pub fn fail_after_effect(&self, probability: f64, seed: u64) {
        self.interceptor.state.lock().fail_after = Some((probability, StdRng::seed_from_u64(seed)));
    }

    /// The next object or part loses its second half, and the write reports success.
    pub fn truncate_next_write(&self) {
        self.interceptor.state.lock().truncate_next_write = true;
    }

    /// Holds new requests, before their effect, until [`Self::resume`].
    pub fn pause(&self) {
        self.interceptor.paused.send_replace(true);
    }

    pub fn resume(&self) {
        self.interceptor.paused.send_replace(false);
    }

    /// The requests that a pause is holding and whose callers still wait.
    pub fn held_requests(&self) -> usize {
        Arc::strong_count(&self.interceptor.held) - 1
    }

    /// Ends every failure and pause. Filters and counts stay.
    pub fn heal(&self) {
        let mut state = self.interceptor.state.lock();
        (state.outage, state.fail_before, state.fail_after, state.truncate_next_write) = (false, None, None, false);
        self.resume();
    }

    /// Requests made so far, failed ones included.
    pub fn requests(&self, operation: Operation) -> u64 {
        self.interceptor.state.lock().requests.get(&operation).copied().unwrap_or(0)
    }

    pub fn bytes_read(&self) -> u64 {
        self.interceptor.state.lock().bytes_read
    }
}

#[async_trait]
impl Interceptor for Faults {
    async fn before(&self, operation: Operation, path: &Path) -> Result<()> {
        let paused = {
            let mut state = self.state.lock();
            if state.matches_path(path) {
                *state.requests.entry(operation).or_default() += 1;
            }
            if !state.matches(operation, path) {
                return Ok(());
            }
            // Read under the lock, or a request that matched earlier filters could be held by a later pause.
            *self.paused.borrow()
        };
        if paused {
            let _held = self.held.clone();
            let _ = self.paused.subscribe().wait_for(|paused| !paused).await;
        }
        let mut state = self.state.lock();
        if state.outage || strikes(&mut state.fail_before) { Err(injected("503 Service Unavailable")) } else { Ok(()) }
    }

    fn after(&self, operation: Operation, path: &Path, outcome: Result<u64, &Error>) -> Result<()> {
        let mut state = self.state.lock();
        match (operation, outcome) {
            (Operation::Get, Ok(bytes)) if state.matches_path(path) => state.bytes_read += bytes,
            (Operation::Get | Operation::Head | Operation::List, _) | (_, Err(_)) => {}
            _ if state.matches(operation, path) && strikes(&mut state.fail_after) => {
                return Err(injected("the connection was lost before the answer"));
            }
            _ => {}
        }
        Ok(())
    }

    fn outgoing(&self, path: &Path, payload: PutPayload) -> PutPayload {
        let mut state = self.state.lock();
        if !state.matches_path(path) || !std::mem::take(&mut state.truncate_next_write) {
            return payload;
        }
        let whole = Bytes::from(payload);
        whole.slice(..whole.len() / 2).into()
    }
}
