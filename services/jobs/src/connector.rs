//! What a connector is to the worker that runs it. After any error a source or sink is dropped, and opened anew.

use std::time::Duration;

use async_trait::async_trait;
use esker_broker::Budget;
use esker_types::function::{Lane, State};
use esker_types::job::{ConnectorWork, JobName};
use esker_types::{Batch, Result};

#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub name: &'a JobName,
    /// The same for as long as the connector exists, and never for another.
    pub id: u64,
    pub work: &'a ConnectorWork,
}

#[derive(Default)]
pub struct Fetched {
    pub records: Batch,
    /// What could not become records: a name for each, and why.
    pub rejected: Vec<(String, String)>,
}

#[async_trait]
pub trait Source: Send {
    /// Goes on from its position in `state`, and moves that past what it gives. Both are stored together before the
    /// next call. With nothing to give, it waits a little first.
    async fn read(&mut self, state: &mut State) -> Result<Fetched>;
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// Of one write.
    pub most: Budget,
    /// How long records gather after a write that was not full.
    pub linger: Duration,
}

#[async_trait]
pub trait Sink: Send {
    fn pace(&self) -> Pace;

    /// It may get them again after a failure. `invalid_request` says that one of the records is at fault, and that
    /// they may be given again in smaller parts.
    async fn write(&mut self, lane: &Lane, records: &Batch) -> Result<()>;
}

#[async_trait]
pub trait Connectors: Send + Sync {
    /// Tries its settings against the other side, and changes nothing there.
    async fn check(&self, setup: Setup<'_>) -> Result<()>;

    async fn source(&self, setup: Setup<'_>) -> Result<Box<dyn Source>>;

    async fn sink(&self, setup: Setup<'_>) -> Result<Box<dyn Sink>>;

    /// Removes what the connector has set up on the other side.
    async fn release(&self, setup: Setup<'_>) -> Result<()>;
}
