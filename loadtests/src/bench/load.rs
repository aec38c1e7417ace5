//! A fixed amount of batched appends, for benchmarks that hold one way of storing it beside the plain way.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use clap::{Args, value_parser};
use esker_client::{AppendOptions, Client, encode_arrow};
use esker_types::units::parse_size;
use esker_types::{Batch, Namespace, TopicName, limits};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tempfile::TempDir;

use super::records::{Digest, Records, batch_of};
use super::{disk, start_server};
use crate::ServerProcess;

const BATCH: usize = 1000;

#[derive(Args, Clone, Debug, Serialize)]
pub(super) struct LoadArgs {
    /// Sizes of random records, or files with a record in each line
    #[arg(long, value_name = "SIZE|FILE", value_delimiter = ',', default_value = "100,1KiB")]
    pub records: Vec<String>,
    /// How much is appended, in requests of 1,000 records
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = parse_size)]
    size: u64,
    /// Requests, or transactions, at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u64).range(1..=256))]
    in_flight: u64,
    /// How often each figure is measured, each time on fresh servers
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u64).range(1..=100))]
    pub rounds: u64,
}

pub(super) struct Load {
    pub topic: TopicName,
    pub bodies: Vec<Bytes>,
    pub sent: Digest,
    pub in_flight: usize,
    directory: PathBuf,
}

/// A server, and its directory.
pub(super) async fn fresh_server(directory: &Path, flags: &[&str]) -> Result<(ServerProcess, TempDir)> {
    let own = tempfile::tempdir_in(directory)?;
    rustix::fs::sync();
    Ok((start_server(own.path(), flags, &[]).await?, own))
}

impl Load {
    pub fn make(args: &LoadArgs, records: &str, directory: &Path) -> Result<Self> {
        Self::encoded(args, records, directory, |batch| Ok(encode_arrow(batch)?))
    }

    pub fn encoded(
        args: &LoadArgs,
        records: &str,
        directory: &Path,
        encode: fn(&Batch) -> Result<Bytes>,
    ) -> Result<Self> {
        disk::check_space(directory, 2 * args.size)?;
        let distinct = Records::make(records, BATCH)?.encoded(|values| encode(&batch_of(values)?))?;
        let (mut bodies, mut sent) = (Vec::new(), Digest::default());
        for (body, digest) in distinct.iter().cycle() {
            bodies.push(body.clone());
            sent.add(*digest);
            if sent.bytes >= args.size {
                break;
            }
        }
        let (topic, in_flight) = (Namespace::default().topic("bench")?, args.in_flight as usize);
        Ok(Self { topic, bodies, sent, in_flight, directory: directory.to_owned() })
    }

    pub async fn append(&self, client: &Client) -> Result<()> {
        let append = async |body| client.append_encoded(&self.topic, body, &AppendOptions::default()).await.map(drop);
        Ok(stream::iter(self.bodies.clone()).map(append).buffer_unordered(self.in_flight).try_collect().await?)
    }

    /// A virtual machine may hand free memory back to its host, and then pays for each first touch. Without this, a
    /// case that follows a larger one would get its pages cheaply, and any other would not.
    fn touch_free_memory(&self) -> Result<()> {
        let (mut file, block) = (tempfile::tempfile_in(&self.directory)?, vec![0; 4 * limits::MIB]);
        Ok((0..2 * self.sent.bytes / block.len() as u64).try_for_each(|_| file.write_all(&block))?)
    }

    /// In MB of values a second.
    pub async fn rate_of(&self, work: impl Future<Output = Result<()>>) -> Result<f64> {
        self.touch_free_memory()?;
        let began = Instant::now();
        work.await.map(|()| self.sent.bytes as f64 / 1e6 / began.elapsed().as_secs_f64())
    }

    pub async fn plain_rate(&self, (server, _own): (ServerProcess, TempDir)) -> Result<f64> {
        self.rate_of(self.append(&server.client()?)).await
    }

    pub async fn check_stored(&self, client: &Client) -> Result<()> {
        ensure!(Digest::of_topic(client, &self.topic).await? == self.sent, "the topic differs from what was sent");
        Ok(())
    }
}
