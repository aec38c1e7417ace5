//! JSON values from text: one per line, or laid out as an array or over several lines.

use std::time::Instant;

use esker_types::{Error, Result, limits};
use serde::de::IgnoredAny;

use super::text::{Next, Text, too_long, without_marks};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JsonLayout {
    Lines,
    /// One array, whose elements are the records.
    Array,
    /// Values one after another, wherever the lines break.
    Spread,
}

impl JsonLayout {
    /// `None` if `head` does not start with a well-formed array or object.
    pub fn of(head: &[u8]) -> Option<Self> {
        let head = head.trim_ascii_start();
        let opening = *head.first().filter(|byte| b"[{".contains(byte))?;
        let mut values = serde_json::Deserializer::from_slice(head).into_iter::<IgnoredAny>();
        let (first, rest) = match values.next()? {
            Ok(_) => head.split_at(values.byte_offset()),
            Err(error) if error.is_eof() => (head.trim_ascii_end(), &[][..]),
            Err(_) => return None,
        };
        let is_break = |byte: &u8| b"\r\n".contains(byte);
        let spread = first.len() == 1 || first.iter().any(is_break);
        let holds_objects = first[1..].trim_ascii_start().starts_with(b"{");
        let alone = without_marks(rest.trim_ascii()).is_empty();
        match rest.split(is_break).next().unwrap_or_default().trim_ascii() {
            _ if opening == b'[' && alone && (spread || holds_objects || first == b"[]") => Some(Self::Array),
            [] if spread => Some(Self::Spread),
            [] => Some(Self::Lines),
            [b'{', ..] if opening == b'{' => Some(Self::Spread),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    Opening,
    FirstElement,
    Element,
    Separator,
    Nothing,
    AnyValue,
}

/// Cuts values out of JSON that is not one per line, holding only the current one.
pub(super) struct Splitter {
    expect: Expect,
    value: Vec<u8>,
    complete: bool,
    depth: usize,
    string: InString,
    line: u64,
    first_line: u64,
}

impl Splitter {
    pub fn new(layout: JsonLayout) -> Self {
        let expect = if layout == JsonLayout::Array { Expect::Opening } else { Expect::AnyValue };
        Self { expect, value: Vec::new(), complete: false, depth: 0, string: InString::No, line: 1, first_line: 1 }
    }

    /// The line on which the next value starts, and its text, which is not yet known to be valid.
    pub fn next(&mut self, text: &mut Text, deadline: Option<Instant>) -> Result<Next<(u64, &[u8])>> {
        if std::mem::take(&mut self.complete) {
            self.value.clear();
        }
        loop {
            let used = self.scan(text.unread()).map_err(|error| error.at(format!("line {}", self.line)))?;
            text.consume(used);
            if self.value.len() > limits::RECORD_BYTES {
                return Err(too_long("the JSON value").at(format!("line {}", self.first_line)));
            }
            if self.complete {
                return Ok(Next::Ready((self.first_line, &self.value)));
            }
            match (text.fill(deadline)?, self.expect) {
                (Next::Ready(()), _) => {}
                (Next::Idle, _) => return Ok(Next::Idle),
                (Next::End, _) if !self.value.is_empty() => self.complete = true,
                (Next::End, Expect::Nothing | Expect::AnyValue) => return Ok(Next::End),
                (Next::End, _) => {
                    let message = format!("line {}: the JSON array is not closed; the file is cut short", self.line);
                    return Err(Error::invalid(message));
                }
            }
        }
    }

    /// Reads until a value is complete, and returns how many bytes that took.
    fn scan(&mut self, bytes: &[u8]) -> Result<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            if self.complete {
                return Ok(at);
            }
            if !self.value.is_empty() || self.starts_value(byte)? {
                let in_string = self.string.step(byte);
                match byte {
                    _ if in_string => self.complete = self.depth == 0 && self.string == InString::No,
                    b',' | b']' | b' ' | b'\t' | b'\r' | b'\n' if self.depth == 0 => {
                        self.complete = true;
                        return Ok(at);
                    }
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => {
                        self.depth = self.depth.saturating_sub(1);
                        self.complete = self.depth == 0;
                    }
                    _ => {}
                }
                self.value.push(byte);
            }
            self.line += u64::from(byte == b'\n');
        }
        Ok(bytes.len())
    }

    /// Takes a byte that lies between values.
    fn starts_value(&mut self, byte: u8) -> Result<bool> {
        let refuse = |why: &str| Err(Error::invalid(format!("not valid JSON: {why}")));
        let (expect, starts) = match (self.expect, byte) {
            (expect, b' ' | b'\t' | b'\r' | b'\n' | 0x1a) => (expect, false),
            (Expect::Opening, b'[') => (Expect::FirstElement, false),
            (Expect::FirstElement | Expect::Separator, b']') => (Expect::Nothing, false),
            (Expect::Separator, b',') => (Expect::Element, false),
            (Expect::Separator, _) => return refuse("a comma is missing between two elements"),
            (Expect::Nothing, _) => return refuse("more follows the array; --format lines stores each line as it is"),
            (Expect::Opening, _) | (_, b',' | b']') => return refuse("a value is missing, or a comma is left over"),
            (Expect::AnyValue, _) => (Expect::AnyValue, true),
            (Expect::FirstElement | Expect::Element, _) => (Expect::Separator, true),
        };
        (self.expect, self.first_line) = (expect, self.line);
        Ok(starts)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum InString {
    No,
    Yes,
    AfterBackslash,
}

impl InString {
    /// Whether `byte` belongs to a string, quotes included.
    fn step(&mut self, byte: u8) -> bool {
        *self = match (*self, byte) {
            (Self::No, b'"') => Self::Yes,
            (Self::No, _) => return false,
            (Self::Yes, b'"') => Self::No,
            (Self::Yes, b'\\') => Self::AfterBackslash,
            _ => Self::Yes,
        };
        true
    }
}

/// Valid JSON without the white space between its tokens, which all keep their spelling.
pub(super) fn compact(json: &str, out: &mut Vec<u8>) {
    let mut string = InString::No;
    out.clear();
    out.extend(json.bytes().filter(|byte| string.step(*byte) || !byte.is_ascii_whitespace()));
}
