//! Queries. A client that leaves drops the handler or the body, and with it the query.

use axum::http::HeaderMap;
use bytes::Bytes;
use esker_broker::query::QueryResult;
use esker_client::wire::media::{ARROW, CSV, JSON, NDJSON};
use esker_client::wire::{SqlRequest, SqlResult};
use esker_types::Result;
use futures::{Stream, StreamExt, TryStreamExt};

use super::Shared;
use crate::encode::arrow::ArrowWriter;
use crate::encode::rows::{RowFormat, RowWriter};
use crate::encode::stream;
use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{NoParams, media};

/// Run a query
///
/// Read-only SQL over hot and cold records together. The result is streamed: if the query fails after its
/// first rows, the error is the last line and the body breaks off.
#[utoipa::path(post, path = "/v1/sql", tag = "sql", request_body = SqlRequest, responses(
    (status = 200, description = "The result", content(
        (SqlResult = "application/json"),
        (String = "text/csv"),
        (String = "application/x-ndjson"),
        ("application/vnd.apache.arrow.stream"),
    )),
    (status = 404, description = "No such topic"),
    (status = 406, description = "No type in Accept is on offer"),
    (status = 413, description = "Past the limit on time or memory"),
))]
pub(super) async fn query(
    Shared(server): Shared,
    _: NoParams,
    headers: HeaderMap,
    Document(SqlRequest { query, timeout }): Document<SqlRequest>,
) -> Answer {
    let offers =
        [(JSON, Some(RowFormat::Json)), (CSV, Some(RowFormat::Csv)), (NDJSON, Some(RowFormat::Ndjson)), (ARROW, None)];
    let (media_type, format) = media::negotiate(&headers, &offers)?;
    let timeout = timeout.map(|timeout| timeout.0);
    let result = server
        .unless_stopping(async { started(server.sql.query(&query, timeout, server.broker.tables()).await?).await });
    let result = result.await?;
    Ok(match format {
        Some(format) => stream::respond(server, media_type, rows(result, format)),
        None => stream::respond(server, media_type, columns(result)),
    })
}

/// Waits for the first row, so that a query that fails before it gets a proper status.
async fn started(QueryResult { schema, batches }: QueryResult) -> Result<QueryResult> {
    let mut rest = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).fuse();
    let first = rest.try_next().await?;
    Ok(QueryResult { schema, batches: futures::stream::iter(first.map(Ok)).chain(rest).boxed() })
}

fn rows(mut result: QueryResult, format: RowFormat) -> impl Stream<Item = Result<Vec<Bytes>>> {
    async_stream::try_stream! {
        let (mut writer, head) = RowWriter::begin(format, &result.schema);
        yield vec![head.into()];
        while let Some(mut batch) = result.batches.try_next().await? {
            while batch.num_rows() > 0 {
                let piece = writer.piece(&mut batch)?;
                yield vec![piece.into()];
            }
        }
        yield vec![writer.end().into()];
    }
}

fn columns(mut result: QueryResult) -> impl Stream<Item = Result<Vec<Bytes>>> {
    async_stream::try_stream! {
        let mut writer = ArrowWriter::new(&result.schema)?;
        while let Some(batch) = result.batches.try_next().await? {
            yield writer.write(&batch)?;
        }
        yield writer.finish()?;
    }
}
