use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use esker_types::{Appended, Batch, Error, IdempotencyKey, Producer, ProducerName, Result, TopicName, envelope};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, RequestBuilder};

use crate::Client;
use crate::transport::Effect;
use crate::wire::{AppendAnswer, IDEMPOTENCY_KEY_HEADER, NextSequence, media};

/// With either of these, an append that got no answer is sent again. Without, it fails as `outcome_unknown`.
#[derive(Clone, Debug, Default)]
pub struct AppendOptions {
    pub producer: Option<Producer>,
    pub idempotency_key: Option<IdempotencyKey>,
}

impl Client {
    /// Returns once every record is durable. If a record's `expected_version` is not its key's, it stores none and
    /// fails with `version_conflict`.
    pub async fn append(&self, topic: &TopicName, batch: &Batch, options: &AppendOptions) -> Result<Appended> {
        self.append_encoded(topic, encode_arrow(batch)?, options).await
    }

    /// As [`Client::append`], for a body from [`encode_arrow`].
    pub async fn append_encoded(&self, topic: &TopicName, body: Bytes, options: &AppendOptions) -> Result<Appended> {
        self.append_with(topic, body, options, |request| request).await.map(Appended::from)
    }

    /// `build` adds to each try's request.
    pub(crate) async fn append_with(
        &self,
        topic: &TopicName,
        body: Bytes,
        AppendOptions { producer, idempotency_key }: &AppendOptions,
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<AppendAnswer> {
        let effect =
            if producer.is_some() || idempotency_key.is_some() { Effect::Idempotent } else { Effect::OncePerRequest };
        let path = format!("/v1/topics/{topic}/records");
        self.call(effect, Method::POST, &path, |mut request| {
            if let Some(Producer { name, sequence }) = producer {
                request = request.query(&[("producer", name.as_str()), ("sequence", &sequence.to_string())]);
            }
            if let Some(key) = idempotency_key {
                request = request.header(IDEMPOTENCY_KEY_HEADER, key.as_str());
            }
            build(request).header(CONTENT_TYPE, media::ARROW).body(body.clone())
        })
        .await
    }

    /// The sequence that the producer's next new record must have, which is how many it has stored.
    pub async fn next_sequence(&self, topic: &TopicName, producer: &ProducerName) -> Result<u64> {
        let path = format!("/v1/topics/{topic}/producers/{}", utf8_percent_encode(producer.as_str(), NON_ALPHANUMERIC));
        let answer: NextSequence = self.call(Effect::None, Method::GET, &path, |request| request).await?;
        Ok(answer.next_sequence)
    }
}

/// The records as an Arrow stream, with only the columns that they use.
pub fn encode_arrow(batch: &Batch) -> Result<Bytes> {
    const OPTIONAL: [&str; 4] = [envelope::KEY, envelope::EVENT_TIME, envelope::HEADERS, envelope::DELIVER_AT];
    let mut used = [false; 4];
    for record in batch.iter().map(|stored| stored.record) {
        used[0] |= record.key.is_some();
        used[1] |= record.event_time.is_some();
        used[2] |= !record.headers.is_empty();
        used[3] |= record.deliver_at.is_some();
    }
    let failed = |error: ArrowError| Error::internal(format!("cannot encode the records: {error}"));
    let all = envelope::full_schema();
    let names = OPTIONAL.into_iter().zip(used).filter_map(|(name, used)| used.then_some(name));
    let indices: Result<Vec<_>, _> = names.chain([envelope::VALUE]).map(|name| all.index_of(name)).collect();
    let mut fields = indices.and_then(|indices| all.project(&indices)).map_err(failed)?.fields().to_vec();
    if batch.is_conditional() {
        fields.push(Arc::new(Field::new(envelope::EXPECTED_VERSION, DataType::Int64, true)));
    }
    let schema = Arc::new(Schema::new(fields));
    let columns = envelope::to_arrow(batch, &schema)?;
    let body = Vec::with_capacity(batch.byte_len() + 32 * batch.len() + 4096);
    let mut writer = StreamWriter::try_new(body, &schema).map_err(failed)?;
    writer.write(&columns).map_err(failed)?;
    writer.into_inner().map(Bytes::from).map_err(failed)
}
