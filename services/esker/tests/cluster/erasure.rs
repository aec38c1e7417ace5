//! After an erasure's deadline, no file of any node and no object in the bucket holds the key or its values.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use esker_client::{AppendOptions, Client};
use esker_cold::Bucket;
use esker_loadtests::LocalCluster;
use esker_types::{BatchBuilder, HeaderList, Record, Timestamp, TopicName};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;

use crate::scene::{binary, flags, keeping_logs_on_failure};

const SOON: &str =
    "--shards 2 --segment-age 2s --merge-after 1s --replaced-file-grace 3s --cache-size 8MiB --segment-size 1MiB";
/// The key, its values and its headers all hold it.
const SECRET: &str = "Qz7-only-ada-knows";
const ZSTD_FRAME: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

fn contains(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

/// All that Esker compresses is zstd: Parquet pages, also in the cache, and the key index. A frame that a cache block
/// cuts short is decoded as far as it goes.
fn holds_secret(file: &[u8]) -> bool {
    let decoded = |start: usize| {
        let mut plain = Vec::new();
        let _ = zstd::Decoder::new(&file[start..]).and_then(|frame| frame.single_frame().read_to_end(&mut plain));
        plain
    };
    contains(file) || memchr::memmem::find_iter(file, &ZSTD_FRAME).any(|start| contains(&decoded(start)))
}

fn search_directory(directory: &Path, found: &mut BTreeSet<String>) {
    // Files come and go meanwhile.
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        search_directory(&entry.path(), found);
        if std::fs::read(entry.path()).is_ok_and(|file| holds_secret(&file)) {
            found.insert(entry.path().display().to_string());
        }
    }
}

async fn places_with_secret(cluster: &LocalCluster) -> Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    for node in &cluster.nodes {
        search_directory(&node.data_dir, &mut found);
        found.extend(contains(&std::fs::read(&node.log)?).then(|| node.log.display().to_string()));
    }
    let store = Bucket::open_with(&cluster.bucket_url(), cluster.s3.env()).await?.store();
    for object in store.list(None).try_collect::<Vec<_>>().await? {
        match store.get(&object.location).await {
            Err(object_store::Error::NotFound { .. }) => {}
            file => found.extend(holds_secret(&file?.bytes().await?).then(|| object.location.to_string())),
        }
    }
    Ok(found)
}

/// `others` records of other keys, and then one of the secret's.
async fn append(client: &Client, topic: &TopicName, others: usize, secret: bool) -> Result<()> {
    let (mut batch, mut headers) = (BatchBuilder::default(), HeaderList::default());
    headers.push("by", SECRET.as_bytes());
    for number in 0..others {
        let (key, value) = (number.to_string(), format!(r#"{{"name":"n{number}"}}"#));
        batch.push(&Record { key: Some(key.as_bytes()), ..Record::of_value(value.as_bytes()) })?;
    }
    if secret {
        let value = format!(r#"{{"name":"{SECRET}"}}"#);
        batch.push(&Record {
            key: Some(SECRET.as_bytes()),
            headers: headers.as_headers(),
            ..Record::of_value(value.as_bytes())
        })?;
    }
    client.append(topic, &batch.finish(), &AppendOptions::default()).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs etcd and minio"]
async fn after_the_deadline_no_journal_cache_checkpoint_or_object_holds_an_erased_key() -> Result<()> {
    keeping_logs_on_failure(async |directory: &Path| {
        let mut cluster = LocalCluster::start(&binary(), directory, &flags(SOON)).await?;
        let (client, topic) = (cluster.client()?, "people".parse()?);
        let neighbours: Vec<TopicName> = (0..6).map(|n| format!("other-{n}").parse()).collect::<Result<_, _>>()?;
        let keep_journals_busy = async || {
            for neighbour in &neighbours {
                append(&client, neighbour, 1, false).await?;
            }
            anyhow::Ok(())
        };
        cluster.esker(&["topic", "create", "people", "--key-versions"]).await?;
        append(&client, &topic, 9000, true).await?;
        client.offload(&topic).await?;
        let table = format!("{}/iceberg/v1/namespaces/public%1Fdefault/tables/people", cluster.broker_urls()[0]);
        reqwest::Client::builder().no_proxy().build()?.get(table).send().await?.error_for_status()?;
        for url in cluster.broker_urls() {
            ensure!(cluster.esker(&["read", "people", "--url", &url]).await?.contains(SECRET));
        }
        cluster.esker(&["subscription", "create", "people", "workers", "--type", "key_shared"]).await?;
        let mut found = places_with_secret(&cluster).await?;
        keep_journals_busy().await?;
        append(&client, &topic, 10, true).await?;
        cluster.nodes.iter().for_each(|node| search_directory(&node.data_dir, &mut found));
        for kind in [".journal", "broker-1/cache/", "broker-2/cache/", ".parquet", ".postings"] {
            ensure!(found.iter().any(|place| place.contains(kind)), "the search finds nothing in {kind}: {found:?}");
        }

        let deadline = client.erase(&topic, SECRET.as_bytes()).await?;
        ensure!(!cluster.esker(&["read", "people"]).await?.contains(SECRET));
        let count = async || anyhow::Ok(client.sql_rows("select count(*), max(name) from people").await?.rows);
        let expected = serde_json::to_string(&count().await?)?;
        ensure!(expected == r#"[[9010,"n999"]]"#, "{expected}");
        while Timestamp::now() < deadline {
            keep_journals_busy().await?;
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        }
        let left = places_with_secret(&cluster).await?;
        ensure!(left.is_empty(), "{left:?}");
        ensure!(serde_json::to_string(&count().await?)? == expected);
        cluster.check_nodes()
    })
    .await
}
