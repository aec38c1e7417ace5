//! One JSON value per line.

use std::borrow::Cow;
use std::fmt;

use esker_types::json::check_nesting;
use esker_types::{Batch, BatchBuilder, Error, Record, Result, Timestamp};
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json::{self, Text};
use crate::failure::{quoted, shortened};

/// The top-level fields from which each record takes its key and its times.
pub(crate) struct Picks {
    pub key_field: Option<String>,
    pub time_field: Option<String>,
    pub deliver_at_field: Option<String>,
    /// For the records that have none of their own.
    pub deliver_at: Option<Timestamp>,
}

pub(crate) fn decode(body: &[u8], picks: &Picks) -> Result<Batch> {
    let text = json::text(body)?;
    let mut builder = BatchBuilder::with_capacity(text.len() + text.len() / 8);
    let mut start = 0;
    for (index, end) in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]).enumerate() {
        // Files that were joined carry a byte order mark at each seam.
        let line = json::without_bom(&text[start..end]).trim_end_matches('\r');
        start = end + 1;
        if !line.trim_ascii_start().is_empty() {
            push_line(line, picks, &mut builder).map_err(|error| json::on_line(error, index + 1))?;
        }
    }
    Ok(builder.finish())
}

fn push_line(line: &str, picks: &Picks, builder: &mut BatchBuilder) -> Result<()> {
    check_nesting(line.as_bytes())?;
    let picked = picks.parse(line).map_err(|error| json::explain(&error))?;
    let in_field = |name: &Option<String>, error: Error| error.at(quoted(name.as_deref().unwrap_or_default()));
    let key = picked.key.map(key_of).transpose().map_err(|error| in_field(&picks.key_field, error))?;
    let event_time = picked.time.map(time_of).transpose().map_err(|error| in_field(&picks.time_field, error))?;
    let deliver_at =
        picked.deliver_at.map(time_of).transpose().map_err(|error| in_field(&picks.deliver_at_field, error))?;
    let (key, deliver_at) = (key.as_deref().map(str::as_bytes), deliver_at.or(picks.deliver_at));
    builder.push(&Record { key, event_time, deliver_at, ..Record::of_value(line.as_bytes()) })
}

fn string_of(source: &str) -> Result<Cow<'_, str>> {
    match serde_json::from_str(source) {
        Ok(Text(text)) => Ok(text),
        Err(_) => Err(Error::invalid("the string holds half of a surrogate pair")),
    }
}

fn key_of(source: &str) -> Result<Cow<'_, str>> {
    match source.as_bytes().first() {
        Some(b'"') => string_of(source),
        Some(b'{' | b'[') => Err(Error::invalid("a key must be a string, a number or a boolean")),
        _ => Ok(source.into()),
    }
}

fn time_of(source: &str) -> Result<Timestamp> {
    if source.starts_with('"') {
        return string_of(source)?.parse();
    }
    // A number could count seconds, milliseconds or microseconds, and a wrong guess would go unnoticed.
    let shown = shortened(source, 64);
    Err(Error::invalid(format!("{shown} is not an RFC 3339 time such as \"2026-01-01T10:00:00Z\"")))
}

/// The source text of the picked fields, where they are there and not null.
#[derive(Default)]
pub(crate) struct Picked<'a> {
    key: Option<&'a str>,
    time: Option<&'a str>,
    deliver_at: Option<&'a str>,
}

impl Picks {
    fn fields(&self) -> [Option<&str>; 3] {
        [self.key_field.as_deref(), self.time_field.as_deref(), self.deliver_at_field.as_deref()]
    }

    pub fn names_a_field(&self) -> bool {
        self.fields().iter().any(Option::is_some)
    }

    /// Checks the line and picks from it in one pass.
    fn parse<'a>(&self, line: &'a str) -> serde_json::Result<Picked<'a>> {
        if !self.names_a_field() || !line.trim_ascii_start().starts_with('{') {
            return serde_json::from_str(line).map(|IgnoredAny| Picked::default());
        }
        let mut parser = serde_json::Deserializer::from_str(line);
        let picked = parser.deserialize_map(self)?;
        parser.end().map(|()| picked)
    }
}

impl<'de> Visitor<'de> for &Picks {
    type Value = Picked<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Picked<'de>, A::Error> {
        let mut picked = Picked::default();
        while let Some(name) = map.next_key::<Text<'de>>()? {
            let wanted = self.fields().map(|field| field == Some(&*name));
            if !wanted.contains(&true) {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let source = map.next_value::<Option<&RawValue>>()?.map(RawValue::get);
            for (is_wanted, place) in
                wanted.into_iter().zip([&mut picked.key, &mut picked.time, &mut picked.deliver_at])
            {
                if is_wanted {
                    *place = source;
                }
            }
        }
        Ok(picked)
    }
}
