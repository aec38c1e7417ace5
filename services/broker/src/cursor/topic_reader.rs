//! Streams a topic's records from whichever tier holds them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_stream::try_stream;
use async_trait::async_trait;
use esker_cold::keys::KeyQuery;
use esker_cold::query::TopicRecords;
use esker_cold::{ColdReader, ColdRun, Piece, ReadTally};
use esker_types::{Batch, Error, ErrorCode, Offset, Position, Result, Timestamp, TopicName, limits};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::context::Context;
use crate::shard::{KeyFetched, Resolved};
use crate::state::rows::TopicRef;
use crate::{Broker, calls};

/// Hot reads start small, for a reader that wants one page, and double up to the larger size.
const FIRST_FETCH_BYTES: u64 = 256 * limits::KIB as u64;
const LARGEST_FETCH_BYTES: u64 = 4 * limits::MIB as u64;
const WAIT_PER_CALL: Duration = Duration::from_secs(20);

type Batches = BoxStream<'static, Result<Batch>>;
type Pieces = BoxStream<'static, Result<Piece>>;

/// Stays with one topic: if that is deleted it fails, even when the name is in use again.
#[derive(Clone)]
pub(crate) struct TopicReader {
    broker: Broker,
    name: TopicName,
    topic: TopicRef,
    known_end: Arc<AtomicU64>,
    of_snapshot: bool,
    cold: ColdReader,
}

impl TopicReader {
    pub(crate) fn new(broker: &Broker, name: &TopicName, topic: TopicRef, end: Offset) -> Self {
        Self {
            broker: broker.clone(),
            name: name.clone(),
            topic,
            known_end: Arc::new(end.0.into()),
            of_snapshot: false,
            cold: broker.context.cold_reader.clone(),
        }
    }

    /// For a query, which sees the topic as it was: records that expire meanwhile do not fail it.
    pub(crate) fn of_snapshot(self) -> Self {
        Self { of_snapshot: true, ..self }
    }

    pub(super) fn name(&self) -> &TopicName {
        &self.name
    }

    pub(super) fn context(&self) -> &Context {
        &self.broker.context
    }

    pub(super) fn cold(&self) -> &ColdReader {
        &self.cold
    }

    pub(super) fn now(&self) -> Timestamp {
        self.broker.context.now()
    }

    /// The topic's end when the owner last answered.
    pub(crate) fn known_end(&self) -> Offset {
        Offset(self.known_end.load(Ordering::Relaxed))
    }

    fn note_end(&self, end: Offset) {
        self.known_end.fetch_max(end.0, Ordering::Relaxed);
    }

    pub(crate) async fn resolve(&self, position: Position) -> Result<Resolved> {
        let call = calls::Resolve { name: self.name.clone(), topic: Some(self.topic), position };
        self.broker.router.call(self.topic.slot, call).await.inspect(|resolved| self.note_end(resolved.end_offset))
    }

    pub(crate) async fn wait_past(&self, offset: Offset) -> Result<()> {
        while self.known_end() <= offset {
            let call = calls::WaitPast { name: self.name.clone(), topic: self.topic, offset, patience: WAIT_PER_CALL };
            self.note_end(self.broker.router.call(self.topic.slot, call).await?);
        }
        Ok(())
    }

    pub(super) async fn fetch_key(&self, query: &KeyQuery) -> Result<KeyFetched> {
        let call = calls::FetchKey { name: self.name.clone(), topic: self.topic, query: query.clone() };
        self.broker.router.call(self.topic.slot, call).await
    }

    /// Ends at `offsets.end`, or when it has reached the topic's end. No batch is empty.
    pub(crate) fn stream(&self, offsets: Range<Offset>) -> Batches {
        self.pieces(offsets, false).map_ok(|piece| piece.records).boxed()
    }

    /// As [`Self::stream`], with `keeps_pages` as in [`ColdReader::read_pieces`].
    pub(crate) fn pieces(&self, mut offsets: Range<Offset>, keeps_pages: bool) -> Pieces {
        let reader = self.clone();
        Box::pin(try_stream! {
            let mut max_bytes = FIRST_FETCH_BYTES;
            let mut unreadable: Option<(ColdRun, Error)> = None;
            while !offsets.is_empty() {
                let (name, topic) = (reader.name.clone(), reader.topic);
                let call = calls::Fetch { name, topic, offsets: offsets.clone(), max_bytes, of_snapshot: reader.of_snapshot };
                let fetched = reader.broker.router.call(topic.slot, call).await?;
                reader.note_end(fetched.end_offset);
                max_bytes = (2 * max_bytes).min(LARGEST_FETCH_BYTES);
                // A file that cannot be read is an error only if the index still names it.
                if let Some((_, error)) = unreadable.take().filter(|(run, _)| fetched.cold.first() == Some(run)) {
                    Err(error)?;
                }
                for batch in fetched.hot {
                    offsets.start = batch.end_offset();
                    let batch = fetched.erasures.sift(batch)?;
                    if !batch.is_empty() {
                        yield batch.into();
                    }
                }
                // A page would carry an erased record's value along.
                let (end, keeps_pages) = (offsets.end, keeps_pages && fetched.erasures.is_empty());
                let read = |run: &ColdRun, from| reader.cold.read_pieces(run.clone(), from..end, keeps_pages);
                let mut runs = fetched.cold.into_iter().take_while(|run| run.offsets.start < end).peekable();
                let mut ahead: Option<Pieces> = None;
                'runs: while let Some(run) = runs.next() {
                    let mut pieces = ahead.take().unwrap_or_else(|| read(&run, offsets.start));
                    while let Some(piece) = pieces.next().await {
                        let mut piece = match piece {
                            Err(error) if error.code == ErrorCode::DataDamaged => {
                                unreadable = Some((run, error));
                                break 'runs;
                            }
                            piece => piece?,
                        };
                        reader.broker.context.metrics.cold_read_bytes.inc_by(piece.byte_len() as u64);
                        offsets.start = piece.records.end_offset();
                        piece.records = fetched.erasures.sift(piece.records)?;
                        if !piece.records.is_empty() {
                            yield piece;
                        }
                        // Only a reader that came back for more gets the next file opened for it.
                        if let (None, Some(next)) = (&ahead, runs.peek()) {
                            ahead = Some(started(read(next, next.offsets.start)));
                        }
                    }
                    offsets.start = run.offsets.end;
                }
                if offsets.start >= fetched.end_offset {
                    break;
                }
            }
        })
    }
}

/// The same, with the first already on its way.
fn started(pieces: Pieces) -> Pieces {
    let first = AbortOnDropHandle::new(tokio::spawn(pieces.into_future()));
    let pieces = stream::once(first).flat_map(|outcome| match outcome {
        Ok((None, _)) => stream::empty().boxed(),
        Ok((first, rest)) => stream::iter(first).chain(rest).boxed(),
        Err(error) => stream::iter([Err(Error::internal(error.to_string()))]).boxed(),
    });
    pieces.boxed()
}

#[async_trait]
impl TopicRecords for TopicReader {
    fn read(&self, offsets: Range<Offset>) -> Batches {
        self.stream(offsets)
    }

    async fn offset_at(&self, time: Timestamp) -> Result<Offset> {
        Ok(self.resolve(Position::Time(time)).await?.offset)
    }

    fn counting(&self, tally: &ReadTally) -> Arc<dyn TopicRecords> {
        Arc::new(Self { cold: self.cold.counting(tally), ..self.clone() })
    }
}
