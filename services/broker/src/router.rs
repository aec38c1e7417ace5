//! Takes a request to the shard that holds its topic, waiting out a change of owner.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, Result, Slot};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::calls::ShardCall;
use crate::shard::{Shard, is_moving};

#[derive(Clone)]
pub(crate) enum Destination {
    Local(Arc<Shard>),
    /// With the reason.
    Nowhere(Error),
}

/// Covers every slot once, in order.
pub(crate) type Routes = Vec<(Range<Slot>, Destination)>;

#[derive(Clone)]
pub(crate) struct Router {
    routes: watch::Receiver<Routes>,
    patience: Duration,
}

impl Router {
    pub(crate) fn new(routes: watch::Receiver<Routes>, patience: Duration) -> Self {
        Self { routes, patience }
    }

    /// The slots of the shard that holds `slot`.
    pub(crate) fn slots_with(&self, slot: Slot) -> Option<Range<Slot>> {
        self.routes.borrow().iter().map(|(slots, _)| slots).find(|slots| slots.contains(&slot)).cloned()
    }

    pub(crate) fn readiness(&self) -> Result<()> {
        self.routes.borrow().iter().try_for_each(|(_, destination)| match destination {
            Destination::Local(_) => Ok(()),
            Destination::Nowhere(reason) => Err(Error::unavailable(reason.message.clone())),
        })
    }

    pub(crate) async fn call<C: ShardCall>(&self, slot: Slot, call: C) -> Result<C::Reply> {
        let call = &call;
        self.route(slot, |shard| async move { call.run(&shard).await }).await
    }

    pub(crate) async fn route<T, F: Future<Output = Result<T>>>(
        &self,
        slot: Slot,
        attempt: impl Fn(Arc<Shard>) -> F,
    ) -> Result<T> {
        let mut routes = self.routes.clone();
        let mut deadline = None;
        loop {
            let route = routes.borrow_and_update().iter().find(|(slots, _)| slots.contains(&slot)).cloned();
            let error = match route.map(|(_, destination)| destination) {
                Some(Destination::Local(shard)) => match attempt(shard).await {
                    Err(error) if is_moving(&error) => error,
                    outcome => return outcome,
                },
                Some(Destination::Nowhere(reason)) => reason,
                None => Error::unavailable("no shard holds the topic yet"),
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.patience);
            if !matches!(timeout_at(deadline, routes.changed()).await, Ok(Ok(()))) {
                return Err(Error::unavailable(error.message));
            }
        }
    }
}
