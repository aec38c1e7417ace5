//! Fetches and offset lookups, through the broker's cursor. Only committed records have offsets, so both isolation
//! levels see the same.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use esker_broker::{Budget, Cursor};
use esker_types::{Batch, Error, ErrorCode, Offset, Position, Result, Timestamp, TopicName, limits};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse};
use tokio::time::{Instant, timeout, timeout_at};

use crate::connection::{Asked, Connection, check_items};
use crate::refusal::{Code, Outcome, Refusal, code_of};
use crate::wire::records;

/// Of records in one answer.
const FETCH_BYTES: usize = 4 * limits::MIB;
/// What a slow bucket, or a quota, may add to a fetch's wait.
const READING: Duration = Duration::from_secs(5);
const UNUSED_READER: Duration = Duration::from_secs(30);
const SEARCHING: Duration = Duration::from_secs(20);
/// How far a producer's clock may be ahead for a search by time to find its records.
const CLOCK_LEAD: Duration = Duration::from_secs(1);
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

struct Reader {
    cursor: Cursor,
    start: Offset,
    /// What the client is to ask for next.
    next: Offset,
    used: Instant,
}

/// Cursors that go on where the last fetch ended, with what they have read ahead.
#[derive(Default)]
pub(crate) struct Readers(HashMap<TopicName, Reader>);

/// One partition of a fetch.
struct Wanted {
    holder: Outcome<TopicName>,
    most_bytes: usize,
    records: Vec<u8>,
}

impl Reader {
    /// `room` is what is left of the answer's size. The first record may exceed it.
    async fn read(&mut self, wanted: &mut Wanted, room: &mut usize) -> Result<()> {
        while let bytes @ 1.. = wanted.most_bytes.saturating_sub(wanted.records.len()).min(*room) {
            let batch = self.cursor.next(Budget { records: limits::PAGE_RECORDS, bytes }).await?;
            let (Position::Offset(end), before) = (self.cursor.position().0, wanted.records.len()) else { break };
            let batch: Batch = batch.unwrap_or_default();
            let first = batch.iter().next().map_or(self.next, |first| first.offset);
            if first < end {
                records::write(&batch, first..end, &mut wanted.records);
                (self.next, *room) = (end, room.saturating_sub(wanted.records.len() - before));
            }
            if batch.is_empty() || self.cursor.caught_up() {
                break;
            }
        }
        Ok(())
    }
}

impl Connection<'_> {
    async fn open_reader(&mut self, topic: &str, asked: &FetchPartition) -> Outcome<TopicName> {
        let holder = self.holder(topic, asked.partition).await?;
        let next = Offset(u64::try_from(asked.fetch_offset).map_err(|_| Code::OffsetOutOfRange)?);
        match self.readers.0.get_mut(&holder).filter(|reader| reader.next == next) {
            Some(reader) => reader.used = Instant::now(),
            None => {
                let cursor = self.broker.cursor(&holder, Position::Offset(next), None).await?;
                let start = self.broker.offsets(&holder).await?.start;
                self.readers.0.insert(holder.clone(), Reader { cursor, start, next, used: Instant::now() });
            }
        }
        Ok(holder)
    }

    /// Cancel-safe: what it has read is in `all`.
    async fn read_once(&mut self, all: &mut [Wanted], room: &mut usize) {
        for wanted in all {
            let Ok(holder) = wanted.holder.clone() else { continue };
            let Some(reader) = self.readers.0.get_mut(&holder) else { continue };
            // An error after some records comes again with the next fetch.
            if let Err(error) = reader.read(wanted, room).await
                && wanted.records.is_empty()
            {
                wanted.holder = Err(error.into());
                self.readers.0.remove(&holder);
            }
        }
    }

    /// Says whether it is worth reading again.
    async fn wait_for_records(&mut self, all: &[Wanted]) -> bool {
        let holders: HashSet<_> = all.iter().filter_map(|wanted| wanted.holder.as_ref().ok()).collect();
        let readers = self.readers.0.iter_mut().filter(|(holder, _)| holders.contains(holder));
        let mut waits: FuturesUnordered<_> = readers.map(|(_, reader)| reader.cursor.wait()).collect();
        waits.next().await.is_some_and(|outcome| outcome.is_ok())
    }

    pub async fn fetch(&mut self, request: FetchRequest, _: &Asked) -> Result<FetchResponse> {
        check_items(request.topics.iter().map(|topic| 1 + topic.partitions.len()).sum())?;
        let size = |bytes: i32| usize::try_from(bytes).unwrap_or(0).clamp(1, FETCH_BYTES);
        let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64).min(limits::PAGE_WAIT);
        self.readers.0.retain(|_, reader| reader.used.elapsed() < UNUSED_READER);
        let mut all = Vec::new();
        for topic in &request.topics {
            for partition in &topic.partitions {
                let holder = self.open_reader(&topic.topic, partition).await;
                all.push(Wanted { holder, most_bytes: size(partition.partition_max_bytes), records: Vec::new() });
            }
        }
        let (whole, mut room) = (size(request.max_bytes), size(request.max_bytes));
        loop {
            let _ = timeout_at(deadline + READING, self.read_once(&mut all, &mut room)).await;
            let is_final = |wanted: &Wanted| wanted.holder.is_err() || wanted.records.len() >= wanted.most_bytes;
            let is_enough = whole - room >= size(request.min_bytes).min(whole) || all.iter().any(is_final);
            if is_enough
                || Instant::now() >= deadline
                || timeout_at(deadline, self.wait_for_records(&all)).await != Ok(true)
            {
                break;
            }
        }
        let mut answers = all.into_iter().map(|wanted| self.partition_data(wanted));
        let responses = request.topics.into_iter().map(|topic| {
            let partitions = topic.partitions.iter().zip(&mut answers);
            let partitions = partitions.map(|(asked, data)| data.with_partition_index(asked.partition)).collect();
            FetchableTopicResponse::default().with_topic(topic.topic).with_partitions(partitions)
        });
        Ok(FetchResponse::default().with_responses(responses.collect()))
    }

    fn partition_data(&self, Wanted { holder, records, .. }: Wanted) -> PartitionData {
        let reader = holder.as_ref().ok().and_then(|holder| self.readers.0.get(holder));
        let end = reader.map_or(-1, |reader| reader.next.max(reader.cursor.known_end().unwrap_or_default()).0 as i64);
        let holder = holder.map_err(|refusal| refusal.with(Code::RequestTimedOut, Code::NotLeaderOrFollower));
        let data = PartitionData::default().with_error_code(code_of(&holder)).with_records(Some(records.into()));
        let data = data.with_log_start_offset(reader.map_or(-1, |reader| reader.start.0 as i64));
        data.with_high_watermark(end).with_last_stable_offset(end)
    }

    /// The offset and time of the first record whose own time is `millis` or later. The broker finds where records were
    /// published that late, and the rest is a scan.
    async fn search(&self, holder: &TopicName, millis: i64) -> Result<(i64, i64)> {
        let Ok(time) = Timestamp::from_micros(millis.saturating_mul(1000)) else { return Ok((-1, -1)) };
        let mut cursor =
            self.broker.cursor(holder, Position::Time(time.minus(CLOCK_LEAD)), Some(Position::Latest)).await?;
        while let Some(batch) = cursor.next(Budget { records: limits::PAGE_RECORDS, bytes: limits::MIB }).await? {
            if let Some(found) = batch.iter().find(|stored| records::time_of(stored) >= millis) {
                return Ok((found.offset.0 as i64, records::time_of(&found)));
            }
        }
        Ok((-1, -1))
    }

    async fn offset_at(&mut self, topic: &str, partition: i32, time: i64) -> Outcome<(i64, i64)> {
        let holder = self.holder(topic, partition).await?;
        let too_long = |_| Error::new(ErrorCode::OutcomeUnknown, "the search has taken too long");
        match time {
            EARLIEST => Ok((self.broker.offsets(&holder).await?.start.0 as i64, -1)),
            LATEST => Ok((self.broker.offsets(&holder).await?.end.0 as i64, -1)),
            0.. => Ok(timeout(SEARCHING, self.search(&holder, time)).await.map_err(too_long)??),
            _ => Err(Refusal::new(Code::UnsupportedVersion, "this kind of offset is not supported")),
        }
    }

    pub async fn list_offsets(&mut self, request: ListOffsetsRequest, _: &Asked) -> Result<ListOffsetsResponse> {
        check_items(request.topics.iter().map(|topic| 1 + topic.partitions.len()).sum())?;
        let mut topics = Vec::new();
        for topic in request.topics {
            let mut partitions = Vec::new();
            for asked in topic.partitions {
                let found = self.offset_at(&topic.name, asked.partition_index, asked.timestamp).await;
                let answer = ListOffsetsPartitionResponse::default().with_error_code(code_of(&found));
                let (offset, time) = found.unwrap_or((-1, -1));
                partitions
                    .push(answer.with_partition_index(asked.partition_index).with_offset(offset).with_timestamp(time));
            }
            topics.push(ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions));
        }
        Ok(ListOffsetsResponse::default().with_topics(topics))
    }
}
