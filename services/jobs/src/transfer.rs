//! The steps of a connector.

use std::time::Duration;

use esker_broker::Broker;
use esker_types::function::{Lane, Results};
use esker_types::job::ConnectorWork;
use esker_types::{Batch, BatchBuilder, ErrorCode, Record, Result};
use tokio::time::{Instant, sleep, sleep_until};

use crate::feed::Feed;
use crate::function::STEP_PAUSE;
use crate::instance::Instance;
use crate::ledger::Ledger;
use crate::{Fetched, Setup, Sink};

/// Before a record's second attempt. It doubles for each further one.
const ATTEMPT_PAUSE: Duration = Duration::from_millis(50);

/// Finds the records that the sink refuses by halving, and keeps their order.
async fn deliver(
    sink: &mut dyn Sink,
    lane: &Lane,
    records: Batch,
    max_attempts: u32,
    results: &mut Results,
) -> Result<()> {
    let mut parts = vec![(records, 1)];
    while let Some((mut part, attempt)) = parts.pop() {
        match sink.write(lane, &part).await {
            Ok(()) => results.tally.written += part.len() as u64,
            Err(error) if error.code != ErrorCode::InvalidRequest => return Err(error),
            Err(_) if part.len() > 1 => {
                let front = part.take(part.len() / 2, usize::MAX);
                parts.extend([(part, 1), (front, 1)]);
            }
            Err(_) if attempt < max_attempts => {
                sleep(ATTEMPT_PAUSE * 2u32.pow(attempt - 1)).await;
                parts.push((part, attempt + 1));
            }
            Err(fault) => part.iter().for_each(|stored| results.reject(&lane.topic, &stored, &fault)),
        }
    }
    Ok(())
}

impl Instance {
    pub(crate) async fn run_source(&mut self, broker: Broker, work: &ConnectorWork) -> Result<()> {
        let (mut ledger, mut state) = Ledger::open(self, broker).await?;
        let mut source =
            self.jobs.engines.connectors.source(Setup { name: &self.entry.name, id: self.entry.id, work }).await?;
        loop {
            let (Fetched { records, rejected }, mut results) = (source.read(&mut state).await?, ledger.new_results());
            results.tally.read = (records.len() + rejected.len()) as u64;
            results.push_all(&records)?;
            for (name, why) in rejected {
                results.reject_other(&Record { key: Some(name.as_bytes()), ..Record::of_value(name.as_bytes()) }, why);
            }
            ledger.commit(&mut state, results, Vec::new()).await?;
            self.note_progress().await;
        }
    }

    pub(crate) async fn run_sink(&mut self, broker: Broker, work: &ConnectorWork) -> Result<()> {
        // First, so that a sink which shuts out its predecessor goes on from a position that this can no longer move.
        let mut sink =
            self.jobs.engines.connectors.sink(Setup { name: &self.entry.name, id: self.entry.id, work }).await?;
        let (mut ledger, mut state) = Ledger::open(self, broker.clone()).await?;
        let (mut feed, pace) = (Feed::open(self, broker).await?, sink.pace());
        while !feed.is_outgrown().await? {
            let (began, mut pieces) = (Instant::now(), feed.take(pace.most).await?);
            if pieces.is_empty() {
                self.note_progress().await;
                feed.wait().await?;
                continue;
            }
            let mut results = ledger.new_results();
            for of_lane in pieces.make_contiguous().chunk_by(|one, other| one.0 == other.0) {
                let (lane, mut all) = (&mut feed.lanes[of_lane[0].0], BatchBuilder::default());
                of_lane.iter().flat_map(|(_, batch)| batch).try_for_each(|stored| all.push_stored(&stored))?;
                let all = all.finish();
                (lane.next, results.tally.read) = (all.end_offset(), results.tally.read + all.len() as u64);
                deliver(&mut *sink, lane, all, self.entry.job.max_attempts, &mut results).await?;
            }
            ledger.commit(&mut state, results, feed.acks(|_| None)).await?;
            self.note_progress().await;
            if feed.is_caught_up() {
                sleep_until(began + pace.linger.max(STEP_PAUSE)).await;
            }
        }
        Ok(())
    }
}
