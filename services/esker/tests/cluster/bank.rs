//! A job that consumes transfers and moves money between accounts, while it and the brokers are killed at random.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use esker_client::{
    AppendOptions, Client, Consumer, ErrorCode, ReadOptions, Receive, SubscriptionRef, SubscriptionSettings,
    encode_arrow,
};
use esker_loadtests::{LocalCluster, wait_until};
use esker_types::{Batch, BatchBuilder, ConfigChange, Record, TopicConfig, TopicName};
use futures::TryStreamExt;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::scene::{binary, flags, keeping_logs_on_failure};

const ACCOUNTS: u64 = 16;
const OPENING: i64 = 1000;
const ROUNDS: u64 = 4;
const TRANSFERS_PER_ROUND: u64 = 24;
/// A killed job's accounts and transfers wait this long.
const TIMEOUT: Duration = Duration::from_secs(3);

fn topic(name: &str) -> TopicName {
    name.parse().expect("a name")
}

fn batch_of(records: impl IntoIterator<Item = (String, Value, Option<u64>)>) -> Result<Batch> {
    let mut batch = BatchBuilder::default();
    for (key, value, expected_version) in records {
        batch.push(&Record {
            key: Some(key.as_bytes()),
            expected_version,
            ..Record::of_value(value.to_string().as_bytes())
        })?;
    }
    Ok(batch.finish())
}

/// Each record's key version and value.
async fn read(client: &Client, name: &str, key: Option<String>) -> Result<Vec<(u64, Value)>> {
    let batches: Vec<_> =
        client.read(&topic(name), ReadOptions { key: key.map(Into::into), ..<_>::default() }).try_collect().await?;
    let parse = |record: Record<'_>| {
        Ok((record.key_version.unwrap_or(0), serde_json::from_slice(record.value.unwrap_or_default())?))
    };
    batches.iter().flatten().map(|stored| parse(stored.record)).collect()
}

/// Nothing here keeps a transfer from being applied twice, except the transaction.
async fn apply_one(client: &Client, consumer: &Consumer) -> Result<()> {
    let received = consumer.receive(Receive { max: 1, wait: Duration::from_secs(1), ..<_>::default() }).await?;
    let Some(value) = received.first().and_then(|delivery| delivery.value.as_ref()) else { return Ok(()) };
    let transfer: Value = serde_json::from_slice(value)?;
    // Before the transaction, since on a busy machine reading the bucket can outlast its timeout.
    let mut entries = Vec::new();
    for (side, sign) in [("from", -1), ("to", 1)] {
        let account = transfer[side].to_string();
        let (version, last) = read(client, "accounts", Some(account.clone())).await?.pop().context("no account")?;
        let balance = last["balance"].as_i64().zip(transfer["amount"].as_i64()).map(|(had, by)| had + sign * by);
        let entry = json!({"account": transfer[side], "balance": balance, "transfer": transfer["id"]});
        entries.push(batch_of([(account, entry, Some(version))])?);
    }
    let transaction = client.begin(Some(TIMEOUT)).await?;
    let work = async {
        let receipt = batch_of([(String::new(), transfer.clone(), None)])?;
        match transfer["id"].as_u64().is_some_and(|id| id % 2 == 0) {
            true => transaction.append_at_commit(&topic("receipts"), encode_arrow(&receipt)?)?,
            false => drop(transaction.append(&topic("receipts"), &receipt).await?),
        }
        for entry in &entries {
            transaction.append(&topic("accounts"), entry).await?;
        }
        transaction.ack(consumer, &received).await?;
        anyhow::Ok(transaction.commit().await?)
    };
    if let Err(error) = work.await {
        let _ = transaction.abort().await;
        let _ = consumer.nack(&received, <_>::default()).await;
        return Err(error);
    }
    Ok(())
}

/// It ends only with an error that no fault explains.
fn start_job(client: &Client, consumer: Consumer) -> JoinHandle<anyhow::Error> {
    let client = client.clone();
    tokio::spawn(async move {
        use ErrorCode::{TransactionConflict, TransactionEnded, VersionConflict};
        loop {
            let Err(error) = apply_one(&client, &consumer).await else { continue };
            match error.downcast_ref::<esker_types::Error>().map(|error| error.code) {
                Some(code)
                    if code.retryable() || [TransactionConflict, TransactionEnded, VersionConflict].contains(&code) => {
                }
                _ => return error,
            }
            sleep(Duration::from_millis(20)).await;
        }
    })
}

async fn kill_job(job: JoinHandle<anyhow::Error>) -> Result<()> {
    job.abort();
    job.await.map_or(Ok(()), Err)
}

async fn check_books(client: &Client, transfers: &[Value]) -> Result<()> {
    let mut receipts: Vec<_> = read(client, "receipts", None).await?.into_iter().map(|(_, receipt)| receipt).collect();
    receipts.sort_by_key(|receipt| receipt["id"].as_u64());
    ensure!(receipts == transfers, "{} transfers have {} receipts, or other ones", transfers.len(), receipts.len());
    let mut expected: HashMap<_, _> = (0..ACCOUNTS).map(|account| (json!(account), (1, OPENING))).collect();
    for (transfer, (side, sign)) in transfers.iter().flat_map(|it| [(it, ("from", -1)), (it, ("to", 1))]) {
        let (entries, balance) = expected.get_mut(&transfer[side]).context("no account")?;
        (*entries, *balance) = (*entries + 1, *balance + sign * transfer["amount"].as_i64().unwrap_or(0));
    }
    let mut balances = BTreeMap::new();
    for (account, (entries, balance)) in expected {
        let history = read(client, "accounts", Some(account.to_string())).await?;
        ensure!(history.iter().map(|(version, _)| *version).eq(1..=entries), "account {account} has {history:?}");
        let found = history.last().and_then(|(_, entry)| entry["balance"].as_i64());
        ensure!(found == Some(balance), "account {account} has {found:?}, not {balance}");
        balances.insert(account.to_string(), found);
    }
    ensure!(balances.values().copied().sum::<Option<i64>>() == Some(OPENING * ACCOUNTS as i64), "{balances:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd and minio"]
async fn each_transfer_is_applied_once_and_the_total_is_kept() -> Result<()> {
    let seed: u64 = std::env::var("ESKER_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let mut draws = 0u64;
    let mut below = move |limit: u64| {
        draws += 1;
        twox_hash::XxHash64::oneshot(seed, &draws.to_le_bytes()) % limit
    };
    keeping_logs_on_failure(async |directory: &Path| {
        let mut cluster = LocalCluster::start(&binary(), directory, &flags("--shards 4 --segment-age 4s")).await?;
        let client = cluster.client()?;
        for (name, key_versions) in [("accounts", Some(true)), ("transfers", None)] {
            let config = TopicConfig { partitions: Some(4), key_versions, ..<_>::default() };
            client.configure(&topic(name), ConfigChange::Replace(config)).await?;
        }
        let opened = (0..ACCOUNTS).map(|account| (account.to_string(), json!({"balance": OPENING}), None));
        client.append(&topic("accounts"), &batch_of(opened)?, &<_>::default()).await?;
        let queue = client.subscription(SubscriptionRef::on_topic(topic("transfers"), "job".parse()?));
        // So short that a slow job's transfer goes to another while it still works on it.
        queue.ensure(SubscriptionSettings { ack_timeout: Some(TIMEOUT / 3), ..<_>::default() }).await?;
        let (mut jobs, mut transfers) = (Vec::from([(); 3].map(|()| start_job(&client, queue.consumer()))), Vec::new());

        for round in 0..ROUNDS {
            let first = transfers.len();
            for id in first as u64..first as u64 + TRANSFERS_PER_ROUND {
                let from = below(ACCOUNTS);
                transfers.push(json!({"id": id, "from": from, "to": (from + 1 + below(ACCOUNTS - 1)) % ACCOUNTS, "amount": 1 + below(99)}));
            }
            let batch = batch_of(transfers[first..].iter().map(|it| (it["id"].to_string(), it.clone(), None)))?;
            let options = AppendOptions { idempotency_key: Some(round.to_string().parse()?), producer: None };
            client.append(&topic("transfers"), &batch, &options).await?;
            let (broker, fatal_step) = (format!("broker-{}", 1 + below(2)), below(4));
            for step in 0..4 {
                sleep(Duration::from_millis(below(600))).await;
                if step == fatal_step {
                    cluster[&broker].kill()?;
                }
                kill_job(jobs.swap_remove(below(3) as usize)).await?;
                jobs.push(start_job(&client, queue.consumer()));
            }
            cluster.start_node(&broker).await?;
            let is_nearly_done = async || {
                let backlog = queue.describe().await?.stats.backlog;
                ensure!(backlog <= (ROUNDS - 1 - round).min(1) * TRANSFERS_PER_ROUND / 2, "{backlog} are left");
                Ok(())
            };
            wait_until("the job has worked off the transfers", is_nearly_done).await?;
        }
        // The last acknowledgement may show a moment before the rest of its transaction.
        wait_until("the books are right", async || check_books(&client, &transfers).await).await?;
        futures::future::try_join_all(jobs.into_iter().map(kill_job)).await?;
        client.offload_cluster().await?;
        check_books(&client, &transfers).await.context("in the bucket")?;
        eprintln!("{} transfers: {:?}", transfers.len(), queue.describe().await?.stats.counters);
        cluster.check_nodes()
    })
    .await
}
