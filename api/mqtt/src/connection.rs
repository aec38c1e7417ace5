//! A client's turns.

use std::pin::pin;
use std::time::Duration;

use bytes::BytesMut;
use esker_broker::{Broker, Note};
use esker_socket::{Client, Frame, Input, Outbox};
use esker_types::{Error, ErrorCode, Namespace, limits};
use futures::FutureExt;
use rmqtt_codec::v5::{Disconnect, DisconnectReasonCode as Reason, Packet};
use tokio::time::{Instant, sleep_until};

use crate::codec::Codec;
use crate::delivering::Deliveries;
use crate::feeds::Feeds;
use crate::message::Incoming;
use crate::session::{Owner, Session, replaced};

/// What one turn takes from the client at most.
pub(crate) const TURN_PACKETS: usize = 1000;
const TURN_BYTES: usize = 256 * limits::KIB;
/// A connected client's session is stored this often, so that it expires if its broker is lost.
const RENEWAL: Duration = Duration::from_secs(600);
/// How often a filter that begins with a wildcard looks for new topics.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) enum Ending {
    Left { with_will: bool },
    Lost,
    Refused(Reason, String),
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        let reason = match error.code {
            ErrorCode::Forbidden | ErrorCode::Unauthenticated => Reason::NotAuthorized,
            ErrorCode::TooLarge => Reason::PacketTooLarge,
            ErrorCode::Throttled => Reason::QuotaExceeded,
            ErrorCode::Unavailable | ErrorCode::OutcomeUnknown => Reason::ServerBusy,
            ErrorCode::SchemaViolation => Reason::PayloadFormatInvalid,
            _ => Reason::ImplementationSpecificError,
        };
        Self::Refused(reason, error.message)
    }
}

pub(crate) type Step<T = ()> = Result<T, Ending>;

pub(crate) fn refuse<T>(reason: Reason, message: impl Into<String>) -> Step<T> {
    Err(Ending::Refused(reason, message.into()))
}

fn taken_over() -> Ending {
    Ending::Refused(Reason::SessionTakenOver, "another connection has this client id".into())
}

pub(crate) struct Connection {
    /// It acts as the client.
    pub broker: Broker,
    pub namespace: Namespace,
    pub codec: Codec,
    pub number: u64,
    /// The hash of the client id.
    pub sender: u64,
    pub session: Session,
    /// In a way that has to be stored before anything is sent.
    pub is_changed: bool,
    pub expiry_seconds: u32,
    pub note: Note<Session>,
    pub owner: Option<Note<Owner>>,
    pub publishes: Vec<Incoming>,
    /// To be sent at the end of the turn.
    pub answers: Vec<Packet>,
    pub deliveries: Deliveries,
    pub feeds: Feeds,
    pub _place: esker_broker::Connection,
}

impl Connection {
    pub fn expiry(&self) -> Duration {
        Duration::from_secs(self.expiry_seconds.into())
    }

    pub fn life_of_session(expiry_seconds: u32, is_connected: bool) -> Option<Duration> {
        let spare = if is_connected { 2 * RENEWAL } else { Duration::ZERO };
        (expiry_seconds < u32::MAX).then(|| Duration::from_secs(expiry_seconds.into()) + spare)
    }

    pub async fn store_session(&mut self) -> Step {
        if std::mem::take(&mut self.is_changed)
            && self.expiry_seconds > 0
            && !self.note.replace(Some(self.session.clone())).await?
        {
            return Err(taken_over());
        }
        Ok(())
    }

    pub async fn run(&mut self, client: &Client, input: &mut Input, outbox: &Outbox) -> Ending {
        let (broker, number, Some(mut owner)) = (self.broker.clone(), self.number, self.owner.take()) else {
            return Ending::Lost;
        };
        // The turn that is under way is finished first, so that no write is left in doubt.
        let stop = async {
            tokio::select! {
                error = client.dismissed(&broker) => error.into(),
                _ = replaced(&mut owner, number) => taken_over(),
            }
        };
        let Err(ending) = self.take_turns(input, outbox, stop).await;
        self.owner = Some(owner);
        ending
    }

    async fn take_turns(
        &mut self,
        input: &mut Input,
        outbox: &Outbox,
        stop: impl Future<Output = Ending>,
    ) -> Step<std::convert::Infallible> {
        let (mut stop, mut renewal, mut look) = (pin!(stop), Instant::now() + RENEWAL, Instant::now() + LOOK_EVERY);
        Box::pin(self.resume_feeds()).await?;
        loop {
            self.finish_turn(outbox).await?;
            let takes_more = self.deliveries.takes_more(&self.session);
            tokio::select! {
                ending = &mut stop => return Err(ending),
                frame = input.next() => self.take_packets(frame, input, outbox).await?,
                fed = self.feeds.next(), if takes_more && self.deliveries.scans.is_empty() => self.take_fed(fed?)?,
                () = std::future::ready(()), if takes_more && !self.deliveries.scans.is_empty() => self.scan_retained().await?,
                () = std::future::ready(()), if self.deliveries.can_send(&self.session) => {}
                () = sleep_until(look), if self.feeds.has_all_topics => {
                    self.follow_new_topics().await?;
                    look = Instant::now() + LOOK_EVERY;
                }
                () = sleep_until(renewal) => (self.is_changed, renewal) = (true, Instant::now() + RENEWAL),
            }
        }
    }

    /// With all that has come behind the first. What came before one that ends the connection still takes effect.
    async fn take_packets(
        &mut self,
        first: esker_types::Result<Option<Frame>>,
        input: &mut Input,
        outbox: &Outbox,
    ) -> Step {
        let (mut next, mut count, mut bytes, mut memory) = (Some(first), 0, 0, Vec::new());
        let taking = async {
            while let Some(frame) = next {
                let silent = |error: Error| match error.code {
                    ErrorCode::Unavailable => Ending::Refused(Reason::KeepAliveTimeout, error.message),
                    _ => error.into(),
                };
                let frame = frame.map_err(silent)?.ok_or(Ending::Lost)?;
                (count, bytes) = (count + 1, bytes + frame.bytes.len());
                memory.push(frame.memory);
                let packet =
                    self.codec.decode(frame.bytes).or_else(|error| refuse(Reason::MalformedPacket, error.message))?;
                self.take_packet(packet).await?;
                next = (count < TURN_PACKETS && bytes < TURN_BYTES).then(|| input.next().now_or_never()).flatten();
            }
            Ok(())
        };
        let taken = taking.await;
        let stored = self.store_publishes().await;
        if taken.is_err() || stored.is_err() {
            self.settle_shared().await;
            self.store_session().await?;
            self.send_answers(outbox).await;
        }
        stored.and(taken)
    }

    async fn take_packet(&mut self, packet: Packet) -> Step {
        match packet {
            Packet::Publish(publish) => self.take_publish(*publish)?,
            Packet::PublishRelease(release) => self.take_release(release.packet_id).await?,
            Packet::PublishAck(ack) => self.take_ack(ack.packet_id),
            Packet::PublishReceived(ack) => self.take_receipt(&ack),
            Packet::PublishComplete(ack) => self.take_ack(ack.packet_id),
            Packet::Subscribe(subscribe) => Box::pin(self.subscribe(subscribe)).await?,
            Packet::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe)?,
            Packet::PingRequest => self.answers.push(Packet::PingResponse),
            Packet::Disconnect(Disconnect { reason_code, session_expiry_interval_secs: expiry, .. }) => {
                if self.expiry_seconds == 0 && expiry.is_some_and(|seconds| seconds > 0) {
                    return refuse(Reason::ProtocolError, "a session without an expiry cannot get one as it ends");
                }
                self.expiry_seconds = expiry.unwrap_or(self.expiry_seconds);
                return Err(Ending::Left { with_will: reason_code != Reason::NormalDisconnection });
            }
            _ => return refuse(Reason::ProtocolError, "a client may not send this packet now"),
        }
        Ok(())
    }

    async fn send_answers(&mut self, outbox: &Outbox) {
        let mut out = BytesMut::new();
        std::mem::take(&mut self.answers).into_iter().for_each(|packet| _ = self.codec.encode(packet, &mut out));
        if !out.is_empty() {
            outbox.send(out.into()).await;
        }
    }

    async fn finish_turn(&mut self, outbox: &Outbox) -> Step {
        self.settle_shared().await;
        let due = self.number_deliveries();
        self.store_session().await?;
        self.send_answers(outbox).await;
        self.send_deliveries(due, outbox).await
    }

    pub async fn publish_will(&mut self, will: Option<Incoming>) {
        let Some(will) = will else { return };
        let stored = crate::publishing::store(&self.broker, &self.namespace, &[(&will, None)]).await;
        if let Some(Err(error)) = stored.first() {
            tracing::warn!(topic = %will.topic, %error, "an MQTT client's will was not stored");
        }
    }

    /// The session's time starts now.
    pub async fn end(&mut self, ending: Ending, outbox: &Outbox) {
        self.feeds = Feeds::default();
        self.answers.clear();
        if let Ending::Refused(reason_code, message) = ending {
            tracing::debug!(message, "closing an MQTT connection");
            self.answers.push(Packet::Disconnect(Disconnect {
                reason_code,
                reason_string: Some(message.into()),
                ..<_>::default()
            }));
        }
        self.note.life = Self::life_of_session(self.expiry_seconds, false);
        if self.note.get().is_some() {
            let _ = self.note.replace((self.expiry_seconds > 0).then(|| self.session.clone())).await;
        }
        self.send_answers(outbox).await;
    }
}
