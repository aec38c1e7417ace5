//! Shows what an import would store.

use std::collections::BTreeSet;

use anyhow::Result;
use esker_types::{Record, limits};
use indicatif::{HumanCount, ProgressBar};
use serde_json::{Map, Value};

use super::Feed;
use crate::import::{Findings, Format};
use crate::terminal::{printable, remark, say, table};

const SAMPLE_RECORDS: usize = 5;
const SAMPLE_CHARS: usize = 1000;
/// JSON has no declared columns, so this many records are looked at for them.
const SURVEYED_RECORDS: usize = 1000;

pub(super) async fn show(mut feed: Feed) -> Result<()> {
    let Findings { name, format, records: checked, delimiter, columns, .. } = feed.findings.clone();
    let (mut records, mut samples, mut fields) = (0, Vec::new(), Fields::default());
    while (checked.is_none() || records < SURVEYED_RECORDS)
        && let Some(batch) = feed.next(usize::MAX, &ProgressBar::hidden()).await?
    {
        samples.extend(batch.iter().take(SAMPLE_RECORDS - samples.len()).map(|stored| sample(&stored.record)));
        if format == Format::Jsonl {
            batch.iter().take(SURVEYED_RECORDS.saturating_sub(records)).for_each(|stored| fields.see(&stored.record));
        }
        records += batch.len();
    }
    let separated = delimiter.map(|delimiter| format!(", separated by {delimiter:?}")).unwrap_or_default();
    say(format!("Input    {}\nFormat   {format}{separated}", printable(&name)))?;
    say(format!("Records  {}", HumanCount(checked.unwrap_or(records as u64))))?;
    let declared = columns.into_iter().map(|(name, kind)| vec![name, kind.to_string()]);
    let found = fields.0.into_iter().map(|(name, kinds)| {
        vec![name, if kinds.is_empty() { "null".to_owned() } else { Vec::from_iter(kinds).join(" or ") }]
    });
    let rows: Vec<_> = declared.chain(found).collect();
    if !rows.is_empty() {
        let partial = format == Format::Jsonl && records > SURVEYED_RECORDS;
        let heading = if partial { format!("type in the first {SURVEYED_RECORDS}") } else { "type".to_owned() };
        say(format!("\n{}", table(&[("column", false), (&heading, false)], rows)))?;
    }
    if !samples.is_empty() {
        say(format!("\nFirst records\n{}", samples.join("\n")))?;
    }
    remark("Dry run: nothing was stored.");
    Ok(())
}

fn sample(record: &Record<'_>) -> String {
    let text = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        let cut = text.char_indices().nth(SAMPLE_CHARS);
        printable(&cut.map_or_else(|| text.to_string(), |(at, _)| format!("{}…", &text[..at])))
    };
    let key = record.key.map(|key| format!("key={}  ", text(key))).unwrap_or_default();
    let time = record.event_time.map(|time| format!("time={time}  ")).unwrap_or_default();
    format!("  {key}{time}{}", text(record.value.unwrap_or_default()))
}

/// Top-level fields in the order met, each with the types that it had.
#[derive(Default)]
struct Fields(Vec<(String, BTreeSet<&'static str>)>);

impl Fields {
    fn see(&mut self, record: &Record<'_>) {
        let object: Map<String, Value> = serde_json::from_slice(record.value.unwrap_or_default()).unwrap_or_default();
        for (name, value) in object {
            let kind = match value {
                Value::Null => None,
                Value::Bool(_) => Some("boolean"),
                Value::Number(_) => Some("number"),
                Value::String(_) => Some("text"),
                Value::Array(_) => Some("array"),
                Value::Object(_) => Some("object"),
            };
            match self.0.iter().position(|(known, _)| *known == name) {
                Some(at) => self.0[at].1.extend(kind),
                None if self.0.len() < limits::TYPED_FIELDS => self.0.push((name, kind.into_iter().collect())),
                None => {}
            }
        }
    }
}
