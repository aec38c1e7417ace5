//! A server to test against, and short ways to talk to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use async_trait::async_trait;
use esker_broker::NodeConfig;
use esker_broker::query::{QueryEngine, QueryResult, Tables};
use esker_client::wire::media;
use esker_http::Api;
use esker_types::{Error, Result};
use futures::{SinkExt, StreamExt};
use prometheus_client::registry::Registry;
use reqwest::{Body, Method, RequestBuilder, Response};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};
use tokio_util::sync::CancellationToken;

/// The topic that most tests use.
pub const T: &str = "/v1/topics/public/default/t";

/// Only reached when a test is about to fail.
const PATIENCE: Duration = Duration::from_secs(60);

struct Engine<F>(F);

#[async_trait]
impl<F: Fn(&str) -> Result<QueryResult> + Send + Sync> QueryEngine for Engine<F> {
    async fn query(&self, sql: &str, _: Option<Duration>, _: Arc<dyn Tables>) -> Result<QueryResult> {
        self.0(sql)
    }
}

pub struct Node {
    pub address: SocketAddr,
    pub shutdown: CancellationToken,
    pub standalone: esker_broker::Node,
    pub serving: JoinHandle<std::io::Result<()>>,
    client: reqwest::Client,
    _dir: TempDir,
}

impl Node {
    pub async fn start() -> Self {
        Self::with_engine(|_| Err(Error::invalid("no engine"))).await
    }

    pub async fn with_engine(engine: impl Fn(&str) -> Result<QueryResult> + Send + Sync + 'static) -> Self {
        let dir = TempDir::new().unwrap();
        let standalone = esker_broker::Node::standalone(NodeConfig::new(dir.path())).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shutdown) = (listener.local_addr().unwrap(), CancellationToken::new());
        let api = Api {
            broker: standalone.broker(),
            sql: Arc::new(Engine(engine)),
            jobs: None,
            registry: Registry::with_prefix("esker"),
            other_routes: <_>::default(),
            tls: <_>::default(),
            allowed_origins: vec!["https://App.example.com:443/".parse().unwrap()],
        };
        let serving = tokio::spawn(esker_http::serve(listener, api, shutdown.clone()));
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Self { address, shutdown, standalone, serving, client, _dir: dir }
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}{path}", self.address))
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn append(&self, media_type: &str, query: &str, body: impl Into<Body>) -> RequestBuilder {
        self.request(Method::POST, &format!("{T}/records?{query}")).header("content-type", media_type).body(body)
    }

    /// Appends the numbers as values, in one request.
    pub async fn fill(&self, numbers: std::ops::Range<u64>) {
        ok(self.append(media::NDJSON, "", numbers.map(|n| format!("{n}\n")).collect::<String>())).await;
    }

    pub fn read(&self, query: &str) -> RequestBuilder {
        self.get(&format!("{T}/records?{query}"))
    }

    pub async fn stream(&self, media_type: &str, query: &str) -> Response {
        self.read(query).header("accept", media_type).send().await.unwrap().error_for_status().unwrap()
    }

    /// The first page's records, less their offsets and publish times.
    pub async fn supplied(&self, query: &str) -> Value {
        let mut records = ok(self.read(query)).await["records"].take();
        for record in records.as_array_mut().unwrap() {
            record.as_object_mut().unwrap().retain(|name, _| name != "offset" && name != "publish_time");
        }
        records
    }

    pub async fn assert_nothing_stored(&self) {
        refused(self.get(T), 404, "not_found").await;
    }

    /// Opens a connection and sends the start of a request as it is given.
    pub async fn raw(&self, start: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(start.as_bytes()).await.unwrap();
        stream
    }

    pub async fn socket(&self, query: &str) -> Socket {
        Socket(tokio_tungstenite::connect_async(format!("ws://{}{T}/ws?{query}", self.address)).await.unwrap().0)
    }

    pub async fn metrics_show(&self, line: &str) {
        soon(async {
            while !self.get("/metrics").send().await.unwrap().text().await.unwrap().lines().any(|shown| shown == line) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
        .await;
    }
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("it never happened")
}

pub async fn ok(request: RequestBuilder) -> Value {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status(), response.text().await.unwrap());
    assert_eq!(status, 200, "{text}");
    serde_json::from_str(&text).unwrap()
}

/// Checks for the standard error body, and gives its message.
pub async fn refused(request: RequestBuilder, status: u16, code: &str) -> String {
    let response = request.send().await.unwrap();
    let (found, text) = (response.status(), response.text().await.unwrap());
    assert_eq!(found, status, "{text}");
    assert!(text.len() < 2000, "an error of {} bytes", text.len());
    let error = serde_json::from_str::<Value>(&text).unwrap()["error"].take();
    assert_eq!(error["code"], code, "{text}");
    assert!(error["retryable"].is_boolean() && error["details"].is_object(), "{text}");
    error["message"].as_str().unwrap().to_owned()
}

pub async fn invalid(request: RequestBuilder, cause: &str) {
    let message = refused(request, 400, "invalid_request").await;
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}

pub fn offsets(records: &Value) -> Vec<u64> {
    records.as_array().unwrap().iter().map(|record| record["offset"].as_u64().unwrap()).collect()
}

/// Reads a stream until it has shown `wanted`.
pub async fn text_until(response: &mut Response, wanted: &str) -> String {
    let mut bytes = Vec::new();
    while !String::from_utf8_lossy(&bytes).contains(wanted) {
        bytes.extend(response.chunk().await.unwrap().expect("the stream ended"));
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The rest of a body that must break off.
pub async fn broken_body(mut response: Response) -> Vec<u8> {
    let mut bytes = Vec::new();
    loop {
        match response.chunk().await {
            Ok(Some(chunk)) => bytes.extend(chunk),
            Ok(None) => panic!("the stream looks complete: {}", String::from_utf8_lossy(&bytes)),
            Err(error) if error.is_timeout() => panic!("the stream never ended"),
            Err(_) => return bytes,
        }
    }
}

pub async fn raw_answer(mut stream: TcpStream) -> String {
    let mut answer = String::new();
    soon(stream.read_to_string(&mut answer)).await.unwrap();
    answer
}

pub fn columns(named: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(named).unwrap()
}

pub fn arrow_stream(batches: &[RecordBatch], options: IpcWriteOptions) -> Vec<u8> {
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batches[0].schema(), options).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

pub fn arrow_batches(stream: &[u8]) -> Result<Vec<RecordBatch>, arrow::error::ArrowError> {
    StreamReader::try_new(stream, None)?.collect()
}

pub struct Socket(pub WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Socket {
    pub async fn send(&mut self, frame: Value) {
        self.0.send(Message::text(frame.to_string())).await.unwrap();
    }

    pub async fn message(&mut self) -> Message {
        soon(self.0.next()).await.unwrap().unwrap()
    }

    pub async fn frame(&mut self) -> Value {
        serde_json::from_str(self.message().await.to_text().unwrap()).unwrap()
    }

    pub async fn close_code(&mut self) -> u16 {
        match self.message().await {
            Message::Close(Some(frame)) => frame.code.into(),
            other => panic!("not a close frame: {other:?}"),
        }
    }
}
