//! Jobs act as whoever has deployed them, long after that request's token has expired.

use esker_types::access::Right;
use esker_types::job::Owner;
use esker_types::{Error, Namespace, Result};

use super::Claims;
use crate::Broker;

impl Broker {
    /// The caller; `None` on a server without tokens.
    pub fn as_owner(&self) -> Option<Owner> {
        let guard = self.guard.as_ref()?;
        let Claims { sub, iat, esker_admin, .. } = &guard.caller.as_ref()?.claims;
        // One that the server's flags name is an admin only for as long as they do.
        Some(Owner {
            subject: sub.clone(),
            issued_at: *iat,
            is_admin: *esker_admin && !guard.keys.admins.contains(sub),
        })
    }

    /// One with the rights that the owner has from now on. Only for an owner that [`Self::as_owner`] has given.
    pub fn acting_as(&self, owner: Option<&Owner>) -> Result<Self> {
        self.identify(|_| {
            let none = || Error::unauthenticated("it was deployed before the server required tokens; deploy it again");
            let Owner { subject, issued_at, is_admin } = owner.ok_or_else(none)?.clone();
            Ok(Claims { sub: subject, iat: issued_at, exp: None, esker_admin: is_admin })
        })
    }

    pub fn check_may_change_jobs(&self, namespace: &Namespace, name: &str) -> Result<()> {
        self.require_about("manage a function or a connector", name, Right::Admin, namespace.into())
    }

    pub fn check_may_see_jobs(&self, namespace: &Namespace) -> Result<()> {
        self.require_unrecorded_admin("see functions and connectors", namespace)
    }
}
