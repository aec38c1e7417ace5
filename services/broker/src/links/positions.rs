//! Replicated subscriptions. Offsets differ between clusters, but each cluster's own records are in the same order
//! everywhere. So a position travels as one mark for each origin, and each side reads its own log to translate it.

use std::ops::Range;

use esker_types::subscription::{ChangeMode, Scope, SubscriptionChange, SubscriptionConfig, SubscriptionRef};
use esker_types::{ClusterId, Error, ErrorCode, Offset, Result, StoredRecord, Timestamp, TopicName, limits};
use futures::TryStreamExt;

use super::sends::Sender;
use super::wire::{Done, Errand, malformed};
use crate::cursor::TopicReader;
use crate::shard::{Report, missing};
use crate::state::backlog_rows::Listed;
use crate::state::link_rows::{Mark, Relayed};
use crate::state::subscription_rows::{Details, Member};
use crate::{Broker, calls};

/// What either side reads in one step.
const STEP_BYTES: usize = 64 * limits::MIB;
const STEP_RUNS: usize = limits::ACK_RECORDS;
/// Far more origins than a topic has.
const MARKS: usize = 1024;

/// Where a record began, and its place there.
fn source_of<'a>(stored: &StoredRecord<'a>, own: &'a str) -> (&'a str, (Timestamp, Offset)) {
    match stored.record.origin {
        Some(origin) => (origin.cluster, (origin.publish_time, origin.offset)),
        None => (own, (stored.publish_time, stored.offset)),
    }
}

impl Sender<'_> {
    /// Says whether there is more to send at once.
    pub(super) async fn send_positions(&self, name: &TopicName, remote: ClusterId) -> Result<bool> {
        let Some(standing) = self.standing(name).await? else { return Ok(false) };
        // A mark must not arrive before the records that it covers.
        let (mut has_more, sent) = (false, standing.head.start_offset..standing.outflow.next);
        for listed in self.shard.all_rows(Listed::of_topic(standing.head.topic)).await? {
            has_more |= self.send_position(&listed, sent.clone(), remote).await?;
        }
        Ok(has_more)
    }

    async fn send_position(&self, listed: &Listed, sent: Range<Offset>, remote: ClusterId) -> Result<bool> {
        let Listed { name, topic, member, id } = listed;
        let found = self.shard.inspect(|memory| {
            let definition = memory.get(&topic.definition(&member.label()))?.filter(|it| it.config.is_replicated);
            let Some((definition, standing)) = definition.zip(memory.get(&topic.standing(*id))?) else {
                return Ok(None);
            };
            let key = Details { topic: *topic, id: *id, generation: standing.generation }.relayed(&self.agenda.link);
            let row = memory.get(&key)?.filter(|row| row.remote == Some(remote));
            Ok(Some((
                definition,
                standing.progress,
                key,
                row.unwrap_or(Relayed { remote: Some(remote), ..<_>::default() }),
            )))
        });
        let Some((definition, progress, key, mut row)) = found.await? else { return Ok(false) };
        // What another cluster has passed over here is not sent back, where it could undo a seek.
        let settled = progress.counters.acked + progress.counters.dead_lettered;
        if row.settled == Some(settled) {
            return Ok(false);
        }
        self.advance(&mut row, listed, sent.start..progress.floor.min(sent.end)).await?;
        let errand = Errand::Position { of: definition.subscription, config: definition.config, marks: row.marks };
        let Done::Position { marks, has_more } = self.agenda.courier.ask(name, errand).await? else {
            return Err(malformed("its answer is of another kind"));
        };
        let has_more = has_more || row.scanned < progress.floor;
        (row.marks, row.settled) = (marks, (!has_more).then_some(settled));
        self.shard.put_beside(name, *topic, key.put(&row)?).await.map(|()| has_more)
    }

    /// Moves the marks over some of the records in `acknowledged`.
    async fn advance(&self, row: &mut Relayed, listed: &Listed, acknowledged: Range<Offset>) -> Result<()> {
        let offsets = row.scanned.max(acknowledged.start)..acknowledged.end;
        let mut batches = TopicReader::new(self.broker, &listed.name, listed.topic, offsets.end).stream(offsets);
        let mut bytes = 0;
        while let Some(batch) = batches.try_next().await? {
            for stored in &batch {
                let (cluster, last) = source_of(&stored, &self.shard.context.settings.cluster);
                match row.marks.iter_mut().find(|mark| mark.cluster == cluster) {
                    Some(mark) => (mark.last, mark.is_reached) = (last, false),
                    None => {
                        row.marks.push(Mark { cluster: cluster.to_owned(), last, resume: Offset(0), is_reached: false })
                    }
                }
            }
            bytes += batch.byte_len();
            if bytes > STEP_BYTES {
                row.scanned = batch.end_offset();
                return Ok(());
            }
        }
        row.scanned = row.scanned.max(acknowledged.end);
        Ok(())
    }
}

/// Finds the records that marks cover.
struct Search<'a> {
    own: &'a str,
    marks: Vec<Mark>,
    /// One past the last record that it has looked at.
    at: Offset,
    covered: Vec<Range<Offset>>,
}

impl Search<'_> {
    fn look_at(&mut self, stored: &StoredRecord<'_>) {
        let (cluster, place) = source_of(stored, self.own);
        // Offsets without a record before it go with it.
        let span = std::mem::replace(&mut self.at, stored.offset.next())..self.at;
        let is_its = |mark: &&mut Mark| !mark.is_reached && mark.resume <= stored.offset && mark.cluster == cluster;
        let Some(mark) = self.marks.iter_mut().find(is_its) else { return };
        mark.is_reached = place >= mark.last;
        mark.resume = if place <= mark.last { span.end } else { span.start };
        match self.covered.last_mut() {
            _ if place > mark.last => {}
            Some(run) if run.end == span.start => run.end = span.end,
            _ => self.covered.push(span),
        }
    }

    fn open_marks(&mut self) -> impl Iterator<Item = &mut Mark> {
        self.marks.iter_mut().filter(|mark| !mark.is_reached)
    }
}

impl Broker {
    /// Passes over the records that the same subscription has acknowledged in another cluster.
    pub(super) async fn take_position(
        &self,
        name: &TopicName,
        of: SubscriptionRef,
        config: SubscriptionConfig,
        mut marks: Vec<Mark>,
    ) -> Result<Done> {
        let is_over_topic = match &of.scope {
            Scope::Topic(topic) => topic == name || name.parent().as_ref() == Some(topic),
            Scope::Namespace(namespace) => *namespace == name.namespace(),
        };
        if !is_over_topic || marks.len() > MARKS {
            return Err(malformed("its subscription does not fit its topic"));
        }
        let member = Member::of(&of);
        let report =
            || self.router.call(name, calls::DescribeSubscription { name: name.clone(), member: member.clone() });
        let Report { definition, info, .. } = match report().await {
            Err(error) if error.code == ErrorCode::NotFound => {
                marks.iter_mut().for_each(|mark| (mark.resume, mark.is_reached) = (Offset(0), false));
                let change = SubscriptionChange { mode: ChangeMode::Ensure, settings: config.into(), from: None };
                self.subscription(of.clone()).configure(&change).await?;
                report().await?
            }
            report => report?,
        };
        if !definition.config.is_replicated {
            return Err(Error::invalid(format!("{of} exists in both clusters, and is replicated in only one")));
        }
        let head = self.look_up(name.clone()).await?.ok_or_else(|| missing(name))?;
        let mut search = Search { own: &self.context.settings.cluster, marks, at: Offset(0), covered: Vec::new() };
        let resume = search.open_marks().map(|mark| mark.resume).min().unwrap_or(head.end_offset);
        search.at = resume.max(info.next_offset).max(head.start_offset);
        let mut batches = TopicReader::new(self, name, head.topic, head.end_offset).stream(search.at..head.end_offset);
        let (mut bytes, mut has_more) = (0, false);
        while !has_more
            && search.open_marks().next().is_some()
            && let Some(batch) = batches.try_next().await?
        {
            batch.iter().for_each(|stored| search.look_at(&stored));
            bytes += batch.byte_len();
            has_more = bytes > STEP_BYTES || search.covered.len() > STEP_RUNS;
        }
        let at = search.at;
        search.open_marks().for_each(|mark| mark.resume = mark.resume.max(at));
        let Search { marks, covered, .. } = search;
        if !covered.is_empty() {
            let call = calls::PassOver { name: name.clone(), member, id: definition.id, runs: covered };
            self.router.call(name, call).await?;
        }
        Ok(Done::Position { marks, has_more })
    }
}
