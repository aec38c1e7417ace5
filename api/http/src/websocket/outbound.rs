//! Sends answers in order, and records as credit allows. One frame is held at a time.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseCode, CloseFrame, Message, WebSocket, close_code};
use bytes::Bytes;
use esker_broker::{Budget, Cursor};
use esker_types::{Batch, Error, Result, limits};
use futures::SinkExt;
use futures::future::BoxFuture;
use futures::stream::SplitSink;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::{FrameFormat, frames};
use crate::encode::arrow::{ArrowWriter, record_columns};
use crate::encode::put_json;
use crate::encode::records::RecordWriter;

/// Keeps a frame well under the 1 MiB that many clients accept by default, unless one record is larger.
const FRAME_RECORDS: u64 = 1000;
const FRAME_BYTES: usize = 128 * limits::KIB;

/// Keeps proxies from dropping a quiet connection, and finds out when its peer has vanished.
const PING_EVERY: Duration = Duration::from_secs(30);

type Sink = SplitSink<WebSocket, Message>;

pub(super) enum Reply {
    Answer(BoxFuture<'static, Message>),
    /// Ends the connection once the answers before it are sent.
    Last(CloseCode, Error),
}

pub(super) struct Reader {
    pub cursor: Cursor,
    /// All the credit ever given.
    pub credit: watch::Receiver<u64>,
    pub sent: u64,
    pub writer: RecordWriter,
    pub format: FrameFormat,
}

impl Reader {
    /// Cancel-safe.
    async fn next(&mut self) -> Result<Message> {
        loop {
            let Ok(granted) = self.credit.wait_for(|granted| *granted > self.sent).await.map(|granted| *granted) else {
                return pending().await;
            };
            let records = (granted - self.sent).min(FRAME_RECORDS) as usize;
            match self.cursor.next(Budget { records, bytes: FRAME_BYTES }).await? {
                Some(batch) => {
                    self.sent += batch.len() as u64;
                    return self.frame(&batch);
                }
                None => self.cursor.wait().await?,
            }
        }
    }

    fn frame(&mut self, batch: &Batch) -> Result<Message> {
        let (partition, next, incarnation) =
            (self.cursor.partition(), self.cursor.position(), self.cursor.incarnation());
        if self.format == FrameFormat::Arrow {
            let columns = record_columns(batch, partition)?;
            let metadata = [("esker.next", next.to_string()), ("esker.incarnation", incarnation.to_string())];
            let metadata: HashMap<_, _> = metadata.map(|(key, value)| (key.to_owned(), value)).into();
            let mut writer = ArrowWriter::new(&Arc::new((*columns.schema()).clone().with_metadata(metadata)))?;
            let mut chunks = writer.write(&columns)?;
            chunks.extend(writer.finish()?);
            return Ok(Message::binary(chunks.concat()));
        }
        let mut out = b"{\"type\":\"records\",\"records\":[".to_vec();
        self.writer.list(batch, partition, &mut out);
        out.extend_from_slice(b"],\"next\":");
        put_json(&mut out, &next);
        out.extend_from_slice(format!(",\"incarnation\":{incarnation}}}").as_bytes());
        String::from_utf8(out).map(Message::text).map_err(|_| Error::internal("a record's JSON is not UTF-8"))
    }
}

pub(super) async fn run(mut sink: Sink, queue: mpsc::Receiver<Reply>, reader: Option<Reader>) {
    if let Err(error) = send_all(&mut sink, queue, reader).await {
        tracing::debug!(%error, "a WebSocket ended early");
    }
    // Completes the closing handshake, whichever side began it.
    let _ = sink.close().await;
}

async fn send_all(
    sink: &mut Sink,
    mut queue: mpsc::Receiver<Reply>,
    mut reader: Option<Reader>,
) -> Result<(), axum::Error> {
    let mut pings = interval_at(Instant::now() + PING_EVERY, PING_EVERY);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut awaited, mut farewell) = (None, None);
    loop {
        let frame = tokio::select! {
            reply = next_answer(&mut queue, &mut awaited) => match reply {
                Ok(answer) => answer,
                Err(last) => {
                    farewell = farewell.or(last);
                    break;
                }
            },
            records = next_records(&mut reader) => match records {
                Ok(frame) => frame,
                Err(error) => {
                    // Appends that were already taken still get their answers.
                    (reader, farewell) = (None, Some((close_code::ERROR, error)));
                    queue.close();
                    continue;
                }
            },
            _ = pings.tick() => Message::Ping(Bytes::new()),
        };
        sink.send(frame).await?;
    }
    if let Some((code, error)) = farewell {
        let reason = error.code.name().into();
        sink.send(frames::answer(None, Err(error))).await?;
        sink.send(Message::Close(Some(CloseFrame { code, reason }))).await?;
    }
    Ok(())
}

/// Fails when no answer is left, with the reason for closing if there is one. Cancel-safe, since an answer
/// that is not ready stays in `awaited`.
async fn next_answer(
    queue: &mut mpsc::Receiver<Reply>,
    awaited: &mut Option<BoxFuture<'static, Message>>,
) -> Result<Message, Option<(CloseCode, Error)>> {
    let answer = match awaited {
        Some(answer) => answer,
        None => match queue.recv().await {
            Some(Reply::Answer(answer)) => awaited.insert(answer),
            Some(Reply::Last(code, error)) => return Err(Some((code, error))),
            None => return Err(None),
        },
    };
    let frame = answer.await;
    *awaited = None;
    Ok(frame)
}

async fn next_records(reader: &mut Option<Reader>) -> Result<Message> {
    match reader {
        Some(reader) => reader.next().await,
        None => pending().await,
    }
}
