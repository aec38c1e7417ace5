//! A [`MetadataStore`] whose calls are carried out by whoever polls the futures that use it.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use esker_metadata::{Entry, Lease, Metadata, MetadataStore, Revision, Transaction};
use esker_types::{Error, Result};
use futures::future::{LocalBoxFuture, poll_fn};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

#[derive(Clone, Debug)]
pub(crate) enum Request {
    Get(String),
    Commit(Transaction),
}

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Got(Option<Entry>),
    Committed(Option<Revision>),
}

#[derive(Default)]
pub(crate) struct Mailbox {
    request: Mutex<Option<Request>>,
    reply: Mutex<Option<Option<Reply>>>,
}

pub(crate) enum Step<T> {
    Asks(Request),
    Done(T),
}

impl Mailbox {
    pub(crate) fn metadata(self: &Arc<Self>) -> Metadata {
        Metadata::new(self.clone())
    }

    /// No reply is a timeout.
    pub(crate) fn deliver(&self, reply: Option<Reply>) {
        *self.reply.lock() = Some(reply);
    }

    /// Runs `task`, which must be new or have had its reply, up to its next call.
    pub(crate) fn step<T>(&self, task: &mut LocalBoxFuture<'_, T>) -> Step<T> {
        match task.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => Step::Done(output),
            Poll::Pending => Step::Asks(self.request.lock().take().expect("a task waits only for the store")),
        }
    }

    async fn ask(&self, request: Request) -> Option<Reply> {
        *self.request.lock() = Some(request);
        poll_fn(|_| self.reply.lock().take().map_or(Poll::Pending, Poll::Ready)).await
    }
}

fn timed_out() -> Error {
    Error::unavailable("the metadata store does not answer")
}

fn unsupported<T>() -> Result<T> {
    Err(Error::internal("the simulation keeps views and leases itself"))
}

#[async_trait]
impl MetadataStore for Mailbox {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        let Some(Reply::Got(entry)) = self.ask(Request::Get(key.to_owned())).await else { return Err(timed_out()) };
        Ok(entry)
    }

    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        let Some(Reply::Committed(at)) = self.ask(Request::Commit(transaction)).await else { return Err(timed_out()) };
        Ok(at)
    }

    async fn list(&self, _: &str) -> Result<Vec<Entry>> {
        unsupported()
    }

    fn watch(&self) -> BoxStream<'static, Result<Vec<Entry>>> {
        stream::iter([unsupported()]).boxed()
    }

    async fn grant(&self, _: Duration) -> Result<Lease> {
        unsupported()
    }

    async fn renew(&self, _: Lease) -> Result<bool> {
        unsupported()
    }

    async fn revoke(&self, _: Lease) -> Result<()> {
        unsupported()
    }
}
