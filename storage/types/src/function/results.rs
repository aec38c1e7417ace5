//! What one step of a job has made: its outputs, its dead letters and its log.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::job::{Job, JobName, Work, own_input};
use crate::{Batch, BatchBuilder, Error, HeaderList, Record, Result, StoredRecord, TopicName, limits};

/// Totals since the job was created. They commit with its work.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub read: u64,
    pub written: u64,
    pub dead_lettered: u64,
    /// These are dead letters too.
    pub late: u64,
    pub last_rejection: Option<String>,
}

impl Tally {
    pub fn add(&mut self, later: &Self) {
        (self.read, self.written) = (self.read + later.read, self.written + later.written);
        (self.dead_lettered, self.late) = (self.dead_lettered + later.dead_lettered, self.late + later.late);
        self.last_rejection = later.last_rejection.clone().or(self.last_rejection.take());
    }
}

#[derive(Clone, Copy)]
pub struct Destination(usize);

pub struct Results {
    name: JobName,
    job: Arc<Job>,
    topics: Vec<(TopicName, BatchBuilder)>,
    routes: HashMap<String, Destination>,
    output: Option<Destination>,
    bytes: usize,
    pub tally: Tally,
}

impl Results {
    pub fn new(name: JobName, job: Arc<Job>) -> Self {
        let topics = job.output.iter().map(|topic| (topic.clone(), BatchBuilder::default())).collect();
        let output = job.output.is_some().then_some(Destination(0));
        Self { name, job, topics, routes: HashMap::new(), output, bytes: 0, tally: Tally::default() }
    }

    fn place_of(&mut self, topic: &TopicName) -> Destination {
        Destination(self.topics.iter().position(|(known, _)| known == topic).unwrap_or_else(|| {
            self.topics.push((topic.clone(), BatchBuilder::default()));
            self.topics.len() - 1
        }))
    }

    /// The topic that a record is routed to, or else the job's output.
    #[inline]
    pub fn destination(&mut self, route: Option<&str>) -> Result<Destination> {
        let Some(route) = route else {
            return self.output.ok_or_else(|| Error::invalid("a result names no topic, and there is no output"));
        };
        if let Some(known) = self.routes.get(route) {
            return Ok(*known);
        }
        let topic = self.name.topic(route)?;
        if self.job.reads(&topic) {
            return Err(own_input(&topic));
        }
        let place = self.place_of(&topic);
        self.routes.insert(route.to_owned(), place);
        Ok(place)
    }

    #[inline]
    pub fn push(&mut self, Destination(place): Destination, record: &Record<'_>) -> Result<()> {
        self.topics[place].1.push(record)?;
        self.bytes += record.size() + 8;
        self.tally.written += 1;
        Ok(())
    }

    /// For the job's output, as they are.
    pub fn push_all(&mut self, records: &Batch) -> Result<()> {
        let output = self.destination(None)?;
        records.iter().try_for_each(|stored| self.push(output, &stored.record))
    }

    fn put_aside(&mut self, topic: &TopicName, record: &Record<'_>) {
        let Destination(place) = self.place_of(topic);
        self.topics[place].1.push_copy(record);
        self.bytes += record.size();
    }

    /// Makes a dead letter of a record of `topic`.
    pub fn reject(&mut self, topic: &TopicName, stored: &StoredRecord<'_>, reason: impl Display) {
        let mut headers = HeaderList::default();
        let is_kept = |(name, _): &(&str, _)| !name.starts_with("esker-origin-") && *name != "esker-reason";
        stored.record.headers.filter(is_kept).for_each(|(name, value)| headers.push(name, value));
        headers.push("esker-origin-topic", topic.as_str().as_bytes());
        headers.push("esker-origin-offset", stored.offset.to_string().as_bytes());
        headers.push("esker-origin-publish-time", stored.publish_time.to_millis_string().as_bytes());
        self.bury(&stored.record, headers, reason.to_string());
    }

    /// Likewise for something that is in no topic, such as a file or a window's row.
    pub fn reject_other(&mut self, record: &Record<'_>, reason: impl Display) {
        self.bury(record, HeaderList::default(), reason.to_string());
    }

    fn bury(&mut self, record: &Record<'_>, mut headers: HeaderList, mut reason: String) {
        reason.truncate(reason.floor_char_boundary(limits::REASON_BYTES));
        headers.push("esker-origin-job", self.name.to_string().as_bytes());
        headers.push("esker-reason", reason.as_bytes());
        let Record { key, value, event_time, .. } = *record;
        let letter = Record { key, value, event_time, headers: headers.as_headers(), ..Record::default() };
        self.put_aside(&self.job.dead_letter_topic.clone(), &letter);
        (self.tally.dead_lettered, self.tally.last_rejection) = (self.tally.dead_lettered + 1, Some(reason));
    }

    /// A line that a module has written while it had this record.
    pub fn log(&mut self, topic: &TopicName, stored: &StoredRecord<'_>, message: &str) {
        let Work::Wasm(wasm) = &self.job.work else { return };
        let line = serde_json::json!({"message": message, "topic": topic, "offset": stored.offset.0}).to_string();
        self.put_aside(&wasm.log_topic.clone(), &Record::of_value(line.as_bytes()));
    }

    /// Whether the step should end.
    pub fn is_full(&self) -> bool {
        self.bytes >= limits::STEP_BYTES || self.topics.len() >= limits::TRANSACTION_PARTS / 4
    }

    pub fn finish(self) -> (Vec<(TopicName, Batch)>, Tally) {
        let batches = self.topics.into_iter().filter(|(_, records)| !records.is_empty());
        (batches.map(|(topic, records)| (topic, records.finish())).collect(), self.tally)
    }
}
