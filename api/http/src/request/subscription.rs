//! The subscription that a path names, whether it is a topic's or a namespace's.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use esker_broker::Subscription;
use esker_types::subscription::{Scope, SubscriptionRef};
use esker_types::{Namespace, Result};
use serde::Deserialize;

use super::Names;
use crate::failure::{Answer, Failure};
use crate::routes::Shared;
use crate::server::Server;

#[derive(Deserialize)]
pub(crate) struct ScopePath {
    tenant: String,
    namespace: String,
    topic: Option<String>,
}

impl ScopePath {
    pub fn scope(&self) -> Result<Scope> {
        let namespace = Namespace::new(&self.tenant, &self.namespace)?;
        Ok(match &self.topic {
            Some(topic) => Scope::Topic(namespace.topic(topic)?),
            None => Scope::Namespace(namespace),
        })
    }
}

#[derive(Deserialize)]
struct NamePath {
    name: String,
}

pub(crate) struct Subscribed(pub Subscription);

impl FromRequestParts<Arc<Server>> for Subscribed {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Answer<Self> {
        let Names::<ScopePath>(owner) = Names::from_request_parts(parts, server).await?;
        let Names(NamePath { name }) = Names::from_request_parts(parts, server).await?;
        let Ok(Shared(server)) = Shared::from_request_parts(parts, server).await;
        Ok(Self(server.broker.subscription(SubscriptionRef { scope: owner.scope()?, name: name.parse()? })))
    }
}
