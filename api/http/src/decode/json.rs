//! Strict JSON parsing, with errors that say where.

use std::borrow::Cow;
use std::ops::Deref;

pub(crate) use esker_client::wire::Object;
use esker_types::{Error, Result};
use serde::Deserialize;
use serde_json::Deserializer;
use serde_json::error::Category;

use crate::failure::shortened;

/// A body as text, less its byte order mark.
pub(crate) fn text(body: &[u8]) -> Result<&str> {
    let advice = match body {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, 0, _, ..] | [_, 0, _, 0, ..] => {
            "the body is UTF-16: save it as UTF-8"
        }
        [0x1f, 0x8b, ..] => "the body is compressed with gzip: unpack it first",
        _ => {
            return str::from_utf8(body).map(without_bom).map_err(|error| {
                let line = 1 + memchr::memchr_iter(b'\n', &body[..error.valid_up_to()]).count();
                on_line(Error::invalid("the text is not UTF-8"), line)
            });
        }
    };
    Err(Error::invalid(advice))
}

pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

pub(crate) fn on_line(error: Error, line: usize) -> Error {
    error.at(format_args!("line {line}")).with("line", line as u64)
}

/// Parses a body that is one object.
pub(crate) fn object<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    match serde_json::from_str(text(body)?) {
        Ok(Object(object)) => Ok(object),
        Err(error) => Err(on_line(explain(&error), error.line().max(1))),
    }
}

/// As [`object`], but an error also names its field. That takes a second pass, so this is not for records.
pub(crate) fn document<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    let text = text(body)?;
    serde_json::from_str(text).map(|Object(object)| object).map_err(|cause| {
        let mut error = explain(&cause);
        if cause.is_data()
            && let Err(located) = serde_path_to_error::deserialize::<_, Object<T>>(&mut Deserializer::from_str(text))
            && let Some(field) = located.path().iter().next_back()
            && !error.message.contains(&format!("`{field}`"))
            && !error.message.starts_with(&field.to_string())
        {
            error = error.at(shortened(&located.path().to_string(), 64).escape_debug());
        }
        on_line(error, cause.line().max(1))
    })
}

/// What is wrong and in which column. The caller knows the line.
pub(crate) fn explain(error: &serde_json::Error) -> Error {
    let full = error.to_string();
    let cause = shortened(full.rsplit_once(" at line ").map_or(&full, |(cause, _)| cause), 300);
    let cause = match cause.rsplit_once(", expected ") {
        Some((found, "u64" | "usize")) => format!("{found}, expected a whole number that is not negative"),
        Some((found, "u32")) => format!("{found}, expected a whole number from 0 to {}", u32::MAX),
        _ => cause,
    };
    let column = error.column();
    let message = match error.classify() {
        Category::Data => format!("{cause} (column {column})"),
        _ => format!("malformed JSON: {cause} (column {column})"),
    };
    Error::invalid(message).with("column", column as u64)
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
