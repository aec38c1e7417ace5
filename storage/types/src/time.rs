use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, Result};

/// An instant in UTC, in microseconds since 1970: the precision of Parquet's and Iceberg's timestamps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub i64);

impl Timestamp {
    /// RFC 3339 has four digits for the year.
    const WRITABLE: std::ops::Range<i64> = -62_167_219_200_000_000..253_402_300_800_000_000;

    /// The wall clock, in whole milliseconds, so that a publish time reads back exactly as it is shown.
    pub fn now() -> Self {
        Self(Utc::now().timestamp_millis() * 1000)
    }

    /// Refuses an instant outside the years 0000 to 9999.
    #[inline]
    pub fn from_micros(micros: i64) -> Result<Self> {
        if Self::WRITABLE.contains(&micros) {
            Ok(Self(micros))
        } else {
            Err(Error::invalid("the time is outside the years 0000 to 9999"))
        }
    }

    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(micros(span)))
    }

    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(micros(span)))
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    /// RFC 3339 with exactly three decimals, as publish times are shown.
    pub fn to_millis_string(self) -> String {
        self.format(SecondsFormat::Millis)
    }

    fn format(self, precision: SecondsFormat) -> String {
        let micros = self.0.clamp(Self::WRITABLE.start, Self::WRITABLE.end - 1);
        DateTime::from_timestamp_micros(micros).unwrap_or_default().to_rfc3339_opts(precision, true)
    }
}

fn micros(span: Duration) -> i64 {
    i64::try_from(span.as_micros()).unwrap_or(i64::MAX)
}

/// RFC 3339 with no more decimals than the value needs.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.format(SecondsFormat::AutoSi))
    }
}

impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = DateTime::parse_from_rfc3339(text).map_err(|_| {
            Error::invalid(format!("{} is not an RFC 3339 time such as 2026-01-01T10:00:00Z", quoted(text)))
        })?;
        Self::from_micros(time.timestamp_micros())
    }
}
