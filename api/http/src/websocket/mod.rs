//! A topic's WebSocket. One half takes frames in, the other sends answers and records out, and a bounded
//! queue of answers between them makes a client that does not read stop being read.

mod frames;
mod inbound;
mod outbound;

use axum::extract::State;
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::http::{HeaderMap, StatusCode};
use esker_types::{Error, limits};
use futures::StreamExt;
use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use utoipa::{IntoParams, ToSchema};

use self::inbound::Inbound;
use self::outbound::Reader;
use crate::encode::records::{Encoding, RecordWriter};
use crate::failure::{Answer, Failure, quoted};
use crate::request::{Params, Topic, TopicPath, position, single_header};
use crate::routes::Shared;

const DEFAULT_CREDIT: u64 = 1000;

/// Each direction's buffer. Small, so that many idle connections cost little.
const BUFFER_BYTES: usize = 16 * limits::KIB;

/// How records are sent: in `json` text frames, or in binary frames that each hold an `arrow` stream.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FrameFormat {
    #[default]
    Json,
    Arrow,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct SocketParams {
    /// Also read, from `earliest`, `latest`, an offset, an RFC 3339 time, or an earlier `next`.
    from: Option<String>,
    /// The `incarnation` that came with the offset in `from`, so that a restore since then is noticed.
    incarnation: Option<u64>,
    /// How many records may be sent before the first `credit` frame. Default 1000.
    credit: Option<u64>,
    encoding: Option<Encoding>,
    format: Option<FrameFormat>,
}

/// Append and read over a WebSocket
///
/// Text frames are JSON with a `type`: `append` is answered in order by `appended` or `error`, and `credit`
/// allows more `records`. A binary frame is an Arrow stream to append.
#[utoipa::path(get, path = "/v1/topics/{tenant}/{namespace}/{topic}/ws", tag = "records",
    params(TopicPath, SocketParams),
    responses(
        (status = 101, description = "The WebSocket is open"),
        (status = 403, description = "The request comes from another site's page"),
        (status = 404, description = "`from` was given and there is no such topic"),
        (status = 416, description = "The offset has expired, is past the end, or was undone by a restore"),
    ))]
pub(crate) async fn websocket(
    State(server): Shared,
    Topic(topic): Topic,
    Params(params): Params<SocketParams>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Answer {
    let upgrade = upgrade.map_err(|cause| Error::invalid(format!("this route needs a WebSocket client: {cause}")))?;
    check_origin(&headers)?;
    let (granted, reader) = match position("from", params.from.as_deref())? {
        Some(from) => {
            let cursor = server.unless_stopping(server.broker.resume(&topic, from, None, params.incarnation)).await?;
            let (granted, credit) = watch::channel(params.credit.unwrap_or(DEFAULT_CREDIT));
            let writer = RecordWriter::new(params.encoding.unwrap_or_default());
            (Some(granted), Some(Reader { cursor, credit, sent: 0, writer, format: params.format.unwrap_or_default() }))
        }
        None if params.credit.is_some() || params.encoding.is_some() || params.format.is_some() => {
            return Err(Error::invalid("credit, encoding and format apply to reading: add from").into());
        }
        None if params.incarnation.is_some() => {
            return Err(Error::invalid("incarnation applies to reading: add from").into());
        }
        None => (None, None),
    };

    let tracked = server.tasks.token();
    let upgrade = upgrade
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(BUFFER_BYTES)
        .max_frame_size(limits::WEBSOCKET_MESSAGE_BYTES)
        .max_message_size(limits::WEBSOCKET_MESSAGE_BYTES);
    Ok(upgrade.on_upgrade(async move |socket| {
        let _held = (tracked, server.metrics.websocket());
        let (sink, frames) = socket.split();
        let (replies, queue) = mpsc::channel(limits::WEBSOCKET_IN_FLIGHT);
        let inbound = Inbound { server: &server, topic, granted };
        let halves = futures::future::join(inbound.run(frames, replies), outbound::run(sink, queue, reader));
        server.deadline.run_until_cancelled(halves).await;
    }))
}

/// Browsers let any page open a WebSocket to any host, so the server has to turn other sites away itself.
fn check_origin(headers: &HeaderMap) -> Answer<()> {
    let Some(origin) = single_header(headers, "origin")? else { return Ok(()) };
    let authority = origin.split_once("://").map(|(_, authority)| authority);
    if authority.zip(single_header(headers, "host")?).is_some_and(|(from, host)| from.eq_ignore_ascii_case(host)) {
        return Ok(());
    }
    let message = format!("a page from {} may not open a WebSocket on this server", quoted(origin));
    Err(Failure::with_status(StatusCode::FORBIDDEN, Error::invalid(message)))
}
