use esker_types::link::{Link, LinkLag};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::SizeField;
use super::object::given;

/// One that is left out takes its default on `PUT` and stays as it is on `PATCH`. Null removes it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinkSettings {
    /// The other cluster's, or several of its brokers' with commas between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(example = "https://127.0.0.1:8443")]
    pub url: Option<String>,
    /// One of the other cluster's, with the right `admin` on the namespaces. It is never shown again.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub token: Option<Option<String>>,
    /// In PEM, to be trusted in place of the system's authorities.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub ca_certificate: Option<Option<String>>,
    /// Allows plain HTTP beyond loopback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub insecure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// The most compressed bytes that each broker sends in a second.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "10MiB")]
    pub rate: Option<Option<SizeField>>,
}

impl LinkSettings {
    pub fn applied_to(self, base: Link) -> Link {
        Link {
            urls: self.url.map_or(base.urls, |all| all.split(',').map(|url| url.trim().to_owned()).collect()),
            token: self.token.unwrap_or(base.token).map(|token| token.trim().to_owned()),
            ca_certificate: self.ca_certificate.unwrap_or(base.ca_certificate),
            is_insecure: self.insecure.unwrap_or(base.is_insecure),
            is_paused: self.paused.unwrap_or(base.is_paused),
            rate: self.rate.map_or(base.rate, |rate| rate.map(|rate| rate.0)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LinkDescription {
    /// That of the cluster it leads to.
    pub name: String,
    pub url: String,
    pub has_token: bool,
    pub paused: bool,
    pub rate: Option<u64>,
    /// The tenants and namespaces whose `replicate_to` names it.
    pub namespaces: Vec<String>,
    /// `up`, `paused`, `down`, or `stuck` if some topic cannot be sent.
    pub state: String,
    /// Why it is down or stuck.
    pub error: Option<String>,
    /// Whether the other cluster has every record and position from before this request.
    pub caught_up: bool,
    pub lag_topics: u64,
    /// Those that came from other clusters count too, until they have been passed over.
    pub lag_records: u64,
    pub lag_seconds: f64,
}

impl LinkDescription {
    pub fn new(name: String, link: Link, lag: LinkLag, namespaces: Vec<String>) -> Self {
        let states = [(link.is_paused, "paused"), (lag.outage.is_some(), "down"), (lag.failure.is_some(), "stuck")];
        Self {
            name,
            url: link.urls.join(","),
            has_token: link.token.is_some(),
            paused: link.is_paused,
            rate: link.rate,
            namespaces,
            state: states.into_iter().find_map(|(holds, state)| holds.then_some(state)).unwrap_or("up").to_owned(),
            error: lag.outage.or(lag.failure),
            caught_up: lag.topics == 0,
            lag_topics: lag.topics,
            lag_records: lag.records,
            lag_seconds: lag.age.as_secs_f64(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LinkList {
    /// This cluster's own name.
    pub cluster: String,
    pub links: Vec<LinkDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HomeRequest {
    pub cluster: String,
    /// Takes the home to this cluster without the present one, whose unsent records are then refused.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HomeAnswer {
    /// The one that takes the topic's writes, as this one knows it.
    pub cluster: String,
}
