//! The calling end: one connection to one node, kept up for as long as the `Peer` lives.

use std::collections::HashMap;
use std::io;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_tls::Tls;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::frame::{self, Frame, FrameReader, Kind, SILENCE};
use crate::handshake::greet;
use crate::{Identity, Method, Socket};

const FIRST_RECONNECT: Duration = Duration::from_millis(10);
const SLOWEST_RECONNECT: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The other node has done nothing about the request.
    #[error("{0}")]
    NotDone(String),
    /// It may have done any part of it.
    #[error("{0}")]
    Unknown(String),
}

struct Waiter {
    accepted: Option<oneshot::Sender<()>>,
    reply: oneshot::Sender<Result<Bytes, CallError>>,
}

struct Link {
    /// Why there is no connection, or the way into it. Calls made during the first attempt wait for it here.
    outbound: Result<mpsc::UnboundedSender<Frame>, String>,
    waiting: HashMap<u64, Waiter>,
    calls_made: u64,
}

pub struct Peer {
    link: Arc<Mutex<Link>>,
    gone: watch::Receiver<bool>,
    _connection: AbortOnDropHandle<()>,
}

impl Peer {
    pub fn connect(address: &str, identity: Identity, tls: Tls) -> Self {
        let (sender, frames) = mpsc::unbounded_channel();
        let link = Arc::new(Mutex::new(Link { outbound: Ok(sender), waiting: HashMap::new(), calls_made: 0 }));
        let (report_gone, gone) = watch::channel(false);
        let task = tokio::spawn(stay_connected(address.to_owned(), identity, tls, link.clone(), frames, report_gone));
        Self { link, gone, _connection: AbortOnDropHandle::new(task) }
    }

    /// Sends the request now, after all earlier ones. Without a connection it fails at once.
    ///
    /// Nothing here bounds what is queued: callers bound what they have in flight.
    pub fn call<M: Method>(&self, request: &M) -> Call<M> {
        let ((accept, accepted), (answer, reply)) = (oneshot::channel(), oneshot::channel());
        let body = frame::encode(request);
        let mut link = self.link.lock();
        link.calls_made += 1;
        let id = link.calls_made;
        let sent = body.and_then(|body| {
            let frame = Frame { kind: Kind::Request, method: M::ID, call: id, body };
            link.outbound.clone()?.send(frame).map_err(|_| "the connection has closed".to_owned())
        });
        match sent {
            Ok(()) => drop(link.waiting.insert(id, Waiter { accepted: Some(accept), reply: answer })),
            Err(why) => drop(answer.send(Err(CallError::NotDone(why)))),
        }
        Call { link: self.link.clone(), id, accepted, reply, method: PhantomData }
    }

    pub fn is_connected(&self) -> bool {
        self.link.lock().outbound.is_ok()
    }

    /// Resolves once the node has been reached, and its address has since refused a connection or answered as
    /// another node. Unlike silence, that shows that its process has ended.
    pub fn gone(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut gone = self.gone.clone();
        async move {
            if gone.wait_for(|gone| *gone).await.is_err() {
                std::future::pending().await
            }
        }
    }
}

/// Dropping it cancels the work on the other node.
pub struct Call<M> {
    link: Arc<Mutex<Link>>,
    id: u64,
    accepted: oneshot::Receiver<()>,
    reply: oneshot::Receiver<Result<Bytes, CallError>>,
    method: PhantomData<fn() -> M>,
}

impl<M: Method> Call<M> {
    /// `true` when the handler has accepted the request, or `false` if the call has ended without that.
    pub async fn accepted(&mut self) -> bool {
        (&mut self.accepted).await.is_ok()
    }

    pub async fn reply(mut self) -> Result<M::Reply, CallError> {
        let body =
            (&mut self.reply).await.map_err(|_| CallError::Unknown("the node has left the cluster".into()))??;
        postcard::from_bytes(&body).map_err(|error| CallError::Unknown(format!("the reply cannot be read: {error}")))
    }
}

impl<M> Drop for Call<M> {
    fn drop(&mut self) {
        let mut link = self.link.lock();
        if let (Some(_), Ok(outbound)) = (link.waiting.remove(&self.id), &link.outbound) {
            let _ = outbound.send(Frame::signal(Kind::Cancel, self.id));
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let mut link = self.link.lock();
        link.outbound = Err("the node has left the cluster".into());
        link.waiting.clear();
    }
}

async fn stay_connected(
    address: String,
    identity: Identity,
    tls: Tls,
    link: Arc<Mutex<Link>>,
    first_frames: mpsc::UnboundedReceiver<Frame>,
    gone: watch::Sender<bool>,
) {
    let (mut queued, mut reached, mut pause) = (Some(first_frames), false, FIRST_RECONNECT);
    loop {
        let (error, outcome): (_, fn(String) -> CallError) = match open(&address, identity, &tls).await {
            Ok(socket) => {
                (reached, pause) = (true, FIRST_RECONNECT);
                gone.send_replace(false);
                let mut frames = queued.take().unwrap_or_else(|| {
                    let (sender, frames) = mpsc::unbounded_channel();
                    link.lock().outbound = Ok(sender);
                    frames
                });
                (exchange(socket, &link, &mut frames).await, CallError::Unknown)
            }
            Err(error) => {
                queued = None;
                gone.send_replace(reached && error.kind() == io::ErrorKind::ConnectionRefused);
                (error, CallError::NotDone)
            }
        };
        let why = format!("node {} at {address}: {error}", identity.node);
        {
            let mut link = link.lock();
            if link.outbound.is_ok() {
                tracing::info!("no connection to {why}");
            }
            link.waiting.drain().for_each(|(_, waiter)| drop(waiter.reply.send(Err(outcome(why.clone())))));
            link.outbound = Err(why);
        }
        sleep(pause).await;
        pause = (2 * pause).min(SLOWEST_RECONNECT);
    }
}

async fn open(address: &str, identity: Identity, tls: &Tls) -> io::Result<Socket> {
    let attempt = async {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        let mut socket = tls.connect(address, socket).await?;
        greet(&mut socket, identity).await.map(|()| socket)
    };
    timeout(SILENCE, attempt).await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))?
}

async fn exchange(socket: Socket, link: &Mutex<Link>, frames: &mut mpsc::UnboundedReceiver<Frame>) -> io::Error {
    let (reader, writer) = tokio::io::split(socket);
    let mut reader = FrameReader::new(reader);
    let receive = async {
        loop {
            let Frame { kind, call, body, .. } = reader.next().await?;
            let waiting = &mut link.lock().waiting;
            let answer = match kind {
                Kind::Reply => Ok(body),
                Kind::Refused => Err(CallError::NotDone(String::from_utf8_lossy(&body).into_owned())),
                Kind::Accepted => {
                    waiting.get_mut(&call).and_then(|waiter| waiter.accepted.take()).map(|accept| accept.send(()));
                    continue;
                }
                Kind::Heartbeat | Kind::Request | Kind::Cancel => continue,
            };
            if let Some(waiter) = waiting.remove(&call) {
                let _ = waiter.reply.send(answer);
            }
        }
    };
    let ended: io::Result<()> = tokio::select! {
        ended = receive => ended,
        ended = frame::write_frames(writer, frames) => ended,
    };
    ended.err().unwrap_or_else(|| io::ErrorKind::ConnectionAborted.into())
}
