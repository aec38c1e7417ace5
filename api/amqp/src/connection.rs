//! One client's connection. It works in turns: publishes and acks that have come together are stored together, and any
//! other method waits for those before it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{AMQPClass, AMQPHardError, basic, channel, confirm, connection};
use esker_socket::{Client, Frame, HANDSHAKE, Input, Outbox, Socket};
use esker_types::{ErrorCode, Timestamp, limits};
use futures::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::channel::Channel;
use crate::consuming::Event;
use crate::handshake::{Agreed, shake};
use crate::publishing::{Published, Router};
use crate::refusal::{Outcome, Refusal};
use crate::settling::{Held, Verdict};
use crate::topology::{LEASE, Queue, Sweeps, Topology};
use crate::wire::{self, Frames, method, short};

/// What one turn takes from the client at most, beyond a message that has begun.
const TURN_FRAMES: usize = 3000;
const TURN_BYTES: usize = 256 * limits::KIB;
/// For a client without heartbeats, so that one which has vanished does not stay for ever.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Connection {
    pub topology: Topology,
    pub router: Router,
    pub outbox: Outbox,
    pub frames: Frames,
    pub channels: HashMap<u16, Channel>,
    /// Those that the server has closed, until the client agrees.
    pub closing: HashSet<u16>,
    pub exclusive: watch::Sender<BTreeMap<String, Queue>>,
    pub events: mpsc::UnboundedSender<Event>,
    /// The sizes of the messages that have begun to arrive.
    pub arriving_bytes: usize,
    pub published: Vec<Published>,
    pub settled: Vec<(u16, Held, Verdict)>,
}

/// How a connection ends without a refusal.
enum Ending {
    Closed,
    Lost,
}

pub(crate) async fn serve(client: Client, socket: Socket, sweeps: Arc<Sweeps>) {
    let (mut input, outbox) = Input::open(socket, &client.broker, wire::frame_size);
    let mut frames = Frames { bytes: Vec::new(), frame_bytes: limits::AMQP_FRAME_BYTES };
    let shaking = timeout(HANDSHAKE, shake(&client, &mut input, &outbox, &mut frames));
    let ending = match client.tasks.shutdown.run_until_cancelled(shaking).await {
        Some(Ok(Ok(Some(agreed)))) => converse(&client, &mut input, &outbox, &mut frames, agreed, sweeps).await,
        Some(Ok(Err(refusal))) => Err(refusal),
        _ => Ok(Ending::Lost),
    };
    match ending {
        Ok(Ending::Closed) => frames.method(0, method!(Connection::CloseOk {})),
        Ok(Ending::Lost) => {}
        Err(Refusal { code, text, .. }) => {
            tracing::debug!(peer = %client.peer, text, "closing an AMQP connection");
            frames.method(
                0,
                method!(Connection::Close { reply_code: code, reply_text: short(&text), class_id: 0, method_id: 0 }),
            );
            outbox.send(std::mem::take(&mut frames.bytes)).await;
            // A client that finds the socket closed first would not report the reason.
            let _ = timeout(Duration::from_secs(1), agreement_to_close(&mut input)).await;
        }
    }
    outbox.send(frames.bytes).await;
    input.close(outbox).await;
}

async fn agreement_to_close(input: &mut Input) {
    while let Ok(Some(frame)) = input.next().await {
        if let Ok(AMQPFrame::Method(0, _)) = wire::parse(&frame.bytes) {
            return;
        }
    }
}

async fn send_heartbeats(outbox: Outbox, every: Duration) {
    let mut frames = Frames { bytes: Vec::new(), frame_bytes: 0 };
    frames.push(&AMQPFrame::Heartbeat);
    loop {
        sleep(every).await;
        outbox.send(frames.bytes.clone()).await;
    }
}

async fn keep_house(topology: Topology, exclusive: watch::Receiver<BTreeMap<String, Queue>>, sweeps: Arc<Sweeps>) {
    loop {
        sleep(LEASE / 4).await;
        let (all, owner) = (exclusive.borrow().clone(), Some((topology.connection, Timestamp::now().plus(LEASE))));
        for (name, queue) in all {
            let _ = topology.change_queue(&name, queue.id, |queue| queue.owner = owner).await;
        }
        if sweeps.take_turn(&topology.namespace) {
            let _ = topology.sweep().await;
        }
    }
}

async fn converse(
    client: &Client,
    input: &mut Input,
    outbox: &Outbox,
    frames: &mut Frames,
    Agreed { broker, namespace, heartbeat, place: _place }: Agreed,
    sweeps: Arc<Sweeps>,
) -> Outcome<Ending> {
    input.silence = heartbeat.map_or(LONGEST_SILENCE, |every| 2 * every);
    let (topology, (events, mut inbox)) =
        (Topology { broker, namespace, connection: rand::random() }, mpsc::unbounded_channel());
    let mut connection = Connection {
        router: Router::default(),
        outbox: outbox.clone(),
        frames: Frames { bytes: std::mem::take(&mut frames.bytes), ..*frames },
        channels: HashMap::new(),
        closing: HashSet::new(),
        exclusive: watch::Sender::default(),
        arriving_bytes: 0,
        published: Vec::new(),
        settled: Vec::new(),
        topology,
        events,
    };
    let _heart =
        heartbeat.map(|every| AbortOnDropHandle::new(tokio::spawn(send_heartbeats(outbox.clone(), every / 2))));
    let house = tokio::spawn(keep_house(connection.topology.clone(), connection.exclusive.subscribe(), sweeps));
    let _house = AbortOnDropHandle::new(house);
    let ending = connection.take_turns(client, input, &mut inbox).await;
    for id in connection.channels.keys().copied().collect::<Vec<_>>() {
        connection.close_channel(id).await;
    }
    for (name, queue) in connection.exclusive.send_replace(BTreeMap::new()) {
        let _ = connection.topology.delete_queue(&name, &queue).await;
    }
    frames.bytes = connection.frames.bytes;
    ending
}

impl Connection {
    async fn take_turns(
        &mut self,
        client: &Client,
        input: &mut Input,
        inbox: &mut mpsc::UnboundedReceiver<Event>,
    ) -> Outcome<Ending> {
        let broker = self.topology.broker.clone();
        let mut dismissed = pin!(client.dismissed(&broker));
        loop {
            if !self.frames.bytes.is_empty() {
                self.outbox.send(std::mem::take(&mut self.frames.bytes)).await;
            }
            let ending = tokio::select! {
                error = &mut dismissed => return Err(Refusal::hard(AMQPHardError::CONNECTIONFORCED, error.message)),
                frame = input.next() => self.take_frames(frame, input).await,
                Some(event) = inbox.recv() => Box::pin(self.take_event(event)).await.map(|()| None),
            };
            self.store().await?;
            if let Some(ending) = ending? {
                return Ok(ending);
            }
            self.deliver_waiting();
            self.store().await?;
        }
    }

    /// With all that has come behind the first.
    async fn take_frames(
        &mut self,
        first: esker_types::Result<Option<Frame>>,
        input: &mut Input,
    ) -> Outcome<Option<Ending>> {
        let (mut next, mut count, mut bytes) = (Some(first), 0, 0);
        while let Some(frame) = next {
            let frame = match frame {
                Ok(Some(frame)) => frame.bytes,
                Err(error) if error.code == ErrorCode::TooLarge => {
                    return Err(Refusal::hard(AMQPHardError::FRAMEERROR, error.message));
                }
                _ => return Ok(Some(Ending::Lost)),
            };
            (count, bytes) = (count + 1, bytes + frame.len());
            let frame = wire::parse(&frame)?;
            if let AMQPFrame::Method(0, AMQPClass::Connection(connection::AMQPMethod::Close(_))) = frame {
                return Ok(Some(Ending::Closed));
            }
            let (id, about) = match &frame {
                AMQPFrame::Method(id, method) => (*id, (method.get_amqp_class_id(), method.get_amqp_method_id())),
                other => (other.channel_id(), (0, 0)),
            };
            if let Err(refusal) = self.take_frame(id, frame).await {
                self.store().await?;
                self.refuse(id, about, refusal).await?;
            }
            next = (count < TURN_FRAMES && bytes + self.frames.bytes.len() < TURN_BYTES)
                .then(|| input.next().now_or_never())
                .flatten();
        }
        Ok(None)
    }

    async fn store(&mut self) -> Outcome {
        let stored = Box::pin(self.store_published()).await;
        Box::pin(self.store_settled()).await.and(stored)
    }

    async fn take_frame(&mut self, id: u16, frame: AMQPFrame) -> Outcome {
        use basic::AMQPMethod::{Ack, Nack, Publish, Reject};
        if !matches!(
            frame,
            AMQPFrame::Method(_, AMQPClass::Basic(Publish(_) | Ack(_) | Nack(_) | Reject(_)))
                | AMQPFrame::Header(..)
                | AMQPFrame::Body(..)
        ) {
            self.store().await?;
        }
        let unexpected = |text: &str| Err(Refusal::hard(AMQPHardError::UNEXPECTEDFRAME, text));
        let answer = match frame {
            AMQPFrame::Heartbeat => None,
            AMQPFrame::Method(_, AMQPClass::Channel(method)) => Box::pin(self.channel_method(id, method)).await?,
            _ if self.closing.contains(&id) => None,
            AMQPFrame::Header(_, header) => return self.take_header(id, header).await,
            AMQPFrame::Body(_, part) => return self.take_body(id, &part),
            AMQPFrame::Method(1.., _) if self.channel(id)?.arriving.is_some() => {
                return unexpected("a message is not complete");
            }
            AMQPFrame::Method(_, AMQPClass::Basic(method)) => Box::pin(self.basic_method(id, method)).await?,
            AMQPFrame::Method(_, AMQPClass::Exchange(method)) => {
                Box::pin(self.topology.exchange_method(method)).await?
            }
            AMQPFrame::Method(_, AMQPClass::Queue(method)) => Box::pin(self.queue_method(id, method)).await?,
            AMQPFrame::Method(_, AMQPClass::Confirm(confirm::AMQPMethod::Select(select))) => {
                self.channel(id)?.published.get_or_insert(0);
                (!select.nowait).then_some(method!(Confirm::SelectOk {}))
            }
            AMQPFrame::Method(_, AMQPClass::Tx(_)) => {
                return Err(Refusal::unsupported("AMQP's transactions; use publisher confirms"));
            }
            AMQPFrame::Method(..) => return Err(Refusal::unsupported("this method")),
            _ => return unexpected("this frame has no place in an open connection"),
        };
        answer.into_iter().for_each(|answer| self.frames.method(id, answer));
        Ok(())
    }

    async fn channel_method(&mut self, id: u16, asked: channel::AMQPMethod) -> Outcome<Option<AMQPClass>> {
        Ok(Some(match asked {
            channel::AMQPMethod::Open(_) => {
                if id > limits::AMQP_CHANNELS || self.channels.contains_key(&id) {
                    return Err(Refusal::hard(
                        AMQPHardError::CHANNELERROR,
                        format!("channel {id} is open already, or past the limit"),
                    ));
                }
                self.closing.remove(&id);
                self.channels.insert(id, Channel::default());
                method!(Channel::OpenOk {})
            }
            channel::AMQPMethod::Close(_) => {
                self.close_channel(id).await;
                method!(Channel::CloseOk {})
            }
            channel::AMQPMethod::CloseOk(_) => {
                self.closing.remove(&id);
                return Ok(None);
            }
            channel::AMQPMethod::Flow(channel::Flow { active: true }) => method!(Channel::FlowOk { active: true }),
            _ => return Err(Refusal::unsupported("pausing a channel; use a prefetch")),
        }))
    }

    async fn basic_method(&mut self, id: u16, asked: basic::AMQPMethod) -> Outcome<Option<AMQPClass>> {
        let refused = |requeue| if requeue { Verdict::Requeue } else { Verdict::Dead("rejected") };
        match asked {
            basic::AMQPMethod::Publish(it) => self.take_publish(id, it)?,
            basic::AMQPMethod::Ack(it) => self.settle(id, it.delivery_tag, it.multiple, Verdict::Done)?,
            basic::AMQPMethod::Nack(it) => self.settle(id, it.delivery_tag, it.multiple, refused(it.requeue))?,
            basic::AMQPMethod::Reject(it) => self.settle(id, it.delivery_tag, false, refused(it.requeue))?,
            basic::AMQPMethod::Recover(basic::Recover { requeue: true }) => {
                self.settle(id, 0, true, Verdict::Requeue)?;
                return Ok(Some(method!(Basic::RecoverOk {})));
            }
            basic::AMQPMethod::Qos(basic::Qos { prefetch_count, global }) => {
                let channel = self.channel(id)?;
                *(if global { &mut channel.shared_prefetch } else { &mut channel.prefetch }) = prefetch_count;
                return Ok(Some(method!(Basic::QosOk {})));
            }
            basic::AMQPMethod::Consume(it) => return self.consume(id, it).await,
            basic::AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait }) => {
                self.cancel(id, consumer_tag.as_str()).await?;
                return Ok((!nowait).then_some(method!(Basic::CancelOk { consumer_tag })));
            }
            basic::AMQPMethod::CancelOk(_) => {}
            basic::AMQPMethod::Get(it) => self.get(id, &it).await?,
            _ => return Err(Refusal::unsupported("this method, or a recover without requeue")),
        }
        Ok(None)
    }
}
