//! How long a topic keeps its records.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::units::{format_exact_duration, format_exact_size, parse_duration, parse_size};
use crate::{Error, Result};

const FOREVER: &str = "forever";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Keep<T> {
    Forever,
    UpTo(T),
}

/// A record expires once it is past any bound. A bound that is `None` is not given, and so is forever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub time: Option<Keep<Duration>>,
    pub size: Option<Keep<u64>>,
    /// Whether a record also expires once every subscription has acknowledged it and all before it.
    pub acknowledged: Option<bool>,
    /// Whether `time` and `size` spare the records from the oldest that a subscription has not acknowledged.
    pub keep_backlog: Option<bool>,
}

impl Retention {
    pub fn max_age(&self) -> Option<Duration> {
        if let Some(Keep::UpTo(age)) = self.time { Some(age) } else { None }
    }

    pub fn max_bytes(&self) -> Option<u64> {
        if let Some(Keep::UpTo(bytes)) = self.size { Some(bytes) } else { None }
    }

    pub fn removes_acknowledged(&self) -> bool {
        self.acknowledged == Some(true)
    }

    pub fn keeps_backlog(&self) -> bool {
        self.keep_backlog == Some(true)
    }

    /// Whether an ack can let records go.
    pub fn follows_acks(&self) -> bool {
        self.removes_acknowledged() || (self.keeps_backlog() && !self.is_forever())
    }

    pub fn is_forever(&self) -> bool {
        self.max_age().is_none() && self.max_bytes().is_none() && !self.removes_acknowledged()
    }

    pub(crate) fn merged_into(self, current: Self) -> Self {
        let acknowledged = self.acknowledged.or(current.acknowledged).filter(|removed| *removed);
        let keep_backlog = self.keep_backlog.or(current.keep_backlog).filter(|kept| *kept);
        Self { time: self.time.or(current.time), size: self.size.or(current.size), acknowledged, keep_backlog }
    }
}

/// Other systems read zero as "no limit", and here it would remove every record.
fn parse<T: Default + PartialEq>(text: &str, parse_bound: fn(&str) -> Result<T>) -> Result<Keep<T>> {
    if text == FOREVER {
        return Ok(Keep::Forever);
    }
    match parse_bound(text) {
        Ok(bound) if bound == T::default() => {
            Err(Error::invalid(format!("zero would keep nothing; for no limit, write {FOREVER}")))
        }
        Ok(bound) => Ok(Keep::UpTo(bound)),
        Err(error) => Err(Error::invalid(format!("{error}, or {FOREVER}"))),
    }
}

impl FromStr for Keep<Duration> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, parse_duration)
    }
}

impl FromStr for Keep<u64> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, parse_size)
    }
}

impl fmt::Display for Keep<Duration> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Forever => f.pad(FOREVER),
            Self::UpTo(age) => f.pad(&format_exact_duration(*age)),
        }
    }
}

impl fmt::Display for Keep<u64> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Forever => f.pad(FOREVER),
            Self::UpTo(bytes) => f.pad(&format_exact_size(*bytes)),
        }
    }
}
