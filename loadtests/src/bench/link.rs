//! `esker bench link`: replication to a second server over a slow round trip, beside plain appends to one.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use clap::Args;
use esker_client::Client;
use esker_client::wire::LinkSettings;
use esker_types::Namespace;
use esker_types::limits::KIB;
use esker_types::tenancy::Policies;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::findings::{Findings, Goal};
use super::load::{Load, LoadArgs, fresh_server};
use crate::ServerProcess;

const ONE_WAY: Duration = Duration::from_millis(50);
const HALF: Goal = Goal::AtLeast(50.0);

#[derive(Args, Clone, Debug, Serialize)]
pub(super) struct LinkArgs {
    #[command(flatten)]
    #[serde(flatten)]
    load: LoadArgs,
    /// Keep the server that stores the records on core 0, and whatever sends them on core 1, as if on two machines;
    /// needs Linux's taskset
    #[arg(long)]
    own_cores: bool,
}

impl LinkArgs {
    /// What the process starts from now on inherits the core.
    fn pin(&self, pid: u32, core: &str) -> Result<()> {
        if self.own_cores {
            let pinned = Command::new("taskset").args(["-a", "-p", "-c", core, &pid.to_string()]).output();
            let pinned = pinned.context("--own-cores needs taskset")?;
            ensure!(pinned.status.success(), "taskset: {}", String::from_utf8_lossy(&pinned.stderr).trim());
        }
        Ok(())
    }

    async fn storing_server(&self, directory: &Path) -> Result<(ServerProcess, tempfile::TempDir)> {
        let (server, own) = fresh_server(directory, &["--cluster", "far"]).await?;
        self.pin(server.pid(), "0").map(|()| (server, own))
    }
}

async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf) {
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let take = async move {
        let mut buffer = BytesMut::with_capacity(256 * KIB);
        while from.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
            let _ = sender.send((Instant::now() + ONE_WAY, buffer.split()));
            buffer.reserve(256 * KIB);
        }
    };
    let give = async move {
        while let Some((due, bytes)) = under_way.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            if to.write_all(&bytes).await.is_err() {
                return;
            }
        }
    };
    tokio::join!(take, give);
}

/// Passes connections on to `address`, with every byte late.
async fn relay(listener: TcpListener, address: &str) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let (near, far) = (listener.accept().await?.0, TcpStream::connect(address).await?);
        [&near, &far].into_iter().try_for_each(|socket| socket.set_nodelay(true))?;
        let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
        connections.spawn(delay(from_near, to_far));
        connections.spawn(delay(from_far, to_near));
    }
}

async fn caught_up(client: &Client) -> Result<()> {
    loop {
        let link = client.link("far").await?;
        ensure!(link.state == "up", "the link is {}: {}", link.state, link.error.unwrap_or_default());
        if link.caught_up {
            return Ok(());
        }
        sleep(Duration::from_millis(20)).await;
    }
}

/// With `is_live`, from the first append until the far server has the last. Otherwise for a backlog in the bucket.
async fn link_rate(args: &LinkArgs, load: &Load, directory: &Path, is_live: bool) -> Result<f64> {
    let (near, _near) = fresh_server(directory, &["--cluster", "near"]).await?;
    let (far, _far) = args.storing_server(directory).await?;
    let (client, listener) = (near.client()?, TcpListener::bind("127.0.0.1:0").await?);
    let url = Some(format!("http://{}", listener.local_addr()?));
    let measuring = async {
        client.set_link("far", &LinkSettings { url, paused: Some(!is_live), ..<_>::default() }).await?;
        client
            .set_policies(&Namespace::default(), Policies { replicate_to: Some(vec!["far".into()]), ..<_>::default() })
            .await?;
        if !is_live {
            load.append(&client).await?;
            client.offload(&load.topic).await?;
            rustix::fs::sync();
        }
        let work = async {
            match is_live {
                true => load.append(&client).await?,
                false => {
                    drop(client.update_link("far", &LinkSettings { paused: Some(false), ..<_>::default() }).await?)
                }
            }
            caught_up(&client).await
        };
        load.rate_of(work).await
    };
    let rate = tokio::select! {
        rate = measuring => rate?,
        Err(error) = relay(listener, far.url().trim_start_matches("http://")) => return Err(error),
    };
    load.check_stored(&far.client()?).await.map(|()| rate)
}

pub(super) async fn measure(args: &LinkArgs, directory: &Path) -> Result<Findings<LinkArgs>> {
    args.pin(std::process::id(), "1")?;
    let mut findings = Findings::new(args.clone());
    for records in &args.load.records {
        let load = Load::make(&args.load, records, directory)?;
        for _ in 0..args.load.rounds {
            let plain = load.plain_rate(args.storing_server(directory).await?).await?;
            findings.note(format!("{records}: local appends, MB/s"), plain, None);
            for (case, is_live, goal) in [("a backlog", false, Some(HALF)), ("while appending", true, None)] {
                let rate = link_rate(args, &load, directory, is_live).await?;
                findings.note(format!("{records}: link, {case}, MB/s"), rate, None);
                findings.note(format!("{records}: link, {case}, % of local"), 100.0 * rate / plain, goal);
            }
        }
    }
    Ok(findings)
}
