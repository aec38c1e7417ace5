//! Event times, however a file spells them.

use chrono::{DateTime, FixedOffset, Month, NaiveDate, NaiveTime, Weekday};
use esker_types::{Error, Result, Timestamp};

use super::options::TimeFormat::{self, Dmy, Excel, Mdy, Ms, Ns, S, Us, Ymd};
use super::{ImportOptions, shown};

const DAY_MICROS: i128 = 86_400_000_000;
/// Spreadsheets count days from 1899-12-30.
const EXCEL_DAYS_TO_1970: i128 = 25_569;

/// Reads one field's times. Any date such as 13/02/2024 settles the order of day and month for all.
pub(super) struct Times {
    given: Option<TimeFormat>,
    offset: Option<FixedOffset>,
    learned: Option<(TimeFormat, u64)>,
    /// While a file is being checked, an ambiguous date may wait for a later one to settle it.
    checking: bool,
    first_ambiguous: Option<Error>,
    assumed_utc: bool,
}

impl Times {
    pub fn new(options: &ImportOptions, checking: bool) -> Self {
        let (given, offset) = (options.time_format, options.utc_offset);
        Self { given, offset, learned: None, checking, first_ambiguous: None, assumed_utc: false }
    }

    pub fn finish_checking(&mut self) -> Result<()> {
        self.checking = false;
        self.first_ambiguous.take().filter(|_| self.learned.is_none()).map_or(Ok(()), Err)
    }

    pub fn note(&self) -> Option<String> {
        self.assumed_utc.then(|| "times without a zone are taken as UTC; --utc-offset changes that".to_owned())
    }

    /// Blank text is no time.
    pub fn parse(&mut self, text: &str, line: u64) -> Result<Option<Timestamp>> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(None);
        }
        let micros = match DateTime::parse_from_rfc3339(text) {
            Ok(time) => Some(time.timestamp_micros()),
            Err(_) => self.count(text).or_else(|| self.calendar(text, line)),
        };
        if let Some(time) = micros.and_then(|micros| Timestamp::from_micros(micros).ok()) {
            return match &self.first_ambiguous {
                Some(error) if !self.checking => Err(error.clone()),
                _ => Ok(Some(time)),
            };
        }
        let fix = match self.learned {
            _ if text.parse::<f64>().is_ok() => "give its unit with --time-format s, ms, us, ns or excel".to_owned(),
            Some((Dmy, line)) => format!("line {line} puts the day first, and all dates must"),
            Some((_, line)) => format!("line {line} puts the month first, and all dates must"),
            None => "write it like 2026-01-31T10:00:00Z, with any zone as an offset, or see --time-format".to_owned(),
        };
        Err(Error::invalid(format!("line {line}: {} cannot be read as a time; {fix}", shown(text))))
    }

    /// A number of units since 1970. Without a given unit, only one that leads to the years 1973 to 2286 will do.
    fn count(&mut self, text: &str) -> Option<i64> {
        let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
        let units = i128::from(whole.parse::<i64>().ok()?);
        let unit = self.given.filter(|given| !matches!(given, Dmy | Mdy | Ymd)).or(match whole.len() {
            _ if units < 0 => None,
            9 | 10 => Some(S),
            12 if Self::packed(whole).is_some() => None,
            12 | 13 => Some(Ms),
            15 | 16 => Some(Us),
            18 | 19 => Some(Ns),
            _ => None,
        })?;
        let billionths = units * 1_000_000_000 + nanos(fraction)? as i128 * if text.starts_with('-') { -1 } else { 1 };
        let micros = match unit {
            S => billionths / 1_000,
            Ms => billionths / 1_000_000,
            Us => billionths / 1_000_000_000,
            Excel => {
                // A fraction of a day is rarely exact: 0.333333 means eight o'clock.
                let seconds = (billionths * 86_400 + 500_000_000) / 1_000_000_000;
                (seconds - i128::from(self.default_offset())) * 1_000_000 - EXCEL_DAYS_TO_1970 * DAY_MICROS
            }
            _ => billionths / 1_000_000_000_000,
        };
        micros.try_into().ok()
    }

    fn default_offset(&mut self) -> i32 {
        self.assumed_utc = self.offset.is_none();
        self.offset.map_or(0, |offset| offset.local_minus_utc())
    }

    /// 20240131, 202401311000, 20240131100000 and 20240131T100000Z, with separators put in.
    fn packed(text: &str) -> Option<String> {
        let (date, rest) = text.split_at_checked(8).filter(|(date, _)| date.bytes().all(|b| b.is_ascii_digit()))?;
        let date = NaiveDate::parse_from_str(date, "%Y%m%d").ok().filter(|_| ("19".."22").contains(&date))?;
        let rest = rest.trim_start_matches(['T', ' ']);
        Some(match rest.bytes().take_while(u8::is_ascii_digit).count() {
            4 => format!("{date} {}:{}", &rest[..2], &rest[2..]),
            6 => format!("{date} {}:{}:{}", &rest[..2], &rest[2..4], &rest[4..]),
            _ => format!("{date} {rest}"),
        })
    }

    fn calendar(&mut self, text: &str, line: u64) -> Option<i64> {
        let unpacked = Self::packed(text);
        let spelled = unpacked.as_deref().unwrap_or(text);
        let (before, time, offset, after) = match spelled.find(':') {
            Some(colon) => clock(spelled, colon)?,
            None => (spelled, NaiveTime::MIN, None, ""),
        };
        let date = self.date(&format!("{before} {after}"), text, line)?;
        let offset = offset.unwrap_or_else(|| self.default_offset());
        Some(date.and_time(time).and_utc().timestamp_micros() - i64::from(offset) * 1_000_000)
    }

    fn date(&mut self, date: &str, text: &str, line: u64) -> Option<NaiveDate> {
        let (mut numbers, mut month) = (Vec::new(), None);
        for word in date.split(|c: char| c.is_whitespace() || "/-.,年月日".contains(c)).filter(|word| !word.is_empty())
        {
            let digits = ["st", "nd", "rd", "th", "T"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word);
            if let Ok(number) = digits.parse::<u32>() {
                numbers.push((number, digits.len()));
            } else if let Ok(named) = word.replace("Sept", "Sep").parse::<Month>().or_else(|_| word.parse()) {
                month.replace(named.number_from_month()).is_none().then_some(())?;
            } else if word.parse::<Weekday>().is_err() && !["at", "of"].contains(&word) {
                return None;
            }
        }
        let (a, b, c) = match (month, &numbers[..]) {
            (Some(month), &[year, (day, _)]) if year.1 == 4 || self.given == Some(Ymd) => return ymd(year, month, day),
            (Some(month), &[(day, _), year]) => return ymd(year, month, day),
            (None, &[year @ (_, 4), (month, _), (day, _)]) => return ymd(year, month, day),
            (None, &[a, b, c]) => (a, b.0, c),
            _ => return None,
        };
        let read = |order| match order {
            Dmy => ymd(c, b, a.0),
            Mdy => ymd(c, a.0, b),
            _ => ymd(a, b, c.0).filter(|_| a.1 == 2 && c.1 <= 2),
        };
        if let Some(order) = self.given.or(self.learned.map(|(order, _)| order)) {
            return read(order);
        }
        match (read(Dmy), read(Mdy), read(Ymd)) {
            // Nobody writes the month first between dots.
            (Some(found), ..) if date.contains('.') => Some(found),
            (Some(one), Some(other), None) if one == other => Some(one),
            (Some(found), None, None) | (None, Some(found), None) => {
                self.learned = Some((if read(Dmy).is_some() { Dmy } else { Mdy }, line));
                Some(found)
            }
            (one, other, year_first) => {
                let found = one.or(other).or(year_first)?;
                self.first_ambiguous.get_or_insert_with(|| {
                    Error::invalid(format!(
                        "line {line}: the date {} is ambiguous; give its order with --time-format dmy, mdy or ymd",
                        shown(text)
                    ))
                });
                Some(found)
            }
        }
    }
}

fn ymd((year, digits): (u32, usize), month: u32, day: u32) -> Option<NaiveDate> {
    let century = match digits {
        4 => 0,
        2 if year < 69 => 2000,
        2 => 1900,
        _ => return None,
    };
    NaiveDate::from_ymd_opt(century + year as i32, month, day)
}

fn nanos(fraction: &str) -> Option<u32> {
    fraction.bytes().all(|byte| byte.is_ascii_digit()).then(|| format!("{fraction:0<9.9}").parse().ok())?
}

/// The time of day around the first `colon`: the text before it, the time, its offset in seconds, and the rest.
fn clock(text: &str, colon: usize) -> Option<(&str, NaiveTime, Option<i32>, &str)> {
    let before = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    if colon - before.len() == 4 {
        // Web server logs put a colon between the year and the hour.
        return clock(text, colon + 1 + text[colon + 1..].find(':')?)
            .map(|(before, time, offset, after)| (before.trim_end_matches(':'), time, offset, after));
    }
    let rest = &text[before.len()..];
    let (digits, rest) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(rest.len()));
    let (whole, fraction) = digits.split_once(['.', ',']).unwrap_or((digits, ""));
    let parts = whole.split(':').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>()?;
    let (mut hour, minute, second) = match parts[..] {
        [hour, minute] if fraction.is_empty() => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    let mut rest = rest.trim_start();
    for (half, hours) in [("am", 0), ("a.m.", 0), ("pm", 12), ("p.m.", 12)] {
        if let Some(after) = strip_word(rest, half) {
            (hour, rest) = ((1..=12).contains(&hour).then_some(hour % 12 + hours)?, after);
        }
    }
    let mut offset = None;
    if let Some(after) = ["utc", "gmt", "z"].iter().find_map(|zone| strip_word(rest, zone)) {
        (offset, rest) = (Some(0), after);
    }
    if rest.starts_with(['+', '-']) {
        let (zone, after) = rest.split_once(' ').unwrap_or((rest, ""));
        let zone = if zone.len() == 3 { format!("{zone}:00") } else { zone.to_owned() };
        offset = Some(zone.parse::<FixedOffset>().ok()?.local_minus_utc());
        rest = strip_word(after, "utc").unwrap_or(after);
    }
    Some((before, NaiveTime::from_hms_nano_opt(hour, minute, second, nanos(fraction)?)?, offset, rest))
}

fn strip_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(word.len())?;
    start.eq_ignore_ascii_case(word).then(|| rest.trim_start())
}
