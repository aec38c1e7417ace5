//! Keeps other sites' pages from using a visitor's browser against this server.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use esker_tls::Tls;
use esker_types::{Error, Result};
use tokio::net::TcpListener;
use url::Url;

use crate::failure::{Failure, quoted};
use crate::request::single_header;

const METHODS: HeaderValue = HeaderValue::from_static("GET, HEAD, POST, PUT, PATCH, DELETE");

/// A site, such as `https://app.example.com`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(Url);

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_bare = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
        let url = text.trim().parse().ok().filter(is_bare).filter(|_| !text.contains('*'));
        url.map(Self).ok_or_else(|| Error::invalid("write it as https://HOST or http://HOST:PORT, with no path or *"))
    }
}

pub struct Origins {
    allowed: Vec<Origin>,
    /// A site can point its own name at 127.0.0.1, and then its pages seem to come from this server. Only the
    /// Host header shows that. Under TLS the certificate's names do the same job.
    checks_host: bool,
}

impl Origins {
    pub fn new(allowed: Vec<Origin>, listener: &TcpListener, tls: &Tls) -> std::io::Result<Self> {
        Ok(Self { allowed, checks_host: listener.local_addr()?.ip().to_canonical().is_loopback() && !tls.is_on() })
    }

    /// Gives the page's origin if that is another than the server's, and allowed.
    pub fn admit(&self, headers: &HeaderMap) -> Result<Option<HeaderValue>> {
        let host = single_header(headers, "host")?;
        if let Some(host) = host.filter(|host| self.checks_host && !self.is_own(host)) {
            return Err(Error::forbidden(format!(
                "this server listens on loopback, and does not answer to the name {}; if a proxy passes that name \
                 on, give its URL to --allow-origin",
                quoted(host)
            )));
        }
        let Some(origin) = single_header(headers, "origin")? else {
            // An image or a script is fetched without an Origin.
            let is_foreign = matches!(single_header(headers, "sec-fetch-site")?, Some("cross-site" | "same-site"));
            return match is_foreign && single_header(headers, "sec-fetch-dest")? != Some("document") {
                true => Err(Error::forbidden("another site's page may not embed this server's answers")),
                false => Ok(None),
            };
        };
        if origin.split_once("://").zip(host).is_some_and(|((_, from), host)| from.eq_ignore_ascii_case(host)) {
            return Ok(None);
        }
        match origin.parse().is_ok_and(|origin| self.allowed.contains(&origin)) {
            true => Ok(headers.get(header::ORIGIN).cloned()),
            false => Err(Error::forbidden(format!(
                "a page from {} may not use this server; name its origin with --allow-origin",
                quoted(origin)
            ))),
        }
    }

    fn is_own(&self, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().to_ascii_lowercase();
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name.trim_end_matches('.').rsplit('.').next() == Some("localhost")
            || self.allowed.iter().any(|Origin(url)| url.host_str() == Some(&name))
    }
}

pub(crate) async fn guard(State(origins): State<Arc<Origins>>, request: Request, next: Next) -> Response {
    let asked = request.headers();
    let origin = match origins.admit(asked) {
        Ok(Some(origin)) => origin,
        Ok(None) => return next.run(request).await,
        Err(error) => return Failure::from(error).into_response(),
    };
    let is_preflight = request.method() == Method::OPTIONS && asked.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
    let mut response = if is_preflight { preflight(asked) } else { next.run(request).await };
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    headers.append(header::VARY, HeaderValue::from_static("origin"));
    response
}

fn preflight(asked: &HeaderMap) -> Response {
    let mut headers = HeaderMap::new();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, METHODS);
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    if let Some(names) = asked.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    (StatusCode::NO_CONTENT, headers).into_response()
}
