//! Tenants and namespaces. One exists once it is created, or has a topic.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use esker_broker::Broker;
use esker_types::tenancy::{Policies, Tenancy, Tenant};
use esker_types::{Error, Namespace, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::CLUSTER;
use super::policies::PoliciesBody;
use crate::web::request::{Answer, DONE, Document, Given, conflict};
use crate::web::{Routes, Shared};

pub(super) fn routes() -> Routes {
    Router::new()
        .route("/tenants", get(list_tenants))
        .route("/tenants/{tenant}", get(tenant).put(create_tenant).post(update_tenant).delete(delete_tenant))
        .route("/namespaces/{tenant}", get(list_namespaces))
        .route("/namespaces/{tenant}/{namespace}", get(namespace).put(create_namespace).delete(delete_namespace))
}

pub(super) struct Known {
    pub declared: Tenancy,
    namespaces: BTreeSet<Namespace>,
}

impl Known {
    pub async fn read(broker: &Broker) -> Result<Self> {
        let (declared, mut namespaces) = (broker.tenancy().await?, broker.namespaces().await?);
        namespaces.extend(declared.namespaces.keys().cloned());
        Ok(Self { declared, namespaces })
    }

    fn tenants(&self) -> BTreeSet<&str> {
        self.declared.tenants.keys().map(String::as_str).chain(self.namespaces.iter().map(Namespace::tenant)).collect()
    }

    fn namespaces_of(&self, tenant: &str) -> Result<Vec<Namespace>> {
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

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct TenantBody {
    admin_roles: Option<Vec<String>>,
}

fn as_tenant(body: Option<TenantBody>) -> Tenant {
    Tenant { admin_roles: body.unwrap_or_default().admin_roles.unwrap_or_default() }
}

async fn list_tenants(State(adapter): Shared) -> Answer<Json<Value>> {
    Ok(Json(json!(Known::read(&adapter.broker).await?.tenants())))
}

async fn tenant(State(adapter): Shared, given: Given) -> Answer<Json<Value>> {
    let (known, name) = (Known::read(&adapter.broker).await?, given.text("tenant"));
    known.namespaces_of(name)?;
    let Tenant { admin_roles } = known.declared.tenants.get(name).cloned().unwrap_or_default();
    Ok(Json(json!({ "adminRoles": admin_roles, "allowedClusters": [CLUSTER] })))
}

async fn create_tenant(State(adapter): Shared, given: Given, Document(body): Document<Option<TenantBody>>) -> Answer {
    let (name, tenant) = (given.text("tenant"), as_tenant(body));
    Tenancy::check_tenant_name(name)?;
    if Known::read(&adapter.broker).await?.tenants().contains(name) {
        return Err(conflict(format!("tenant {name} exists already")).into());
    }
    adapter.broker.change_tenancy(|all| _ = all.tenants.entry(name.to_owned()).or_insert(tenant.clone())).await?;
    DONE
}

async fn update_tenant(State(adapter): Shared, given: Given, Document(body): Document<Option<TenantBody>>) -> Answer {
    let (name, tenant) = (given.text("tenant"), as_tenant(body));
    Known::read(&adapter.broker).await?.namespaces_of(name)?;
    adapter.broker.change_tenancy(|all| _ = all.tenants.insert(name.to_owned(), tenant.clone())).await?;
    DONE
}

async fn delete_tenant(State(adapter): Shared, given: Given) -> Answer {
    let name = given.text("tenant");
    if let Some(namespace) = Known::read(&adapter.broker).await?.namespaces_of(name)?.first() {
        return Err(conflict(format!("tenant {name} still has the namespace {namespace}")).into());
    }
    adapter.broker.change_tenancy(|all| _ = all.tenants.remove(name)).await?;
    DONE
}

async fn list_namespaces(State(adapter): Shared, given: Given) -> Answer<Json<Vec<Namespace>>> {
    Ok(Json(Known::read(&adapter.broker).await?.namespaces_of(given.text("tenant"))?))
}

async fn namespace(State(adapter): Shared, given: Given) -> Answer<Json<Value>> {
    let mut body = json!(PoliciesBody::of(&Known::read(&adapter.broker).await?.policies(&given.namespace()?)?));
    body["replication_clusters"] = json!([CLUSTER]);
    Ok(Json(body))
}

async fn create_namespace(
    State(adapter): Shared,
    given: Given,
    Document(body): Document<Option<PoliciesBody>>,
) -> Answer {
    let (known, name, policies) =
        (Known::read(&adapter.broker).await?, given.namespace()?, body.unwrap_or_default().into_policies()?);
    if known.namespaces_of(name.tenant())?.contains(&name) {
        return Err(conflict(format!("namespace {name} exists already")).into());
    }
    let create = |all: &mut Tenancy| {
        all.tenants.entry(name.tenant().to_owned()).or_default();
        all.namespaces.entry(name.clone()).or_insert(policies.clone());
    };
    adapter.broker.change_tenancy(create).await?;
    DONE
}

/// Even with `force` it deletes no topic, as Pulsar does not by default.
async fn delete_namespace(State(adapter): Shared, given: Given) -> Answer {
    let name = given.namespace()?;
    Known::read(&adapter.broker).await?.policies(&name)?;
    if let Some(topic) = adapter.broker.list(&name, None, 1).await?.topics.first() {
        return Err(conflict(format!("namespace {name} still has the topic {}", topic.local_name())).into());
    }
    if name == Namespace::default() {
        return Err(Error::invalid(format!("{name} is always there")).into());
    }
    adapter.broker.change_tenancy(|all| _ = all.namespaces.remove(&name)).await?;
    DONE
}
