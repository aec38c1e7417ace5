//! A link's HTTP: the other cluster's addresses, its authority and the token.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use esker_types::link::Link;
use esker_types::{Error, Result, quoted};
use futures::stream;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue};
use reqwest::{Body, Certificate, Url};

use super::wire::{MANIFEST_BYTES, Packed, Receipt, Shipment};
use crate::access::{causes_of, is_loopback};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Line {
    http: reqwest::Client,
    urls: Vec<String>,
    current: AtomicUsize,
}

impl Line {
    /// Contacts nobody.
    pub(super) fn of(link: &Link) -> Result<Self> {
        let urls = link.urls.iter().map(|text| checked_url(text, link.is_insecure)).collect::<Result<Vec<_>>>()?;
        if urls.is_empty() {
            return Err(Error::invalid("a link needs the other cluster's url"));
        }
        let mut headers = reqwest::header::HeaderMap::new();
        if let Some(token) = &link.token {
            let value = HeaderValue::try_from(format!("Bearer {token}"));
            let mut value =
                value.map_err(|_| Error::invalid("the token holds a line break or another control character"))?;
            value.set_sensitive(true);
            headers.insert(reqwest::header::AUTHORIZATION, value);
        }
        let mut http = reqwest::Client::builder()
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ANSWER_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if urls.iter().all(is_loopback) {
            http = http.no_proxy();
        }
        let not_pem = || Error::invalid("ca_certificate must be one or more certificates in PEM form");
        if let Some(pem) = &link.ca_certificate {
            let authorities = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
            http = http.tls_certs_only(authorities.ok_or_else(not_pem)?);
        } else if urls.iter().all(|url| url.scheme() == "http") {
            http = http.tls_certs_only([]);
        }
        let http =
            http.build().map_err(|error| Error::invalid(format!("the link cannot be used: {}", causes_of(&error))))?;
        let urls = urls.iter().map(|url| format!("{}/v1/replication", url.as_str().trim_end_matches('/'))).collect();
        Ok(Self { http, urls, current: AtomicUsize::new(0) })
    }

    pub(super) async fn post(&self, packed: Shipment, weight: usize) -> Result<Receipt> {
        let at = self.current.load(Ordering::Relaxed);
        let answer = self.post_to(&format!("{}?weight={weight}", self.urls[at]), packed).await;
        answer.inspect_err(|_| self.current.store((at + 1) % self.urls.len(), Ordering::Relaxed))
    }

    async fn post_to(&self, url: &str, packed: Shipment) -> Result<Receipt> {
        let failed = |error: reqwest::Error| Error::unavailable(causes_of(&error));
        let request = self.http.post(url).header(CONTENT_TYPE, "application/octet-stream");
        let request = request.header(CONTENT_LENGTH, packed.byte_len());
        let request = request.body(Body::wrap_stream(stream::iter(packed.0.into_iter().map(Ok::<_, Infallible>))));
        let (mut answer, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = answer.chunk().await.map_err(failed)?.filter(|_| body.len() <= MANIFEST_BYTES) {
            body.extend_from_slice(&chunk);
        }
        if answer.status().is_success() {
            return Ok(Packed::of(body.into())?.unpack()?.0);
        }
        let refusal: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let cause = refusal["error"]["message"].as_str().unwrap_or("is it an Esker server?");
        Err(Error::unavailable(format!("{url} answered {}: {cause:.300}", answer.status())))
    }
}

fn checked_url(text: &str, is_insecure: bool) -> Result<Url> {
    let is_bare = |url: &Url| url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
    match Url::parse(text).ok().filter(is_bare) {
        Some(url) if url.scheme() == "https" || (url.scheme() == "http" && (is_insecure || is_loopback(&url))) => {
            Ok(url)
        }
        Some(url) if url.scheme() == "http" => Err(Error::invalid(format!(
            "{} would carry records and the token unencrypted: use https://, or set insecure",
            quoted(text)
        ))),
        _ => Err(Error::invalid("a link's url looks like https://esker.example.com:8443, without a user or a query")),
    }
}
