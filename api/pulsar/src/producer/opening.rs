//! Gives a producer its place at its topic, and keeps that alive.

use std::time::Duration;

use bytes::Bytes;
use esker_broker::{Broker, WRITER_HEARTBEAT};
use esker_types::subscription::{ChangeMode, SubscriptionChange};
use esker_types::writer::{Access, Attachment, Writer, WriterProgress};
use esker_types::{ErrorCode, TopicName};

use super::marks::{Marks, Rule};
use crate::connection::Link;
use crate::refusal::{Outcome, Refusal};
use crate::wire::{OpenProducer, ProducerOpened, ServerError};
use crate::{consumer, names, schemas};

/// How often one that waits for the topic asks again.
const WAITING: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Seat {
    pub topic: TopicName,
    pub writer: Writer,
}

pub(super) struct Opened {
    pub epoch: u64,
    pub appends: u64,
    pub marks: Marks,
}

impl Seat {
    pub fn new(asked: &OpenProducer) -> Outcome<Self> {
        let given = asked.name.as_deref().filter(|name| !name.is_empty());
        let name = given.map_or_else(|| format!("esker-{:016x}", rand::random::<u64>()), str::to_owned).parse()?;
        let access = [Access::Shared, Access::Exclusive, Access::Queued, Access::Fencing].get(asked.access() as usize);
        let access =
            *access.ok_or_else(|| Refusal::not_allowed(format!("there is no access mode {}", asked.access())))?;
        let (epoch, session) = (asked.topic_epoch.filter(|_| access != Access::Shared), rand::random());
        let is_anonymous = given.is_none() || asked.is_named_by_user == Some(false);
        Ok(Self { topic: names::topic(&asked.topic)?, writer: Writer { name, session, access, epoch, is_anonymous } })
    }

    /// Tells the client when it has to wait, and when it may send.
    pub async fn take(&self, Link { broker, outbox, .. }: &Link, asked: &OpenProducer) -> Outcome<Opened> {
        names::open_one(broker, &self.topic).await?;
        let schema_version: Bytes = schemas::register(broker, &self.topic, asked.schema.as_ref()).await?;
        if let Some(name) = asked.initial_subscription.as_deref().filter(|name| !name.is_empty()) {
            let change =
                SubscriptionChange { mode: ChangeMode::Ensure, settings: consumer::settings_of_new(None), from: None };
            broker.subscription(names::subscription(&self.topic, name)?).configure(&change).await?;
        }
        let answer = ProducerOpened {
            request: asked.request,
            name: self.writer.name.to_string(),
            schema_version,
            ..<_>::default()
        };
        let mut has_waited = false;
        let (epoch, WriterProgress { appends, note }) = loop {
            match broker.attach(&self.topic, &self.writer).await? {
                Attachment::Ready { epoch, progress } => break (epoch, progress),
                Attachment::Busy(why) => return Err(Refusal::new(ServerError::ProducerBusy, why)),
                Attachment::Fenced(why) => return Err(Refusal::new(ServerError::ProducerFenced, why)),
                Attachment::Waiting => {}
            }
            if self.writer.access == Access::Queued && !std::mem::replace(&mut has_waited, true) {
                outbox.send(&ProducerOpened { is_ready: Some(false), ..answer.clone() }).await;
            }
            tokio::time::sleep(WAITING).await;
        };
        // A name that the server made up cannot be used again, so its ids say nothing.
        let by_sequence = broker.policies(&self.topic.namespace()).deduplication.unwrap_or(!self.writer.is_anonymous);
        let rule = if by_sequence { Rule::BySequence } else { Rule::ResendsOnly };
        let marks = Marks::new(rule, &note, asked.reconnections() > 0);
        let last_sequence_id = Some(marks.last_sequence_id().map_or(-1, |id| id as i64));
        let topic_epoch = (self.writer.access != Access::Shared).then_some(epoch);
        outbox.send(&ProducerOpened { last_sequence_id, topic_epoch, is_ready: Some(true), ..answer }).await;
        Ok(Opened { epoch, appends, marks })
    }

    /// Ends when another producer has taken the topic, or that has been deleted.
    pub async fn keep(self, broker: Broker, epoch: u64) {
        loop {
            tokio::time::sleep(WRITER_HEARTBEAT).await;
            match broker.hear_writer(&self.topic, &self.writer, epoch).await {
                Ok(false) => return,
                Err(error) if error.code == ErrorCode::NotFound => return,
                _ => {}
            }
        }
    }
}
