//! A bookie and its offloader on another node.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use esker_replication::{BookieError, Read, Write, Written};
use esker_rpc::{Method, Peer, Service};
use esker_types::{Error, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::{Bookie, OffloadPlan, Offloader, WrittenFile};

/// For a bookie whose process answers while its disk hangs. A silent process is noticed much sooner.
const DISK_PATIENCE: Duration = Duration::from_secs(20);
/// Far longer than a round of segments takes; it only ends an offload that hangs.
const OFFLOAD_PATIENCE: Duration = Duration::from_secs(900);

#[derive(Serialize, Deserialize)]
struct WriteRequest(Write);

impl Method for WriteRequest {
    const ID: u16 = 1;
    type Reply = Written;
}

#[derive(Serialize, Deserialize)]
struct ReadRequest(Read);

impl Method for ReadRequest {
    const ID: u16 = 2;
    type Reply = Result<Vec<Bytes>, BookieError>;
}

impl Method for OffloadPlan {
    const ID: u16 = 3;
    type Reply = Result<Vec<WrittenFile>>;
}

/// Offers a node's bookie and offloader to the others.
pub fn serve(service: &mut Service, bookie: Arc<dyn Bookie>, offloader: Arc<dyn Offloader>) {
    let writer = bookie.clone();
    service.handle(move |WriteRequest(write), _| writer.write(write));
    service.handle(move |ReadRequest(read), _| bookie.read(read));
    service.handle(move |plan: OffloadPlan, _| offloader.offload(plan));
}

pub struct RemoteBookie(pub Arc<Peer>);

impl RemoteBookie {
    /// No answer, for whatever reason, becomes `unknown`: it says nothing about what the bookie holds.
    fn ask<M, T, E>(&self, request: M, patience: Duration, unknown: fn(String) -> E) -> BoxFuture<'static, Result<T, E>>
    where
        M: Method<Reply = Result<T, E>>,
        T: 'static,
        E: 'static,
    {
        let reply = tokio::time::timeout(patience, self.0.call(&request).reply());
        let flatten = move |reply: Result<Result<M::Reply, esker_rpc::CallError>, _>| match reply {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) => Err(unknown(error.to_string())),
            Err(_) => Err(unknown(format!("no answer within {patience:?}"))),
        };
        reply.map(flatten).boxed()
    }
}

impl Bookie for RemoteBookie {
    fn write(&self, write: Write) -> BoxFuture<'static, Written> {
        self.ask(WriteRequest(write), DISK_PATIENCE, BookieError::Unknown)
    }

    fn read(&self, read: Read) -> BoxFuture<'static, Result<Vec<Bytes>, BookieError>> {
        self.ask(ReadRequest(read), DISK_PATIENCE, BookieError::Unknown)
    }
}

impl Offloader for RemoteBookie {
    fn offload(&self, plan: OffloadPlan) -> BoxFuture<'static, Result<Vec<WrittenFile>>> {
        self.ask(plan, OFFLOAD_PATIENCE, Error::unavailable)
    }
}
