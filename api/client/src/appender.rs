use esker_types::{Appended, Batch, Producer, Result, TopicName};

use crate::transport::leaves_doubt;
use crate::{AppendOptions, Client};

/// Appends whole batches one after another, and numbers their records so that a retry stores none twice.
pub struct Appender {
    client: Client,
    topic: TopicName,
    next: Producer,
    in_doubt: u64,
}

impl Client {
    /// A sequence of one producer name must always stand for the same record: the server drops those it has seen.
    pub fn appender(&self, topic: &TopicName, first: Producer) -> Appender {
        Appender { client: self.clone(), topic: topic.clone(), next: first, in_doubt: 0 }
    }
}

impl Appender {
    /// While [`Appender::in_doubt`] is not zero, the only safe batch is the one that failed.
    pub async fn append(&mut self, batch: &Batch) -> Result<Appended> {
        let options = AppendOptions { producer: Some(self.next.clone()), idempotency_key: None };
        let earlier_doubt = std::mem::replace(&mut self.in_doubt, batch.len() as u64);
        let answer = self.client.append(&self.topic, batch, &options).await;
        match &answer {
            Ok(_) => self.next.sequence += std::mem::take(&mut self.in_doubt),
            Err(error) if leaves_doubt(error) => {}
            Err(_) => self.in_doubt = earlier_doubt,
        }
        answer
    }

    /// The sequence of the next record. All before it are stored.
    pub fn next_sequence(&self) -> u64 {
        self.next.sequence
    }

    /// How many more may be stored, because their append got no answer or was cancelled.
    pub fn in_doubt(&self) -> u64 {
        self.in_doubt
    }
}
