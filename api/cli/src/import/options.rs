//! What a user can say about a file, where looking at it is not enough.

use std::fmt;

use chrono::FixedOffset;
use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

const HEADING: &str = "When the file is ambiguous";

#[derive(Args, Clone, Debug, Default)]
pub struct ImportOptions {
    /// Field or column that gives each record its key
    #[arg(long, value_name = "F")]
    pub key_field: Option<String>,
    /// Field or column that gives each record its event time
    #[arg(long, value_name = "F")]
    pub time_field: Option<String>,
    /// [default: from the extension, else the content]
    #[arg(long)]
    pub format: Option<Format>,
    /// Types of CSV columns: text, number, integer or boolean
    #[arg(long, value_name = "COL=TYPE", value_delimiter = ',', value_parser = column_type)]
    pub types: Vec<(String, ColumnType)>,
    /// Character encoding, such as utf-8, windows-1251 or shift_jis
    #[arg(long, value_name = "NAME", value_parser = encoding, help_heading = HEADING)]
    pub encoding: Option<&'static Encoding>,
    /// CSV separator: one character, or "tab"
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = HEADING)]
    pub delimiter: Option<u8>,
    /// Line that names the CSV columns; 0 if there is none
    #[arg(long, value_name = "N", help_heading = HEADING)]
    pub header_line: Option<u64>,
    /// Decimal mark of CSV numbers
    #[arg(long, value_name = "MARK", help_heading = HEADING)]
    pub decimal: Option<DecimalMark>,
    /// CSV cell that means null, such as NA; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = HEADING)]
    pub null: Vec<String>,
    /// How to read --time-field: an order of day, month and year, or the unit of a number
    #[arg(long, value_name = "FORM", requires = "time_field", help_heading = HEADING)]
    pub time_format: Option<TimeFormat>,
    /// Offset of times that state none, such as -05:00 [default: UTC]
    #[arg(long, value_name = "OFFSET", value_parser = utc_offset, allow_hyphen_values = true)]
    #[arg(requires = "time_field", help_heading = HEADING)]
    pub utc_offset: Option<FixedOffset>,
}

impl ImportOptions {
    /// The first option given that means nothing outside CSV.
    pub(super) fn csv_only_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--types", !self.types.is_empty()),
            ("--delimiter", self.delimiter.is_some()),
            ("--header-line", self.header_line.is_some()),
            ("--decimal", self.decimal.is_some()),
            ("--null", !self.null.is_empty()),
        ];
        flags.into_iter().find_map(|(flag, given)| given.then_some(flag))
    }

    pub(super) fn picks_fields(&self) -> bool {
        self.key_field.is_some() || self.time_field.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    #[value(alias = "tsv")]
    Csv,
    Lines,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Jsonl => "JSON lines",
            Self::Csv => "CSV",
            Self::Lines => "plain lines",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ColumnType {
    #[value(alias = "string", alias = "str", alias = "varchar")]
    Text,
    #[value(alias = "float", alias = "double", alias = "decimal", alias = "float64")]
    Number,
    #[value(alias = "int", alias = "int64", alias = "bigint")]
    Integer,
    #[value(alias = "bool")]
    Boolean,
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Text => "text",
            Self::Number => "number",
            Self::Integer => "integer",
            Self::Boolean => "boolean",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TimeFormat {
    Dmy,
    Mdy,
    Ymd,
    S,
    Ms,
    Us,
    Ns,
    Excel,
}

fn column_type(text: &str) -> Result<(String, ColumnType), String> {
    let (column, name) = text.rsplit_once('=').ok_or("write COL=TYPE, such as zip=text")?;
    let kind =
        ColumnType::from_str(name.trim(), true).map_err(|_| "the types are text, number, integer and boolean")?;
    Ok((column.trim().to_owned(), kind))
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("use a name such as utf-8, utf-16le or windows-1252")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("use one ASCII character other than a quote, or \"tab\""),
    }
}

fn utc_offset(text: &str) -> Result<FixedOffset, &'static str> {
    text.parse().map_err(|_| "write it as +01:00 or -05:00")
}
