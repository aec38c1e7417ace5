//! Queues. A lasting one is the topic of its name, which keeps its records when the queue goes. An exclusive or
//! auto-delete one has a temporary topic.

use std::collections::BTreeSet;
use std::time::Duration;

use amq_protocol::protocol::AMQPSoftError;
use amq_protocol::types::FieldTable;
use esker_broker::{Note, Subscription};
use esker_socket::names::escaped;
use esker_types::subscription::{
    ChangeMode, Skip, SubscriptionChange, SubscriptionInfo, SubscriptionRef, SubscriptionSettings,
};
use esker_types::{ColumnPolicy, ErrorCode, Layout, Position, Result, Retention, Timestamp, TopicConfig, TopicName};
use serde::{Deserialize, Serialize};

use super::{Binding, Topology};
use crate::message::text_of;
use crate::refusal::{Outcome, Refusal};

const FOLDER: &str = "amqp-queues";
const SUBSCRIPTION: &str = "amqp";
/// The names of consumers begin so, unlike those behind `basic.get`.
pub(crate) const CONSUMER: &str = "consumer-";
/// An exclusive queue outlasts its connection's broker by this long.
pub(crate) const LEASE: Duration = Duration::from_secs(90);
/// RabbitMQ's default.
const ACK_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Arguments {
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_key: Option<String>,
    pub ttl: Option<Duration>,
    /// How often a message may come back.
    pub delivery_limit: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Queue {
    /// Tells it from an earlier one of its name.
    pub id: u64,
    pub topic: TopicName,
    pub is_durable: bool,
    pub auto_deletes: bool,
    pub has_had_consumer: bool,
    /// For an exclusive one: its connection, and when that is taken for lost.
    pub owner: Option<(u64, Timestamp)>,
    pub arguments: Arguments,
    /// Those that may have a binding to it.
    pub exchanges: BTreeSet<String>,
}

impl Arguments {
    pub fn of(table: &FieldTable) -> Outcome<Self> {
        let mut arguments = Self::default();
        for (name, value) in table {
            let (name, text) = (name.as_str(), text_of(value).unwrap_or_default());
            let number = || {
                text.parse().map_err(|_| Refusal::precondition(format!("{name} must be a number that is not negative")))
            };
            match (name, &text[..]) {
                ("x-dead-letter-exchange", _) => arguments.dead_letter_exchange = Some(text),
                ("x-dead-letter-routing-key", _) => arguments.dead_letter_key = Some(text),
                ("x-message-ttl", _) => arguments.ttl = Some(Duration::from_millis(number()?)),
                ("x-delivery-limit", _) => arguments.delivery_limit = Some(number()?),
                ("x-queue-type", "classic" | "quorum") | ("x-queue-mode", _) => {}
                _ if name.starts_with("x-") => {
                    return Err(Refusal::precondition(format!("Esker does not support {name}={text}")));
                }
                _ => {}
            }
        }
        // Such a queue is usually a timer, with no consumer.
        if arguments.ttl.is_some() && arguments.dead_letter_exchange.is_some() {
            return Err(Refusal::precondition(
                "Esker does not support x-message-ttl with dead-lettering: messages expire only on delivery",
            ));
        }
        Ok(arguments)
    }
}

impl Queue {
    fn is_abandoned(&self) -> bool {
        self.owner.is_some_and(|(_, until)| until < Timestamp::now())
    }

    pub fn binding(&self, name: &str) -> Binding {
        Binding { queue: name.to_owned(), topic: self.topic.clone() }
    }
}

fn unless_gone<T>(outcome: Result<T>) -> Result<()> {
    outcome.map(drop).or_else(|error| if error.code == ErrorCode::NotFound { Ok(()) } else { Err(error) })
}

impl Topology {
    pub fn queue_note(&self, name: &str) -> Result<Note<Queue>> {
        self.notes(FOLDER).note(name)
    }

    /// If this connection may use it.
    pub async fn find_queue(&self, name: &str) -> Outcome<Option<Queue>> {
        match self.queue_note(name)?.read().await?.cloned() {
            Some(queue) if queue.is_abandoned() => self.delete_queue(name, &queue).await.map(|()| None),
            Some(Queue { owner: Some((owner, _)), .. }) if owner != self.connection => Err(Refusal::soft(
                AMQPSoftError::RESOURCELOCKED,
                format!("queue {name:?} is another connection's alone"),
            )),
            found => Ok(found),
        }
    }

    pub async fn queue(&self, name: &str) -> Outcome<Queue> {
        self.find_queue(name).await?.ok_or_else(|| Refusal::missing("queue", name))
    }

    /// Unless it has been deleted since.
    pub async fn change_queue(&self, name: &str, id: u64, change: impl Fn(&mut Queue)) -> Outcome {
        let found =
            self.queue_note(name)?.update(|stored| stored.as_mut().filter(|queue| queue.id == id).map(&change)).await?;
        found.ok_or_else(|| Refusal::missing("queue", name))
    }

    fn subscription_of(&self, queue: &Queue) -> Result<Subscription> {
        Ok(self.broker.subscription(SubscriptionRef::on_topic(queue.topic.clone(), SUBSCRIPTION.parse()?)))
    }

    /// Creates it if need be, which also proves the right to consume.
    pub async fn subscribe(&self, queue: &Queue) -> Result<(Subscription, SubscriptionInfo)> {
        let subscription = self.subscription_of(queue)?;
        let settings = SubscriptionSettings { ack_timeout: Some(ACK_TIMEOUT), ..<_>::default() };
        let info = match subscription.describe().await {
            Err(error) if error.code == ErrorCode::NotFound => {
                subscription.configure(&SubscriptionChange { mode: ChangeMode::Ensure, settings, from: None }).await?
            }
            info => info?,
        };
        Ok((subscription, info))
    }

    /// Messages that are ready, and consumers.
    pub async fn count(&self, queue: &Queue) -> Result<(u32, u32)> {
        let (_, SubscriptionInfo { stats, consumers, .. }) = self.subscribe(queue).await?;
        let ready = stats.backlog.saturating_sub(stats.in_flight + stats.delayed).try_into().unwrap_or(u32::MAX);
        Ok((ready, consumers.iter().filter(|consumer| consumer.name.as_str().starts_with(CONSUMER)).count() as u32))
    }

    pub fn topic_for(&self, name: &str, id: u64, is_temporary: bool) -> Result<TopicName> {
        self.namespace.topic(&if is_temporary { format!("{}{id:016x}", TopicName::TEMPORARY) } else { escaped(name) })
    }

    /// Gives the queue that has the name afterwards. A temporary topic is noted first, so that it cannot be forgotten.
    pub async fn create_queue(&self, name: &str, new: &Queue) -> Outcome<Queue> {
        if !new.topic.is_temporary() {
            self.create_topic(new).await?;
        }
        let queue = self.queue_note(name)?.update(|stored| stored.get_or_insert_with(|| new.clone()).clone()).await?;
        self.create_topic(&queue).await?;
        Ok(queue)
    }

    pub async fn create_topic(&self, Queue { topic, .. }: &Queue) -> Result<()> {
        let mut config = TopicConfig::default();
        if topic.is_temporary() {
            config.retention = Retention { acknowledged: Some(true), ..Retention::default() };
            (config.layout, config.columns) = (Some(Layout::Packed), Some(ColumnPolicy::None));
        }
        match self.broker.partitions(topic).await? {
            Some(_) => Ok(()),
            None => self.broker.create_for_use(topic, config).await.map(drop),
        }
    }

    pub async fn purge(&self, queue: &Queue) -> Result<u32> {
        let skipped = self.subscribe(queue).await?.0.skip(&Skip::To(Position::Latest)).await?;
        Ok(skipped.try_into().unwrap_or(u32::MAX))
    }

    /// The note goes last, so that a deletion which is cut short can be repeated.
    pub async fn delete_queue(&self, name: &str, queue: &Queue) -> Outcome {
        match queue.topic.is_temporary() {
            true => unless_gone(self.broker.delete(&queue.topic).await)?,
            false => unless_gone(self.purge(queue).await)?,
        }
        let (mut note, binding) = (self.queue_note(name)?, queue.binding(name));
        while let Some(present) = note.read().await?.filter(|present| present.id == queue.id).cloned() {
            for exchange in &present.exchanges {
                self.unbind(exchange, &binding, None).await?;
            }
            note.replace(None).await?;
        }
        Ok(())
    }

    /// For an auto-delete queue. `leaving` of its consumers have been cancelled, and only settle what they hold.
    pub async fn delete_if_unused(&self, name: &str, queue: &Queue, leaving: u32) -> Outcome {
        match self.count(queue).await {
            Ok((_, consumers)) if consumers > leaving => Ok(()),
            Err(error) if error.code != ErrorCode::NotFound => Err(error.into()),
            _ => self.delete_queue(name, queue).await,
        }
    }

    /// Deletes the queues whose clients were lost together with their broker.
    pub async fn sweep(&self) -> Outcome {
        let mut after = None::<String>;
        loop {
            let page = self.notes(FOLDER).page::<Queue>("", after.as_deref()).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = Some(last.clone());
            for (name, queue) in &page {
                if queue.is_abandoned() {
                    self.delete_queue(name, queue).await?;
                } else if queue.auto_deletes && queue.has_had_consumer && queue.owner.is_none() {
                    self.delete_if_unused(name, queue, 0).await?;
                }
            }
        }
    }
}
