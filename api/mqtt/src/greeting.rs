//! A connection's start and end: who the client is, which session it has, and its will.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use esker_socket::names::namespace_of_user;
use esker_socket::{Client, HANDSHAKE, Input, Outbox, Socket};
use esker_types::{Error, ErrorCode, Result, limits};
use rmqtt_codec::v3;
use rmqtt_codec::v5::{Connect, ConnectAck, ConnectAckReason as Refusal, Packet};
use tokio::time::timeout;

use crate::codec::{Codec, packet_size};
use crate::connection::{Connection, Ending, TURN_PACKETS};
use crate::message::{Incoming, publish_of_will};
use crate::session::{Owner, hash_of, owner_note, replaced, session_note};
use crate::{OriginCheck, names, websocket};

/// A record, with room for a name and properties.
const PACKET_BYTES: usize = limits::RECORD_BYTES + 64 * limits::KIB;
/// For a client without a keep-alive, so that one which has vanished does not stay for ever.
const LONGEST_SILENCE: Duration = Duration::from_secs(24 * 3600);

struct Refused(Refusal, String);

impl From<Error> for Refused {
    fn from(error: Error) -> Self {
        let reason = match error.code {
            ErrorCode::Unauthenticated | ErrorCode::InvalidRequest => Refusal::BadUserNameOrPassword,
            ErrorCode::Forbidden => Refusal::NotAuthorized,
            ErrorCode::TooLarge => Refusal::ClientIdentifierNotValid,
            ErrorCode::Throttled => Refusal::QuotaExceeded,
            _ => Refusal::ServerUnavailable,
        };
        Self(reason, error.message)
    }
}

pub(crate) async fn serve(client: Client, socket: Socket, check_origin: Arc<OriginCheck>) {
    let unwrapping = timeout(HANDSHAKE, websocket::unwrap(socket, &client.tasks, &*check_origin));
    let Some(Ok(Ok(socket))) = client.tasks.shutdown.run_until_cancelled(unwrapping).await else { return };
    let (mut input, outbox) = Input::open(socket, &client.broker, packet_size);
    let greeted = client.tasks.shutdown.run_until_cancelled(greet(&client, &mut input, &outbox)).await.flatten();
    let Some((mut connection, will)) = greeted else { return input.close(outbox).await };
    let ending = connection.run(&client, &mut input, &outbox).await;
    // A will without a delay goes before the socket, and so before whatever the client says when it is back.
    let will = will.filter(|_| !matches!(ending, Ending::Left { with_will: false }));
    let (delay, mut will) = will.map_or((Duration::ZERO, None), |(delay, will)| (delay, Some(will)));
    let delay = delay.min(connection.expiry());
    if delay.is_zero() {
        connection.publish_will(will.take()).await;
    }
    connection.end(ending, &outbox).await;
    input.close(outbox).await;
    if will.is_some() && client.tasks.shutdown.run_until_cancelled(connection.stays_away(delay)).await == Some(true) {
        connection.publish_will(will).await;
    }
}

type Will = Option<(Duration, Incoming)>;

async fn greet(client: &Client, input: &mut Input, outbox: &Outbox) -> Option<(Connection, Will)> {
    let first = timeout(HANDSHAKE, input.next()).await.ok()?.ok()??.bytes;
    let (mut codec, accepted) = match Codec::of(&first) {
        Some(mut codec) => match codec.decode(first) {
            Ok(Packet::Connect(connect)) => (codec, Ok(connect)),
            _ => (codec, Err(Refused(Refusal::MalformedPacket, "the first packet is not a sound CONNECT".into()))),
        },
        None if first[0] == 0x10 => {
            (Codec::V3(v3::Codec::default()), Err(Refused(Refusal::UnsupportedProtocolVersion, String::new())))
        }
        None => return None,
    };
    let accepted = match accepted {
        Ok(connect) => accept(client, input, *connect, &mut codec).await,
        Err(refused) => Err(refused),
    };
    let Refused(reason_code, message) = match accepted {
        Ok(accepted) => return Some(accepted),
        Err(refused) => refused,
    };
    tracing::debug!(peer = %client.peer, message, "refusing an MQTT client");
    let (answer, mut out) =
        (ConnectAck { reason_code, reason_string: Some(message.into()), ..<_>::default() }, BytesMut::new());
    codec.encode(Packet::ConnectAck(Box::new(answer)), &mut out);
    outbox.send(out.into()).await;
    None
}

async fn accept(
    client: &Client,
    input: &mut Input,
    connect: Connect,
    codec: &mut Codec,
) -> Result<(Connection, Will), Refused> {
    if connect.auth_method.is_some() {
        return Err(Refused(Refusal::BadAuthenticationMethod, "give the token as the password".into()));
    }
    let broker = client.authenticate(connect.password.as_deref()).await?;
    let namespace = namespace_of_user(connect.username.as_deref().unwrap_or_default())?;
    let (place, number) = (broker.connect(&namespace)?, rand::random::<u64>());
    let assigned = connect.client_id.is_empty().then(|| format!("esker-{number:016x}"));
    let client_id = assigned.clone().unwrap_or_else(|| connect.client_id.to_string());
    let will = connect.last_will.map(|will| {
        let delay = Duration::from_secs(will.will_delay_interval_sec.unwrap_or(0).into());
        let topic = names::topic_of(&namespace, &will.topic)
            .map_err(|error| Refused(Refusal::TopicNameInvalid, error.message))?;
        broker.check_may_append(&topic).or_else(|error| if error.code.retryable() { Ok(()) } else { Err(error) })?;
        Ok::<_, Refused>((delay, Incoming::new(publish_of_will(will), topic, hash_of(&client_id))))
    });
    let will = will.transpose()?;

    // Writing the session shuts out an earlier connection, which the owner's note then tells.
    let (mut note, expiry) = (session_note(&broker, &namespace, &client_id)?, connect.session_expiry_interval_secs);
    note.life = Connection::life_of_session(expiry, true);
    let earlier = loop {
        let stored = note.read().await?.cloned();
        let (is_absent, earlier) = (stored.is_none(), stored.filter(|_| !connect.clean_start));
        let kept = (expiry > 0).then(|| earlier.clone().unwrap_or_default());
        if (is_absent && kept.is_none()) || note.replace(kept).await? {
            break earlier;
        }
    };
    let mut owner = owner_note(&broker, &namespace, &client_id)?;
    owner.overwrite(Some(Owner { connection: number, resumes: earlier.is_some() })).await?;

    input.most_bytes = PACKET_BYTES;
    input.silence = if connect.keep_alive == 0 {
        LONGEST_SILENCE
    } else {
        Duration::from_millis(u64::from(connect.keep_alive) * 1500)
    };
    if let (Codec::V5(codec), Some(most)) = (&mut *codec, connect.max_packet_size) {
        codec.set_max_outbound_size(most.get());
    }
    let answer = ConnectAck {
        session_present: earlier.is_some(),
        assigned_client_id: assigned.map(Into::into),
        max_packet_size: Some(PACKET_BYTES as u32),
        receive_max: NonZeroU16::new(TURN_PACKETS as u16).unwrap_or(NonZeroU16::MAX),
        topic_alias_max: 0,
        ..ConnectAck::default()
    };
    let mut connection = Connection {
        codec: std::mem::replace(codec, Codec::V3(v3::Codec::default())),
        sender: hash_of(&client_id),
        session: earlier.unwrap_or_default(),
        expiry_seconds: expiry,
        deliveries: crate::delivering::Deliveries::new(connect.receive_max),
        owner: Some(owner),
        _place: place,
        is_changed: false,
        publishes: Vec::new(),
        answers: vec![Packet::ConnectAck(Box::new(answer))],
        feeds: <_>::default(),
        broker,
        namespace,
        note,
        number,
    };
    connection.deliveries.resume(&connection.session);
    Ok((connection, will))
}

impl Connection {
    /// Says whether the will is still due after `delay`, or as soon as the session has been thrown away.
    async fn stays_away(&mut self, delay: Duration) -> bool {
        let Some(owner) = &mut self.owner else { return false };
        match owner.get().filter(|owner| owner.connection != self.number) {
            Some(next) => !next.resumes,
            None => timeout(delay, replaced(owner, self.number)).await.map_or(true, |next| !next.resumes),
        }
    }
}
