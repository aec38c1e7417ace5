use async_stream::try_stream;
use bytes::Bytes;
use esker_types::{Error, ErrorCode, Result, limits, units};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder};

use crate::Client;
use crate::decode::Tail;
use crate::transport::{Effect, server_of};
use crate::wire::{SqlRequest, SqlResult, media};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SqlFormat {
    /// One [`SqlResult`].
    Json,
    /// One object per row.
    Ndjson,
    Csv,
    Arrow,
}

impl Client {
    /// The answer's bytes as they arrive. The stream ends without an error only if it is complete; drop it to
    /// cancel the query.
    pub fn sql(&self, query: impl Into<SqlRequest>, format: SqlFormat) -> BoxStream<'static, Result<Bytes>> {
        let (client, body): (_, SqlRequest) = (self.clone(), query.into());
        let media_type = match format {
            SqlFormat::Json => media::JSON,
            SqlFormat::Ndjson => media::NDJSON,
            SqlFormat::Csv => media::CSV,
            SqlFormat::Arrow => media::ARROW,
        };
        Box::pin(try_stream! {
            let build = |request: RequestBuilder| request.header(ACCEPT, media_type).json(&body);
            let mut response = client.retry(Effect::None, || client.send(Method::POST, "/v1/sql", &build)).await?;
            // The end is held back, so that a failure's cause is never taken for a row.
            let mut tail = Tail::default();
            let lost = |error| Error { code: ErrorCode::Unavailable, ..client.lost(&error) };
            loop {
                let received = client.unless_hung(server_of(&response), response.chunk()).await;
                let received = received.map_err(|hung| Error::unavailable(hung.message))?;
                let chunk = received.map_err(|error| tail.failure().unwrap_or_else(|| lost(error)))?;
                let Some(chunk) = chunk else { break };
                for passed in tail.push(chunk) {
                    yield passed;
                }
            }
            for last in tail.into_chunks() {
                yield last;
            }
        })
    }

    /// The whole result in memory, up to [`limits::TABLE_RESULT_BYTES`].
    pub async fn sql_rows(&self, query: impl Into<SqlRequest>) -> Result<SqlResult> {
        let (mut stream, mut body) = (self.sql(query, SqlFormat::Json), Vec::new());
        while let Some(chunk) = stream.try_next().await? {
            body.extend_from_slice(&chunk);
            if body.len() > limits::TABLE_RESULT_BYTES {
                let limit = units::format_size(limits::TABLE_RESULT_BYTES as u64);
                return Err(Error::too_large(format!(
                    "the result is over {limit}; add a LIMIT, or ask for CSV or JSON"
                )));
            }
        }
        serde_json::from_slice(&body).map_err(|error| self.unintelligible(error))
    }
}
