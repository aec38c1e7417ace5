//! One pass over the input, record by record, in any format.

use std::time::Instant;

use esker_types::{Record, Result, limits};

use super::csv::{Schema, Table};
use super::json::JsonLayout;
use super::objects::Objects;
use super::text::{Next, Text, too_long};
use super::times::Times;
use super::{ImportOptions, Row};

pub(super) enum Plan {
    /// A lone CR is part of a line, unless the input has no other kind of ending.
    Lines {
        cr_endings: bool,
    },
    Json(JsonLayout),
    Csv(Schema),
}

enum Parser {
    Lines,
    Json(Box<Objects>),
    Csv(Box<Table>),
}

pub(super) struct Reader {
    text: Text,
    parser: Parser,
    times: Times,
}

impl Reader {
    pub fn new(mut text: Text, plan: &Plan, options: &ImportOptions, times: Times) -> Result<Self> {
        let parser = match plan {
            Plan::Lines { cr_endings } => {
                text.lone_cr_ends_line = *cr_endings;
                Parser::Lines
            }
            Plan::Json(layout) => Parser::Json(Box::new(Objects::new(*layout, options))),
            Plan::Csv(schema) => Parser::Csv(Box::new(Table::open(&mut text, schema.clone(), options)?)),
        };
        Ok(Self { text, parser, times })
    }

    /// `Ready(None)` is a line that holds no record.
    pub fn next(&mut self, deadline: Option<Instant>) -> Result<Next<Option<Row<'_>>>> {
        Ok(match &mut self.parser {
            Parser::Lines => match self.text.line(deadline)? {
                Next::Ready((line, bytes)) => Next::Ready(Some(Row { line, record: Record::of_value(bytes) })),
                Next::Idle => Next::Idle,
                Next::End => Next::End,
            },
            Parser::Json(objects) => objects.next(&mut self.text, &mut self.times, deadline)?,
            Parser::Csv(table) => match table.next(&mut self.text, &mut self.times)? {
                None => Next::End,
                row => Next::Ready(row),
            },
        })
    }

    /// Checks and counts all that is left.
    pub fn count(&mut self) -> Result<u64> {
        let mut records = 0;
        while let Next::Ready(row) = self.next(None)? {
            let Some(Row { line, record }) = row else { continue };
            if record.size() > limits::RECORD_BYTES {
                return Err(too_long("the record").at(format!("line {line}")));
            }
            records += 1;
        }
        Ok(records)
    }

    pub fn charset_note(&self) -> Option<String> {
        match &self.parser {
            Parser::Json(objects) => objects.charset.note(),
            _ => None,
        }
    }

    /// The guesses made so far, and a wanted field that has yet to appear.
    pub fn notes(&self) -> Vec<String> {
        let missing = match &self.parser {
            Parser::Json(objects) => objects.check_fields().err().map(|error| format!("so far {error}")),
            _ => None,
        };
        [self.charset_note(), self.times.note(), missing].into_iter().flatten().collect()
    }

    pub fn into_times(self) -> Times {
        self.times
    }
}
