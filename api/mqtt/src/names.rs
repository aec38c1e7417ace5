//! MQTT's topic names and filters. A name's first level is a topic, and the rest is the key.

use std::fmt::Write;

use esker_socket::names::escaped;
use esker_types::{Error, Namespace, Result, TopicName, limits, quoted};

/// The topic of names that begin with a slash.
const EMPTY_LEVEL: &str = "_";

fn check_text(text: &str) -> Result<()> {
    match text.is_empty() || text.len() > limits::NOTE_NAME_BYTES || text.contains('\0') {
        true => Err(Error::invalid(format!("a topic must have 1 to {} bytes, without NUL", limits::NOTE_NAME_BYTES))),
        false => Ok(()),
    }
}

/// Its first level, and the rest.
pub(crate) fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once('/').map_or((name, None), |(first, rest)| (first, Some(rest)))
}

fn topic_of_level(namespace: &Namespace, level: &str) -> Result<TopicName> {
    namespace.topic(&escaped(if level.is_empty() { EMPTY_LEVEL } else { level }))
}

pub(crate) fn topic_of(namespace: &Namespace, name: &str) -> Result<TopicName> {
    check_text(name)?;
    if name.contains(['+', '#']) {
        return Err(Error::invalid(format!("{} has a wildcard, so it is no topic name", quoted(name))));
    }
    topic_of_level(namespace, split(name).0)
}

/// What a name cannot hold of another protocol's key becomes `%` and two hexadecimal digits.
pub(crate) fn name_of(level: &str, key: Option<&[u8]>) -> String {
    let mut name = level.to_owned();
    let Some(key) = key else { return name };
    name.push('/');
    for chunk in key[..key.len().min(16 * limits::KIB)].utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '+' | '#' | '\0' => _ = write!(name, "%{:02X}", character as u8),
                _ => name.push(character),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(name, "%{byte:02X}"));
    }
    name
}

pub(crate) struct Filter<'a> {
    /// That of `$share/GROUP/…`.
    pub group: Option<&'a str>,
    pub pattern: &'a str,
    /// `None` if its first level is a wildcard.
    pub topic: Option<TopicName>,
}

impl<'a> Filter<'a> {
    pub fn parse(namespace: &Namespace, text: &'a str) -> Result<Self> {
        check_text(text)?;
        let (group, pattern) = match text.strip_prefix("$share/").map(split) {
            Some((group, pattern)) => (Some(group), pattern.unwrap_or_default()),
            None => (None, text),
        };
        let is_sound = |level: &str| level == "+" || !level.contains(['+', '#']);
        let before_tail = if pattern == "#" { "+" } else { pattern.strip_suffix("/#").unwrap_or(pattern) };
        if pattern.is_empty()
            || !before_tail.split('/').all(is_sound)
            || group.is_some_and(|it| it.is_empty() || it.contains(['+', '#']))
        {
            return Err(Error::invalid(format!("{} is not a topic filter", quoted(text))));
        }
        let first = Some(split(pattern).0).filter(|level| !["+", "#"].contains(level));
        Ok(Self { group, pattern, topic: first.map(|level| topic_of_level(namespace, level)).transpose()? })
    }
}

/// What every name that the pattern matches begins with.
pub(crate) fn fixed_start(pattern: &str) -> &str {
    match pattern.find(['+', '#']).map(|at| pattern.split_at(at)) {
        Some((start, "#")) => start.strip_suffix('/').unwrap_or(start),
        Some((start, _)) => start,
        None => pattern,
    }
}

pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    if name.starts_with('$') && pattern.starts_with(['+', '#']) {
        return false;
    }
    let mut levels = name.split('/');
    for wanted in pattern.split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            (wanted, Some(level)) if wanted == "+" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}
