//! Changes tenants, namespaces and their policies. They are one record of the metadata store, copied to the bucket.

use std::collections::BTreeSet;
use std::time::Duration;

use esker_types::access::{Right, Target};
use esker_types::tenancy::{Policies, Tenancy};
use esker_types::{Error, ErrorCode, Namespace, Result};

use crate::Broker;
use crate::node::record_tenancy;

/// How long a change waits for this broker to see it, so that the caller's next request does.
const CATCH_UP: Duration = Duration::from_secs(5);

impl Broker {
    /// As this broker has last heard.
    pub fn policies(&self, namespace: &Namespace) -> Policies {
        self.context.roster().view.tenancy.policies(namespace)
    }

    /// `change` may run more than once. Shards bring their topics in line moments after the answer.
    pub async fn change_tenancy(&self, change: impl Fn(&mut Tenancy)) -> Result<()> {
        self.require_cluster_admin("change tenants")?;
        self.store_tenancy(change).await
    }

    pub(crate) async fn store_tenancy(&self, change: impl Fn(&mut Tenancy)) -> Result<()> {
        let tenancy = self.context.metadata.change_tenancy(change).await?;
        record_tenancy(&self.context.bucket, &tenancy).await.map_err(|error| {
            Error::outcome_unknown(format!("the change is made, but a restore would lack it; repeat it: {error}"))
        })?;
        let mut roster = self.context.roster.clone();
        let seen = async { roster.wait_for(|now| now.view.tenancy.serial >= tenancy.serial).await.map(drop) };
        let _ = tokio::time::timeout(CATCH_UP, seen).await;
        Ok(())
    }

    /// Those that were declared, and those that have a topic.
    pub async fn directory(&self) -> Result<Directory> {
        let (mut namespaces, mut declared) = (self.namespaces().await?, self.context.metadata.tenancy().await?);
        declared.tenants.retain(|name, _| self.may_know(Target::of_tenant(name)));
        namespaces.extend(declared.namespaces.keys().filter(|name| self.may_know(*name)).cloned());
        Ok(Directory { broker: self.clone(), declared, namespaces })
    }

    /// Does nothing if it is declared already.
    pub async fn declare_tenant(&self, name: &str) -> Result<()> {
        Tenancy::check_tenant_name(name)?;
        self.change_tenancy(|all| _ = all.tenants.entry(name.to_owned()).or_default()).await
    }

    /// Declares the namespace and its tenant, if they are not. `change` may run more than once.
    pub async fn change_policies(&self, namespace: &Namespace, change: impl Fn(&mut Policies)) -> Result<()> {
        self.require("set policies", Right::Admin, namespace)?;
        self.store_tenancy(|all| {
            all.tenants.entry(namespace.tenant().to_owned()).or_default();
            change(all.namespaces.entry(namespace.clone()).or_default());
        })
        .await
    }

    pub async fn delete_tenant(&self, name: &str) -> Result<()> {
        self.require_cluster_admin("delete a tenant")?;
        if let Some(namespace) = self.directory().await?.namespaces_of(name)?.first() {
            return Err(Error::new(ErrorCode::NotEmpty, format!("tenant {name} still has the namespace {namespace}")));
        }
        self.store_tenancy(|all| _ = all.tenants.remove(name)).await
    }

    /// It never deletes a topic.
    pub async fn delete_namespace(&self, name: &Namespace) -> Result<()> {
        self.require("delete a namespace", Right::Admin, name)?;
        self.directory().await?.policies(name)?;
        if let Some(topic) = self.list(name, None, 1).await?.topics.first() {
            let message = format!("namespace {name} still has the topic {}", topic.local_name());
            return Err(Error::new(ErrorCode::NotEmpty, message));
        }
        if *name == Namespace::default() {
            return Err(Error::invalid(format!("{name} is always there")));
        }
        self.store_tenancy(|all| _ = all.namespaces.remove(name)).await
    }
}

/// The tenants and namespaces that the caller may know of, at one moment.
pub struct Directory {
    broker: Broker,
    declared: Tenancy,
    namespaces: BTreeSet<Namespace>,
}

impl Directory {
    pub fn tenants(&self) -> BTreeSet<&str> {
        self.declared.tenants.keys().map(String::as_str).chain(self.namespaces.iter().map(Namespace::tenant)).collect()
    }

    pub fn admin_roles(&self, tenant: &str) -> Result<Vec<String>> {
        self.namespaces_of(tenant)?;
        self.broker.require("list roles", Right::Admin, Target::of_tenant(tenant))?;
        Ok(self.declared.tenants.get(tenant).map(|found| found.admin_roles.clone()).unwrap_or_default())
    }

    pub fn namespaces_of(&self, tenant: &str) -> Result<Vec<Namespace>> {
        Tenancy::check_tenant_name(tenant)?;
        self.broker.require_any("list namespaces", Target::of_tenant(tenant))?;
        match self.tenants().contains(tenant) {
            true => Ok(self.namespaces.iter().filter(|namespace| namespace.tenant() == tenant).cloned().collect()),
            false => Err(Error::not_found(format!("there is no tenant {tenant}"))),
        }
    }

    pub fn policies(&self, namespace: &Namespace) -> Result<Policies> {
        self.broker.require_any("read policies", namespace)?;
        match self.namespaces.contains(namespace) {
            true => Ok(self.declared.policies(namespace)),
            false => Err(Error::not_found(format!("there is no namespace {namespace}"))),
        }
    }
}
