//! Durations, sizes and positions as fields of a JSON body.

use std::fmt;
use std::time::Duration;

use esker_types::units::{format_exact_duration, parse_duration, parse_size};
use esker_types::{Position, Result};
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Written `500ms`, `30s` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DurationField(pub Duration);

/// Written `4MiB`, or as a number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SizeField(pub u64);

/// Written as in a query, or an offset as a number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PositionField(pub Position);

/// Reads a string, or the digits of a whole number.
pub(super) struct Parsed<T> {
    pub expected: &'static str,
    pub parse: fn(&str) -> Result<T>,
}

impl<T> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.expected)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.parse)(text).map_err(|error| E::custom(error.message))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

impl<'de> Deserialize<'de> for DurationField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = r#"a duration such as "500ms" or "30s""#;
        deserializer.deserialize_any(Parsed { expected, parse: parse_duration }).map(Self)
    }
}

impl<'de> Deserialize<'de> for SizeField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(Parsed { expected: r#"a size such as 4096 or "4MiB""#, parse: parse_size })
            .map(Self)
    }
}

impl<'de> Deserialize<'de> for PositionField {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expected = r#"a position: "earliest", "latest", an offset or an RFC 3339 time"#;
        deserializer.deserialize_any(Parsed { expected, parse: str::parse }).map(Self)
    }
}

impl Serialize for DurationField {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&if self.0.is_zero() { "0s".into() } else { format_exact_duration(self.0) })
    }
}

impl Serialize for PositionField {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
