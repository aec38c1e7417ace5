//! Stops a query that runs for too long.

use std::time::Duration;

use esker_types::units::format_exact_duration;
use esker_types::{Error, Result};
use tokio::task::AbortHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub(crate) struct TimeLimit {
    pub span: Duration,
    deadline: Instant,
    set_by: &'static str,
    expired: CancellationToken,
}

impl TimeLimit {
    pub fn start(of_server: Duration, asked: Option<Duration>) -> Result<Self> {
        let span = asked.unwrap_or(of_server);
        if span.is_zero() || span > of_server {
            let most = format_exact_duration(of_server);
            return Err(Error::invalid(format!(
                "timeout must be over 0s and at most {most}, the server's --sql-timeout"
            )));
        }
        let set_by = if asked.is_some() { "the request's timeout" } else { "the server's --sql-timeout" };
        Ok(Self { span, deadline: Instant::now() + span, set_by, expired: CancellationToken::new() })
    }

    /// On a task of the caller's runtime: the query's own threads may be busy, and its client may not be reading.
    pub fn watch(&self, query: AbortHandle, cancelled: CancellationToken) -> AbortOnDropHandle<()> {
        let (deadline, expired) = (self.deadline, self.expired.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep_until(deadline).await;
            if !query.is_finished() {
                expired.cancel();
                cancelled.cancel();
                query.abort();
            }
        }))
    }

    pub fn has_expired(&self) -> bool {
        self.expired.is_cancelled()
    }

    /// Fails once the query has been stopped, whatever that made of `work`.
    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let done = self.expired.run_until_cancelled(work).await;
        done.filter(|_| !self.has_expired()).ok_or_else(|| {
            let (span, set_by) = (format_exact_duration(self.span), self.set_by);
            Error::too_large(format!("the query was stopped at its time limit of {span}, set by {set_by}"))
                .with("limit_ms", self.span.as_millis() as u64)
        })
    }
}
