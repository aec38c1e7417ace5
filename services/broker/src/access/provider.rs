//! The keys of an OpenID Connect provider, fetched when a token needs them.

use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, Result, limits};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use parking_lot::Mutex;
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::tokens::PublicKey;

/// A key that the provider has withdrawn is still taken for this long.
const FRESH_FOR: Duration = Duration::from_secs(300);
/// Tokens with made-up key ids must not become a flood of requests to the provider.
const FETCH_EVERY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(3);

/// Each with its id.
type KeySet = Vec<(Option<String>, Arc<PublicKey>)>;

pub struct Provider {
    issuer: String,
    audience: String,
    http: reqwest::Client,
    /// With when it was fetched.
    known: Mutex<Option<(KeySet, Instant)>>,
    /// When the last attempt ended. Held during one.
    attempted: tokio::sync::Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Configuration {
    issuer: String,
    jwks_uri: String,
}

#[derive(Deserialize)]
struct Published {
    /// A key of a kind that is not supported must not spoil the others.
    keys: Vec<serde_json::Value>,
}

/// With the errors beneath it, which say what happened.
pub(crate) fn causes_of(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn secure_url(text: &str) -> Result<Url> {
    let is_secure = |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    let url =
        Url::parse(text).ok().filter(|url| is_secure(url) && url.username().is_empty() && url.password().is_none());
    url.ok_or_else(|| Error::invalid("a provider's URL begins with https://, or http:// on loopback, and has no user"))
}

impl Provider {
    /// Sends no request yet.
    pub fn new(issuer: &str, audience: &str) -> Result<Self> {
        let http = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let http = if is_loopback(&secure_url(issuer)?) { http.no_proxy() } else { http };
        let http = http.build().map_err(|error| Error::internal(error.to_string()))?;
        let (known, attempted) = Default::default();
        Ok(Self { issuer: issuer.to_owned(), audience: audience.to_owned(), http, known, attempted })
    }

    /// Those that may have signed the token. While the provider is away, the last that it gave stand.
    pub(super) async fn keys_for(&self, header: &Header) -> Result<Vec<Arc<PublicKey>>> {
        let look_up = || {
            let known = self.known.lock();
            let (keys, fetched_at) = known.as_ref()?;
            let named = keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
            Some((named.map(|(_, key)| key.clone()).collect::<Vec<_>>(), fetched_at.elapsed() < FRESH_FOR))
        };
        let attempt = match look_up().filter(|(keys, _)| !keys.is_empty()) {
            Some((keys, true)) => return Ok(keys),
            // One request waits for fresh ones, and the others go on.
            Some((_, false)) => self.attempted.try_lock().ok(),
            None => Some(self.attempted.lock().await),
        };
        if let Some(mut attempted) = attempt.filter(|ended| ended.is_none_or(|at| at.elapsed() > FETCH_EVERY)) {
            *attempted = Some(Instant::now());
            match self.fetch().await {
                Ok(keys) => *self.known.lock() = Some((keys, Instant::now())),
                Err(error) => tracing::warn!(issuer = self.issuer, %error, "the provider's keys cannot be fetched"),
            }
            *attempted = Some(Instant::now());
        }
        let never_heard = || Error::unavailable("the token cannot be checked: its provider's keys cannot be fetched");
        look_up().map(|(keys, _)| keys).ok_or_else(never_heard)
    }

    async fn fetch(&self) -> Result<KeySet> {
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let Configuration { issuer, jwks_uri } = self.get(&url).await?;
        if issuer != self.issuer {
            return Err(Error::invalid(format!("it calls itself {}", esker_types::quoted(&issuer))));
        }
        let usable = |json| {
            let jwk: Jwk = serde_json::from_value(json).ok()?;
            let signs = jwk.common.public_key_use.as_ref().is_none_or(|used| *used == PublicKeyUse::Signature);
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| signs && key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk.common.key_id, Arc::new(PublicKey::of(key, Some(&self.issuer), Some(&self.audience)))))
        };
        Ok(self.get::<Published>(&jwks_uri).await?.keys.into_iter().filter_map(usable).collect())
    }

    async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T> {
        let failed = |error: reqwest::Error| Error::unavailable(causes_of(&error));
        let answer = self.http.get(secure_url(url)?).send().await.and_then(reqwest::Response::error_for_status);
        let (mut answer, mut body) = (answer.map_err(failed)?, Vec::new());
        while let Some(chunk) = answer.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > limits::DOCUMENT_BYTES {
                return Err(Error::too_large(format!("{url} has over 1 MiB")));
            }
        }
        serde_json::from_slice(&body)
            .map_err(|error| Error::invalid(format!("{url} answered {}: {error}", answer.status())))
    }
}
