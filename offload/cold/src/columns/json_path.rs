//! The way to one value inside a JSON text.

use std::str::FromStr;

use esker_types::{Error, Result};

use super::scanner::Scanner;
use super::value::unescape;

#[derive(Clone, Debug, Default)]
pub struct JsonPath(Vec<Step>);

#[derive(Clone, Debug)]
enum Step {
    Field(String),
    /// A negative index counts from the end.
    Item(i64),
}

impl JsonPath {
    pub fn item(index: i64) -> Self {
        Self(vec![Step::Item(index)])
    }

    /// The source text of the value. `None` if there is none, or if any part of `json` is not JSON.
    pub(super) fn find<'a>(&self, json: &'a [u8], buffer: &mut String) -> Option<&'a str> {
        let Some((first, rest)) = self.0.split_first() else { return Scanner::new(json)?.only_value() };
        rest.iter().try_fold(first.find(json, buffer)?, |inner, step| step.find(inner.as_bytes(), buffer))
    }
}

impl Step {
    fn find<'a>(&self, json: &'a [u8], buffer: &mut String) -> Option<&'a str> {
        let (scanner, mut found) = (Scanner::new(json)?, None);
        match self {
            Self::Field(wanted) => scanner.object(|member| {
                let (quoted, escaped) = member.string()?;
                let (name, value) = (&quoted[1..quoted.len() - 1], member.member_source()?);
                if *wanted == if escaped { unescape(name, buffer) } else { name } {
                    found = Some(value);
                }
                Some(())
            })?,
            &Self::Item(index) => {
                let wanted = if index < 0 { index + array_length(json)? } else { index };
                let mut place = 0;
                scanner.array(|item| {
                    if place == wanted {
                        found = Some(item);
                    }
                    place += 1;
                })?;
            }
        }
        found
    }
}

pub(super) fn array_length(json: &[u8]) -> Option<i64> {
    let mut length = 0;
    Scanner::new(json)?.array(|_| length += 1).map(|()| length)
}

/// `$`, or text that begins with `$.` or `$[`, is a path. Any other, such as `$ref`, is one field's name.
impl FromStr for JsonPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(mut rest) = text.strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        else {
            return Ok(Self(vec![Step::Field(text.to_owned())]));
        };
        let mut steps = Vec::new();
        while !rest.is_empty() {
            let (step, after) = first_step(rest).ok_or_else(|| {
                let shown = &rest[..rest.floor_char_boundary(64)];
                Error::invalid(format!(
                    "a JSON path cannot go on with {shown:?}: write one like $.a.\"b c\"[0], without wildcards"
                ))
            })?;
            steps.push(step);
            rest = after;
        }
        Ok(Self(steps))
    }
}

fn first_step(path: &str) -> Option<(Step, &str)> {
    if let Some(inside) = path.strip_prefix('[') {
        let (index, rest) = inside.split_once(']')?;
        let index = index.strip_prefix('#').filter(|from_end| from_end.starts_with('-')).unwrap_or(index);
        return Some((Step::Item(index.parse().ok()?), rest));
    }
    let path = path.strip_prefix('.')?;
    let (name, rest) = match path.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"')?,
        None => Some(path.split_at(path.find(['.', '[']).unwrap_or(path.len())))
            .filter(|(name, _)| !matches!(*name, "" | "*" | "**"))?,
    };
    Some((Step::Field(name.to_owned()), rest))
}
