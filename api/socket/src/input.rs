//! A connection's frames, whose start tells their size.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use esker_broker::{Broker, Reservation};
use esker_types::{Error, Result, limits};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadHalf, sink};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::Outbox;

const READ_BYTES: usize = 16 * limits::KIB;
/// A larger frame waits for its share of the memory for requests.
const UNRESERVED_BYTES: usize = 256 * limits::KIB;
/// Closing with unread input resets the connection, and the client might never see why.
const LINGER: Duration = Duration::from_secs(1);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for S {}
pub type Socket = Box<dyn Duplex>;

/// Gives a frame's whole size, once enough of it has come to tell.
pub type Measure = fn(&[u8]) -> Result<Option<usize>>;

pub struct Frame {
    pub bytes: Bytes,
    pub memory: Option<Reservation>,
}

pub struct Input {
    /// It starts at what a stranger may send.
    pub most_bytes: usize,
    /// The longest that the client may send nothing.
    pub silence: Duration,
    socket: ReadHalf<Socket>,
    measure: Measure,
    broker: Broker,
    buffer: BytesMut,
    /// For the frame that is arriving, with the time by which it must be whole.
    reserved: Option<(Reservation, Instant)>,
    heard: Instant,
    writer: Option<AbortOnDropHandle<io::Result<()>>>,
}

impl Input {
    pub fn open(socket: Socket, broker: &Broker, measure: Measure) -> (Self, Outbox) {
        let ((socket, output), (outbox, queue)) = (tokio::io::split(socket), Outbox::new());
        let input = Self {
            most_bytes: limits::GREETING_BYTES,
            silence: crate::HANDSHAKE,
            socket,
            measure,
            broker: broker.clone(),
            buffer: BytesMut::new(),
            reserved: None,
            heard: Instant::now(),
            writer: Some(AbortOnDropHandle::new(tokio::spawn(queue.write_to(output, limits::CONNECTION_IDLE)))),
        };
        (input, outbox)
    }

    /// `None` once the connection has ended. Silence is `Unavailable`. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Frame>> {
        loop {
            let size = (self.measure)(&self.buffer)?;
            match size {
                Some(size) if size > self.most_bytes => {
                    return Err(Error::too_large(format!(
                        "a frame has {size} bytes, over the limit of {}",
                        self.most_bytes
                    )));
                }
                Some(size) if size <= self.buffer.len() => {
                    let memory = self.reserved.take().map(|(memory, _)| memory);
                    let bytes = self.buffer.split_to(size).freeze();
                    if size > READ_BYTES && self.buffer.len() < size {
                        // Or an idle connection would keep the large frame's buffer.
                        self.buffer = BytesMut::from(&self.buffer[..]);
                    }
                    return Ok(Some(Frame { bytes, memory }));
                }
                Some(size) if size > UNRESERVED_BYTES && self.reserved.is_none() => {
                    let memory = self.broker.reserve(size).await?;
                    let takes = limits::BODY_PAUSE + Duration::from_secs((size / limits::BODY_MIN_RATE) as u64);
                    (self.reserved, self.heard) = (Some((memory, Instant::now() + takes)), Instant::now());
                }
                _ => {}
            }
            self.buffer.reserve(size.map_or(0, |size| size - self.buffer.len()).max(READ_BYTES / 4));
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }

    async fn fill(&mut self) -> Result<bool> {
        let Some(writer) = &mut self.writer else { return Ok(false) };
        let deadline = match &self.reserved {
            Some((_, whole_by)) => (self.heard + self.silence.min(limits::BODY_PAUSE)).min(*whole_by),
            None => self.heard + self.silence,
        };
        let read = tokio::select! {
            read = timeout_at(deadline, self.socket.read_buf(&mut self.buffer)) => read,
            _ = writer => {
                self.writer = None;
                return Ok(false);
            }
        };
        self.heard = Instant::now();
        read.map(|read| read.is_ok_and(|bytes| bytes > 0)).map_err(|_| Error::unavailable("the client is silent"))
    }

    /// Once what is in the outbox has been sent. No other clone of that may be left.
    pub async fn close(mut self, outbox: Outbox) {
        drop((outbox, self.reserved));
        if let Some(writer) = self.writer {
            let _ = writer.await;
        }
        let _ = timeout(LINGER, tokio::io::copy(&mut self.socket, &mut sink())).await;
    }
}
