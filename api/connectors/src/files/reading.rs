//! One downloaded file as records, by the rules of `esker produce`. All of this blocks.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};

use clap::{Args, Command, FromArgMatches};
use esker_cli::import::{Format, Import, ImportOptions, Input};
use esker_types::cells::Members;
use esker_types::{Error, Result};
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Map, Value};

/// Each setting is the flag of its name.
pub(super) fn options_of(settings: &Map<String, Value>) -> Result<ImportOptions> {
    let (command, mut flags) = (ImportOptions::augment_args(Command::new("").no_binary_name(true)), Vec::new());
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    for (name, value) in settings {
        let known: Vec<_> = command.get_arguments().map(|flag| flag.get_id().as_str()).collect();
        if !known.contains(&name.as_str()) {
            let known = known.join(", ");
            return Err(Error::invalid(format!("settings: unknown field `{name}`, expected one of interval, {known}")));
        }
        let values = match value {
            Value::Array(items) => items.iter().map(text).collect(),
            Value::Object(members) => members.iter().map(|(name, value)| format!("{name}={}", text(value))).collect(),
            one => vec![text(one)],
        };
        flags.extend(values.into_iter().map(|value| format!("--{}={value}", name.replace('_', "-"))));
    }
    let options = command.try_get_matches_from(flags).and_then(|matches| ImportOptions::from_arg_matches(&matches));
    options.map_err(|error| {
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Error::invalid(format!("settings: {}", cause.split_whitespace().collect::<Vec<_>>().join(" ")))
    })
}

pub(super) fn no_room(error: std::io::Error) -> Error {
    Error::unavailable(format!("a temporary file cannot be used: {error}"))
}

fn parquet_as_json(file: File) -> Result<File> {
    let unreadable = |error: &dyn std::error::Error| Error::invalid(format!("it cannot be read as Parquet: {error}"));
    let batches =
        ParquetRecordBatchReaderBuilder::try_new(file).and_then(|builder| builder.with_batch_size(256).build());
    let (mut lines, mut line) = (BufWriter::new(tempfile::tempfile().map_err(no_room)?), Vec::new());
    for batch in batches.map_err(|error| unreadable(&error))? {
        let batch = batch.map_err(|error| unreadable(&error))?;
        let mut members = Members::of(batch.schema_ref().fields().iter().zip(batch.columns()))?;
        for row in 0..batch.num_rows() {
            line.clear();
            line.push(b'{');
            members.finish_object(row, &mut line);
            line.push(b'\n');
            lines.write_all(&line).map_err(no_room)?;
        }
    }
    let mut lines = lines.into_inner().map_err(|error| no_room(error.into_error()))?;
    lines.rewind().map(|()| lines).map_err(no_room)
}

/// Checks all of it. `invalid_request` and `too_large` are the file's fault.
pub(super) fn open(name: String, mut file: File, mut options: ImportOptions) -> Result<Import> {
    let mut magic = Vec::new();
    file.rewind()
        .and_then(|()| (&file).take(4).read_to_end(&mut magic))
        .and_then(|_| file.rewind())
        .map_err(no_room)?;
    if magic == b"PAR1" {
        let ImportOptions { key_field, time_field, time_format, utc_offset, .. } = options;
        options = ImportOptions {
            format: Some(Format::Jsonl),
            key_field,
            time_field,
            time_format,
            utc_offset,
            ..<_>::default()
        };
        file = parquet_as_json(file).map_err(|error| error.at(&name))?;
    }
    Import::open(Input::file(name, Ok(file))?, &options, &ProgressBar::hidden())
}
