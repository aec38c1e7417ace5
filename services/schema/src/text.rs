//! Reads JSON where it lies. All but [`checked`] take text that has passed it, or a part of such text.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use serde_json::Value;
use serde_json::value::RawValue;

use crate::walk::{Checked, Fault, require};

pub(crate) fn utf8(bytes: &[u8]) -> Checked<&str> {
    str::from_utf8(bytes).map_err(|error| Fault::new(format!("byte {} is not UTF-8", error.valid_up_to())))
}

/// One JSON value, without the whitespace around it.
pub(crate) fn checked(bytes: &[u8], nesting: usize) -> Checked<&str> {
    let value: &RawValue =
        serde_json::from_str(utf8(bytes)?).map_err(|error| Fault::new(format!("it is not JSON: {error}")))?;
    require(extent(value.get()).1 <= nesting, || format!("it is nested deeper than {nesting} levels"))?;
    Ok(value.get())
}

/// The length and depth of the value that `text` starts with.
fn extent(text: &str) -> (usize, usize) {
    let (bytes, mut at, mut depth, mut deepest) = (text.as_bytes(), 0, 0, 0);
    while at < bytes.len() {
        match bytes[at] {
            b'"' => {
                at += 1;
                while bytes[at] != b'"' {
                    at += if bytes[at] == b'\\' { 2 } else { 1 };
                }
            }
            b',' | b':' | b']' | b'}' | b' ' | b'\t' | b'\r' | b'\n' if depth == 0 => break,
            b'[' | b'{' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    (at, deepest)
}

/// An array's items, or an object's keys and values by turns.
pub(crate) fn items(container: &str) -> impl Iterator<Item = &str> {
    let mut rest = &container[1..];
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches([',', ':', ' ', '\t', '\r', '\n']);
        let item;
        (item, rest) = rest.split_at(extent(rest).0);
        (!item.is_empty()).then_some(item)
    })
}

/// Each key, still in its quotes, and its value.
pub(crate) fn members(object: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = items(object);
    std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
}

pub(crate) fn unquoted(string: &str) -> Cow<'_, str> {
    let inner = Cow::Borrowed(&string[1..string.len() - 1]);
    // Half a surrogate pair is no character, and stays as it is written.
    if inner.contains('\\') { serde_json::from_str(string).map_or(inner, Cow::Owned) } else { inner }
}

/// The name of the value's type in JSON Schema.
pub(crate) fn kind(value: &str) -> &'static str {
    match value.as_bytes()[0] {
        b'{' => "object",
        b'[' => "array",
        b'"' => "string",
        b'n' => "null",
        b't' | b'f' => "boolean",
        _ => "number",
    }
}

/// JSON that is the same for equal values.
pub(crate) fn canonical(value: &str) -> String {
    match kind(value) {
        "object" => {
            let mut all: Vec<_> = members(value).map(|(key, value)| (canonical(key), value)).collect();
            all.sort_by(|a, b| a.0.cmp(&b.0));
            joined('{', all.into_iter().map(|(key, value)| key + ":" + &canonical(value)), '}')
        }
        "array" => joined('[', items(value).map(canonical), ']'),
        "string" => Value::from(unquoted(value)).to_string(),
        "number" => Decimal::of(value).to_string(),
        _ => value.to_owned(),
    }
}

fn joined(open: char, parts: impl Iterator<Item = String>, close: char) -> String {
    let mut text = String::from(open);
    for (index, part) in parts.enumerate() {
        text.extend((index > 0).then_some(','));
        text += &part;
    }
    text.push(close);
    text
}

/// A number without rounding: `0.digits` times ten to the `point`. No zero leads or ends the digits.
#[derive(PartialEq, Eq)]
pub(crate) struct Decimal {
    sign: i8,
    point: i64,
    digits: String,
}

impl Decimal {
    pub(crate) fn of(number: &str) -> Self {
        let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
        let exponent = exponent.parse().unwrap_or(if exponent.starts_with('-') { i32::MIN } else { i32::MAX });
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        match all.trim_start_matches('0') {
            "" => Self { sign: 0, point: 0, digits: String::new() },
            digits => Self {
                sign: if mantissa.starts_with('-') { -1 } else { 1 },
                point: digits.len() as i64 - fraction.len() as i64 + i64::from(exponent),
                digits: digits.trim_end_matches('0').to_owned(),
            },
        }
    }

    /// The power of ten of the last digit.
    pub(crate) fn scale(&self) -> i64 {
        self.point - self.digits.len() as i64
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.scale() >= 0
    }

    /// `unit` is above zero, and has the digits of a 64-bit number at most.
    pub(crate) fn is_multiple_of(&self, unit: &Self) -> bool {
        let (zeros, divisor) = (self.scale() - unit.scale(), unit.digits.parse::<u128>().unwrap_or(1));
        // Further zeros bring no factor of 2 or 5 that the divisor could still need.
        let digits = self.digits.bytes().chain((0..zeros.min(64)).map(|_| b'0'));
        let remainder = digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit - b'0')) % divisor);
        self.sign == 0 || (zeros >= 0 && remainder == 0)
    }

    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        let size = (self.point, &self.digits).cmp(&(other.point, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, digits) = (if self.sign < 0 { "-" } else { "" }, &self.digits);
        match self.scale() {
            _ if self.sign == 0 => f.write_str("0"),
            zeros @ 0..=6 => write!(f, "{sign}{digits}{}", "0".repeat(zeros as usize)),
            scale => write!(f, "{sign}{digits}e{scale}"),
        }
    }
}
