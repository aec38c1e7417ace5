//! Runs an import as the command line would.

use std::path::Path;

use clap::Parser;
use esker_cli::import::{Import, ImportOptions, Input};
use esker_types::{Batch, Result};
use indicatif::ProgressBar;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: ImportOptions,
}

pub fn open(input: Input, flags: &str) -> Result<Import> {
    let options = Flags::parse_from(["produce"].into_iter().chain(flags.split_whitespace())).options;
    Import::open(input, &options, &ProgressBar::hidden())
}

/// `command` is the file's name, then any flags.
pub fn open_file(command: &str, bytes: impl AsRef<[u8]>) -> Result<Import> {
    let (name, flags) = command.split_once(' ').unwrap_or((command, ""));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    open(Input::open(Some(Path::new(&path)))?, flags)
}

/// Each record as `[key] @time value`, leaving out what it lacks.
pub fn described(batch: &Batch) -> Vec<String> {
    let records = batch.iter().map(|stored| stored.record).map(|record| {
        let key = record.key.map(|key| format!("[{}] ", String::from_utf8_lossy(key))).unwrap_or_default();
        let time = record.event_time.map(|time| format!("@{time} ")).unwrap_or_default();
        format!("{key}{time}{}", String::from_utf8_lossy(record.value.unwrap()))
    });
    records.collect()
}

pub fn drain(mut import: Import) -> Result<Vec<String>> {
    let mut records = Vec::new();
    while let Some(batch) = import.next_batch()? {
        records.extend(described(&batch));
    }
    Ok(records)
}

#[track_caller]
pub fn records(command: &str, bytes: impl AsRef<[u8]>) -> Vec<String> {
    match open_file(command, &bytes).and_then(drain) {
        Ok(records) => records,
        Err(error) => panic!("{error}\nin {:?}", String::from_utf8_lossy(bytes.as_ref())),
    }
}

/// The file must be refused before any record comes out, with a message that has all of `parts`.
#[track_caller]
pub fn assert_refused(command: &str, bytes: impl AsRef<[u8]>, parts: &[&str]) {
    match open_file(command, bytes) {
        Ok(import) => panic!("accepted as {:?}", drain(import)),
        Err(error) => assert!(parts.iter().all(|part| error.message.contains(part)), "{error}"),
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, bytes).unwrap();
    encoder.finish().unwrap()
}

/// The same text as editors and Windows save it.
pub fn resaved(text: &str) -> Vec<Vec<u8>> {
    let marked = format!("\u{feff}{text}");
    let (front, back) = text.as_bytes().split_at(text.len() / 2);
    let mut all = vec![
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        text.trim_end().into(),
        encoding_rs::WINDOWS_1252.encode(text).0.into_owned(),
        [gzip(front), gzip(back)].concat(),
        marked.clone().into_bytes(),
    ];
    for text in [text, &marked] {
        all.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        all.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    }
    all
}
