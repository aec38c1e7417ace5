//! Exchanges with their bindings, and how they route.

use std::collections::{BTreeMap, BTreeSet};

use esker_broker::Note;
use esker_types::{Result, TopicName};
use serde::{Deserialize, Serialize};

use super::Topology;
use crate::refusal::{Outcome, Refusal};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Direct,
    Fanout,
    Topic,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub queue: String,
    pub topic: TopicName,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Exchange {
    pub kind: Kind,
    pub is_durable: bool,
    pub auto_deletes: bool,
    pub is_internal: bool,
    /// By their key.
    pub bindings: BTreeMap<String, BTreeSet<Binding>>,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        [("direct", Self::Direct), ("fanout", Self::Fanout), ("topic", Self::Topic)]
            .into_iter()
            .find(|it| it.0 == name)
            .map(|it| it.1)
    }
}

fn words(key: &str) -> Vec<&str> {
    if key.is_empty() { Vec::new() } else { key.split('.').collect() }
}

/// `*` is one word, and `#` any number. Only the latest `#` is ever tried again, so no pattern is slow.
fn matches(pattern: &[&str], key: &[&str]) -> bool {
    let (mut in_pattern, mut in_key, mut retry) = (0, 0, None);
    while in_key < key.len() {
        match (pattern.get(in_pattern), retry) {
            (Some(&"#"), _) => (in_pattern, retry) = (in_pattern + 1, Some((in_pattern + 1, in_key + 1))),
            (Some(&word), _) if word == "*" || word == key[in_key] => {
                (in_pattern, in_key) = (in_pattern + 1, in_key + 1)
            }
            (_, Some((after, from))) => (in_pattern, in_key, retry) = (after, from, Some((after, from + 1))),
            (_, None) => return false,
        }
    }
    pattern[in_pattern..].iter().all(|word| *word == "#")
}

impl Exchange {
    /// Those that every virtual host has.
    fn predeclared(name: &str) -> Option<Self> {
        let kind = Kind::named(name.strip_prefix("amq.")?)?;
        Some(Self { kind, is_durable: true, auto_deletes: false, is_internal: false, bindings: BTreeMap::new() })
    }

    pub fn route(&self, key: &str) -> BTreeSet<TopicName> {
        let topics =
            |bindings: &BTreeSet<Binding>| bindings.iter().map(|binding| binding.topic.clone()).collect::<Vec<_>>();
        let key_words = words(key);
        match self.kind {
            Kind::Direct => self.bindings.get(key).into_iter().flat_map(topics).collect(),
            Kind::Fanout => self.bindings.values().flat_map(topics).collect(),
            Kind::Topic => self
                .bindings
                .iter()
                .filter(|(it, _)| matches(&words(it), &key_words))
                .flat_map(|(_, it)| topics(it))
                .collect(),
        }
    }
}

impl Topology {
    pub fn exchange_note(&self, name: &str) -> Result<Note<Exchange>> {
        self.notes("amqp-exchanges").note(name)
    }

    /// As of the note's last read.
    pub fn exchange_in<'a>(note: &'a Note<Exchange>, name: &str) -> Outcome<std::borrow::Cow<'a, Exchange>> {
        let known = note.get().map(std::borrow::Cow::Borrowed);
        known
            .or_else(|| Exchange::predeclared(name).map(std::borrow::Cow::Owned))
            .ok_or_else(|| Refusal::missing("exchange", name))
    }

    /// `change` may run more than once.
    pub async fn change_exchange(&self, name: &str, change: impl Fn(&mut Option<Exchange>) -> Outcome) -> Outcome {
        let mut note = self.exchange_note(name)?;
        let changed = note.update(|stored| {
            let mut exchange = stored.clone().or_else(|| Exchange::predeclared(name));
            change(&mut exchange)?;
            *stored = exchange.filter(|exchange| Some(exchange) != Exchange::predeclared(name).as_ref());
            Ok(())
        });
        changed.await?
    }

    /// Without a key, under all keys.
    pub async fn unbind(&self, exchange: &str, binding: &Binding, key: Option<&str>) -> Outcome {
        let unbound = self.change_exchange(exchange, |stored| {
            let Some(exchange) = stored else { return Ok(()) };
            let was_bound = !exchange.bindings.is_empty();
            exchange.bindings.retain(|own, bindings| {
                if key.is_none_or(|key| key == own) {
                    bindings.remove(binding);
                }
                !bindings.is_empty()
            });
            stored.take_if(|exchange| was_bound && exchange.auto_deletes && exchange.bindings.is_empty());
            Ok(())
        });
        unbound.await
    }
}
