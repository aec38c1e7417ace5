//! Tells a server that has stopped answering from a request that is merely slow.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use esker_types::{Error, Result};
use tokio::time::{Instant, sleep};

use crate::Client;
use crate::transport::Server;

/// How long a request may be silent before its server is asked whether it is alive, and between such questions.
const QUIET: Duration = Duration::from_millis(300);
const PROBE_TIMEOUT: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Answers,
    /// Not a hang: a server that is stopping refuses connections while it finishes its requests.
    Refuses,
    Silent,
}

impl Server {
    /// All the requests that wait on one server share its probes.
    async fn health(&self) -> Health {
        let mut latest = self.health.lock().await;
        if let Some((_, health)) = latest.filter(|(at, _)| at.elapsed() < QUIET) {
            return health;
        }
        let health = match self.http.get(format!("{}/healthz", self.url)).timeout(PROBE_TIMEOUT).send().await {
            Ok(_) => Health::Answers,
            Err(error) if error.is_timeout() => Health::Silent,
            Err(_) => Health::Refuses,
        };
        *latest = Some((Instant::now(), health));
        health
    }
}

impl Client {
    /// Gives up on `work` once server `at` is silent while another answers, and turns to that one. Were all of them
    /// silent, the fault could as well be this client's network.
    pub(crate) async fn unless_hung<T>(&self, at: usize, work: impl Future<Output = T>) -> Result<T> {
        let all = &self.servers.all;
        let successor = async {
            loop {
                sleep(QUIET).await;
                if all[at].health().await == Health::Silent {
                    for other in (at + 1..all.len()).chain(0..at) {
                        if all[other].health().await == Health::Answers {
                            return other;
                        }
                    }
                }
            }
        };
        tokio::select! {
            biased;
            value = work => Ok(value),
            other = successor, if all.len() > 1 => {
                self.servers.ever_answered.store(true, Relaxed);
                self.servers.current.store(other, Relaxed);
                Err(Error::outcome_unknown(format!("{} has stopped answering", all[at].url)))
            }
        }
    }
}
