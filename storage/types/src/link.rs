//! The way from this cluster to another, over which namespaces are replicated.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::name::check_part;

pub fn check_cluster_name(name: &str) -> Result<()> {
    check_part("cluster", name)
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    /// The next is tried when one fails.
    pub urls: Vec<String>,
    pub token: Option<String>,
    /// In PEM. It is trusted in place of the system's authorities.
    pub ca_certificate: Option<String>,
    /// Whether plain HTTP may go beyond loopback.
    pub is_insecure: bool,
    pub is_paused: bool,
    /// Compressed bytes a second, for each broker.
    pub rate: Option<u64>,
}

/// Leaves out the token.
impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").field("urls", &self.urls).finish_non_exhaustive()
    }
}

/// What a link has yet to send.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkLag {
    /// Those that have something to send, or have yet to be looked at.
    pub topics: u64,
    pub records: u64,
    /// Of the oldest of these records.
    pub age: Duration,
    /// Why the other cluster cannot be reached.
    pub outage: Option<String>,
    /// Why some topic is stuck.
    pub failure: Option<String>,
}

impl LinkLag {
    pub fn add(&mut self, other: Self) {
        (self.topics, self.records) = (self.topics + other.topics, self.records + other.records);
        self.age = self.age.max(other.age);
        self.outage = self.outage.take().or(other.outage);
        self.failure = self.failure.take().or(other.failure);
    }
}
