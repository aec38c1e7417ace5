//! Topic and namespace names, checked once where they enter.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Result, limits};

const PARTITION_INFIX: &str = "-partition-";

/// `tenant/namespace`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Namespace(Arc<str>);

/// `tenant/namespace/name`. Names differ by case, and none is ever used as a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TopicName(Arc<str>);

/// A group of topics. Each pool of bookies has [`limits::SLOTS`] in a row, and a shard holds a range of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Slot(pub u16);

impl Slot {
    /// In the first pool. Stored data depends on this hash: it must never change.
    pub fn of(name: &str) -> Self {
        Self((twox_hash::XxHash64::oneshot(0, name.as_bytes()) % u64::from(limits::SLOTS)) as u16)
    }

    /// All those of the pool that this one is in.
    pub fn pool(self) -> Range<Self> {
        let first = self.0 - self.0 % limits::SLOTS;
        Self(first)..Self(first.saturating_add(limits::SLOTS))
    }

    /// The one that has this one's place in the pool of `other`.
    #[must_use]
    pub fn in_pool_of(self, other: Self) -> Self {
        Self(other.pool().start.0 + self.0 % limits::SLOTS)
    }
}

pub(crate) fn check_part(what: &str, part: &str) -> Result<()> {
    let refuse = |why: String| Err(Error::invalid(format!("{} is not a valid {what} name: {why}", quoted(part))));
    let allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.' | '=' | ':');
    if part.is_empty() {
        return refuse("it is empty".into());
    }
    if let Some(bad) = part.chars().find(|c| !allowed(c)) {
        return refuse(format!("it contains {bad:?}; use ASCII letters, digits and - _ . = :"));
    }
    if part.len() > limits::NAME_BYTES {
        return refuse(format!("it is longer than {} characters", limits::NAME_BYTES));
    }
    if part == "." || part == ".." {
        return refuse("a URL would read it as a path".into());
    }
    Ok(())
}

impl Namespace {
    pub fn new(tenant: &str, namespace: &str) -> Result<Self> {
        check_part("tenant", tenant)?;
        check_part("namespace", namespace)?;
        Ok(Self(format!("{tenant}/{namespace}").into()))
    }

    pub fn topic(&self, name: &str) -> Result<TopicName> {
        check_part("topic", name)?;
        Ok(TopicName(format!("{self}/{name}").into()))
    }

    /// A bare name is in this namespace, and a full one in its own.
    pub fn resolve(&self, name: &str) -> Result<TopicName> {
        if name.contains('/') { name.parse() } else { self.topic(name) }
    }

    pub fn tenant(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl Borrow<str> for Namespace {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("public/default".into())
    }
}

impl FromStr for Namespace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once('/') {
            Some((tenant, namespace)) => Self::new(tenant, namespace),
            None => Err(Error::invalid(format!("{} is not a namespace: write TENANT/NAMESPACE", quoted(text)))),
        }
    }
}

impl TopicName {
    pub const TEMPORARY: &str = "temporary:";

    pub fn new(tenant: &str, namespace: &str, name: &str) -> Result<Self> {
        Namespace::new(tenant, namespace)?.topic(name)
    }

    pub fn tenant(&self) -> &str {
        self.0.split('/').next().unwrap_or_default()
    }

    pub fn namespace(&self) -> Namespace {
        Namespace(self.namespace_text().into())
    }

    pub fn namespace_text(&self) -> &str {
        self.0.rsplit_once('/').unwrap_or_default().0
    }

    /// The last of the three parts.
    pub fn local_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn partition(&self, partition: u32) -> Result<Self> {
        let suffix = format!("{PARTITION_INFIX}{partition}");
        if self.local_name().len() + suffix.len() > limits::NAME_BYTES {
            let most = limits::NAME_BYTES - suffix.len();
            return Err(Error::invalid(format!(
                "the name must leave room for {suffix}: use {most} characters at most"
            )));
        }
        Ok(Self(format!("{self}{suffix}").into()))
    }

    /// The topic that this one is a partition of, if its name is anything to go by.
    pub fn parent(&self) -> Option<Self> {
        self.namespace().topic(Self::local_parent(self.local_name())?).ok()
    }

    pub(crate) fn local_parent(local_name: &str) -> Option<&str> {
        let (parent, number) = local_name.rsplit_once(PARTITION_INFIX)?;
        number.parse::<u32>().is_ok().then_some(parent)
    }

    /// In the first pool.
    pub fn slot(&self) -> Slot {
        Slot::of(&self.0)
    }

    /// One that stands for a queue which ends with its clients. No append creates it, and a consumer may delete it.
    pub fn is_temporary(&self) -> bool {
        self.local_name().starts_with(Self::TEMPORARY)
    }
}

/// Takes `tenant/namespace/name`, or a bare name in `public/default`.
impl FromStr for TopicName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.splitn(4, '/').collect::<Vec<_>>()[..] {
            [name] => Namespace::default().topic(name),
            [tenant, namespace, name] => Self::new(tenant, namespace, name),
            _ => Err(Error::invalid(format!("{} is not a topic: write NAME or TENANT/NAMESPACE/NAME", quoted(text)))),
        }
    }
}

/// The conversions of a checked string, built on its `FromStr`.
macro_rules! checked_text {
    ($name:ident) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = Error;

            fn try_from(text: String) -> Result<Self> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(name: $name) -> Self {
                name.as_str().to_owned()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use checked_text;

checked_text!(Namespace);
checked_text!(TopicName);
