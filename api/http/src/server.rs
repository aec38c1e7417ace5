//! Accepts connections, and lets go of them at shutdown.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use esker_broker::Broker;
use esker_broker::query::QueryEngine;
use esker_types::{Error, Result, limits};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::metrics::Metrics;
use crate::socket::Socket;
use crate::{Api, routes};

/// How long requests in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(4);

/// What every handler shares.
pub(crate) struct Server {
    pub broker: Broker,
    pub sql: Arc<dyn QueryEngine>,
    pub registry: Registry,
    pub metrics: Metrics,
    /// Asks everything to finish.
    pub shutdown: CancellationToken,
    /// Drops whatever has not finished when the grace is over.
    pub deadline: CancellationToken,
    pub tasks: TaskTracker,
}

impl Server {
    /// Gives up on `work` at shutdown. For work that may take long, and that a client can simply ask for again.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.shutdown.cancelled() => Err(stopping()),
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
        let task = self.tasks.spawn(append);
        async { task.await.unwrap_or_else(|_| Err(Error::outcome_unknown("the append was interrupted"))) }
    }
}

pub(crate) fn stopping() -> Error {
    Error::unavailable("the server is shutting down")
}

/// Answers requests until `shutdown`. Then appends in flight finish, reads and WebSockets are told to end,
/// and after a few seconds any connection that is left is dropped.
pub async fn serve(mut listener: TcpListener, api: Api, shutdown: CancellationToken) -> io::Result<()> {
    let Api { broker, sql, mut registry, other_routes } = api;
    let metrics = Metrics::register(&mut registry);
    let (deadline, tasks) = (CancellationToken::new(), TaskTracker::new());
    let server = Arc::new(Server { broker, sql, registry, metrics, shutdown, deadline, tasks });
    let router = routes::router(server.clone(), other_routes)?;
    let _drop_connections = server.deadline.clone().drop_guard();

    // This `accept` waits out errors such as a full table of file descriptors.
    while let Some((stream, _)) = server.shutdown.run_until_cancelled(Listener::accept(&mut listener)).await {
        server.tasks.spawn(connection(stream, router.clone(), server.clone()));
    }
    drop(listener);
    server.tasks.close();
    if tokio::time::timeout(GRACE, server.tasks.wait()).await.is_err() {
        tracing::warn!(left = server.tasks.len(), "dropping HTTP connections that did not finish in time");
    }
    Ok(())
}

async fn connection(stream: TcpStream, router: Router, server: Arc<Server>) {
    let _open = server.metrics.connection();
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::CONNECTION_IDLE)
        .serve_connection(TokioIo::new(Socket::new(stream)), TowerToHyperService::new(router))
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
