//! The methods of exchanges and queues. Each gives its answer, unless the client wants none.

use amq_protocol::protocol::{AMQPClass, AMQPHardError, AMQPSoftError, exchange, queue};
use amq_protocol::types::ShortString;
use esker_types::{ErrorCode, Timestamp};

use crate::connection::Connection;
use crate::refusal::{Outcome, Refusal};
use crate::topology::{Arguments, Exchange, Kind, LEASE, Queue, Topology};
use crate::wire::{method, short};

type Answer = Outcome<Option<AMQPClass>>;

fn check_not_reserved(name: &str) -> Outcome {
    match name.is_empty() || name.starts_with("amq.") {
        true => Err(Refusal::soft(AMQPSoftError::ACCESSREFUSED, format!("the name {name:?} is reserved"))),
        false => Ok(()),
    }
}

impl Topology {
    async fn declare_exchange(&self, asked: &exchange::Declare) -> Outcome {
        let name = asked.exchange.as_str();
        if asked.passive {
            let check = |stored: &mut Option<Exchange>| {
                stored.as_ref().map(drop).ok_or_else(|| Refusal::missing("exchange", name))
            };
            return if name.is_empty() { Ok(()) } else { self.change_exchange(name, check).await };
        }
        let unknown =
            || Refusal::hard(AMQPHardError::COMMANDINVALID, "an exchange's type must be direct, fanout or topic");
        let kind = Kind::named(asked.kind.as_str()).ok_or_else(unknown)?;
        if let Some((argument, _)) = asked.arguments.inner().first_key_value() {
            return Err(Refusal::precondition(format!("Esker does not support {argument} on an exchange")));
        }
        let (is_durable, auto_deletes, is_internal) = (asked.durable, asked.auto_delete, asked.internal);
        let new = Exchange { kind, is_durable, auto_deletes, is_internal, bindings: <_>::default() };
        let declare = |stored: &mut Option<Exchange>| match stored {
            None => check_not_reserved(name).map(|()| *stored = Some(new.clone())),
            Some(present) if (Exchange { bindings: <_>::default(), ..*present }) == new => Ok(()),
            Some(_) => Err(Refusal::precondition(format!("exchange {name:?} exists with other settings"))),
        };
        self.change_exchange(name, declare).await
    }

    async fn delete_exchange(&self, asked: &exchange::Delete) -> Outcome {
        let name = asked.exchange.as_str();
        check_not_reserved(name)?;
        let delete = |stored: &mut Option<Exchange>| match stored.take() {
            Some(exchange) if asked.if_unused && !exchange.bindings.is_empty() => {
                Err(Refusal::precondition(format!("exchange {name:?} is in use")))
            }
            _ => Ok(()),
        };
        self.change_exchange(name, delete).await
    }

    pub async fn exchange_method(&self, asked: exchange::AMQPMethod) -> Answer {
        Ok(match asked {
            exchange::AMQPMethod::Declare(it) => {
                self.declare_exchange(&it).await.map(|()| (!it.nowait).then_some(method!(Exchange::DeclareOk {})))?
            }
            exchange::AMQPMethod::Delete(it) => {
                self.delete_exchange(&it).await.map(|()| (!it.nowait).then_some(method!(Exchange::DeleteOk {})))?
            }
            _ => return Err(Refusal::unsupported("bindings between exchanges")),
        })
    }

    async fn declare_queue(&self, name: &str, asked: &queue::Declare) -> Outcome<Queue> {
        if asked.passive {
            return self.queue(name).await;
        }
        let (id, arguments) = (rand::random(), Arguments::of(&asked.arguments)?);
        let new = Queue {
            id,
            topic: self.topic_for(name, id, asked.exclusive || asked.auto_delete)?,
            is_durable: asked.durable,
            auto_deletes: asked.auto_delete,
            has_had_consumer: false,
            owner: asked.exclusive.then(|| (self.connection, Timestamp::now().plus(LEASE))),
            arguments,
            exchanges: <_>::default(),
        };
        let queue = match self.find_queue(name).await? {
            Some(queue) => self.create_topic(&queue).await.map(|()| queue)?,
            None if !asked.queue.is_empty()
                && let Err(refusal) = check_not_reserved(name) =>
            {
                return Err(refusal);
            }
            None => self.create_queue(name, &new).await?,
        };
        let owner = |queue: &Queue| queue.owner.map(|(connection, _)| connection);
        if owner(&queue) != owner(&new) {
            return Err(Refusal::soft(
                AMQPSoftError::RESOURCELOCKED,
                format!("queue {name:?} is not this connection's alone"),
            ));
        }
        match (queue.is_durable, queue.auto_deletes, &queue.arguments)
            == (new.is_durable, new.auto_deletes, &new.arguments)
        {
            true => Ok(queue),
            false => Err(Refusal::precondition(format!("queue {name:?} exists with other settings"))),
        }
    }

    /// The queue notes the exchange first, so that its deletion finds the binding.
    async fn bind(&self, name: &str, exchange: &str, key: &str) -> Outcome {
        if exchange.is_empty() {
            return Err(Refusal::soft(AMQPSoftError::ACCESSREFUSED, "the default exchange takes no binding"));
        }
        let queue = self.queue(name).await?;
        self.subscribe(&queue).await?;
        self.change_queue(name, queue.id, |queue| _ = queue.exchanges.insert(exchange.to_owned())).await?;
        let bind = |stored: &mut Option<Exchange>| {
            let exchange = stored.as_mut().ok_or_else(|| Refusal::missing("exchange", exchange))?;
            exchange.bindings.entry(key.to_owned()).or_default().insert(queue.binding(name));
            Ok(())
        };
        self.change_exchange(exchange, bind).await
    }

    /// Gives how many messages it had.
    async fn delete_named_queue(&self, name: &str, asked: &queue::Delete) -> Outcome<u32> {
        let Some(queue) = self.find_queue(name).await? else { return Ok(0) };
        let (messages, consumers) = match self.count(&queue).await {
            Err(error) if error.code == ErrorCode::NotFound => (0, 0),
            counts => counts?,
        };
        if (asked.if_unused && consumers > 0) || (asked.if_empty && messages > 0) {
            return Err(Refusal::precondition(format!(
                "queue {name:?} has {consumers} consumers and {messages} messages"
            )));
        }
        self.delete_queue(name, &queue).await.map(|()| messages)
    }
}

impl Connection {
    /// An empty name stands for the queue that the channel has declared last.
    pub fn queue_name(&mut self, channel: u16, given: &ShortString) -> Outcome<String> {
        Ok(if given.is_empty() { self.channel(channel)?.last_queue.clone() } else { given.to_string() })
    }

    async fn declare_queue(&mut self, channel: u16, asked: &queue::Declare) -> Answer {
        let is_named = asked.passive || !asked.queue.is_empty();
        let name = if is_named {
            self.queue_name(channel, &asked.queue)?
        } else {
            format!("amq.gen-{:032x}", rand::random::<u128>())
        };
        let queue = self.topology.declare_queue(&name, asked).await?;
        if queue.owner.is_some() {
            self.exclusive.send_modify(|all| _ = all.insert(name.clone(), queue.clone()));
        }
        // One who may only produce is not told, and leaves the subscription to the first consumer.
        let (message_count, consumer_count) = match self.topology.count(&queue).await {
            Err(error) if error.code == ErrorCode::Forbidden => (0, 0),
            counts => counts?,
        };
        let answer = method!(Queue::DeclareOk { queue: short(&name), message_count, consumer_count });
        self.channel(channel)?.last_queue = name;
        Ok((!asked.nowait).then_some(answer))
    }

    pub async fn queue_method(&mut self, channel: u16, asked: queue::AMQPMethod) -> Answer {
        let (answer, is_silent) = match asked {
            queue::AMQPMethod::Declare(it) => return self.declare_queue(channel, &it).await,
            queue::AMQPMethod::Bind(it) => {
                let name = self.queue_name(channel, &it.queue)?;
                let key =
                    if it.queue.is_empty() && it.routing_key.is_empty() { &name } else { it.routing_key.as_str() };
                self.topology.bind(&name, it.exchange.as_str(), key).await?;
                (method!(Queue::BindOk {}), it.nowait)
            }
            queue::AMQPMethod::Unbind(it) => {
                let name = self.queue_name(channel, &it.queue)?;
                if let Some(queue) = self.topology.find_queue(&name).await? {
                    self.topology.subscribe(&queue).await?;
                    self.topology
                        .unbind(it.exchange.as_str(), &queue.binding(&name), Some(it.routing_key.as_str()))
                        .await?;
                }
                (method!(Queue::UnbindOk {}), false)
            }
            queue::AMQPMethod::Purge(it) => {
                let name = self.queue_name(channel, &it.queue)?;
                let message_count = self.topology.purge(&self.topology.queue(&name).await?).await?;
                (method!(Queue::PurgeOk { message_count }), it.nowait)
            }
            queue::AMQPMethod::Delete(it) => {
                let name = self.queue_name(channel, &it.queue)?;
                let message_count = self.topology.delete_named_queue(&name, &it).await?;
                (method!(Queue::DeleteOk { message_count }), it.nowait)
            }
            _ => return Err(Refusal::hard(AMQPHardError::COMMANDINVALID, "only a server sends this method")),
        };
        Ok((!is_silent).then_some(answer))
    }
}
