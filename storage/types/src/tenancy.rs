//! The tenants and namespaces that have been declared, and the policies that their topics follow.
//!
//! A topic needs neither: a namespace that was never declared has the default policies.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{Grant, Right};
use crate::link::Link;
use crate::name::check_part;
use crate::schema::Compatibility;
use crate::usage::{Quotas, Resource};
use crate::{BucketNumber, ColumnPolicy, Keep, Layout, Namespace, Result, Retention, TopicConfig};

/// The name of the pool that a cluster starts with and, in a policy, of the cluster's own bucket.
pub const DEFAULT: &str = "default";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenancy {
    /// Rises with each change.
    pub serial: u64,
    pub tenants: BTreeMap<String, Tenant>,
    pub namespaces: BTreeMap<Namespace, Policies>,
    /// By subject: tokens issued up to this time, counted from 1970, are void.
    pub revoked_until_millis: BTreeMap<String, u64>,
    /// The URL of each [`BucketNumber`] from 1 on. None is ever removed, as topics may still have files there.
    pub buckets: Vec<String>,
    /// By the name of the cluster that each leads to.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub links: BTreeMap<String, Link>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tenant {
    /// As Pulsar's API sets them. Each has the right `admin` on the whole tenant.
    pub admin_roles: Vec<String>,
    pub roles: BTreeMap<String, Vec<Grant>>,
    pub policies: Policies,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relocation: Option<Relocation>,
}

/// A change of pool that is under way. Meanwhile `group` gets no new topic, which would be left behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relocation {
    pub token: u64,
    pub group: Group,
}

/// What has policies.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Group {
    Tenant(String),
    Namespace(Namespace),
}

/// A namespace has its tenant's where it has none of its own, and so has a topic its namespace's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policies {
    pub inherited: Inherited,
    pub compatibility: Option<Compatibility>,
    /// Whether a Pulsar producer's message is dropped if its sequence id is not above the last.
    pub deduplication: Option<bool>,
    pub auto_create: Option<bool>,
    /// The clusters that get its topics. This cluster's own name may be among them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicate_to: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// For new topics: a URL, or [`DEFAULT`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bucket: Option<String>,
    /// These are not inherited: a tenant's bound its namespaces together.
    #[serde(skip_serializing_if = "Quotas::is_empty")]
    pub quotas: Quotas,
}

/// The policies that a topic's shard acts on by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inherited {
    pub retention: Retention,
    pub ttl: Option<Keep<Duration>>,
    pub columns: Option<ColumnPolicy>,
    pub validate: Option<bool>,
    pub layout: Option<Layout>,
}

pub fn check_pool_name(name: &str) -> Result<()> {
    check_part("pool", name)
}

/// A namespace's name, after its tenant's.
pub fn lineage(namespace: &str) -> [&str; 2] {
    [namespace.split('/').next().unwrap_or_default(), namespace]
}

impl Group {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Tenant(name) => name,
            Self::Namespace(name) => name.as_str(),
        }
    }

    pub fn tenant(&self) -> &str {
        lineage(self.as_str())[0]
    }

    pub fn includes(&self, namespace: &str) -> bool {
        lineage(namespace).contains(&self.as_str())
    }
}

impl From<&Namespace> for Group {
    fn from(namespace: &Namespace) -> Self {
        Self::Namespace(namespace.clone())
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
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

    /// What was set on the tenant or the namespace of this name.
    pub fn own_policies(&self, group: &str) -> &Policies {
        static NONE: LazyLock<Policies> = LazyLock::new(Policies::default);
        let of_tenant = || self.tenants.get(group).map(|tenant| &tenant.policies);
        self.namespaces.get(group).or_else(of_tenant).unwrap_or(&NONE)
    }

    /// Those that are in effect.
    pub fn policies(&self, namespace: &Namespace) -> Policies {
        self.own_policies(namespace.as_str()).over(self.own_policies(namespace.tenant()))
    }

    /// Every tenant and namespace that is declared.
    pub fn groups(&self) -> impl Iterator<Item = (Group, &Policies)> {
        let tenants = self.tenants.iter().map(|(name, tenant)| (Group::Tenant(name.clone()), &tenant.policies));
        tenants.chain(self.namespaces.iter().map(|(name, policies)| (name.into(), policies)))
    }

    /// Declares the group and its tenant, if they are not.
    pub fn declare(&mut self, group: &Group) -> &mut Policies {
        let tenant = self.tenants.entry(group.tenant().to_owned()).or_default();
        match group {
            Group::Tenant(_) => &mut tenant.policies,
            Group::Namespace(name) => self.namespaces.entry(name.clone()).or_default(),
        }
    }

    /// The names of the links over which the topic is replicated.
    pub fn links_of(&self, topic: &crate::TopicName) -> Vec<String> {
        let mut names = self.policies(&topic.namespace()).replicate_to.unwrap_or_default();
        names.retain(|name| self.links.contains_key(name) && !topic.is_temporary());
        names
    }

    pub fn pool_of(&self, namespace: &str) -> &str {
        lineage(namespace).iter().rev().find_map(|group| self.own_policies(group).pool.as_deref()).unwrap_or(DEFAULT)
    }

    pub fn is_relocating(&self, namespace: &str) -> bool {
        let relocation = self.tenants.get(lineage(namespace)[0]).and_then(|tenant| tenant.relocation.as_ref());
        relocation.is_some_and(|relocation| relocation.group.includes(namespace))
    }

    /// The cluster's, unless `url` is among [`Self::buckets`].
    pub fn bucket_number(&self, url: Option<&str>) -> BucketNumber {
        BucketNumber((1..).zip(&self.buckets).find(|(_, known)| Some(known.as_str()) == url).map_or(0, |found| found.0))
    }
}

impl Policies {
    /// Whether a missing topic is created by its first use.
    pub fn creates_topics(&self) -> bool {
        self.auto_create != Some(false)
    }

    pub fn quota(&self, resource: Resource) -> Option<u64> {
        self.quotas.get(&resource).copied().flatten()
    }

    /// A namespace's, with its tenant's where it is silent.
    #[must_use]
    pub fn over(&self, tenant: &Self) -> Self {
        Self {
            inherited: Inherited::of(&tenant.inherited.under(&self.inherited.under(&TopicConfig::default()))),
            compatibility: self.compatibility.or(tenant.compatibility),
            deduplication: self.deduplication.or(tenant.deduplication),
            auto_create: self.auto_create.or(tenant.auto_create),
            replicate_to: self.replicate_to.as_ref().or(tenant.replicate_to.as_ref()).cloned(),
            pool: self.pool.as_ref().or(tenant.pool.as_ref()).cloned(),
            bucket: self.bucket.as_ref().or(tenant.bucket.as_ref()).cloned(),
            quotas: self.quotas.clone(),
        }
    }

    #[must_use]
    pub fn merged_into(&self, base: &Self) -> Self {
        let mut merged = self.over(base);
        merged.inherited.retention = self.inherited.retention.merged_into(base.inherited.retention);
        merged.quotas = base.quotas.iter().chain(&self.quotas).map(|(resource, most)| (*resource, *most)).collect();
        merged.quotas.retain(|_, most| most.is_some());
        merged
    }

    /// Pool, bucket and quotas stay unless they are given, since they are often someone else's to set.
    #[must_use]
    pub fn replacing(&self, base: &Self) -> Self {
        let Self { pool, bucket, quotas, .. } = base.clone();
        self.merged_into(&Self { pool, bucket, quotas, ..Self::default() })
    }
}

impl Inherited {
    pub fn of(&TopicConfig { retention, ttl, columns, validate, layout, .. }: &TopicConfig) -> Self {
        Self { retention, ttl, columns, validate, layout }
    }

    /// A retention that gives any bound replaces the namespace's whole.
    pub fn under(self, own: &TopicConfig) -> TopicConfig {
        TopicConfig {
            retention: if own.retention == Retention::default() { self.retention } else { own.retention },
            ttl: own.ttl.or(self.ttl),
            columns: own.columns.or(self.columns),
            validate: own.validate.or(self.validate),
            layout: own.layout.or(self.layout),
            ..own.clone()
        }
    }
}
