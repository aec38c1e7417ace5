//! `esker bench transactions`: each request in a transaction of its own, beside plain appends.

use std::path::Path;

use anyhow::Result;

use super::findings::{Findings, Goal};
use super::load::{Load, LoadArgs, fresh_server};

pub(super) async fn measure(args: &LoadArgs, directory: &Path) -> Result<Findings<LoadArgs>> {
    let mut findings = Findings::new(args.clone());
    for records in &args.records {
        let load = Load::make(args, records, directory)?;
        for _ in 0..args.rounds {
            let plain = load.plain_rate(fresh_server(directory, &[]).await?).await?;
            let (server, _own) = fresh_server(directory, &[]).await?;
            let client = server.client()?;
            let transact = async |body| {
                let transaction = client.begin(None).await?;
                transaction.append_encoded(&load.topic, body).await?;
                Ok(transaction.commit().await.map(drop)?)
            };
            let rate = load.rate_of(load.send(transact)).await?;
            load.check_stored(&client).await?;
            findings.note(format!("{records}: plain appends, MB/s"), plain, None);
            findings.note(format!("{records}: transactions, MB/s"), rate, None);
            findings.note(format!("{records}: transactions, % of plain"), 100.0 * rate / plain, Goal::AtLeast(70.0));
        }
    }
    Ok(findings)
}
