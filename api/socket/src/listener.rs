//! Accepts connections until shutdown, and then gives them a while to finish.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use esker_broker::{Broker, Entrant};
use esker_tls::{Certified, Tls};
use esker_types::{Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Socket;

/// A client has this long to say who it is.
pub const HANDSHAKE: Duration = Duration::from_secs(10);
/// How long appends and acks in flight get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(4);
/// After an error such as a full table of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The work of one listener's clients.
#[derive(Clone)]
pub struct Tasks {
    /// Asks everything to finish.
    pub shutdown: CancellationToken,
    /// Drops whatever has not finished when the grace is over.
    deadline: CancellationToken,
    tracker: TaskTracker,
}

impl Tasks {
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.deadline.clone().run_until_cancelled_owned(Box::pin(work)));
    }
}

pub struct Listener {
    pub broker: Broker,
    pub tasks: Tasks,
    pub tls: Tls,
    pub socket: TcpListener,
}

/// Who is at the other end of a connection.
pub struct Client {
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// It allows nothing, on a server with tokens.
    pub broker: Broker,
    pub tasks: Tasks,
    certificate: Option<Certified>,
    entrant: Arc<Entrant>,
}

impl Client {
    /// Gives a broker that acts as the client, which from then on keeps its place among the connections.
    pub async fn authenticate(&self, token: Option<&[u8]>) -> Result<Broker> {
        let token = token.map(String::from_utf8_lossy);
        self.broker.authenticate(token.as_deref(), self.certificate.as_ref()).await.inspect(|_| self.entrant.stay())
    }

    /// Whether it would get in without a token.
    pub fn needs_no_token(&self) -> bool {
        self.certificate.is_some() || !self.broker.is_guarded()
    }

    /// Resolves when the connection must end, with the reason. `broker` is the one that acts as the client.
    pub async fn dismissed(&self, broker: &Broker) -> Error {
        let ended = self.tasks.shutdown.run_until_cancelled(broker.access_ended()).await;
        ended.unwrap_or_else(|| Error::unavailable("the server is shutting down"))
    }
}

impl Listener {
    pub fn new(broker: Broker, socket: TcpListener, tls: Tls, shutdown: CancellationToken) -> Self {
        let tasks = Tasks { shutdown, deadline: CancellationToken::new(), tracker: TaskTracker::new() };
        Self { broker, tasks, tls, socket }
    }

    pub async fn serve<F: Future<Output = ()> + Send>(
        self,
        protocol: &str,
        converse: impl Fn(Client, Socket) -> F + Send + Sync + 'static,
    ) {
        let (Self { broker, tasks, tls, socket }, converse) = (self, Arc::new(converse));
        let _drop_connections = tasks.deadline.clone().drop_guard();
        let next = || async { (accept(&socket).await, Arc::new(broker.enter().await)) };
        while let Some(((stream, peer), entrant)) = tasks.shutdown.run_until_cancelled(next()).await {
            let (Ok(local), Ok(())) = (stream.local_addr(), stream.set_nodelay(true)) else { continue };
            let (broker, own, tls, converse) = (broker.clone(), tasks.clone(), tls.clone(), converse.clone());
            let place = entrant.clone();
            let serving = async move {
                match own.shutdown.run_until_cancelled(tls.accept(stream)).await {
                    Some(Ok(stream)) => {
                        let certificate = Certified::of(&stream);
                        converse(Client { local, peer, broker, tasks: own, certificate, entrant }, Box::new(stream))
                            .await
                    }
                    Some(Err(error)) => tracing::debug!(%peer, %error, "a TLS handshake failed"),
                    None => {}
                }
            };
            tasks.spawn(async move { _ = place.unless_evicted(serving).await });
        }
        drop(socket);
        tasks.tracker.close();
        if tokio::time::timeout(GRACE, tasks.tracker.wait()).await.is_err() {
            tracing::warn!(protocol, left = tasks.tracker.len(), "dropping clients that did not finish in time");
        }
    }
}

async fn accept(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match socket.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}
