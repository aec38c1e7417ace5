//! Tenants, namespaces and their policies.

use axum::Json;
use axum::http::StatusCode;
use esker_broker::Broker;
use esker_client::wire::{NamespaceDescription, NamespacePolicies, TenantDescription, TenantList};
use esker_types::tenancy::Policies;
use esker_types::{Namespace, Result};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use super::topics::NamespacePath;
use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{Names, NoParams};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct TenantPath {
    #[param(example = "public")]
    pub tenant: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TenantSettings {}

async fn tenant(broker: &Broker, name: String) -> Result<Json<TenantDescription>> {
    let namespaces = broker.directory().await?.namespaces_of(&name)?;
    Ok(Json(TenantDescription { name, namespaces: namespaces.iter().map(|one| one.name().to_owned()).collect() }))
}

fn namespace(name: &Namespace, policies: Policies) -> Json<NamespaceDescription> {
    Json(NamespaceDescription { name: name.to_string(), policies: policies.into() })
}

/// List the tenants
#[utoipa::path(get, path = "/v1/tenants", tag = "tenants",
    responses((status = 200, description = "Those that were created or have a topic", body = TenantList)))]
pub(super) async fn list_tenants(Shared(server): Shared, _: NoParams) -> Answer<Json<TenantList>> {
    let tenants = server.broker.directory().await?.tenants().into_iter().map(str::to_owned).collect();
    Ok(Json(TenantList { tenants }))
}

/// Create a tenant, unless it exists
#[utoipa::path(put, path = "/v1/tenants/{tenant}", tag = "tenants", params(TenantPath),
    responses((status = 200, description = "The tenant", body = TenantDescription)))]
pub(super) async fn put_tenant(
    Shared(server): Shared,
    Names(path): Names<TenantPath>,
    _: NoParams,
    _: Document<TenantSettings>,
) -> Answer<Json<TenantDescription>> {
    server.broker.declare_tenant(&path.tenant).await?;
    Ok(tenant(&server.broker, path.tenant).await?)
}

/// List a tenant's namespaces
#[utoipa::path(get, path = "/v1/tenants/{tenant}", tag = "tenants", params(TenantPath), responses(
    (status = 200, description = "The tenant", body = TenantDescription),
    (status = 404, description = "No such tenant"),
))]
pub(super) async fn describe_tenant(
    Shared(server): Shared,
    Names(path): Names<TenantPath>,
    _: NoParams,
) -> Answer<Json<TenantDescription>> {
    Ok(tenant(&server.broker, path.tenant).await?)
}

/// Delete a tenant that has no namespace
#[utoipa::path(delete, path = "/v1/tenants/{tenant}", tag = "tenants", params(TenantPath), responses(
    (status = 204, description = "Deleted"),
    (status = 404, description = "No such tenant"),
    (status = 409, description = "It has a namespace"),
))]
pub(super) async fn delete_tenant(
    Shared(server): Shared,
    Names(path): Names<TenantPath>,
    _: NoParams,
) -> Answer<StatusCode> {
    server.broker.delete_tenant(&path.tenant).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Create a namespace, or replace its policies
#[utoipa::path(put, path = "/v1/namespaces/{tenant}/{namespace}", tag = "tenants", params(NamespacePath),
    request_body = Option<NamespacePolicies>,
    responses((status = 200, description = "The namespace", body = NamespaceDescription)))]
pub(super) async fn put_namespace(
    Shared(server): Shared,
    Names(path): Names<NamespacePath>,
    _: NoParams,
    Document(given): Document<NamespacePolicies>,
) -> Answer<Json<NamespaceDescription>> {
    let (name, given) = (path.parsed()?, Policies::try_from(given)?);
    server.broker.change_policies(&name, |policies| policies.clone_from(&given)).await?;
    Ok(namespace(&name, given))
}

/// Change some of a namespace's policies
#[utoipa::path(patch, path = "/v1/namespaces/{tenant}/{namespace}", tag = "tenants", params(NamespacePath),
    request_body = NamespacePolicies,
    responses(
        (status = 200, description = "The namespace", body = NamespaceDescription),
        (status = 404, description = "No such namespace"),
    ))]
pub(super) async fn patch_namespace(
    Shared(server): Shared,
    Names(path): Names<NamespacePath>,
    _: NoParams,
    Document(given): Document<NamespacePolicies>,
) -> Answer<Json<NamespaceDescription>> {
    let (name, given) = (path.parsed()?, Policies::try_from(given)?);
    server.broker.directory().await?.policies(&name)?;
    server.broker.change_policies(&name, |policies| *policies = given.merged_into(policies)).await?;
    Ok(namespace(&name, server.broker.directory().await?.policies(&name)?))
}

/// Show a namespace's policies
#[utoipa::path(get, path = "/v1/namespaces/{tenant}/{namespace}", tag = "tenants", params(NamespacePath), responses(
    (status = 200, description = "The namespace", body = NamespaceDescription),
    (status = 404, description = "No such namespace"),
))]
pub(super) async fn describe_namespace(
    Shared(server): Shared,
    Names(path): Names<NamespacePath>,
    _: NoParams,
) -> Answer<Json<NamespaceDescription>> {
    let name = path.parsed()?;
    Ok(namespace(&name, server.broker.directory().await?.policies(&name)?))
}

/// Delete a namespace that has no topic
#[utoipa::path(delete, path = "/v1/namespaces/{tenant}/{namespace}", tag = "tenants", params(NamespacePath), responses(
    (status = 204, description = "Deleted"),
    (status = 404, description = "No such namespace"),
    (status = 409, description = "It has a topic"),
))]
pub(super) async fn delete_namespace(
    Shared(server): Shared,
    Names(path): Names<NamespacePath>,
    _: NoParams,
) -> Answer<StatusCode> {
    server.broker.delete_namespace(&path.parsed()?).await?;
    Ok(StatusCode::NO_CONTENT)
}
