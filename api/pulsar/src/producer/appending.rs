//! Stores a producer's entries, as many in one append as have arrived, and answers each in its turn.

use std::sync::Arc;

use esker_broker::{Append, Broker, Reservation};
use esker_types::transaction::TransactionId;
use esker_types::writer::{WriterProgress, WriterStep};
use esker_types::{BatchBuilder, Error, ErrorCode, Offset, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;

use super::marks::Mark;
use super::opening::{Opened, Seat};
use crate::connection::Link;
use crate::entry::{Incoming, weight_of};
use crate::names;
use crate::wire::{self, Frame, MessageId, Publish, PublishFailed, Receipt, ServerError};

pub(crate) struct Sent {
    command: Publish,
    entry: Result<Incoming>,
    pub(super) weight: usize,
    _memory: Option<Reservation>,
}

impl Sent {
    /// Waits for memory before it decompresses anything.
    pub async fn admit(broker: &Broker, command: Publish, frame: &Frame) -> Self {
        let admitted = async {
            let payload = frame.payload()?;
            let weight = weight_of(&payload)?;
            let memory = broker.reserve(weight).await?;
            Ok((Incoming::open(payload).await?, weight, memory))
        };
        match admitted.await {
            Ok((entry, weight, memory)) => Self { command, entry: Ok(entry), weight, _memory: Some(memory) },
            Err(error) => Self { command, entry: Err(error), weight: 0, _memory: None },
        }
    }

    fn transaction(&self) -> Option<TransactionId> {
        self.entry.as_ref().ok()?.metadata.transaction.map(TransactionId)
    }

    pub(super) fn is_unfinished(&self) -> bool {
        self.entry.as_ref().is_ok_and(Incoming::is_unfinished)
    }
}

enum Verdict {
    /// With the place of its first record in the append.
    Stored(u64),
    Duplicate,
    Refused(Error),
}

/// Whether sending the same again would change nothing.
fn is_final(error: &Error) -> bool {
    use ErrorCode::{DataDamaged, Forbidden, InvalidRequest, SchemaViolation, TooLarge};
    matches!(error.code, InvalidRequest | TooLarge | SchemaViolation | DataDamaged | Forbidden)
        || matches!(error.code, ErrorCode::TransactionEnded | ErrorCode::TransactionConflict)
        || error.details.contains_key("transaction")
}

pub(super) struct Appender {
    pub link: Link,
    pub seat: Seat,
    pub state: Opened,
    /// The frames that answer each append. After an error the client has to reconnect, and send the rest again.
    pub answers: FuturesOrdered<BoxFuture<'static, Result<Vec<u8>>>>,
}

impl Appender {
    pub async fn submit(&mut self, group: Vec<Sent>) -> Result<()> {
        let group: Vec<_> = group.into_iter().map(Arc::new).collect();
        for some in group.chunk_by(|one, next| one.transaction() == next.transaction()) {
            self.submit_in_one_transaction(some).await?;
        }
        Ok(())
    }

    /// Or in none.
    async fn submit_in_one_transaction(&mut self, group: &[Arc<Sent>]) -> Result<()> {
        match self.submit_together(group).await {
            Err(error) if is_final(&error) => {}
            outcome => return outcome,
        }
        // Only the entries that the topic refuses are to fail.
        for sent in group.chunks(1) {
            match self.submit_together(sent).await {
                Err(error) if is_final(&error) => {
                    let frames = self.answerer(sent, vec![Verdict::Refused(error)])(None);
                    self.answers.push_back(std::future::ready(Ok(frames)).boxed());
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn submit_together(&mut self, group: &[Arc<Sent>]) -> Result<()> {
        let (mut marks, mut verdicts) = (self.state.marks.clone(), Vec::with_capacity(group.len()));
        let mut records = BatchBuilder::with_capacity(
            group.iter().filter_map(|sent| sent.entry.as_ref().ok()).map(Incoming::stored_size).sum(),
        );
        for (place, sent) in group.iter().enumerate() {
            let entry = match &sent.entry {
                Ok(entry) => entry,
                Err(error) if is_final(error) => {
                    verdicts.push(Verdict::Refused(error.clone()));
                    continue;
                }
                Err(error) => return Err(error.clone()),
            };
            let highest = sent.command.highest_sequence_id.filter(|id| *id > 0).or(entry.last_sequence_id);
            let sequence_id = sent.command.sequence_id.max(highest.unwrap_or(0));
            let (mark, is_batch) = (
                Mark { sequence_id, publish_millis: entry.metadata.publish_time },
                entry.metadata.batch_size.is_some(),
            );
            if marks.is_duplicate(mark, is_batch) {
                verdicts.push(Verdict::Duplicate);
                continue;
            }
            if !entry.is_unfinished() {
                marks.pass(mark, is_batch);
            }
            verdicts.push(Verdict::Stored(records.len() as u64));
            let next = group.get(place + 1).and_then(|next| next.entry.as_ref().ok());
            entry.push(
                self.seat.writer.name.as_str(),
                next.is_some_and(|next| entry.is_continued_by(next)),
                &mut records,
            )?;
        }
        let answer = self.answerer(group, verdicts);
        if records.is_empty() {
            self.answers.push_back(std::future::ready(Ok(answer(None))).boxed());
            return Ok(());
        }
        let step = WriterStep {
            name: self.seat.writer.name.clone(),
            is_anonymous: self.seat.writer.is_anonymous,
            epoch: self.state.epoch,
            progress: WriterProgress { appends: self.state.appends + 1, note: marks.note() },
        };
        let transaction = group.first().and_then(|sent| sent.transaction());
        let append = Append { batch: records.finish(), step: Some(step), transaction, ..Append::default() };
        let pending = self.link.broker.submit(&self.seat.topic, append).await?;
        (self.state.appends, self.state.marks) = (self.state.appends + 1, marks);
        // A task, so that the memory is free once the append is durable, however slowly the client reads.
        let group = group.to_vec();
        let durable = tokio::spawn(pending.inspect(move |_| drop(group)));
        self.answers.push_back(Box::pin(async move {
            let appended = durable.await.map_err(|error| Error::outcome_unknown(error.to_string()))??;
            Ok(answer(appended.first_offset))
        }));
        Ok(())
    }

    /// What makes the answers, given the append's first offset. In a transaction there is none yet.
    fn answerer(&self, group: &[Arc<Sent>], verdicts: Vec<Verdict>) -> impl FnOnce(Option<Offset>) -> Vec<u8> + use<> {
        let commands: Vec<_> = group.iter().map(|sent| sent.command.clone()).collect();
        let (partition, is_cpp) = (names::partition_of(&self.seat.topic), self.link.is_cpp);
        move |first| {
            let mut frames = Vec::new();
            for (Publish { producer, sequence_id, highest_sequence_id }, verdict) in commands.into_iter().zip(verdicts)
            {
                let id = match verdict {
                    Verdict::Stored(place) => match first {
                        Some(first) => MessageId::of_entry(first.plus(place), partition),
                        None => MessageId { entry: -1, partition, ..MessageId::default() },
                    },
                    Verdict::Duplicate => MessageId::none(),
                    Verdict::Refused(Error { code, message, .. }) => {
                        // On any other error the C++ client reconnects and sends the message again, without end.
                        let is_checksum = is_cpp || code == ErrorCode::DataDamaged;
                        let error = if is_checksum { ServerError::Checksum } else { ServerError::NotAllowed } as i32;
                        wire::encode(&PublishFailed { producer, sequence_id, error, message }, &mut frames);
                        continue;
                    }
                };
                wire::encode(&Receipt { producer, sequence_id, id: Some(id), highest_sequence_id }, &mut frames);
            }
            frames
        }
    }
}
