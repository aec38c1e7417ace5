//! Which writers are attached to each topic. That is known only in memory, from their heartbeats; what keeps an
//! append safe is the epoch in the topic's head, and the writer's own row.

use std::collections::HashMap;
use std::time::Duration;

use esker_types::writer::{Access, Attachment, Writer, WriterStep};
use esker_types::{Error, ErrorCode, ProducerName, Result, TopicId, TopicName, limits};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Shard;
use super::draft::{Draft, Step};
use super::parents::partitioned;
use crate::state::partition_rows::TopicKind;
use crate::state::row::Change;
use crate::state::rows::TopicHead;

/// Twice this, after a takeover, and every writer that is alive has been heard.
pub const WRITER_HEARTBEAT: Duration = Duration::from_secs(2);
const SILENCE: Duration = Duration::from_secs(7);

struct Seat {
    session: u64,
    since: Instant,
    heard: Instant,
    is_waiting: bool,
}

#[derive(Default)]
struct Seats {
    by_name: HashMap<ProducerName, Seat>,
    /// It has the topic alone, if it still has a seat that is not waiting.
    sole: Option<ProducerName>,
}

impl Seats {
    fn sole_other_than(&self, name: &ProducerName) -> Option<&ProducerName> {
        self.sole.as_ref().filter(|sole| *sole != name && self.by_name.get(sole).is_some_and(|seat| !seat.is_waiting))
    }

    fn sit(&mut self, writer: &Writer, is_waiting: bool) {
        let (session, now) = (writer.session, Instant::now());
        let since =
            self.by_name.get(&writer.name).filter(|seat| seat.session == session).map_or(now, |seat| seat.since);
        self.by_name.insert(writer.name.clone(), Seat { session, since, heard: now, is_waiting });
        if writer.access == Access::Shared {
            self.sole.take_if(|sole| *sole == writer.name);
        } else if !is_waiting {
            self.sole = Some(writer.name.clone());
        }
    }

    /// `None` if it may write. `is_sure` says that every writer has been heard since the takeover.
    fn obstacle(&self, writer: &Writer, epoch: u64, is_sure: bool) -> Option<Attachment> {
        let own = self.by_name.get(&writer.name);
        let mut others = self.by_name.iter().filter(|(name, _)| **name != writer.name).map(|(_, seat)| seat);
        let is_ahead = |other: &Seat| !other.is_waiting || own.is_none_or(|own| other.since < own.since);
        match writer.access {
            _ if writer.epoch.is_some_and(|held| held < epoch) => {
                Some(Attachment::Fenced("another producer has had the topic since".into()))
            }
            Access::Fencing => None,
            _ if !writer.is_anonymous && own.is_some_and(|seat| seat.session != writer.session) => {
                Some(Attachment::Busy(format!("a producer named {:?} is connected already", writer.name.as_str())))
            }
            Access::Shared => self
                .sole_other_than(&writer.name)
                .map(|sole| Attachment::Busy(format!("producer {:?} has the topic to itself", sole.as_str()))),
            Access::Exclusive if others.any(|other| !other.is_waiting) => {
                Some(Attachment::Fenced("the topic has other producers".into()))
            }
            Access::Queued if writer.epoch.is_some() => {
                others.any(|other| !other.is_waiting).then_some(Attachment::Waiting)
            }
            Access::Queued if others.any(is_ahead) => Some(Attachment::Waiting),
            _ => (!is_sure && epoch > 0 && writer.epoch.is_none()).then_some(Attachment::Waiting),
        }
    }
}

pub(super) struct Writers {
    opened: Instant,
    /// With when silent ones were last removed.
    topics: Mutex<(HashMap<TopicId, Seats>, Instant)>,
}

impl Default for Writers {
    fn default() -> Self {
        Self { opened: Instant::now(), topics: Mutex::new((HashMap::new(), Instant::now())) }
    }
}

impl Writers {
    fn with<T>(&self, topic: TopicId, work: impl FnOnce(&mut Seats) -> T) -> T {
        let (topics, swept) = &mut *self.topics.lock();
        if swept.elapsed() > WRITER_HEARTBEAT / 2 {
            *swept = Instant::now();
            topics.retain(|_, seats| {
                seats.by_name.retain(|_, seat| seat.heard.elapsed() < SILENCE);
                !seats.by_name.is_empty()
            });
        }
        work(topics.entry(topic).or_default())
    }
}

impl Shard {
    /// Creates the topic if it is missing. One that is told to wait keeps its place in line by asking again.
    pub(crate) async fn attach(&self, name: &TopicName, writer: &Writer) -> Result<Attachment> {
        let is_sure = self.writers.opened.elapsed() > 2 * WRITER_HEARTBEAT;
        self.decide(|draft| {
            let existing = draft.get(&TopicHead::key(name))?;
            let progress = existing.as_ref().map(|head| draft.get(&head.topic.writer(&writer.name))).transpose()?;
            let mut head = existing.clone().map_or_else(|| draft.implied_head(name), Ok)?;
            if let TopicKind::Parent(_) = head.kind {
                return Err(partitioned(name).into());
            }
            let obstacle = self.writers.with(head.topic.id, |seats| {
                let obstacle = seats.obstacle(writer, head.writer_epoch, is_sure);
                if obstacle.is_none() && writer.access == Access::Fencing {
                    seats.by_name.retain(|_, seat| seat.is_waiting);
                }
                if matches!(obstacle, None | Some(Attachment::Waiting)) {
                    seats.sit(writer, obstacle.is_some());
                }
                obstacle
            });
            if let Some(obstacle) = obstacle {
                return Ok(obstacle);
            }
            head.writer_epoch += u64::from(writer.access != Access::Shared && writer.epoch != Some(head.writer_epoch));
            if existing.as_ref() != Some(&head) {
                draft.change(TopicHead::key(name).put(&head)?);
            }
            Ok(Attachment::Ready { epoch: head.writer_epoch, progress: progress.flatten().unwrap_or_default() })
        })
        .await
    }

    /// Says whether the writer, which attached in `epoch`, still has its place.
    pub(crate) async fn hear_writer(&self, name: &TopicName, writer: &Writer, epoch: u64) -> Result<bool> {
        let head = self.inspect(|memory| memory.head(name)).await?;
        Ok(self.writers.with(head.topic.id, |seats| {
            let is_own = seats.by_name.get(&writer.name).is_none_or(|seat| seat.session == writer.session);
            let stays = is_own && head.writer_epoch == epoch && seats.sole_other_than(&writer.name).is_none();
            if stays {
                seats.sit(writer, false);
            }
            stays
        }))
    }

    pub(crate) async fn writers(&self, name: &TopicName) -> Result<Vec<ProducerName>> {
        let head = self.inspect(|memory| memory.head(name)).await?;
        let writing = |seats: &mut Seats| {
            seats.by_name.iter().filter(|(_, seat)| !seat.is_waiting).map(|(name, _)| name.clone()).collect()
        };
        Ok(self.writers.with(head.topic.id, writing))
    }

    pub(crate) async fn detach(&self, name: &TopicName, writer: &Writer) -> Result<()> {
        let head = self.inspect(|memory| memory.head(name)).await?;
        self.writers.with(head.topic.id, |seats| {
            if seats.by_name.get(&writer.name).is_some_and(|seat| seat.session == writer.session) {
                seats.by_name.remove(&writer.name);
            }
        });
        Ok(())
    }
}

impl Draft<'_> {
    pub(super) fn take_step(&mut self, head: &TopicHead, step: &WriterStep) -> Step<()> {
        let key = head.topic.writer(&step.name);
        let stored = self.get(&key)?.map_or(0, |stored| stored.appends);
        if head.writer_epoch != step.epoch || stored + 1 != step.progress.appends {
            let message =
                format!("producer {:?} has been fenced, or an earlier append of it is missing", step.name.as_str());
            return Err(Error::new(ErrorCode::SequenceGap, message).into());
        }
        let expires = step.is_anonymous.then(|| self.now().plus(limits::IDEMPOTENCY_WINDOW));
        self.change(Change { expires, ..key.put(&step.progress)? });
        Ok(())
    }
}
