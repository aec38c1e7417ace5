//! The parts of a request, checked. Whatever is wrong with one becomes the standard error body.

pub(crate) mod body;
pub(crate) mod media;
mod share;
mod subscription;

use std::str::FromStr;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use esker_types::{Error, Position, Result, TopicName};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

pub(crate) use share::Share;
pub(crate) use subscription::{ScopePath, Subscribed};

use crate::failure::{Answer, Failure, shortened};

/// The named parts of the path.
pub(crate) struct Names<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Names<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        match Path::from_request_parts(parts, state).await {
            Ok(Path(names)) => Ok(Self(names)),
            Err(_) => Err(Error::invalid("a name in the path is not UTF-8").into()),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct TopicPath {
    #[param(example = "public")]
    tenant: String,
    #[param(example = "default")]
    namespace: String,
    #[param(example = "orders")]
    topic: String,
}

/// The topic that the path names.
pub(crate) struct Topic(pub TopicName);

impl<S: Send + Sync> FromRequestParts<S> for Topic {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let Names::<TopicPath>(path) = Names::from_request_parts(parts, state).await?;
        Ok(Self(TopicName::new(&path.tenant, &path.namespace, &path.topic)?))
    }
}

/// The query string. `T` must deny unknown fields.
pub(crate) struct Params<T>(pub T);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

pub(crate) type NoParams = Params<Nothing>;

/// The parser speaks of Rust's fields and types.
const REWORDINGS: [(&str, &str); 7] = [
    (" field `", " parameter `"),
    ("there are no fields", "this route takes none"),
    ("invalid digit found in string", "expected a whole number that is not negative"),
    ("a nonzero usize", "at least 1"),
    ("a nonzero u32", "at least 1"),
    ("a nonzero u64", "at least 1"),
    ("unknown variant", "unknown value"),
];

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        // The parser below would replace such bytes, and so change a key without a word.
        if percent_decode_str(parts.uri.query().unwrap_or_default()).decode_utf8().is_err() {
            return Err(Error::invalid("a parameter is not UTF-8; give a binary key as key_base64").into());
        }
        Query::try_from_uri(&parts.uri).map(|Query(params)| Self(params)).map_err(|rejection| {
            let text = rejection.body_text();
            let cause = text.split_once("query string: ").map_or(&*text, |(_, cause)| cause);
            let cause = cause.find("unknown field").map_or(cause, |start| &cause[start..]);
            let reworded = REWORDINGS.iter().fold(shortened(cause, 300), |text, (from, to)| text.replacen(from, to, 1));
            Error::invalid(reworded).into()
        })
    }
}

/// A position given as the parameter `name`.
pub(crate) fn position(name: &str, text: Option<&str>) -> Result<Option<Position>> {
    with_zone(name, text)
}

/// A parameter that may hold a time.
pub(crate) fn with_zone<T: FromStr<Err = Error>>(name: &str, text: Option<&str>) -> Result<Option<T>> {
    let Some(text) = text else { return Ok(None) };
    let parsed = text.parse::<T>().or_else(|error| match text.rsplit_once(' ') {
        // An unescaped `+` before a time's zone arrives as a space.
        Some((time, zone)) => format!("{time}+{zone}").parse().map_err(|_| error),
        None => Err(error),
    });
    parsed.map(Some).map_err(|error| error.at(name))
}

/// A header that may be given once at most.
pub(crate) fn single_header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(|value| str::from_utf8(value.as_bytes())), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(text)), None) => Ok(Some(text)),
        (Some(Err(_)), None) => Err(Error::invalid(format!("the header {name} is not UTF-8"))),
        (Some(_), Some(_)) => Err(Error::invalid(format!("the header {name} is given twice"))),
    }
}
