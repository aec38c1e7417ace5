//! Accepts connections, and lets go of them at shutdown.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use esker_broker::query::QueryEngine;
use esker_broker::{Broker, Entrant};
use esker_client::wire::ErrorBody;
use esker_tls::{Certified, Tls};
use esker_types::{Error, Result, limits};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::registry::Registry;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::authentication::Peer;
use crate::metrics::Metrics;
use crate::origins::Origins;
use crate::socket::Socket;
use crate::{Api, routes};

/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(4);

/// What every handler shares.
#[derive(Clone)]
pub(crate) struct Server {
    pub broker: Broker,
    pub sql: Arc<dyn QueryEngine>,
    pub jobs: Option<Arc<esker_jobs::Jobs>>,
    pub registry: Arc<Registry>,
    pub metrics: Arc<Metrics>,
    /// Asks everything to finish.
    pub shutdown: CancellationToken,
    /// Drops whatever has not finished when the grace is over.
    pub deadline: CancellationToken,
    pub tasks: TaskTracker,
}

impl Server {
    /// Gives up on `work` at shutdown, or when the caller's access ends. For work that may take long, and that a
    /// client can simply ask for again.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.shutdown.cancelled() => Err(stopping()),
            error = self.broker.access_ended() => Err(error),
            result = work => result,
        }
    }

    /// Runs an append to its end even if its client leaves or stalls, so that the memory it reserved is
    /// released exactly when the broker is done with it.
    pub fn detach<T, F>(&self, append: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = self.tasks.spawn(append.in_current_span());
        async { task.await.unwrap_or_else(|_| Err(Error::outcome_unknown("the append was interrupted"))) }
    }
}

pub(crate) fn stopping() -> Error {
    Error::unavailable("the server is shutting down")
}

/// Answers requests until `shutdown`. Then appends in flight finish, reads and WebSockets are told to end,
/// and after a few seconds any connection that is left is dropped.
pub async fn serve(mut listener: TcpListener, api: Api, shutdown: CancellationToken) -> io::Result<()> {
    let Api { broker, sql, jobs, mut registry, other_routes, tls, allowed_origins } = api;
    let origins = Origins::new(allowed_origins, &listener, &tls)?;
    let (metrics, registry) = (Arc::new(Metrics::register(&mut registry)), Arc::new(registry));
    let (deadline, tasks) = (CancellationToken::new(), TaskTracker::new());
    let server = Arc::new(Server { broker, sql, jobs, registry, metrics, shutdown, deadline, tasks });
    let router = routes::router(server.clone(), other_routes, origins)?;
    let _drop_connections = server.deadline.clone().drop_guard();

    // This `accept` waits out errors such as a full table of file descriptors.
    while let Some((stream, _)) = server.shutdown.run_until_cancelled(Listener::accept(&mut listener)).await {
        let Some(entrant) = server.shutdown.run_until_cancelled(server.broker.enter()).await.map(Arc::new) else {
            break;
        };
        let serving = connection(stream, entrant.clone(), tls.clone(), router.clone(), server.clone());
        server.tasks.spawn(async move { entrant.unless_evicted(serving).await });
    }
    drop(listener);
    server.tasks.close();
    if tokio::time::timeout(GRACE, server.tasks.wait()).await.is_err() {
        tracing::warn!(left = server.tasks.len(), "dropping HTTP connections that did not finish in time");
    }
    Ok(())
}

/// Tells a client that has begun in the clear what is wrong, in a form that it can read.
async fn secured(stream: TcpStream, entrant: Arc<Entrant>, tls: &Tls) -> io::Result<esker_tls::Stream<Socket>> {
    let mut first = [0];
    if tls.is_on() {
        tokio::time::timeout(limits::CONNECTION_IDLE, stream.peek(&mut first)).await??;
    }
    let mut socket = Socket::new(stream, entrant);
    if first[0].is_ascii_uppercase() {
        let body = serde_json::to_string(&ErrorBody::from(Error::invalid("this port speaks TLS: use https://")))?;
        let head = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close";
        socket.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
        return Err(io::Error::other("the client has sent plain HTTP"));
    }
    tls.accept(socket).await
}

async fn connection(stream: TcpStream, entrant: Arc<Entrant>, tls: Tls, router: Router, server: Arc<Server>) {
    let _open = server.metrics.connection();
    let stream = match server.shutdown.run_until_cancelled(secured(stream, entrant.clone(), &tls)).await {
        Some(Ok(stream)) => stream,
        Some(Err(error)) => return tracing::debug!(%error, "a TLS handshake failed"),
        None => return,
    };
    let peer = Peer { entrant, certificate: Certified::of(&stream).map(Arc::new) };
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::CONNECTION_IDLE)
        .max_header_size(limits::GREETING_BYTES)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    let mut connection = pin!(connection);
    let ended = match server.shutdown.run_until_cancelled(connection.as_mut()).await {
        Some(ended) => Some(ended),
        None => {
            connection.as_mut().graceful_shutdown();
            server.deadline.run_until_cancelled(connection).await
        }
    };
    if let Some(Err(error)) = ended {
        tracing::debug!(%error, "an HTTP connection ended early");
    }
}
