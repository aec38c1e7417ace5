use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use esker_types::transaction::TransactionId;
use esker_types::{Appended, Batch, Detail, Error, ErrorCode, Result, TopicName, limits};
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
    /// The first commit fixes it, as `None` if there is none by then.
    last: OnceLock<Option<LastAppend>>,
}

/// Records that go in the commit's request.
struct LastAppend {
    topic: TopicName,
    body: Bytes,
    options: AppendOptions,
    tries: AtomicUsize,
}

impl Client {
    /// `timeout` is a minute unless it is given.
    pub async fn begin(&self, timeout: Option<Duration>) -> Result<Transaction> {
        let body = BeginRequest { timeout: timeout.map(DurationField) };
        self.open(&self.call(Effect::None, Method::POST, "/v1/transactions", |request| request.json(&body)).await?)
    }

    fn open(&self, begun: &TransactionDescription) -> Result<Transaction> {
        let id = begun.id.parse().map_err(|error| self.unintelligible(error))?;
        Ok(Transaction(Arc::new(Open {
            client: self.clone(),
            id,
            appends: 0.into(),
            unfinished: 0.into(),
            last: OnceLock::new(),
        })))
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
        let (options, within) = (self.next_options()?, [("transaction", self.0.id.to_string())]);
        let request = self.0.client.append_with(topic, body, &options, |request| request.query(&within));
        self.step(request).await.map(Appended::from)
    }

    /// Keeps a body from [`encode_arrow`] for the commit to send, which saves a request. If the topic refuses it, the
    /// commit fails with that error and leaves the transaction open. There can be only one.
    pub fn append_at_commit(&self, topic: &TopicName, body: Bytes) -> Result<()> {
        let last = LastAppend { topic: topic.clone(), body, options: self.next_options()?, tries: 0.into() };
        self.0.last.set(Some(last)).map_err(|_| {
            self.0.unfinished.fetch_add(1, Ordering::SeqCst);
            Error::invalid("the transaction's commit has begun, or has records to send already")
        })
    }

    fn next_options(&self) -> Result<AppendOptions> {
        let key = self.0.appends.fetch_add(1, Ordering::Relaxed).to_string().parse()?;
        Ok(AppendOptions { producer: None, idempotency_key: Some(key) })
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
        if let Some(last) = self.0.last.get_or_init(|| None)
            && let Some(answer) = self.send_last(last, &body).await?
        {
            return Ok(answer);
        }
        let path = format!("/v1/transactions/{}/commit", self.0.id);
        self.0.client.call(Effect::Idempotent, Method::POST, &path, |request| request.json(&body)).await
    }

    /// `None` if an earlier try has committed.
    async fn send_last(&self, last: &LastAppend, commit: &CommitRequest) -> Result<Option<CommitAnswer>> {
        let timeout = |next: &BeginRequest| next.timeout.unwrap_or(DurationField(limits::TRANSACTION_TIMEOUT));
        let (within, next) = (self.0.id.to_string(), commit.next.as_ref().map(timeout));
        let sending = self.0.client.append_with(&last.topic, last.body.clone(), &last.options, |request| {
            last.tries.fetch_add(1, Ordering::SeqCst);
            request.query(&[("transaction", within.as_str()), ("commit", "true")]).query(&[("next", next)])
        });
        let is_committed = |error: &Error| {
            error.code == ErrorCode::TransactionEnded
                && error.details.get("state") == Some(&Detail::Text("committed".into()))
        };
        match sending.await {
            Ok(answer) => Ok(answer.commit.map(|commit| *commit)),
            Err(error) if is_committed(&error) && last.tries.load(Ordering::SeqCst) > 1 => Ok(None),
            Err(error) => Err(error),
        }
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
