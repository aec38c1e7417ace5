//! Reads that go on from the last record after a lost connection.

use async_stream::try_stream;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use esker_types::{Batch, Error, ErrorCode, Offset, Position, Result, TopicName};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder, Response};

use crate::Client;
use crate::decode::{ArrowDecoder, Decoder, LineDecoder, Piece, Tail};
use crate::transport::{ANSWER_TIMEOUT, Effect, QUIET_SUCCESS, server_of};
use crate::wire::{INCARNATION_HEADER, POSITION_HEADER};

/// By default, from the earliest record to the present end.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub from: Position,
    /// The first position that is left out.
    pub to: Option<Position>,
    pub limit: Option<u64>,
    /// Waits for new records instead of stopping at the present end.
    pub follow: bool,
    /// The cluster's incarnation when the offset in `from` was got. With it, the read fails if a restore since then
    /// has undone records before that offset.
    pub incarnation: Option<u64>,
    /// Only the records of this key.
    pub key: Option<Vec<u8>>,
    /// With `key`, on a topic with key versions: only its records from this version on.
    pub from_version: Option<u64>,
    /// Of the records that exist when the read starts, only each key's latest. Tombstones are left out, except from a
    /// position past the topic's start, and after the read has had to reconnect.
    pub compacted: bool,
    /// The most records per second.
    pub rate: Option<u32>,
}

impl ReadOptions {
    fn advance(&mut self, partition: Option<u32>, next: Offset) -> Result<()> {
        match (partition, &mut self.from) {
            (None, from) => *from = Position::Offset(next),
            (Some(partition), Position::Partitions(offsets)) => offsets.advance(partition, next),
            (Some(_), _) => return Err(Error::internal(format!("the answer has no {POSITION_HEADER} header"))),
        }
        Ok(())
    }
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            from: Position::Earliest,
            to: None,
            limit: None,
            follow: false,
            incarnation: None,
            key: None,
            from_version: None,
            compacted: false,
            rate: None,
        }
    }
}

impl Client {
    /// Each record once, in order. The stream ends without an error only if it is complete; drop it to cancel.
    pub fn read(&self, topic: &TopicName, options: ReadOptions) -> BoxStream<'static, Result<Batch>> {
        self.read_partitioned(topic, options).map_ok(|(_, batch)| batch).boxed()
    }

    /// As [`Client::read`], with each batch's partition if the topic is partitioned.
    pub fn read_partitioned(
        &self,
        topic: &TopicName,
        options: ReadOptions,
    ) -> BoxStream<'static, Result<(Option<u32>, Batch)>> {
        resuming::<ArrowDecoder>(self.clone(), topic.clone(), options)
    }

    /// As [`Client::read`], in the server's JSON form. Each item is whole lines, one record to a line.
    pub fn read_ndjson(&self, topic: &TopicName, options: ReadOptions) -> BoxStream<'static, Result<Bytes>> {
        resuming::<LineDecoder>(self.clone(), topic.clone(), options)
    }
}

fn resuming<D: Decoder>(
    client: Client,
    topic: TopicName,
    mut left: ReadOptions,
) -> BoxStream<'static, Result<D::Records>> {
    Box::pin(try_stream! {
        let id = client.describe(&topic).await?.id;
        let mut backoff = client.backoff();
        while left.limit != Some(0) {
            let mut stream = Attempt::<D>::start(&client, &topic, &mut left).await?;
            let opened = tokio::time::Instant::now();
            let error = loop {
                match stream.next(&client).await {
                    Ok(Some(Piece { records, count, next })) => {
                        next.into_iter().try_for_each(|(partition, next)| left.advance(partition, next))?;
                        left.limit = left.limit.map(|limit| limit.saturating_sub(count));
                        backoff = client.backoff();
                        yield records;
                    }
                    Ok(None) => return,
                    Err(error) => break error,
                }
            };
            if left.follow && opened.elapsed() > QUIET_SUCCESS {
                backoff = client.backoff();
            }
            if !error.code.retryable() || !client.pause(&mut backoff).await {
                Err(error)?;
            }
            if client.describe(&topic).await?.id != id {
                Err(Error::not_found(format!("topic {topic} was deleted and created again during the read")))?;
            }
        }
    })
}

/// One HTTP response of a read.
struct Attempt<D> {
    response: Response,
    follow: bool,
    decoder: D,
    chunk: Bytes,
    tail: Tail,
}

impl<D: Decoder> Attempt<D> {
    /// Pins `options.from` to what the server resolved it to, since `latest` moves.
    async fn start(client: &Client, topic: &TopicName, options: &mut ReadOptions) -> Result<Self> {
        let path = format!("/v1/topics/{topic}/records");
        let query = [
            ("from", Some(options.from.to_string())),
            ("to", options.to.as_ref().map(|to| to.to_string())),
            ("limit", options.limit.map(|limit| limit.to_string())),
            ("follow", options.follow.then(|| "true".to_owned())),
            ("incarnation", options.incarnation.map(|incarnation| incarnation.to_string())),
            ("key_base64", options.key.as_ref().map(|key| BASE64_STANDARD.encode(key))),
            ("from_version", options.from_version.map(|version| version.to_string())),
            ("compacted", options.compacted.then(|| "true".to_owned())),
            ("rate", options.rate.map(|rate| rate.to_string())),
        ];
        let build = |request: RequestBuilder| request.query(&query).header(ACCEPT, D::MEDIA_TYPE);
        let attempt = || async {
            let sent = tokio::time::timeout(ANSWER_TIMEOUT, client.send(Method::GET, &path, &build));
            sent.await.unwrap_or_else(|_| Err(silent(client)))
        };
        let response = client.retry(Effect::None, attempt).await?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        if let Some(resolved) = header(POSITION_HEADER).and_then(|text| text.parse().ok()) {
            options.from = resolved;
        }
        options.incarnation = header(INCARNATION_HEADER).and_then(|text| text.parse().ok()).or(options.incarnation);
        Ok(Self { response, follow: options.follow, decoder: D::default(), chunk: Bytes::new(), tail: Tail::default() })
    }

    async fn next(&mut self, client: &Client) -> Result<Option<Piece<D::Records>>> {
        loop {
            while !self.chunk.is_empty() {
                match self.decoder.decode(&mut self.chunk) {
                    Ok(None) => {}
                    Ok(piece) => return Ok(piece),
                    Err(error) => return Err(self.explain(client, error).await),
                }
            }
            match self.receive(client).await? {
                Some(chunk) => self.chunk = chunk,
                None if self.decoder.is_complete() => return Ok(None),
                None => {
                    let cut = || Error::unavailable(format!("the stream from {} was cut short", client.url()));
                    return Err(self.tail.failure().unwrap_or_else(cut));
                }
            }
        }
    }

    async fn receive(&mut self, client: &Client) -> Result<Option<Bytes>> {
        let chunk = client.unless_hung(server_of(&self.response), self.response.chunk());
        let received = match self.follow {
            true => chunk.await,
            false => tokio::time::timeout(ANSWER_TIMEOUT, chunk).await.map_err(|_| silent(client))?,
        };
        let received = received.map_err(|hung| Error::unavailable(hung.message))?;
        let lost = |error| Error { code: ErrorCode::Unavailable, ..client.lost(&error) };
        let chunk = received.map_err(|error| self.tail.failure().unwrap_or_else(|| lost(error)))?;
        self.tail.push(chunk.clone().unwrap_or_default());
        Ok(chunk)
    }

    /// Bytes that cannot be decoded are how a failing stream begins to give its cause.
    async fn explain(&mut self, client: &Client, undecodable: Error) -> Error {
        self.follow = false;
        let mut skipped = 0;
        while skipped <= crate::wire::STREAM_FAILURE_BYTES {
            match self.receive(client).await {
                Ok(Some(chunk)) => skipped += chunk.len(),
                Ok(None) => break,
                Err(cause) => return cause,
            }
        }
        self.tail.failure().unwrap_or_else(|| client.unintelligible(undecodable))
    }
}

fn silent(client: &Client) -> Error {
    Error::unavailable(format!("{} sent nothing for {} seconds", client.url(), ANSWER_TIMEOUT.as_secs()))
}
