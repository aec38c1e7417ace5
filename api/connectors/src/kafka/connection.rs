//! One connection to a Kafka broker, with one request at a time.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use esker_types::{Error, Result, limits};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::net::{Dialer, Socket};

const ANSWER_TIME: Duration = Duration::from_secs(30);

pub(super) struct Connection {
    socket: Socket,
    requests: i32,
}

pub(super) fn check(code: i16) -> Result<()> {
    ResponseError::try_from_code(code)
        .map_or(Ok(()), |error| Err(Error::unavailable(format!("Kafka answers {error:?}"))))
}

fn lost(why: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("Kafka's broker gives no usable answer, as when it wants TLS or a password: {why}"))
}

impl Connection {
    /// `login` is a user and a password, for SASL's PLAIN.
    pub async fn open(dialer: &Dialer, (host, port): &(String, u16), login: Option<&(String, String)>) -> Result<Self> {
        let mut connection = Self { socket: dialer.connect(host, *port).await?, requests: 0 };
        if let Some((user, password)) = login {
            check(connection.ask(1, SaslHandshakeRequest::default().with_mechanism("PLAIN".into())).await?.error_code)?;
            let plain = SaslAuthenticateRequest::default().with_auth_bytes(format!("\0{user}\0{password}").into());
            check(connection.ask(1, plain).await?.error_code)?;
        }
        Ok(connection)
    }

    async fn exchange(&mut self, frame: &[u8]) -> std::io::Result<Bytes> {
        self.socket.write_all(frame).await?;
        self.socket.flush().await?;
        let size = self.socket.read_u32().await? as usize;
        if size > limits::REQUEST_BYTES {
            return Err(std::io::Error::other("it is too large"));
        }
        let mut answer = vec![0; size];
        self.socket.read_exact(&mut answer).await.map(|_| answer.into())
    }

    pub async fn ask<R: Request>(&mut self, version: i16, request: R) -> Result<R::Response> {
        self.requests = self.requests.wrapping_add(1);
        let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
        let (header, mut frame) =
            (header.with_correlation_id(self.requests).with_client_id(Some("esker".into())), vec![0; 4]);
        header
            .encode(&mut frame, R::header_version(version))
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(lost)?;
        let size = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(size);
        let mut answer = tokio::time::timeout(ANSWER_TIME, self.exchange(&frame)).await.map_err(lost)?.map_err(lost)?;
        if answer.clone().try_get_i32() != Ok(self.requests) {
            return Err(lost("it is to another request"));
        }
        ResponseHeader::decode(&mut answer, R::Response::header_version(version)).map_err(lost)?;
        R::Response::decode(&mut answer, version).map_err(lost)
    }
}
