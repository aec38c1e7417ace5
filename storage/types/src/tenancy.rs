//! The tenants and namespaces that have been declared, and the policies that their topics follow.
//!
//! A topic needs neither: a namespace that was never declared has the default policies.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::name::check_part;
use crate::schema::Compatibility;
use crate::{Keep, Namespace, Result, Retention, TopicConfig};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenancy {
    /// Rises with each change.
    pub serial: u64,
    pub tenants: BTreeMap<String, Tenant>,
    pub namespaces: BTreeMap<Namespace, Policies>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenant {
    pub admin_roles: Vec<String>,
}

/// Each applies to the namespace's topics that have no such setting of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policies {
    pub lifetime: Lifetime,
    pub compatibility: Option<Compatibility>,
    /// Whether a Pulsar producer's message is dropped if its sequence id is not above the last.
    pub deduplication: Option<bool>,
}

/// The policies that a topic's shard acts on by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    pub retention: Retention,
    pub ttl: Option<Keep<Duration>>,
}

impl Tenancy {
    pub fn check_tenant_name(name: &str) -> Result<()> {
        check_part("tenant", name)
    }

    pub fn policies(&self, namespace: &Namespace) -> Policies {
        self.namespaces.get(namespace).cloned().unwrap_or_default()
    }
}

impl Lifetime {
    /// A retention that gives any bound replaces the namespace's whole.
    pub fn under(self, own: &TopicConfig) -> TopicConfig {
        let retention = if own.retention == Retention::default() { self.retention } else { own.retention };
        TopicConfig { retention, ttl: own.ttl.or(self.ttl), ..own.clone() }
    }
}
