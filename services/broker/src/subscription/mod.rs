//! Subscriptions as adapters use them. Each topic or partition keeps its own state on its own shard, so the broker
//! that takes a request only finds those `places` and asks them.

mod claiming;
mod gauges;
mod lifecycle;
mod newcomers;
mod places;
mod receiving;
mod redrive;
mod rights;
mod session;

use std::time::Duration;

use esker_types::subscription::{
    Ack, AckIds, ConsumerInfo, ConsumerName, Delivered, Issuer, Nack, Receive, Scope, Skip, Stamp, SubscriptionInfo,
    SubscriptionPage, SubscriptionRef, SubscriptionStats, check_span,
};
use esker_types::{Error, ErrorCode, Position, Result, Slot, limits};

pub(crate) use self::gauges::SubscriptionGauges;
pub(crate) use self::places::KnownPlaces;
use self::places::{Place, Places};
use self::receiving::Receiver;
pub use self::session::Session;
use crate::partitioned::for_each;
use crate::shard::Settlement;
use crate::state::subscription_rows::Member;
use crate::{Broker, calls};

/// Only a name: it may not exist. Every change is durable when it is answered.
#[derive(Clone)]
pub struct Subscription {
    broker: Broker,
    of: SubscriptionRef,
    member: Member,
}

impl Broker {
    pub fn subscription(&self, of: SubscriptionRef) -> Subscription {
        Subscription { broker: self.clone(), member: Member::of(&of), of }
    }

    pub async fn subscriptions(&self, scope: &Scope, after: Option<&str>, limit: usize) -> Result<SubscriptionPage> {
        self.require_any("list subscriptions", scope)?;
        let (limit, after) = (limit.clamp(1, limits::LIST_PAGE), after.unwrap_or_default());
        let slots = match scope {
            Scope::Topic(topic) => {
                let slot = self.router.slot(topic);
                slot..Slot(slot.0.saturating_add(1))
            }
            Scope::Namespace(namespace) => self.router.slots_of(namespace),
        };
        let call = || calls::ListSubscriptions { scope: scope.clone(), after: after.to_owned(), limit: limit + 1 };
        let mut members = self.router.call_each(slots, call).await?.concat();
        members.sort_by_cached_key(Member::label);
        let label =
            |member: &Member| if let Scope::Topic(_) = scope { member.label() } else { member.name.to_string() };
        let next = (members.len() > limit).then(|| label(&members[limit - 1]));
        let named = |member: Member| match scope {
            Scope::Topic(topic) => member.on(topic),
            Scope::Namespace(_) => SubscriptionRef { scope: scope.clone(), name: member.name },
        };
        Ok(SubscriptionPage { subscriptions: members.into_iter().take(limit).map(named).collect(), next })
    }
}

impl Subscription {
    pub fn name(&self) -> &SubscriptionRef {
        &self.of
    }

    async fn call<C: calls::ShardCall>(&self, place: &Place, call: C) -> Result<C::Reply> {
        let outcome = self.broker.router.call(&place.name, call).await;
        outcome.inspect_err(|error| self.doubt_places(error))
    }

    /// Asks every place. One whose topic has just been deleted has nothing to say.
    async fn call_all<C: calls::ShardCall>(
        &self,
        places: &Places,
        call: impl Fn(&Place) -> Result<C>,
    ) -> Result<Vec<C::Reply>> {
        let calls = places.all.iter().map(|place| Ok((place, call(place)?))).collect::<Result<Vec<_>>>()?;
        let ask = |(place, call)| async move {
            match self.call(place, call).await {
                Err(error) if error.code == ErrorCode::NotFound && places.home.is_some() => Ok(None),
                reply => reply.map(Some),
            }
        };
        Ok(for_each(calls, ask).await?.into_iter().flatten().collect())
    }

    pub async fn describe(&self) -> Result<SubscriptionInfo> {
        self.require_consume().await?;
        self.gather_reports().await
    }

    async fn gather_reports(&self) -> Result<SubscriptionInfo> {
        let places = self.present_places().await?;
        let call =
            |place: &Place| Ok(calls::DescribeSubscription { name: place.name.clone(), member: self.member.clone() });
        let reports = self.call_all(&places, call).await?;
        let definition = places.home.as_ref().or(reports.first().map(|report| &report.definition));
        let definition = definition.ok_or_else(|| self.missing())?.clone();
        let (mut stats, mut consumers) = (SubscriptionStats::default(), Vec::<ConsumerInfo>::new());
        for report in &reports {
            stats += report.info.stats;
            consumers.extend(report.consumers.iter().cloned());
        }
        consumers.sort_by(|a, b| a.name.cmp(&b.name));
        consumers.dedup_by(|other, kept| {
            let same = other.name == kept.name;
            if same {
                (kept.in_flight, kept.active) = (kept.in_flight + other.in_flight, kept.active || other.active);
            }
            same
        });
        let topics = reports.into_iter().map(|report| report.info).collect();
        let (subscription, created, config) = (self.of.clone(), definition.created, definition.config);
        Ok(SubscriptionInfo { subscription, created, config, stats, consumers, topics })
    }

    /// For a consumer without a connection, which joins by receiving. If the future is dropped, what it has taken
    /// goes back uncounted.
    pub async fn receive(&self, consumer: &ConsumerName, request: Receive) -> Result<Vec<Delivered>> {
        let keys = self.require_consume().await?;
        self.broker.context.admit_read(self.of.scope.namespace().as_str())?;
        self.broker.while_allowed(Box::pin(Receiver::new(self, keys, consumer, None, u64::MAX).receive(request))).await
    }

    /// Gives the ids from before a seek or a restore, which acknowledge nothing. An ack that is repeated, or
    /// comes after its timeout, is not among them.
    pub async fn ack(&self, ack: Ack) -> Result<AckIds> {
        self.require_consume().await?;
        ack.check()?;
        let member = self.member.clone();
        match ack {
            Ack::Ids(ids) => return self.settle(ids, Settlement::Ack).await,
            Ack::Offsets(offsets) => {
                let place = self.only_place("offsets").await?;
                self.call(&place, calls::AckOffsets { name: place.name.clone(), member, offsets }).await?;
            }
            Ack::Through(last) => {
                let place = self.only_place("a cumulative ack").await?;
                self.call(&place, calls::AckThrough { name: place.name.clone(), member, last }).await?;
            }
        }
        Ok(AckIds::default())
    }

    /// Gives the ids that were no longer in flight, and so had no effect.
    pub async fn nack(&self, ids: AckIds, nack: Nack) -> Result<AckIds> {
        self.require_consume().await?;
        nack.check()?;
        self.settle(ids, Settlement::Nack(nack)).await
    }

    /// The deliveries time out `by` from now, unless they had longer. Gives those that were no longer in flight.
    pub async fn extend(&self, ids: AckIds, by: Duration) -> Result<AckIds> {
        self.require_consume().await?;
        check_span("by", by, Duration::from_millis(1))?;
        self.settle(ids, Settlement::Extend(by)).await
    }

    async fn locate(&self, ids: AckIds) -> Result<Vec<(Place, Issuer, Vec<Stamp>)>> {
        if ids.is_empty() {
            self.describe().await?;
        }
        let locate = |(issuer, stamps): (Issuer, Vec<Stamp>)| Ok((self.place_of(&issuer.source)?, issuer, stamps));
        let groups = ids.into_groups().into_iter().map(locate).collect::<Result<Vec<_>>>()?;
        // Each place checks its own ids, but only after another may have taken effect.
        if groups.windows(2).any(|pair| pair[0].1.tag != pair[1].1.tag) {
            return Err(Error::invalid(format!(
                "an ack id is not of {}, or is from before it was created anew",
                self.of
            )));
        }
        Ok(groups)
    }

    async fn settle(&self, ids: AckIds, settlement: Settlement) -> Result<AckIds> {
        let (groups, settlement) = (self.locate(ids).await?, &settlement);
        let settle = |(place, issuer, stamps): (Place, Issuer, Vec<Stamp>)| async move {
            let (name, member, settlement) = (place.name.clone(), self.member.clone(), settlement.clone());
            let call =
                calls::Settle { name, member, issuer: (issuer.tag, issuer.era), stamps: stamps.clone(), settlement };
            match self.call(&place, call).await {
                // One of its topics has been deleted, and the records with it.
                Err(error) if error.code == ErrorCode::NotFound && self.present_places().await?.home.is_some() => {
                    Ok((issuer, stamps))
                }
                stale => Ok((issuer, stale?)),
            }
        };
        let mut stale = AckIds::default();
        for_each(groups, settle).await?.iter().for_each(|(issuer, stamps)| stale.add(issuer, stamps));
        Ok(stale)
    }

    /// What the consumer holds is delivered again at once. Harmless if it is not there.
    pub async fn leave(&self, consumer: &ConsumerName) -> Result<()> {
        self.require_consume().await?;
        self.end_visit(consumer, None).await
    }

    /// For a consumer that will receive no more: it leaves once it has settled what it holds, and its keys go to
    /// others meanwhile. This alone is not durable.
    pub async fn retire(&self, consumer: &ConsumerName) -> Result<()> {
        self.require_consume().await?;
        let call = |place: &Place| {
            Ok(calls::Retire { name: place.name.clone(), member: self.member.clone(), consumer: consumer.clone() })
        };
        self.call_all(&*self.places().await?, call).await.map(drop)
    }

    async fn end_visit(&self, consumer: &ConsumerName, session: Option<u64>) -> Result<()> {
        let call = |place: &Place| {
            Ok(calls::Leave {
                name: place.name.clone(),
                member: self.member.clone(),
                consumer: consumer.clone(),
                session,
            })
        };
        self.call_all(&*self.present_places().await?, call).await.map(drop)
    }

    /// Everything before `to` counts as acknowledged, and everything from there on as never delivered.
    pub async fn seek(&self, to: &Position) -> Result<()> {
        self.require_consume().await?;
        let places = self.present_places().await?;
        let call = |place: &Place| {
            Ok(calls::Seek {
                name: place.name.clone(),
                member: self.member.clone(),
                to: places.position_in(place, to)?,
            })
        };
        self.call_all(&places, call).await.map(drop)
    }

    /// Gives how many unacknowledged records it passed over.
    pub async fn skip(&self, skip: &Skip) -> Result<u64> {
        self.require_consume().await?;
        let places = self.present_places().await?;
        let call = |place: &Place| {
            let skip = match skip {
                Skip::To(to) => Skip::To(places.position_in(place, to)?),
                Skip::Records(_) if places.home.is_some() => return Err(self.needs_one_topic("a number of records")),
                count => count.clone(),
            };
            Ok(calls::SkipRecords { name: place.name.clone(), member: self.member.clone(), skip })
        };
        Ok(self.call_all(&places, call).await?.into_iter().sum())
    }

    async fn only_place(&self, what: &str) -> Result<Place> {
        match &*self.places().await? {
            Places { home: None, all, .. } => all.first().cloned().ok_or_else(|| self.missing()),
            _ => Err(self.needs_one_topic(what)),
        }
    }

    fn needs_one_topic(&self, what: &str) -> Error {
        Error::invalid(format!("{} covers several topics or partitions, so it does not take {what}", self.of))
    }

    fn missing(&self) -> Error {
        Error::not_found(format!("there is no {}", self.of))
    }
}
