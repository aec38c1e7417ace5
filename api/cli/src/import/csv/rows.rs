//! Splits CSV into cells. The `csv` crate takes an unclosed quote to mean "the rest of the file" and cannot say
//! whether padding was quoted, so it would misread silently what this refuses or repairs.

use esker_types::{Error, Result, limits};

use crate::import::decode::Charset;
use crate::import::shown;
use crate::import::text::{Next, Text, too_long, without_marks};

/// One row, without quotes or the padding outside them.
#[derive(Clone, Default)]
pub(super) struct Cells {
    pub line: u64,
    text: String,
    ends: Vec<usize>,
}

impl Cells {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty past the end of the row.
    pub fn get(&self, at: usize) -> &str {
        let Some(&end) = self.ends.get(at) else { return "" };
        &self.text[if at == 0 { 0 } else { self.ends[at - 1] }..end]
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|at| self.get(at))
    }

    /// The number of cells up to the last that holds something.
    pub fn width(&self) -> usize {
        (0..self.len()).rfind(|at| !self.get(*at).trim().is_empty()).map_or(0, |at| at + 1)
    }

    pub fn same_cells(&self, other: &Self) -> bool {
        self.text == other.text && self.ends == other.ends
    }

    /// Replaces these cells with the first row after line `skipped_lines`. False at the end of the text.
    pub fn read(&mut self, text: &mut Text, charset: &mut Charset, delimiter: u8, skipped_lines: u64) -> Result<bool> {
        self.text.clear();
        self.ends.clear();
        let mut quoted = false;
        loop {
            let (line, bytes) = match text.line(None)? {
                Next::Ready((line, _)) if line <= skipped_lines => continue,
                Next::Ready(next) => next,
                _ if quoted => return Err(self.unclosed("is never closed")),
                _ => return Ok(false),
            };
            if !quoted {
                self.line = line;
            }
            let split = charset.text(without_marks(bytes), line).and_then(|text| self.split(text, delimiter, quoted));
            quoted = split.map_err(|error| match self.line {
                first if first == line => error.at(format!("line {line}")),
                first => error.at(format!("line {first} opens a quote that runs to line {line}")),
            })?;
            match (quoted, self.text.len() > limits::RECORD_BYTES) {
                (false, false) => return Ok(true),
                (false, true) => return Err(too_long("the row").at(format!("line {}", self.line))),
                (true, true) => return Err(self.unclosed("is not closed within the size limit of a record")),
                (true, false) => self.text.push('\n'),
            }
        }
    }

    fn unclosed(&self, how: &str) -> Error {
        Error::invalid(format!("line {}: a quote {how}; close it, and write a quote inside a cell as \"\"", self.line))
    }

    /// Adds one line's cells. Returns whether the line ends inside quotes.
    fn split(&mut self, mut rest: &str, delimiter: u8, mut quoted: bool) -> Result<bool> {
        if memchr::memchr(0, rest.as_bytes()).is_some() {
            return Err(Error::invalid("it holds a zero byte, so the file is damaged or is not CSV"));
        }
        let padding = |c: char| c != char::from(delimiter) && c.is_whitespace();
        loop {
            if !quoted {
                rest = rest.trim_start_matches(padding);
                if let Some(inside) = rest.strip_prefix('"') {
                    (rest, quoted) = (inside, true);
                }
            }
            while quoted {
                let Some((inside, after)) = rest.split_once('"') else {
                    self.text.push_str(rest);
                    return Ok(true);
                };
                self.text.push_str(inside);
                if let Some(after) = after.strip_prefix('"') {
                    self.text.push('"');
                    rest = after;
                    continue;
                }
                (rest, quoted) = (after.trim_start_matches(padding), false);
                if rest.bytes().next().is_some_and(|next| next != delimiter) {
                    return Err(Error::invalid(format!(
                        "{} follows a closing quote; write a quote inside a cell as \"\"",
                        shown(rest)
                    )));
                }
            }
            let end = memchr::memchr(delimiter, rest.as_bytes());
            self.text.push_str(rest[..end.unwrap_or(rest.len())].trim_end());
            self.ends.push(self.text.len());
            if self.ends.len() > limits::CSV_COLUMNS {
                return Err(Error::too_large(format!("the row has more than {} cells", limits::CSV_COLUMNS)));
            }
            match end {
                Some(end) => rest = &rest[end + 1..],
                None => return Ok(false),
            }
        }
    }
}
