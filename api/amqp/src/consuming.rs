//! Consumers and `basic.get`. Each is a consumer of the queue's subscription, whose window is the prefetch.

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, AMQPHardError, basic};
use amq_protocol::types::ShortString;
use esker_broker::{Note, Session, Subscription};
use esker_socket::Outbox;
use esker_types::subscription::{Delivered, Receive};
use esker_types::{Error, ErrorCode, Result, StoredRecord, Timestamp, limits};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Connection;
use crate::message::Message;
use crate::refusal::{Outcome, Refusal};
use crate::settling::{Held, Verdict};
use crate::topology::{CONSUMER, Queue};
use crate::wire::{method, short};

const CONSUME: (u16, u16) = (60, 20);
/// In place of no limit.
const WIDEST_WINDOW: u64 = 100_000;
const BATCH: Receive =
    Receive { max: 256, max_bytes: 256 * limits::KIB, wait: Duration::from_secs(20), linger: Duration::ZERO };
const RETRY: Duration = Duration::from_secs(1);

/// Where deliveries come from. Each unsettled one has a reference.
pub(crate) struct Source {
    pub name: String,
    pub queue: Queue,
    pub subscription: Subscription,
    /// `None` for `basic.get`.
    pub tag: Option<ShortString>,
    acks_itself: bool,
}

pub(crate) struct Consumer {
    source: Arc<Source>,
    stop: CancellationToken,
    task: AbortOnDropHandle<Session>,
}

/// Received, and not yet sent on. Its consumer receives no more until all of it is.
pub(crate) struct Waiting {
    source: Arc<Source>,
    delivered: Delivered,
    _turn: Arc<OwnedSemaphorePermit>,
}

pub(crate) enum Event {
    Received(u16, Waiting),
    Ended(u16, Arc<Source>, Error),
}

impl Consumer {
    pub async fn stop(self) -> Option<(Arc<Source>, Session)> {
        self.stop.cancel();
        Some((self.source, self.task.await.ok()?))
    }
}

struct Feed {
    channel: u16,
    source: Arc<Source>,
    events: mpsc::UnboundedSender<Event>,
    outbox: Outbox,
}

impl Feed {
    async fn receive(&self, session: &mut Session) -> Error {
        let turns = Arc::new(Semaphore::new(1));
        while let Ok(turn) = turns.clone().acquire_owned().await.map(Arc::new) {
            self.outbox.drained().await;
            match session.receive(BATCH).await {
                Ok(all) => all.into_iter().for_each(|delivered| {
                    let waiting = Waiting { source: self.source.clone(), delivered, _turn: turn.clone() };
                    let _ = self.events.send(Event::Received(self.channel, waiting));
                }),
                Err(error) if error.code.retryable() => sleep(RETRY).await,
                Err(error) => return error,
            }
        }
        Error::internal("a consumer's turns have ended")
    }

    async fn deleted(&self, mut note: Note<Queue>) -> Error {
        loop {
            match note.watch(Duration::MAX).await {
                Ok(Some(queue)) if queue.id == self.source.queue.id => {}
                Ok(_) => return Error::not_found("the queue has been deleted"),
                Err(_) => sleep(RETRY).await,
            }
        }
    }

    async fn run(self, mut session: Session, note: Note<Queue>, stop: CancellationToken) -> Session {
        let ended = tokio::select! {
            () = stop.cancelled() => None,
            error = self.receive(&mut session) => Some(error),
            error = self.deleted(note) => Some(error),
        };
        if let Some(error) = ended {
            let _ = self.events.send(Event::Ended(self.channel, self.source, error));
        }
        session
    }
}

/// Why it must not be delivered.
fn cause_of_death(stored: &StoredRecord<'_>, message: &Message, delivery: u32, queue: &Queue) -> Option<&'static str> {
    let own = message
        .properties
        .expiration()
        .as_ref()
        .and_then(|millis| millis.as_str().parse().ok())
        .map(Duration::from_millis);
    if own.into_iter().chain(queue.arguments.ttl).any(|ttl| Timestamp::now().since(stored.publish_time) > ttl) {
        return Some("expired");
    }
    queue
        .arguments
        .delivery_limit
        .filter(|limit| u64::from(delivery) > limit.saturating_add(1))
        .map(|_| "delivery_limit")
}

impl Connection {
    async fn open_source(
        &self,
        name: String,
        tag: Option<ShortString>,
        acks_itself: bool,
        window: u64,
    ) -> Outcome<(Arc<Source>, Session)> {
        let open: usize =
            self.channels.values().map(|it| it.consumers.len() + it.getters.len() + it.leaving.len()).sum();
        if open >= limits::AMQP_CONSUMERS {
            return Err(Refusal::hard(AMQPHardError::RESOURCEERROR, format!("a connection may have {open} consumers")));
        }
        let queue = self.topology.queue(&name).await?;
        let (subscription, _) = self.topology.subscribe(&queue).await?;
        let consumer = format!("{}{:012x}", if tag.is_some() { CONSUMER } else { "get-" }, rand::random::<u64>() >> 16);
        let session = subscription.connect(&consumer.parse()?, window).await?;
        Ok((Arc::new(Source { name, queue, subscription, tag, acks_itself }), session))
    }

    pub async fn consume(&mut self, id: u16, asked: basic::Consume) -> Outcome<Option<AMQPClass>> {
        if let Some((argument, _)) = asked.arguments.inner().iter().find(|(name, _)| name.as_str().starts_with("x-")) {
            return Err(Refusal::precondition(format!("Esker does not support {argument} on a consumer")));
        }
        let (name, channel) = (self.queue_name(id, &asked.queue)?, self.channel(id)?);
        let tag = if asked.consumer_tag.is_empty() {
            short(&format!("amq.ctag-{:016x}", rand::random::<u64>()))
        } else {
            asked.consumer_tag
        };
        if channel.consumers.contains_key(tag.as_str()) {
            return Err(Refusal::hard(AMQPHardError::NOTALLOWED, format!("the channel has a consumer {tag} already")));
        }
        let window = if asked.no_ack || channel.prefetch == 0 { WIDEST_WINDOW } else { channel.prefetch.into() };
        let (source, session) = self.open_source(name, Some(tag.clone()), asked.no_ack, window).await?;
        if asked.exclusive && source.queue.owner.is_none() {
            return Err(Refusal::precondition("Esker supports an exclusive consumer only on an exclusive queue"));
        }
        if source.queue.auto_deletes {
            self.topology.change_queue(&source.name, source.queue.id, |queue| queue.has_had_consumer = true).await?;
        }
        let feed =
            Feed { channel: id, source: source.clone(), events: self.events.clone(), outbox: self.outbox.clone() };
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(feed.run(
            session,
            self.topology.queue_note(&source.name)?,
            stop.clone(),
        )));
        self.channel(id)?.consumers.insert(tag.to_string(), Consumer { source, stop, task });
        Ok((!asked.nowait).then_some(method!(Basic::ConsumeOk { consumer_tag: tag })))
    }

    /// What the client has been sent stays with it.
    pub async fn cancel(&mut self, id: u16, tag: &str) -> Outcome {
        let Some(consumer) = self.channel(id)?.consumers.remove(tag) else { return Ok(()) };
        let Some((source, session)) = consumer.stop().await else { return Ok(()) };
        let leaving = &mut self.channel(id)?.leaving;
        leaving.push((source.clone(), session));
        let count = leaving.iter().filter(|(other, _)| other.queue.id == source.queue.id).count() as u32;
        if source.queue.auto_deletes {
            self.topology.delete_if_unused(&source.name, &source.queue, count).await
        } else {
            Ok(())
        }
    }

    fn is_active(&self, id: u16, source: &Arc<Source>) -> bool {
        let consumer = self
            .channels
            .get(&id)
            .zip(source.tag.as_ref())
            .and_then(|(channel, tag)| channel.consumers.get(tag.as_str()));
        consumer.is_some_and(|consumer| Arc::ptr_eq(&consumer.source, source))
    }

    pub async fn take_event(&mut self, event: Event) -> Outcome {
        match event {
            Event::Received(id, waiting) => {
                if let Some(channel) = self.channels.get_mut(&id) {
                    channel.waiting.push_back(waiting);
                }
            }
            Event::Ended(id, source, _) if !self.is_active(id, &source) => {}
            Event::Ended(id, source, error) if error.code == ErrorCode::NotFound => {
                let consumer_tag = source.tag.clone().unwrap_or_default();
                self.cancel(id, consumer_tag.as_str()).await?;
                self.frames.method(id, method!(Basic::Cancel { consumer_tag, nowait: true }));
            }
            Event::Ended(id, _, error) => self.refuse(id, CONSUME, error.into()).await?,
        }
        Ok(())
    }

    /// Sends the first `count` records, and says whether any was alive.
    fn deliver(
        &mut self,
        id: u16,
        source: &Arc<Source>,
        delivered: &mut Delivered,
        count: usize,
        ready: u32,
        acks_itself: bool,
    ) -> bool {
        let (is_wanted, mut has_sent) = (source.tag.is_none() || self.is_active(id, source), false);
        let batch = delivered.batch.take(count, usize::MAX);
        let (holder, issuer) =
            (delivered.partition.and_then(|it| delivered.topic.partition(it).ok()), Arc::new(delivered.issuer.clone()));
        let Some(channel) = self.channels.get_mut(&id) else { return false };
        for (stored, stamp) in batch.iter().zip(delivered.stamps.drain(..batch.len())) {
            let holder = holder.clone().unwrap_or_else(|| delivered.topic.clone());
            let held = Held { source: source.clone(), holder, issuer: issuer.clone(), stamp };
            let message = Message::of(&stored, &source.name, self.frames.frame_bytes);
            let death = cause_of_death(&stored, &message, stamp.delivery, &source.queue).map(Verdict::Dead);
            if let Some(verdict) = (!is_wanted).then_some(Verdict::Requeue).or(death) {
                self.settled.push((id, held, verdict));
                continue;
            }
            (channel.delivered, has_sent) = (channel.delivered + 1, true);
            let (delivery_tag, redelivered, Message { exchange, routing_key, properties, body }) =
                (channel.delivered, stamp.delivery > 1, message);
            let method = match source.tag.clone() {
                Some(consumer_tag) => {
                    method!(Basic::Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key })
                }
                None => {
                    method!(Basic::GetOk { delivery_tag, redelivered, exchange, routing_key, message_count: ready })
                }
            };
            self.frames.content(id, method, properties, &body);
            if acks_itself {
                self.settled.push((id, held, Verdict::Done));
            } else {
                channel.unacked.insert(delivery_tag, held);
            }
        }
        has_sent
    }

    pub fn deliver_waiting(&mut self) {
        let busy: Vec<_> =
            self.channels.iter().filter(|(_, channel)| !channel.waiting.is_empty()).map(|(id, _)| *id).collect();
        for id in busy {
            for mut waiting in self.channel(id).map(|channel| std::mem::take(&mut channel.waiting)).unwrap_or_default()
            {
                let (source, is_active) = (&waiting.source, self.is_active(id, &waiting.source));
                while let Ok(channel) = self.channel(id) {
                    let is_limited = channel.shared_prefetch > 0 && is_active && !source.acks_itself;
                    let room = if is_limited {
                        usize::from(channel.shared_prefetch).saturating_sub(channel.unacked.len())
                    } else {
                        usize::MAX
                    };
                    if waiting.delivered.batch.is_empty() || room == 0 {
                        channel.waiting.extend(Some(waiting).filter(|waiting| !waiting.delivered.batch.is_empty()));
                        break;
                    }
                    self.deliver(id, source, &mut waiting.delivered, room, 0, source.acks_itself);
                }
            }
        }
    }

    pub async fn get(&mut self, id: u16, asked: &basic::Get) -> Outcome {
        let name = self.queue_name(id, &asked.queue)?;
        let queue = self.topology.queue(&name).await?;
        let known = self.channel(id)?.getters.remove(&name).filter(|(source, _)| source.queue.id == queue.id);
        let (source, mut session) = if let Some(known) = known {
            known
        } else {
            self.open_source(name.clone(), None, false, WIDEST_WINDOW).await?
        };
        let got = self.get_from(id, &source, &mut session, asked.no_ack).await;
        self.channel(id)?.getters.insert(name, (source, session));
        Ok(got?)
    }

    async fn get_from(
        &mut self,
        id: u16,
        source: &Arc<Source>,
        session: &mut Session,
        acks_itself: bool,
    ) -> Result<()> {
        while let Some(mut delivered) = session.receive(Receive { max: 1, ..Receive::default() }).await?.pop() {
            let (ready, _) = self.topology.count(&source.queue).await?;
            if self.deliver(id, source, &mut delivered, 1, ready, acks_itself) {
                return Ok(());
            }
        }
        self.frames.method(id, method!(Basic::GetEmpty {}));
        Ok(())
    }
}
