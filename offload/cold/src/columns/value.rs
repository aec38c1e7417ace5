//! One JSON value, classified by the column types that hold it without loss.

use std::io::Write;

/// Every integer up to this size is also a double.
pub(super) const EXACT_IN_DOUBLE: u64 = 1 << 53;

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    /// An integer that a double might round.
    WideInteger(i64),
    Double(f64),
    /// A string without escapes, or the source of an object, an array or a number that fits no numeric type.
    Text(&'a str),
    /// What lies between a string's quotes, for [`unescape`].
    Escaped(&'a str),
}

impl<'a> Value<'a> {
    pub fn of_i64(number: i64) -> Self {
        if number.unsigned_abs() <= EXACT_IN_DOUBLE { Self::Integer(number) } else { Self::WideInteger(number) }
    }

    pub fn of_integer(source: &'a str) -> Self {
        source.parse().map_or(Self::Text(source), Self::of_i64)
    }

    /// `source` is a JSON number with a fraction or an exponent.
    pub fn of_decimal(source: &'a str, has_exponent: bool) -> Self {
        // A double keeps any 15 digits, and the point takes a sixteenth place.
        let short = !has_exponent && source.len() <= 16;
        match source.parse::<f64>() {
            Ok(number) if short || keeps_digits(number, source) => Self::Double(number),
            _ => Self::Text(source),
        }
    }
}

/// Whether `number` can be printed with exactly the significant digits of `source`.
fn keeps_digits(number: f64, source: &str) -> bool {
    let wanted = significant(source.as_bytes());
    let count = wanted.clone().count();
    if count == 0 || (count <= 15 && number.is_normal()) {
        return true;
    }
    let printed_as = |format: std::fmt::Arguments<'_>| {
        let mut printed = [0; 32];
        (&mut printed[..]).write_fmt(format).is_ok() && significant(&printed).eq(wanted.clone())
    };
    // Most programs print the shortest digits; C's `%.17g` prints a fixed number of them.
    count <= 17 && (printed_as(format_args!("{number:e}")) || printed_as(format_args!("{number:.*e}", count - 1)))
}

/// The digits of a number before its exponent, without the zeros at either end.
fn significant(number: &[u8]) -> impl Iterator<Item = &u8> + Clone {
    let mantissa = number.split(|byte| matches!(byte, b'e' | b'E')).next().unwrap_or_default();
    let counts = |byte: &u8| matches!(byte, b'1'..=b'9');
    let start = mantissa.iter().position(counts).unwrap_or(0);
    let end = mantissa.iter().rposition(counts).map_or(0, |last| last + 1);
    mantissa[start..end].iter().filter(|byte| byte.is_ascii_digit())
}

/// Decodes the inside of a valid JSON string into `buffer`. Half a surrogate pair becomes U+FFFD.
pub(super) fn unescape<'b>(mut rest: &str, buffer: &'b mut String) -> &'b str {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    buffer.clear();
    while let Some(at) = memchr::memchr(b'\\', rest.as_bytes()) {
        buffer.push_str(&rest[..at]);
        rest = &rest[at..];
        if unit(rest).is_some() {
            let units = std::iter::from_fn(|| unit(rest).inspect(|_| rest = &rest[6..]));
            buffer.extend(char::decode_utf16(units).map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER)));
            continue;
        }
        let mut after = rest[1..].chars();
        buffer.extend(after.next().map(|letter| match letter {
            'b' => '\u{8}',
            'f' => '\u{c}',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            itself => itself,
        }));
        rest = after.as_str();
    }
    buffer.push_str(rest);
    buffer
}
