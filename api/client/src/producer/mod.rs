//! Gathers single records into batches, which a task of its own appends in order.

mod outcome;
mod queue;
mod sending;

use std::sync::Arc;
use std::time::Duration;

use esker_types::units::format_exact_duration;
use esker_types::{Error, Record, Result, Timestamp, TopicName, limits};

pub use self::outcome::{PendingRecord, Stored};
use self::queue::Queue;
use crate::Client;

#[derive(Clone, Debug)]
pub struct ProducerOptions {
    /// The most records in one request.
    pub batch_records: usize,
    /// The most bytes in one request. A larger record goes alone.
    pub batch_bytes: usize,
    /// How long a record waits for company. A batch also grows for as long as the one before it is under way.
    pub linger: Duration,
    /// The bytes of records that are not yet stored, past which [`Producer::send`] waits.
    pub buffer_bytes: usize,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self {
            batch_records: 10_000,
            batch_bytes: limits::MIB,
            linger: Duration::from_millis(2),
            buffer_bytes: 32 * limits::MIB,
        }
    }
}

impl ProducerOptions {
    fn check(&self) -> Result<()> {
        for (name, value, most) in [
            ("batch_records", self.batch_records, limits::PARTITIONED_APPEND_RECORDS),
            ("batch_bytes", self.batch_bytes, limits::REQUEST_BYTES / 2),
            ("buffer_bytes", self.buffer_bytes, u32::MAX as usize),
        ] {
            if !(1..=most).contains(&value) {
                return Err(Error::invalid(format!("{name} must be from 1 to {most}, not {value}")));
            }
        }
        if self.linger > limits::PAGE_WAIT {
            return Err(Error::invalid(format!("linger may be {} at most", format_exact_duration(limits::PAGE_WAIT))));
        }
        Ok(())
    }
}

/// Stores each record once, in the order of the calls to [`Producer::send`].
///
/// A record that is refused fails alone. Any other failure that outlasts the client's retries stops the producer, so
/// that no later record is stored past a hole: those that wait fail, and so does every further call.
///
/// Once dropped, it goes on sending what it holds for as long as the runtime lives.
pub struct Producer {
    queue: Arc<Queue>,
}

impl Client {
    /// Contacts no server yet. Must be called within a Tokio runtime.
    pub fn producer(&self, topic: &TopicName, options: ProducerOptions) -> Result<Producer> {
        options.check()?;
        let name = format!("producer-{:032x}", rand::random::<u128>()).parse()?;
        let appender = self.appender(topic, esker_types::Producer { name, sequence: 0 });
        let queue = Arc::new(Queue::new(options));
        tokio::spawn(sending::Sender::new(queue.clone(), appender).run());
        Ok(Producer { queue })
    }
}

impl Producer {
    /// Waits for room in the buffer, and copies the record there: its key, value, headers, `event_time` and
    /// `deliver_at`. Await the result to learn where it was stored, or drop it and leave errors to a flush.
    pub async fn send(&self, record: Record<'_>) -> Result<PendingRecord> {
        for (name, time) in [("event_time", record.event_time), ("deliver_at", record.deliver_at)] {
            time.map(|time| Timestamp::from_micros(time.0)).transpose().map_err(|error| error.at(name))?;
        }
        let Record { key, value, headers, event_time, deliver_at, .. } = record;
        self.queue.push(&Record { key, value, headers, event_time, deliver_at, ..Record::default() }).await
    }

    /// Sends at once, and waits for every record that was sent before. Fails if one has since the last flush.
    pub async fn flush(&self) -> Result<()> {
        self.queue.flush().await
    }

    /// Flushes, and ends the producer.
    pub async fn close(self) -> Result<()> {
        self.flush().await
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.queue.close();
    }
}
