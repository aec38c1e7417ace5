//! Receives, writes and acknowledges, one batch at a time. A batch that is not written whole is not acknowledged.

use std::time::Duration;

use anyhow::Result;
use esker_client::{AckId, Consumer, Receive};
use tokio::time::{Instant, sleep};

use super::stop::Stop;
use crate::read::Form;
use crate::terminal::Output;

const BATCH_RECORDS: u64 = 1000;
/// Within what proxies allow a silent request.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// How long a write may go on after Ctrl-C.
const LAST_WRITE: Duration = Duration::from_secs(1);

pub(super) struct Printer<'a> {
    pub consumer: &'a Consumer,
    pub stop: &'a Stop,
    pub form: Form,
    pub idle_timeout: Option<Duration>,
    pub ack_timeout: Duration,
}

#[derive(Default)]
struct Lines {
    text: Vec<u8>,
    ids: Vec<AckId>,
}

impl Lines {
    fn push(&mut self, line: &[u8], id: AckId) {
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
        self.ids.push(id);
    }
}

impl Printer<'_> {
    pub async fn print(&self, mut left: u64) -> Result<()> {
        while left > 0 {
            let Lines { text, ids } = tokio::select! {
                biased;
                () = self.stop.asked() => break,
                lines = self.next(left.min(BATCH_RECORDS) as usize) => lines?,
            };
            if ids.is_empty() || !self.write(text, &ids).await? {
                break;
            }
            self.stop.unless_forced(self.consumer.ack(&ids)).await?;
            left = left.saturating_sub(ids.len() as u64);
        }
        Ok(())
    }

    /// Empty only once the idle timeout has passed.
    async fn next(&self, max: usize) -> Result<Lines> {
        let (started, mut lines) = (Instant::now(), Lines::default());
        loop {
            let patience = self.idle_timeout.unwrap_or(Duration::MAX).saturating_sub(started.elapsed());
            let request = Receive { max, wait: patience.min(LONGEST_WAIT), ..Receive::default() };
            match self.form {
                Form::Value => {
                    for record in self.consumer.receive(request).await? {
                        lines.push(record.value.as_deref().unwrap_or_default(), record.ack_id);
                    }
                }
                Form::Json => {
                    for record in self.consumer.receive_json(request).await? {
                        lines.push(&record.json, record.ack_id);
                    }
                }
            }
            if !lines.ids.is_empty() || patience <= LONGEST_WAIT {
                return Ok(lines);
            }
        }
    }

    /// False if it was told to stop, and the reader did not take the lines in time.
    async fn write(&self, text: Vec<u8>, ids: &[AckId]) -> Result<bool> {
        let writing = tokio::task::spawn_blocking(move || Output::new().write(&text));
        let giving_up = async {
            self.stop.asked().await;
            sleep(LAST_WRITE).await;
        };
        // A slow reader must not send the records to another consumer, or to the dead-letter topic.
        let keeping = async {
            loop {
                sleep((self.ack_timeout / 3).max(Duration::from_millis(10))).await;
                // At worst they are delivered twice. The ack that follows reports a server that is gone.
                self.consumer.extend(ids, self.ack_timeout).await.ok();
            }
        };
        tokio::select! {
            written = writing => written?.map(|()| true),
            () = giving_up => Ok(false),
            never = keeping => never,
        }
    }
}
