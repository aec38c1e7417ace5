//! One topic's turn on a link: its settings, schemas, records and home.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use esker_types::{
    Batch, BatchBuilder, Bundling, ClusterId, ErrorCode, Offset, Origin, Record, Result, StoredRecord, Timestamp,
    TopicConfig, TopicName, limits,
};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};
use tokio::time::Instant;

use super::agenda::Agenda;
use super::wire::{Done, Errand, Stretch, by_size, malformed};
use crate::Broker;
use crate::cursor::TopicReader;
use crate::shard::Shard;
use crate::state::link_rows::{Home, Outflow};
use crate::state::partition_rows::TopicKind;
use crate::state::rows::TopicHead;

/// After this a topic lets others have a turn. It first waits for all answers, which leaves the link idle for a round trip.
const TURN: Duration = Duration::from_secs(10);
/// Within a turn, how far it has come is stored this often, and its lag brought up to date.
const NOTE_EVERY: Duration = Duration::from_secs(1);
/// A stretch grows to this so as not to part records that a protocol sent as one.
const BUNDLE_BYTES: usize = limits::PULSAR_CHUNKED_BYTES + limits::RECORD_BYTES;

#[derive(Clone, Copy, Default)]
pub(super) struct Behind {
    next: Offset,
    pub records: u64,
    /// When the first of them was published.
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy)]
pub(super) struct Sender<'a> {
    pub shard: &'a Shard,
    pub broker: &'a Broker,
    pub agenda: &'a Agenda,
}

/// A topic at one moment.
pub(super) struct Standing {
    pub head: TopicHead,
    pub outflow: Outflow,
    home: Home,
}

impl Standing {
    fn unsent(&self) -> Range<Offset> {
        self.outflow.next.clamp(self.head.start_offset, self.head.end_offset)..self.head.end_offset
    }

    fn partitions(&self) -> u32 {
        if let TopicKind::Partition(held) = self.head.kind { held.partitions } else { 0 }
    }

    fn is_open(&self) -> bool {
        self.outflow.partitions == Some(self.partitions())
    }

    fn has_moved(&self) -> bool {
        self.home.epoch > self.outflow.home_epoch && (self.home.is_forced || self.home.open_transactions == 0)
    }

    fn stretch(&self, offsets: Range<Offset>, follows_another: bool) -> Errand {
        Errand::Records(Stretch {
            log: self.head.topic.id,
            restores: self.head.restores.clone(),
            start: self.head.start_offset,
            offsets,
            follows_another,
            has_key_versions: self.head.config.has_key_versions(),
            is_from_copy: self.home.is_copy,
        })
    }
}

/// A topic's records, in pieces that suit a stretch.
struct Reading {
    batches: BoxStream<'static, Result<Batch>>,
    rest: Batch,
    most_records: usize,
}

impl Reading {
    /// Empty at the end.
    async fn next(&mut self, bytes: usize) -> Result<Vec<Batch>> {
        let (mut taken, mut records, mut size, mut continues) = (Vec::new(), 0, 0, false);
        while (size < bytes / 2 && records < self.most_records) || (continues && size < BUNDLE_BYTES) {
            if self.rest.is_empty() {
                let Some(batch) = self.batches.try_next().await? else { break };
                self.rest = batch;
            }
            let before = size;
            taken.push(self.rest.take_while(|stored, with_record| {
                let is_wanted = continues && size < BUNDLE_BYTES || size < bytes && records < self.most_records;
                if is_wanted {
                    (records, size) = (records + 1, before + with_record);
                    continues = stored.record.protocol.is_some() && Bundling::of(&stored.record).continues;
                }
                is_wanted
            }));
            if !self.rest.is_empty() {
                break;
            }
        }
        Ok(taken)
    }
}

/// The records that began here, as the other cluster is to store them.
fn for_export(batches: &[Batch], cluster: &str, schemas: &[(u32, u32)]) -> Bytes {
    let extra = cluster.len() + 20;
    let mut out = BatchBuilder::with_capacity(batches.iter().map(|batch| batch.byte_len() + extra * batch.len()).sum());
    for batch in batches {
        for StoredRecord { offset, publish_time, record } in batch.iter().filter(|it| it.record.origin.is_none()) {
            let there = |version| schemas.iter().find(|(here, _)| u64::from(*here) == version).map(|it| it.1.into());
            let (origin, schema_version) =
                (Some(Origin { cluster, offset, publish_time }), record.schema_version.and_then(there));
            out.push_copy(&Record { origin, schema_version, ..record });
        }
    }
    out.finish().body().clone()
}

fn wanted_next(done: Done) -> Result<Offset> {
    if let Done::Records(next) = done { Ok(next) } else { Err(malformed("its answer is of another kind")) }
}

impl Sender<'_> {
    /// `None` for a topic that is gone, or holds no records itself.
    pub(super) async fn standing(&self, name: &TopicName) -> Result<Option<Standing>> {
        let remote = self.agenda.courier.health.borrow().remote;
        self.shard
            .inspect(|memory| {
                let head = memory.get(&TopicHead::key(name))?.filter(|head| !matches!(head.kind, TopicKind::Parent(_)));
                let Some(mut head) = head else { return Ok(None) };
                let outflow = memory.get(&head.topic.outflow(&self.agenda.link))?;
                let outflow = outflow.filter(|row| remote.is_none() || row.remote == remote).unwrap_or_default();
                let home = if head.config.has_key_versions() { memory.get(&head.topic.home())? } else { None };
                head.enter(self.shard.context.incarnation);
                Ok(Some(Standing { head, outflow, home: home.unwrap_or_default() }))
            })
            .await
    }

    /// `None` if there is nothing to send.
    pub(super) async fn behind(&self, name: &TopicName, earlier: Option<Behind>) -> Result<Option<Behind>> {
        let standing = self.standing(name).await?;
        let Some(standing) = standing.filter(|it| !it.is_open() || !it.unsent().is_empty() || it.has_moved()) else {
            return Ok(None);
        };
        let Range { start: next, end } = standing.unsent();
        let since = match earlier.filter(|earlier| earlier.next == next).and_then(|earlier| earlier.since) {
            None => self.shard.publish_time_at(name, standing.head.topic, next).await?,
            known => known,
        };
        Ok(Some(Behind { next, records: end.0 - next.0, since }))
    }

    /// `is_wary` sends only one stretch, since the last turn failed.
    pub(super) async fn send_topic(&self, name: &TopicName, remote: ClusterId, is_wary: bool) -> Result<()> {
        let Some(mut standing) = self.standing(name).await? else { return Ok(()) };
        let (before, began) = (standing.outflow.clone(), Instant::now());
        standing.outflow.remote = Some(remote);
        let outcome = self.send_all(name, &mut standing, is_wary).await;
        if outcome.as_ref().is_err_and(|error| error.code == ErrorCode::NotFound) {
            standing.outflow = Outflow::default();
        }
        if standing.outflow != before || began.elapsed() > NOTE_EVERY {
            self.store_outflow(name, &standing).await?;
        }
        outcome
    }

    async fn store_outflow(&self, name: &TopicName, Standing { head, outflow, .. }: &Standing) -> Result<()> {
        self.shard.put_beside(name, head.topic, head.topic.outflow(&self.agenda.link).put(outflow)?).await
    }

    async fn send_all(&self, name: &TopicName, standing: &mut Standing, is_wary: bool) -> Result<()> {
        if !standing.is_open() {
            self.open(name, standing).await?;
        }
        if standing.has_moved() && standing.home.is_forced {
            self.send_home(name, standing).await?;
        }
        if !standing.unsent().is_empty() {
            self.send_schemas(name, &mut standing.outflow).await?;
            self.send_records(name, standing, is_wary).await?;
        }
        if standing.has_moved() && standing.is_open() && standing.unsent().is_empty() {
            self.send_home(name, standing).await?;
        }
        Ok(())
    }

    /// Has the topic created, and asks what the other cluster has of it.
    async fn open(&self, name: &TopicName, standing: &mut Standing) -> Result<()> {
        let partitions = Some(standing.partitions());
        let config = TopicConfig { partitions: partitions.filter(|count| *count > 0), ..standing.head.config.clone() };
        let start = standing.head.start_offset;
        let next =
            match self.agenda.courier.ask(name, Errand::Create { config, is_copy: standing.home.is_copy }).await? {
                Done::Created => start,
                _ => wanted_next(self.agenda.courier.ask(name, standing.stretch(start..start, false)).await?)?,
            };
        standing.outflow = Outflow { remote: standing.outflow.remote, next, partitions, ..Outflow::default() };
        Ok(())
    }

    async fn send_home(&self, name: &TopicName, standing: &mut Standing) -> Result<()> {
        let Home { cluster, epoch, is_forced, .. } = standing.home.clone();
        let cluster = cluster.unwrap_or_else(|| self.shard.context.settings.cluster.clone());
        self.agenda.courier.ask(name, Errand::Home { cluster, epoch, is_forced }).await?;
        standing.outflow.home_epoch = epoch;
        Ok(())
    }

    async fn send_schemas(&self, name: &TopicName, outflow: &mut Outflow) -> Result<()> {
        let registered = self.broker.router.registry(name).await?;
        let versions = || registered.registry.versions.iter().map(|(summary, _)| summary.version);
        outflow.schemas.retain(|(here, _)| versions().any(|version| version == *here));
        for version in versions() {
            if outflow.schemas.iter().all(|(here, _)| *here != version)
                && let Some(definition) = self.broker.router.definition(registered.topic, version).await?
                && let Done::Schema(there) = self.agenda.courier.ask(name, Errand::Schema(definition)).await?
            {
                outflow.schemas.push((version, there));
            }
        }
        Ok(())
    }

    /// Sends without waiting for answers, for as long as the link has room.
    async fn send_records(&self, name: &TopicName, standing: &mut Standing, is_wary: bool) -> Result<()> {
        let (began, Range { start: mut from, end }) = (Instant::now(), standing.unsent());
        let batches = TopicReader::new(self.broker, name, standing.head.topic, end).stream(from..end);
        let most_records =
            if standing.head.config.has_key_versions() { limits::VERSIONED_APPEND_RECORDS } else { usize::MAX };
        let mut reading = Reading { batches, rest: Batch::default(), most_records };
        let (mut unanswered, mut long_read) = (VecDeque::<(Offset, BoxFuture<'static, Result<Done>>)>::new(), None);
        let mut noted = began;
        while from < end {
            let room = self.agenda.courier.room().await;
            let batches = reading.next(self.agenda.courier.stretch_bytes).await?;
            let offsets = from..batches.last().map_or(end, Batch::end_offset);
            let (cluster, schemas) = (self.shard.context.settings.cluster.clone(), standing.outflow.schemas.clone());
            let bytes = batches.iter().map(Batch::byte_len).sum();
            let body = by_size(bytes, move || Ok(for_export(&batches, &cluster, &schemas))).await?;
            from = offsets.end;
            let answer = self.agenda.courier.send(name, standing.stretch(offsets, !unanswered.is_empty()), body, room);
            unanswered.push_back((from, answer.boxed()));
            while let Some((sent, answer)) =
                unanswered.front_mut().and_then(|(sent, it)| Some((*sent, it.now_or_never()?)))
            {
                unanswered.pop_front();
                if !standing.hear(sent, answer)? {
                    return Ok(());
                }
            }
            if noted.elapsed() > NOTE_EVERY {
                self.store_outflow(name, standing).await?;
                self.agenda.stir([name.clone()]);
                noted = Instant::now();
            }
            long_read = long_read.or_else(|| self.agenda.courier.long_reads.try_acquire().ok());
            if is_wary || long_read.is_none() || began.elapsed() > TURN {
                break;
            }
        }
        drop((reading, long_read));
        for (sent, answer) in unanswered {
            if !standing.hear(sent, answer.await)? {
                break;
            }
        }
        Ok(())
    }
}

impl Standing {
    /// Says whether to go on. If the other cluster lacks earlier records, its topic is new or restored.
    fn hear(&mut self, sent: Offset, answer: Result<Done>) -> Result<bool> {
        let is_stored = wanted_next(answer?)? >= sent;
        match is_stored {
            true => self.outflow.next = sent,
            false => self.outflow.partitions = None,
        }
        Ok(is_stored)
    }
}
