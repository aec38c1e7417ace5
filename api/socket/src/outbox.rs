//! Frames on their way to one client. Whoever has more than a bounded amount to send waits for the client to read.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use esker_types::limits;
use tokio::io::{AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

const QUEUED_BYTES: usize = 4 * limits::MIB;
/// What a frame costs in the queue beside its bytes.
const FRAME_OVERHEAD: usize = 64;
const WRITE_BYTES: usize = 16 * limits::KIB;

#[derive(Clone)]
pub struct Outbox {
    frames: mpsc::UnboundedSender<(Vec<u8>, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

pub struct Queue(mpsc::UnboundedReceiver<(Vec<u8>, OwnedSemaphorePermit)>);

impl Outbox {
    pub fn new() -> (Self, Queue) {
        let (frames, queue) = mpsc::unbounded_channel();
        (Self { frames, room: Arc::new(Semaphore::new(QUEUED_BYTES)) }, Queue(queue))
    }

    /// Once the connection has ended they go nowhere.
    pub async fn send(&self, frames: Vec<u8>) {
        let size = (frames.len() + FRAME_OVERHEAD).min(QUEUED_BYTES);
        if let Ok(room) = self.room.clone().acquire_many_owned(size as u32).await {
            let _ = self.frames.send((frames, room));
        }
    }

    /// Until the client has taken most of what was sent.
    pub async fn drained(&self) {
        let _ = self.room.acquire_many(QUEUED_BYTES as u32 / 4 * 3).await;
    }
}

impl Queue {
    /// Until every outbox is gone, or the client has taken nothing for `patience`.
    pub async fn write_to(mut self, socket: impl AsyncWrite + Unpin, patience: Duration) -> io::Result<()> {
        let mut socket = BufWriter::with_capacity(WRITE_BYTES, socket);
        while let Some((frames, _room)) = self.0.recv().await {
            let mut rest = &frames[..];
            while !rest.is_empty() {
                match timeout(patience, socket.write(rest)).await?? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    written => rest = &rest[written..],
                }
            }
            if self.0.is_empty() {
                timeout(patience, socket.flush()).await??;
            }
        }
        timeout(patience, socket.shutdown()).await?
    }
}
