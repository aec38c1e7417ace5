//! A quiet producer whose latency is watched, and a place for the load that runs beside it.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use esker_client::{AppendOptions, Client};
use esker_types::TopicName;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;

pub(super) const QUIET_APPENDS_PER_SECOND: u32 = 200;

/// Appends leave on schedule whether or not earlier ones are answered, so that a stall counts for all that it delays.
pub(super) async fn append_quietly(client: &Client, body: &Bytes, seconds: u64) -> Result<Vec<Duration>> {
    let (topic, began): (&TopicName, _) = (&"quiet/work/orders".parse()?, Instant::now());
    let append = |number: u32| async move {
        tokio::time::sleep_until((began + Duration::from_secs(number.into()) / QUIET_APPENDS_PER_SECOND).into()).await;
        let sent = Instant::now();
        client.append_encoded(topic, body.clone(), &AppendOptions::default()).await.context("a quiet append failed")?;
        Ok(sent.elapsed())
    };
    let count = seconds as u32 * QUIET_APPENDS_PER_SECOND;
    stream::iter(0..count).map(append).buffer_unordered(count as usize).try_collect().await
}

/// A client that would be on another machine: it has a thread of its own, with a low priority.
pub(super) struct LoudClient {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

impl LoudClient {
    pub fn start(url: String, load: impl AsyncFnOnce(Client) -> Result<()> + Send + 'static) -> Self {
        let (stop, stopped) = oneshot::channel();
        let run = move || {
            esker_priority::step_back(10);
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let client = Client::new([&url])?;
                tokio::select! {
                    _ = stopped => Ok(()),
                    failed = load(client) => failed,
                }
            })
        };
        Self { stop, thread: std::thread::spawn(run) }
    }

    pub async fn stop(self) -> Result<()> {
        let Self { stop, thread } = self;
        drop(stop);
        tokio::task::spawn_blocking(|| thread.join()).await?.ok().context("the loud client panicked")?
    }
}
