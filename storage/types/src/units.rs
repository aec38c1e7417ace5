//! Sizes such as `64MiB` and durations such as `30s`.

use std::time::Duration;

use crate::error::quoted;
use crate::{Error, Result};

const BINARY_UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// Takes bytes, binary units (`KiB`) and decimal ones (`kB`), in any letter case.
pub fn parse_size(text: &str) -> Result<u64> {
    let refuse = || Error::invalid(format!("{} is not a size such as 4096, 512KiB or 64MiB", quoted(text)));
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = (&text[..digits], text[digits..].trim_start());
    let power_in = |units: [&str; 6]| units.iter().position(|known| known.eq_ignore_ascii_case(unit));
    let scale = match (power_in(BINARY_UNITS), power_in(["", "kB", "MB", "GB", "TB", "PB"])) {
        (Some(power), _) => 1024u64.pow(power as u32),
        (_, Some(power)) => 1000u64.pow(power as u32),
        _ => return Err(refuse()),
    };
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(scale).ok_or_else(refuse);
    }
    let bytes = number.parse::<f64>().map_err(|_| refuse())? * scale as f64;
    if scale > 1 && bytes < u64::MAX as f64 { Ok(bytes as u64) } else { Err(refuse()) }
}

/// For people to read: rounded to one decimal.
pub fn format_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(5);
    let (scale, unit) = (1024u64.pow(power), BINARY_UNITS[power as usize]);
    if bytes.is_multiple_of(scale) {
        format!("{} {unit}", bytes / scale)
    } else {
        format!("{:.1} {unit}", bytes as f64 / scale as f64)
    }
}

pub fn parse_duration(text: &str) -> Result<Duration> {
    humantime::parse_duration(text)
        .map_err(|_| Error::invalid(format!("{} is not a duration such as 500ms, 30s or 7d", quoted(text))))
}

/// In the largest unit that loses nothing, so that [`parse_size`] gives `bytes` back.
pub fn format_exact_size(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() / 10).min(5);
    format!("{}{}", bytes >> (10 * power), BINARY_UNITS[power as usize])
}

/// Likewise for [`parse_duration`].
pub fn format_exact_duration(span: Duration) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    match units.into_iter().find(|(_, millis)| span.as_nanos().is_multiple_of(millis * 1_000_000)) {
        Some((unit, millis)) if span.as_millis() <= u64::MAX.into() => format!("{}{unit}", span.as_millis() / millis),
        _ => humantime::format_duration(span).to_string(),
    }
}
