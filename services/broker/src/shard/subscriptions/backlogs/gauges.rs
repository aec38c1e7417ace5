//! Keeps the figures of a shard's subscriptions at hand, so that a scrape waits for nothing.

use std::sync::Arc;
use std::time::Duration;

use esker_subscription::Progress;
use esker_types::{Offset, Result, Timestamp};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{Backlog, SUBSCRIPTIONS_AT_ONCE};
use crate::shard::Shard;
use crate::state::backlog_rows::Listed;
use crate::state::row::{Change, Row};
use crate::state::rows::TopicHead;

/// Between rounds; up to the longer one if a round takes more than a twentieth of it.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A publish time may take a read of the bucket. Those that a round has not begun by then wait for the next.
const FIND_TIMES_FOR: Duration = Duration::from_secs(2);

/// What the next round must read again. An idle shard reads nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::shard) enum Staleness {
    #[default]
    Fresh,
    Figures,
    Directory,
}

impl Staleness {
    pub(in crate::shard) fn after(changes: &[Change]) -> Self {
        if changes.iter().any(|change| Listed::slot_in(&change.key).is_some()) {
            Self::Directory
        } else {
            Self::Figures
        }
    }
}

pub(crate) struct Reading {
    pub of: Listed,
    pub backlog: u64,
    pub progress: Progress,
    /// When the backlog's oldest record was published, as far as is known.
    pub oldest: Option<Timestamp>,
    /// The record that `oldest` is of, unless that is still to be found.
    oldest_at: Option<Offset>,
}

#[derive(Default)]
pub(crate) struct Readings {
    /// In the directory's order.
    pub all: Vec<Reading>,
    /// Whether the shard has more subscriptions than a broker reports.
    pub truncated: bool,
}

pub(in crate::shard) async fn measure_continually(shard: Arc<Shard>) {
    loop {
        let began = Instant::now();
        let staleness = std::mem::take(&mut shard.memory.lock().gauges);
        if staleness > Staleness::Fresh {
            // A failure is one that requests report too.
            let left = shard.take_readings(staleness).await.unwrap_or(staleness);
            shard.memory.lock().note_staleness(left);
        }
        sleep((20 * began.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

impl Shard {
    pub(crate) fn readings(&self) -> Arc<Readings> {
        self.subscriptions.readings.lock().clone()
    }

    /// Gives what it leaves for the next round.
    async fn take_readings(&self, staleness: Staleness) -> Result<Staleness> {
        let (earlier, most) = (self.readings(), self.context.settings.reported_subscriptions);
        let (listed, truncated): (Vec<Listed>, _) = if staleness == Staleness::Directory {
            let rows = self.scan_acknowledged(Listed::in_slots(&self.slots), most + 1).await?;
            (rows.iter().take(most).map(|(_, value)| Listed::decode(value)).collect::<Result<_>>()?, rows.len() > most)
        } else {
            (earlier.all.iter().map(|reading| reading.of.clone()).collect(), earlier.truncated)
        };
        let (count, until) = (listed.len(), Instant::now() + FIND_TIMES_FOR);
        let readings = stream::iter(listed).map(|of| self.take_reading(of, &earlier, until));
        let found: Vec<_> = readings.buffered(SUBSCRIPTIONS_AT_ONCE).try_collect().await?;
        let all: Vec<Reading> = found.into_iter().flatten().collect();
        let left = if truncated && all.len() < count {
            Staleness::Directory
        } else if all.iter().any(|reading| reading.backlog > 0 && reading.oldest_at.is_none()) {
            Staleness::Figures
        } else {
            Staleness::Fresh
        };
        *self.subscriptions.readings.lock() = Arc::new(Readings { all, truncated });
        Ok(left)
    }

    /// `None` if it is gone. A deleted topic's entries stay in the directory until its files go.
    async fn take_reading(&self, of: Listed, earlier: &Readings, until: Instant) -> Result<Option<Reading>> {
        let stored = self.inspect(|memory| {
            let head = memory.get(&TopicHead::key(&of.name))?.filter(|head| head.topic == of.topic);
            Ok(head.zip(memory.get(&of.topic.standing(of.id))?))
        });
        let Some((head, standing)) = stored.await? else { return Ok(None) };
        let place = |of: &Listed| (of.topic.slot, of.topic.id, of.id);
        let earlier = earlier.all.binary_search_by_key(&place(&of), |it| place(&it.of)).ok().map(|at| &earlier.all[at]);
        let progress = standing.progress;
        if earlier.is_none() && (progress.in_flight > 0 || progress.dead > 0) {
            // Deliveries time out and dead letters move only while it is loaded, as it was under the shard's last owner.
            let _ = self.live(&of.name, &of.member).await;
        }
        let Backlog { floor, records, .. } =
            Backlog::new(of.member.clone(), &progress, head.start_offset..head.end_offset);
        let (mut oldest, mut oldest_at) = earlier
            .filter(|_| records > 0)
            .map_or((None, None), |it| (it.oldest, it.oldest_at.filter(|at| *at == floor)));
        if records > 0
            && oldest_at.is_none()
            && Instant::now() < until
            && let Ok(time) = self.publish_time_at(&of.name, of.topic, floor).await
        {
            (oldest, oldest_at) = (time, Some(floor));
        }
        Ok(Some(Reading { of, backlog: records, progress, oldest, oldest_at }))
    }
}
