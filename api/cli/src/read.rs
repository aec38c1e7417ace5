use std::io::{IsTerminal, stdout};

use anyhow::Result;
use esker_client::ReadOptions;
use esker_types::{Position, TopicName};
use futures::TryStreamExt;
use indicatif::ProgressBar;

use crate::connection::Connection;
use crate::terminal::{Output, Progress};

pub(crate) const POSITIONS: &str = "\
A POSITION is earliest, latest, an offset, or an RFC 3339 time. A partitioned topic takes no offset:
read one of its partitions, NAME-partition-N, for that.";

const EXAMPLES: &str = "\
Examples:
  esker read orders --limit 10
  esker read orders --from latest --follow --output json
  esker read accounts --key a-17 --from-version 40
  esker read accounts --compacted --follow";

#[derive(clap::Args)]
#[command(after_help = format!("{POSITIONS}\n\n{EXAMPLES}"))]
pub struct Read {
    /// NAME, or TENANT/NAMESPACE/NAME
    topic: TopicName,
    #[command(flatten)]
    selection: Selection,
    /// Each line is a value alone, or the whole record as JSON
    #[arg(long, short, value_enum, default_value_t = Form::Value)]
    output: Form,
    #[command(flatten)]
    connection: Connection,
}

/// Which records to read, and how fast.
#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Where to start
    #[arg(long, value_name = "POSITION", default_value = "earliest")]
    from: Position,
    /// Where to stop; this position is left out [default: the present end]
    #[arg(long, value_name = "POSITION")]
    to: Option<Position>,
    /// Fail if a restore since this incarnation, which `topic info` shows, has undone records before --from
    #[arg(long, value_name = "N")]
    incarnation: Option<u64>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Wait for new records at the end
    #[arg(long, short)]
    follow: bool,
    /// Only the records of this key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Only the key's records from this version on, in a topic with key versions
    #[arg(long, value_name = "N", requires = "key", value_parser = clap::value_parser!(u64).range(1..))]
    from_version: Option<u64>,
    /// Of the records that exist now, only each key's latest, and none of a key that ends in a tombstone
    #[arg(long, conflicts_with = "key")]
    compacted: bool,
    /// The most records per second
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

impl From<Selection> for ReadOptions {
    fn from(given: Selection) -> Self {
        let Selection { from, to, incarnation, limit, follow, key, from_version, compacted, rate } = given;
        Self { from, to, limit, follow, incarnation, key: key.map(String::into_bytes), from_version, compacted, rate }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Form {
    Value,
    Json,
}

impl Read {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let options = ReadOptions::from(self.selection);
        let progress = if options.follow || !writes_to_file() {
            ProgressBar::hidden()
        } else {
            Progress::Records(None).start("Reading")
        };
        let mut output = Output::new();
        if self.output == Form::Json {
            let mut stream = client.read_ndjson(&self.topic, options);
            while let Some(lines) = stream.try_next().await? {
                output.write(&lines)?;
                progress.inc(memchr::memchr_iter(b'\n', &lines).count() as u64);
            }
            return Ok(());
        }
        let (mut stream, mut lines) = (client.read(&self.topic, options), Vec::new());
        while let Some(batch) = stream.try_next().await? {
            lines.clear();
            for stored in &batch {
                lines.extend_from_slice(stored.record.value.unwrap_or_default());
                lines.push(b'\n');
            }
            output.write(&lines)?;
            progress.inc(batch.len() as u64);
        }
        Ok(())
    }
}

/// A bar would be drawn over the records on a terminal, and over what `less` or `jq` makes of them in a pipe.
fn writes_to_file() -> bool {
    !stdout().is_terminal() && std::fs::metadata("/dev/stdout").is_ok_and(|about| about.is_file())
}
