//! The hosts and buckets that the operator lets connectors use.

use std::str::FromStr;

use esker_jobs::Setup;
use esker_types::{Error, Result, quoted};
use url::Url;

/// Stands for the connector's own tenant.
const TENANT: &str = "{tenant}";

/// `HOST` or `*.DOMAIN`, with a port or for any.
#[derive(Clone, Debug)]
pub struct AllowedHost {
    name: String,
    port: Option<u16>,
}

/// The beginning of URLs, up to a `/`.
#[derive(Clone, Debug)]
pub struct AllowedBucket(String);

/// Allows nothing by default.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    pub hosts: Vec<AllowedHost>,
    pub buckets: Vec<AllowedBucket>,
}

fn bare(host: &str) -> String {
    host.trim_matches(['[', ']']).to_ascii_lowercase()
}

impl FromStr for AllowedHost {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = || Error::invalid("write HOST, HOST:PORT, [IPV6]:PORT or *.DOMAIN, without a scheme");
        let (name, port) = match text.trim().rsplit_once(':').filter(|_| !text.trim().ends_with(']')) {
            Some((name, port)) => (name, Some(port.parse().map_err(|_| wrong())?)),
            None => (text.trim(), None),
        };
        url::Host::parse(name.strip_prefix("*.").unwrap_or(name))
            .ok()
            .filter(|host| !host.to_string().contains('*'))
            .ok_or_else(wrong)?;
        Ok(Self { name: bare(name), port })
    }
}

/// With its dots resolved, and a closing `/`.
fn folder(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "s3" | "gs" | "file")
            && !text.contains(['?', '#', '@', '\\'])
            && !["%2f", "%5c"].iter().any(|slash| text.to_ascii_lowercase().contains(slash))
    };
    let url = Url::parse(&format!("{}/", text.trim().trim_end_matches('/'))).ok().filter(is_plain);
    url.ok_or_else(|| Error::invalid("write a bucket as s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or file:///PATH"))
}

impl FromStr for AllowedBucket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        folder(&text.replace(TENANT, "tenant")).map(|_| Self(text.to_owned()))
    }
}

impl Reach {
    pub(crate) fn check_host(&self, host: &str, port: u16) -> Result<()> {
        let name = bare(host);
        let allows = |allowed: &AllowedHost| {
            let is_named = allowed.name.strip_prefix('*').map_or(allowed.name == name, |domain| name.ends_with(domain));
            is_named && allowed.port.is_none_or(|allowed| allowed == port)
        };
        if self.hosts.iter().any(allows) {
            return Ok(());
        }
        let address = quoted(&format!("{host}:{port}"));
        Err(Error::forbidden(format!("connectors may not reach {address}: the server needs it in --allow-host")))
    }

    pub(crate) fn bucket(&self, setup: Setup<'_>) -> Result<Url> {
        let url = folder(&setup.work.url)?;
        let own =
            self.buckets.iter().filter_map(|it| folder(&it.0.replace(TENANT, setup.name.namespace.tenant())).ok());
        match own.into_iter().any(|allowed| url.as_str().starts_with(allowed.as_str())) {
            true => Ok(url),
            false => {
                Err(Error::forbidden(format!("connectors may not use {url}: the server needs it in --allow-bucket")))
            }
        }
    }
}
