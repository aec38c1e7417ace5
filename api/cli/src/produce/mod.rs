mod dry_run;
mod feed;
mod resume;
mod timing;

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, anyhow};
use esker_client::{Appender, Client};
use esker_types::units::format_size;
use esker_types::{Batch, Producer, ProducerName, TopicName, limits};

pub use self::feed::Feed;
use self::resume::Earlier;
use self::timing::Timing;
use crate::connection::Connection;
use crate::import::{ImportOptions, Input};
use crate::terminal::{Progress, counted, remark};

const EXAMPLES: &str = "\
Examples:
  esker produce orders orders.csv --key-field order_id --dry-run
  esker produce flights flights.jsonl.gz --time-field time_hour --import-id 2013
  tail -f app.log | esker produce logs
  esker produce reminders due.jsonl --delay 15m";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Produce {
    /// NAME, or TENANT/NAMESPACE/NAME; created if missing
    topic: TopicName,
    /// The file, gzipped or not [default: standard input]
    file: Option<PathBuf>,
    /// Check the file and show what would be stored, without a server
    #[arg(long)]
    dry_run: bool,
    /// Run again with the same ID, the import resumes and stores nothing twice
    #[arg(long, value_name = "ID", value_parser = import_id)]
    import_id: Option<String>,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    options: Box<ImportOptions>,
    #[command(flatten)]
    connection: Connection,
}

fn producer_name(import_id: &str) -> esker_types::Result<ProducerName> {
    format!("import:{import_id}").parse()
}

fn import_id(text: &str) -> Result<String, &'static str> {
    let valid = !text.is_empty() && producer_name(text).is_ok();
    valid.then(|| text.to_owned()).ok_or("use 1 to 249 bytes without control characters")
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        let started = Instant::now();
        let input = Input::open(self.file.as_deref())?;
        let typed = self.file.as_ref().is_none_or(|file| file.as_os_str() == "-") && stdin().is_terminal();
        if typed {
            remark("Type one record per line, and Ctrl-D to end.");
        }
        let opened = Feed::open(input, *self.options, !typed).await;
        let mut feed = opened.map_err(|error| anyhow!("{error}\nNothing was stored."))?;
        if self.dry_run {
            return dry_run::show(feed).await;
        }
        let id = self.import_id.clone().unwrap_or_else(|| format!("{:016x}", rand::random::<u64>()));
        let (client, topic) = (self.connection.client()?, self.topic);
        let skipped = match self.import_id {
            Some(_) => {
                resume::skip_stored(
                    &Earlier { client: &client, topic: &topic, producer: producer_name(&id)? },
                    &id,
                    &mut feed,
                )
                .await?
            }
            None => 0,
        };
        let mut sender = Sender::new(&client, topic, &id, skipped)?;
        let progress = match typed {
            true => indicatif::ProgressBar::hidden(),
            false => Progress::Records(feed.findings.records).start("Producing"),
        };
        let progress = progress.with_position(skipped);
        let sending = async {
            // As many as any kind of topic takes.
            while let Some(batch) = feed.next(limits::VERSIONED_APPEND_RECORDS, &progress).await? {
                let batch = self.timing.applied_to(batch);
                sender.send(&batch).await?;
                progress.inc(batch.len() as u64);
            }
            anyhow::Ok(())
        };
        let outcome = tokio::select! {
            outcome = sending => outcome,
            Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        drop(progress);
        outcome.map_err(|error| anyhow!("{error}\n{}", sender.account(&id)))?;

        let (topic, format, seconds) = (&sender.topic, feed.findings.format, started.elapsed().as_secs_f64());
        let earlier = format!("{} had been stored by an earlier run", counted(skipped, "record"));
        let (records, size) = (counted(sender.stored() - skipped, "record"), format_size(sender.bytes));
        let summary = format!("Stored {records} ({size} of {format}) in {topic} in {seconds:.1}s");
        remark(match (skipped, sender.stored() - skipped) {
            (0, 0) => format!("{} holds no records, so nothing was stored", feed.findings.name),
            (0, _) => summary,
            (_, 0) => format!("Nothing new to store: {earlier}"),
            _ => format!("{summary}; {earlier}"),
        });
        Ok(())
    }
}

/// An import's appends, with what it tells the user about them.
pub struct Sender {
    appender: Appender,
    topic: TopicName,
    bytes: u64,
}

impl Sender {
    /// The import has stored `skipped` records before.
    pub fn new(client: &Client, topic: TopicName, import_id: &str, skipped: u64) -> Result<Self> {
        let first = Producer { name: producer_name(import_id)?, sequence: skipped };
        Ok(Self { appender: client.appender(&topic, first), topic, bytes: 0 })
    }

    pub async fn send(&mut self, batch: &Batch) -> Result<()> {
        self.appender.append(batch).await?;
        self.bytes += batch.iter().map(|stored| stored.record.value.map_or(0, <[u8]>::len) as u64).sum::<u64>();
        Ok(())
    }

    fn stored(&self) -> u64 {
        self.appender.next_sequence()
    }

    /// Where a failed import stands.
    fn account(&self, import_id: &str) -> String {
        let doubt = match (self.stored(), self.appender.in_doubt()) {
            (0, 0) => return "Nothing was stored.".to_owned(),
            (_, 0) => String::new(),
            (_, records) => format!(", and perhaps the next {}", counted(records, "record")),
        };
        let (stored, topic) = (counted(self.stored(), "record"), &self.topic);
        format!("Stored {stored} in {topic}{doubt}. To resume, run it again with --import-id {import_id}")
    }
}
