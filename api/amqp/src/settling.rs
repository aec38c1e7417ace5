//! Acks, requeues and dead letters. A dead letter is published before its message is acknowledged.

use std::sync::Arc;

use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::types::{AMQPValue, FieldTable};
use esker_socket::{patiently, read_one};
use esker_types::subscription::{Ack, AckIds, Issuer, Nack, Stamp};
use esker_types::{ErrorCode, Result, Timestamp, TopicName, limits};

use crate::connection::Connection;
use crate::consuming::Source;
use crate::message::Message;
use crate::refusal::{Outcome, Refusal};
use crate::wire::short;

const ACK: (u16, u16) = (60, 80);

/// A delivery that has not been settled.
pub(crate) struct Held {
    pub source: Arc<Source>,
    /// The queue's topic, or its partition.
    pub holder: TopicName,
    pub issuer: Arc<Issuer>,
    pub stamp: Stamp,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Done,
    Requeue,
    /// With the reason, in RabbitMQ's words.
    Dead(&'static str),
}

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// Properties can be set, but not taken away.
fn without_expiration(all: &AMQPProperties) -> AMQPProperties {
    let mut kept = AMQPProperties::default();
    macro_rules! keep {
        ($($get:ident $set:ident),*) => {
            $(if let Some(value) = all.$get().to_owned() { kept = kept.$set(value); })*
        };
    }
    keep!(
        content_type with_content_type, content_encoding with_content_encoding, delivery_mode with_delivery_mode,
        priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id,
        timestamp with_timestamp, kind with_type, user_id with_user_id, app_id with_app_id, cluster_id with_cluster_id
    );
    kept
}

/// Adds the headers in which RabbitMQ tells a dead letter's story, latest first.
fn note_death(message: &mut Message, queue: &str, reason: &str) {
    let mut headers = message.properties.headers().clone().unwrap_or_default();
    let mut deaths = headers
        .inner()
        .get("x-death")
        .and_then(AMQPValue::as_array)
        .map(|all| all.as_slice().to_vec())
        .unwrap_or_default();
    let field =
        |death: &AMQPValue, name: &str| death.as_field_table().and_then(|table| table.inner().get(name).cloned());
    let is_alike = |death: &mut AMQPValue| {
        field(death, "queue") == Some(text(queue)) && field(death, "reason") == Some(text(reason))
    };
    let earlier = deaths
        .extract_if(.., is_alike)
        .last()
        .and_then(|death| field(&death, "count")?.as_long_long_int())
        .unwrap_or(0);
    let mut death = FieldTable::default();
    death.insert("count".into(), AMQPValue::LongLongInt(earlier.saturating_add(1)));
    death.insert("time".into(), AMQPValue::Timestamp(Timestamp::now().0 as u64 / 1_000_000));
    death.insert("routing-keys".into(), AMQPValue::FieldArray(vec![text(message.routing_key.as_str())].into()));
    if let Some(expiration) = message.properties.expiration() {
        death.insert("original-expiration".into(), text(expiration.as_str()));
    }
    for (name, value) in [("queue", queue), ("reason", reason), ("exchange", message.exchange.as_str())] {
        death.insert(name.into(), text(value));
        headers.insert(format!("x-last-death-{name}").into(), text(value));
        if !headers.contains_key(&format!("x-first-death-{name}")) {
            headers.insert(format!("x-first-death-{name}").into(), text(value));
        }
    }
    deaths.insert(0, AMQPValue::FieldTable(death));
    headers.insert("x-death".into(), AMQPValue::FieldArray(deaths.into()));
    message.properties = without_expiration(&message.properties).with_headers(headers);
}

impl Connection {
    /// With `multiple`, every tag up to this one, and 0 is all.
    pub fn settle(&mut self, id: u16, tag: u64, multiple: bool, verdict: Verdict) -> Outcome {
        let unacked = &mut self.channel(id)?.unacked;
        let tags = match (tag, multiple) {
            (0, true) => 0..=u64::MAX,
            _ if !unacked.contains_key(&tag) => {
                return Err(Refusal::precondition(format!("unknown delivery tag {tag}")));
            }
            (_, true) => 0..=tag,
            (_, false) => tag..=tag,
        };
        let settled: Vec<_> = unacked.extract_if(tags, |_, _| true).map(|(_, held)| (id, held, verdict)).collect();
        self.settled.extend(settled);
        Ok(())
    }

    /// As in RabbitMQ, a letter that no queue takes is dropped.
    async fn send_dead_letter(&mut self, Held { source, holder, stamp, .. }: &Held, reason: &str) -> Result<()> {
        let arguments = &source.queue.arguments;
        let Some(exchange) = &arguments.dead_letter_exchange else { return Ok(()) };
        let batch = read_one(&self.topology.broker, holder, stamp.offset).await?;
        let Some(stored) = batch.iter().flatten().next() else { return Ok(()) };
        let mut message = Message::of(&stored, &source.name, limits::AMQP_FRAME_BYTES);
        note_death(&mut message, &source.name, reason);
        message.exchange = short(exchange);
        message.routing_key = arguments.dead_letter_key.as_deref().map_or(message.routing_key, short);
        self.router
            .publish(&self.topology, &[&message])
            .await?
            .into_iter()
            .flatten()
            .try_for_each(|stored| stored.map(drop))
    }

    /// All of one source, and with one verdict.
    async fn store_run(&mut self, run: &[(u16, Held, Verdict)]) -> Result<()> {
        let ((_, Held { source, .. }, verdict), mut ids) = (&run[0], AckIds::default());
        for (_, held, _) in run {
            if let Verdict::Dead(reason) = verdict {
                self.send_dead_letter(held, reason).await?;
            }
            ids.add(&held.issuer, &[held.stamp]);
        }
        let stored = match verdict {
            Verdict::Requeue => patiently(|| source.subscription.nack(ids.clone(), Nack::default())).await,
            _ => patiently(|| source.subscription.ack(Ack::Ids(ids.clone()))).await,
        };
        stored.map(drop).or_else(|error| if error.code == ErrorCode::NotFound { Ok(()) } else { Err(error) })
    }

    pub async fn store_settled(&mut self) -> Outcome {
        let mut all = std::mem::take(&mut self.settled);
        all.sort_by_key(|(_, held, _)| Arc::as_ptr(&held.source) as usize);
        let runs: Vec<_> = all
            .chunk_by(|(_, a, first), (_, b, second)| Arc::ptr_eq(&a.source, &b.source) && first == second)
            .collect();
        for run in runs.into_iter().flat_map(|run| run.chunks(limits::ACK_RECORDS)).collect::<Vec<_>>() {
            if let Err(error) = self.store_run(run).await {
                self.refuse(run[0].0, ACK, error.into()).await?;
            }
        }
        drop(all);
        let is_done = |(source, _): &mut (Arc<Source>, _)| Arc::strong_count(source) == 1;
        let done: Vec<_> =
            self.channels.values_mut().flat_map(|channel| channel.leaving.extract_if(.., is_done)).collect();
        for (_, session) in done {
            let _ = session.close().await;
        }
        Ok(())
    }
}
