//! Every command and route, as a stranger. They are found by asking the adapter, so a new one fails here until it is
//! known to refuse.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Extension;
use esker_broker::{Broker, Secret, TokenKeys};
use esker_loadtests::PulsarSocket;
use esker_pulsar::wire::*;
use esker_pulsar::{Options, Pulsar};
use esker_types::access::{Grant, Right};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::rig::{Client, Server, single, soon};

const SECRET: &[u8] = b"a secret for tests alone, of 32 bytes or more";
/// Pulsar's own go up to 68.
const COMMAND_NUMBERS: std::ops::Range<u32> = 3..128;

struct Guarded {
    open: Server,
    broker: Broker,
    address: SocketAddr,
    routes: axum::Router,
}

fn token(subject: &str, life: Option<Duration>) -> String {
    Secret::new(SECRET).unwrap().mint(subject, false, life).unwrap()
}

impl Guarded {
    /// `t` has a record and a subscription `s`, and the subject `rival` is the admin of another tenant.
    async fn start() -> Self {
        let open = Server::start().await;
        open.fill(1).await;
        drop(open.consumer(<_>::default()).await);
        let everything = Grant { rights: [Right::Admin].into(), ..Grant::default() };
        open.broker.set_role("rival", "rival", &[everything]).await.unwrap();
        let broker = open.broker.guarded(TokenKeys { secret: Some(Secret::new(SECRET).unwrap()), ..<_>::default() });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let pulsar = Pulsar::new(broker.clone(), listener, Options::default(), open.shutdown.clone()).unwrap();
        let routes = pulsar.routes();
        tokio::spawn(pulsar.serve());
        Self { open, broker, address, routes }
    }

    async fn greeted_with(&self, token: Option<String>) -> Client {
        let mut client = Client(PulsarSocket::open(self.address).await.unwrap());
        client.send(&Connect { credentials: token.map(String::into_bytes), ..<_>::default() }).await;
        client
    }

    async fn rival(&self) -> Client {
        let mut client = self.greeted_with(Some(token("rival", None))).await;
        client.expect::<Connected>().await;
        client
    }
}

fn bare(number: u32) -> Vec<u8> {
    let mut frame = Vec::new();
    encode_as(number, &Ping {}, &mut frame);
    frame
}

#[tokio::test]
async fn no_command_is_served_without_a_token_or_with_an_expired_one() {
    let (server, expired) = (Guarded::start().await, token("rival", Some(Duration::ZERO)));
    tokio::time::sleep(Duration::from_secs(1)).await;
    for number in COMMAND_NUMBERS {
        let mut unannounced = Client(PulsarSocket::open(server.address).await.unwrap());
        unannounced.write(&bare(number)).await;
        assert!(unannounced.is_dropped().await.contains("must be Connect"));
        for (token, cause) in [(None, "needs a token"), (Some(expired.clone()), "expired")] {
            let mut client = server.greeted_with(token).await;
            client.write(&bare(number)).await;
            assert!(client.is_dropped().await.contains(cause));
        }
    }
}

#[tokio::test]
async fn no_command_serves_another_tenant() {
    let (server, topic) = (Guarded::start().await, || "t".to_owned());
    let mut client = server.rival().await;
    let forbidden = Some(ServerError::Authorization as i32);
    let refusals = [
        (
            GetPartitions::NUMBER,
            client.ask::<Partitions>(&GetPartitions { topic: topic(), ..<_>::default() }).await.error,
        ),
        (GetSchema::NUMBER, client.ask::<SchemaFound>(&GetSchema { topic: topic(), ..<_>::default() }).await.error),
        (GetOrCreateSchema::NUMBER, {
            let schema = Schema { kind: 1, ..<_>::default() };
            client.ask::<SchemaRegistered>(&GetOrCreateSchema { topic: topic(), schema, request: 0 }).await.error
        }),
        (
            GetTopics::NUMBER,
            Some(
                client.ask::<Failure>(&GetTopics { namespace: "public/default".into(), ..<_>::default() }).await.error,
            ),
        ),
        (
            OpenProducer::NUMBER,
            Some(client.ask::<Failure>(&OpenProducer { topic: topic(), ..<_>::default() }).await.error),
        ),
        (
            Subscribe::NUMBER,
            Some(
                client
                    .ask::<Failure>(&Subscribe { topic: topic(), subscription: "s".into(), ..<_>::default() })
                    .await
                    .error,
            ),
        ),
    ];
    assert_eq!(refusals, refusals.map(|(number, _)| (number, forbidden)));
    // These name no topic, only a producer or a consumer of their own connection, which has none.
    let of_connection = [
        Publish::NUMBER,
        CloseProducer::NUMBER,
        Flow::NUMBER,
        Acknowledge::NUMBER,
        Redeliver::NUMBER,
        Seek::NUMBER,
        GetLastId::NUMBER,
        GetConsumerStats::NUMBER,
        Unsubscribe::NUMBER,
        CloseConsumer::NUMBER,
    ];
    // A lookup gives this server's own URL, whatever the name.
    let about_nothing = [Ping::NUMBER, Pong::NUMBER, Lookup::NUMBER];
    // Anyone may begin a transaction, and nobody finds another's.
    let others = server.open.broker.begin(None).await.unwrap().id.0;
    for number in [52, 54, 56] {
        let mut frame = Vec::new();
        encode_as(number, &EndTransaction { request: 0, transaction: Some(others), aborts: Some(true) }, &mut frame);
        client.write(&frame).await;
        let answer: TransactionAnswer = soon(client.0.frame()).await.unwrap().unwrap().command().unwrap();
        assert_eq!(answer.error, Some(ServerError::TransactionNotFound as i32));
    }
    let about_nothing = about_nothing.into_iter().chain([50, 52, 54, 56, 62]);
    let covered: BTreeSet<_> =
        refusals.map(|(number, _)| number).into_iter().chain(of_connection).chain(about_nothing).collect();

    let mut taken = BTreeSet::new();
    for number in COMMAND_NUMBERS {
        client
            .write(
                &[if number == Publish::NUMBER { single(0, 0, "intruder") } else { bare(number) }, bare(Ping::NUMBER)]
                    .concat(),
            )
            .await;
        let answer = soon(client.0.frame()).await.unwrap().unwrap();
        assert_ne!(answer.number, Delivery::NUMBER);
        let is_unknown = answer.command::<Failure>().is_ok_and(|failure| failure.message.contains("does not take"));
        taken.extend((!is_unknown).then_some(number));
        client = server.rival().await;
    }
    assert_eq!(taken, covered);
    assert_eq!(server.open.values().await, ["a", "b", "c"]);
}

/// What makes a request valid, so that nothing but rights can refuse it.
fn body_for(path: &str) -> Value {
    match path.rsplit('/').next().unwrap() {
        _ if path.starts_with("/topics/") => json!({"messages": [{"payload": "x"}]}),
        "retention" => json!({"retentionTimeInMinutes": 1, "retentionSizeInMB": 1}),
        "messageTTL" | "partitions" => json!(2),
        "deduplication" => json!(true),
        "schemaCompatibilityStrategy" => json!("FULL"),
        "schema" => json!({"type": "STRING", "schema": ""}),
        "resetcursor" => json!({"ledgerId": 0, "entryId": 0}),
        _ => Value::Null,
    }
}

#[tokio::test]
async fn no_route_serves_another_tenant() {
    let server = Guarded::start().await;
    // A router lists its paths only when it is printed.
    let printed = format!("{:?}", server.routes);
    let patterns: BTreeSet<_> =
        printed.split('"').filter(|it| it.starts_with('/') && !it.contains("{*") && *it != "/").collect();
    assert!(patterns.len() > 40, "{printed}");
    let rival = server.broker.authenticate(Some(&token("rival", None)), None).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, server.routes.clone().layer(Extension(rival))).into_future());

    let (http, mut wrong) = (reqwest::Client::builder().no_proxy().build().unwrap(), Vec::new());
    for pattern in patterns.into_iter().filter(|pattern| !["/admin/v2", "/admin/v2/"].contains(pattern)) {
        let part = |part| match part {
            "{domain}" => "persistent",
            "{tenant}" => "public",
            "{namespace}" => "default",
            "{topic}" => "t",
            "{subscription}" => "s",
            _ if part.starts_with('{') => "1",
            _ => part,
        };
        let path = pattern.split('/').map(part).collect::<Vec<_>>().join("/");
        let is_about_no_tenant = !pattern.contains("{tenant}") || pattern.starts_with("/lookup/");
        for method in [Method::GET, Method::PUT, Method::POST, Method::DELETE] {
            let mut request = http.request(method.clone(), format!("{base}{path}?messageTTL=2"));
            request = if method == Method::GET { request } else { request.json(&body_for(&path)) };
            for (name, value) in [
                ("connection", "upgrade"),
                ("upgrade", "websocket"),
                ("sec-websocket-version", "13"),
                ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
            ] {
                request = if path.starts_with("/ws/") { request.header(name, value) } else { request };
            }
            let answer = request.send().await.unwrap();
            let (status, text) = (answer.status(), answer.text().await.unwrap());
            let is_harmless = is_about_no_tenant && method == Method::GET && !text.contains("public");
            if !matches!(status, StatusCode::FORBIDDEN | StatusCode::METHOD_NOT_ALLOWED) && !is_harmless {
                wrong.push(format!("{method} {pattern}: {status} {text}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
