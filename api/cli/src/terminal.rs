//! What the commands show: results on standard output, progress and remarks on standard error.

use std::fmt::{self, Display};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use esker_types::{TopicInfo, units::format_size};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

/// Whoever read the results has left, as `head` does.
#[derive(Debug)]
pub struct OutputClosed;

impl Display for OutputClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for OutputClosed {}

pub fn unless_output_closed(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is::<OutputClosed>() { Ok(()) } else { Err(error) })
}

/// Wrong usage that the argument parser cannot see. It ends the process as the parser's own errors do.
pub fn wrong_usage(message: impl Display) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).into()
}

/// Standard output. A file or a pipe gets the exact bytes; a terminal gets control characters escaped.
pub struct Output {
    /// On a terminal, the line that has yet to end.
    partial: Option<Vec<u8>>,
}

impl Output {
    pub fn new() -> Self {
        Self { partial: io::stdout().is_terminal().then(Vec::new) }
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let Some(partial) = &mut self.partial else { return write_out(bytes) };
        partial.extend_from_slice(bytes);
        let Some(last_break) = memchr::memrchr(b'\n', bytes) else { return Ok(()) };
        let rest = partial.split_off(partial.len() - (bytes.len() - last_break - 1));
        let text = String::from_utf8_lossy(&std::mem::replace(partial, rest)).replace("\r\n", "\n");
        write_out(escape(&text, &['\n', '\t']).as_bytes())
    }
}

fn write_out(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => written.context("cannot write the output"),
    }
}

/// Writes a result and a line break.
pub fn say(text: impl Display) -> Result<()> {
    Output::new().write(format!("{text}\n").as_bytes())
}

/// Writes a line to standard error, if anyone is there to read it.
pub fn remark(text: impl Display) {
    writeln!(io::stderr(), "{}", escape(&text.to_string(), &['\n'])).ok();
}

/// On one line, with nothing that could move the cursor or reverse the text.
pub fn printable(text: &str) -> String {
    escape(text, &[])
}

fn escape(text: &str, kept: &[char]) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let acts = c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if acts && !kept.contains(&c) { out.extend(c.escape_default()) } else { out.push(c) }
    }
    out
}

/// Each column is a name, and whether it holds numbers.
pub fn table(columns: &[(&str, bool)], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::UTF8_FULL_CONDENSED).set_header(columns.iter().map(|(name, _)| printable(name)));
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell)));
    }
    for (column, _) in table.column_iter_mut().zip(columns).filter(|(_, (_, numeric))| *numeric) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.to_string().replace('┆', "│")
}

/// Such as "1 row" or "1,200 rows".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// A bar of how a topic's records divide between the tiers, with the figures.
pub fn tiers(info: &TopicInfo) -> String {
    const WIDTH: u64 = 24;
    let cold = info.offloaded_offset.0.saturating_sub(info.start_offset.0);
    let hot = info.end_offset.0.saturating_sub(info.offloaded_offset.0);
    let cells = match (cold, hot) {
        (0, _) => 0,
        (_, 0) => WIDTH,
        _ => (cold.saturating_mul(WIDTH) / (cold + hot)).clamp(1, WIDTH - 1),
    };
    let rest = if hot == 0 { " " } else { "░" };
    format!(
        "[{}{}]  █ cold {} ({})  ░ hot {} ({})",
        "█".repeat(cells as usize),
        rest.repeat((WIDTH - cells) as usize),
        HumanCount(cold),
        format_size(info.cold_bytes),
        HumanCount(hot),
        format_size(info.hot_bytes)
    )
}

pub enum Progress {
    Bytes,
    Records(Option<u64>),
    Waiting,
}

impl Progress {
    /// Drawn only if standard error is a terminal, and wiped when dropped.
    pub fn start(self, doing: &'static str) -> ProgressBar {
        let (length, template) = match self {
            Self::Bytes => (None, "{spinner} {msg} {wide_bar} {bytes} ({bytes_per_sec})"),
            Self::Records(None) => (None, "{spinner} {msg} {human_pos} records, {elapsed}"),
            Self::Records(all) => (all, "{spinner} {msg} {wide_bar} {human_pos}/{human_len} records, {eta} left"),
            Self::Waiting => (None, "{spinner} {msg} {elapsed}"),
        };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        bar
    }
}
