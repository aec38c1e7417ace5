//! A decoded value of any encoding, and its text.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::ops::Range;

use chrono::{DateTime, SecondsFormat, Utc};
use esker_types::shape::{Member, Scalar};

use super::value::{Value, unescape};

pub(super) const DAY_MICROS: i64 = 86_400_000_000;
/// The years 1 to 9999, which every reader can show.
pub(super) const TIMESTAMPS: Range<i64> = -719_162 * DAY_MICROS..2_932_897 * DAY_MICROS;

/// Times count microseconds, and lie within [`TIMESTAMPS`].
#[derive(Clone, Debug)]
pub(super) enum Datum<'a> {
    /// An object or array in JSON is its source, until a column asks for its parts.
    Plain(Value<'a>),
    Text(String),
    Bytes(&'a [u8]),
    Date(i32),
    Time(i64),
    Timestamp(i64),
    LocalTimestamp(i64),
    Decimal {
        digits: i128,
        scale: u8,
    },
    Record(Vec<(Key<'a>, Datum<'a>)>),
    List(Vec<Datum<'a>>),
    Map(Vec<(Key<'a>, Datum<'a>)>),
}

#[derive(Clone, Debug)]
pub(super) enum Key<'a> {
    Member(&'a Member),
    Text(Cow<'a, str>),
}

impl Key<'_> {
    pub fn key(&self) -> &str {
        match self {
            Self::Member(member) => &member.key,
            Self::Text(text) => text,
        }
    }

    pub fn name(&self) -> &str {
        if let Self::Member(member) = self { &member.name } else { self.key() }
    }
}

impl Datum<'_> {
    pub const NULL: Self = Self::Plain(Value::Null);

    pub fn integer(number: i64) -> Self {
        Self::Plain(Value::of_i64(number))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Plain(Value::Null))
    }

    /// Calls `then` with the datum, in which any text is a [`Value::Text`].
    pub fn with_plain_text<T>(&self, then: impl FnOnce(&Datum<'_>) -> T) -> T {
        match self {
            Self::Text(text) => then(&Datum::Plain(Value::Text(text))),
            Self::Plain(Value::Escaped(text)) => then(&Datum::Plain(Value::Text(unescape(text, &mut String::new())))),
            other => then(other),
        }
    }

    /// The type of the column that it gets when no sibling holds it.
    pub fn own_type(&self) -> Scalar {
        match self {
            Self::Plain(Value::Boolean(_)) => Scalar::Boolean,
            Self::Plain(Value::Integer(_) | Value::WideInteger(_)) => Scalar::Int64,
            Self::Plain(Value::Double(_)) => Scalar::Double,
            Self::Bytes(_) => Scalar::Binary,
            Self::Date(_) => Scalar::Date,
            Self::Time(_) => Scalar::Time,
            Self::Timestamp(_) => Scalar::Timestamp,
            Self::LocalTimestamp(_) => Scalar::LocalTimestamp,
            _ => Scalar::Text,
        }
    }

    /// A number prints the same whichever sibling it was stored in. Records, lists and maps print as JSON.
    pub fn text<'t>(&'t self, buffer: &'t mut String) -> &'t str {
        match self {
            Self::Plain(Value::Text(text)) => text,
            Self::Plain(Value::Escaped(text)) => unescape(text, buffer),
            Self::Text(text) => text,
            _ => {
                buffer.clear();
                // Writing to a string cannot fail.
                let _ = self.print(buffer);
                buffer
            }
        }
    }

    fn print(&self, out: &mut String) -> fmt::Result {
        match *self {
            Self::Plain(Value::Null) => out.write_str("null"),
            Self::Plain(Value::Boolean(truth)) => write!(out, "{truth}"),
            Self::Plain(Value::Integer(number) | Value::WideInteger(number)) => write!(out, "{number}"),
            Self::Plain(Value::Double(number)) if number == 0.0 || (1e-7..1e21).contains(&number.abs()) => {
                write!(out, "{number}")
            }
            Self::Plain(Value::Double(number)) => write!(out, "{number:e}"),
            Self::Plain(Value::Text(_) | Value::Escaped(_)) | Self::Text(_) => {
                out.write_str(self.text(&mut String::new()))
            }
            Self::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")),
            Self::Date(days) => write!(out, "{}", time(i64::from(days) * DAY_MICROS).date_naive()),
            Self::Time(micros) => write!(out, "{}", time(micros).time()),
            Self::Timestamp(micros) => out.write_str(&rfc_3339(time(micros))),
            Self::LocalTimestamp(micros) => write!(out, "{:?}", time(micros).naive_utc()),
            Self::Decimal { digits, scale } => out.write_str(&decimal_text(digits, scale)),
            Self::List(ref items) => enclose(out, '[', items, |out, item| item.print_json(out), ']'),
            Self::Record(ref entries) | Self::Map(ref entries) => {
                let entry = |out: &mut String, (key, value): &(Key<'_>, Self)| {
                    write!(out, "{}:", serde_json::Value::from(key.name()))?;
                    value.print_json(out)
                };
                enclose(out, '{', entries, entry, '}')
            }
        }
    }

    fn print_json(&self, out: &mut String) -> fmt::Result {
        match self {
            Self::Plain(Value::Double(number)) if number.is_finite() => self.print(out),
            Self::Plain(Value::Null | Value::Boolean(_) | Value::Integer(_) | Value::WideInteger(_))
            | Self::Decimal { .. }
            | Self::Record(_)
            | Self::List(_)
            | Self::Map(_) => self.print(out),
            _ => write!(out, "{}", serde_json::Value::from(self.text(&mut String::new()))),
        }
    }
}

fn enclose<T>(
    out: &mut String,
    open: char,
    parts: &[T],
    print: impl Fn(&mut String, &T) -> fmt::Result,
    close: char,
) -> fmt::Result {
    out.push(open);
    for (place, part) in parts.iter().enumerate() {
        out.extend((place > 0).then_some(','));
        print(out, part)?;
    }
    out.write_char(close)
}

fn time(micros: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_micros(micros).unwrap_or_default()
}

pub(super) fn rfc_3339(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

pub(super) fn decimal_text(digits: impl fmt::Display, scale: u8) -> String {
    let (signed, scale) = (digits.to_string(), usize::from(scale));
    let (sign, unsigned) = signed.split_at(signed.starts_with('-').into());
    let padded = format!("{unsigned:0>width$}", width = scale + 1);
    let (whole, fraction) = padded.split_at(padded.len() - scale);
    format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
}
