//! Changes tenants, namespaces and their policies. They are one record of the metadata store, copied to the bucket.

mod buckets;
mod directory;
mod relocation;

use esker_types::access::{Right, Target};
use esker_types::tenancy::{Group, Policies, Tenancy};
use esker_types::{Error, ErrorCode, Namespace, Result, limits};

pub use self::directory::Directory;
use crate::Broker;
use crate::node::manifest::{record_tenancy, unrecorded};

fn bytes_of(tenancy: &Tenancy, tenant: &str) -> usize {
    let namespaces: Vec<_> = tenancy.namespaces.iter().filter(|(name, _)| name.tenant() == tenant).collect();
    serde_json::to_vec(&(tenancy.tenants.get(tenant), namespaces)).map_or(0, |json| json.len())
}

impl Broker {
    /// Those in effect, as this broker has last heard.
    pub fn policies(&self, namespace: &Namespace) -> Policies {
        self.context.roster().view.tenancy.policies(namespace)
    }

    /// Likewise those of the namespace's tenant.
    pub fn tenant_policies(&self, namespace: &Namespace) -> Policies {
        self.context.roster().view.tenancy.own_policies(namespace.tenant()).clone()
    }

    /// `change` may run more than once, and must leave pools and buckets alone.
    pub async fn change_tenancy(&self, change: impl Fn(&mut Tenancy)) -> Result<()> {
        self.require_cluster_admin("change tenants", "")?;
        self.store_tenancy(|all| {
            change(all);
            Ok(())
        })
        .await
        .map(drop)
    }

    /// Shards bring their topics in line moments after the answer.
    pub(crate) async fn store_tenancy(&self, change: impl Fn(&mut Tenancy) -> Result<()>) -> Result<Tenancy> {
        let tenancy = self.context.metadata.try_change_tenancy(change).await?;
        record_tenancy(&self.context.bucket, &tenancy).await.map_err(unrecorded)?;
        // So that the caller's next request to this broker sees it.
        let _ = self.context.catch_up(tenancy.serial).await;
        Ok(tenancy)
    }

    /// As [`Self::store_tenancy`], unless the tenant would take more than its share of the record.
    pub(crate) async fn store_tenant(&self, tenant: &str, change: impl Fn(&mut Tenancy)) -> Result<Tenancy> {
        self.store_tenancy(|all| {
            let most = bytes_of(all, tenant).max(limits::TENANT_BYTES);
            change(all);
            if bytes_of(all, tenant) > most && !self.is_cluster_admin() {
                let most = limits::TENANT_BYTES;
                return Err(Error::too_large(format!(
                    "a tenant's roles, namespaces and policies may take {most} bytes"
                )));
            }
            Ok(())
        })
        .await
    }

    /// Declares the group and its tenant, if they are not, and gives its own policies. `change` may run more than once.
    pub async fn change_policies(&self, group: impl Into<Group>, change: impl Fn(&mut Policies)) -> Result<Policies> {
        let group = &group.into();
        Tenancy::check_tenant_name(group.tenant())?;
        self.require("set policies", Right::Admin, group)?;
        let before = self.context.metadata.tenancy().await?;
        let present = before.own_policies(group.as_str());
        let mut wanted = present.clone();
        change(&mut wanted);
        self.check_reserved_policies(group, present, &wanted)?;
        self.check_linked(&before.links, present, &wanted)?;
        if wanted.bucket != present.bucket
            && let Some(url) = &mut wanted.bucket
        {
            *url = self.register_bucket(url).await?;
        }
        let is_interrupted = before.tenants.get(group.tenant()).and_then(|tenant| tenant.relocation.as_ref());
        let relocates = wanted.pool != present.pool
            || (is_interrupted.is_some_and(|it| it.group == *group) && self.is_cluster_admin());
        // Whatever has changed since the check, it reaches no further than what was checked.
        let apply = |all: &mut Tenancy| {
            let policies = all.declare(group);
            let Policies { pool, bucket, quotas, .. } = policies.clone();
            change(policies);
            policies.pool = if relocates { wanted.pool.clone() } else { pool };
            policies.bucket = if wanted.bucket != present.bucket { wanted.bucket.clone() } else { bucket };
            if wanted.quotas == present.quotas {
                policies.quotas = quotas;
            }
        };
        let stored = match relocates {
            true => self.relocate(group, apply).await?,
            false => self.store_tenant(group.tenant(), apply).await?,
        };
        Ok(stored.own_policies(group.as_str()).clone())
    }

    /// Those that bind a group are not its own admins' to change.
    fn check_reserved_policies(&self, group: &Group, present: &Policies, wanted: &Policies) -> Result<()> {
        if (&wanted.pool, &wanted.bucket) != (&present.pool, &present.bucket) {
            self.require_cluster_admin("set a pool or a bucket", group.as_str())?;
        }
        match group {
            _ if wanted.quotas == present.quotas => Ok(()),
            Group::Tenant(name) => self.require_cluster_admin("set a tenant's quotas", name),
            Group::Namespace(name) => self.require("set quotas", Right::Admin, Target::of_tenant(name.tenant())),
        }
    }

    pub async fn delete_tenant(&self, name: &str) -> Result<()> {
        self.require_cluster_admin("delete a tenant", name)?;
        if let Some(namespace) = self.directory().await?.namespaces_of(name)?.first() {
            return Err(Error::new(ErrorCode::NotEmpty, format!("tenant {name} still has the namespace {namespace}")));
        }
        self.remove(&Group::Tenant(name.to_owned())).await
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
        self.remove(&name.into()).await
    }

    async fn remove(&self, group: &Group) -> Result<()> {
        let present = self.context.metadata.tenancy().await?.own_policies(group.as_str()).clone();
        self.check_reserved_policies(group, &present, &Policies::default())?;
        if let Some(job) = self.some_job_of(group.as_str()).await? {
            return Err(Error::new(ErrorCode::NotEmpty, format!("{group} still has {job}")));
        }
        self.clear_notes(group.as_str()).await?;
        let remove = |all: &mut Tenancy| match group {
            Group::Tenant(name) => _ = all.tenants.remove(name),
            Group::Namespace(name) => _ = all.namespaces.remove(name),
        };
        if present.pool.is_some() {
            return self.relocate(group, remove).await.map(drop);
        }
        let unless_placed = |all: &mut Tenancy| match all.own_policies(group.as_str()).pool {
            Some(_) => Err(Error::unavailable(format!("{group} has just been given a pool"))),
            None => {
                remove(all);
                Ok(())
            }
        };
        self.store_tenancy(unless_placed).await.map(drop)
    }
}
