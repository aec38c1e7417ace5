use bytes::Bytes;
use esker_replication::{BookieError, Read, Write, Written};
use futures::future::BoxFuture;

/// One bookie, as a shard's owner sees it.
pub trait Bookie: Send + Sync {
    /// The write is queued by this call, not by the future: writes apply in call order, awaited or not.
    fn write(&self, write: Write) -> BoxFuture<'static, Written>;

    /// Sees every write that has been answered. Dropping the future cancels a read that is still queued.
    fn read(&self, read: Read) -> BoxFuture<'static, Result<Vec<Bytes>, BookieError>>;
}
