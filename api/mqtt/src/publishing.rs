//! A client's messages, on their way into topics. Each QoS is stored durably before the next turn.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use esker_broker::Broker;
use esker_socket::{Placed, append_each};
use esker_types::{Error, ErrorCode, Namespace, Result, TopicName};
use futures::future::join_all;
use rmqtt_codec::types::{Publish, QoS};
use rmqtt_codec::v5::{DisconnectReasonCode as Reason, Packet, PublishAck, PublishAck2Reason, PublishAckReason};

use crate::codec::{ack, release};
use crate::connection::{Connection, Step, refuse};
use crate::message::Incoming;
use crate::names;
use crate::session::{Received, Retained, Source, hash_of, retained_notes};

/// A message, and what makes its append safe to repeat.
type Item<'a> = (&'a Incoming, Option<u128>);

async fn retain(broker: &Broker, namespace: &Namespace, message: &Incoming, placed: Placed) -> Result<()> {
    let Incoming { publish, topic, .. } = message;
    let source = placed.map(|(holder, offset)| Source {
        topic: topic.clone(),
        holder,
        offset,
        name_hash: hash_of(&publish.topic),
    });
    let retained =
        source.filter(|_| !publish.payload.is_empty()).map(|source| Retained { source, qos: publish.qos.value() });
    retained_notes(broker, namespace).note(&publish.topic)?.overwrite(retained).await
}

/// In order. After a failure that may pass, the rest fail too, or they would overtake its retry.
async fn store_in(broker: &Broker, topic: &TopicName, items: Vec<Item<'_>>) -> Vec<Result<Placed>> {
    let mut outcomes = Vec::new();
    for run in items.chunk_by(|earlier, later| earlier.1.or(later.1).is_none()) {
        let records: Vec<_> = run.iter().map(|(message, _)| message.record()).collect();
        let key = run[0].1.and_then(|token| format!("mqtt-{token:x}").parse().ok());
        outcomes.extend(append_each(broker, topic, &records, key.as_ref()).await);
        if let Some(Err(error)) =
            outcomes.last().filter(|last| last.as_ref().is_err_and(|error| error.code.retryable()))
        {
            outcomes.resize(items.len(), Err(error.clone()));
            break;
        }
    }
    outcomes
}

pub(crate) async fn store(broker: &Broker, namespace: &Namespace, items: &[Item<'_>]) -> Vec<Result<()>> {
    let mut by_topic = BTreeMap::<_, Vec<usize>>::new();
    items.iter().enumerate().for_each(|(index, (message, _))| by_topic.entry(&message.topic).or_default().push(index));
    let stores: Vec<_> = by_topic
        .iter()
        .map(|(topic, all)| store_in(broker, topic, all.iter().map(|at| items[*at]).collect()))
        .collect();
    let stored = join_all(stores).await;
    let (mut outcomes, mut retained) = (vec![Ok(()); items.len()], BTreeMap::new());
    for (&index, outcome) in by_topic.values().flatten().zip(stored.into_iter().flatten()) {
        let publish = &items[index].0.publish;
        match outcome {
            Ok(placed) if publish.retain => _ = retained.insert(&publish.topic[..], (index, placed)),
            // The client has lowered the expiry in sending it again.
            Err(error) if error.code == ErrorCode::IdempotencyConflict => {}
            outcome => outcomes[index] = outcome.map(drop),
        }
    }
    let (indexes, retains): (Vec<_>, Vec<_>) = retained
        .into_values()
        .map(|(index, placed)| (index, retain(broker, namespace, items[index].0, placed)))
        .unzip();
    indexes.into_iter().zip(join_all(retains).await).for_each(|(index, outcome)| outcomes[index] = outcome);
    outcomes
}

fn refusal(id: NonZeroU16, error: Error) -> PublishAck {
    let reason_code = match error.code {
        ErrorCode::Forbidden | ErrorCode::Unauthenticated => PublishAckReason::NotAuthorized,
        ErrorCode::NotFound => PublishAckReason::TopicNameInvalid,
        ErrorCode::SchemaViolation => PublishAckReason::PayloadFormatInvalid,
        _ => PublishAckReason::ImplementationSpecificError,
    };
    PublishAck { reason_code, reason_string: Some(error.message.into()), ..ack(id) }
}

impl Connection {
    pub fn take_publish(&mut self, publish: Publish) -> Step {
        if publish.properties.as_ref().is_some_and(|properties| properties.topic_alias.is_some()) {
            return refuse(Reason::TopicAliasInvalid, "this server has said that it takes no topic alias");
        }
        let topic = names::topic_of(&self.namespace, &publish.topic)
            .or_else(|error| refuse(Reason::TopicNameInvalid, error.message))?;
        self.publishes.push(Incoming::new(publish, topic, self.sender));
        Ok(())
    }

    pub async fn take_release(&mut self, id: NonZeroU16) -> Step {
        // A client may release without waiting to be told.
        if self.publishes.iter().any(|message| message.publish.packet_id == Some(id)) {
            self.store_publishes().await?;
        }
        let mut answer = release(id);
        match self.session.received.remove(&id) {
            Some(_) => self.is_changed = true,
            None => answer.reason_code = PublishAck2Reason::PacketIdNotFound,
        }
        self.answers.push(Packet::PublishComplete(answer));
        Ok(())
    }

    pub async fn store_publishes(&mut self) -> Step {
        let (publishes, mut items, mut is_new, mut seen) =
            (std::mem::take(&mut self.publishes), Vec::new(), Vec::new(), Vec::new());
        let exactly_once =
            |message: &Incoming| message.publish.packet_id.filter(|_| message.publish.qos == QoS::ExactlyOnce);
        for message in &publishes {
            let received = exactly_once(message).map(|id| {
                let is_repeat = seen.contains(&id);
                seen.push(id);
                self.is_changed = true;
                let received =
                    self.session.received.entry(id).or_insert(Received { token: rand::random(), is_stored: false });
                Received { is_stored: received.is_stored || is_repeat, ..*received }
            });
            is_new.push(received.is_none_or(|received| !received.is_stored));
            if is_new.last() == Some(&true) {
                items.push((message, received.filter(|_| self.expiry_seconds > 0).map(|received| received.token)));
            }
        }
        if !seen.is_empty() {
            self.store_session().await?;
        }
        let mut outcomes = store(&self.broker, &self.namespace, &items).await.into_iter();
        for (message, is_new) in publishes.iter().zip(is_new) {
            let answer =
                match (if is_new { outcomes.next() } else { None }.unwrap_or(Ok(())), message.publish.packet_id) {
                    (Ok(()), None) => continue,
                    (Ok(()), Some(id)) => ack(id),
                    (Err(error), Some(id)) if self.codec.has_reasons() && !error.code.retryable() => refusal(id, error),
                    // The only way to say no, or to have it sent again.
                    (Err(error), _) => return Err(error.into()),
                };
            match exactly_once(message) {
                Some(id) if answer.reason_code == PublishAckReason::Success => {
                    self.session.received.entry(id).and_modify(|received| received.is_stored = true);
                }
                Some(id) => _ = self.session.received.remove(&id),
                None => {}
            }
            self.is_changed |= exactly_once(message).is_some();
            self.answers.push(if exactly_once(message).is_some() {
                Packet::PublishReceived(answer)
            } else {
                Packet::PublishAck(answer)
            });
        }
        Ok(())
    }
}
