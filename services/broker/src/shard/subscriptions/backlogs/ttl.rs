//! Moves subscriptions past records that have waited longer than the topic's TTL.
//!
//! It reads what it passes over, since only a record itself says whether it is delayed.

use std::time::Duration;

use esker_types::{Offset, Result, Timestamp, TopicName};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::{Backlog, SUBSCRIPTIONS_AT_ONCE};
use crate::shard::Shard;
use crate::state::rows::TopicHead;
use crate::state::subscription_rows::Member;

/// How long one look reads on. The shard's other topics wait for it.
const READ_FOR: Duration = Duration::from_secs(2);

/// The records below `below` were published by `time`.
#[derive(Clone, Copy)]
struct Cutoff {
    below: Offset,
    time: Timestamp,
}

impl Shard {
    /// Gives when a record may next be too old.
    pub(super) async fn apply_ttl(
        &self,
        name: &TopicName,
        head: &TopicHead,
        ttl: Duration,
    ) -> Result<Option<Timestamp>> {
        let mut backlogs = self.backlogs(head).await?;
        backlogs.retain(|backlog| backlog.records > 0);
        let Some(floor) = backlogs.iter().map(|backlog| backlog.floor).min() else { return Ok(None) };
        let time = self.context.now().minus(ttl);
        let cutoff = Cutoff { below: self.first_after(name, head.topic, time).await?, time };
        let until = Instant::now() + READ_FOR;
        backlogs.retain(|backlog| backlog.floor < cutoff.below);
        let pass = |Backlog { member, .. }| async move { self.pass_expired(name, &member, cutoff, until).await };
        let left: Vec<_> =
            stream::iter(backlogs).map(pass).buffer_unordered(SUBSCRIPTIONS_AT_ONCE).try_collect().await?;
        let young = self.publish_time_at(name, head.topic, cutoff.below.max(floor)).await?;
        Ok(left.into_iter().chain([young]).flatten().min().map(|since| since.plus(ttl)))
    }

    /// Gives a time before which the age of no record that it leaves below the cutoff starts.
    async fn pass_expired(
        &self,
        name: &TopicName,
        member: &Member,
        Cutoff { below, time }: Cutoff,
        until: Instant,
    ) -> Result<Option<Timestamp>> {
        let live = self.live(name, member).await?;
        let mut is_unfinished = true;
        while is_unfinished {
            is_unfinished = live.read(self, |state| state.machine.expire(below, time)).await?;
            if Instant::now() >= until {
                break;
            }
        }
        live.store(self).await?;
        if is_unfinished { Ok(Some(time)) } else { live.with(|state| Ok(state.machine.earliest_delay())) }
    }

    /// As [`Self::revive`]. A record past the TTL would be passed over at once, so it too is left to be appended anew.
    pub(crate) async fn revive_young(
        &self,
        name: &TopicName,
        member: &Member,
        log: &str,
        offsets: &[Offset],
    ) -> Result<Vec<Offset>> {
        let head = self.inspect(|memory| memory.head(name)).await?;
        let below = match head.effective().time_to_live() {
            Some(ttl) => self.first_after(name, head.topic, self.context.now().minus(ttl)).await?,
            None => Offset(0),
        };
        let (mut left, young): (Vec<Offset>, Vec<_>) = offsets.iter().partition(|offset| **offset < below);
        left.extend(self.revive(name, member, log, &young).await?);
        Ok(left)
    }
}
