use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use esker_types::transaction::TransactionId;
use esker_types::{Appended, Batch, Error, ErrorCode, Result, TopicName};
use reqwest::Method;

use crate::transport::Effect;
use crate::wire::{BeginRequest, CommitAnswer, CommitRequest, CommittedRecords, DurationField, TransactionDescription};
use crate::{AckId, AppendOptions, Client, Consumer, encode_arrow};

/// Appends and acknowledgements that take effect together. Clones are the same transaction.
///
/// Each request is retried safely. One that fails all the same, or is cancelled, makes [`Transaction::commit`] abort.
/// A transaction that is only dropped times out.
#[derive(Clone)]
pub struct Transaction(Arc<Open>);

struct Open {
    client: Client,
    id: TransactionId,
    appends: AtomicU64,
    /// Requests that have begun, and have not succeeded.
    unfinished: AtomicUsize,
}

impl Client {
    /// `timeout` is a minute unless it is given.
    pub async fn begin(&self, timeout: Option<Duration>) -> Result<Transaction> {
        let body = BeginRequest { timeout: timeout.map(DurationField) };
        self.open(&self.call(Effect::None, Method::POST, "/v1/transactions", |request| request.json(&body)).await?)
    }

    fn open(&self, begun: &TransactionDescription) -> Result<Transaction> {
        let id = begun.id.parse().map_err(|error| self.unintelligible(error))?;
        Ok(Transaction(Arc::new(Open { client: self.clone(), id, appends: 0.into(), unfinished: 0.into() })))
    }
}

impl Transaction {
    pub fn id(&self) -> TransactionId {
        self.0.id
    }

    /// The records get their offsets at the commit, and their key versions now.
    pub async fn append(&self, topic: &TopicName, batch: &Batch) -> Result<Appended> {
        self.step(async { self.append_encoded(topic, encode_arrow(batch)?).await }).await
    }

    /// As [`Self::append`], for a body from [`encode_arrow`].
    pub async fn append_encoded(&self, topic: &TopicName, body: Bytes) -> Result<Appended> {
        let key = self.0.appends.fetch_add(1, Ordering::Relaxed).to_string().parse()?;
        let options = AppendOptions { producer: None, idempotency_key: Some(key) };
        self.step(self.0.client.append_in(Some(self.0.id), topic, body, &options)).await
    }

    /// Fails with `transaction_conflict` if another has acknowledged any of the records: abort, and receive again.
    pub fn ack<'a, R: IntoIterator<Item: AsRef<AckId>>>(
        &'a self,
        consumer: &'a Consumer,
        records: R,
    ) -> impl Future<Output = Result<()>> + use<'a, R> {
        self.step(consumer.ack_in(self.0.id, records))
    }

    /// Returns once all of it can be read, and gives where its records went. After `outcome_unknown`, call it again.
    pub async fn commit(&self) -> Result<Vec<CommittedRecords>> {
        Ok(self.commit_with(CommitRequest::default()).await?.committed.appended)
    }

    /// As [`Self::commit`] and then [`Client::begin`], in one request. The commit stands even if the second part is an
    /// error.
    pub async fn commit_and_begin(&self, timeout: Option<Duration>) -> Result<(Vec<CommittedRecords>, Result<Self>)> {
        let next = Some(BeginRequest { timeout: timeout.map(DurationField) });
        let CommitAnswer { committed, next } = self.commit_with(CommitRequest { next }).await?;
        let next = match next {
            Some(begun) => self.0.client.open(&begun),
            None => self.0.client.begin(timeout).await,
        };
        Ok((committed.appended, next))
    }

    async fn commit_with(&self, body: CommitRequest) -> Result<CommitAnswer> {
        if self.0.unfinished.load(Ordering::SeqCst) > 0 {
            self.abort().await?;
            let message = format!("transaction {} has been aborted, as a request in it did not succeed", self.0.id);
            return Err(Error::new(ErrorCode::TransactionEnded, message).with("state", "aborted".to_owned()));
        }
        let path = format!("/v1/transactions/{}/commit", self.0.id);
        self.0.client.call(Effect::Idempotent, Method::POST, &path, |request| request.json(&body)).await
    }

    pub async fn abort(&self) -> Result<()> {
        let path = format!("/v1/transactions/{}/abort", self.0.id);
        self.0.client.call::<TransactionDescription>(Effect::Idempotent, Method::POST, &path, |it| it).await.map(drop)
    }

    async fn step<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.unfinished.fetch_add(1, Ordering::SeqCst);
        request.await.inspect(|_| _ = self.0.unfinished.fetch_sub(1, Ordering::SeqCst))
    }
}
