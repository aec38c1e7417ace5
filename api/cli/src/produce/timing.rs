use std::time::Duration;

use esker_types::units::parse_duration;
use esker_types::{Batch, BatchBuilder, Record, Result, Timestamp};

/// When subscriptions may deliver the records.
#[derive(clap::Args)]
pub(super) struct Timing {
    /// Subscriptions hold the records back until this RFC 3339 time
    #[arg(long, value_name = "TIME", conflicts_with = "delay")]
    deliver_at: Option<Timestamp>,
    /// Subscriptions hold each record back for this long after it is sent, such as 30s or 7d
    #[arg(long, value_name = "DURATION", value_parser = delay)]
    delay: Option<Duration>,
}

fn delay(text: &str) -> Result<Duration> {
    let delay = parse_duration(text)?;
    Timestamp::from_micros(Timestamp::now().plus(delay).0).map(|_| delay)
}

impl Timing {
    pub fn applied_to(&self, batch: Batch) -> Batch {
        let deliver_at = self.deliver_at.or(self.delay.map(|delay| Timestamp::now().plus(delay)));
        if deliver_at.is_none() {
            return batch;
        }
        let mut delayed = BatchBuilder::with_capacity(batch.byte_len() + 10 * batch.len());
        batch.iter().for_each(|stored| delayed.push_copy(&Record { deliver_at, ..stored.record }));
        delayed.finish()
    }
}
