//! Trades a request's token or certificate for a broker that acts as its subject. The broker decides everything else.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{Method, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use esker_broker::{Broker, Entrant};
use esker_tls::Certified;
use esker_types::{Error, Result};

use crate::failure::Failure;
use crate::request::single_header;

const PUBLIC: [&str; 4] = ["/", "/healthz", "/readyz", "/openapi.json"];
/// Pulsar's WebSocket API takes the token itself as a parameter.
const PULSAR_SOCKETS: &str = "/ws/v2/";

/// The other end of a request's connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub entrant: Arc<Entrant>,
    pub certificate: Option<Arc<Certified>>,
}

/// Handlers find the caller's broker among the request's extensions.
pub(crate) async fn authenticate(State(broker): State<Broker>, mut request: Request, next: Next) -> Response {
    let peer = request.extensions_mut().remove::<Peer>();
    if broker.is_guarded() {
        if is_public(request.uri().path()) {
            return next.run(request).await;
        }
        match as_caller(&broker, &mut request, peer.as_ref().and_then(|peer| peer.certificate.as_deref())).await {
            Ok(caller) => drop(request.extensions_mut().insert(caller)),
            Err(error) => return Failure::from(error).into_response(),
        }
    }
    peer.into_iter().for_each(|peer| peer.entrant.stay());
    next.run(request).await
}

fn is_public(path: &str) -> bool {
    PUBLIC.contains(&path) || path.strip_prefix("/console/").is_some_and(|file| !file.contains('/'))
}

async fn as_caller(broker: &Broker, request: &mut Request, certificate: Option<&Certified>) -> Result<Broker> {
    if request.method() == Method::GET
        && let Some(ticket) = take_parameter(request.uri_mut(), "ticket=")?
    {
        return broker.redeem(&ticket);
    }
    if request.uri().path().starts_with(PULSAR_SOCKETS)
        && let Some(token) = take_parameter(request.uri_mut(), "token=")?
    {
        return broker.authenticate(Some(&token), None).await;
    }
    let header = single_header(request.headers(), "authorization")?.and_then(|header| header.split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    broker.authenticate(token, certificate).await
}

fn take_parameter(uri: &mut Uri, start: &str) -> Result<Option<String>> {
    let pairs = uri.query().unwrap_or_default().split('&');
    let (taken, others): (Vec<_>, Vec<_>) = pairs.partition(|pair| pair.starts_with(start));
    let Some(value) = taken.first().map(|pair| pair[start.len()..].to_owned()) else { return Ok(None) };
    *uri =
        format!("{}?{}", uri.path(), others.join("&")).parse().map_err(|_| Error::invalid("the URL is malformed"))?;
    Ok(Some(value))
}
