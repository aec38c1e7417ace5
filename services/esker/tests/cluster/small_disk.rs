//! A bookie on a file system that really fills up.
//!
//! It is a 16 MiB tmpfs in a mount namespace of the bookie's own, so it needs no root and ends with the process.
//! Where Linux's user namespaces are turned off the phase fails, with `unshare`'s complaint.

use std::convert::Infallible;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use esker_loadtests::{Workload, wait_until};

use crate::scene::{Scene, is_up};

const MOUNT: &str = r#"mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@""#;

pub async fn full_disk(scene: &mut Scene) -> Result<()> {
    let data_dir = scene.cluster["bookie-3"].data_dir.clone();
    let unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT].map(OsString::from);
    replace_disk(scene, &[&unshare[..], &[data_dir.clone().into()]].concat())
        .await
        .context("cannot mount a small disk")?;
    let pid = scene.cluster["bookie-3"].pid().context("it is not running")?;
    let filler = format!("/proc/{pid}/root{}/filler", data_dir.display());

    let flood = scene.flood(Duration::from_millis(150)).await?;
    tokio::select! {
        Err(error) = keep_full(filler.as_ref()) => return Err(error),
        outcome = while_full(scene, &flood) => outcome?,
    }
    fs::remove_file(&filler)?;
    // The other bookie is still down, so every acknowledgement now needs this one.
    scene.end_flood(flood).await?;
    scene.writes_go_on().await?;
    scene.cluster.start_node("bookie-1").await?;
    scene.client.offload_cluster().await?;
    replace_disk(scene, &[]).await
}

async fn replace_disk(scene: &mut Scene, wrapper: &[OsString]) -> Result<()> {
    let old = scene.id_of("bookie-3").await?;
    scene.cluster["bookie-3"].wipe()?;
    fs::create_dir(&scene.cluster["bookie-3"].data_dir)?;
    scene.cluster.start_node_under("bookie-3", wrapper).await?;
    scene.until_status("broker-1", "its old id is down", |status| !is_up(status, &old)).await?;
    scene.cluster.settled().await.map(drop)
}

async fn while_full(scene: &mut Scene, flood: &Workload) -> Result<()> {
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let metrics = format!("{}/metrics", scene.cluster["bookie-3"].url);
    wait_until("the bookie refuses writes", async || {
        let text = http.get(&metrics).send().await?.text().await?;
        let refused = text.lines().find_map(|line| line.strip_prefix("esker_journal_refused_writes_total "));
        ensure!(refused.context("it has no such metric")? != "0", "it has refused none");
        Ok(())
    })
    .await?;
    scene.writes_go_on().await?;

    scene.cluster["bookie-1"].kill()?;
    let before = flood.tally().refused;
    wait_until("appends are refused, as one bookie alone has room", async || {
        ensure!(flood.tally().refused > before + 2, "{:?}", flood.tally());
        Ok(())
    })
    .await?;
    scene.workload.readers_catch_up().await
}

/// Also takes whatever the bookie frees.
async fn keep_full(path: &Path) -> Result<Infallible> {
    let mut file = File::create(path)?;
    loop {
        match file.write_all(&[1; 4096]) {
            Ok(()) => ensure!(file.metadata()?.len() <= 16 << 20, "{} is not on the small disk", path.display()),
            Err(error) if error.kind() == ErrorKind::StorageFull => tokio::time::sleep(Duration::from_millis(20)).await,
            Err(error) => return Err(error.into()),
        }
    }
}
