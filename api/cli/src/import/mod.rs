//! Turns a file of JSON lines, CSV or plain lines into batches of records, in bounded memory.
//!
//! Whatever can be read twice is checked to its end before the first batch comes out. `docs/cli.md` has the rules.

mod csv;
mod decode;
mod input;
mod json;
mod objects;
mod options;
mod reader;
mod text;
mod times;

use std::time::{Duration, Instant};

use esker_types::{Batch, BatchBuilder, Error, Record, Result, limits};
use indicatif::ProgressBar;

use self::csv::{Layout, Schema};
pub use self::input::Input;
use self::input::{Bytes, Extent, HEAD_BYTES};
use self::json::JsonLayout;
pub use self::options::{ColumnType, DecimalMark, Format, ImportOptions, TimeFormat};
use self::reader::{Plan, Reader};
use self::text::{Next, Text};
use self::times::Times;

/// Large enough to spread the cost of a sync, small enough to retry cheaply.
const BATCH_BYTES: usize = limits::MIB;
const BATCH_RECORDS: usize = 50_000;
/// How long a record from a pipe waits for company.
const LINGER: Duration = Duration::from_millis(50);

struct Row<'a> {
    line: u64,
    record: Record<'a>,
}

/// What is known about an input before any of it is sent.
#[derive(Clone, Debug)]
pub struct Findings {
    pub name: String,
    pub format: Format,
    /// `None` for a pipe that is passed on as it comes, unchecked.
    pub records: Option<u64>,
    /// Only CSV has these two.
    pub delimiter: Option<char>,
    pub columns: Vec<(String, ColumnType)>,
    /// Each guess or repair that the user should know of.
    pub notes: Vec<String>,
}

pub struct Import {
    findings: Findings,
    reader: Reader,
    records: u64,
}

impl Import {
    /// Blocks while it checks the input, and moves `progress` by the bytes read.
    pub fn open(input: Input, options: &ImportOptions, progress: &ProgressBar) -> Result<Self> {
        let name = input.name.clone();
        Self::check(input, options, progress).map_err(|error| error.at(name))
    }

    fn check(Input { name, bytes }: Input, options: &ImportOptions, progress: &ProgressBar) -> Result<Self> {
        let mut encoding = options.encoding;
        let (mut text, mut file) = match bytes {
            Bytes::File(file) => {
                progress.set_length(file.remaining());
                (Text::read(Box::new(progress.wrap_read(file.clone())), encoding), Some(file))
            }
            Bytes::Pipe(pipe) => (Text::read(Box::new(progress.wrap_read(pipe)), encoding), None),
        };
        let format = input::find_format(&name, &mut text, options, file.is_none())?;
        refuse_unused_options(format, options)?;
        let mut findings = Findings { name, format, records: None, delimiter: None, columns: vec![], notes: vec![] };
        let mut times = Times::new(options, file.is_some() || format == Format::Csv);
        let plan = match format {
            Format::Lines => Plan::Lines { cr_endings: !text.unread().contains(&b'\n') },
            Format::Jsonl => Plan::Json(json_layout(&text)),
            Format::Csv => {
                let spool = file.is_none().then(|| text.spool()).transpose()?;
                text.look_ahead(HEAD_BYTES, None)?;
                let layout = Layout::of(whole_lines(&text), options)?;
                let schema = Schema::survey(&mut text, layout, options, &mut times)?;
                times.finish_checking()?;
                if let Some(spool) = spool {
                    (file, encoding) = (Some(Extent::whole(spool)?), None);
                }
                (findings.records, findings.delimiter) = (Some(schema.rows), Some(schema.layout.delimiter.into()));
                (findings.columns, findings.notes) = (schema.columns(), schema.notes.clone());
                Plan::Csv(schema)
            }
        };
        if matches!(plan, Plan::Json(JsonLayout::Array)) {
            findings.notes.push("the input is one JSON array; each element becomes a record".to_owned());
        }
        let Some(file) = file else {
            return Ok(Self { findings, reader: Reader::new(text, &plan, options, times)?, records: 0 });
        };
        let unchecked = match &plan {
            Plan::Csv(schema) if schema.proven => None,
            Plan::Csv(_) => {
                progress.reset();
                Some(Text::read(Box::new(progress.wrap_read(file.clone())), encoding))
            }
            _ => Some(text),
        };
        if let Some(text) = unchecked {
            let mut reader = Reader::new(text, &plan, options, times)?;
            findings.records = Some(reader.count()?);
            findings.notes.extend(reader.charset_note());
            times = reader.into_times();
            times.finish_checking()?;
        }
        findings.notes.extend(times.note());
        let reader = Reader::new(Text::read(Box::new(file), encoding), &plan, options, times)?;
        Ok(Self { findings, reader, records: 0 })
    }

    pub fn findings(&self) -> &Findings {
        &self.findings
    }

    /// Like [`Findings::notes`], for what a pipe has shown so far.
    pub fn later_notes(&self) -> Vec<String> {
        match self.findings.records {
            Some(_) => Vec::new(),
            None => self.reader.notes(),
        }
    }

    /// Blocks until about a mebibyte of records is there, or a pipe pauses. After an error, stop.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        self.fill_batch().map_err(|error| error.at(&self.findings.name))
    }

    fn fill_batch(&mut self) -> Result<Option<Batch>> {
        let (mut batch, mut deadline) = (BatchBuilder::default(), None);
        while batch.byte_len() < BATCH_BYTES && batch.len() < BATCH_RECORDS {
            match self.reader.next(deadline)? {
                Next::Ready(Some(Row { line, record })) => {
                    batch.push(&record).map_err(|error| error.at(format!("line {line}")))?;
                    self.records += 1;
                    if deadline.is_none() && self.findings.records.is_none() {
                        deadline = Some(Instant::now() + LINGER);
                    }
                }
                Next::Ready(None) => {}
                Next::Idle => break,
                Next::End if self.findings.records.is_some_and(|checked| checked != self.records) => {
                    return Err(Error::invalid("the file changed while it was being read"));
                }
                Next::End => break,
            }
        }
        Ok((!batch.is_empty()).then(|| batch.finish()))
    }
}

fn refuse_unused_options(format: Format, options: &ImportOptions) -> Result<()> {
    let flags = match options.csv_only_flag() {
        Some(flag) if format != Format::Csv => flag,
        _ if format == Format::Lines && options.picks_fields() => "--key-field or --time-field",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{flags} cannot apply to {format}; leave it out, or see --format")))
}

fn json_layout(text: &Text) -> JsonLayout {
    // Malformed text is best reported in the layout that it was meant to have.
    let head = text.unread().trim_ascii_start();
    let first_line = head.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default().trim_ascii();
    JsonLayout::of(head).unwrap_or(match first_line {
        b"{" => JsonLayout::Spread,
        [b'['] | [b'[', b'{', ..] => JsonLayout::Array,
        _ => JsonLayout::Lines,
    })
}

/// The unread text, without a last line that has only partly arrived.
fn whole_lines(text: &Text) -> &[u8] {
    let head = text.unread();
    memchr::memrchr2(b'\n', b'\r', head).filter(|_| !text.has_ended()).map_or(head, |end| &head[..end])
}

/// A user's text inside a message: quoted, escaped and cut short.
fn shown(text: &str) -> String {
    let start: String = text.chars().take(60).collect();
    let cut = if start.len() < text.len() { "…" } else { "" };
    if start.contains('"') {
        format!("'{}'{cut}", crate::terminal::printable(&start))
    } else {
        format!("{start:?}{cut}")
    }
}

fn listed(names: &[String]) -> String {
    const LISTED: usize = 50;
    let list = names.iter().take(LISTED).map(|name| shown(name)).collect::<Vec<_>>().join(", ");
    if names.len() > LISTED { list + " and more" } else { list }
}
