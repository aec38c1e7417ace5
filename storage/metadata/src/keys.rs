//! Where each record lies in the store.

use std::fmt::Display;

pub(crate) const CLUSTER: &str = "cluster";
pub(crate) const TENANCY: &str = "tenancy";
pub(crate) const WIPE: &str = "wipe";
pub(crate) const SHARDS: &str = "shards/";
pub(crate) const ALIVE: &str = "alive/";
pub(crate) const BOOKIES: &str = "bookies/";
pub(crate) const DRAINING: &str = "draining/";

pub(crate) fn of(prefix: &str, id: impl Display) -> String {
    format!("{prefix}{id}")
}
