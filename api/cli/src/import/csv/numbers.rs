//! Numbers as spreadsheets write them.

use crate::import::options::DecimalMark;

/// The most significant digits that any program prints for a 64-bit float.
const FLOAT_DIGITS: usize = 17;

pub(super) struct Number<'a> {
    sign: &'a str,
    /// With its thousands separators.
    whole: &'a str,
    fraction: &'a str,
    exponent: &'a str,
    pub separator: Option<char>,
    /// Negative in the manner of accounts: `(3.25)` or `3.25-`.
    accounting: bool,
}

impl<'a> Number<'a> {
    pub fn parse(text: &'a str, mark: DecimalMark) -> Option<Self> {
        Self::parse_signed(text, mark).or_else(|| {
            let amount = text.strip_suffix('-').or_else(|| text.strip_prefix('(')?.strip_suffix(')'))?;
            let amount = Self::parse_signed(amount, mark).filter(|amount| amount.sign.is_empty())?;
            Some(Self { sign: "-", accounting: true, ..amount })
        })
    }

    fn parse_signed(text: &'a str, mark: DecimalMark) -> Option<Self> {
        let (mark, other_mark) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
        let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let (sign, rest) = text.split_at(text.len() - text.strip_prefix(['-', '+', '−']).unwrap_or(text).len());
        if digits(rest) {
            return Some(Self { sign, whole: rest, fraction: "", exponent: "", separator: None, accounting: false });
        }
        let (rest, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
        if let Some(power) = exponent.get(1..) {
            digits(power.strip_prefix(['-', '+']).unwrap_or(power)).then_some(())?;
        }
        let (whole, fraction) = match rest.split_once(mark) {
            Some((whole, fraction)) => digits(fraction).then_some((whole, fraction))?,
            None => (!rest.is_empty()).then_some((rest, ""))?,
        };
        let separator = whole.chars().find(|c| !c.is_ascii_digit());
        if let Some(separator) = separator {
            let mut groups = whole.split(separator);
            let leads = |group: &str| digits(group) && group.len() <= 3 && !group.starts_with('0');
            let valid = (separator == other_mark || " '’\u{a0}\u{202f}".contains(separator))
                && groups.next().is_some_and(leads)
                && groups.all(|group| group.len() == 3 && digits(group));
            valid.then_some(())?;
        }
        Some(Self { sign, whole, fraction, exponent, separator, accounting: false })
    }

    /// Whether it can only be a quantity.
    pub fn is_fractional(&self) -> bool {
        !self.fraction.is_empty() || self.exponent.contains(['-', '+'])
    }

    /// `12E3`, `555 123 456` and `(2)` may well be codes.
    pub fn may_be_code(&self) -> bool {
        !self.exponent.is_empty() || self.separator == Some(' ') || self.accounting
    }

    pub fn is_integer(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_empty()
    }

    /// Whether a 64-bit number keeps all that the text says: no plus sign, leading zero or excess of digits.
    pub fn is_lossless(&self) -> bool {
        if self.sign == "+" || (self.whole.len() > 1 && self.whole.starts_with('0')) {
            return false;
        }
        if self.whole.len() + self.fraction.len() <= FLOAT_DIGITS && self.exponent.is_empty() {
            return true;
        }
        let mut json = String::new();
        self.write_json(&mut json);
        if self.is_integer() {
            return json.parse::<i64>().is_ok();
        }
        let digits: String = self.whole.chars().chain(self.fraction.chars()).filter(char::is_ascii_digit).collect();
        let significant = digits.trim_matches('0').len();
        significant == 0 || (significant <= FLOAT_DIGITS && json.parse().is_ok_and(f64::is_normal))
    }

    /// Every digit of the fraction is kept: 12.50 stays 12.50.
    pub fn write_json(&self, out: &mut String) {
        if !matches!(self.sign, "" | "+") {
            out.push('-');
        }
        match self.whole.trim_start_matches('0') {
            "" => out.push('0'),
            whole if self.separator.is_none() => out.push_str(whole),
            whole => out.extend(whole.chars().filter(char::is_ascii_digit)),
        }
        if !self.fraction.is_empty() {
            out.push('.');
            out.push_str(self.fraction);
        }
        out.push_str(self.exponent);
    }
}
