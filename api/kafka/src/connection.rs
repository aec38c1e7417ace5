//! One client's connection. Requests are answered in order, and only produces overlap.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use esker_broker::Broker;
use esker_socket::{Client, Frame, HANDSHAKE, Input, Outbox, Socket};
use esker_types::{Error, Namespace, Result, Timestamp, limits};
use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

use crate::fetch::Readers;
use crate::groups::KnownGroup;
use crate::produce::Sequences;
use crate::refusal::Code;
use crate::sasl;
use crate::topics::Topics;

const REQUESTS_IN_FLIGHT: usize = 64;
/// Kafka's default.
const IDLE: std::time::Duration = std::time::Duration::from_secs(600);

/// Each stops before the version that names topics by id, or batches groups. Produce is announced from 0, as by Kafka
/// itself, or librdkafka would not compress.
const VERSIONS: [(ApiKey, RangeInclusive<i16>); 26] = [
    (ApiKey::Produce, 0..=8),
    (ApiKey::Fetch, 4..=12),
    (ApiKey::ListOffsets, 1..=6),
    (ApiKey::Metadata, 0..=9),
    (ApiKey::OffsetCommit, 2..=8),
    (ApiKey::OffsetFetch, 1..=7),
    (ApiKey::FindCoordinator, 0..=3),
    (ApiKey::JoinGroup, 0..=7),
    (ApiKey::Heartbeat, 0..=4),
    (ApiKey::LeaveGroup, 0..=4),
    (ApiKey::SyncGroup, 0..=5),
    (ApiKey::DescribeGroups, 0..=5),
    (ApiKey::ListGroups, 0..=4),
    (ApiKey::SaslHandshake, 0..=1),
    (ApiKey::ApiVersions, 0..=3),
    (ApiKey::CreateTopics, 2..=6),
    (ApiKey::DeleteTopics, 1..=5),
    (ApiKey::InitProducerId, 0..=4),
    (ApiKey::AddPartitionsToTxn, 0..=3),
    (ApiKey::AddOffsetsToTxn, 0..=3),
    (ApiKey::EndTxn, 0..=3),
    (ApiKey::TxnOffsetCommit, 0..=3),
    (ApiKey::DescribeConfigs, 1..=4),
    (ApiKey::SaslAuthenticate, 0..=2),
    (ApiKey::CreatePartitions, 0..=3),
    (ApiKey::DeleteGroups, 0..=2),
];

/// The frame that answers a request. An error closes the connection, which is how Kafka refuses a request as a whole.
pub(crate) type Answer = BoxFuture<'static, Result<Vec<u8>>>;

pub(crate) struct Connection<'a> {
    pub client: &'a Client,
    /// It acts as the client.
    pub broker: Broker,
    /// That of its bare topic names, its groups and its transactional ids.
    pub namespace: Namespace,
    pub opened: Timestamp,
    pub topics: Topics,
    pub readers: Readers,
    pub sequences: Sequences,
    pub group: KnownGroup,
    pub inflating: Arc<Semaphore>,
}

#[derive(Clone)]
pub(crate) struct Asked {
    pub key: ApiKey,
    pub version: i16,
    pub client_id: String,
    correlation: i32,
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the request is malformed: {cause}"))
}

/// Bounds the work and the answer that one request can cause.
pub(crate) fn check_items(count: usize) -> Result<()> {
    let too_many =
        || Error::too_large(format!("a request may name {} topics, partitions or groups", limits::KAFKA_ITEMS));
    (count <= limits::KAFKA_ITEMS).then_some(()).ok_or_else(too_many)
}

impl Asked {
    /// Also gives the body.
    pub fn read(frame: &Bytes) -> Result<(Self, Bytes)> {
        let mut body = frame.slice(4..);
        let [key, version] = match body[..] {
            [a, b, c, d, ..] => [[a, b], [c, d]].map(i16::from_be_bytes),
            _ => return Err(malformed("it has no header")),
        };
        let known = VERSIONS.iter().find(|(known, versions)| {
            *known as i16 == key && (versions.contains(&version) || *known == ApiKey::ApiVersions)
        });
        let unknown = || Error::invalid(format!("Esker has not announced the request {key} in version {version}"));
        let key = known.ok_or_else(unknown)?.0;
        if key != ApiKey::Produce && body.len() > limits::KAFKA_REQUEST_BYTES {
            return Err(Error::too_large(format!("the request may have {} bytes", limits::KAFKA_REQUEST_BYTES)));
        }
        let header = RequestHeader::decode(&mut body, key.request_header_version(version)).map_err(malformed)?;
        let client_id = format!("{:.200}", header.client_id.as_deref().unwrap_or_default());
        Ok((Self { key, version, client_id, correlation: header.correlation_id }, body))
    }

    pub fn request<R: Decodable>(&self, mut body: Bytes) -> Result<R> {
        R::decode(&mut body, self.version).map_err(malformed)
    }

    pub fn answer<R: Encodable + HeaderVersion>(&self, response: &R) -> Result<Vec<u8>> {
        let failed = |error| Error::internal(format!("the answer to {:?} cannot be written: {error}", self.key));
        let header = ResponseHeader::default().with_correlation_id(self.correlation);
        let mut frame = Vec::with_capacity(16 + response.compute_size(self.version).map_err(failed)?);
        frame.put_u32(0);
        header.encode(&mut frame, R::header_version(self.version)).map_err(failed)?;
        response.encode(&mut frame, self.version).map_err(failed)?;
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        Ok(frame)
    }

    /// A client that is too new learns from the answer in version 0 which to ask in.
    pub fn answer_versions(&self) -> Result<Vec<u8>> {
        let version = |(key, versions): &(ApiKey, RangeInclusive<i16>)| {
            let (least, most) = (*versions.start(), *versions.end());
            ApiVersion::default().with_api_key(*key as i16).with_min_version(least).with_max_version(most)
        };
        let response = ApiVersionsResponse::default().with_api_keys(VERSIONS.iter().map(version).collect());
        match VERSIONS.iter().any(|(key, versions)| *key == self.key && versions.contains(&self.version)) {
            true => self.answer(&response),
            false => {
                Self { version: 0, ..self.clone() }.answer(&response.with_error_code(Code::UnsupportedVersion.code()))
            }
        }
    }
}

fn frame_size(bytes: &[u8]) -> Result<Option<usize>> {
    Ok(bytes.first_chunk().map(|size| 4 + u32::from_be_bytes(*size) as usize))
}

pub(crate) async fn serve(client: Client, socket: Socket, inflating: Arc<Semaphore>) {
    let (mut input, outbox) = Input::open(socket, &client.broker, frame_size);
    if let Err(error) = converse(&client, &mut input, &outbox, inflating).await {
        tracing::debug!(peer = %client.peer, %error, "closing a Kafka connection");
    }
    input.close(outbox).await;
}

async fn converse(client: &Client, input: &mut Input, outbox: &Outbox, inflating: Arc<Semaphore>) -> Result<()> {
    let (opened, late) = (Timestamp::now(), |_| Error::invalid("the client has not authenticated in time"));
    // Clients open connections ahead of their first request.
    let patience = if client.needs_no_token() { IDLE } else { HANDSHAKE };
    input.silence = patience;
    let greeting = timeout(patience, sasl::greet(client, input, outbox));
    let Some(greeted) = client.tasks.shutdown.run_until_cancelled(greeting).await else { return Ok(()) };
    let Some(sasl::Greeted { broker, namespace, mut first }) = greeted.map_err(late)?? else { return Ok(()) };
    (input.most_bytes, input.silence) = (limits::KAFKA_PRODUCE_BYTES, IDLE);
    let (topics, readers, sequences, group) = Default::default();
    let mut connection =
        Connection { client, broker: broker.clone(), namespace, opened, topics, readers, sequences, group, inflating };
    let (answers, mut unanswered) = mpsc::channel::<Answer>(REQUESTS_IN_FLIGHT);
    let taking = async move {
        while let Some(frame) = if first.is_some() { first.take() } else { input.next().await? } {
            let (answer, may_overlap) = connection.take(frame).await?;
            if answers.send(answer).await.is_err() {
                break;
            }
            // So that a client which reads nothing holds one large answer at most.
            if !may_overlap {
                let _ = answers.reserve_many(REQUESTS_IN_FLIGHT).await;
                outbox.drained().await;
            }
        }
        Ok(())
    };
    let taking = async {
        tokio::select! {
            error = client.dismissed(&broker) => Err(error),
            ended = taking => ended,
        }
    };
    let answering = async {
        while let Some(answer) = unanswered.recv().await {
            outbox.send(answer.await?).await;
        }
        Ok(())
    };
    // What has been taken is still answered after a request that ends the connection.
    tokio::try_join!(taking.map(Ok), answering).and_then(|(ended, ())| ended)
}

impl Connection<'_> {
    async fn take(&mut self, frame: Frame) -> Result<(Answer, bool)> {
        let (asked, body) = Asked::read(&frame.bytes)?;
        if asked.key == ApiKey::Produce {
            return Ok((self.produce(asked, body, frame.memory).await?, true));
        }
        macro_rules! answered {
            ($($key:ident => $method:ident,)*) => {
                match asked.key {
                    $(ApiKey::$key => asked.answer(&Box::pin(self.$method(asked.request(body)?, &asked)).await?),)*
                    ApiKey::ApiVersions => asked.answer_versions(),
                    other => Err(Error::invalid(format!("{other:?} is only for the start of a connection"))),
                }
            };
        }
        let answer = answered! {
            Fetch => fetch,
            ListOffsets => list_offsets,
            Metadata => metadata,
            FindCoordinator => find_coordinator,
            JoinGroup => join_group,
            SyncGroup => sync_group,
            Heartbeat => heartbeat,
            LeaveGroup => leave_group,
            OffsetCommit => commit_offsets,
            OffsetFetch => fetch_offsets,
            DescribeGroups => describe_groups,
            ListGroups => list_groups,
            DeleteGroups => delete_groups,
            CreateTopics => create_topics,
            CreatePartitions => create_partitions,
            DeleteTopics => delete_topics,
            DescribeConfigs => describe_configs,
            InitProducerId => init_producer,
            AddPartitionsToTxn => add_partitions,
            AddOffsetsToTxn => add_offsets,
            TxnOffsetCommit => commit_offsets_in_transaction,
            EndTxn => end_transaction,
        };
        Ok((std::future::ready(Ok(answer?)).boxed(), false))
    }
}
