//! Everything but a receive that is asked of a subscription on one topic.

use std::ops::Range;
use std::time::Duration;

use esker_subscription::Visitor;
use esker_types::subscription::{ConsumerInfo, ConsumerName, MemberInfo, Nack, Skip, Stamp, SubscriptionStats};
use esker_types::{Offset, Position, Result, TopicName};
use serde::{Deserialize, Serialize};

use super::live::{Live, State};
use crate::shard::{Shard, moving};
use crate::state::subscription_rows::{Definition, Member};

/// What a consumer says of its deliveries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Settlement {
    Ack,
    Nack(Nack),
    Extend(Duration),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    /// An open transaction acknowledges some of its records.
    pub is_claimed: bool,
    pub definition: Definition,
    pub info: MemberInfo,
    pub consumers: Vec<ConsumerInfo>,
}

impl Shard {
    /// Runs `logic` on the subscription, and answers once its effect is durable.
    async fn change<T>(
        &self,
        name: &TopicName,
        member: &Member,
        logic: impl FnOnce(&Live, &mut State) -> Result<T>,
    ) -> Result<T> {
        let live = self.live(name, member).await?;
        let answer = live.step(self, |state| logic(&live, state)).await?;
        live.store(self).await.map(|()| answer)
    }

    /// As [`Self::change`], for what must not take effect later if it is refused now.
    async fn change_or_drop<T>(
        &self,
        name: &TopicName,
        member: &Member,
        logic: impl FnOnce(&mut State) -> Result<T>,
    ) -> Result<T> {
        let live = self.live(name, member).await?;
        let answer = live.step(self, logic).await?;
        live.store(self).await.inspect_err(|_| live.close()).map(|()| answer)
    }

    /// Gives the deliveries that it had no effect on.
    pub(crate) async fn settle(
        &self,
        name: &TopicName,
        member: &Member,
        issuer: (u32, u64),
        stamps: &[Stamp],
        settlement: &Settlement,
    ) -> Result<Vec<Stamp>> {
        self.change(name, member, |live, state| match settlement {
            _ if !live.is_of_this_era(state, issuer)? => Ok(stamps.to_vec()),
            Settlement::Ack => state.machine.ack(stamps).map(|()| Vec::new()),
            Settlement::Nack(nack) => state.machine.nack(stamps, nack),
            Settlement::Extend(by) => state.machine.extend(stamps, *by),
        })
        .await
    }

    pub(crate) async fn ack_offsets(&self, name: &TopicName, member: &Member, offsets: &[Offset]) -> Result<()> {
        self.change(name, member, |_, state| state.machine.ack_offsets(offsets)).await
    }

    pub(crate) async fn ack_through(&self, name: &TopicName, member: &Member, last: Offset) -> Result<()> {
        self.change(name, member, |_, state| state.machine.ack_through(last)).await
    }

    pub(crate) async fn give_back(&self, name: &TopicName, member: &Member, ticket: u64) -> Result<()> {
        self.live(name, member).await?.with(|state| {
            state.machine.give_back(ticket);
            Ok(())
        })
    }

    pub(crate) async fn retire(&self, name: &TopicName, member: &Member, consumer: &ConsumerName) -> Result<()> {
        self.live(name, member).await?.with(|state| {
            state.machine.retire(consumer);
            Ok(())
        })
    }

    pub(crate) async fn leave(
        &self,
        name: &TopicName,
        member: &Member,
        consumer: &ConsumerName,
        session: Option<u64>,
    ) -> Result<()> {
        self.change(name, member, |_, state| {
            state.machine.leave(consumer, session);
            Ok(())
        })
        .await
    }

    pub(crate) async fn release(&self, name: &TopicName, member: &Member, visitor: &Visitor) -> Result<()> {
        self.change(name, member, |_, state| {
            state.machine.take_back(visitor);
            state.machine.leave(&visitor.name, visitor.session);
            Ok(())
        })
        .await
    }

    /// Refuses an offset that the topic does not hold.
    pub(super) async fn offset_of(&self, name: &TopicName, position: &Position) -> Result<Offset> {
        let resolved = self.resolve(name, None, position).await?;
        resolved.check(name, None).map(|()| resolved.offset)
    }

    pub(crate) async fn seek(&self, name: &TopicName, member: &Member, to: &Position) -> Result<()> {
        let offset = self.offset_of(name, to).await?;
        self.change_or_drop(name, member, |state| {
            state.machine.seek(offset);
            (state.generation, state.burial, state.claims) = (state.generation + 1, None, <_>::default());
            Ok(())
        })
        .await
    }

    /// Gives how many unacknowledged records it passed over.
    pub(crate) async fn skip(&self, name: &TopicName, member: &Member, skip: &Skip) -> Result<u64> {
        match skip {
            Skip::Records(count) => {
                self.change_or_drop(name, member, |state| Ok(state.machine.skip_oldest(*count))).await
            }
            Skip::To(position) => {
                let offset = self.offset_of(name, position).await?;
                self.change_or_drop(name, member, |state| Ok(state.machine.skip_to(offset))).await
            }
        }
    }

    /// For records that the subscription with this id has acknowledged in another cluster.
    pub(crate) async fn pass_over(
        &self,
        name: &TopicName,
        member: &Member,
        id: u64,
        runs: &[Range<Offset>],
    ) -> Result<()> {
        self.change(name, member, |_, state| {
            runs.iter().filter(|_| state.definition.id == id).for_each(|run| state.machine.skip_run(run.clone()));
            Ok(())
        })
        .await
    }

    /// Makes dead letters deliverable again, if they came from this very log. Gives those that it no longer holds.
    pub(crate) async fn revive(
        &self,
        name: &TopicName,
        member: &Member,
        log: &str,
        offsets: &[Offset],
    ) -> Result<Vec<Offset>> {
        if self.live(name, member).await?.log_id() != log {
            return Ok(offsets.to_vec());
        }
        self.change_or_drop(name, member, |state| {
            // Were one to die again before its first move is noted, that note would bury it without a letter.
            let mut in_transit = state.burial.iter().flat_map(|burial| &burial.letters);
            if in_transit.any(|letter| offsets.contains(&letter.offset)) {
                return Err(moving());
            }
            Ok(state.machine.revive(offsets))
        })
        .await
    }

    pub(crate) async fn report(&self, name: &TopicName, member: &Member) -> Result<Report> {
        let live = self.live(name, member).await?;
        let look = |state: &mut State| {
            Ok((state.machine.progress(), state.machine.consumers(), state.definition.clone(), state.claims.any()))
        };
        let (progress, consumers, definition, is_claimed) = live.step(self, look).await?;
        let backlog = progress.backlog(live.offsets(self).await?.end);
        // The counts are worth having even while the bucket cannot say how old a record is.
        let oldest = self.publish_time_at(name, live.address.topic, progress.floor).await.ok().flatten();
        let stats = SubscriptionStats {
            backlog,
            in_flight: progress.in_flight,
            delayed: progress.delayed,
            oldest_age: oldest.map(|time| self.context.now().since(time)),
            counters: progress.counters,
        };
        Ok(Report {
            is_claimed,
            definition,
            info: MemberInfo { topic: name.clone(), next_offset: progress.floor, stats },
            consumers,
        })
    }
}
