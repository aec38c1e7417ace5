use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

/// Long enough for an unoptimised build on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Tries until `attempt` succeeds. If it never does, the error says why the last try failed.
pub async fn wait_until<T>(what: &str, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut why = anyhow!("no answer");
    let trying = async {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => why = error,
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    let outcome = timeout(PATIENCE, trying).await;
    outcome.map_err(|_| why.context(format!("gave up after {PATIENCE:?} of waiting until {what}")))
}
