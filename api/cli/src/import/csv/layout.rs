//! Finds a table's delimiter and header in its first lines.

use std::collections::{BTreeMap, HashMap, HashSet};

use esker_types::{Error, Result};

use super::numbers::Number;
use super::rows::Cells;
use crate::import::decode::Charset;
use crate::import::options::DecimalMark;
use crate::import::text::Text;
use crate::import::{ImportOptions, shown};

/// On a tie the later one wins: text holds commas far more often than tabs.
const DELIMITERS: [u8; 4] = *b",|;\t";
const SAMPLE_ROWS: usize = 200;
const TITLE_ROWS: usize = 30;

#[derive(Clone)]
pub(in crate::import) struct Layout {
    pub delimiter: u8,
    /// Lines above the header, or above the data if there is no header.
    pub(super) skipped_lines: u64,
    pub(super) has_header: bool,
    /// The first skipped line that holds text.
    pub(super) title: Option<String>,
    /// The widest row, which stands in for a missing header.
    pub(super) width: usize,
}

impl Layout {
    pub fn of(head: &[u8], options: &ImportOptions) -> Result<Self> {
        let (delimiter, rows) = sample(head, options);
        let mut skipped_lines = u64::from(declared_delimiter(head).is_some());
        let mut title = None;
        if let Some(line) = options.header_line {
            skipped_lines = skipped_lines.max(line.saturating_sub(1));
        } else if let Some(at) = header_row(&rows) {
            if let Some(cell) = rows[at].iter().find(|cell| is_data(cell)) {
                return Err(Error::invalid(format!(
                    "line {0}: {1} looks like data, not a column's name; pass --header-line 0 if the file has no \
                     header, or --header-line N to name its line",
                    rows[at].line,
                    shown(cell)
                )));
            }
            skipped_lines = rows[at].line - 1;
            title = rows[..at].iter().flat_map(Cells::iter).find(|cell| !cell.is_empty()).map(shown);
        }
        let width = rows.iter().map(Cells::len).max().unwrap_or(0);
        Ok(Self { delimiter, skipped_lines, has_header: options.header_line != Some(0), title, width })
    }
}

/// How much a text of unknown format resembles a table. Logs and prose hold commas too, so the bar is high.
#[derive(PartialEq, Eq)]
pub(in crate::import) enum Resemblance {
    None,
    HeaderOnly,
    Table,
}

pub(in crate::import) fn resemblance(head: &[u8], options: &ImportOptions) -> Resemblance {
    if declared_delimiter(head).is_some() {
        return Resemblance::Table;
    }
    let (delimiter, rows) = sample(head, options);
    let Some(at) = header_row(&rows) else { return Resemblance::None };
    let is_name = |cell: &str| cell.len() <= 64 && !is_data(cell) && !cell.contains([':', '=', '{', '<', '!']);
    let body: Vec<_> = rows[at + 1..].iter().filter(|row| row.width() > 0).collect();
    let fitting = body.iter().filter(|row| row.len() > 1 && row.width() <= rows[at].len()).count();
    let header_line = head.split(|byte| *byte == b'\n').nth(rows[at].line as usize - 1).unwrap_or(head);
    let prose = delimiter == b','
        && header_line.windows(2).any(|pair| pair == b", ")
        && !body.iter().any(|row| row.iter().any(is_data));
    match rows[at].width() > 1 && rows[at].iter().all(is_name) && !prose {
        true if body.is_empty() => Resemblance::HeaderOnly,
        true if fitting * 4 >= body.len() * 3 => Resemblance::Table,
        _ => Resemblance::None,
    }
}

/// Excel's `sep=;` line.
fn declared_delimiter(head: &[u8]) -> Option<u8> {
    let (start, rest) = head.strip_prefix(b"\"").unwrap_or(head).split_at_checked(4)?;
    let delimiter = *rest.first().filter(|byte| byte.is_ascii_punctuation() || **byte == b'\t')?;
    start.eq_ignore_ascii_case(b"sep=").then_some(delimiter)
}

/// The delimiter that splits the most rows, most evenly, and those rows.
fn sample(head: &[u8], options: &ImportOptions) -> (u8, Vec<Cells>) {
    let declared = declared_delimiter(head);
    let skipped_lines = options.header_line.unwrap_or(0).saturating_sub(1).max(u64::from(declared.is_some()));
    let rows_by = |delimiter| {
        let (mut text, mut charset, mut row) = (Text::of(head), Charset::default(), Cells::default());
        let mut rows = Vec::new();
        // A bad row is reported when the file is read in earnest.
        for _ in 0..SAMPLE_ROWS {
            match row.read(&mut text, &mut charset, delimiter, skipped_lines) {
                Ok(true) => rows.push(row.clone()),
                Ok(false) => break,
                Err(_) if rows.is_empty() => break,
                Err(_) => {}
            }
        }
        (delimiter, rows)
    };
    if let Some(delimiter) = options.delimiter.or(declared) {
        return rows_by(delimiter);
    }
    let scored = DELIMITERS.into_iter().map(rows_by).filter_map(|(delimiter, rows)| {
        let header = &rows[header_row(&rows)?];
        let split = rows.iter().filter(|row| row.len() > 1).count();
        let even = rows.iter().filter(|row| row.len() == header.len()).count();
        (header.len() > 1).then_some(((split + even, header.len()), (delimiter, rows.clone())))
    });
    scored.max_by_key(|(score, _)| *score).map_or_else(|| rows_by(b','), |(_, best)| best)
}

/// The first row that holds something, unless it and its neighbours read as a title above a wider table.
fn header_row(rows: &[Cells]) -> Option<usize> {
    let first = rows.iter().position(|row| row.width() > 0)?;
    let filled = |row: &Cells| row.iter().filter(|cell| !cell.is_empty()).count();
    let mut widths = BTreeMap::new();
    rows.iter().filter(|row| row.width() > 0).for_each(|row| *widths.entry(row.width()).or_insert(0) += 1);
    let (usual, _) = widths.into_iter().max_by_key(|(_, rows)| *rows)?;
    let is_title = |at: usize| {
        let row = &rows[at];
        let set_apart = rows.iter().take(TITLE_ROWS).skip(at).find(|row| row.width() == 0 || row.width() >= usual);
        let labelled = row.get(0).ends_with(':') || row.get(0).starts_with("# ");
        let set_apart = set_apart.is_some_and(|row| row.width() == 0);
        row.width() == 0 || row.width() < usual && (filled(row) * 2 <= usual || labelled || set_apart)
    };
    let below_titles = (first..rows.len().min(first + TITLE_ROWS)).find(|at| !is_title(*at));
    Some(below_titles.filter(|at| !rows[*at].iter().any(is_data)).unwrap_or(first))
}

/// A number, other than a year: years often head columns.
fn is_data(cell: &str) -> bool {
    let year = cell.len() == 4 && ("1800".."2200").contains(&cell);
    !year && [DecimalMark::Point, DecimalMark::Comma].into_iter().any(|mark| Number::parse(cell, mark).is_some())
}

/// A different name for each column: `column_3` for a blank one, `total_2` for a repeat.
pub(super) fn column_names(header: &Cells, width: usize) -> Vec<String> {
    let given = |at| header.get(at).trim();
    let mut taken: HashSet<String> = (0..width).map(|at| given(at).to_owned()).collect();
    let mut uses = HashMap::new();
    let name = |at| {
        let blank = given(at).is_empty();
        let base = if blank { format!("column_{}", at + 1) } else { given(at).to_owned() };
        let uses = uses.entry(given(at)).or_insert(0);
        *uses += 1;
        if if blank { taken.insert(base.clone()) } else { *uses == 1 } {
            return base;
        }
        let first = if blank { 2 } else { *uses };
        (first..).map(|number| format!("{base}_{number}")).find(|name| taken.insert(name.clone())).unwrap_or(base)
    };
    (0..width).map(name).collect()
}
