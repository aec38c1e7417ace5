//! Takes a subscription's records as credit and the window allow, and leaves when the client does.
//!
//! It runs beside the sender, not inside it: a receive that an answer interrupted would have to start again.

use std::time::Duration;

use axum::extract::ws::Message;
use esker_broker::Session;
use esker_types::subscription::{Delivered, Receive};
use esker_types::{Result, limits};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::records::{FRAME_BYTES, FRAME_RECORDS, RecordFrames};
use crate::encode::deliveries;

/// Each receive waits for one log write, so it takes a few frames' worth.
const FRAMES_PER_RECEIVE: usize = 4;

/// Long enough for a shard to move to another broker.
const RETRY_FOR: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Consumer {
    pub session: Session,
    /// All the credit ever given. It closes when the client's frames end.
    pub credit: watch::Receiver<u64>,
    pub frames: RecordFrames,
    pub outbox: mpsc::Sender<Result<Message>>,
    /// The acks, nacks and extensions that are under way.
    pub settling: TaskTracker,
}

impl Consumer {
    pub async fn run(mut self) {
        let mut client = self.credit.clone();
        let gone = async move { while client.changed().await.is_ok() {} };
        let outcome = tokio::select! {
            biased;
            () = gone => Ok(()),
            outcome = self.deliver() => outcome,
        };
        // First, or what the client acknowledged just before it closed would go to another consumer.
        self.settling.close();
        self.settling.wait().await;
        if let Err(error) = self.session.close().await {
            tracing::debug!(%error, "a WebSocket's consumer could not leave, and will time out");
        }
        if let Err(error) = outcome {
            let _ = self.outbox.send(Err(error)).await;
        }
    }

    /// Ends well only once the connection has.
    async fn deliver(&mut self) -> Result<()> {
        let mut sent = 0;
        // While the client does not read, records stay with the subscription.
        while self.outbox.reserve().await.is_ok() {
            let Ok(granted) = self.credit.wait_for(|granted| *granted > sent).await.map(|granted| *granted) else {
                break;
            };
            let parts = self.receive((granted - sent).min((FRAMES_PER_RECEIVE * FRAME_RECORDS) as u64)).await?;
            for piece in deliveries::pieces(parts, FRAME_RECORDS, FRAME_BYTES) {
                sent += piece.stamps.len() as u64;
                let _ = self.outbox.send(Ok(self.frames.of_deliveries(&piece)?)).await;
            }
        }
        Ok(())
    }

    async fn receive(&mut self, records: u64) -> Result<Vec<Delivered>> {
        let (max, max_bytes) = (records as usize, FRAMES_PER_RECEIVE * FRAME_BYTES);
        let mut first_failure = None;
        loop {
            // After a failure it does not wait, so that it learns at once when the subscription works again.
            let wait = if first_failure.is_none() { limits::PAGE_WAIT } else { Duration::ZERO };
            match self.session.receive(Receive { max, max_bytes, wait, linger: Duration::ZERO }).await {
                Err(error)
                    if error.code.retryable() && first_failure.get_or_insert(Instant::now()).elapsed() < RETRY_FOR =>
                {
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }
}
