//! The metadata store of a cluster: etcd 3.4 or later, through its JSON gateway.

mod access;
mod gateway;
mod watch;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use esker_types::{Error, Result};
use futures::stream::BoxStream;
use serde_json::{Value, json};

pub use self::access::EtcdAccess;
use self::gateway::{Call, Gateway};
use self::wire::{KeyValue, LeaseState, Outcome, Range, Renewal, encoded};
use crate::{Entry, Lease, MetadataStore, Revision, Transaction};

/// A lease is short, so a hung member must be given up on while another can still renew it.
const RENEW_TIMEOUT: Duration = Duration::from_secs(1);
/// etcd's default `--max-txn-ops`, which bounds the conditions and the changes separately.
const MAX_OPERATIONS: usize = 128;
/// etcd's default `--max-request-bytes`, less room for its framing.
const MAX_TRANSACTION_BYTES: usize = 1500 << 10;
const MAX_CLUSTER_NAME_BYTES: usize = 64;

#[derive(Clone)]
pub struct EtcdStore {
    gateway: Arc<Gateway>,
    /// What every key of this cluster starts with.
    root: String,
}

impl EtcdStore {
    /// `url` is `etcd://HOST:PORT[,HOST:PORT…]`. Nothing is contacted yet.
    pub fn new(url: &str, cluster: &str) -> Result<Self> {
        Self::with_access(url, cluster, EtcdAccess::default())
    }

    pub fn with_access(url: &str, cluster: &str, access: EtcdAccess) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !(1..=MAX_CLUSTER_NAME_BYTES).contains(&cluster.len()) || !cluster.chars().all(allowed) {
            return Err(Error::invalid(format!(
                "a cluster name has 1 to {MAX_CLUSTER_NAME_BYTES} ASCII letters, digits, '-', '_' or '.'"
            )));
        }
        Ok(Self { gateway: Arc::new(Gateway::new(url, access)?), root: format!("/esker/{cluster}/") })
    }

    fn key(&self, key: &str) -> String {
        encoded(format!("{}{key}", self.root))
    }

    /// The keys that start with `prefix`. No UTF-8 text holds the byte 0xff.
    fn span(&self, prefix: &str) -> Value {
        let end = [self.root.as_bytes(), prefix.as_bytes(), &[0xff]].concat();
        json!({ "key": self.key(prefix), "range_end": encoded(end) })
    }

    fn entry(&self, found: KeyValue) -> Entry {
        let key = String::from_utf8_lossy(found.key.strip_prefix(self.root.as_bytes()).unwrap_or(&found.key));
        Entry { key: key.into_owned(), value: found.value, revision: Revision(found.mod_revision) }
    }

    async fn range(&self, request: Value) -> Result<Vec<Entry>> {
        let (range, _) = self.gateway.call::<Range>(&Call::repeatable("kv/range", request)).await?;
        Ok(range.kvs.into_iter().map(|found| self.entry(found)).collect())
    }

    fn request(&self, transaction: &Transaction) -> Result<Value> {
        let Transaction { expect, put, put_leased, delete } = transaction;
        let puts = put.iter().map(|(key, value)| (key, value, 0));
        let puts = puts.chain(put_leased.iter().map(|(key, value, lease)| (key, value, lease.0)));
        let keys = expect.iter().map(|(key, _)| key).chain(changed_keys(transaction));
        let bytes = keys.map(|key| self.root.len() + key.len()).chain(puts.clone().map(|(_, value, _)| value.len()));
        let (operations, bytes) = (changed_keys(transaction).count().max(expect.len()), bytes.sum::<usize>());
        if operations > MAX_OPERATIONS || bytes > MAX_TRANSACTION_BYTES {
            return Err(Error::too_large(format!(
                "a transaction of {operations} keys and {bytes} bytes is over etcd's limit of {MAX_OPERATIONS} keys \
                 and {MAX_TRANSACTION_BYTES} bytes"
            )));
        }

        // To etcd, an absent key was last changed at revision 0.
        let compare = expect.iter().map(|(key, revision)| {
            let revision = revision.map_or(0, |revision| revision.0).to_string();
            json!({ "key": self.key(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision })
        });
        let puts = puts.map(|(key, value, lease)| {
            json!({ "request_put": { "key": self.key(key), "value": encoded(value), "lease": lease.to_string() } })
        });
        let deletes = delete.iter().map(|key| json!({ "request_delete_range": { "key": self.key(key) } }));
        Ok(json!({ "compare": compare.collect::<Value>(), "success": puts.chain(deletes).collect::<Value>() }))
    }
}

fn changed_keys(Transaction { put, put_leased, delete, .. }: &Transaction) -> impl Iterator<Item = &String> {
    put.iter().map(|(key, _)| key).chain(put_leased.iter().map(|(key, ..)| key)).chain(delete)
}

/// A transaction that changes a key whose revision it expects makes every copy of itself fail.
fn applies_at_most_once(transaction: &Transaction) -> bool {
    let mut expected = transaction.expect.iter().filter(|(_, revision)| revision.is_some());
    expected.any(|(key, _)| changed_keys(transaction).any(|changed| changed == key))
}

#[async_trait]
impl MetadataStore for EtcdStore {
    async fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.range(json!({ "key": self.key(key) })).await?.pop())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Entry>> {
        self.range(self.span(prefix)).await
    }

    async fn commit(&self, transaction: Transaction) -> Result<Option<Revision>> {
        let call = Call::repeatable("kv/txn", self.request(&transaction)?);
        let call = Call { repeatable: applies_at_most_once(&transaction), ..call };
        let (outcome, _) = self.gateway.call::<Outcome>(&call).await?;
        Ok(outcome.succeeded.then_some(Revision(outcome.header.revision)))
    }

    fn watch(&self) -> BoxStream<'static, Result<Vec<Entry>>> {
        watch::watch(self.clone())
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease> {
        // A second try can leave a lease behind, which holds no key and soon ends.
        let call = Call::repeatable("lease/grant", json!({ "TTL": ttl.as_millis().div_ceil(1000).to_string() }));
        Ok(Lease(self.gateway.call::<LeaseState>(&call).await?.0.id))
    }

    async fn renew(&self, lease: Lease) -> Result<bool> {
        let call = Call::repeatable("lease/keepalive", json!({ "ID": lease.0.to_string() }));
        let (renewal, _) = self.gateway.call::<Renewal>(&Call { timeout: RENEW_TIMEOUT, ..call }).await?;
        Ok(renewal.result.seconds > 0)
    }

    async fn revoke(&self, lease: Lease) -> Result<()> {
        let call = Call::repeatable("lease/revoke", json!({ "ID": lease.0.to_string() }));
        match self.gateway.call::<Outcome>(&call).await {
            Err(error) if !error.message.ends_with("requested lease not found") => Err(error),
            _ => Ok(()),
        }
    }
}
