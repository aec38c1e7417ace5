//! Decoded input, line by line. A thread does the reading, so that waiting on a pipe can have a deadline.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use encoding_rs::Encoding;
use esker_types::units::format_size;
use esker_types::{Error, Result, limits};

use super::decode::Decoded;

pub(super) enum Next<T> {
    Ready(T),
    /// The deadline passed first. Nothing is lost; ask again.
    Idle,
    End,
}

pub(super) struct Text {
    chunks: Receiver<Result<Vec<u8>>>,
    buffer: Vec<u8>,
    start: usize,
    /// How many unread bytes are known to hold no line ending.
    searched: usize,
    ended: bool,
    after_cr: bool,
    lines: u64,
    spool: Option<File>,
    /// Whether a CR without an LF ends a line.
    pub lone_cr_ends_line: bool,
}

impl Text {
    pub fn read(bytes: Box<dyn Read + Send>, encoding: Option<&'static Encoding>) -> Self {
        let (sender, chunks) = sync_channel(8);
        std::thread::spawn(move || {
            let copied = Decoded::open(bytes, encoding).and_then(|mut decoded| {
                while decoded.next_chunk()?.is_some_and(|chunk| sender.send(Ok(chunk)).is_ok()) {}
                Ok(())
            });
            copied.or_else(|error| sender.send(Err(error)))
        });
        Self::new(chunks, Vec::new())
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self::new(sync_channel(0).1, bytes.to_vec())
    }

    fn new(chunks: Receiver<Result<Vec<u8>>>, buffer: Vec<u8>) -> Self {
        let (ended, after_cr, lone_cr_ends_line) = (false, false, true);
        Self { chunks, buffer, start: 0, searched: 0, ended, after_cr, lines: 0, spool: None, lone_cr_ends_line }
    }

    /// Copies everything unread to a temporary file as it passes, for a second reading.
    pub fn spool(&mut self) -> Result<File> {
        let mut file = tempfile::tempfile().map_err(spool_failure)?;
        file.write_all(self.unread()).map_err(spool_failure)?;
        self.spool = Some(file.try_clone().map_err(spool_failure)?);
        Ok(file)
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, bytes: usize) {
        (self.start, self.searched) = (self.start + bytes, 0);
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    /// Adds to [`Text::unread`].
    pub fn fill(&mut self, deadline: Option<Instant>) -> Result<Next<()>> {
        let received = match deadline {
            Some(deadline) => self.chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())),
            None => self.chunks.recv().map_err(RecvTimeoutError::from),
        };
        let chunk = match received {
            Ok(chunk) => chunk?,
            Err(RecvTimeoutError::Timeout) => return Ok(Next::Idle),
            Err(RecvTimeoutError::Disconnected) => {
                self.ended = true;
                return Ok(Next::End);
            }
        };
        if let Some(spool) = &mut self.spool {
            spool.write_all(&chunk).map_err(spool_failure)?;
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(&chunk);
        Ok(Next::Ready(()))
    }

    /// Buffers `bytes` without consuming them. With `patience`, settles for less that long after the first line.
    pub fn look_ahead(&mut self, bytes: usize, patience: Option<Duration>) -> Result<()> {
        let mut deadline = None;
        while self.unread().len() < bytes {
            if deadline.is_none() && self.unread().trim_ascii_start().contains(&b'\n') {
                deadline = patience.map(|patience| Instant::now() + patience);
            }
            if !matches!(self.fill(deadline)?, Next::Ready(())) {
                break;
            }
        }
        Ok(())
    }

    /// The next line's number, and its bytes without the ending.
    pub fn line(&mut self, deadline: Option<Instant>) -> Result<Next<(u64, &[u8])>> {
        let (length, ending) = loop {
            if self.after_cr && self.start < self.buffer.len() {
                self.start += usize::from(self.buffer[self.start] == b'\n');
                self.after_cr = false;
            }
            let fresh = &self.unread()[self.searched..];
            let other_ending = if self.lone_cr_ends_line { b'\r' } else { b'\n' };
            if let Some(at) = memchr::memchr2(b'\n', other_ending, fresh) {
                break (self.searched + at, Some(fresh[at]));
            }
            self.searched = self.unread().len();
            if self.searched > limits::RECORD_BYTES + 1 {
                return Err(too_long("the line").at(format!("line {}", self.lines + 1)));
            }
            match self.fill(deadline)? {
                Next::Ready(()) => {}
                Next::Idle => return Ok(Next::Idle),
                Next::End if self.searched == 0 => return Ok(Next::End),
                Next::End => break (self.searched, None),
            }
        };
        let start = self.start;
        self.consume(length + usize::from(ending.is_some()));
        self.after_cr = ending == Some(b'\r');
        self.lines += 1;
        let line = &self.buffer[start..start + length];
        Ok(Next::Ready((self.lines, line.strip_suffix(b"\r").unwrap_or(line))))
    }
}

/// Without what joining files and old editors leave behind: a byte-order mark, or an end-of-file mark.
pub(super) fn without_marks(line: &[u8]) -> &[u8] {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    line.strip_suffix(b"\x1a").unwrap_or(line)
}

pub(super) fn too_long(what: &str) -> Error {
    Error::too_large(format!("{what} is over the record limit of {}", format_size(limits::RECORD_BYTES as u64)))
}

fn spool_failure(error: std::io::Error) -> Error {
    Error::internal(format!("cannot keep a temporary copy: {error}; set TMPDIR, or import from a file"))
}
