//! Posts records to a URL, signed as the Standard Webhooks specification has it.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use esker_broker::Budget;
use esker_jobs::{Pace, Setup, Sink};
use esker_types::function::Lane;
use esker_types::{Batch, Error, Result, limits};
use reqwest::header::CONTENT_TYPE;
use reqwest::redirect::Policy;
use serde::Deserialize;
use url::Url;

use crate::net::{self, CONNECT_TIME, Dialer};
use crate::{Reach, settings};

const ANSWER_TIME: Duration = Duration::from_secs(30);
const SHORTEST_KEY: usize = 16;
const MOST_RECORDS: usize = 10_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    max_records: Option<usize>,
    ca_certificate: Option<String>,
}

pub(crate) struct Webhook {
    client: reqwest::Client,
    url: Url,
    key: hmac::Key,
    settings: Settings,
}

fn key_of(secret: Option<&str>) -> Result<hmac::Key> {
    let secret = secret.unwrap_or_default();
    let bytes =
        secret.strip_prefix("whsec_").map_or_else(|| Ok(secret.into()), |encoded| BASE64_STANDARD.decode(encoded));
    let bytes = bytes.ok().filter(|bytes| bytes.len() >= SHORTEST_KEY).ok_or_else(|| {
        Error::invalid(format!(
            "secrets: give a signing_key of {SHORTEST_KEY} bytes or more, as text or as whsec_BASE64"
        ))
    })?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

fn address(setup: Setup<'_>) -> Result<(Url, String, u16)> {
    let (url, host) = settings::url(&setup.work.url, &["http", "https"], "https://HOST/PATH")?;
    let port = url.port_or_known_default().unwrap_or_default();
    Ok((url, host, port))
}

impl Webhook {
    pub fn open(reach: &Reach, setup: Setup<'_>) -> Result<Self> {
        let (settings, (url, host, port)) = (settings::read::<Settings>(setup, &["signing_key"])?, address(setup)?);
        reach.check_host(&host, port)?;
        if settings.max_records.is_some_and(|most| !(1..=MOST_RECORDS).contains(&most)) {
            return Err(Error::invalid(format!("settings: max_records must be from 1 to {MOST_RECORDS}")));
        }
        // A redirect or a proxy would lead to a host that has not been allowed.
        let client = reqwest::Client::builder().redirect(Policy::none()).no_proxy();
        let client = match url.scheme() {
            "https" => client.tls_backend_preconfigured(net::tls(settings.ca_certificate.as_deref())?),
            _ => client.tls_certs_only([]),
        };
        let client = client.connect_timeout(CONNECT_TIME).timeout(ANSWER_TIME).build();
        let client = client.map_err(|error| Error::internal(net::causes(&error)))?;
        Ok(Self { client, url, key: key_of(settings::secret(setup, "signing_key"))?, settings })
    }

    /// It only connects: a request might be taken for an event.
    pub async fn check(&self, reach: &Reach, setup: Setup<'_>) -> Result<()> {
        let (url, host, port) = address(setup)?;
        let tls = (url.scheme() == "https").then(|| net::tls(self.settings.ca_certificate.as_deref())).transpose()?;
        Dialer { reach: reach.clone(), tls: tls.map(Into::into) }.connect(&host, port).await.map(drop)
    }
}

#[async_trait]
impl Sink for Webhook {
    fn pace(&self) -> Pace {
        Pace {
            most: Budget { records: self.settings.max_records.unwrap_or(100), bytes: limits::MIB },
            linger: Duration::ZERO,
        }
    }

    async fn write(&mut self, lane: &Lane, records: &Batch) -> Result<()> {
        let mut body = format!(r#"{{"topic":"{}","records":["#, lane.topic).into_bytes();
        esker_http::put_records(records, &mut body);
        body.extend(b"]}");
        let first = records.iter().next().map_or(0, |first| first.offset.0);
        let id = format!("{}-{first}-{}", lane.id, records.end_offset());
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut signature = hmac::Context::with_key(&self.key);
        signature.update(format!("{id}.{time}.").as_bytes());
        signature.update(&body);
        let request = self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/json");
        let request = request.header("webhook-id", id).header("webhook-timestamp", time);
        let request = request.header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature.sign())));
        let answer =
            request.body(body).send().await.map_err(|error| Error::unavailable(net::causes(&error.without_url())))?;
        let message = format!("the webhook answers {}", answer.status());
        match answer.status().as_u16() {
            200..300 => Ok(()),
            400 | 409 | 413 | 422 => Err(Error::invalid(message)),
            _ => Err(Error::unavailable(message)),
        }
    }
}
