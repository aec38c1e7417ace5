//! The messages of PostgreSQL's `pgoutput`, in version 1 of its protocol, with values as text.

use bytes::Buf;
use esker_types::{Error, Result, Timestamp};

use super::table::Column;

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH_MICROS: i64 = 946_684_800_000_000;

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that an update has left as it was, and that the log therefore lacks.
    Unchanged,
    Text(&'a str),
}

pub(super) enum Message<'a> {
    Begin {
        commit_at: u64,
        time: Timestamp,
    },
    Commit {
        end: u64,
    },
    Relation {
        id: u32,
        columns: Vec<Column>,
    },
    /// An insert has no `old`, and a delete no `new`. An update has `old` if its key has changed, or the table logs
    /// whole rows.
    Row {
        table: u32,
        operation: &'static str,
        old: Option<Vec<Cell<'a>>>,
        new: Option<Vec<Cell<'a>>>,
    },
    Truncate {
        tables: Vec<u32>,
    },
    Other,
}

fn take_name<'a>(input: &mut &'a [u8]) -> Option<&'a str> {
    let name = std::ffi::CStr::from_bytes_until_nul(input).ok()?.to_str().ok()?;
    input.advance(name.len() + 1);
    Some(name)
}

fn take_cell<'a>(input: &mut &'a [u8]) -> Option<Cell<'a>> {
    match input.try_get_u8().ok()? {
        b'n' => Some(Cell::Null),
        b'u' => Some(Cell::Unchanged),
        b't' => {
            let length = input.try_get_u32().ok()? as usize;
            str::from_utf8(input.split_off(..length)?).ok().map(Cell::Text)
        }
        _ => None,
    }
}

fn take_column(input: &mut &[u8]) -> Option<Column> {
    let (_flags, name) = (input.try_get_u8().ok()?, take_name(input)?.to_owned());
    let (type_id, _modifier) = (input.try_get_u32().ok()?, input.try_get_i32().ok()?);
    Some(Column { name, type_id })
}

fn take_row<'a>(input: &mut &'a [u8], operation: &'static str) -> Option<Message<'a>> {
    let (table, mut old, mut new) = (input.try_get_u32().ok()?, None, None);
    while let Ok(kind) = input.try_get_u8() {
        let cells = (0..input.try_get_u16().ok()?).map(|_| take_cell(input)).collect::<Option<_>>()?;
        *if kind == b'N' { &mut new } else { &mut old } = Some(cells);
    }
    Some(Message::Row { table, operation, old, new })
}

fn take_message<'a>(input: &mut &'a [u8]) -> Option<Message<'a>> {
    Some(match input.try_get_u8().ok()? {
        b'B' => Message::Begin {
            commit_at: input.try_get_u64().ok()?,
            time: Timestamp::from_micros(input.try_get_i64().ok()?.checked_add(EPOCH_MICROS)?).ok()?,
        },
        b'C' => Message::Commit { end: input.get(9..)?.try_get_u64().ok()? },
        b'R' => {
            let (id, _schema, _name) = (input.try_get_u32().ok()?, take_name(input)?, take_name(input)?);
            let (_identity, count) = (input.try_get_u8().ok()?, input.try_get_u16().ok()?);
            Message::Relation { id, columns: (0..count).map(|_| take_column(input)).collect::<Option<_>>()? }
        }
        b'I' => take_row(input, "insert")?,
        b'U' => take_row(input, "update")?,
        b'D' => take_row(input, "delete")?,
        b'T' => {
            let (count, _options) = (input.try_get_u32().ok()?, input.try_get_u8().ok()?);
            Message::Truncate { tables: (0..count).map(|_| input.try_get_u32().ok()).collect::<Option<_>>()? }
        }
        _ => Message::Other,
    })
}

pub(super) fn read(mut message: &[u8]) -> Result<Message<'_>> {
    take_message(&mut message).ok_or_else(|| Error::unavailable("PostgreSQL has sent a change that cannot be read"))
}
