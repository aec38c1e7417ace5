//! Consumers joining, falling silent and leaving.

use esker_types::subscription::{ConsumerInfo, ConsumerName, SubscriptionType};
use esker_types::{Error, ErrorCode, Result, limits};

use super::{Machine, Return};
use crate::consumers::{ConsumerId, Visitor};

impl Machine {
    /// Joins the consumer if it is new. It does not fall silent until the matching [`Self::end_request`].
    pub fn begin_request(&mut self, visitor: &Visitor) -> Result<ConsumerId> {
        let conflict = |message: String| Err(Error::new(ErrorCode::ConsumerConflict, message));
        let is_known = self.consumers.named(&visitor.name).is_some_and(|(_, known)| known.visitor == *visitor);
        if let Some(taken) = visitor.ranges.iter().find(|range| !is_known && self.queue.keys.is_pinned(range)) {
            return conflict(format!("another consumer has keys from {} to {}", taken.start(), taken.end()));
        }
        let id = match self.consumers.named(&visitor.name).map(|(id, known)| (id, known.visitor.session)) {
            Some((id, _)) if is_known => id,
            // Its ranges were not stored with what it holds.
            Some((id, session)) if session == visitor.session => {
                if let (true, Some(known)) = (self.is_keyed(), self.consumers.get_mut(id)) {
                    self.queue.keys.remove_consumer(&std::mem::replace(&mut known.visitor, visitor.clone()));
                    self.queue.keys.add_consumer(id, visitor);
                }
                id
            }
            Some((_, session)) if session > visitor.session => {
                return conflict(format!("another connection has the consumer name {:?}", visitor.name.as_str()));
            }
            Some((earlier, _)) => {
                self.dismiss(earlier);
                self.join(visitor)
            }
            None => match self.consumers.first().map(|(_, first)| &first.visitor.name) {
                Some(first) if self.config.kind == SubscriptionType::Exclusive => {
                    return conflict(format!(
                        "the subscription is exclusive, and consumer {:?} has it",
                        first.as_str()
                    ));
                }
                _ if self.consumers.len() >= limits::SUBSCRIPTION_CONSUMERS => {
                    let message = format!("the subscription has {} consumers already", limits::SUBSCRIPTION_CONSUMERS);
                    return Err(Error::new(ErrorCode::Throttled, message));
                }
                _ => self.join(visitor),
            },
        };
        if let Some(consumer) = self.consumers.get_mut(id) {
            (consumer.requests, consumer.retired) = (consumer.requests + 1, false);
        }
        self.hear(id);
        Ok(id)
    }

    pub fn end_request(&mut self, id: ConsumerId) {
        self.consumers.get_mut(id).into_iter().for_each(|consumer| consumer.requests -= 1);
        self.hear(id);
    }

    fn join(&mut self, visitor: &Visitor) -> ConsumerId {
        let id = self.consumers.add(visitor, self.now);
        if self.is_keyed() {
            self.queue.keys.add_consumer(id, visitor);
        }
        id
    }

    pub(super) fn hear(&mut self, id: ConsumerId) {
        let keyed = self.is_keyed();
        let Some(consumer) = self.consumers.get_mut(id).filter(|consumer| !consumer.retired) else { return };
        consumer.heard = self.now;
        if std::mem::take(&mut consumer.silent) && keyed {
            self.queue.keys.add_consumer(id, &consumer.visitor);
        }
        self.consumers.watch(id, self.config.consumer_timeout);
    }

    /// Its records return at once. With `session`, only that session of the name leaves.
    pub fn leave(&mut self, name: &ConsumerName, session: Option<u64>) {
        match self.consumers.named(name) {
            Some((id, known)) if session.is_none() || known.visitor.session == session => self.dismiss(id),
            _ => {}
        }
    }

    /// What the session holds returns as if it had never been delivered.
    pub fn take_back(&mut self, visitor: &Visitor) {
        if let Some((id, _)) =
            self.consumers.named(&visitor.name).filter(|(_, known)| known.visitor.session == visitor.session)
        {
            self.leases.held_by(id).into_iter().for_each(|slot| self.return_handout(slot, &Return::Undelivered));
        }
    }

    /// It keeps what it holds, gets no new keys, and is gone once it holds nothing.
    pub fn retire(&mut self, name: &ConsumerName) {
        if let Some((id, _)) = self.consumers.named(name).filter(|(_, known)| known.visitor.session.is_none()) {
            self.consumers.get_mut(id).into_iter().for_each(|consumer| consumer.retired = true);
            self.fall_silent(id);
        }
    }

    pub(super) fn dismiss_all(&mut self) {
        self.consumers.iter().map(|(id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.dismiss(id));
    }

    fn dismiss(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.get(id) else { return };
        self.queue.keys.remove_consumer(&consumer.visitor);
        self.leases.held_by(id).into_iter().for_each(|slot| self.return_handout(slot, &Return::Left));
        self.consumers.remove(id);
    }

    /// A session's records went with its connection. Any other consumer may still be working on its own.
    pub(super) fn fall_silent(&mut self, id: ConsumerId) {
        let Some(consumer) = self.consumers.get_mut(id) else { return };
        consumer.silent = true;
        if consumer.visitor.session.is_some() || consumer.in_flight == 0 {
            self.dismiss(id);
        } else {
            self.queue.keys.remove_consumer(&consumer.visitor);
        }
    }

    pub(super) fn time_out(&mut self, slot: u32) {
        let Some((id, given_at)) = self.leases.handout(slot).map(|handout| (handout.consumer, handout.given_at)) else {
            return;
        };
        self.return_handout(slot, &Return::TimedOut);
        // One that has said nothing since it got them has most likely crashed: its keys need wait no longer.
        let grace = self.config.ack_timeout / 4;
        if self.consumers.get(id).is_some_and(|consumer| {
            consumer.visitor.session.is_none() && consumer.requests == 0 && consumer.heard <= given_at.plus(grace)
        }) {
            self.fall_silent(id);
        }
    }

    pub(super) fn count_in_flight(&mut self, id: ConsumerId, change: i64) {
        let Some(consumer) = self.consumers.get_mut(id) else { return };
        consumer.in_flight = consumer.in_flight.saturating_add_signed(change);
        if consumer.silent && consumer.in_flight == 0 {
            self.consumers.remove(id);
        }
    }

    /// Whether it is attached, and not standing by.
    pub fn is_served(&self, id: ConsumerId) -> bool {
        match self.config.kind.has_one_active_consumer() {
            true => self.consumers.first().is_some_and(|(first, _)| first == id),
            false => self.consumers.get(id).is_some(),
        }
    }

    /// `None` once it has left.
    pub fn in_flight_at(&self, id: ConsumerId) -> Option<u64> {
        Some(self.consumers.get(id)?.in_flight)
    }

    pub fn consumers(&self) -> Vec<ConsumerInfo> {
        let all = self.consumers.iter().map(|(id, consumer)| ConsumerInfo {
            name: consumer.visitor.name.clone(),
            in_flight: consumer.in_flight,
            active: self.is_served(id) && !consumer.silent,
        });
        all.collect()
    }
}
