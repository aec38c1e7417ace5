//! Kafka's transactions on Esker's. A note for each transactional id holds its epoch, which fences earlier producers,
//! and the transaction that is open.

use std::time::Duration;

use esker_broker::{Audience, Note};
use esker_types::transaction::TransactionId;
use esker_types::{Error, ErrorCode, Result, Timestamp, limits};
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    EndTxnRequest, EndTxnResponse, InitProducerIdRequest, InitProducerIdResponse,
};
use serde::{Deserialize, Serialize};

use crate::connection::{Asked, Connection, check_items};
use crate::refusal::{Code, Outcome, Refusal, code_of};

/// Kafka's default for an id that is not used.
const ID_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Transactor {
    id: i64,
    epoch: i16,
    /// The producer itself asked for this epoch, so its retry still has the one before.
    is_own_bump: bool,
    timeout: Duration,
    open: Option<Open>,
    /// Whether the last transaction was committed, for a retry of its end.
    has_committed: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Open {
    id: TransactionId,
    /// When the connection that began it was opened.
    connected: Timestamp,
}

fn new_producer_id() -> i64 {
    rand::random_range(0..1 << 62)
}

fn refusal(error: Error) -> Refusal {
    match error.code {
        ErrorCode::NotFound => Refusal::new(Code::InvalidProducerEpoch, error.message),
        _ => Refusal::of_coordinator(error, Code::TransactionalIdAuthorizationFailed),
    }
}

/// Later versions have a code of their own for a producer that has been replaced.
fn code_for<T>(outcome: Outcome<T>, knows_fencing: bool) -> i16 {
    let fenced = if knows_fencing { Code::ProducerFenced } else { Code::InvalidProducerEpoch };
    code_of(&outcome.map_err(|refusal| refusal.with(Code::InvalidProducerEpoch, fenced)))
}

async fn current(note: &mut Note<Transactor>, id: i64, epoch: i16) -> Outcome<Transactor> {
    match note.read().await.map_err(refusal)? {
        Some(known) if (known.id, known.epoch) == (id, epoch) => Ok(known.clone()),
        Some(known) if known.id == id => Err(Code::InvalidProducerEpoch.into()),
        _ => Err(Code::InvalidProducerIdMapping.into()),
    }
}

/// A client that is told of a concurrent transaction asks again.
async fn store(note: &mut Note<Transactor>, new: Transactor) -> Outcome {
    note.replace(Some(new)).await.map_err(refusal)?.then_some(()).ok_or(Code::ConcurrentTransactions.into())
}

impl Connection<'_> {
    fn transactor(&self, name: &str) -> Outcome<Note<Transactor>> {
        let mut note = self.broker.notes(&self.namespace, "kafka-producers", Audience::Caller).note(name)?;
        note.life = Some(ID_LIFE);
        Ok(note)
    }

    /// That of the producer, which must be the latest of its id.
    pub async fn open_transaction(&self, name: &str, id: i64, epoch: i16) -> Outcome<TransactionId> {
        Ok(current(&mut self.transactor(name)?, id, epoch).await?.open.ok_or(Code::InvalidTxnState)?.id)
    }

    async fn take_over(&self, name: &str, request: &InitProducerIdRequest) -> Outcome<(i64, i16)> {
        let timeout = Duration::from_millis(request.transaction_timeout_ms.max(0) as u64);
        if timeout.is_zero() || timeout > limits::TRANSACTION_LIFE {
            return Err(Code::InvalidTransactionTimeout.into());
        }
        let (mut note, given) = (self.transactor(name)?, (request.producer_id.0, request.producer_epoch));
        let known = note.read().await.map_err(refusal)?.cloned();
        let (id, epoch) = match &known {
            Some(known) if known.is_own_bump && given == (known.id, known.epoch - 1) => {
                return Ok((known.id, known.epoch));
            }
            Some(known) if given.0 >= 0 && given != (known.id, known.epoch) => {
                return Err(Code::InvalidProducerEpoch.into());
            }
            Some(known) if known.epoch < i16::MAX - 1 => (known.id, known.epoch + 1),
            _ => (new_producer_id(), 0),
        };
        // If the earlier producer has begun another meanwhile, the note has changed and this starts again.
        if let Some(open) = known.and_then(|known| known.open)
            && let Err(error) = self.broker.abort(open.id).await
            && !matches!(error.code, ErrorCode::TransactionEnded | ErrorCode::NotFound)
        {
            return Err(refusal(error));
        }
        let new = Transactor { id, epoch, is_own_bump: given.0 >= 0, timeout, open: None, has_committed: false };
        store(&mut note, new).await.map(|()| (id, epoch))
    }

    pub async fn init_producer(
        &mut self,
        request: InitProducerIdRequest,
        asked: &Asked,
    ) -> Result<InitProducerIdResponse> {
        let outcome = match &request.transactional_id {
            Some(name) => self.take_over(name, &request).await,
            None => Ok((new_producer_id(), 0)),
        };
        let (id, epoch) = outcome.clone().unwrap_or((-1, -1));
        let response = InitProducerIdResponse::default().with_producer_id(id.into()).with_producer_epoch(epoch);
        Ok(response.with_error_code(code_for(outcome, asked.version >= 4)))
    }

    /// Topics and subscriptions join Esker's transaction with their first records or offsets.
    async fn begin(&self, name: &str, id: i64, epoch: i16) -> Outcome {
        let mut note = self.transactor(name)?;
        let known = current(&mut note, id, epoch).await?;
        if known.open.is_some() {
            return Ok(());
        }
        let id = self.broker.begin(Some(known.timeout)).await.map_err(refusal)?.id;
        store(&mut note, Transactor { open: Some(Open { id, connected: self.opened }), is_own_bump: false, ..known })
            .await
    }

    pub async fn add_partitions(
        &mut self,
        request: AddPartitionsToTxnRequest,
        asked: &Asked,
    ) -> Result<AddPartitionsToTxnResponse> {
        check_items(request.v3_and_below_topics.iter().map(|topic| 1 + topic.partitions.len()).sum())?;
        let (id, epoch) = (request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
        let code = code_for(self.begin(&request.v3_and_below_transactional_id, id, epoch).await, asked.version >= 2);
        let partition = |index| {
            AddPartitionsToTxnPartitionResult::default().with_partition_index(index).with_partition_error_code(code)
        };
        let topics = request.v3_and_below_topics.into_iter().map(|topic| {
            let partitions = topic.partitions.into_iter().map(partition).collect();
            AddPartitionsToTxnTopicResult::default().with_name(topic.name).with_results_by_partition(partitions)
        });
        Ok(AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect()))
    }

    pub async fn add_offsets(
        &mut self,
        request: AddOffsetsToTxnRequest,
        asked: &Asked,
    ) -> Result<AddOffsetsToTxnResponse> {
        let begun = self.begin(&request.transactional_id, request.producer_id.0, request.producer_epoch).await;
        Ok(AddOffsetsToTxnResponse::default().with_error_code(code_for(begun, asked.version >= 2)))
    }

    /// `false` if the request may be a late one for an earlier transaction.
    async fn end(&self, request: &EndTxnRequest) -> Outcome<bool> {
        let mut note = self.transactor(&request.transactional_id)?;
        let known = current(&mut note, request.producer_id.0, request.producer_epoch).await?;
        let ended = match known.open {
            None if known.has_committed == request.committed || !request.committed => return Ok(true),
            None => return Err(Code::InvalidTxnState.into()),
            Some(open) if self.opened < open.connected => return Ok(false),
            Some(open) if request.committed => self.broker.commit(open.id).await,
            Some(open) => self.broker.abort(open.id).await,
        };
        ended.map_err(refusal)?;
        store(&mut note, Transactor { open: None, has_committed: request.committed, ..known }).await.map(|()| true)
    }

    /// The request does not say which transaction it ends. But a client that gave up on one has connected again since.
    pub async fn end_transaction(&mut self, request: EndTxnRequest, asked: &Asked) -> Result<EndTxnResponse> {
        match self.end(&request).await {
            Ok(false) => Err(Error::invalid("the transaction was begun on a later connection")),
            ended => Ok(EndTxnResponse::default().with_error_code(code_for(ended, asked.version >= 2))),
        }
    }
}
