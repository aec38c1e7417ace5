//! Takes another cluster's records, each once and in order.

use std::pin::pin;
use std::time::Duration;

use esker_types::{Batch, Error, Offset, Result, TopicName};
use tokio::time::{Instant, timeout_at};

use super::append::PreparedAppend;
use super::draft::{Draft, Interruption, Step};
use super::subscriptions::Measured;
use super::versions::Counting;
use super::{Shard, missing};
use crate::links::Stretch;
use crate::state::link_rows::Inflow;
use crate::state::partition_rows::TopicKind;
use crate::state::rows::TopicHead;

/// How long a stretch waits for one that was sent before it, on another connection.
const OVERTAKING: Duration = Duration::from_secs(5);
/// Marks the error by which a draft asks to wait. It reaches no client.
const EARLY: &str = "stretch_early";

impl Inflow {
    /// After a restore at the origin, the offsets that it had lost stand for new records.
    fn brought_to(self, stretch: &Stretch) -> Result<Self> {
        let incarnation = stretch.restores.last().map_or(0, |restore| restore.incarnation);
        if incarnation < self.incarnation {
            return Err(Error::invalid("the records are from before their cluster was restored"));
        }
        let since = stretch.restores.iter().filter(|restore| restore.incarnation > self.incarnation);
        let next = since.fold(self.next, |next, restore| next.min(restore.end));
        Ok(Self { incarnation, next: next.max(stretch.start) })
    }
}

struct Arrival<'a> {
    name: &'a TopicName,
    origin: &'a str,
    stretch: &'a Stretch,
    records: PreparedAppend,
}

impl Arrival<'_> {
    fn draft(&self, draft: &mut Draft<'_>, measured: Option<&Measured>, may_wait: bool) -> Step<Offset> {
        let Self { name, origin, stretch, records } = self;
        let mut head = draft.get(&TopicHead::key(name))?.ok_or_else(|| missing(name))?;
        let misfit = match head.kind {
            TopicKind::Parent(_) => Some("is partitioned in only one of the clusters"),
            _ if head.topic.id == stretch.log => Some("is in both clusters from one bucket; delete one of the two"),
            _ if head.config.has_key_versions() != stretch.has_key_versions => {
                Some("has key versions in only one of the clusters")
            }
            _ => None,
        };
        if let Some(misfit) = misfit {
            return Err(Error::invalid(format!("{name} {misfit}")).into());
        }
        let key = head.topic.inflow(stretch.log);
        let mut inflow = draft.get(&key)?.unwrap_or_default().brought_to(stretch)?;
        if stretch.offsets.start > inflow.next && may_wait {
            return Err(Interruption::Failed(Error::unavailable("it is early").with(EARLY, 1)));
        }
        if stretch.offsets.start > inflow.next || stretch.offsets.end <= inflow.next {
            return Ok(inflow.next);
        }
        let is_old = |offset: Option<Offset>| offset.is_some_and(|offset| offset < inflow.next);
        let old = records.batch.iter().take_while(|it| is_old(it.record.origin.map(|origin| origin.offset))).count();
        if old < records.batch.len() {
            if stretch.has_key_versions {
                draft.check_from_home(name, &head, origin, stretch.is_from_copy)?;
                draft.count_versions(
                    &head,
                    &records.batch.clone().within(Offset(old as u64)..Offset::MAX),
                    Counting::Copying,
                )?;
            }
            head.take_room(name, records.batch.byte_len() as u64, measured)?;
            records.add_to(draft, &mut head, old as u64);
            draft.put_grown(name, head)?;
        }
        inflow.next = stretch.offsets.end;
        draft.change(key.put(&inflow)?);
        Ok(inflow.next)
    }
}

impl Shard {
    /// Gives the origin's offset from which records are wanted next.
    pub(crate) async fn take_stretch(
        &self,
        name: &TopicName,
        origin: &str,
        stretch: &Stretch,
        records: &Batch,
    ) -> Result<Offset> {
        let arrival = Arrival { name, origin, stretch, records: PreparedAppend::of_checked(records.clone()) };
        let deadline = Instant::now() + OVERTAKING;
        loop {
            let mut arrived = pin!(self.arrivals.notified());
            arrived.as_mut().enable();
            let may_wait = stretch.follows_another && Instant::now() < deadline;
            match self.sequence_append(name, |draft, measured| arrival.draft(draft, measured, may_wait)).await {
                Err(error) if error.details.contains_key(EARLY) => _ = timeout_at(deadline, arrived).await,
                sequenced => {
                    self.arrivals.notify_waiters();
                    return sequenced?.durable().await;
                }
            }
        }
    }
}
