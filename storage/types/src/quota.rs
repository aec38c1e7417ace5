//! How far a topic's subscriptions may fall behind.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What happens when a subscription's backlog has reached the quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum QuotaPolicy {
    /// Appends are refused as `throttled`.
    #[default]
    Hold,
    /// The subscription passes over its oldest records.
    Skip,
}

/// Limits on each subscription's backlog. A part that is `None` is left out, and `Some(None)` lifts a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BacklogQuota {
    pub records: Option<Option<u64>>,
    /// In stored bytes, as retention counts them.
    pub size: Option<Option<u64>>,
    pub policy: Option<QuotaPolicy>,
}

impl BacklogQuota {
    /// Lifts both limits, even in a merge.
    pub const LIFTED: Self = Self { records: Some(None), size: Some(None), policy: None };

    pub fn max_records(&self) -> Option<u64> {
        self.records.flatten()
    }

    pub fn max_bytes(&self) -> Option<u64> {
        self.size.flatten()
    }

    /// `None` if there is no limit.
    pub fn enforced_by(&self) -> Option<QuotaPolicy> {
        self.max_records().or(self.max_bytes()).map(|_| self.policy.unwrap_or_default())
    }

    pub(crate) fn check(&self) -> Result<()> {
        if [self.max_records(), self.max_bytes()].contains(&Some(0)) {
            return Err(Error::invalid("a backlog quota of zero would let no record through"));
        }
        Ok(())
    }

    /// The policy goes with the last limit.
    pub(crate) fn merged_into(self, current: Self) -> Result<Self> {
        let limit = |given: Option<Option<u64>>, current| given.or(current).filter(Option::is_some);
        let (records, size) = (limit(self.records, current.records), limit(self.size, current.size));
        match (records.or(size), self.policy) {
            (Some(_), policy) => Ok(Self { records, size, policy: policy.or(current.policy) }),
            (None, Some(_)) => Err(Error::invalid("a backlog quota's policy needs a limit: give records or a size")),
            (None, None) => Ok(Self::default()),
        }
    }
}
