//! Decides a column's type from all of its cells.

use esker_types::{Error, Result};

use super::numbers::Number;
use crate::import::options::ColumnType;
use crate::import::options::DecimalMark::{self, Comma, Point};
use crate::import::shown;

const NULL_WORDS: [&str; 10] = ["na", "n/a", "#n/a", "null", "none", "nan", "nil", "\\n", "-", "?"];

/// With this many cells that are not numbers, nobody is surprised that a column is text.
const STRAYS: u64 = 20;

/// A cell, and its line.
type Example = Option<(u64, String)>;

/// What a column's cells are, supposing one decimal mark.
#[derive(Clone, Default)]
struct Reading {
    misfit: bool,
    fractional: bool,
    /// Some cell groups thousands with the other mark.
    grouped: bool,
    /// Some cell could as well be a code, unless its neighbours have fractions.
    doubtful: bool,
}

impl Reading {
    fn see(&mut self, cell: &str, mark: DecimalMark, stated: bool) {
        let number = if self.misfit { None } else { Number::parse(cell, mark) };
        let Some(number) = number.filter(|number| stated || number.is_lossless()) else {
            self.misfit = true;
            return;
        };
        self.fractional |= number.is_fractional();
        self.grouped |= matches!(number.separator, Some('.' | ','));
        self.doubtful |= !stated && number.may_be_code();
    }

    fn fits(&self) -> bool {
        !self.misfit && (self.fractional || !self.doubtful)
    }
}

#[derive(Clone, Default)]
pub(super) struct Survey {
    pub stated: Option<ColumnType>,
    pub filled: bool,
    not_boolean: bool,
    point: Reading,
    comma: Reading,
    first_with_mark: Example,
    first_null_word: Example,
    numbers: u64,
    /// Cells that are no number, or that may be a code.
    strays: u64,
    first_stray: Example,
}

impl Survey {
    /// Takes a cell that is not blank.
    pub fn see(&mut self, cell: &str, line: u64) {
        let example = || (line, cell.chars().take(80).collect());
        if self.point.misfit && self.comma.misfit && self.not_boolean && self.strays >= STRAYS {
            return;
        }
        if NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell)) {
            self.first_null_word.get_or_insert_with(example);
            return;
        }
        self.filled = true;
        if self.strays < STRAYS {
            let number = Number::parse(cell, Point).or_else(|| Number::parse(cell, Comma));
            if number.is_some_and(|number| !number.may_be_code()) {
                self.numbers += 1;
            } else {
                self.strays += 1;
                self.first_stray.get_or_insert_with(example);
            }
        }
        self.not_boolean |= boolean(cell).is_none();
        self.point.see(cell, Point, self.stated.is_some());
        self.comma.see(cell, Comma, self.stated.is_some());
        if self.first_with_mark.is_none() && (self.point.fits() || self.comma.fits()) && cell.contains(['.', ',']) {
            self.first_with_mark = Some(example());
        }
    }

    pub fn is_empty(&self) -> bool {
        !self.filled && self.first_null_word.is_none()
    }

    /// The decimal mark that this column proves, for the sake of those that leave it open.
    pub fn proven_mark(&self) -> Option<DecimalMark> {
        match (self.point.fits(), self.comma.fits()) {
            (true, false) if self.point.fractional => Some(Point),
            (false, true) if self.comma.fractional => Some(Comma),
            _ => None,
        }
    }

    /// Why a column that is mostly numbers stays text.
    pub fn note(&self, name: &str) -> Option<String> {
        let numeric = self.filled && (self.point.fits() || self.comma.fits());
        let (line, cell, fix) = match (&self.first_null_word, &self.first_stray) {
            _ if self.stated.is_some() => return None,
            (Some((line, word)), _) if numeric => (line, word, format!("--null '{word}' makes it numbers")),
            (_, Some((line, cell))) if !numeric && self.strays < self.numbers.min(STRAYS) => {
                (line, cell, "see --null and --types".to_owned())
            }
            _ => return None,
        };
        Some(format!("column {} is text because line {line} has {}; {fix}", shown(name), shown(cell)))
    }

    /// `given` is the user's decimal mark, and `proven` the one on which the other columns agree.
    pub fn decide(
        &self,
        name: &str,
        delimiter: u8,
        given: Option<DecimalMark>,
        proven: Option<DecimalMark>,
    ) -> Result<(ColumnType, DecimalMark)> {
        let otherwise = (self.stated.unwrap_or(ColumnType::Text), given.or(proven).unwrap_or(Point));
        let numeric = match self.stated {
            Some(stated) => matches!(stated, ColumnType::Number | ColumnType::Integer),
            None if !self.filled || self.first_null_word.is_some() => false,
            None if !self.not_boolean => return Ok((ColumnType::Boolean, Point)),
            None => true,
        };
        let (point, comma) = (self.point.fits() && given != Some(Comma), self.comma.fits() && given != Some(Point));
        let mark = match (point, comma) {
            _ if !numeric => return Ok(otherwise),
            (false, false) => return Ok(otherwise),
            (true, false) if given.is_some() || self.point.fractional => Some(Point),
            (false, true) if given.is_some() => Some(Comma),
            // Such as 192.168.100.200.
            (false, true) if !self.comma.fractional && proven != Some(Comma) => return Ok(otherwise),
            // Between commas, "1,5" is as likely to be a list.
            (false, true) => (delimiter != b',' || self.comma.grouped || self.stated.is_some()).then_some(Comma),
            (true, false) => (delimiter == b',' || proven == Some(Point)).then_some(Point),
            // Semicolons are the sign of a country where 1.234 is over a thousand.
            (true, true) => proven.or((!self.point.grouped && delimiter != b';').then_some(Point)),
        };
        let kind = self.stated.unwrap_or(ColumnType::Number);
        match (mark, &self.first_with_mark) {
            (None, Some((line, cell))) => Err(Error::invalid(format!(
                "line {line}: {} in column {} is ambiguous; pass --decimal comma or --decimal point to name the \
                 decimal mark, or --types {} to keep it as text",
                shown(cell),
                shown(name),
                shown(&format!("{name}=text"))
            ))),
            (mark, _) => Ok((kind, mark.unwrap_or(Point))),
        }
    }
}

pub(super) fn boolean(cell: &str) -> Option<&'static str> {
    ["true", "false"].into_iter().find(|word| word.eq_ignore_ascii_case(cell))
}
