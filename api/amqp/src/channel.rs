//! A channel's state, and its end.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use amq_protocol::protocol::AMQPHardError;
use esker_broker::Session;

use crate::connection::Connection;
use crate::consuming::{Consumer, Source, Waiting};
use crate::publishing::Arriving;
use crate::refusal::{Outcome, Refusal};
use crate::settling::Held;
use crate::wire::{method, short};

#[derive(Default)]
pub(crate) struct Channel {
    pub last_queue: String,
    /// In confirm mode, how many messages have been published.
    pub published: Option<u64>,
    pub arriving: Option<Arriving>,
    /// For each consumer that starts from now on. 0 is no limit.
    pub prefetch: u16,
    /// For all together.
    pub shared_prefetch: u16,
    pub consumers: HashMap<String, Consumer>,
    /// By queue: what `basic.get` takes from.
    pub getters: HashMap<String, (Arc<Source>, Session)>,
    /// Cancelled consumers that still hold messages.
    pub leaving: Vec<(Arc<Source>, Session)>,
    pub waiting: VecDeque<Waiting>,
    pub delivered: u64,
    /// By delivery tag.
    pub unacked: BTreeMap<u64, Held>,
}

impl Connection {
    pub fn channel(&mut self, id: u16) -> Outcome<&mut Channel> {
        self.channels
            .get_mut(&id)
            .ok_or_else(|| Refusal::hard(AMQPHardError::CHANNELERROR, format!("channel {id} is not open")))
    }

    /// What its consumers hold goes back to the queues.
    pub async fn close_channel(&mut self, id: u16) {
        let Some(channel) = self.channels.remove(&id) else { return };
        self.arriving_bytes -= channel.arriving.map_or(0, |arriving| arriving.size());
        let mut sessions = channel.leaving;
        sessions.extend(channel.getters.into_values());
        for consumer in channel.consumers.into_values() {
            sessions.extend(consumer.stop().await);
        }
        for (source, session) in sessions {
            let _ = session.close().await;
            if source.tag.is_some() && source.queue.auto_deletes {
                let _ = self.topology.delete_if_unused(&source.name, &source.queue, 0).await;
            }
        }
    }

    /// Gives back a refusal that has to end the connection.
    pub async fn refuse(&mut self, id: u16, (class_id, method_id): (u16, u16), refusal: Refusal) -> Outcome {
        if refusal.ends_connection || id == 0 {
            return Err(refusal);
        }
        if self.channels.contains_key(&id) {
            Box::pin(self.close_channel(id)).await;
            self.closing.insert(id);
            let (reply_code, reply_text) = (refusal.code, short(&refusal.text));
            self.frames.method(id, method!(Channel::Close { reply_code, reply_text, class_id, method_id }));
        }
        Ok(())
    }
}
