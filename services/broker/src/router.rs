//! Takes a request to the owner of its topic's shard, here or on another broker, waiting out a change of owner.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use esker_rpc::{CallError, Method, Peer, Service};
use esker_types::{Appended, Error, Namespace, Result, Slot, TopicName};
use futures::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::calls::ShardCall;
use crate::context::Context;
use crate::roster::Roster;
use crate::shard::{Entrance, PreparedAppend, Shard, is_moving, is_unvalidated, moving};
use crate::{Append, PendingAppend};

/// How often to ask again an owner that is still opening the shard; a change of owner is noticed at once.
const ASK_AGAIN: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) enum Destination {
    Local(Arc<Shard>),
    Remote(Arc<Peer>),
    /// With the reason.
    Nowhere(Error),
}

pub(crate) struct Routes {
    /// Covers every slot once, in order, or is empty before the first view.
    pub shards: Vec<(Range<Slot>, Destination)>,
    /// Past this, another broker may have taken a local shard without this one having heard.
    pub trusted_until: Instant,
}

#[derive(Serialize, Deserialize)]
struct Forwarded<C>(Slot, C);

impl<C: ShardCall> Method for Forwarded<C> {
    const ID: u16 = C::ID;
    type Reply = Result<C::Reply>;
}

/// Accepted once it has its place in the topic, and answered once it is durable.
#[derive(Serialize, Deserialize)]
struct ForwardedAppend(TopicName, Append, Option<Entrance>);

impl Method for ForwardedAppend {
    const ID: u16 = 11;
    type Reply = Result<Appended>;
}

#[derive(Clone)]
pub(crate) struct Router {
    routes: watch::Receiver<Routes>,
    roster: watch::Receiver<Arc<Roster>>,
    patience: Duration,
}

/// What a call can be sent to.
pub(crate) trait Address {
    fn slot_for(self, router: &Router) -> Slot;
}

impl Address for Slot {
    fn slot_for(self, _: &Router) -> Slot {
        self
    }
}

impl Address for &TopicName {
    fn slot_for(self, router: &Router) -> Slot {
        router.slot(self)
    }
}

impl Router {
    pub(crate) fn new(routes: watch::Receiver<Routes>, context: &Context) -> Self {
        Self { routes, roster: context.roster.clone(), patience: context.settings.patience }
    }

    pub(crate) fn slot(&self, topic: &TopicName) -> Slot {
        self.roster.borrow().view.slot_of(topic)
    }

    pub(crate) fn slots_of(&self, namespace: &Namespace) -> Range<Slot> {
        self.roster.borrow().view.slots_of(namespace.as_str())
    }

    pub(crate) fn shares_shard(&self, slot: Slot, topic: &TopicName) -> bool {
        let other = self.slot(topic);
        self.routes.borrow().of(slot).is_some_and(|(slots, _)| slots.contains(&other))
    }

    /// Asks each shard that has any of `slots`. A reply also gives the slot after the shard's last.
    pub(crate) async fn call_each<T, C: ShardCall<Reply = (T, Slot)>>(
        &self,
        mut slots: Range<Slot>,
        call: impl Fn() -> C,
    ) -> Result<Vec<T>> {
        let mut replies = Vec::new();
        while !slots.is_empty() {
            let reply;
            (reply, slots.start) = self.call(slots.start, call()).await?;
            replies.push(reply);
        }
        Ok(replies)
    }

    pub(crate) fn local_shards(&self) -> Vec<Arc<Shard>> {
        let local = |(_, destination): &(_, Destination)| {
            if let Destination::Local(shard) = destination { Some(shard.clone()) } else { None }
        };
        self.routes.borrow().shards.iter().filter_map(local).collect()
    }

    /// Why some shard has no owner that this node can ask, if so.
    pub(crate) fn check_all_routed(&self) -> Result<()> {
        let routes = self.routes.borrow();
        routes.shards.first().ok_or_else(|| Error::unavailable("the node is starting"))?;
        routes.shards.iter().try_for_each(|(_, destination)| match destination {
            Destination::Nowhere(reason) => Err(reason.clone()),
            _ => Ok(()),
        })
    }

    pub(crate) async fn call<C: ShardCall>(&self, to: impl Address, call: C) -> Result<C::Reply> {
        let slot = to.slot_for(self);
        let forwarded = &Forwarded(slot, call);
        let attempt = |peer: Option<Arc<Peer>>| async move {
            match peer {
                None => forwarded.1.run(&*self.local(slot).await?).await,
                Some(peer) => peer.call(forwarded).reply().await.map_err(|error| unanswered(error, C::REPEATABLE))?,
            }
        };
        self.route(slot, attempt).await
    }

    /// Returns once the append has its place in the topic.
    pub(crate) async fn submit(
        &self,
        name: &TopicName,
        append: Append,
        entrance: Option<Entrance>,
    ) -> Result<PendingAppend> {
        let forwarded = &ForwardedAppend(name.clone(), append, entrance);
        let attempt = |peer: Option<Arc<Peer>>| async move {
            let Some(peer) = peer else {
                return self.submit_here(name, forwarded.1.clone(), forwarded.2.as_ref()).await;
            };
            let mut call = peer.call(forwarded);
            let accepted = call.accepted().await;
            let outcome = call.reply().map(|reply| reply.map_err(|error| unanswered(error, false))?);
            Ok(if accepted { outcome.boxed() } else { std::future::ready(Ok(outcome.await?)).boxed() })
        };
        self.route(self.slot(name), attempt).await
    }

    async fn submit_here(
        &self,
        name: &TopicName,
        append: Append,
        entrance: Option<&Entrance>,
    ) -> Result<PendingAppend> {
        let shard = self.local(self.slot(name)).await?;
        if let Some(entrance) = entrance {
            return Ok(Box::pin(shard.stage(self, name, append, entrance)).await?.durable().boxed());
        }
        let mut prepared = PreparedAppend::new(append)?;
        loop {
            match shard.append(name, &prepared).await {
                Err(error) if is_unvalidated(&error) => {
                    let stamped = Box::pin(shard.context.validator.validate(self, name, &prepared.batch)).await?;
                    prepared = prepared.validated_as(stamped);
                }
                sequenced => return Ok(sequenced?.durable().boxed()),
            }
        }
    }

    /// `attempt` gets the owner, or `None` if that is this broker.
    async fn route<T, F: Future<Output = Result<T>>>(
        &self,
        slot: Slot,
        attempt: impl Fn(Option<Arc<Peer>>) -> F,
    ) -> Result<T> {
        let mut routes = self.routes.clone();
        let mut deadline = None;
        loop {
            let destination = routes.borrow_and_update().destination(slot);
            let outcome = match destination {
                Destination::Local(_) => attempt(None).await,
                Destination::Remote(peer) => attempt(Some(peer)).await,
                Destination::Nowhere(reason) => Err(Error { message: reason.message, ..moving() }),
            };
            let reason = match outcome {
                Err(error) if is_moving(&error) => error.message,
                outcome => return outcome,
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.patience);
            if Instant::now() >= deadline || matches!(timeout(ASK_AGAIN, routes.changed()).await, Ok(Err(_))) {
                return Err(Error::unavailable(reason));
            }
        }
    }

    /// The slot's shard, if this broker owns it. Without a lease to say so, the bookies are asked.
    async fn local(&self, slot: Slot) -> Result<Arc<Shard>> {
        let (destination, trusted_until) = {
            let routes = self.routes.borrow();
            (routes.destination(slot), routes.trusted_until)
        };
        let shard = match destination {
            Destination::Local(shard) if shard.slots.contains(&slot) => shard,
            Destination::Nowhere(reason) => return Err(Error { message: reason.message, ..moving() }),
            _ => return Err(moving()),
        };
        if Instant::now() > trusted_until {
            shard.confirm_ownership().await?;
        }
        Ok(shard)
    }

    /// A forwarded request is never forwarded again: its sender waits for the new owner instead.
    pub(crate) fn serve_appends(&self, service: &mut Service) {
        let router = self.clone();
        service.handle(move |ForwardedAppend(name, append, entrance), acceptance| {
            let router = router.clone();
            async move {
                let pending = router.submit_here(&name, append, entrance.as_ref()).await?;
                acceptance.accept();
                pending.await
            }
        });
    }

    pub(crate) fn serve<C: ShardCall>(&self, service: &mut Service) {
        let router = self.clone();
        service.handle(move |Forwarded::<C>(slot, call), _| {
            let router = router.clone();
            async move { call.run(&*router.local(slot).await?).await }
        });
    }
}

impl Routes {
    fn of(&self, slot: Slot) -> Option<&(Range<Slot>, Destination)> {
        self.shards.get(self.shards.partition_point(|(slots, _)| slots.end <= slot))
    }

    fn destination(&self, slot: Slot) -> Destination {
        self.of(slot)
            .map_or_else(|| Destination::Nowhere(Error::unavailable("the node is starting")), |(_, to)| to.clone())
    }
}

fn unanswered(error: CallError, repeatable: bool) -> Error {
    match error {
        CallError::Unknown(why) if !repeatable => {
            Error::outcome_unknown(format!("the write may or may not have been stored: {why}"))
        }
        error => Error { message: format!("the shard's owner does not answer: {error}"), ..moving() },
    }
}
