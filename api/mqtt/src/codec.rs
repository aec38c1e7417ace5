//! Packets of either version as those of version 5, which has everything that 3.1.1 has.

use std::num::NonZeroU16;

use bytes::{Bytes, BytesMut};
use esker_types::{Error, Result, varint};
use rmqtt_codec::v3;
use rmqtt_codec::v5::{
    self, ConnectAckReason as Refusal, Packet, PublishAck, PublishAck2, SubscribeAckReason as Grant,
};
use rmqtt_codec::version::{ProtocolVersion, VersionCodec};
use tokio_util::codec::{Decoder, Encoder};

pub(crate) enum Codec {
    V3(v3::Codec),
    V5(v5::Codec),
}

/// A byte of type and flags, then a length of up to four bytes.
pub(crate) fn packet_size(bytes: &[u8]) -> Result<Option<usize>> {
    let head = bytes.get(1..bytes.len().min(5)).unwrap_or_default();
    let mut rest = head;
    match varint::take(&mut rest) {
        Some(length) => Ok(Some(1 + head.len() - rest.len() + length as usize)),
        None if head.len() == 4 => Err(Error::invalid("a packet's length has over four bytes")),
        None => Ok(None),
    }
}

pub(crate) fn ack(packet_id: NonZeroU16) -> PublishAck {
    PublishAck { packet_id, ..PublishAck::default() }
}

pub(crate) fn release(packet_id: NonZeroU16) -> PublishAck2 {
    PublishAck2 { packet_id, ..PublishAck2::default() }
}

impl Codec {
    /// That of a client's first packet.
    pub fn of(first: &Bytes) -> Option<Self> {
        Some(match VersionCodec.decode(&mut BytesMut::from(&first[..first.len().min(16)])).ok()?? {
            ProtocolVersion::MQTT3 => Self::V3(v3::Codec::default()),
            ProtocolVersion::MQTT5 => Self::V5(v5::Codec::default()),
        })
    }

    pub fn has_reasons(&self) -> bool {
        matches!(self, Self::V5(_))
    }

    pub fn decode(&mut self, whole: Bytes) -> Result<Packet> {
        let mut bytes = BytesMut::from(whole);
        let packet = match self {
            Self::V3(codec) => codec.decode(&mut bytes).map(|packet| from_v3(packet?.0)),
            Self::V5(codec) => codec.decode(&mut bytes).map(|packet| Some(packet?.0)),
        };
        let packet = packet.map_err(|error| Error::invalid(format!("a packet is malformed: {error}")))?;
        packet.ok_or_else(|| Error::invalid("a client may not send this packet"))
    }

    /// Gives `false`, and adds nothing, if the client could not take it.
    pub fn encode(&mut self, packet: Packet, out: &mut BytesMut) -> bool {
        let before = out.len();
        let is_encoded = match self {
            Self::V3(codec) => to_v3(packet).is_some_and(|packet| codec.encode(packet, out).is_ok()),
            Self::V5(codec) => codec.encode(packet, out).is_ok(),
        };
        if !is_encoded {
            out.truncate(before);
        }
        is_encoded
    }
}

fn connect_from_v3(connect: v3::Connect) -> v5::Connect {
    let v3::Connect { clean_session, keep_alive, last_will, client_id, username, password, .. } = connect;
    let last_will = last_will.map(|v3::LastWill { qos, retain, topic, message }| v5::LastWill {
        qos,
        retain,
        topic,
        message,
        will_delay_interval_sec: None,
        correlation_data: None,
        message_expiry_interval: None,
        content_type: None,
        user_properties: Vec::new(),
        is_utf8_payload: None,
        response_topic: None,
    });
    let (clean_start, session_expiry_interval_secs) = (clean_session, if clean_session { 0 } else { u32::MAX });
    v5::Connect {
        clean_start,
        session_expiry_interval_secs,
        keep_alive,
        last_will,
        client_id,
        username,
        password,
        ..<_>::default()
    }
}

fn from_v3(packet: v3::Packet) -> Option<Packet> {
    Some(match packet {
        v3::Packet::Connect(connect) => Packet::Connect(Box::new(connect_from_v3(*connect))),
        v3::Packet::Publish(publish) => Packet::Publish(publish),
        v3::Packet::PublishAck { packet_id } => Packet::PublishAck(ack(packet_id)),
        v3::Packet::PublishReceived { packet_id } => Packet::PublishReceived(ack(packet_id)),
        v3::Packet::PublishRelease { packet_id } => Packet::PublishRelease(release(packet_id)),
        v3::Packet::PublishComplete { packet_id } => Packet::PublishComplete(release(packet_id)),
        v3::Packet::Subscribe { packet_id, topic_filters } => {
            let with_options = |(filter, qos)| (filter, v5::SubscriptionOptions { qos, ..<_>::default() });
            let topic_filters = topic_filters.into_iter().map(with_options).collect();
            Packet::Subscribe(v5::Subscribe { packet_id, topic_filters, id: None, user_properties: Vec::new() })
        }
        v3::Packet::Unsubscribe { packet_id, topic_filters } => {
            Packet::Unsubscribe(v5::Unsubscribe { packet_id, topic_filters, user_properties: Vec::new() })
        }
        v3::Packet::PingRequest => Packet::PingRequest,
        v3::Packet::Disconnect => Packet::Disconnect(v5::Disconnect::default()),
        _ => return None,
    })
}

fn to_v3(packet: Packet) -> Option<v3::Packet> {
    Some(match packet {
        Packet::ConnectAck(answer) => {
            let return_code = match answer.reason_code {
                Refusal::Success => v3::ConnectAckReason::ConnectionAccepted,
                Refusal::UnsupportedProtocolVersion => v3::ConnectAckReason::UnacceptableProtocolVersion,
                Refusal::ClientIdentifierNotValid => v3::ConnectAckReason::IdentifierRejected,
                Refusal::BadUserNameOrPassword => v3::ConnectAckReason::BadUserNameOrPassword,
                Refusal::NotAuthorized => v3::ConnectAckReason::NotAuthorized,
                _ => v3::ConnectAckReason::ServiceUnavailable,
            };
            v3::Packet::ConnectAck(v3::ConnectAck { return_code, session_present: answer.session_present })
        }
        Packet::Publish(publish) => v3::Packet::Publish(publish),
        Packet::PublishAck(PublishAck { packet_id, .. }) => v3::Packet::PublishAck { packet_id },
        Packet::PublishReceived(PublishAck { packet_id, .. }) => v3::Packet::PublishReceived { packet_id },
        Packet::PublishRelease(PublishAck2 { packet_id, .. }) => v3::Packet::PublishRelease { packet_id },
        Packet::PublishComplete(PublishAck2 { packet_id, .. }) => v3::Packet::PublishComplete { packet_id },
        Packet::SubscribeAck(answer) => {
            let code = |grant: &Grant| match v5::QoS::try_from(u8::from(*grant)) {
                Ok(qos) => v3::SubscribeReturnCode::Success(qos),
                Err(_) => v3::SubscribeReturnCode::Failure,
            };
            v3::Packet::SubscribeAck { packet_id: answer.packet_id, status: answer.status.iter().map(code).collect() }
        }
        Packet::UnsubscribeAck(answer) => v3::Packet::UnsubscribeAck { packet_id: answer.packet_id },
        Packet::PingResponse => v3::Packet::PingResponse,
        _ => return None,
    })
}
