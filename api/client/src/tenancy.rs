use esker_types::tenancy::{Policies, Tenancy};
use esker_types::{Namespace, Result};
use reqwest::Method;

use crate::Client;
use crate::transport::{ANSWER_TIMEOUT, Effect};
use crate::wire::{NamespaceDescription, NamespacePolicies, TenantDescription, TenantList};

fn tenant_path(name: &str) -> Result<String> {
    Tenancy::check_tenant_name(name).map(|()| format!("/v1/tenants/{name}"))
}

impl Client {
    pub async fn tenants(&self) -> Result<Vec<String>> {
        Ok(self.call::<TenantList>(Effect::None, Method::GET, "/v1/tenants", |request| request).await?.tenants)
    }

    /// Does nothing if it exists.
    pub async fn create_tenant(&self, name: &str) -> Result<()> {
        let path = tenant_path(name)?;
        self.call::<TenantDescription>(Effect::Idempotent, Method::PUT, &path, |request| request).await.map(drop)
    }

    /// Refused while it has a namespace.
    pub async fn delete_tenant(&self, name: &str) -> Result<()> {
        self.delete_once(&tenant_path(name)?).await
    }

    pub async fn namespaces(&self, tenant: &str) -> Result<Vec<Namespace>> {
        let path = tenant_path(tenant)?;
        let found: TenantDescription = self.call(Effect::None, Method::GET, &path, |request| request).await?;
        found.namespaces.iter().map(|name| Namespace::new(tenant, name)).collect()
    }

    pub async fn policies(&self, namespace: &Namespace) -> Result<Policies> {
        let path = format!("/v1/namespaces/{namespace}");
        let found: NamespaceDescription = self.call(Effect::None, Method::GET, &path, |request| request).await?;
        found.policies.try_into()
    }

    /// Creates the namespace, or replaces all its policies.
    pub async fn set_policies(&self, namespace: &Namespace, policies: Policies) -> Result<()> {
        self.send_policies(Method::PUT, namespace, policies.into()).await
    }

    /// Changes only those that are given.
    pub async fn merge_policies(&self, namespace: &Namespace, policies: Policies) -> Result<()> {
        self.send_policies(Method::PATCH, namespace, policies.into()).await
    }

    /// Refused while it has a topic.
    pub async fn delete_namespace(&self, namespace: &Namespace) -> Result<()> {
        self.delete_once(&format!("/v1/namespaces/{namespace}")).await
    }

    async fn send_policies(&self, method: Method, namespace: &Namespace, body: NamespacePolicies) -> Result<()> {
        let path = format!("/v1/namespaces/{namespace}");
        self.call::<NamespaceDescription>(Effect::Idempotent, method, &path, |request| request.json(&body)).await?;
        Ok(())
    }

    /// A second try could hit something new of the same name.
    pub(crate) async fn delete_once(&self, path: &str) -> Result<()> {
        let attempt = || self.send(Method::DELETE, path, &|request| request.timeout(ANSWER_TIMEOUT));
        self.retry(Effect::OncePerRequest, attempt).await.map(drop)
    }
}
