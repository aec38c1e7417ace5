//! The adapter for Apache Pulsar's clients. It keeps nothing that outlasts a connection.
//!
//! `wire` has the binary protocol, and a `connection` hands its commands to a task for each `producer` and
//! `consumer`. `entry` turns Pulsar's batches into records and back. `web` has the HTTP routes. `docs/pulsar.md` is
//! the reference for users, and `docs/formats/pulsar.md` says what is stored.

mod connection;
mod consumer;
mod entry;
mod names;
mod positions;
mod producer;
mod refusal;
mod schemas;
mod web;
pub mod wire;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use esker_broker::Broker;
use esker_socket::{Listener, Tasks};
use esker_tls::Tls;
use esker_types::{Error, Result};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

pub use self::entry::records_of;

const TLS_SCHEME: &str = "pulsar+ssl";

#[derive(Clone)]
pub struct Options {
    /// What the HTTP lookup answers. By default the request's host, with this listener's port.
    pub service_url: Option<String>,
    /// A client that is silent for this long gets a ping, and after twice this long is dropped.
    pub keep_alive: Duration,
    pub tls: Tls,
}

impl Default for Options {
    fn default() -> Self {
        Self { service_url: None, keep_alive: Duration::from_secs(30), tls: Tls::default() }
    }
}

impl Options {
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_on() { TLS_SCHEME } else { "pulsar" }
    }
}

pub fn check_service_url(text: &str) -> Result<String> {
    let is_sound =
        |url: url::Url| ["pulsar", TLS_SCHEME].contains(&url.scheme()) && url.has_host() && url.port().is_some();
    match text.parse().is_ok_and(is_sound) {
        true => Ok(text.to_owned()),
        false => Err(Error::invalid("write it as pulsar://HOST:PORT or pulsar+ssl://HOST:PORT")),
    }
}

/// What every connection and route shares.
#[derive(Clone)]
struct Adapter {
    broker: Broker,
    options: Options,
    port: u16,
    tasks: Tasks,
}

pub struct Pulsar {
    adapter: Arc<Adapter>,
    listener: Listener,
}

impl Pulsar {
    pub fn new(
        broker: Broker,
        listener: TcpListener,
        options: Options,
        shutdown: CancellationToken,
    ) -> io::Result<Self> {
        let port = listener.local_addr()?.port();
        let listener = Listener::new(broker.clone(), listener, options.tls.clone(), shutdown);
        Ok(Self { adapter: Arc::new(Adapter { broker, options, port, tasks: listener.tasks.clone() }), listener })
    }

    /// Lookup, administration, REST and WebSocket, for the HTTP server to mount.
    pub fn routes(&self) -> axum::Router {
        web::routes().with_state(self.adapter.clone())
    }

    /// Until shutdown. Then sends and acks in flight finish, and consumers give back what they hold.
    pub async fn serve(self) {
        let Self { adapter, listener } = self;
        listener.serve("Pulsar", move |client, socket| connection::serve(adapter.clone(), client, socket)).await;
    }
}
