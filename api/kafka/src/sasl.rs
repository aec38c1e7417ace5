//! The start of a connection: versions, and then a token by SASL if the client has one.

use bytes::{BufMut, Bytes};
use esker_broker::Broker;
use esker_socket::names::namespace_of_user;
use esker_socket::{Client, Frame, Input, Outbox};
use esker_types::{Error, Namespace, Result, limits};
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};

use crate::connection::Asked;
use crate::refusal::{Code, text};

const PLAIN: &str = "PLAIN";
const OAUTHBEARER: &str = "OAUTHBEARER";

pub(crate) struct Greeted {
    pub broker: Broker,
    pub namespace: Namespace,
    /// The request that showed that the client has no token.
    pub first: Option<Frame>,
}

/// The user and the token, as RFC 4616 and RFC 7628 have them.
fn credentials<'a>(mechanism: &str, message: &'a [u8]) -> Option<(&'a str, &'a str)> {
    let message = str::from_utf8(message).ok()?;
    if mechanism == PLAIN {
        return message.split_once('\0')?.1.split_once('\0');
    }
    let field = |name: &str| message.split('\x01').skip(1).find_map(|field| field.strip_prefix(name));
    let token = field("auth=")?.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?.1;
    Some((field("namespace=").unwrap_or_default(), token))
}

async fn identify(client: &Client, mechanism: &str, message: &[u8]) -> Result<Greeted> {
    let malformed = || Error::unauthenticated(format!("this is not a message of SASL {mechanism}"));
    let (user, token) = credentials(mechanism, message).ok_or_else(malformed)?;
    let namespace = namespace_of_user(user)?;
    Ok(Greeted { broker: client.authenticate(Some(token.as_bytes())).await?, namespace, first: None })
}

/// `None` if the client has left.
pub(crate) async fn greet(client: &Client, input: &mut Input, outbox: &Outbox) -> Result<Option<Greeted>> {
    let anonymous = if client.needs_no_token() { client.authenticate(None).await.ok() } else { None };
    if anonymous.is_some() {
        input.most_bytes = limits::KAFKA_PRODUCE_BYTES;
    }
    loop {
        let Some(frame) = input.next().await? else { return Ok(None) };
        let (asked, body) = Asked::read(&frame.bytes)?;
        match asked.key {
            ApiKey::ApiVersions => outbox.send(asked.answer_versions()?).await,
            ApiKey::SaslHandshake => return exchange(client, input, outbox, &asked, body).await,
            _ => {
                let broker = if let Some(broker) = anonymous { broker } else { client.authenticate(None).await? };
                return Ok(Some(Greeted { broker, namespace: Namespace::default(), first: Some(frame) }));
            }
        }
    }
}

async fn exchange(
    client: &Client,
    input: &mut Input,
    outbox: &Outbox,
    handshake: &Asked,
    body: Bytes,
) -> Result<Option<Greeted>> {
    let mechanism = handshake.request::<SaslHandshakeRequest>(body)?.mechanism;
    let offer = SaslHandshakeResponse::default().with_mechanisms(vec![text(PLAIN), text(OAUTHBEARER)]);
    if ![PLAIN, OAUTHBEARER].contains(&mechanism.as_str()) {
        outbox.send(handshake.answer(&offer.with_error_code(Code::UnsupportedSaslMechanism.code()))?).await;
        return Ok(None);
    }
    outbox.send(handshake.answer(&offer)?).await;
    let Some(frame) = input.next().await? else { return Ok(None) };
    // After the first version of the handshake, messages come bare.
    if handshake.version == 0 {
        let (greeted, mut empty) = (identify(client, &mechanism, &frame.bytes[4..]).await?, Vec::new());
        empty.put_u32(0);
        outbox.send(empty).await;
        return Ok(Some(greeted));
    }
    let (asked, body) = Asked::read(&frame.bytes)?;
    if asked.key != ApiKey::SaslAuthenticate {
        return Err(Error::invalid("SaslAuthenticate must follow the handshake"));
    }
    let greeted = identify(client, &mechanism, &asked.request::<SaslAuthenticateRequest>(body)?.auth_bytes).await;
    let mut response = SaslAuthenticateResponse::default().with_error_message(None);
    match &greeted {
        // A client that is told of a failure gives up for good.
        Err(error) if error.code.retryable() => return Err(error.clone()),
        Err(error) => {
            (response.error_code, response.error_message) =
                (Code::SaslAuthenticationFailed.code(), Some(text(format!("{error:.1000}"))))
        }
        Ok(_) => {}
    }
    outbox.send(asked.answer(&response)?).await;
    greeted.map(Some)
}
