//! Which sibling a value goes to, and what it becomes for a declared type that JSON lacks.

use std::borrow::Cow;

use chrono::{DateTime, NaiveDate};
use esker_types::shape::Scalar;

use super::datum::{DAY_MICROS, Datum, Key, TIMESTAMPS};
use super::field::{Column, Contents, Field};
use super::scalar::{Takes, cell, rescaled};
use super::scanner::Scanner;
use super::value::{Value, unescape};

pub(super) struct Converted<'d> {
    pub datum: Cow<'d, Datum<'d>>,
    /// A time had digits below the microsecond, so the value needs another sibling as well.
    pub is_rounded: bool,
}

impl Field {
    /// The preferred sibling and the datum for it, if its type is beyond JSON and can take the datum.
    pub fn converted<'d>(&self, datum: &'d Datum<'d>) -> Option<(usize, Converted<'d>)> {
        let place = self.preferred.filter(|&place| self.siblings[place].is_beyond_json())?;
        Some((place, self.siblings[place].converted(datum)?))
    }

    /// The first sibling that holds the datum as it is. Text comes last, since it holds so much.
    pub fn holder(&self, datum: &Datum<'_>, takes: Takes) -> Option<usize> {
        let holds = |place: &usize, takes| self.siblings[*place].holds(datum, takes);
        let is_spelled = |place: &usize| matches!(self.siblings[*place].scalar(), Some(Scalar::Text | Scalar::Binary));
        let places = 0..self.siblings.len();
        let exact = places.clone().filter(|place| !is_spelled(place)).find(|place| holds(place, takes));
        // JSON Schema counts `1.0` as an integer.
        let declared = || self.preferred.filter(|place| !is_spelled(place) && holds(place, Takes::Narrower));
        let spelled = || places.clone().filter(is_spelled).find(|place| holds(place, takes));
        exact.or_else(declared).or_else(spelled)
    }
}

impl Column {
    fn holds(&self, datum: &Datum<'_>, takes: Takes) -> bool {
        let holds_item = |column: &Self, item: &Datum<'_>| item.is_null() || column.holds(item, Takes::Narrower);
        match (&self.contents, datum) {
            (Contents::Scalar { of, .. }, _) => cell(*of, datum, takes).is_some(),
            // Its members have siblings of their own.
            (Contents::Struct(_), Datum::Record(_)) => true,
            (Contents::List(column), Datum::List(items)) => items.iter().all(|item| holds_item(column, item)),
            (Contents::Map(column), Datum::Map(entries)) => entries.iter().all(|(_, item)| holds_item(column, item)),
            _ => false,
        }
    }

    fn converted<'d>(&self, datum: &'d Datum<'d>) -> Option<Converted<'d>> {
        if self.holds(datum, Takes::Narrower) {
            return Some(Converted { datum: Cow::Borrowed(datum), is_rounded: false });
        }
        let mut is_rounded = false;
        let datum = Cow::Owned(self.convert(datum.clone(), &mut is_rounded)?);
        Some(Converted { datum, is_rounded })
    }

    fn convert<'d>(&self, datum: Datum<'d>, is_rounded: &mut bool) -> Option<Datum<'d>> {
        let mut items = |column: &Self, items: Vec<Datum<'d>>| -> Option<Vec<_>> {
            items.into_iter().map(|item| column.convert(item, is_rounded)).collect()
        };
        match (&self.contents, datum) {
            (_, datum) if datum.is_null() || self.holds(&datum, Takes::Narrower) => Some(datum),
            (Contents::Struct(_), Datum::Plain(Value::Text(json))) => members(json).map(Datum::Record),
            (Contents::List(column), Datum::List(all)) => items(column, all).map(Datum::List),
            (Contents::List(column), Datum::Plain(Value::Text(json))) => {
                let mut all = Vec::new();
                Scanner::of(json).values(|item| all.push(Datum::Plain(item)))?;
                items(column, all).map(Datum::List)
            }
            (Contents::Map(_), Datum::Plain(Value::Text(json))) => self.convert(Datum::Map(members(json)?), is_rounded),
            (Contents::Map(column), Datum::Map(entries)) => {
                let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
                Some(Datum::Map(keys.into_iter().zip(items(column, values)?).collect()))
            }
            (Contents::Scalar { of, .. }, datum @ (Datum::Plain(_) | Datum::Text(_))) => {
                parse(*of, datum.text(&mut String::new()), is_rounded)
            }
            _ => None,
        }
    }
}

fn members(json: &str) -> Option<Vec<(Key<'_>, Datum<'_>)>> {
    let mut members = Vec::new();
    Scanner::of(json).object(|scanner| {
        let (quoted, escaped) = scanner.string()?;
        let key = &quoted[1..quoted.len() - 1];
        let key = if escaped { unescape(key, &mut String::new()).to_owned().into() } else { key.into() };
        members.push((Key::Text(key), Datum::Plain(scanner.member_value()?)));
        Some(())
    })?;
    Some(members)
}

fn parse(of: Scalar, text: &str, is_rounded: &mut bool) -> Option<Datum<'static>> {
    let shown = |micros: i64| TIMESTAMPS.contains(&micros).then_some(micros);
    match of {
        Scalar::Timestamp => {
            let time = DateTime::parse_from_rfc3339(text).ok()?;
            let fraction = text.split_once('.').map_or("", |(_, rest)| rest).bytes().take_while(u8::is_ascii_digit);
            let is_leap_second = time.timestamp_subsec_micros() >= 1_000_000;
            *is_rounded |= is_leap_second || fraction.skip(6).any(|digit| digit != b'0');
            shown(time.timestamp_micros()).map(Datum::Timestamp)
        }
        Scalar::Date if text.len() == "2000-01-01".len() => {
            let midnight = NaiveDate::parse_from_str(text, "%Y-%m-%d").ok()?.and_hms_opt(0, 0, 0)?;
            shown(midnight.and_utc().timestamp_micros()).map(|micros| Datum::Date((micros / DAY_MICROS) as i32))
        }
        Scalar::Decimal { precision, scale } => {
            let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
            let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
            let fraction =
                Some(fraction.trim_end_matches('0')).filter(|it| it.bytes().all(|it| it.is_ascii_digit()))?;
            let power =
                i32::from(exponent.parse::<i16>().ok()?) + i32::from(scale) - i32::try_from(fraction.len()).ok()?;
            let digits = rescaled([whole, fraction].concat().parse().ok()?, power, precision)?;
            Some(Datum::Decimal { digits, scale })
        }
        _ => None,
    }
}
