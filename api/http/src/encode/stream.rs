//! A streamed answer that cannot be mistaken for a whole one when it fails.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use esker_client::wire::{ErrorBody, media};
use esker_types::{Error, ErrorCode, Result};
use futures::{Stream, TryStreamExt};

use super::arrow::CONTINUATION;
use super::put_json;
use crate::failure::shortened;
use crate::server::Server;

/// Breaking off a body discards what is still queued, so the cause gets this long to leave first.
const FLUSH_TIME: Duration = Duration::from_millis(100);

/// Each item of `parts` is sent whole, so a failure never lands inside a record or an Arrow message.
pub(crate) fn respond(
    server: Arc<Server>,
    media_type: &'static str,
    parts: impl Stream<Item = Result<Vec<Bytes>>> + Send + 'static,
) -> Response {
    let body = async_stream::stream! {
        let mut line_is_open = false;
        let error = {
            let mut parts = pin!(parts);
            loop {
                match server.unless_stopping(parts.try_next()).await {
                    Ok(Some(chunks)) => {
                        for chunk in chunks.into_iter().filter(|chunk| !chunk.is_empty()) {
                            line_is_open = !chunk.ends_with(b"\n");
                            yield Ok(chunk);
                        }
                        tokio::task::coop::consume_budget().await;
                    }
                    Ok(None) => return,
                    Err(error) => break error,
                }
            }
        };
        if matches!(error.code, ErrorCode::Internal | ErrorCode::DataDamaged) {
            tracing::error!(code = error.code.name(), %error, "a streamed answer failed");
        }
        yield Ok(last_words(media_type, line_is_open, error.clone()));
        tokio::time::sleep(FLUSH_TIME).await;
        yield Err(error);
    };
    let content_type = if media_type == media::CSV { "text/csv; charset=utf-8" } else { media_type };
    let headers = [(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "no-store")];
    // The last header stops nginx from holding records back.
    (headers, [("x-accel-buffering", "no")], Body::from_stream(body)).into_response()
}

/// The counterpart of [`esker_client::wire::stream_failure`].
fn last_words(media_type: &str, line_is_open: bool, mut error: Error) -> Bytes {
    error.message = shortened(&error.message, 2000);
    let mut line = Vec::new();
    put_json(&mut line, &ErrorBody::from(error));
    let parts: &[&[u8]] = match media_type {
        media::EVENTS => &[b"event: error\ndata: ", &line, b"\n\n"],
        // Many readers take a stream that merely stops for a whole one. This message makes them fail.
        media::ARROW => &[&CONTINUATION, &(line.len() as u32 + 2).to_le_bytes(), b"\n", &line, b"\n"],
        _ if line_is_open => &[b"\n", &line, b"\n"],
        _ => &[&line, b"\n"],
    };
    parts.concat().into()
}
