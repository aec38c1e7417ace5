//! A server that plays a script, one reply to each connection.

use std::sync::{Arc, Mutex};

use esker_client::Client;
use esker_client::wire::{ErrorBody, http_status};
use esker_types::{Error, TopicName};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket};

pub fn topic() -> TopicName {
    "orders".parse().unwrap()
}

pub fn json(status: u16, body: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into()
}

pub fn error_line(error: Error) -> String {
    serde_json::to_string(&ErrorBody::from(error)).unwrap() + "\n"
}

pub fn refusal(error: Error) -> Vec<u8> {
    json(http_status(error.code), &error_line(error))
}

pub fn hang_up() -> Vec<u8> {
    Vec::new()
}

/// A streamed body, in small chunks, that breaks off.
pub fn cut(position: u64, body: &[u8]) -> Vec<u8> {
    let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ntransfer-encoding: chunked";
    let mut reply = format!("{head}\r\nesker-position: {position}\r\n\r\n").into_bytes();
    for chunk in body.chunks(97) {
        reply.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    reply
}

pub fn whole(position: u64, body: &[u8]) -> Vec<u8> {
    [&cut(position, body), &b"0\r\n\r\n"[..]].concat()
}

/// An address that refuses connections for as long as the socket lives.
pub fn refusing() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

pub struct Mock {
    pub url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// The last reply is repeated for ever.
    pub async fn playing(replies: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), heads: Arc::default() };
        let heads = mock.heads.clone();
        tokio::spawn(async move {
            for reply in replies.iter().chain(std::iter::repeat(replies.last().unwrap())) {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                socket.read_exact(&mut vec![0; length.unwrap_or(0)]).await.unwrap();
                heads.lock().unwrap().push(head);
                socket.write_all(reply).await.ok();
            }
        });
        mock
    }

    pub fn client(&self) -> Client {
        Client::new([&self.url]).unwrap()
    }

    /// The request line and headers of each request so far.
    pub fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }
}
