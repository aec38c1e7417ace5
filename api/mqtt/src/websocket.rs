//! MQTT over WebSocket, on the same port. A client's first byte tells which it speaks.

use std::io::Cursor;

use bytes::BytesMut;
use esker_socket::{Socket, Tasks};
use esker_types::{Error, Result, limits};
use futures::{SinkExt, StreamExt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::SEC_WEBSOCKET_PROTOCOL;
use tokio_tungstenite::tungstenite::http::{HeaderMap, HeaderValue, StatusCode};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};

/// Refuses the request of a page that may not use this server.
pub type OriginCheck = dyn Fn(&HeaderMap) -> Result<()> + Send + Sync;

const PIPE_BYTES: usize = 16 * limits::KIB;

struct Upgrade<'a>(&'a OriginCheck);

impl Callback for Upgrade<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        if let Err(error) = (self.0)(request.headers()) {
            let mut refusal = ErrorResponse::new(Some(error.message));
            *refusal.status_mut() = StatusCode::FORBIDDEN;
            return Err(refusal);
        }
        let offers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
        let chosen = offers.flat_map(|list| list.split(',')).map(str::trim).find(|name| name.starts_with("mqtt"));
        if let Some(chosen) = chosen.and_then(|name| HeaderValue::from_str(name).ok()) {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, chosen);
        }
        Ok(response)
    }
}

/// Gives the stream of MQTT's own bytes.
pub(crate) async fn unwrap(mut socket: Socket, tasks: &Tasks, check_origin: &OriginCheck) -> Result<Socket> {
    let first = socket.read_u8().await.map_err(|error| Error::invalid(error.to_string()))?;
    let (reading, writing) = tokio::io::split(socket);
    let socket: Socket = Box::new(tokio::io::join(Cursor::new([first]).chain(reading), writing));
    if first != b'G' {
        return Ok(socket);
    }
    let most = Some(limits::WEBSOCKET_MESSAGE_BYTES);
    let config = WebSocketConfig::default().max_message_size(most).max_frame_size(most).read_buffer_size(PIPE_BYTES);
    let socket = accept_hdr_async_with_config(socket, Upgrade(check_origin), Some(config)).await;
    let (near, far) = tokio::io::duplex(PIPE_BYTES);
    tasks.spawn(pump(socket.map_err(|error| Error::invalid(error.to_string()))?, far));
    Ok(Box::new(near))
}

async fn pump(socket: WebSocketStream<Socket>, mut pipe: DuplexStream) {
    let ((mut to_client, mut from_client), (mut from_server, mut to_server)) =
        (socket.split(), tokio::io::split(&mut pipe));
    let inward = async {
        while let Some(Ok(message)) = from_client.next().await {
            match message {
                Message::Binary(bytes) if to_server.write_all(&bytes).await.is_ok() => {}
                Message::Ping(_) | Message::Pong(_) => {}
                _ => break,
            }
        }
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    let outward = async {
        let mut buffer = BytesMut::with_capacity(PIPE_BYTES);
        while from_server.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
            let sending = to_client.send(Message::Binary(buffer.split().freeze()));
            if !matches!(tokio::time::timeout(limits::CONNECTION_IDLE, sending).await, Ok(Ok(()))) {
                return;
            }
            buffer.reserve(PIPE_BYTES);
        }
        let _ = tokio::time::timeout(esker_socket::HANDSHAKE, to_client.close()).await;
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
}
