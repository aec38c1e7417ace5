//! One topic's turn on a link: its settings, schemas, records and home.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use esker_types::{ClusterId, ErrorCode, Offset, Result, Timestamp, TopicConfig, TopicName, limits};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::agenda::Agenda;
use super::freight::{load, origin_bytes};
use super::reading::Reading;
use super::wire::{Contents, Done, Errand, Stretch, by_size, malformed};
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
    /// What the shard has of that.
    stored: Outflow,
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

    fn stretch(&self, offsets: Range<Offset>, follows_another: bool, contents: Contents) -> Errand {
        let stretch = Stretch {
            log: self.head.topic.id,
            restores: self.head.restores.clone(),
            start: self.head.start_offset,
            offsets,
            follows_another,
            has_key_versions: self.head.config.has_key_versions(),
            is_from_copy: self.home.is_copy,
        };
        Errand::Records(stretch, contents)
    }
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
                Ok(Some(Standing { head, stored: outflow.clone(), outflow, home: home.unwrap_or_default() }))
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
        standing.outflow.remote = Some(remote);
        let outcome = self.send_all(name, &mut standing, is_wary).await;
        if outcome.as_ref().is_err_and(|error| error.code == ErrorCode::NotFound) {
            standing.outflow = Outflow::default();
        }
        self.store_outflow(name, &mut standing).await.and(outcome)
    }

    async fn store_outflow(&self, name: &TopicName, standing: &mut Standing) -> Result<()> {
        let Standing { head, outflow, stored, .. } = standing;
        if outflow != stored {
            self.shard.put_beside(name, head.topic, head.topic.outflow(&self.agenda.link).put(outflow)?).await?;
            stored.clone_from(outflow);
        }
        Ok(())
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
                _ => wanted_next(
                    self.agenda.courier.ask(name, standing.stretch(start..start, false, Contents::default())).await?,
                )?,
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
        let (courier, head) = (&self.agenda.courier, &standing.head);
        let mut reading = Reading {
            pieces: TopicReader::new(self.broker, name, head.topic, end).pieces(from..end, courier.takes_pages()),
            rest: None,
            most_records: if head.config.has_key_versions() { limits::VERSIONED_APPEND_RECORDS } else { usize::MAX },
            most_bytes: courier.stretch_bytes,
            origin_bytes: origin_bytes(&self.shard.context.settings.cluster),
        };
        let (mut unanswered, mut long_read) = (VecDeque::<(Offset, BoxFuture<'static, Result<Done>>)>::new(), None);
        let mut noted = began;
        while from < end {
            let room = courier.room().await;
            let (pieces, schemas) = (reading.next().await?, standing.outflow.schemas.clone());
            let offsets = from..pieces.last().map_or(end, |piece| piece.records.end_offset());
            let bytes = pieces.iter().map(|piece| piece.records.byte_len()).sum();
            let (contents, body) = by_size(bytes, move || Ok(load(pieces, from, &schemas))).await?;
            from = offsets.end;
            let answer = courier.send(name, standing.stretch(offsets, !unanswered.is_empty(), contents), body, room);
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
            long_read = long_read.or_else(|| courier.long_reads.try_acquire().ok());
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
