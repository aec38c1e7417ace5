//! Ctrl-C and SIGTERM: the first asks for a clean end, and the second does not wait for the server.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

pub(super) struct Stop {
    signals: watch::Receiver<u32>,
}

impl Stop {
    pub fn on_signals() -> Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (count, signals) = watch::channel(0);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                }
                count.send_modify(|count| *count += 1);
            }
        });
        Ok(Self { signals })
    }

    pub async fn asked(&self) {
        self.reached(1).await;
    }

    pub async fn unless_forced<T>(&self, request: impl Future<Output = esker_types::Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.reached(2) => bail!("interrupted; what was not acknowledged is delivered again after its ack timeout"),
            answer = request => Ok(answer?),
        }
    }

    async fn reached(&self, wanted: u32) {
        self.signals.clone().wait_for(|count| *count >= wanted).await.ok();
    }
}
