//! One receive on one topic: gathers records, or waits for some, and answers once their delivery is logged.

use std::sync::Arc;
use std::time::Duration;

use esker_subscription::{ConsumerId, Order, Visitor};
use esker_types::subscription::Stamp;
use esker_types::{Batch, Error, ErrorCode, Offset, Result, TopicName};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::live::{Live, State, Waiter};
use crate::shard::{Shard, moving};
use crate::state::subscription_rows::Member;

/// How long a receive that has some records goes on reading for more.
const FILL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Take {
    pub visitor: Visitor,
    /// Random. A repeat gives back what the first attempt took.
    pub ticket: u64,
    /// Zero takes nothing, and only says whether there is something.
    pub records: usize,
    pub bytes: usize,
    /// The most that the consumer may have in flight. Zero only shows that it is there.
    pub window: u64,
    pub wait: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Taken {
    pub batch: Batch,
    pub stamps: Vec<Stamp>,
    pub tag: u32,
    pub era: u64,
    pub has_more: bool,
    /// Whether the consumer is not standing by.
    pub is_served: bool,
    /// `None` if the consumer has been sent away meanwhile.
    pub in_flight: Option<u64>,
}

/// Keeps the consumer present, and undoes the receive unless it is answered.
struct Visit<'a> {
    live: &'a Live,
    consumer: ConsumerId,
    order: Order,
    wakeup: Arc<Notify>,
    answered: bool,
}

impl Visit<'_> {
    fn stop_waiting(&self, state: &mut State) {
        state.waiters.retain(|waiter| !Arc::ptr_eq(&waiter.wakeup, &self.wakeup));
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        let _ = self.live.with(|state| {
            self.stop_waiting(state);
            if !self.answered {
                state.machine.abandon(&self.order);
            }
            state.machine.end_request(self.consumer);
            Ok(())
        });
    }
}

enum Next {
    Answer,
    Read,
    Wait,
}

impl Shard {
    pub(crate) async fn take(&self, name: &TopicName, member: &Member, take: &Take) -> Result<Taken> {
        let live = self.live(name, member).await?;
        let consumer = live.with(|state| {
            state.machine.give_back(take.ticket);
            state.machine.begin_request(&take.visitor)
        })?;
        let order = Order::new(consumer, take.ticket, take.records, take.bytes, take.window);
        let mut visit = Visit { live: &live, consumer, order, wakeup: Arc::default(), answered: false };
        self.gather(&mut visit, take).await?;
        let mut taken = live.with(|state| {
            visit.stop_waiting(state);
            let (stamps, (tag, era)) = (state.machine.seal(&visit.order), live.tag_and_era(state));
            let (has_more, in_flight) =
                (state.machine.has_ready(consumer, take.window), state.machine.in_flight_at(consumer));
            let is_served = state.machine.is_served(consumer);
            Ok(Taken { batch: Batch::default(), stamps, tag, era, has_more, is_served, in_flight })
        })?;
        if !taken.stamps.is_empty() {
            let offsets: Vec<Offset> = taken.stamps.iter().map(|stamp| stamp.offset).collect();
            // The count is durable first, so that not even a record that crashes its broker comes back for ever.
            taken.batch = match tokio::try_join!(live.store(self), live.records_at(&offsets, usize::MAX)) {
                Ok(((), (batch, _))) => batch,
                // Retention has taken some of them: start again.
                Err(error) if error.code == ErrorCode::OffsetOutOfRange => return Err(moving()),
                Err(error) => return Err(error),
            };
            if taken.batch.len() < offsets.len() {
                live.forget_missing(&mut taken)?;
            }
        }
        visit.answered = true;
        Ok(taken)
    }

    async fn gather(&self, visit: &mut Visit<'_>, take: &Take) -> Result<()> {
        let (live, consumer) = (visit.live, visit.consumer);
        let wait_until = Instant::now() + take.wait;
        // Even a receive that does not wait gives a backlog in the bucket the time to arrive.
        let mut read_until = wait_until.max(Instant::now() + self.context.settings.patience);
        loop {
            let look = |state: &mut State| {
                visit.stop_waiting(state);
                state.machine.fill(&mut visit.order);
                let (is_ready, read_ahead) =
                    (state.machine.has_ready(consumer, take.window), live.may_read_ahead(state));
                if visit.order.is_full() || is_ready || state.machine.in_flight_at(consumer).is_none() {
                    return Ok(Next::Answer);
                }
                if state.machine.has_room(consumer, take.window) && state.machine.wanted(read_ahead).is_some() {
                    return Ok(if Instant::now() < read_until { Next::Read } else { Next::Answer });
                }
                if !visit.order.is_empty() || Instant::now() >= wait_until {
                    return Ok(Next::Answer);
                }
                if state.waiters.is_empty() {
                    live.timer_wakeup.notify_one();
                }
                state.waiters.push_back(Waiter { consumer, window: take.window, wakeup: visit.wakeup.clone() });
                Ok(Next::Wait)
            };
            match live.step(self, look).await? {
                Next::Answer => return Ok(()),
                Next::Wait => _ = timeout_at(wait_until, visit.wakeup.notified()).await,
                Next::Read => {
                    if !visit.order.is_empty() {
                        read_until = read_until.min(Instant::now() + FILL);
                    }
                    let is_patient = Instant::now() + self.context.settings.patience / 2 < read_until;
                    let choose = |state: &mut State| {
                        let read_ahead = live.may_read_ahead(state);
                        state.machine.wanted(read_ahead).filter(|_| !state.machine.has_ready(consumer, take.window))
                    };
                    match timeout_at(read_until, live.read(self, choose)).await {
                        // What it has is delivered, and the next receive meets the error.
                        Ok(Err(_)) if !visit.order.is_empty() => return Ok(()),
                        Ok(outcome) => _ = outcome?,
                        // A long scan may end unfinished, but one read that hangs must not look like an empty queue.
                        Err(_) if is_patient && visit.order.is_empty() => {
                            return Err(Error::unavailable("the subscription's records could not be read in time"));
                        }
                        Err(_) => {}
                    }
                }
            }
        }
    }
}

impl Live {
    /// A record that was erased after it was first read counts as acknowledged.
    fn forget_missing(&self, taken: &mut Taken) -> Result<()> {
        let mut present = taken.batch.iter().map(|stored| stored.offset).peekable();
        let is_missing = |stamp: &mut Stamp| present.next_if_eq(&stamp.offset).is_none();
        let missing: Vec<Stamp> = taken.stamps.extract_if(.., is_missing).collect();
        self.with(|state| state.machine.ack(&missing))
    }
}
