//! `esker bench transactions`: each request in a transaction of its own, beside plain appends.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use esker_client::Client;
use futures::future::try_join_all;

use super::findings::{Findings, Goal};
use super::load::{Load, LoadArgs, fresh_server};

/// How many requests a transaction takes.
#[derive(Clone, Copy)]
enum Requests {
    /// The append commits, and begins the producer's next transaction.
    One,
    /// The commit begins the next.
    Two,
    Three,
}

const CASES: [(&str, Requests); 3] = [
    ("transactions of one request", Requests::One),
    ("with a request for each commit", Requests::Two),
    ("and one for each begin", Requests::Three),
];

async fn transact(load: &Load, client: &Client, requests: Requests) -> Result<()> {
    let taken = AtomicUsize::new(0);
    let producer = async |_| {
        let mut next = None;
        while let Some(body) = load.bodies.get(taken.fetch_add(1, Ordering::Relaxed)) {
            let transaction = if let Some(begun) = next.take() { begun } else { client.begin(None).await? };
            match requests {
                Requests::One => transaction.append_at_commit(&load.topic, body.clone())?,
                _ => drop(transaction.append_encoded(&load.topic, body.clone()).await?),
            }
            match requests {
                Requests::Three => drop(transaction.commit().await?),
                _ => next = Some(transaction.commit_and_begin(None).await?.1?),
            }
        }
        anyhow::Ok(())
    };
    try_join_all((0..load.in_flight).map(producer)).await.map(drop)
}

pub(super) async fn measure(args: &LoadArgs, directory: &Path) -> Result<Findings<LoadArgs>> {
    let mut findings = Findings::new(args.clone());
    for records in &args.records {
        let load = Load::make(args, records, directory)?;
        for _ in 0..args.rounds {
            let plain = load.plain_rate(fresh_server(directory, &[]).await?).await?;
            findings.note(format!("{records}: plain appends, MB/s"), plain, None);
            for (case, requests) in CASES {
                let (server, _own) = fresh_server(directory, &[]).await?;
                let client = server.client()?;
                let rate = load.rate_of(transact(&load, &client, requests)).await?;
                load.check_stored(&client).await?;
                findings.note(format!("{records}: {case}, MB/s"), rate, None);
                findings.note(format!("{records}: {case}, % of plain"), 100.0 * rate / plain, Goal::AtLeast(70.0));
            }
        }
    }
    Ok(findings)
}
