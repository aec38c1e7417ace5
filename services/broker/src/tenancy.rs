//! Changes tenants, namespaces and their policies. They are one record of the metadata store, copied to the bucket.

use std::collections::BTreeSet;
use std::time::Duration;

use esker_types::tenancy::{Policies, Tenancy};
use esker_types::{Error, ErrorCode, Namespace, Result, TopicName};

use crate::Broker;
use crate::node::record_tenancy;

/// How long a change waits for this broker to see it, so that the caller's next request does.
const CATCH_UP: Duration = Duration::from_secs(5);

impl Broker {
    /// As stored now.
    pub async fn tenancy(&self) -> Result<Tenancy> {
        self.context.metadata.tenancy().await
    }

    /// As this broker has last heard.
    pub fn policies(&self, namespace: &Namespace) -> Policies {
        self.context.roster().view.tenancy.policies(namespace)
    }

    /// `change` may run more than once. Shards bring their topics in line moments after the answer.
    pub async fn change_tenancy(&self, change: impl Fn(&mut Tenancy)) -> Result<()> {
        let tenancy = self.context.metadata.change_tenancy(change).await?;
        record_tenancy(&self.context.bucket, &tenancy).await.map_err(|error| {
            Error::outcome_unknown(format!("the change is made, but a restore would lack it; repeat it: {error}"))
        })?;
        let mut roster = self.context.roster.clone();
        let seen = async { roster.wait_for(|now| now.view.tenancy.serial >= tenancy.serial).await.map(drop) };
        let _ = tokio::time::timeout(CATCH_UP, seen).await;
        Ok(())
    }

    /// Whether a missing topic may be created for a client that only means to use it.
    pub fn check_auto_creation(&self, topic: &TopicName) -> Result<()> {
        self.context.check_auto_creation(topic)
    }

    /// Those that were declared, and those that have a topic.
    pub async fn directory(&self) -> Result<Directory> {
        let (declared, mut namespaces) = (self.tenancy().await?, self.namespaces().await?);
        namespaces.extend(declared.namespaces.keys().cloned());
        Ok(Directory { declared, namespaces })
    }

    /// Does nothing if it is declared already.
    pub async fn declare_tenant(&self, name: &str) -> Result<()> {
        Tenancy::check_tenant_name(name)?;
        self.change_tenancy(|all| _ = all.tenants.entry(name.to_owned()).or_default()).await
    }

    /// Declares the namespace and its tenant, if they are not. `change` may run more than once.
    pub async fn change_policies(&self, namespace: &Namespace, change: impl Fn(&mut Policies)) -> Result<()> {
        self.change_tenancy(|all| {
            all.tenants.entry(namespace.tenant().to_owned()).or_default();
            change(all.namespaces.entry(namespace.clone()).or_default());
        })
        .await
    }

    pub async fn delete_tenant(&self, name: &str) -> Result<()> {
        if let Some(namespace) = self.directory().await?.namespaces_of(name)?.first() {
            return Err(Error::new(ErrorCode::NotEmpty, format!("tenant {name} still has the namespace {namespace}")));
        }
        self.change_tenancy(|all| _ = all.tenants.remove(name)).await
    }

    /// It never deletes a topic.
    pub async fn delete_namespace(&self, name: &Namespace) -> Result<()> {
        self.directory().await?.policies(name)?;
        if let Some(topic) = self.list(name, None, 1).await?.topics.first() {
            let message = format!("namespace {name} still has the topic {}", topic.local_name());
            return Err(Error::new(ErrorCode::NotEmpty, message));
        }
        if *name == Namespace::default() {
            return Err(Error::invalid(format!("{name} is always there")));
        }
        self.change_tenancy(|all| _ = all.namespaces.remove(name)).await
    }
}

/// The tenants and namespaces at one moment.
pub struct Directory {
    pub declared: Tenancy,
    namespaces: BTreeSet<Namespace>,
}

impl Directory {
    pub fn tenants(&self) -> BTreeSet<&str> {
        self.declared.tenants.keys().map(String::as_str).chain(self.namespaces.iter().map(Namespace::tenant)).collect()
    }

    pub fn namespaces_of(&self, tenant: &str) -> Result<Vec<Namespace>> {
        Tenancy::check_tenant_name(tenant)?;
        match self.tenants().contains(tenant) {
            true => Ok(self.namespaces.iter().filter(|namespace| namespace.tenant() == tenant).cloned().collect()),
            false => Err(Error::not_found(format!("there is no tenant {tenant}"))),
        }
    }

    pub fn policies(&self, namespace: &Namespace) -> Result<Policies> {
        match self.namespaces.contains(namespace) {
            true => Ok(self.declared.policies(namespace)),
            false => Err(Error::not_found(format!("there is no namespace {namespace}"))),
        }
    }
}
