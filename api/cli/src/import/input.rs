//! Where the bytes come from, and which format they are in.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use esker_types::{Error, Result, limits};

use super::csv::{Resemblance, resemblance};
use super::json::JsonLayout;
use super::text::Text;
use super::{Format, ImportOptions};

/// How much of the text decides its format and layout.
pub(super) const HEAD_BYTES: usize = 256 * 1024;
/// How long a pipe is given to follow its first line with more.
const PATIENCE: Duration = Duration::from_millis(100);
/// The same, after a line that may be a header: a query often prints that before it has any row.
const HEADER_PATIENCE: Duration = Duration::from_secs(3);

pub struct Input {
    pub(super) name: String,
    pub(super) bytes: Bytes,
}

pub(super) enum Bytes {
    File(Extent),
    Pipe(Box<dyn Read + Send>),
}

impl Input {
    /// Standard input if `path` is `None` or `-`.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let (name, file) = match path.filter(|path| *path != Path::new("-")) {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => ("standard input".to_owned(), io::stdin().as_fd().try_clone_to_owned().map(File::from)),
        };
        Self::file(name, file)
    }

    /// `name` is for messages, and its extension says the format.
    pub fn file(name: String, file: io::Result<File>) -> Result<Self> {
        let bytes = file.and_then(|mut file| match file.metadata()? {
            about if about.is_dir() => Err(io::Error::other("it is a directory")),
            // The files under /proc claim to be empty.
            about if about.is_file() && about.len() > 0 => {
                Ok(Bytes::File(Extent { at: file.stream_position()?, end: about.len(), file: Arc::new(file) }))
            }
            _ => Ok(Bytes::Pipe(Box::new(file))),
        });
        let bytes = bytes.map_err(|error| Error::invalid(format!("cannot open {name}: {error}")))?;
        Ok(Self { name, bytes })
    }

    /// Bytes that can be read only once.
    pub fn pipe(name: &str, bytes: impl Read + Send + 'static) -> Self {
        Self { name: name.to_owned(), bytes: Bytes::Pipe(Box::new(bytes)) }
    }
}

/// A file as long as it was when opened, so that what is added later is not sent unchecked.
#[derive(Clone)]
pub(super) struct Extent {
    file: Arc<File>,
    at: u64,
    end: u64,
}

impl Extent {
    pub fn whole(file: File) -> Result<Self> {
        let about = file.metadata().map_err(|error| Error::internal(format!("cannot read the copy: {error}")))?;
        Ok(Self { file: Arc::new(file), at: 0, end: about.len() })
    }

    pub fn remaining(&self) -> u64 {
        self.end.saturating_sub(self.at)
    }
}

impl Read for Extent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.remaining().min(buffer.len() as u64) as usize;
        let read = self.file.read_at(&mut buffer[..wanted], self.at)?;
        self.at += read as u64;
        Ok(read)
    }
}

/// From `--format`, else the extension, else the content. Leaves the head of the text unread in `text`.
pub(super) fn find_format(name: &str, text: &mut Text, options: &ImportOptions, is_pipe: bool) -> Result<Format> {
    text.look_ahead(HEAD_BYTES, is_pipe.then_some(PATIENCE))?;
    let head = text.unread();
    let controls = head.iter().filter(|byte| matches!(byte, 0..=6 | 0x0e..=0x19)).count();
    if controls > 2 + head.len() / 50 && options.format != Some(Format::Lines) {
        return Err(Error::invalid("this is a binary file, not JSON lines, CSV or plain lines"));
    }
    if head.trim_ascii_start().starts_with(b"[") {
        // Only what follows the first array tells whether it is one record or all of them.
        text.look_ahead(limits::RECORD_BYTES + HEAD_BYTES, is_pipe.then_some(PATIENCE))?;
    }
    let name = name.to_lowercase();
    let by_extension = match name.trim_end_matches(".gz").rsplit_once('.').unwrap_or_default().1 {
        "jsonl" | "ndjson" | "json" => Some(Format::Jsonl),
        "csv" | "tsv" | "psv" | "tab" => Some(Format::Csv),
        "log" if !options.picks_fields() => Some(Format::Lines),
        _ => None,
    };
    if let Some(format) = options.format.or(by_extension) {
        return Ok(format);
    }
    if text.unread().trim_ascii_start().starts_with(b"{") || JsonLayout::of(text.unread()).is_some() {
        return Ok(Format::Jsonl);
    }
    let mut first_lines = text.unread().split(|byte| *byte == b'\n').take(10);
    if options.picks_fields() && first_lines.any(|line| line.starts_with(b"{\"")) {
        return Ok(Format::Jsonl);
    }
    if options.picks_fields() || options.csv_only_flag().is_some() {
        return Ok(Format::Csv);
    }
    if is_pipe && resemblance(text.unread(), options) == Resemblance::HeaderOnly {
        text.look_ahead(HEAD_BYTES, Some(HEADER_PATIENCE))?;
    }
    Ok(if resemblance(text.unread(), options) == Resemblance::Table { Format::Csv } else { Format::Lines })
}
