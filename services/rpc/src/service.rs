//! The answering end.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_tls::Tls;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::frame::{self, Frame, FrameReader, Kind, SILENCE};
use crate::handshake::greet;
use crate::{Identity, Method};

/// Accepting fails while the process is out of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

type Handler =
    Box<dyn Fn(&[u8], Acceptance) -> Result<BoxFuture<'static, Result<Bytes, String>>, String> + Send + Sync>;

/// Lets a handler tell its caller, ahead of the reply, that the next request may follow.
pub struct Acceptance {
    call: u64,
    outbound: mpsc::UnboundedSender<Frame>,
}

impl Acceptance {
    pub fn accept(self) {
        let _ = self.outbound.send(Frame::signal(Kind::Accepted, self.call));
    }
}

#[derive(Default)]
pub struct Service {
    handlers: HashMap<u16, Handler>,
}

impl Service {
    /// `handler` is called in the order in which a connection's requests were made; the futures run concurrently.
    pub fn handle<M, F>(&mut self, handler: impl Fn(M, Acceptance) -> F + Send + Sync + 'static)
    where
        M: Method,
        F: Future<Output = M::Reply> + Send + 'static,
    {
        let decode_and_run = move |body: &[u8], acceptance| {
            let request =
                postcard::from_bytes(body).map_err(|error| format!("request {} cannot be read: {error}", M::ID))?;
            Ok(handler(request, acceptance).map(|reply| frame::encode(&reply)).boxed())
        };
        assert!(self.handlers.insert(M::ID, Box::new(decode_and_run)).is_none(), "two methods have the id {}", M::ID);
    }

    /// Serves until dropped, which closes every connection.
    pub async fn serve(self, listener: TcpListener, identity: Identity, tls: Tls) {
        let (service, mut connections) = (Arc::new(self), JoinSet::new());
        loop {
            match listener.accept().await {
                Ok((socket, from)) => {
                    let served = service.clone().serve_connection(socket, identity, tls.clone());
                    connections
                        .spawn(served.map(move |ended| tracing::debug!(%from, ?ended, "a node's connection ended")));
                    while connections.try_join_next().is_some() {}
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a node's connection");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    async fn serve_connection(self: Arc<Self>, socket: TcpStream, identity: Identity, tls: Tls) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let mut socket = tls.accept(socket).await?;
        timeout(SILENCE, greet(&mut socket, identity)).await??;
        let (reader, writer) = tokio::io::split(socket);
        let (outbound, mut frames) = mpsc::unbounded_channel();
        tokio::select! {
            ended = self.receive(FrameReader::new(reader), outbound) => ended,
            ended = frame::write_frames(writer, &mut frames) => ended,
        }
    }

    async fn receive(&self, mut reader: FrameReader, outbound: mpsc::UnboundedSender<Frame>) -> io::Result<()> {
        let mut tasks = JoinSet::new();
        let running = Arc::new(Mutex::new(HashMap::<u64, AbortHandle>::new()));
        loop {
            let Frame { kind, method, call, body } = reader.next().await?;
            // A call whose handler died would never be answered; closing tells the caller that it cannot know.
            while let Some(ended) = tasks.try_join_next() {
                match ended {
                    Ok(Err(why)) => return Err(io::Error::other(why)),
                    Err(error) if error.is_panic() => return Err(error.into()),
                    _ => {}
                }
            }
            if kind == Kind::Cancel {
                running.lock().remove(&call).inspect(|task| task.abort());
            }
            if kind != Kind::Request {
                continue;
            }
            let unknown = || format!("this node does not know request {method}: it lacks the role, or is older");
            let acceptance = Acceptance { call, outbound: outbound.clone() };
            match self.handlers.get(&method).ok_or_else(unknown).and_then(|handler| handler(&body, acceptance)) {
                Ok(work) => {
                    let (outbound, still_running) = (outbound.clone(), running.clone());
                    // Held across the spawn, so that a quick task cannot remove itself before it is listed.
                    let mut running = running.lock();
                    let task = tasks.spawn(async move {
                        let body = work.await?;
                        still_running.lock().remove(&call);
                        let _ = outbound.send(Frame { kind: Kind::Reply, method, call, body });
                        Ok::<(), String>(())
                    });
                    running.insert(call, task);
                }
                Err(why) => drop(outbound.send(Frame { kind: Kind::Refused, method, call, body: why.into() })),
            }
        }
    }
}
