//! Reads a request's body within its limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use esker_client::wire::media::JSON;
use esker_types::{Error, ErrorCode, limits};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::{Share, media, single_header};
use crate::decode::json;
use crate::failure::{Answer, Failure, over_limit, quoted};
use crate::server::Server;

/// What a body of unknown length reserves at first. Its share then doubles as it grows.
const FIRST_SHARE: usize = 256 * limits::KIB;

/// `what` names the body in the error for one over `limit`.
pub(crate) async fn read(
    headers: &HeaderMap,
    body: Body,
    what: &str,
    limit: usize,
    share: &mut Share,
) -> Answer<Bytes> {
    if let Some(encoding) = single_header(headers, "content-encoding")?
        && !encoding.eq_ignore_ascii_case("identity")
    {
        let message = format!("the Content-Encoding {} is not supported: send the body as it is", quoted(encoding));
        return Err(Error::new(ErrorCode::UnsupportedMediaType, message).into());
    }
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > limit {
        return Err(over_limit(what, limit).into());
    }
    share.grow_to(declared).await?;

    let mut received = Vec::with_capacity(declared);
    let mut chunks = body.into_data_stream();
    let mut deadline = Instant::now() + limits::BODY_PAUSE;
    while let Some(chunk) = timeout_at(deadline, chunks.next()).await.map_err(|_| stalled())? {
        let chunk = chunk.map_err(|_| Error::invalid("the request's body broke off before its end"))?;
        let needed = received.len() + chunk.len();
        if needed > limit {
            return Err(over_limit(what, limit).into());
        }
        if needed > share.bytes() {
            let asked = Instant::now();
            let doubled = needed.max(2 * share.bytes()).max(FIRST_SHARE).min(limit);
            if !share.try_grow_to(doubled) {
                // What it has read is not counted while it waits, so with more than a little it waits only once.
                share.grow_to(if received.len() > FIRST_SHARE { limit } else { doubled }).await?;
            }
            received.reserve_exact(share.bytes() - received.len());
            deadline += asked.elapsed();
        }
        received.extend_from_slice(&chunk);
        // Each byte buys a little time, but no more than one pause can be saved up.
        let bought = Duration::from_secs_f64(chunk.len() as f64 / limits::BODY_MIN_RATE as f64);
        deadline = (deadline + bought).min(Instant::now() + limits::BODY_PAUSE);
    }
    Ok(received.into())
}

fn stalled() -> Failure {
    let message = format!(
        "the request's body paused for {} s or came slower than {} KiB/s; nothing was stored",
        limits::BODY_PAUSE.as_secs(),
        limits::BODY_MIN_RATE / limits::KIB
    );
    Failure::with_status(StatusCode::REQUEST_TIMEOUT, Error::unavailable(message))
}

/// The text of a JSON object. An empty body counts as `{}`.
pub(crate) async fn json_text(headers: &HeaderMap, body: Body, limit: usize, share: &mut Share) -> Answer<Bytes> {
    // These routes take nothing but JSON, so the type that `curl -d` sends unasked leaves no doubt.
    match media::content_type(headers)?.as_deref() {
        None | Some(JSON | "application/merge-patch+json" | "application/x-www-form-urlencoded") => {}
        other => return Err(media::unsupported(other, "use application/json").into()),
    }
    let bytes = read(headers, body, "the request", limit, share).await?;
    Ok(if bytes.is_empty() { Bytes::from_static(b"{}") } else { bytes })
}

/// A body that is a small JSON object.
pub(crate) struct Document<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Arc<Server>> for Document<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, server: &Arc<Server>) -> Answer<Self> {
        let ((parts, body), mut share) = (request.into_parts(), Share::with_allowance(&server.broker));
        Ok(Self(json::document(&json_text(&parts.headers, body, limits::DOCUMENT_BYTES, &mut share).await?)?))
    }
}
