//! The subscriptions of a shard's topics. Each is loaded when it is used, and dropped again once it is idle.
//!
//! A request changes the [`Live`] machine in memory, then logs what changed before it answers.

mod backlogs;
mod catalog;
mod claims;
mod dead_letters;
mod live;
mod payloads;
mod reading;
mod receiving;
mod requests;
mod storing;
mod tending;

use std::collections::HashMap;
use std::sync::Arc;

use esker_types::{Error, Result, TopicName};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

pub(crate) use self::backlogs::Reading;
pub(super) use self::backlogs::{Measured, Staleness, measure_continually};
pub(crate) use self::catalog::HomeStep;
pub(crate) use self::claims::Claim;
pub(crate) use self::dead_letters::{OriginHeaders, is_origin_header};
use self::live::Live;
pub(crate) use self::receiving::{Take, Taken};
pub(crate) use self::requests::{Report, Settlement};
use super::{Shard, moving};
use crate::Broker;
use crate::state::rows::TopicRef;
use crate::state::subscription_rows::Member;

type Loading = Option<Result<Arc<Live>>>;

/// A subscription on one topic.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Address {
    name: TopicName,
    topic: TopicRef,
    member: Member,
}

impl Address {
    fn missing(&self) -> Error {
        Error::not_found(format!("there is no {}", self.member.on(&self.name)))
    }
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    open: Mutex<HashMap<Address, watch::Receiver<Loading>>>,
    to_start: Mutex<Starts>,
    start_wakeup: Notify,
    start_locks: backlogs::StartLocks,
    readings: Mutex<Arc<backlogs::Readings>>,
}

#[derive(Default)]
struct Starts {
    waiting: Vec<(Address, watch::Sender<Loading>)>,
    stopped: bool,
}

impl Shard {
    /// The load goes on if the caller gives up, so that even impatient callers get there in the end.
    async fn live(&self, name: &TopicName, member: &Member) -> Result<Arc<Live>> {
        let topic = self.inspect(|memory| memory.head(name)).await?.topic;
        let address = Address { name: name.clone(), topic, member: member.clone() };
        let mut loading = {
            let (mut starts, mut open) = (self.subscriptions.to_start.lock(), self.subscriptions.open.lock());
            if starts.stopped {
                return Err(moving());
            }
            let start = |address: &Address| {
                let (sender, loading) = watch::channel(None);
                starts.waiting.push((address.clone(), sender));
                self.subscriptions.start_wakeup.notify_one();
                loading
            };
            open.entry(address).or_insert_with_key(start).clone()
        };
        let loaded = loading.wait_for(Option::is_some).await.ok().and_then(|loaded| loaded.clone());
        loaded.unwrap_or_else(|| Err(moving()))
    }
}

/// Lets go of every subscription: they hold the broker, which holds the shard.
struct Closing(Arc<Shard>);

impl Drop for Closing {
    fn drop(&mut self) {
        *self.0.subscriptions.to_start.lock() = Starts { waiting: Vec::new(), stopped: true };
        let open = std::mem::take(&mut *self.0.subscriptions.open.lock());
        open.values().filter_map(|loading| loading.borrow().clone()?.ok()).for_each(|live| live.close());
    }
}

pub(super) fn serve_subscriptions(shard: Arc<Shard>, broker: Broker) -> impl Future<Output = ()> {
    // Made here, so that it runs even if the task is aborted before its first poll.
    let closing = Closing(shard.clone());
    async move {
        let (_closing, mut tasks) = (closing, JoinSet::new());
        loop {
            let waiting = std::mem::take(&mut shard.subscriptions.to_start.lock().waiting);
            for (address, loaded) in waiting {
                tasks.spawn(serve(shard.clone(), broker.clone(), address, loaded));
            }
            tokio::select! {
                () = shard.subscriptions.start_wakeup.notified() => {}
                Some(ended) = tasks.join_next() => if ended.is_err() {
                    shard.stop(Error::internal("a subscription's task panicked"));
                },
            }
        }
    }
}

async fn serve(shard: Arc<Shard>, broker: Broker, address: Address, loaded: watch::Sender<Loading>) {
    let outcome = Live::load(&shard, broker, address.clone()).await.map(Arc::new);
    if let Ok(live) = &outcome {
        loaded.send_replace(Some(Ok(live.clone())));
        live.tend(&shard).await;
        live.close();
    }
    shard.subscriptions.open.lock().remove(&address);
    loaded.send_replace(Some(outcome));
}
