//! The whole story against a running server: produce, offload, replay, query.

mod orders;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use esker_client::{Client, ReadOptions};
use esker_types::units::format_size;
use esker_types::{ErrorCode, TopicInfo, TopicName};
use futures::TryStreamExt;
use url::Url;

use self::orders::Orders;
use crate::fingerprint::Fingerprint;
use crate::import::{ImportOptions, Input};
use crate::produce::{Feed, Sender};
use crate::sql::tables;
use crate::terminal::{self, Progress, counted, printable, say, tiers};

/// Tells the story with `file`, or with generated order events. The topic and its files are left in place.
pub async fn demo(client: Client, file: Option<PathBuf>) -> Result<()> {
    let source = match file {
        Some(path) => Source::File(Feed::open(Input::open(Some(&path))?, ImportOptions::default(), true).await?),
        None => Source::Orders(Orders::new()),
    };
    let topic = unused_topic(&client, if matches!(source, Source::File(_)) { "demo" } else { "orders" }).await?;
    let sender = Sender::new(&client, topic.clone(), "demo", 0)?;
    let story = Story { client, topic, source, sender, sent: Fingerprint::default(), step: 0 };
    terminal::unless_output_closed(story.tell().await)
}

/// The demo never adds to a topic that exists.
async fn unused_topic(client: &Client, name: &str) -> Result<TopicName> {
    let (mut topic, mut number) = (name.parse()?, 1);
    loop {
        match client.describe(&topic).await {
            Err(error) if error.code == ErrorCode::NotFound => return Ok(topic),
            described => drop(described?),
        }
        number += 1;
        topic = format!("{name}_{number}").parse()?;
    }
}

enum Source {
    Orders(Orders),
    File(Feed),
}

struct Story {
    client: Client,
    topic: TopicName,
    source: Source,
    sender: Sender,
    sent: Fingerprint,
    step: u8,
}

impl Story {
    async fn tell(mut self) -> Result<()> {
        let (what, total) = match &self.source {
            Source::Orders(_) => ("order events".to_owned(), Some(orders::COUNT)),
            Source::File(feed) => (printable(&feed.findings.name), feed.findings.records),
        };
        ensure!(total != Some(0), "{what} holds no records");
        self.heading(format!("Produce {what} to the topic \"{}\"", self.topic.local_name()))?;
        self.produce(total.map(|total| total - total.div_ceil(10).min(total - 1))).await?;
        ensure!(self.sent.records > 0, "{what} holds no records");
        detail("They start out hot: synced to the journal before they are acknowledged.")?;
        detail(tiers(&self.client.describe(&self.topic).await?))?;

        self.heading("Offload them to Parquet, as a server does by itself when they age")?;
        let (started, progress) = (Instant::now(), Progress::Waiting.start("Offloading"));
        let mut info = self.client.offload(&self.topic).await?;
        drop(progress);
        detail(format!("Now they are cold, in the bucket, after {}.", since(started)))?;
        detail(tiers(&info))?;

        if let Some(rest) = total.map(|total| total - self.sent.records).filter(|rest| *rest > 0) {
            self.heading("Produce the rest, so that both tiers hold some")?;
            self.produce(Some(rest)).await?;
            info = self.client.describe(&self.topic).await?;
            detail(tiers(&info))?;
        }
        self.heading("Replay from the start, through one cursor over both tiers")?;
        self.replay().await?;
        self.heading("Query both tiers with SQL")?;
        self.query(&info).await?;
        self.heading("Read the Parquet with any other tool")?;
        self.show_files(&info).await
    }

    fn heading(&mut self, text: impl Display) -> Result<()> {
        self.step += 1;
        say(format!("\n{}. {text}", self.step))
    }

    /// `None` is all that there is.
    async fn produce(&mut self, count: Option<u64>) -> Result<()> {
        let (started, progress) = (Instant::now(), Progress::Records(count).start("Producing"));
        let (before, mut left) = (self.sent.records, count.unwrap_or(u64::MAX));
        while left > 0 {
            let batch = match &mut self.source {
                Source::Orders(orders) => orders.next(left)?,
                Source::File(feed) => feed.next(left as usize, &progress).await?,
            };
            let Some(batch) = batch else { break };
            self.sender.send(&batch).await?;
            self.sent.add_all(&batch);
            left -= batch.len() as u64;
            progress.inc(batch.len() as u64);
        }
        drop(progress);
        detail(format!("Stored {} in {}.", counted(self.sent.records - before, "record"), since(started)))
    }

    async fn replay(&self) -> Result<()> {
        let (started, progress) = (Instant::now(), Progress::Records(Some(self.sent.records)).start("Replaying"));
        let (mut stream, mut read) = (self.client.read(&self.topic, ReadOptions::default()), Fingerprint::default());
        while let Some(batch) = stream.try_next().await? {
            read.add_all(&batch);
            progress.set_position(read.records);
        }
        drop(progress);
        let records = counted(read.records, "record");
        ensure!(read == self.sent, "the replay gave {records}, which differ from the {} sent", self.sent.records);
        detail(format!("Read {records} in {}. Their checksum matches what went in.", since(started)))
    }

    async fn query(&self, info: &TopicInfo) -> Result<()> {
        let table = self.topic.local_name();
        let query = match self.source {
            Source::Orders(_) => orders::QUERY.replace("from orders", &format!("from {table}")),
            Source::File(_) => {
                self.show_query(&self.first_rows_query().await?).await?;
                format!(
                    "select case when _offset < {} then 'cold' else 'hot' end as tier, count(*) as records\n\
                     from {table} group by 1 order by 1",
                    info.offloaded_offset
                )
            }
        };
        self.show_query(&query).await
    }

    /// As many of the file's own columns as a terminal has room for.
    async fn first_rows_query(&self) -> Result<String> {
        let table = self.topic.local_name();
        let columns = self.client.sql_rows(&format!("select * from {table} limit 1")).await?.columns;
        let own = columns.iter().filter(|column| !column.name.starts_with('_')).take(6);
        let own: Vec<_> = own.map(|column| format!("\"{}\"", column.name.replace('"', "\"\""))).collect();
        let list = if own.is_empty() { "_value".to_owned() } else { own.join(", ") };
        Ok(format!("select _offset, {list}\nfrom {table} order by _offset limit 3"))
    }

    async fn show_query(&self, query: &str) -> Result<()> {
        detail(query)?;
        let progress = Progress::Waiting.start("Running");
        let result = self.client.sql_rows(query).await?;
        drop(progress);
        tables(&result).try_for_each(detail)
    }

    async fn show_files(&self, info: &TopicInfo) -> Result<()> {
        let files = self.client.files(&self.topic).await?.files;
        let (records, bytes) = files.iter().fold((0, 0), |sum, file| (sum.0 + file.records, sum.1 + file.bytes));
        let (records, count) = (counted(records, "cold record"), counted(files.len() as u64, "file"));
        detail(format!("The bucket has {records} in {count} of {}, under", format_size(bytes)))?;
        detail(path_of(&info.location))?;
        let paths: Vec<_> = files.iter().map(|file| format!("'{}'", path_of(&file.url).replace('\'', "''"))).collect();
        let source = match &paths[..] {
            [path] => path.clone(),
            _ => format!("read_parquet([{}], union_by_name = true)", paths.join(", ")),
        };
        let query = format!("select columns('^[^_]|^_offset') from {source} limit 5");
        detail(format!("\nduckdb -c {}", shell_quoted(&query)))
    }
}

fn detail(text: impl Display) -> Result<()> {
    text.to_string().lines().try_for_each(|line| say(format!("   {line}").trim_end()))
}

fn since(started: Instant) -> String {
    format!("{:.2}s", started.elapsed().as_secs_f64())
}

/// A local path where the URL names one, since that is what other tools take.
fn path_of(url: &str) -> String {
    let path = Url::parse(url).ok().filter(|url| url.scheme() == "file").and_then(|url| url.to_file_path().ok());
    path.map_or_else(|| url.to_owned(), |path| path.display().to_string())
}

fn shell_quoted(text: &str) -> String {
    if text.contains(['"', '$', '`', '\\', '!']) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("\"{text}\"")
    }
}
