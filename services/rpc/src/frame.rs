//! Frames on a connection, and the heartbeats that show each end that the other is alive.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::Socket;

const HEADER_BYTES: usize = 15;
/// Twice the largest log entry.
const MAX_BODY_BYTES: usize = 256 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const HEARTBEAT: Duration = Duration::from_millis(500);
/// A node that sends nothing for this long is hung or cut off.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Heartbeat,
    Request,
    /// The caller no longer waits.
    Cancel,
    /// The request has its place among the others; the reply is still to come.
    Accepted,
    Reply,
    /// The request was not understood, so nothing was done. The body says why.
    Refused,
}

const KINDS: [Kind; 6] = [Kind::Heartbeat, Kind::Request, Kind::Cancel, Kind::Accepted, Kind::Reply, Kind::Refused];

pub(crate) struct Frame {
    pub kind: Kind,
    pub method: u16,
    pub call: u64,
    pub body: Bytes,
}

impl Frame {
    pub(crate) fn signal(kind: Kind, call: u64) -> Self {
        Self { kind, method: 0, call, body: Bytes::new() }
    }
}

pub(crate) fn encode(message: &impl Serialize) -> Result<Bytes, String> {
    // Sized first: growing a buffer of many megabytes would copy it several times.
    let size = postcard::experimental::serialized_size(message).map_err(|error| error.to_string())?;
    if size > MAX_BODY_BYTES {
        return Err(format!("a message of {size} bytes is too large to send between nodes"));
    }
    let mut body = vec![0; size];
    postcard::to_slice(message, &mut body).map_err(|error| error.to_string())?;
    Ok(body.into())
}

pub(crate) struct FrameReader(BufReader<ReadHalf<Socket>>);

impl FrameReader {
    pub(crate) fn new(socket: ReadHalf<Socket>) -> Self {
        Self(BufReader::with_capacity(BUFFER_BYTES, socket))
    }

    pub(crate) async fn next(&mut self) -> io::Result<Frame> {
        let invalid = |what: &str| io::Error::new(io::ErrorKind::InvalidData, what.to_owned());
        let header = self.read(HEADER_BYTES).await?;
        let mut header = &header[..];
        let length = header.read_u32_le().await? as usize;
        let kind = *KINDS.get(usize::from(header.read_u8().await?)).ok_or_else(|| invalid("unknown kind of frame"))?;
        let (method, call) = (header.read_u16_le().await?, header.read_u64_le().await?);
        if length > MAX_BODY_BYTES {
            return Err(invalid("oversized frame"));
        }
        Ok(Frame { kind, method, call, body: self.read(length).await?.into() })
    }

    /// The deadline is on silence, not on the whole: a large frame may take as long as it needs.
    async fn read(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length {
            let missing = length - bytes.len();
            let read = timeout(SILENCE, self.0.read_buf(&mut (&mut bytes).limit(missing))).await;
            if read.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it has gone silent"))?? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection"));
            }
        }
        Ok(bytes)
    }
}

/// Returns when every sender has gone.
pub(crate) async fn write_frames(
    socket: WriteHalf<Socket>,
    frames: &mut mpsc::UnboundedReceiver<Frame>,
) -> io::Result<()> {
    let mut socket = BufWriter::with_capacity(BUFFER_BYTES, socket);
    while let Some(frame) = timeout(HEARTBEAT, frames.recv()).await.unwrap_or(Some(Frame::signal(Kind::Heartbeat, 0))) {
        let mut header = [0; HEADER_BYTES];
        let mut fields = &mut header[..];
        fields.put_u32_le(frame.body.len() as u32);
        fields.put_u8(frame.kind as u8);
        fields.put_u16_le(frame.method);
        fields.put_u64_le(frame.call);
        socket.write_all(&header).await?;
        socket.write_all(&frame.body).await?;
        if frames.is_empty() {
            socket.flush().await?;
        }
    }
    Ok(())
}
