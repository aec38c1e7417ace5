//! A consumer without a connection: it joins by receiving, and leaves by saying so or by silence.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use esker_broker::Subscription;
use esker_client::wire::ReceiveRequest;
use esker_client::wire::media::{ARROW, JSON};
use esker_types::subscription::{ConsumerName, Delivered, Receive};
use esker_types::{ErrorCode, Result};
use futures::Stream;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use crate::encode::arrow::ArrowWriter;
use crate::encode::deliveries::{self, DeliverySchema};
use crate::encode::put_json;
use crate::encode::records::{Encoding, RecordWriter};
use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{Names, NoParams, Params, Subscribed, media};
use crate::routes::Shared;
use crate::routes::page::{PIECE_BYTES, PIECE_RECORDS, is_one_piece, respond_in_pieces};
use crate::server::{Server, stopping};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ReceiveParams {
    encoding: Option<Encoding>,
}

#[derive(ToSchema)]
#[schema(as = Deliveries)]
#[expect(dead_code, reason = "describes for OpenAPI what `as_json` writes")]
struct DeliveriesSchema {
    records: Vec<DeliverySchema>,
    /// The name under which the records are in flight, if the request gave none.
    consumer: Option<String>,
}

/// Receive records
///
/// They are in flight until they are acknowledged or time out. A client that hangs up while it waits takes none.
#[utoipa::path(post, path = "/{name}/receive", tag = "subscriptions", params(ReceiveParams),
    request_body = Option<ReceiveRequest>,
    responses(
        (status = 200, description = "Records, or none if the wait is over", content(
            (DeliveriesSchema = "application/json"),
            ("application/vnd.apache.arrow.stream"),
        )),
        (status = 404, description = "No such subscription"),
        (status = 406, description = "No type in Accept is on offer"),
        (status = 409, description = "Another consumer has the exclusive subscription, or a WebSocket has this name"),
    ))]
pub(super) async fn receive(
    Shared(server): Shared,
    Subscribed(subscription): Subscribed,
    Params(params): Params<ReceiveParams>,
    headers: HeaderMap,
    Document(request): Document<ReceiveRequest>,
) -> Answer {
    let (media_type, ()) = media::negotiate(&headers, &[(JSON, ()), (ARROW, ())])?;
    let bounds = request.bounds();
    bounds.check()?;
    let (parts, chosen_name) = match request.consumer {
        Some(name) => (take(&server, &subscription, &name.parse()?, bounds).await?, None),
        None => take_unnamed(&server, &subscription, bounds).await?,
    };
    Ok(match media_type {
        ARROW => ([(CONTENT_TYPE, ARROW)], Body::from_stream(as_arrow(parts))).into_response(),
        _ => as_json(parts, params.encoding.unwrap_or_default(), chosen_name),
    })
}

async fn take(server: &Server, from: &Subscription, name: &ConsumerName, bounds: Receive) -> Result<Vec<Delivered>> {
    match server.shutdown.run_until_cancelled(from.receive(name, bounds)).await {
        Some(outcome) => outcome,
        // One that does not wait would take an empty answer for an empty queue.
        None if bounds.wait.is_zero() => Err(stopping()),
        None => Ok(Vec::new()),
    }
}

/// Also gives the name that it chose, if that holds records.
async fn take_unnamed(
    server: &Server,
    from: &Subscription,
    bounds: Receive,
) -> Result<(Vec<Delivered>, Option<ConsumerName>)> {
    let name = ConsumerName::random();
    let mut stranger = Stranger { server, visit: Some((from.clone(), name.clone())) };
    let parts = take(server, from, &name, bounds).await.map_err(|mut error| {
        if error.code == ErrorCode::ConsumerConflict {
            error.message.push_str("; a receive that gives no consumer name is a new consumer each time");
        }
        error
    })?;
    // Failing that, it falls silent.
    let _ = server.unless_stopping(from.retire(&name)).await;
    stranger.visit = None;
    let name = Some(name).filter(|_| !parts.is_empty());
    Ok((parts, name))
}

/// Leaves when dropped. A consumer without a name never comes back, and would hold its share of the keys, or an
/// exclusive subscription, until its timeout.
struct Stranger<'a> {
    server: &'a Server,
    visit: Option<(Subscription, ConsumerName)>,
}

impl Drop for Stranger<'_> {
    fn drop(&mut self) {
        if let (Some((subscription, name)), Ok(runtime)) = (self.visit.take(), tokio::runtime::Handle::try_current()) {
            self.server.tasks.spawn_on(async move { subscription.leave(&name).await }, &runtime);
        }
    }
}

fn as_json(parts: Vec<Delivered>, encoding: Encoding, chosen_name: Option<ConsumerName>) -> Response {
    let mut rest = Vec::new();
    if let Some(name) = chosen_name {
        rest.extend_from_slice(b",\"consumer\":");
        put_json(&mut rest, name.as_str());
    }
    let (is_small, mut writer) = (is_one_piece(parts.iter().map(|part| &part.batch)), RecordWriter::new(encoding));
    let pieces = deliveries::pieces(parts, PIECE_RECORDS, PIECE_BYTES);
    respond_in_pieces(pieces, move |piece, out| deliveries::list(&mut writer, &piece, out), &rest, is_small)
}

fn as_arrow(parts: Vec<Delivered>) -> impl Stream<Item = Result<Bytes>> {
    async_stream::try_stream! {
        let mut writer = ArrowWriter::new(&deliveries::schema())?;
        for piece in deliveries::pieces(parts, PIECE_RECORDS, PIECE_BYTES) {
            for chunk in writer.write(&deliveries::columns(&piece)?)? {
                yield chunk;
            }
        }
        for chunk in writer.finish()? {
            yield chunk;
        }
    }
}

#[derive(Deserialize)]
pub(super) struct ConsumerPath {
    consumer: String,
}

/// Remove a consumer
///
/// What it holds is delivered again at once. Harmless if it is not there.
#[utoipa::path(delete, path = "/{name}/consumers/{consumer}", tag = "subscriptions", responses(
    (status = 204, description = "It has left"),
    (status = 404, description = "No such subscription"),
))]
pub(super) async fn leave(
    Subscribed(subscription): Subscribed,
    Names(path): Names<ConsumerPath>,
    _: NoParams,
) -> Answer<StatusCode> {
    subscription.leave(&path.consumer.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}
