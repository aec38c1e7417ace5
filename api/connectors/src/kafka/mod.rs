//! Copies a topic of Kafka from its beginning. It joins no group, since its offsets commit with its records here.

mod batches;
mod connection;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use async_trait::async_trait;
use esker_jobs::{Fetched, Setup, Source};
use esker_types::function::State;
use esker_types::{BatchBuilder, Error, Result, limits, quoted};
use futures::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, MetadataRequest, TopicName};
use serde::Deserialize;
use tokio::time::Instant;

use self::batches::Piece;
use self::connection::{Connection, check};
use crate::net::{self, Dialer};
use crate::{FETCH_RECORDS, Reach, settings};

/// Kafka 2.4 to 4 all speak these.
const METADATA: i16 = 4;
const LIST_OFFSETS: i16 = 2;
const FETCH: i16 = 11;
const EARLIEST: i64 = -2;
const READ_COMMITTED: i8 = 1;
const LOOK_FOR_PARTITIONS: Duration = Duration::from_secs(30);

type Offsets = BTreeMap<i32, i64>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    topic: String,
    ca_certificate: Option<String>,
}

struct Leader {
    connection: Connection,
    partitions: Vec<i32>,
}

pub(crate) struct KafkaSource {
    dialer: Dialer,
    bootstrap: (String, u16),
    login: Option<(String, String)>,
    topic: TopicName,
    leaders: Vec<Leader>,
    looked: Instant,
    pieces: VecDeque<Piece>,
}

impl Leader {
    async fn start_of(&mut self, topic: &TopicName, partition: i32) -> Result<i64> {
        let wanted = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(EARLIEST);
        let topic = ListOffsetsTopic::default().with_name(topic.clone()).with_partitions(vec![wanted]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let answer = self.connection.ask(LIST_OFFSETS, request).await?;
        let found = answer.topics.iter().flat_map(|topic| &topic.partitions).next();
        let found = found.ok_or_else(|| Error::unavailable("Kafka gives no first offset"))?;
        check(found.error_code).map(|()| found.offset)
    }

    async fn fetch(&mut self, topic: &TopicName, offsets: &Offsets) -> Result<Vec<Piece>> {
        // The first partitions would else take all of each answer.
        self.partitions.rotate_left(1);
        let (mut wanted, mut pieces) = (Vec::new(), Vec::new());
        for partition in self.partitions.clone() {
            let offset = if let Some(offset) = offsets.get(&partition) {
                *offset
            } else {
                self.start_of(topic, partition).await?
            };
            let part = FetchPartition::default().with_partition(partition).with_fetch_offset(offset);
            wanted.push(part.with_partition_max_bytes(limits::MIB as i32));
        }
        let request =
            FetchRequest::default().with_max_wait_ms(200).with_min_bytes(1).with_max_bytes(4 * limits::MIB as i32);
        let topics = vec![FetchTopic::default().with_topic(topic.clone()).with_partitions(wanted)];
        let answer =
            self.connection.ask(FETCH, request.with_isolation_level(READ_COMMITTED).with_topics(topics)).await?;
        check(answer.error_code)?;
        for part in answer.responses.into_iter().flat_map(|topic| topic.partitions) {
            let (partition, first) = (part.partition_index, offsets.get(&part.partition_index).copied());
            if let Some(first) = first.filter(|_| part.error_code == ResponseError::OffsetOutOfRange.code())
                && let next = self.start_of(topic, partition).await?
                && next > first
            {
                let records = Err(Error::invalid("Kafka has removed these records before they were copied"));
                pieces.push(Piece { partition, first, next, records });
                continue;
            }
            check(part.error_code).map_err(|error| error.at(format_args!("partition {partition}")))?;
            let (records, aborted) = (part.records.unwrap_or_default(), part.aborted_transactions.unwrap_or_default());
            let read = tokio::task::spawn_blocking(move || batches::pieces(partition, &records, aborted)).await;
            pieces.extend(
                read.map_err(|error| Error::internal(error.to_string()))?
                    .into_iter()
                    .filter(|it| Some(it.next) > first),
            );
        }
        Ok(pieces)
    }
}

impl KafkaSource {
    pub async fn open(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let Settings { topic, ca_certificate } = settings::read(setup, &["password"])?;
        let (url, host) =
            settings::url(&setup.work.url, &["kafka", "kafka+ssl"], "kafka://HOST:9092 or kafka+ssl://USER@HOST:9093")?;
        let tls = (url.scheme() != "kafka").then(|| net::tls(ca_certificate.as_deref())).transpose()?;
        let user = percent_encoding::percent_decode_str(url.username()).decode_utf8_lossy();
        let mut source = Self {
            dialer: Dialer { reach: reach.clone(), tls: tls.map(Into::into) },
            bootstrap: (host, url.port().unwrap_or(9092)),
            login: settings::secret(setup, "password").map(|password| (user.into_owned(), password.to_owned())),
            topic: TopicName(topic.into()),
            leaders: Vec::new(),
            looked: Instant::now(),
            pieces: VecDeque::new(),
        };
        source.find_leaders().await.map(|()| source)
    }

    async fn find_leaders(&mut self) -> Result<()> {
        let mut first = Connection::open(&self.dialer, &self.bootstrap, self.login.as_ref()).await?;
        let topics = Some(vec![MetadataRequestTopic::default().with_name(Some(self.topic.clone()))]);
        let answer = first
            .ask(METADATA, MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false))
            .await?;
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for topic in &answer.topics {
            check(topic.error_code).map_err(|error| error.at(quoted(&self.topic)))?;
            topic.partitions.iter().for_each(|it| led.entry(it.leader_id).or_default().push(it.partition_index));
        }
        (self.leaders, self.looked) = (Vec::new(), Instant::now());
        for (id, partitions) in led {
            let broker = answer.brokers.iter().find(|broker| broker.node_id == id);
            let broker = broker
                .ok_or_else(|| Error::unavailable(format!("Kafka's partition {} has no leader", partitions[0])))?;
            let address = (broker.host.to_string(), broker.port as u16);
            let connection = Connection::open(&self.dialer, &address, self.login.as_ref()).await?;
            self.leaders.push(Leader { connection, partitions });
        }
        if self.leaders.is_empty() { Err(Error::unavailable("Kafka names no partition of the topic")) } else { Ok(()) }
    }
}

#[async_trait]
impl Source for KafkaSource {
    async fn read(&mut self, state: &mut State) -> Result<Fetched> {
        let (row, mut records, mut rejected) = (format!("kafka {}", self.topic.0), BatchBuilder::default(), Vec::new());
        let mut offsets: Offsets = state.meta(&row)?.unwrap_or_default();
        if self.pieces.is_empty() {
            if self.looked.elapsed() > LOOK_FOR_PARTITIONS {
                self.find_leaders().await?;
            }
            let fetches = self.leaders.iter_mut().map(|leader| leader.fetch(&self.topic, &offsets));
            self.pieces.extend(try_join_all(fetches).await?.into_iter().flatten());
        }
        while let Some(piece) = self.pieces.pop_front_if(|next| {
            let count = records.len() + next.records.as_ref().map_or(0, |batch| batch.len());
            records.is_empty() || (count <= FETCH_RECORDS && records.byte_len() < limits::STEP_BYTES)
        }) {
            let Piece { partition, first, next, .. } = piece;
            match piece.records {
                Ok(batch) => batch.iter().for_each(|stored| records.push_copy(&stored.record)),
                Err(fault) => {
                    rejected.push((format!("partition {partition}, offsets {first} to {}", next - 1), fault.message))
                }
            }
            offsets.insert(partition, next);
        }
        state.set_meta(&row, &offsets)?;
        Ok(Fetched { records: records.finish(), rejected })
    }
}
