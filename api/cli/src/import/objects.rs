//! Records from JSON: checks each value, and picks its key and time.

use std::fmt;
use std::time::Instant;

use esker_types::{Error, Record, Result};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::decode::Charset;
use super::json::{JsonLayout, Splitter, compact};
use super::text::{Next, Text, without_marks};
use super::times::Times;
use super::{ImportOptions, Row, listed, shown};

/// Field names kept for the message that lists them.
const NAMES_KEPT: usize = 100;

pub(super) struct Objects {
    splitter: Option<Splitter>,
    pub charset: Charset,
    fields: Fields,
    key: String,
    compacted: Vec<u8>,
}

impl Objects {
    pub fn new(layout: JsonLayout, options: &ImportOptions) -> Self {
        let wanted = [options.key_field.clone(), options.time_field.clone()];
        Self {
            splitter: (layout != JsonLayout::Lines).then(|| Splitter::new(layout)),
            charset: Charset::default(),
            fields: Fields { unseen: wanted.each_ref().map(Option::is_some), wanted, names: Vec::new(), values: 0 },
            key: String::new(),
            compacted: Vec::new(),
        }
    }

    /// `Ready(None)` is a blank line.
    pub fn next<'a>(
        &'a mut self,
        text: &'a mut Text,
        times: &mut Times,
        deadline: Option<Instant>,
    ) -> Result<Next<Option<Row<'a>>>> {
        let spread = self.splitter.is_some();
        let next = match &mut self.splitter {
            Some(splitter) => splitter.next(text, deadline)?,
            None => text.line(deadline)?,
        };
        let (line, bytes) = match next {
            Next::Ready((line, bytes)) => (line, without_marks(bytes)),
            Next::Idle => return Ok(Next::Idle),
            Next::End => return self.fields.check().map(|()| Next::End),
        };
        let here = |error: Error| error.at(format!("line {line}"));
        let json = self.charset.text(bytes, line).map_err(here)?;
        if json.trim_start().is_empty() {
            return Ok(Next::Ready(None));
        }
        esker_types::json::check_nesting(bytes).map_err(here)?;
        let [key, time] = self.fields.pick(json).map_err(|error| malformed(&error, json, line))?;
        let mut record = Record::of_value(json.as_bytes());
        if let Some(time) = time {
            let mut unescaped = String::new();
            record.event_time = times.parse(scalar(time, "--time-field", &mut unescaped).map_err(here)?, line)?;
        }
        if let Some(key) = key {
            record.key = Some(scalar(key, "--key-field", &mut self.key).map_err(here)?.as_bytes());
        }
        if spread {
            compact(json, &mut self.compacted);
            record.value = Some(&self.compacted);
        }
        Ok(Next::Ready(Some(Row { line, record })))
    }

    /// Refuses a wanted field that no value so far has had.
    pub fn check_fields(&self) -> Result<()> {
        self.fields.check()
    }
}

fn malformed(error: &serde_json::Error, json: &str, first_line: u64) -> Error {
    let lines_in = error.line().saturating_sub(1);
    let message = error.to_string();
    let cause = match message.rsplit_once(" at line ") {
        _ if error.is_eof() => "the value is cut short",
        Some((cause, _)) => cause,
        None => &message,
    };
    let (line, text) = (first_line + lines_in as u64, shown(json.lines().nth(lines_in).unwrap_or(json).trim()));
    Error::invalid(format!(
        "line {line}: not valid JSON ({cause} at column {}): {text}; correct or remove it, or use --format lines to \
         store any text",
        error.column()
    ))
}

/// A string's content, or the source text of a number or a boolean.
fn scalar<'a>(value: &'a RawValue, flag: &str, unescaped: &'a mut String) -> Result<&'a str> {
    let source = value.get();
    let refuse = |what: &str| Error::invalid(format!("{flag} picks {}, which is {what}", shown(source)));
    match source.as_bytes() {
        [b'{' | b'[', ..] => Err(refuse("not text or a number")),
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Ok(&source[1..source.len() - 1]),
        [b'"', ..] => {
            *unescaped = serde_json::from_str(source).map_err(|_| refuse("not valid Unicode"))?;
            Ok(unescaped)
        }
        _ => Ok(source),
    }
}

/// The key field and the time field, in that order.
struct Fields {
    wanted: [Option<String>; 2],
    unseen: [bool; 2],
    names: Vec<String>,
    values: u64,
}

type Picked<'a> = [Option<&'a RawValue>; 2];

impl Fields {
    fn check(&self) -> Result<()> {
        let Self { wanted, unseen, names, values } = self;
        let Some(missing) = (0..2).find(|&at| unseen[at] && *values > 0).and_then(|at| wanted[at].as_ref()) else {
            return Ok(());
        };
        let known = if names.is_empty() {
            "none has any field".to_owned()
        } else {
            format!("the fields are {}", listed(names))
        };
        Err(Error::invalid(format!("no record has a field {}; {known}", shown(missing))))
    }

    fn pick<'a>(&mut self, json: &'a str) -> serde_json::Result<Picked<'a>> {
        self.values += 1;
        let mut parser = serde_json::Deserializer::from_str(json);
        let picked = if self.wanted.iter().any(Option::is_some) && json.trim_start().starts_with('{') {
            parser.deserialize_map(self)?
        } else {
            IgnoredAny::deserialize(&mut parser).map(|_| [None; 2])?
        };
        parser.end().map(|()| picked)
    }
}

impl<'a> Visitor<'a> for &mut Fields {
    type Value = Picked<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Picked<'a>, A::Error> {
        let (mut picked, mut unescaped) = ([None; 2], String::new());
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let Ok(name) = scalar(name, "", &mut unescaped) else { continue };
            for (at, wanted) in self.wanted.iter().enumerate() {
                if wanted.as_deref() == Some(name) {
                    (picked[at], self.unseen[at]) = (Some(value).filter(|value| value.get() != "null"), false);
                }
            }
            let worth_listing = (self.unseen[0] || self.unseen[1]) && self.names.len() < NAMES_KEPT && name.len() < 256;
            if worth_listing && !self.names.iter().any(|known| known == name) {
                self.names.push(name.to_owned());
            }
        }
        Ok(picked)
    }
}
