//! One cell of a query's result as JSON or CSV.

use arrow::array::Array;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, FieldRef};
use arrow::json::writer::NullableEncoder;
use esker_types::Result;
use esker_types::cells::{BYTES_CLOSE, BYTES_OPEN, encoder_of};

use super::put_base64;

/// Marks bytes that a CSV cell cannot hold as text.
const CSV_BASE64: &str = "base64:";

/// The name that users see for a type. How its values are laid out in memory is left out.
pub(super) fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Dictionary(_, values) => return type_name(values),
        RunEndEncoded(_, values) => return type_name(values.data_type()),
        Utf8 | LargeUtf8 | Utf8View => "string",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "binary",
        Timestamp(..) => "timestamp",
        Date32 | Date64 => "date",
        Time32(_) | Time64(_) => "time",
        Duration(_) => "duration",
        Interval(_) => "interval",
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => "decimal",
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) | FixedSizeList(..) => "list",
        Struct(_) => "struct",
        Map(..) => "map",
        Union(..) => "union",
        plain => return plain.to_string().to_lowercase(),
    };
    name.to_owned()
}

pub(super) struct Cells<'a> {
    encoder: NullableEncoder<'a>,
    /// Includes the nulls among a dictionary's values.
    nulls: Option<NullBuffer>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Bytes,
    /// Numbers and times, whose text no user chooses.
    Plain,
}

impl<'a> Cells<'a> {
    pub fn of(field: &'a FieldRef, array: &'a dyn Array) -> Result<Self> {
        let encoder = encoder_of(field, array)?;
        let kind = match array.data_type() {
            plain if plain.is_primitive() => Kind::Plain,
            other if type_name(other) == "binary" => Kind::Bytes,
            _ => Kind::Text,
        };
        Ok(Self { encoder, nulls: array.logical_nulls(), kind })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn put_json(&mut self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) { out.extend_from_slice(b"null") } else { self.encoder.encode(row, out) }
    }

    /// Goes by way of JSON, so that both formats show a value alike. A null is an empty cell.
    pub fn put_csv(&mut self, row: usize, out: &mut Vec<u8>) {
        if self.is_null(row) {
            return;
        }
        let start = out.len();
        self.encoder.encode(row, out);
        if !matches!(out.get(start), Some(b'"' | b'{' | b'[')) {
            return;
        }
        let json = out.split_off(start);
        match (self.kind, serde_json::from_slice::<String>(&json)) {
            (Kind::Bytes, Ok(text)) if text.starts_with(CSV_BASE64) => {
                out.extend_from_slice(CSV_BASE64.as_bytes());
                put_base64(out, text.as_bytes());
            }
            (Kind::Bytes, Err(_)) => {
                out.extend_from_slice(CSV_BASE64.as_bytes());
                out.extend_from_slice(&json[BYTES_OPEN.len()..json.len() - BYTES_CLOSE.len()]);
            }
            (Kind::Plain, Ok(text)) => put_csv_cell(out, "", &text),
            (_, Ok(text)) => put_csv_text(out, &text),
            (_, Err(_)) => put_csv_text(out, &String::from_utf8_lossy(&json)),
        }
    }
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
pub(super) fn put_csv_text(out: &mut Vec<u8>, text: &str) {
    let is_number = || text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok();
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    put_csv_cell(out, if is_formula && !is_number() { "'" } else { "" }, text);
}

fn put_csv_cell(out: &mut Vec<u8>, guard: &str, text: &str) {
    // Some spreadsheets also split at semicolons and tabs. Quotes tell empty text from null.
    if text.is_empty() || text.contains([',', ';', '\t', '"', '\n', '\r']) {
        out.extend_from_slice(format!("\"{guard}{}\"", text.replace('"', "\"\"")).as_bytes());
    } else {
        out.extend_from_slice(guard.as_bytes());
        out.extend_from_slice(text.as_bytes());
    }
}
