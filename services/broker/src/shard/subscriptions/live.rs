//! A subscription that is in memory, and the consumers that wait on it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use esker_subscription::{ConsumerId, Machine};
use esker_types::{Error, Offset, Result, Timestamp};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Address;
use super::claims::Claims;
use super::payloads::Payloads;
use super::reading::Scan;
use crate::Broker;
use crate::cursor::TopicReader;
use crate::shard::{Shard, moving};
use crate::state::subscription_rows::{Burial, Definition, Details};

pub(super) struct Live {
    pub address: Address,
    pub broker: Broker,
    pub reader: TopicReader,
    /// Never held across I/O, nor while the shard's lock is taken.
    pub state: Mutex<State>,
    /// Held by the one request that reads for the machine.
    pub scan: tokio::sync::Mutex<Option<Scan>>,
    pub timer_wakeup: Notify,
    pub dead_letters_wakeup: Notify,
}

pub(super) struct Waiter {
    pub consumer: ConsumerId,
    pub window: u64,
    pub wakeup: Arc<Notify>,
}

pub(super) struct State {
    pub machine: Machine,
    pub definition: Definition,
    pub generation: u32,
    /// Of the last write that was sequenced.
    pub serial: u64,
    pub burial: Option<Burial>,
    pub burial_changed: bool,
    pub claims: Claims,
    pub payloads: Payloads,
    /// Records looked at since the last write.
    pub examined: usize,
    /// Longest waiting first, which deals records out by turns.
    pub waiters: VecDeque<Waiter>,
    /// When the timer will next wake by itself.
    pub timer_at: Timestamp,
    pub used_at: Instant,
    /// Its part of the broker's gauge.
    pub memory: usize,
    /// It answers nothing more. Requests start again, and load it anew.
    pub closed: bool,
}

impl Live {
    pub(super) fn details(&self, state: &State) -> Details {
        Details { topic: self.address.topic, id: state.definition.id, generation: state.generation }
    }

    /// What an ack id must carry: see `Issuer`. One of several topics that is created anew only starts another era.
    pub(super) fn tag_and_era(&self, state: &State) -> (u32, u64) {
        let Definition { id, home, .. } = state.definition;
        let era = state.generation.wrapping_add(home.map_or(0, |_| id as u32));
        (home.unwrap_or(id) as u32, self.broker.context.incarnation << 32 | u64::from(era))
    }

    /// Refuses the ack ids of another subscription, and says whether they are from after the last seek.
    pub(super) fn is_of_this_era(&self, state: &State, (tag, era): (u32, u64)) -> Result<bool> {
        let (own, present) = self.tag_and_era(state);
        if own != tag {
            let subscription = self.address.member.on(&self.address.name);
            return Err(Error::invalid(format!(
                "an ack id is not of {subscription}, or is from before it was created anew"
            )));
        }
        Ok(present == era)
    }

    pub(super) async fn offsets(&self, shard: &Shard) -> Result<Range<Offset>> {
        let head = shard.inspect(|memory| memory.head_of(&self.address.name, self.address.topic)).await?;
        Ok(head.start_offset..head.end_offset)
    }

    /// As [`Self::with`] for a request, once the machine knows where the topic starts and ends.
    pub(super) async fn step<T>(&self, shard: &Shard, logic: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let head = shard.inspect(|memory| memory.head_of(&self.address.name, self.address.topic)).await?;
        self.with(|state| {
            state.used_at = Instant::now();
            state.machine.follow(head.start_offset..head.end_offset);
            state.payloads.follow(head.erasures.count);
            logic(state)
        })
    }

    /// Runs `logic` at the present time, and wakes whoever has work because of it.
    pub(super) fn with<T>(&self, logic: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let state = &mut *self.state.lock();
        if state.closed {
            return Err(moving());
        }
        state.machine.tick(self.broker.context.now());
        let outcome = logic(state);
        let memory = state.machine.memory();
        let gauge = &self.broker.context.metrics.subscription_bytes;
        gauge.inc_by(memory as i64 - std::mem::replace(&mut state.memory, memory) as i64);
        self.wake_waiters(state);
        if let Some(deadline) = state.machine.next_deadline().filter(|deadline| *deadline < state.timer_at) {
            state.timer_at = deadline;
            self.timer_wakeup.notify_one();
        }
        if state.machine.dead_letters().next().is_some() {
            self.dead_letters_wakeup.notify_one();
        }
        outcome
    }

    /// Within the broker's budget, or else within its own share of that.
    pub(super) fn may_read_ahead(&self, state: &State) -> bool {
        let context = &self.broker.context;
        let budget = context.settings.subscription_memory();
        context.metrics.subscription_bytes.get() < budget as i64 || state.memory < context.per_subscription(budget)
    }

    /// Wakes one: when that is done, it comes here again for the next.
    fn wake_waiters(&self, state: &mut State) {
        if state.waiters.is_empty() {
            return;
        }
        let read_ahead = self.may_read_ahead(state);
        let State { machine, waiters, .. } = state;
        let is_answered =
            |it: &Waiter| machine.has_ready(it.consumer, it.window) || machine.in_flight_at(it.consumer).is_none();
        let chosen = waiters.iter().position(is_answered).or_else(|| {
            machine.wanted(read_ahead)?;
            waiters.iter().position(|waiter| machine.has_room(waiter.consumer, waiter.window))
        });
        if let Some(waiter) = chosen.and_then(|index| waiters.remove(index)) {
            waiter.wakeup.notify_one();
        }
    }

    pub(super) fn close(&self) {
        self.close_locked(&mut self.state.lock());
    }

    pub(super) fn close_locked(&self, state: &mut State) {
        if !std::mem::replace(&mut state.closed, true) {
            let metrics = &self.broker.context.metrics;
            metrics.subscriptions_loaded.dec();
            metrics.subscription_bytes.dec_by(std::mem::take(&mut state.memory) as i64);
            state.waiters.drain(..).for_each(|waiter| waiter.wakeup.notify_one());
            self.timer_wakeup.notify_one();
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.close();
    }
}
