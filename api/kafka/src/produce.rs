//! Produce requests. An idempotent producer is one of Esker's, named after its id and epoch.

use std::collections::HashMap;

use bytes::Bytes;
use esker_broker::{Append, Broker, PendingAppend, Reservation};
use esker_socket::patiently;
use esker_types::transaction::TransactionId;
use esker_types::{Appended, Error, ErrorCode, Producer, ProducerName, Result, TopicName, limits};
use futures::FutureExt;
use futures::future::{join_all, ready};
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};

use crate::connection::{Answer, Asked, Connection, malformed};
use crate::refusal::{Code, Outcome, Refusal, code_of, message_of, text};
use crate::wire::produce::{Part, Request};
use crate::wire::records::{self, Incoming, Sender};

/// The latest sequence of each producer on each partition, to tell which lap the next is in.
#[derive(Default)]
pub(crate) struct Sequences(HashMap<(TopicName, ProducerName), u64>);

fn refusal(error: Error) -> Refusal {
    match error.code {
        // The topic has been created anew, so the client starts its sequences again.
        ErrorCode::SequenceGap if error.details.get("expected_sequence") == Some(&0u64.into()) => {
            Refusal::new(Code::UnknownProducerId, error.message)
        }
        _ => Refusal::from(error).with(Code::InvalidRequest, Code::InvalidRecord),
    }
}

fn read_all(parts: &[Part]) -> Vec<Outcome<Incoming>> {
    let mut room = limits::KAFKA_PRODUCE_BYTES;
    let refused = |error: Error| match error.code {
        ErrorCode::DataDamaged => Refusal::new(Code::CorruptMessage, error.message),
        _ => refusal(error),
    };
    parts.iter().map(|part| records::read(&part.records, &mut room).map_err(refused)).collect()
}

async fn submit(broker: &Broker, append: Outcome<(TopicName, Append)>) -> Outcome<PendingAppend> {
    let (holder, append) = append?;
    patiently(|| broker.submit(&holder, append.clone())).await.map_err(refusal)
}

async fn durable(pending: Outcome<PendingAppend>) -> Outcome<Appended> {
    pending?.await.map_err(refusal)
}

fn response(places: Vec<(String, i32)>, outcomes: &[Outcome<Appended>]) -> ProduceResponse {
    let mut topics = Vec::<TopicProduceResponse>::new();
    for ((topic, index), outcome) in places.into_iter().zip(outcomes) {
        let offset =
            outcome.as_ref().ok().and_then(|appended| appended.first_offset).map_or(-1, |offset| offset.0 as i64);
        let partition = PartitionProduceResponse::default().with_index(index).with_base_offset(offset);
        let partition = partition.with_error_code(code_of(outcome)).with_error_message(message_of(outcome));
        match topics.last_mut().filter(|last| last.name.as_str() == topic) {
            Some(last) => last.partition_responses.push(partition),
            None => topics.push(
                TopicProduceResponse::default().with_name(text(topic).into()).with_partition_responses(vec![partition]),
            ),
        }
    }
    ProduceResponse::default().with_responses(topics)
}

impl Connection<'_> {
    /// Returns once the records have their places, so that the next request cannot overtake them.
    pub async fn produce(&mut self, asked: Asked, body: Bytes, memory: Option<Reservation>) -> Result<Answer> {
        let request = Request::read(&body).filter(|_| asked.version >= 3);
        let Request { transactional_id, acks, parts } =
            request.ok_or_else(|| malformed("it is no produce of Kafka 0.11 or later"))?;
        let places: Vec<_> = parts.iter().map(|part| (part.topic.clone(), part.partition)).collect();
        let (batches, memory) = self.read_batches(parts, body.len(), memory).await?;
        let (mut appends, mut transaction) = (Vec::new(), None);
        for ((topic, partition), incoming) in places.iter().zip(batches) {
            let append = async {
                if !(-1..=1).contains(&acks) {
                    return Err(Code::InvalidRequiredAcks.into());
                }
                let (holder, Incoming { batch, sender, is_transactional }) =
                    (self.holder(topic, *partition).await?, incoming?);
                let transaction = match is_transactional {
                    true => Some(self.transaction_of(transactional_id.as_deref(), sender, &mut transaction).await?),
                    false => None,
                };
                let producer = match sender {
                    Some(sender) => Some(self.producer(&holder, sender, transaction.is_some()).await.map_err(refusal)?),
                    None => None,
                };
                Ok((holder, Append { batch, producer, transaction, ..Append::default() }))
            };
            appends.push(append.await);
        }
        let submits: Vec<_> = appends.into_iter().map(|append| submit(&self.broker, append)).collect();
        let durable: Vec<_> = join_all(submits).await.into_iter().map(durable).collect();
        let in_transaction = transactional_id.is_some();
        let answer = async move {
            let outcomes = join_all(durable).await;
            drop(memory);
            let mut refusals = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
            // A closed connection is the only news that acks=0 gets. And a transaction knows no gaps in sequences,
            // so its client has to send everything again, in order.
            match refusals.find(|refusal| acks == 0 || (in_transaction && refusal.code.is_retriable())) {
                Some(refusal) => Err(Error::unavailable(refusal.message.clone())),
                None if acks == 0 => Ok(Vec::new()),
                None => asked.answer(&response(places, &outcomes)),
            }
        };
        Ok(if in_transaction { ready(Ok(answer.await?)).boxed() } else { answer.boxed() })
    }

    async fn read_batches(
        &self,
        parts: Vec<Part>,
        bytes: usize,
        memory: Option<Reservation>,
    ) -> Result<(Vec<Outcome<Incoming>>, Reservation)> {
        if !parts.iter().any(|part| records::is_compressed(&part.records)) {
            let memory = if let Some(memory) = memory { memory } else { self.broker.reserve(bytes).await? };
            return Ok((read_all(&parts), memory));
        }
        let _turn = self.inflating.acquire().await;
        let batches = tokio::task::spawn_blocking(move || read_all(&parts)).await;
        let batches = batches.map_err(|error| Error::internal(error.to_string()))?;
        drop(memory);
        let memory = self.broker.reserve(batches.iter().flatten().map(|it| it.batch.byte_len()).sum()).await?;
        Ok((batches, memory))
    }

    /// `known` saves the request's other partitions the question.
    async fn transaction_of(
        &self,
        name: Option<&str>,
        sender: Option<Sender>,
        known: &mut Option<((i64, i16), TransactionId)>,
    ) -> Outcome<TransactionId> {
        let (name, Sender { id, epoch, .. }) = name.zip(sender).ok_or(Code::InvalidTxnState)?;
        if let Some((_, transaction)) = known.filter(|(producer, _)| *producer == (id, epoch)) {
            return Ok(transaction);
        }
        Ok(known.insert(((id, epoch), self.open_transaction(name, id, epoch).await?)).1)
    }

    async fn producer(&mut self, holder: &TopicName, sender: Sender, in_transaction: bool) -> Result<Producer> {
        let name: ProducerName = format!("kafka-{}-{}", sender.id, sender.epoch).parse()?;
        let sequence = u32::try_from(sender.sequence).map_err(|_| Error::invalid("the sequence is negative"))?;
        if in_transaction {
            return Ok(Producer { name, sequence: sequence.into() });
        }
        let key = (holder.clone(), name.clone());
        let known = match self.sequences.0.get(&key) {
            Some(known) => *known,
            None => self.broker.next_sequence(holder, &name).await?,
        };
        if self.sequences.0.len() > limits::KAFKA_ITEMS {
            self.sequences.0.clear();
        }
        let sequence = records::unwrapped(sequence, known);
        self.sequences.0.insert(key, sequence);
        Ok(Producer { name, sequence })
    }
}
