//! Changes tenants, namespaces and their policies. They are one record of the metadata store, copied to the bucket.

use std::time::Duration;

use esker_types::tenancy::{Policies, Tenancy};
use esker_types::{Error, Namespace, Result};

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
}
