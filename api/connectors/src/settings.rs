//! A connector's URL, settings and secrets, checked. No message here repeats a secret, or a URL that may hold one.

use std::time::Duration;

use esker_jobs::Setup;
use esker_types::units::parse_duration;
use esker_types::{Error, Result, quoted};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use url::Url;

/// `secrets` are the names that it may have.
pub(crate) fn read<T: DeserializeOwned>(setup: Setup<'_>, secrets: &[&str]) -> Result<T> {
    if let Some(unknown) = setup.work.secrets.keys().find(|name| !secrets.contains(&name.as_str())) {
        let known = if secrets.is_empty() { "none".to_owned() } else { secrets.join(", ") };
        return Err(Error::invalid(format!("secrets: {} is unknown; this connector takes {known}", quoted(unknown))));
    }
    let value: serde_json::Result<serde_json::Value> = serde_json::from_str(&setup.work.settings);
    value.and_then(serde_json::from_value).map_err(|error| Error::invalid(format!("settings: {error}")))
}

pub(crate) fn secret<'a>(setup: Setup<'a>, name: &str) -> Option<&'a str> {
    setup.work.secrets.get(name).map(String::as_str).filter(|secret| !secret.is_empty())
}

/// Gives it with its host. `form` is an example.
pub(crate) fn url(text: &str, schemes: &[&str], form: &str) -> Result<(Url, String)> {
    let url = Url::parse(text.trim()).ok().filter(|url| schemes.contains(&url.scheme()));
    let host = url.as_ref().and_then(Url::host_str).map(|host| host.trim_matches(['[', ']']).to_owned());
    match url.zip(host.filter(|host| !host.is_empty() && !host.contains(['%', ',']))) {
        Some((url, _)) if url.password().is_some() => {
            Err(Error::invalid("url is shown to others, so give the password in secrets"))
        }
        found => found.ok_or_else(|| Error::invalid(format!("url must be like {form}"))),
    }
}

pub(crate) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let span = parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    let is_within = (Duration::from_millis(100)..=Duration::from_secs(24 * 3600)).contains(&span);
    is_within.then_some(Some(span)).ok_or_else(|| D::Error::custom("an interval must be from 100ms to 1d"))
}
