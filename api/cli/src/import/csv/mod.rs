//! Records from CSV: each row becomes a JSON object.

mod layout;
mod numbers;
mod rows;
mod types;

use esker_types::{Error, Record, Result, limits};

pub(super) use self::layout::{Layout, Resemblance, resemblance};
use self::numbers::Number;
use self::rows::Cells;
use self::types::Survey;
use super::decode::Charset;
use super::options::{ColumnType, DecimalMark};
use super::text::Text;
use super::times::Times;
use super::{ImportOptions, Row, listed, shown};

/// The rows below the header, without those that hold no data.
struct Body {
    layout: Layout,
    charset: Charset,
    header: Cells,
    width: usize,
    nulls: Vec<String>,
    row: Cells,
    first_short: Option<u64>,
    first_repeated_header: Option<u64>,
}

impl Body {
    fn open(text: &mut Text, layout: Layout, options: &ImportOptions) -> Result<Self> {
        let (mut charset, mut header) = (Charset::default(), Cells::default());
        if layout.has_header {
            while header.read(text, &mut charset, layout.delimiter, layout.skipped_lines)? && header.width() == 0 {}
        }
        if let Some(line) = options.header_line.filter(|line| *line > 0 && header.width() == 0) {
            return Err(Error::invalid(format!("there is no header at line {line}: the file ends before it")));
        }
        let width = if layout.has_header { header.len() } else { layout.width };
        let (nulls, row) = (options.null.clone(), Cells::default());
        Ok(Self { layout, charset, header, width, nulls, row, first_short: None, first_repeated_header: None })
    }

    fn advance(&mut self, text: &mut Text) -> Result<bool> {
        while self.row.read(text, &mut self.charset, self.layout.delimiter, self.layout.skipped_lines)? {
            let (line, width) = (self.row.line, self.row.width());
            if width == 0 {
                continue;
            }
            if self.width > 1 && self.row.same_cells(&self.header) {
                self.first_repeated_header.get_or_insert(line);
                continue;
            }
            if width > self.width {
                return Err(Error::invalid(format!(
                    "line {line}: {} lies beyond the {} columns of the header; put quotes around a cell that holds \
                     {:?}, or see --delimiter and --header-line",
                    shown(self.row.get(width - 1)),
                    self.width,
                    char::from(self.layout.delimiter)
                )));
            }
            if self.row.len() == 1 && self.header.width() > 2 {
                return Err(Error::invalid(format!(
                    "line {line}: {} is one cell where the header has {}; remove the line if it is a note, or end \
                     it with {:?} if it is a row",
                    shown(self.row.get(0)),
                    self.header.width(),
                    char::from(self.layout.delimiter)
                )));
            }
            if self.row.len() < self.header.width() {
                self.first_short.get_or_insert(line);
            }
            return Ok(true);
        }
        Ok(false)
    }

    /// `None` if the cell is blank or stands for null.
    fn cell(&self, at: usize) -> Option<&str> {
        let cell = self.row.get(at);
        let trimmed = cell.trim();
        (!trimmed.is_empty() && !self.nulls.iter().any(|null| null == trimmed)).then_some(cell)
    }
}

#[derive(Clone)]
struct Column {
    at: usize,
    name: String,
    /// The name as JSON, with its colon.
    label: String,
    kind: ColumnType,
    mark: DecimalMark,
}

/// What a first reading of the whole table found.
#[derive(Clone)]
pub(super) struct Schema {
    pub layout: Layout,
    columns: Vec<Column>,
    key: Option<usize>,
    time: Option<usize>,
    /// Whether every row is sure to fit its types and the record limit. If not, only converting them will tell.
    pub proven: bool,
    pub rows: u64,
    pub notes: Vec<String>,
}

impl Schema {
    pub fn survey(text: &mut Text, layout: Layout, options: &ImportOptions, times: &mut Times) -> Result<Self> {
        let mut body = Body::open(text, layout, options)?;
        let names = layout::column_names(&body.header, body.width);
        let find = |wanted: &Option<String>| {
            wanted.as_ref().filter(|_| !names.is_empty()).map(|wanted| find_column(&names, wanted)).transpose()
        };
        let (key, time) = (find(&options.key_field)?, find(&options.time_field)?);
        let mut surveys = vec![Survey::default(); names.len()];
        for (name, kind) in options.types.iter().filter(|_| !names.is_empty()) {
            surveys[find_column(&names, name)?].stated = Some(*kind);
        }
        let (mut rows, mut longest, mut total_line) = (0, 0, None);
        while body.advance(text)? {
            let (line, mut bytes) = (body.row.line, 0);
            for (at, survey) in surveys.iter_mut().enumerate().take(body.row.len()) {
                let Some(cell) = body.cell(at) else { continue };
                bytes += cell.len();
                survey.see(cell.trim(), line);
            }
            if let Some(cell) = time.and_then(|at| body.cell(at)) {
                times.parse(cell, line)?;
            }
            let is_total =
                ["total", "totals", "grand total", "sum"].iter().any(|w| w.eq_ignore_ascii_case(body.row.get(0)));
            (rows, longest, total_line) = (rows + 1, longest.max(bytes), is_total.then_some(line));
        }

        let mut marks = surveys.iter().filter_map(Survey::proven_mark);
        let mark = marks.next().filter(|first| marks.all(|mark| mark == *first));
        let mut notes = notes(&body, &names, total_line);
        let mut columns = Vec::new();
        for (at, (name, survey)) in names.into_iter().zip(&surveys).enumerate() {
            if !survey.is_empty() || !body.header.get(at).trim().is_empty() {
                let (kind, mark) = survey.decide(&name, body.layout.delimiter, options.decimal, mark)?;
                notes.extend(survey.note(&name));
                columns.push(Column { at, label: format!("{}:", serde_json::Value::from(&*name)), name, kind, mark });
            }
        }
        // JSON spends up to six bytes on a character, and the key is a second copy of one cell.
        let largest_record = 7 * longest + columns.iter().map(|column| column.label.len() + 8).sum::<usize>();
        let proven =
            largest_record < limits::RECORD_BYTES && options.types.iter().all(|(_, kind)| *kind == ColumnType::Text);
        Ok(Self { layout: body.layout, columns, key, time, proven, rows, notes })
    }

    pub fn columns(&self) -> Vec<(String, ColumnType)> {
        self.columns.iter().map(|column| (column.name.clone(), column.kind)).collect()
    }
}

/// Whatever was skipped, renamed or filled in.
fn notes(body: &Body, names: &[String], total_line: Option<u64>) -> Vec<String> {
    let header_line = body.header.line;
    let title = body.layout.title.as_ref().map(|title| {
        format!("the header is on line {header_line}, and the title above it ({title}) is skipped; see --header-line")
    });
    let renamed = names.iter().zip(body.header.iter()).filter(|(name, given)| ![*name, ""].contains(&given.trim()));
    let renamed: Vec<_> = renamed.map(|(name, _)| name.clone()).collect();
    let notes = [
        body.charset.note(),
        title,
        (!renamed.is_empty()).then(|| format!("columns with a repeated name are stored as {}", listed(&renamed))),
        body.first_short.map(|line| format!("line {line} is the first with too few cells; the missing ones are null")),
        body.first_repeated_header.map(|line| format!("line {line} repeats the header; such lines are skipped")),
        total_line.map(|line| format!("line {line} looks like a total, and is stored like any other row")),
    ];
    notes.into_iter().flatten().collect()
}

/// The column with exactly this name, or else the only one that differs just in case, spaces, `_` and `-`.
fn find_column(names: &[String], wanted: &str) -> Result<usize> {
    let loose = |name: &str| name.to_lowercase().replace(|c: char| c.is_whitespace() || "_-".contains(c), "");
    let similar: Vec<_> = (0..names.len()).filter(|at| loose(&names[*at]) == loose(wanted)).collect();
    let problem = match (names.iter().position(|name| name == wanted), &similar[..]) {
        (Some(at), _) | (None, &[at]) => return Ok(at),
        (None, []) => "there is no column",
        (None, _) => "several columns match",
    };
    Err(Error::invalid(format!("{problem} {}; the columns are {}", shown(wanted), listed(names))))
}

pub(super) struct Table {
    schema: Schema,
    body: Body,
    value: Vec<u8>,
    number: String,
    key: String,
}

impl Table {
    pub fn open(text: &mut Text, schema: Schema, options: &ImportOptions) -> Result<Self> {
        let body = Body::open(text, schema.layout.clone(), options)?;
        Ok(Self { schema, body, value: Vec::new(), number: String::new(), key: String::new() })
    }

    pub fn next(&mut self, text: &mut Text, times: &mut Times) -> Result<Option<Row<'_>>> {
        if !self.body.advance(text)? {
            return Ok(None);
        }
        let line = self.body.row.line;
        let mut record = Record::default();
        self.value.clear();
        self.key.clear();
        for column in &self.schema.columns {
            self.value.push(if self.value.is_empty() { b'{' } else { b',' });
            self.value.extend_from_slice(column.label.as_bytes());
            let Some(cell) = self.body.cell(column.at) else {
                self.value.extend_from_slice(b"null");
                continue;
            };
            let stored = column.write(cell, &mut self.number, &mut self.value).ok_or_else(|| {
                Error::invalid(format!(
                    "line {line}: {} in column {} is not of type {}; correct it, or see --types, --null and --decimal",
                    shown(cell),
                    shown(&column.name),
                    column.kind
                ))
            })?;
            if self.schema.key == Some(column.at) {
                self.key.push_str(stored);
            }
            if self.schema.time == Some(column.at) {
                record.event_time = times.parse(cell, line)?;
            }
        }
        self.value.extend_from_slice(if self.value.is_empty() { b"{}" } else { b"}" });
        record.value = Some(&self.value);
        record.key = Some(self.key.as_bytes()).filter(|key| !key.is_empty());
        Ok(Some(Row { line, record }))
    }
}

impl Column {
    /// Writes `cell` as JSON, and returns it as a key would hold it. `None` if it does not fit the type.
    fn write<'a>(&self, cell: &'a str, scratch: &'a mut String, out: &mut Vec<u8>) -> Option<&'a str> {
        let literal = match self.kind {
            ColumnType::Text => {
                // ="007" is how an export stops a spreadsheet from dropping the zeros.
                let guarded = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
                let text = guarded.filter(|text| !text.contains('"')).unwrap_or(cell);
                return serde_json::to_writer(out, text).ok().map(|()| text);
            }
            ColumnType::Boolean => types::boolean(match cell.trim().to_ascii_lowercase().as_str() {
                "1" | "yes" | "y" | "t" => "true",
                "0" | "no" | "n" | "f" => "false",
                other => other,
            })?,
            ColumnType::Number | ColumnType::Integer => {
                let number = Number::parse(cell.trim(), self.mark)?;
                (self.kind == ColumnType::Number || number.is_integer()).then_some(())?;
                scratch.clear();
                number.write_json(scratch);
                scratch
            }
        };
        out.extend_from_slice(literal.as_bytes());
        Some(literal)
    }
}
