//! Messages from their frames to their queues' topics. Each is durable before it is confirmed, whatever its mode.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use amq_protocol::frame::AMQPContentHeader;
use amq_protocol::protocol::{AMQPHardError, AMQPSoftError, basic};
use esker_broker::{Broker, Note, Reservation};
use esker_socket::append_each;
use esker_types::{ErrorCode, Record, Result, TopicName, limits};
use futures::{StreamExt, stream};

use crate::connection::Connection;
use crate::message::Message;
use crate::refusal::{Outcome, Refusal};
use crate::topology::{Exchange, Topology};
use crate::wire::{method, short};

const PUBLISH: (u16, u16) = (60, 40);
const QUEUES_AT_ONCE: usize = 16;
const KNOWN_EXCHANGES: usize = 64;
/// Of the messages that are arriving on a connection's channels at one time.
const ARRIVING_BYTES: usize = 4 * limits::RECORD_BYTES;

pub(crate) struct Arriving {
    publish: basic::Publish,
    content: Option<(AMQPContentHeader, Vec<u8>, Option<Reservation>)>,
}

impl Arriving {
    pub fn size(&self) -> usize {
        self.content.as_ref().map_or(0, |(header, ..)| header.body_size as usize)
    }
}

pub(crate) struct Published {
    channel: u16,
    /// In confirm mode.
    tag: Option<u64>,
    is_mandatory: bool,
    message: Message,
    _memory: Option<Reservation>,
}

/// Keeps the exchanges that a connection uses. Each turn asks whether they have changed, so a binding holds for every
/// message that is published after it has been answered.
#[derive(Default)]
pub(crate) struct Router(HashMap<String, Note<Exchange>>);

impl Router {
    async fn route(&mut self, topology: &Topology, messages: &[&Message]) -> Result<Vec<Outcome<BTreeSet<TopicName>>>> {
        if self.0.len() > KNOWN_EXCHANGES {
            self.0.clear();
        }
        let (mut routes, mut fresh, mut queues) = (Vec::new(), HashSet::new(), HashMap::new());
        for Message { exchange, routing_key, .. } in messages {
            let (name, key) = (exchange.as_str(), routing_key.as_str());
            if name.is_empty() {
                if !queues.contains_key(key) {
                    queues.insert(key, topology.queue_note(key)?.read().await?.map(|queue| queue.topic.clone()));
                }
                routes.push(Ok(queues[key].iter().cloned().collect()));
                continue;
            }
            if fresh.insert(name) {
                self.0.entry(name.to_owned()).or_insert(topology.exchange_note(name)?).read().await?;
            }
            routes.push(Topology::exchange_in(&self.0[name], name).and_then(|exchange| match exchange.is_internal {
                true => Err(Refusal::soft(AMQPSoftError::ACCESSREFUSED, format!("exchange {name:?} is internal"))),
                false => Ok(exchange.route(key)),
            }));
        }
        Ok(routes)
    }

    /// Says of each message whether some queue has it. The outer refusal is of its exchange, and the inner of a topic.
    pub async fn publish(&mut self, topology: &Topology, messages: &[&Message]) -> Result<Vec<Outcome<Result<bool>>>> {
        let (mut outcomes, mut by_topic) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, route) in self.route(topology, messages).await?.into_iter().enumerate() {
            outcomes.push(
                route
                    .map(|topics| topics.into_iter().for_each(|it| by_topic.entry(it).or_default().push(index)))
                    .map(|()| Ok(false)),
            );
        }
        let encoded: Vec<_> = messages.iter().map(|message| message.encode()).collect();
        let records: Vec<_> = messages.iter().zip(&encoded).map(|(message, encoded)| message.record(encoded)).collect();
        let appends: Vec<_> =
            by_topic.into_iter().map(|(topic, indexes)| append(&topology.broker, topic, &records, indexes)).collect();
        for (index, stored) in stream::iter(appends).buffer_unordered(QUEUES_AT_ONCE).concat().await {
            if let Ok(outcome @ Ok(_)) = &mut outcomes[index] {
                *outcome = stored.map(|is_stored| is_stored || *outcome == Ok(true));
            }
        }
        Ok(outcomes)
    }
}

/// A temporary queue may have gone since the messages were routed.
async fn append(
    broker: &Broker,
    topic: TopicName,
    records: &[Record<'_>],
    indexes: Vec<usize>,
) -> Vec<(usize, Result<bool>)> {
    let own: Vec<_> = indexes.iter().map(|index| records[*index]).collect();
    let stored = |outcome: Result<_>| match outcome {
        Err(error) if error.code == ErrorCode::NotFound && topic.is_temporary() => Ok(false),
        outcome => outcome.map(|_| true),
    };
    indexes.into_iter().zip(append_each(broker, &topic, &own, None).await.into_iter().map(stored)).collect()
}

fn unexpected() -> Refusal {
    Refusal::hard(AMQPHardError::UNEXPECTEDFRAME, "a message's frames are out of order, or longer than it has said")
}

impl Connection {
    pub fn take_publish(&mut self, id: u16, publish: basic::Publish) -> Outcome {
        if publish.immediate {
            return Err(Refusal::unsupported("the flag immediate"));
        }
        self.channel(id)?.arriving = Some(Arriving { publish, content: None });
        Ok(())
    }

    pub async fn take_header(&mut self, id: u16, header: AMQPContentHeader) -> Outcome {
        let size = usize::try_from(header.body_size).unwrap_or(usize::MAX);
        if size > limits::RECORD_BYTES {
            return Err(Refusal::precondition(format!(
                "the message has {size} bytes, over the limit of {}",
                limits::RECORD_BYTES
            )));
        }
        if self.arriving_bytes + size > ARRIVING_BYTES {
            return Err(Refusal::hard(AMQPHardError::RESOURCEERROR, "too many large messages are arriving at once"));
        }
        if header.properties.expiration().as_ref().is_some_and(|millis| millis.as_str().parse::<u64>().is_err()) {
            return Err(Refusal::precondition("expiration must be a number of milliseconds"));
        }
        let memory =
            if size > limits::AMQP_FRAME_BYTES { Some(self.topology.broker.reserve(size).await?) } else { None };
        let arriving =
            self.channel(id)?.arriving.as_mut().filter(|arriving| arriving.content.is_none()).ok_or_else(unexpected)?;
        arriving.content = Some((header, Vec::new(), memory));
        self.arriving_bytes += size;
        self.take_body(id, &[])
    }

    pub fn take_body(&mut self, id: u16, part: &[u8]) -> Outcome {
        let channel = self.channel(id)?;
        let (header, body, _) =
            channel.arriving.as_mut().and_then(|arriving| arriving.content.as_mut()).ok_or_else(unexpected)?;
        body.extend_from_slice(part);
        let missing = header.body_size.checked_sub(body.len() as u64).ok_or_else(unexpected)?;
        if let Some(Arriving { publish, content: Some((header, body, memory)) }) =
            channel.arriving.take_if(|_| missing == 0)
        {
            channel.published = channel.published.map(|count| count + 1);
            let (tag, basic::Publish { exchange, routing_key, mandatory, .. }) = (channel.published, publish);
            self.arriving_bytes -= body.len();
            let message = Message { exchange, routing_key, properties: header.properties, body };
            self.published.push(Published { channel: id, tag, is_mandatory: mandatory, message, _memory: memory });
        }
        Ok(())
    }

    pub async fn store_published(&mut self) -> Outcome {
        let all = std::mem::take(&mut self.published);
        let messages: Vec<_> = all.iter().map(|published| &published.message).collect();
        let outcomes = self.router.publish(&self.topology, &messages).await?;
        for (Published { channel, tag, is_mandatory, message, .. }, outcome) in all.into_iter().zip(outcomes) {
            match (outcome, tag) {
                _ if !self.channels.contains_key(&channel) => {}
                (Ok(Ok(is_routed)), _) => {
                    if is_mandatory && !is_routed {
                        let (reply_code, Message { exchange, routing_key, properties, body }) =
                            (AMQPSoftError::NOROUTE.get_id(), message);
                        let returned =
                            method!(Basic::Return { reply_code, reply_text: short("NO_ROUTE"), exchange, routing_key });
                        self.frames.content(channel, returned, properties, &body);
                    }
                    tag.into_iter().for_each(|delivery_tag| {
                        self.frames.method(channel, method!(Basic::Ack { delivery_tag, multiple: false }))
                    });
                }
                (Ok(Err(error)), Some(delivery_tag)) if error.code.retryable() => {
                    self.frames.method(channel, method!(Basic::Nack { delivery_tag, multiple: false, requeue: false }));
                }
                (Ok(Err(error)), _) => self.refuse(channel, PUBLISH, error.into()).await?,
                (Err(refusal), _) => self.refuse(channel, PUBLISH, refusal).await?,
            }
        }
        Ok(())
    }
}
