//! Gathers one consumer's batch from a subscription's places.

use std::time::Duration;

use async_stream::stream;
use esker_subscription::Visitor;
use esker_types::subscription::{ConsumerName, Delivered, Issuer, Receive, SubscriptionType};
use esker_types::{ErrorCode, Result, unless_missing};
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep, timeout_at};

use super::Subscription;
use super::places::{LOOK_EVERY, Place, Places};
use crate::access::Keys;
use crate::shard::{Take, Taken};
use crate::{Budget, calls};

/// Once one place has records, how long the others get to say so too. Else the nearest would starve the rest.
const FAIR_CHANCE: Duration = Duration::from_millis(50);
/// How often a consumer whose window is full over several places looks whether it has room.
const WINDOW_POLL: Duration = Duration::from_millis(20);
const TAKES_AT_ONCE: usize = 32;

pub(super) struct Receiver {
    pub subscription: Subscription,
    pub visitor: Visitor,
    keys: Keys,
    window: u64,
    /// Where, and under which tickets, records may be in flight that the consumer has not been given.
    pub unconfirmed: Vec<(Place, u64)>,
}

/// One batch, as far as it has come.
struct Gathered {
    parts: Vec<Delivered>,
    tickets: Vec<u64>,
    records_left: usize,
    bytes_left: usize,
    /// The consumer has been sent away, or the next record does not fit.
    ended: bool,
}

impl Receiver {
    pub(super) fn new(
        subscription: &Subscription,
        keys: Keys,
        name: &ConsumerName,
        session: Option<u64>,
        window: u64,
    ) -> Self {
        let visitor = Visitor { name: name.clone(), session, ranges: Vec::new() };
        Self { subscription: subscription.clone(), visitor, keys, window, unconfirmed: Vec::new() }
    }

    pub(super) async fn receive(&mut self, request: Receive) -> Result<Vec<Delivered>> {
        request.check()?;
        // First, or later records would overtake them.
        while let Some((place, ticket)) = self.unconfirmed.last() {
            self.subscription.give_back(place, *ticket).await?;
            self.unconfirmed.pop();
        }
        let (context, namespace) = (self.subscription.broker.context.clone(), self.subscription.of.scope.namespace());
        let asked = Budget { records: request.max, bytes: request.max_bytes };
        let Budget { records: records_left, bytes: bytes_left } = context.pace_read(namespace.as_str(), asked).await;
        let mut gathered = Gathered { parts: Vec::new(), tickets: Vec::new(), records_left, bytes_left, ended: false };
        let mut until = Instant::now() + request.wait;
        loop {
            let was_empty = gathered.parts.is_empty();
            match self.gather(&mut gathered, until).await {
                Err(error) if gathered.parts.is_empty() => return Err(error),
                Err(_) => break,
                Ok(()) if was_empty && !gathered.parts.is_empty() => until = Instant::now() + request.linger,
                Ok(()) => {}
            }
            if gathered.is_full() || Instant::now() >= until {
                break;
            }
        }
        // Someone else may have widened the filter since the caller's right was checked.
        let are_within = |keys: &Keys| gathered.parts.iter().all(|part| keys.include_all(&part.batch));
        if !are_within(&self.keys) {
            self.subscription.require_keys(are_within)?;
        }
        gathered.parts.iter().for_each(|part| context.note_read(namespace.as_str(), &part.batch));
        self.unconfirmed.retain(|(_, ticket)| !gathered.tickets.contains(ticket));
        Ok(gathered.parts)
    }

    async fn gather(&mut self, gathered: &mut Gathered, until: Instant) -> Result<()> {
        let places = self.subscription.places().await?;
        if let (None, Some(place)) = (&places.home, places.all.first()) {
            return self.take(&[(place, 0)], gathered, self.window, until).await;
        }
        let (mut ready, held) = self.survey(&places, until).await?;
        let mut room = self.window.saturating_sub(held);
        if room == 0 {
            sleep(WINDOW_POLL).await;
        }
        ready.shuffle(&mut rand::rng());
        // Each take waits for a sync. The first shows how much a place has, and so how many others fit side by side.
        let (mut ready, mut at_once) = (&ready[..], 1);
        while !ready.is_empty() && room > 0 && !gathered.is_full() {
            let (wave, later) = ready.split_at(at_once.min(ready.len()));
            let before = (gathered.records_left, gathered.bytes_left);
            self.take(wave, gathered, room, Instant::now()).await?;
            let (records, bytes) = (before.0 - gathered.records_left, before.1 - gathered.bytes_left);
            (ready, room) = (later, room.saturating_sub(records as u64));
            let fit = |left: usize, used: usize| left / used.div_ceil(wave.len()).max(1);
            let records_left = room.min(gathered.records_left as u64) as usize;
            at_once = fit(records_left, records).min(fit(gathered.bytes_left, bytes)).clamp(1, TAKES_AT_ONCE);
        }
        Ok(())
    }

    /// Each place comes with what the consumer holds there, and gets an equal part of the batch and of `room`.
    async fn take(&mut self, from: &[(&Place, u64)], gathered: &mut Gathered, room: u64, until: Instant) -> Result<()> {
        let wait = until.saturating_duration_since(Instant::now());
        let (records, bytes) = (gathered.records_left / from.len(), gathered.bytes_left / from.len());
        let takes = from.iter().map(|&(place, held)| {
            let (ticket, window) = (rand::random(), held.saturating_add(room / from.len() as u64));
            self.unconfirmed.push((place.clone(), ticket));
            let take = Take { visitor: self.visitor.clone(), ticket, records, bytes, window, wait };
            self.subscription.take(place, take).map(move |taken| (place, ticket, taken))
        });
        let mut outcome = Ok(());
        for (place, ticket, taken) in join_all(takes).await {
            match taken {
                Ok(taken) => {
                    gathered.ended |= taken.in_flight.is_none() || (taken.has_more && from.len() == 1);
                    outcome = outcome.and(self.accept(place, ticket, taken, gathered).await);
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    async fn accept(&mut self, place: &Place, ticket: u64, taken: Taken, gathered: &mut Gathered) -> Result<()> {
        let Taken { batch, stamps, tag, era, .. } = taken;
        let size: usize = batch.iter().map(|stored| stored.record.size()).sum();
        // A place gives its first record whatever its size.
        let is_too_large = size > gathered.bytes_left && !gathered.parts.is_empty();
        if is_too_large {
            gathered.ended = true;
            self.subscription.give_back(place, ticket).await?;
        }
        if is_too_large || stamps.is_empty() {
            self.unconfirmed.retain(|(_, other)| *other != ticket);
            return Ok(());
        }
        gathered.records_left = gathered.records_left.saturating_sub(stamps.len());
        gathered.bytes_left = gathered.bytes_left.saturating_sub(size);
        let (topic, partition) = place.parent.clone().map_or((place.name.clone(), None), |(it, n)| (it, Some(n)));
        let issuer = Issuer { tag, era, source: place.source.clone() };
        gathered.parts.push(Delivered { topic, partition, batch, stamps, issuer });
        gathered.tickets.push(ticket);
        Ok(())
    }

    /// Waits until some places have records for the consumer, or it is time to look for new places. Gives them, each
    /// with what the consumer holds there, and what it holds in all.
    async fn survey<'a>(&self, places: &'a Places, until: Instant) -> Result<(Vec<(&'a Place, u64)>, u64)> {
        let (subscription, visitor) = (&self.subscription, &self.visitor);
        subscription.claim(places, visitor).await?;
        let watch = |(index, place)| {
            Box::pin(stream! {
                let first = subscription.look(place, visitor, self.window, Duration::ZERO).await;
                let goes_on = first.as_ref().is_ok_and(|taken| !taken.has_more);
                yield (index, first);
                let wait = until.saturating_duration_since(Instant::now());
                if goes_on && !wait.is_zero() {
                    yield (index, subscription.look(place, visitor, self.window, wait).await);
                }
            })
        };
        let mut answers = futures::stream::select_all(places.all.iter().enumerate().map(watch));
        let (mut held, mut ready, mut failure) = (vec![None; places.all.len()], Vec::new(), None);
        let (mut unanswered, mut stop_at) = (places.all.len(), until.min(Instant::now() + LOOK_EVERY));
        while unanswered > 0 || ready.is_empty() {
            let is_patient = unanswered > 0 && ready.is_empty();
            let answer = if is_patient { Ok(answers.next().await) } else { timeout_at(stop_at, answers.next()).await };
            let Ok(Some((index, answer))) = answer else { break };
            let in_flight = answer.as_ref().ok().and_then(|taken| taken.in_flight).unwrap_or(0);
            unanswered -= usize::from(held[index].replace(in_flight).is_none());
            match answer {
                Ok(taken) if taken.has_more => {
                    if ready.is_empty() {
                        stop_at = Instant::now() + FAIR_CHANCE;
                    }
                    ready.push((&places.all[index], in_flight));
                }
                Ok(_) => {}
                // The places are found anew, which tells a deleted topic from a deleted subscription.
                Err(error) if error.code == ErrorCode::NotFound => _ = subscription.places().await?,
                Err(error) if error.code == ErrorCode::ConsumerConflict => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure.filter(|_| ready.is_empty()) {
            return Err(error);
        }
        if places.all.is_empty() {
            tokio::time::sleep_until(stop_at).await;
        }
        Ok((ready, held.into_iter().flatten().sum()))
    }
}

impl Gathered {
    fn is_full(&self) -> bool {
        self.ended || self.records_left == 0 || self.bytes_left == 0
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let unconfirmed = std::mem::take(&mut self.unconfirmed);
        if let (false, Ok(runtime)) = (unconfirmed.is_empty(), tokio::runtime::Handle::try_current()) {
            let subscription = self.subscription.clone();
            runtime.spawn(async move {
                for (place, ticket) in unconfirmed {
                    // Failing that, they time out.
                    let _ = subscription.give_back(&place, ticket).await;
                }
            });
        }
    }
}

impl Subscription {
    async fn take(&self, place: &Place, take: Take) -> Result<Taken> {
        self.call(place, calls::TakeRecords { name: place.name.clone(), member: self.member.clone(), take }).await
    }

    /// Takes nothing. With a window of zero it reads nothing either.
    pub(super) async fn look(&self, place: &Place, visitor: &Visitor, window: u64, wait: Duration) -> Result<Taken> {
        self.take(place, Take { visitor: visitor.clone(), ticket: rand::random(), records: 0, bytes: 0, window, wait })
            .await
    }

    /// Two consumers that race for an exclusive subscription must not get half of its places each.
    pub(super) async fn claim(&self, places: &Places, visitor: &Visitor) -> Result<()> {
        let is_exclusive = places.home.as_ref().is_some_and(|home| home.config.kind == SubscriptionType::Exclusive);
        let Some(first) = places.all.first().filter(|_| is_exclusive) else { return Ok(()) };
        unless_missing(self.look(first, visitor, 0, Duration::ZERO).await).map(drop)
    }

    pub(super) async fn give_back(&self, place: &Place, ticket: u64) -> Result<()> {
        let call = calls::GiveBack { name: place.name.clone(), member: self.member.clone(), ticket };
        unless_missing(self.call(place, call).await).map(drop)
    }
}
