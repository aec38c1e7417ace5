//! The tenants and namespaces that have been declared, and the policies that their topics follow.
//!
//! A topic needs neither: a namespace that was never declared has the default policies.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{Grant, Right};
use crate::name::check_part;
use crate::schema::Compatibility;
use crate::{ColumnPolicy, Keep, Namespace, Result, Retention, TopicConfig};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenancy {
    /// Rises with each change.
    pub serial: u64,
    pub tenants: BTreeMap<String, Tenant>,
    pub namespaces: BTreeMap<Namespace, Policies>,
    /// By subject: tokens issued up to this time, counted from 1970, are void.
    #[serde(default)]
    pub revoked_until_millis: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenant {
    /// As Pulsar's API sets them. Each has the right `admin` on the whole tenant.
    pub admin_roles: Vec<String>,
    pub roles: BTreeMap<String, Vec<Grant>>,
}

/// Each applies to the namespace's topics that have no such setting of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policies {
    pub inherited: Inherited,
    pub compatibility: Option<Compatibility>,
    /// Whether a Pulsar producer's message is dropped if its sequence id is not above the last.
    pub deduplication: Option<bool>,
    pub auto_create: Option<bool>,
}

/// The policies that a topic's shard acts on by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inherited {
    pub retention: Retention,
    pub ttl: Option<Keep<Duration>>,
    pub columns: Option<ColumnPolicy>,
    pub validate: Option<bool>,
}

impl Tenancy {
    pub fn check_tenant_name(name: &str) -> Result<()> {
        check_part("tenant", name)
    }

    pub fn grants<'a>(&'a self, tenant: &str, role: &str) -> impl Iterator<Item = &'a Grant> + use<'a> {
        static EVERYTHING: LazyLock<Grant> =
            LazyLock::new(|| Grant { rights: [Right::Admin].into(), ..Grant::default() });
        let tenant = self.tenants.get(tenant);
        let is_admin = tenant.is_some_and(|tenant| tenant.admin_roles.iter().any(|admin| admin == role));
        tenant.and_then(|tenant| tenant.roles.get(role)).into_iter().flatten().chain(is_admin.then_some(&*EVERYTHING))
    }

    pub fn policies(&self, namespace: &Namespace) -> Policies {
        self.namespaces.get(namespace).cloned().unwrap_or_default()
    }
}

impl Policies {
    /// Whether a missing topic is created by its first use.
    pub fn creates_topics(&self) -> bool {
        self.auto_create != Some(false)
    }

    #[must_use]
    pub fn merged_into(&self, base: &Self) -> Self {
        let retention = self.inherited.retention.merged_into(base.inherited.retention);
        let others = base.inherited.under(&self.inherited.under(&TopicConfig::default()));
        Self {
            inherited: Inherited { retention, ..Inherited::of(&others) },
            compatibility: self.compatibility.or(base.compatibility),
            deduplication: self.deduplication.or(base.deduplication),
            auto_create: self.auto_create.or(base.auto_create),
        }
    }
}

impl Inherited {
    pub fn of(&TopicConfig { retention, ttl, columns, validate, .. }: &TopicConfig) -> Self {
        Self { retention, ttl, columns, validate }
    }

    /// A retention that gives any bound replaces the namespace's whole.
    pub fn under(self, own: &TopicConfig) -> TopicConfig {
        let retention = if own.retention == Retention::default() { self.retention } else { own.retention };
        let (ttl, columns, validate) =
            (own.ttl.or(self.ttl), own.columns.or(self.columns), own.validate.or(self.validate));
        TopicConfig { retention, ttl, columns, validate, ..own.clone() }
    }
}
