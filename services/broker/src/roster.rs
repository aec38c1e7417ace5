//! The bookies that are up, and how to reach them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use esker_bookie::{Bookie, Offloader};
use esker_replication::{BookieError, Read, Write, Written};
use esker_types::{Error, ErrorCode, NodeId};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};

#[derive(Clone)]
pub(crate) struct Member {
    pub zone: String,
    pub takes_segments: bool,
    pub bookie: Arc<dyn Bookie>,
    pub offloader: Arc<dyn Offloader>,
}

#[derive(Clone, Default)]
pub(crate) struct Roster {
    pub members: BTreeMap<NodeId, Member>,
    /// Set while the metadata store is away; `members` is then the last that was known.
    pub stale: bool,
}

fn absent(node: NodeId) -> BookieError {
    BookieError::Unknown(format!("bookie {node} is not up"))
}

impl Roster {
    pub(crate) fn write(&self, node: NodeId, write: Write) -> BoxFuture<'static, Written> {
        match self.members.get(&node) {
            Some(member) => member.bookie.write(write),
            None => ready(Err(absent(node))).boxed(),
        }
    }

    pub(crate) fn read(&self, node: NodeId, read: Read) -> BoxFuture<'static, Result<Vec<Bytes>, BookieError>> {
        match self.members.get(&node) {
            Some(member) => member.bookie.read(read),
            None => ready(Err(absent(node))).boxed(),
        }
    }

    /// The first success of `attempt` among a segment's bookies. It is damage only if every copy is damaged.
    pub(crate) async fn first_success<T, F: Future<Output = Result<T, Error>>>(
        &self,
        bookies: &[NodeId],
        attempt: impl Fn(Member) -> F,
    ) -> Result<T, Error> {
        let mut failures = Vec::new();
        for &node in bookies {
            let outcome = match self.members.get(&node) {
                Some(member) => attempt(member.clone()).await,
                None => Err(Error::unavailable("it is not up")),
            };
            match outcome {
                Ok(value) => return Ok(value),
                Err(error) => failures.push(error.at(format_args!("bookie {node}"))),
            }
        }
        let damaged = !failures.is_empty() && failures.iter().all(|error| error.code == ErrorCode::DataDamaged);
        let causes: Vec<_> = failures.into_iter().map(|error| error.message).collect();
        let message = if causes.is_empty() { "no bookie holds the segment".to_owned() } else { causes.join("; ") };
        Err(if damaged { Error::damaged(message) } else { Error::unavailable(message) })
    }
}
