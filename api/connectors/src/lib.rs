//! The sources and sinks that `esker-jobs` runs. Each goes through `reach` for every host or bucket that it uses.
//! `docs/connectors.md` is the manual.

mod files;
mod kafka;
mod net;
mod postgres;
mod pulsar;
mod reach;
mod settings;
mod webhook;

use std::time::Duration;

use async_trait::async_trait;
use esker_jobs::{Connectors, Setup, Sink, Source};
use esker_types::job::ConnectorType::{self, *};
use esker_types::{Error, ErrorCode, Result, limits};
use tokio::time::timeout;

pub use self::reach::{AllowedBucket, AllowedHost, Reach};

/// For a check, which a request waits for.
const PATIENCE: Duration = Duration::from_secs(20);
/// What a source gives at once, so that a topic with key versions takes it too.
const FETCH_RECORDS: usize = limits::VERSIONED_APPEND_RECORDS;

fn is_no(direction: &str, kind: ConnectorType) -> Error {
    Error::internal(format!("{kind:?} is no {direction}"))
}

async fn in_time(work: impl Future<Output = Result<()>>) -> Result<()> {
    timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(Error::unavailable("the other side does not answer")))
}

#[async_trait]
impl Connectors for Reach {
    async fn check(&self, setup: Setup<'_>) -> Result<()> {
        let checking = async {
            match setup.work.kind {
                PostgresSource => postgres::check_source(self, setup).await,
                PostgresSink => postgres::check_sink(self, setup).await,
                FilesSource => files::FileSource::open(self, setup).await?.check().await,
                FilesSink => files::FileSink::open(self, setup).await?.check().await,
                KafkaSource => kafka::KafkaSource::open(self, setup).await.map(drop),
                PulsarSource => pulsar::PulsarSource::open(self, setup).await.map(drop),
                WebhookSink => webhook::Webhook::open(self, setup)?.check(self, setup).await,
            }
        };
        // Whoever asks should mend the setting, and not merely ask again.
        let lasting = |error: Error| {
            if error.code.retryable() { Error { code: ErrorCode::InvalidRequest, ..error } } else { error }
        };
        in_time(checking).await.map_err(lasting)
    }

    async fn source(&self, setup: Setup<'_>) -> Result<Box<dyn Source>> {
        Ok(match setup.work.kind {
            PostgresSource => Box::new(postgres::Capture::open(self, setup).await?),
            FilesSource => Box::new(files::FileSource::open(self, setup).await?),
            KafkaSource => Box::new(kafka::KafkaSource::open(self, setup).await?),
            PulsarSource => Box::new(pulsar::PulsarSource::open(self, setup).await?),
            other => return Err(is_no("source", other)),
        })
    }

    async fn sink(&self, setup: Setup<'_>) -> Result<Box<dyn Sink>> {
        Ok(match setup.work.kind {
            PostgresSink => Box::new(postgres::Upserts::open(self, setup).await?),
            FilesSink => Box::new(files::FileSink::open(self, setup).await?),
            WebhookSink => Box::new(webhook::Webhook::open(self, setup)?),
            other => return Err(is_no("sink", other)),
        })
    }

    async fn release(&self, setup: Setup<'_>) -> Result<()> {
        if setup.work.kind != PostgresSource {
            return Ok(());
        }
        in_time(postgres::release(self, setup))
            .await
            .map_err(|error| error.at("its replication slot cannot be dropped"))
    }
}
