//! The name of one delivery. Users see it as an opaque string.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Offset, Result, limits};

/// One delivery of one record, within its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub offset: Offset,
    /// From 1.
    pub delivery: u32,
    /// Tells deliveries with the same count apart, as after a redrive.
    pub serial: u16,
}

/// Which of a subscription's topics a record came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    /// The topic that the subscription belongs to.
    Own,
    Partition(u32),
    /// Of a namespace's subscription: the topic's or the partition's name in the namespace.
    Topic(Arc<str>),
}

/// What all ack ids of one topic's subscription share.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Issuer {
    /// Tells the subscription from others, and from an earlier one of its name.
    pub tag: u32,
    /// Rises with each seek and each restore, after which an offset's earlier deliveries mean nothing.
    pub era: u64,
    pub source: Source,
}

/// The text after the stamp's.
impl fmt::Display for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}.{:x}", self.tag, self.era)?;
        match &self.source {
            Source::Own => Ok(()),
            Source::Partition(partition) => write!(f, ".p{partition}"),
            Source::Topic(name) => write!(f, ".t{name}"),
        }
    }
}

impl Issuer {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.');
        let (tag, era) = (u32::from_str_radix(parts.next()?, 16).ok()?, u64::from_str_radix(parts.next()?, 16).ok()?);
        let source = match parts.next().map(|source| source.split_at_checked(1)) {
            None => Source::Own,
            Some(Some(("p", partition))) => Source::Partition(partition.parse().ok()?),
            Some(Some(("t", name))) if name.len() <= limits::NAME_BYTES => Source::Topic(name.into()),
            Some(_) => return None,
        };
        Some(Self { tag, era, source })
    }
}

/// As text, `{stamp}.{issuer}`: ASCII that needs no escape in JSON or a URL. Clients hold these across upgrades.
#[derive(Clone, Copy, Debug)]
pub struct AckId<'a>(pub Stamp, pub &'a Issuer);

impl fmt::Display for AckId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Stamp { offset, delivery, serial }, issuer) = self;
        write!(f, "{offset}.{delivery}.{serial}.{issuer}")
    }
}

/// Ack ids, grouped by their issuer.
#[derive(Clone, Debug, Default)]
pub struct AckIds {
    groups: Vec<(Issuer, Vec<Stamp>)>,
    group_of: HashMap<Issuer, usize>,
    /// The text of the last issuer that was parsed, with its group.
    last: Option<(String, usize)>,
}

impl AckIds {
    pub fn parse<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> Result<Self> {
        let mut ids = Self::default();
        for (count, text) in (1..).zip(texts) {
            if count > limits::ACK_RECORDS {
                return Err(super::requests::too_many_acks());
            }
            let malformed = || Error::invalid(format!("{} is not an ack id that Esker gave", quoted(text.as_ref())));
            ids.push_text(text.as_ref()).ok_or_else(malformed)?;
        }
        Ok(ids)
    }

    fn push_text(&mut self, text: &str) -> Option<()> {
        let (offset, rest) = leading_number(text)?;
        let (delivery, rest) = leading_number(rest)?;
        let (serial, issuer) = leading_number(rest)?;
        let stamp =
            Stamp { offset: Offset(offset), delivery: delivery.try_into().ok()?, serial: serial.try_into().ok()? };
        let group = match &self.last {
            Some((last, group)) if last == issuer => *group,
            _ => {
                let group = self.group(&Issuer::parse(issuer)?);
                self.last = Some((issuer.to_owned(), group));
                group
            }
        };
        self.groups[group].1.push(stamp);
        Some(())
    }

    fn group(&mut self, issuer: &Issuer) -> usize {
        *self.group_of.entry(issuer.clone()).or_insert_with(|| {
            self.groups.push((issuer.clone(), Vec::new()));
            self.groups.len() - 1
        })
    }

    pub fn add(&mut self, issuer: &Issuer, stamps: &[Stamp]) {
        if !stamps.is_empty() {
            let group = self.group(issuer);
            self.groups[group].1.extend(stamps);
        }
    }

    pub fn len(&self) -> usize {
        self.groups.iter().map(|(_, stamps)| stamps.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = AckId<'_>> {
        self.groups.iter().flat_map(|(issuer, stamps)| stamps.iter().map(move |stamp| AckId(*stamp, issuer)))
    }

    pub fn into_groups(self) -> Vec<(Issuer, Vec<Stamp>)> {
        self.groups
    }
}

/// The digits before the first dot, and the text after it.
fn leading_number(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.split_at(text.bytes().position(|byte| !byte.is_ascii_digit())?);
    Some((digits.parse().ok()?, rest.strip_prefix('.')?))
}
