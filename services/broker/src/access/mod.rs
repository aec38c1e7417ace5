//! Access control. Adapters get a [`Broker`] that allows nothing, and trade a client's token for one that acts as
//! that client. Each of its public methods begins with a check from here.

mod audit;
mod keys;
mod owners;
mod provider;
mod roles;
mod tokens;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use esker_tls::Certified;
use esker_types::access::{Grant, Right, Target, check_subject};
use esker_types::tenancy::Tenancy;
use esker_types::{Error, Result, quoted};
use parking_lot::Mutex;

use self::audit::{Audit, Entry};
pub(crate) use self::keys::Keys;
pub use self::provider::Provider;
pub(crate) use self::provider::{causes_of, is_loopback};
use self::tokens::Claims;
pub use self::tokens::{PublicKey, Secret, TICKET_LIFE, TokenKeys};
use crate::Broker;

const EXPIRED: &str = "the token has expired";
/// Timers do not follow the wall clock when that is set.
const LONGEST_SLEEP_SECONDS: f64 = 60.0;

fn seconds_now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

#[derive(Clone)]
pub(crate) struct Guard {
    keys: Arc<TokenKeys>,
    audit: Arc<Audit>,
    caller: Option<Arc<Caller>>,
}

/// One request or connection.
struct Caller {
    claims: Claims,
    /// What has let it do something, as tenant, right and grant. It ends when it loses any of these.
    relied_on: Mutex<Vec<(String, Right, Grant)>>,
}

impl Caller {
    fn check_token(&self, tenancy: &Tenancy) -> Result<()> {
        let Claims { sub, iat, exp, .. } = &self.claims;
        if exp.is_some_and(|exp| exp <= seconds_now()) {
            return Err(Error::unauthenticated(EXPIRED));
        }
        match tenancy.revoked_until_millis.get(sub) {
            Some(&until) if iat.is_none_or(|iat| (iat * 1000.0) as u64 <= until) => {
                Err(Error::unauthenticated("the token has been revoked"))
            }
            _ => Ok(()),
        }
    }

    /// What the caller may reach of `target`: every record, or else the keys of its narrower grants, which may be none.
    fn rely_on(&self, tenancy: &Tenancy, right: Right, target: Target<'_>, takes_keys: bool) -> Keys {
        let grants = || tenancy.grants(target.tenant, &self.claims.sub);
        let note = |grant: &Grant| {
            let mut relied_on = self.relied_on.lock();
            if !relied_on.iter().any(|known| (&*known.0, known.1, &known.2) == (target.tenant, right, grant)) {
                relied_on.push((target.tenant.to_owned(), right, grant.clone()));
            }
        };
        if grants().find(|grant| grant.allows(right, target, None)).inspect(|grant| note(grant)).is_some() {
            return Keys::default();
        }
        let narrow = grants().filter(|grant| takes_keys && grant.allows(right, target, grant.key_prefix.as_deref()));
        Keys(Some(narrow.inspect(|grant| note(grant)).filter_map(|grant| grant.key_prefix.clone()).collect()))
    }

    fn check_standing(&self, tenancy: &Tenancy) -> Result<()> {
        self.check_token(tenancy)?;
        for (tenant, right, used) in &*self.relied_on.lock() {
            let (target, prefix) = (used.target(tenant), used.key_prefix.as_deref());
            if !tenancy.grants(tenant, &self.claims.sub).any(|grant| grant.allows(*right, target, prefix)) {
                return Err(Error::forbidden(format!("the right {right} on {target} has been taken away")));
            }
        }
        Ok(())
    }
}

impl Broker {
    /// One that allows nothing until [`Broker::authenticate`].
    #[must_use]
    pub fn guarded(&self, keys: TokenKeys) -> Self {
        let audit = Arc::new(Audit::new(self.clone()));
        self.with_guard(Guard { keys: keys.into(), audit, caller: None })
    }

    fn with_guard(&self, guard: Guard) -> Self {
        let mut guarded = self.clone();
        guarded.guard = Some(guard);
        guarded
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    /// One that acts as the token's subject or, without a token, as the certificate's. Without a guard, any will do.
    pub async fn authenticate(&self, token: Option<&str>, certificate: Option<&Certified>) -> Result<Self> {
        let Some(guard) = &self.guard else { return Ok(self.clone()) };
        let claims = match (token.map(str::trim).filter(|token| !token.is_empty()), certificate) {
            (Some(token), _) => guard.keys.read_token(token).await,
            (None, Some(certificate)) => claims_of(certificate),
            (None, None) => Err(no_token()),
        };
        self.identify(|_| claims)
    }

    pub fn redeem(&self, ticket: &str) -> Result<Self> {
        self.identify(|keys| keys.read_ticket(ticket))
    }

    /// Stands in for the caller's token, for [`TICKET_LIFE`], where only a URL can be given.
    pub fn ticket(&self) -> Result<String> {
        let guard = self.guard.as_ref().ok_or_else(|| Error::invalid("this server takes requests without a ticket"))?;
        guard.keys.ticket_for(&guard.caller.as_ref().ok_or_else(no_token)?.claims)
    }

    fn identify(&self, read: impl FnOnce(&TokenKeys) -> Result<Claims>) -> Result<Self> {
        let Some(guard) = &self.guard else { return Ok(self.clone()) };
        let note = |subject: Option<&str>, error: &Error| {
            guard.audit.note(Entry::new(subject, "authenticate", None, Some(error)));
        };
        let mut claims = read(&guard.keys).inspect_err(|error| note(None, error))?;
        claims.esker_admin |= guard.keys.admins.contains(&claims.sub);
        let caller = Caller { claims, relied_on: Mutex::default() };
        let checked = caller.check_token(&self.context.roster().view.tenancy);
        checked.inspect_err(|error| note(Some(&caller.claims.sub), error))?;
        Ok(self.with_guard(Guard { caller: Some(caller.into()), ..guard.clone() }))
    }

    /// Resolves once the caller's token has expired or been revoked, or it has lost a right that it has used. An
    /// adapter then closes the connection.
    pub async fn access_ended(&self) -> Error {
        let Some(caller) = self.guard.as_ref().and_then(|guard| guard.caller.as_ref()) else {
            return std::future::pending().await;
        };
        let mut roster = self.context.roster.clone();
        loop {
            let view = roster.borrow_and_update().view.clone();
            if let Err(error) = caller.check_standing(&view.tenancy) {
                return error;
            }
            let left = caller.claims.exp.map_or(f64::MAX, |exp| exp - seconds_now());
            let nap = Duration::from_secs_f64(left.clamp(0.001, LONGEST_SLEEP_SECONDS));
            if let Ok(Err(_)) = tokio::time::timeout(nap, roster.changed()).await {
                tokio::time::sleep(nap).await;
            }
        }
    }

    /// For work that waits for records, or goes on giving them. `work` must be cancel-safe.
    pub(crate) async fn while_allowed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            error = self.access_ended() => Err(error),
            outcome = work => outcome,
        }
    }

    /// `is_allowed` is not asked about an admin of the cluster. Without `about`, only a refusal is recorded.
    fn check(
        &self,
        (action, about): (&'static str, Option<&str>),
        (target, need): (Option<Target<'_>>, Option<Right>),
        is_allowed: impl FnOnce(&Caller, &Tenancy) -> bool,
    ) -> Result<()> {
        let Some(guard) = &self.guard else { return Ok(()) };
        let (caller, roster) = (guard.caller.as_ref().ok_or_else(no_token)?, self.context.roster());
        let (subject, tenancy) = (&caller.claims.sub, &roster.view.tenancy);
        let outcome = caller.check_token(tenancy).and_then(|()| {
            if caller.claims.esker_admin || is_allowed(caller, tenancy) {
                return Ok(());
            }
            let lack = match (target, need) {
                (Some(target), Some(right)) => {
                    let is_narrow = |grant: &Grant| grant.allows(right, target, grant.key_prefix.as_deref());
                    let beyond =
                        tenancy.grants(target.tenant, subject).any(is_narrow).then_some(", for more keys than it has");
                    format!("the right {right} on {target}{}", beyond.unwrap_or_default())
                }
                (Some(target), None) => format!("a right on {target}"),
                (None, _) => "a token made with --admin".to_owned(),
            };
            Err(Error::forbidden(format!("{} may not {action}: that needs {lack}", quoted(subject))))
        });
        if outcome.is_err() || (need == Some(Right::Admin) && about.is_some()) {
            guard.audit.note(
                Entry::new(Some(subject), action, target, outcome.as_ref().err()).about(about.unwrap_or_default()),
            );
        }
        outcome
    }

    pub(crate) fn require<'a>(&self, action: &'static str, right: Right, target: impl Into<Target<'a>>) -> Result<()> {
        self.require_about(action, "", right, target.into())
    }

    /// For what happens too often to be recorded.
    pub(crate) fn require_unrecorded_admin<'a>(
        &self,
        action: &'static str,
        target: impl Into<Target<'a>>,
    ) -> Result<()> {
        let (right, target) = (Right::Admin, target.into());
        let is_allowed = |caller: &Caller, tenancy: &Tenancy| caller.rely_on(tenancy, right, target, false).are_all();
        self.check((action, None), (Some(target), Some(right)), is_allowed)
    }

    /// `name` goes into the audit.
    fn require_about(&self, action: &'static str, name: &str, right: Right, target: Target<'_>) -> Result<()> {
        let is_allowed = |caller: &Caller, tenancy: &Tenancy| caller.rely_on(tenancy, right, target, false).are_all();
        self.check((action, Some(name)), (Some(target), Some(right)), is_allowed)
    }

    /// For an action that a right on some keys may allow. The caller must keep to the keys that this gives.
    pub(crate) fn require_keys<'a>(
        &self,
        action: &'static str,
        right: Right,
        target: impl Into<Target<'a>>,
        suffice: impl FnOnce(&Keys) -> bool,
    ) -> Result<Keys> {
        let (target, mut keys) = (target.into(), Keys::default());
        self.check((action, Some("")), (Some(target), Some(right)), |caller, tenancy| {
            keys = caller.rely_on(tenancy, right, target, true);
            keys.prefixes().is_none_or(|prefixes| !prefixes.is_empty() && suffice(&keys))
        })?;
        Ok(keys)
    }

    /// As [`Self::require_keys`], where any keys will do.
    pub(crate) fn require_some<'a>(
        &self,
        action: &'static str,
        right: Right,
        target: impl Into<Target<'a>>,
    ) -> Result<Keys> {
        self.require_keys(action, right, target, |_| true)
    }

    /// Any right on any part of `target` lets a caller know of it.
    pub(crate) fn require_any<'a>(&self, action: &'static str, target: impl Into<Target<'a>>) -> Result<()> {
        let target = target.into();
        self.check((action, None), (Some(target), None), |_, _| self.may_know(target))
    }

    /// For an action that changes something, and so is recorded even if it is allowed.
    pub(crate) fn require_cluster_admin(&self, action: &'static str, about: &str) -> Result<()> {
        self.check((action, Some(about)), (None, Some(Right::Admin)), |_, _| false)
    }

    /// For what shows every tenant's names or load.
    pub fn check_may_watch_cluster(&self) -> Result<()> {
        self.check(("watch the cluster", None), (None, None), |_, _| false)
    }

    /// For a listing that shows each caller its own part.
    pub(crate) fn require_token(&self) -> Result<()> {
        self.check(("list", None), (None, None), |_, _| true)
    }

    pub(crate) fn may_know<'a>(&self, target: impl Into<Target<'a>>) -> bool {
        let target = target.into();
        self.has_grant(target.tenant, |grant| grant.touches(target))
    }

    /// `None` on a server without tokens.
    pub(crate) fn subject(&self) -> Option<String> {
        Some(self.guard.as_ref()?.caller.as_ref()?.claims.sub.clone())
    }

    pub(crate) fn is_cluster_admin(&self) -> bool {
        self.has_grant("", |_| false)
    }

    /// Decides without recording anything.
    pub(crate) fn has_grant(&self, tenant: &str, is_wanted: impl Fn(&Grant) -> bool) -> bool {
        let Some(guard) = &self.guard else { return true };
        guard.caller.as_ref().is_some_and(|caller| {
            let Claims { sub, esker_admin, .. } = &caller.claims;
            *esker_admin || self.context.roster().view.tenancy.grants(tenant, sub).any(is_wanted)
        })
    }
}

/// A certificate expires, and is revoked, as a token of its dates would.
fn claims_of(Certified { name, not_before, not_after }: &Certified) -> Result<Claims> {
    let unnamed = |_| Error::unauthenticated("the client's certificate has no common name that can be a subject");
    check_subject(name).map_err(unnamed)?;
    Ok(Claims { sub: name.clone(), iat: Some(*not_before as f64), exp: Some(*not_after as f64), esker_admin: false })
}

fn no_token() -> Error {
    Error::unauthenticated("this server needs a token")
}
