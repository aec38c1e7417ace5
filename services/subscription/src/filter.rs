//! Decides which records are a subscription's.

use std::collections::HashSet;

use esker_types::subscription::{Filter, Match};
use esker_types::{Error, Record, Result, limits};
use regex::bytes::{Regex, RegexBuilder};

/// A record with this header is a dead letter that was appended again for the one subscription that it names.
pub const REDRIVEN_FOR: &str = "esker-redriven-for";

/// A regex that must match all of its input.
pub fn whole_match(pattern: &str) -> Result<Regex> {
    if pattern.len() > limits::FILTER_BYTES {
        return Err(Error::too_large(format!("a regex may have {} bytes at most", limits::FILTER_BYTES)));
    }
    let build = |text: &str| RegexBuilder::new(text).size_limit(limits::REGEX_BYTES).build();
    // First alone, so that an unbalanced parenthesis cannot close the group around it.
    build(pattern).and_then(|_| build(&format!(r"\A(?:{pattern})\z"))).map_err(|error| {
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::invalid(format!("{:?} is not a valid regex: {cause}", pattern.chars().take(64).collect::<String>()))
    })
}

#[derive(Clone)]
enum Matcher {
    OneOf(HashSet<Vec<u8>>),
    Prefix(Vec<u8>),
    Regex(Regex),
}

impl Matcher {
    fn new(given: &Match) -> Result<Self> {
        Ok(match given {
            Match::OneOf(values) => Self::OneOf(values.iter().map(|value| value.clone().into_bytes()).collect()),
            Match::Prefix(prefix) => Self::Prefix(prefix.clone().into_bytes()),
            Match::Regex(pattern) => Self::Regex(whole_match(pattern)?),
        })
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        match self {
            Self::OneOf(values) => values.contains(bytes),
            Self::Prefix(prefix) => bytes.starts_with(prefix),
            Self::Regex(regex) => regex.is_match(bytes),
        }
    }
}

#[derive(Clone, Default)]
pub struct CompiledFilter {
    /// What [`REDRIVEN_FOR`] must say.
    subscription: String,
    key: Option<Matcher>,
    headers: Vec<(String, Matcher)>,
}

impl CompiledFilter {
    pub fn new(filter: Option<&Filter>, subscription: &str) -> Result<Self> {
        let headers = filter.iter().flat_map(|filter| &filter.headers);
        Ok(Self {
            subscription: subscription.to_owned(),
            key: filter.and_then(|filter| filter.key.as_ref()).map(Matcher::new).transpose()?,
            headers: headers.map(|(name, given)| Ok((name.clone(), Matcher::new(given)?))).collect::<Result<_>>()?,
        })
    }

    pub fn passes(&self, record: &Record<'_>) -> bool {
        let values = |wanted| record.headers.filter(move |(name, _)| *name == wanted).map(|(_, value)| value);
        self.key.as_ref().is_none_or(|matcher| record.key.is_some_and(|key| matcher.matches(key)))
            && self.headers.iter().all(|(name, matcher)| values(name.as_str()).any(|value| matcher.matches(value)))
            && values(REDRIVEN_FOR).all(|name| name == self.subscription.as_bytes())
    }
}
