//! Takes each command to the producer or consumer that it is for, or answers it.

use std::collections::HashMap;
use std::sync::Arc;

use esker_types::{Result, limits};
use tokio::sync::{Semaphore, mpsc};

use super::{Link, lookups, transactions};
use crate::refusal::{Outcome, Refusal};
use crate::wire::*;
use crate::{Adapter, consumer, producer};

/// Past this many unanswered lookups and commands of transactions, the connection is not read.
const LOOKUPS_AT_ONCE: usize = 64;
const INBOX: usize = 256;

/// The inboxes of a connection's producers, or of its consumers. One that has ended has closed its own.
struct Inboxes<T>(HashMap<u64, mpsc::Sender<T>>);

impl<T> Inboxes<T> {
    fn open(&mut self, id: u64) -> Outcome<mpsc::Receiver<T>> {
        if self.0.len() == self.0.capacity() || self.0.len() >= limits::PULSAR_CLIENTS {
            self.0.retain(|_, inbox| !inbox.is_closed());
        }
        if self.0.get(&id).is_some_and(|inbox| !inbox.is_closed()) {
            return Err(Refusal::new(ServerError::ServiceNotReady, format!("the connection still uses the id {id}")));
        }
        if self.0.len() >= limits::PULSAR_CLIENTS {
            let most = limits::PULSAR_CLIENTS;
            return Err(Refusal::not_allowed(format!("a connection may have {most} producers, and as many consumers")));
        }
        let (sender, inbox) = mpsc::channel(INBOX);
        self.0.insert(id, sender);
        Ok(inbox)
    }

    /// Gives the input back if nobody is there.
    async fn deliver(&self, id: u64, input: T) -> Option<T> {
        let Some(inbox) = self.0.get(&id) else { return Some(input) };
        inbox.send(input).await.err().map(|unsent| unsent.0)
    }
}

pub(super) struct Dispatcher {
    adapter: Arc<Adapter>,
    link: Link,
    own_url: String,
    producers: Inboxes<producer::Input>,
    consumers: Inboxes<consumer::Input>,
    lookups: Arc<Semaphore>,
}

impl Dispatcher {
    pub fn new(adapter: Arc<Adapter>, link: Link, own_url: String) -> Self {
        let (producers, consumers) = (Inboxes(HashMap::new()), Inboxes(HashMap::new()));
        Self { adapter, link, own_url, producers, consumers, lookups: Arc::new(Semaphore::new(LOOKUPS_AT_ONCE)) }
    }

    /// An error ends the connection.
    pub async fn dispatch(&mut self, frame: Frame) -> Result<()> {
        use consumer::{Input, Request};
        let (outbox, broker) = (&self.link.outbox, &self.link.broker);
        match frame.number {
            Ping::NUMBER => outbox.send(&Pong {}).await,
            Pong::NUMBER => {}
            Lookup::NUMBER => outbox.send(&lookups::look_up(frame.command()?, &self.own_url)).await,
            GetPartitions::NUMBER | GetTopics::NUMBER | GetSchema::NUMBER | GetOrCreateSchema::NUMBER => {
                self.look_up(&frame).await?;
            }

            OpenProducer::NUMBER => {
                let asked: OpenProducer = frame.command()?;
                match self.producers.open(asked.producer) {
                    Ok(inbox) => self.adapter.tasks.spawn(producer::run(self.link.clone(), asked, inbox)),
                    Err(refusal) => outbox.send(&refusal.of(asked.request)).await,
                }
            }
            // Those of a producer that has been told to reconnect are dropped. It sends them again.
            Publish::NUMBER => {
                let command: Publish = frame.command()?;
                let (id, sent) = (command.producer, producer::Sent::admit(broker, command, &frame).await);
                self.producers.deliver(id, producer::Input::Sent(Box::new(sent))).await;
            }
            CloseProducer::NUMBER => {
                let CloseProducer { producer, request } = frame.command()?;
                if self.producers.deliver(producer, producer::Input::Close(request)).await.is_some() {
                    outbox.send(&Success { request }).await;
                }
            }

            Subscribe::NUMBER => {
                let asked: Subscribe = frame.command()?;
                match self.consumers.open(asked.consumer) {
                    Ok(inbox) => self.adapter.tasks.spawn(consumer::run(self.link.clone(), asked, inbox)),
                    Err(refusal) => outbox.send(&refusal.of(asked.request)).await,
                }
            }
            Flow::NUMBER => self.tell(frame.command()?, |it: Flow| (it.consumer, Input::Flow(it.permits))).await,
            Acknowledge::NUMBER => self.tell(frame.command()?, |it: Acknowledge| (it.consumer, Input::Ack(it))).await,
            Redeliver::NUMBER => {
                self.tell(frame.command()?, |it: Redeliver| (it.consumer, Request::Redeliver(it).into())).await;
            }
            Seek::NUMBER => self.tell(frame.command()?, |it: Seek| (it.consumer, Request::Seek(it).into())).await,
            GetLastId::NUMBER => {
                self.tell(frame.command()?, |it: GetLastId| (it.consumer, Request::LastId(it.request).into())).await;
            }
            GetConsumerStats::NUMBER => {
                self.tell(frame.command()?, |it: GetConsumerStats| (it.consumer, Request::Stats(it.request).into()))
                    .await;
            }
            Unsubscribe::NUMBER => {
                self.tell(frame.command()?, |it: Unsubscribe| (it.consumer, Request::Unsubscribe(it).into())).await;
            }
            CloseConsumer::NUMBER => {
                self.tell(frame.command()?, |it: CloseConsumer| (it.consumer, Request::Close(it.request).into())).await;
            }

            transactions::COORDINATOR_CONNECT => {
                let mut answer = Vec::new();
                encode_as(frame.number + 1, &Success { request: frame.first_number().unwrap_or(0) }, &mut answer);
                outbox.send_frames(answer).await;
            }
            transactions::NEW | transactions::ADD_PARTITION | transactions::ADD_SUBSCRIPTION | transactions::END => {
                let (request, step) = transactions::Step::of(&frame)?;
                let answer = transactions::answer(broker.clone(), frame.number, request, step);
                let (outbox, turn) = (outbox.clone(), self.lookups.clone().acquire_owned().await);
                self.adapter.tasks.spawn(async move {
                    outbox.send_frames(answer.await).await;
                    drop(turn);
                });
            }
            number => {
                let refusal =
                    Refusal::new(ServerError::UnsupportedVersion, format!("Esker does not take command {number}"));
                outbox.send(&refusal.of(frame.first_number().unwrap_or(0))).await;
            }
        }
        Ok(())
    }

    async fn tell<C>(&self, command: C, as_input: impl FnOnce(C) -> (u64, consumer::Input)) {
        let (id, input) = as_input(command);
        if let Some(undelivered) = self.consumers.deliver(id, input).await {
            undelivered.refuse(&self.link.outbox).await;
        }
    }

    async fn look_up(&self, frame: &Frame) -> Result<()> {
        let Link { broker, outbox, .. } = self.link.clone();
        let turn = self.lookups.clone().acquire_owned().await;
        let spawn = |answer: futures::future::BoxFuture<'static, ()>| {
            self.adapter.tasks.spawn(async move {
                answer.await;
                drop(turn);
            });
        };
        match frame.number {
            GetPartitions::NUMBER => {
                let asked = frame.command()?;
                spawn(Box::pin(async move { outbox.send(&lookups::partitions(&broker, asked).await).await }));
            }
            GetSchema::NUMBER => {
                let asked = frame.command()?;
                spawn(Box::pin(async move { outbox.send(&lookups::schema(&broker, asked).await).await }));
            }
            GetOrCreateSchema::NUMBER => {
                let asked = frame.command()?;
                spawn(Box::pin(async move { outbox.send(&lookups::register_schema(&broker, asked).await).await }));
            }
            _ => {
                let asked: GetTopics = frame.command()?;
                spawn(Box::pin(async move {
                    match lookups::topics(&broker, &asked).await {
                        Ok(topics) => outbox.send(&topics).await,
                        Err(refusal) => outbox.send(&refusal.of(asked.request)).await,
                    }
                }));
            }
        }
        Ok(())
    }
}
