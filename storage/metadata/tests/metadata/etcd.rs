//! The store on real etcd, whose members die and hang.

use std::sync::Arc;
use std::time::{Duration, Instant};

use esker_components::{Etcd, Fault, Proxy};
use esker_metadata::{ClusterRecord, EtcdStore, Metadata, MetadataStore, ShardRecord, Transaction};
use esker_types::{ErrorCode, Result, Slot, limits};
use futures::StreamExt;

use crate::contract::LONG;
use crate::{contract, leased, patiently, put};

fn store_on(addresses: &[&str]) -> EtcdStore {
    EtcdStore::new(&format!("etcd://{}", addresses.join(",")), "test").unwrap()
}

async fn eventually<T>(call: impl AsyncFn() -> Result<T>) -> T {
    patiently(async {
        loop {
            match call().await {
                Ok(value) => return value,
                Err(error) => assert!(error.code == ErrorCode::Unavailable && error.message.contains("etcd at 127.")),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_keeps_the_contract_for_each_cluster_apart() {
    let etcd = Etcd::start(1).await;
    for cluster in ["test2", "test"] {
        let store = Arc::new(EtcdStore::new(&etcd.url(), cluster).unwrap());
        assert_eq!(store.list("").await.unwrap(), []);
        contract::check(store).await;
    }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_largest_transaction_is_stored_and_a_larger_one_refused() {
    let etcd = Etcd::start(1).await;
    let store = store_on(&[etcd.address(0)]);
    let sized = |keys: usize, bytes: usize| Transaction {
        expect: (0..keys).map(|key| (key.to_string(), None)).collect(),
        put: (0..keys).map(|key| (key.to_string(), vec![7; bytes])).collect(),
        ..Transaction::default()
    };
    for (keys, bytes) in [(129, 1), (128, 12_000)] {
        assert_eq!(store.commit(sized(keys, bytes)).await.unwrap_err().code, ErrorCode::TooLarge);
    }
    store.commit(sized(128, 11_970)).await.unwrap().unwrap();
    assert_eq!(store.list("").await.unwrap().len(), 128);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_lease_lasts_its_time_from_a_renewal_and_an_idle_watch_sees_it_end() {
    let etcd = Etcd::start(1).await;
    let (store, ttl) = (store_on(&[etcd.address(0)]), Duration::from_millis(2500));
    let lease = store.grant(ttl).await.unwrap();
    store.commit(leased("a", lease)).await.unwrap();
    let mut watch = store.watch();
    assert_eq!(watch.next().await.unwrap().unwrap().len(), 1);
    EtcdStore::new(&etcd.url(), "other").unwrap().commit(put("a", "1")).await.unwrap();

    let renewed = Instant::now();
    assert!(store.renew(lease).await.unwrap());
    assert_eq!(patiently(watch.next()).await, Some(Ok(vec![])));
    assert!(renewed.elapsed() >= ttl);
    assert!(!store.renew(lease).await.unwrap());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_transaction_whose_reply_is_lost_is_applied_once() {
    let etcd = Etcd::start(1).await;
    let proxy = Proxy::start(etcd.address(0)).await;
    proxy.inject(|_| Fault::LoseReply);
    let (direct, lossy) = (store_on(&[etcd.address(0)]), || store_on(&[proxy.address(), etcd.address(0)]));
    let first = direct.commit(put("a", "1")).await.unwrap().unwrap();

    let guarded = Transaction { expect: vec![("a".into(), Some(first))], ..put("a", "2") };
    assert_eq!(lossy().commit(guarded).await, Ok(None));
    let store = lossy();
    assert_eq!(store.commit(put("a", "3")).await.unwrap_err().code, ErrorCode::Unavailable);
    let entry = store.get("a").await.unwrap().unwrap();
    assert_eq!((entry.value, entry.revision.0, proxy.faults()), (b"3".into(), first.0 + 2, 2));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn three_members_serve_on_when_the_leader_dies_or_hangs_and_not_without_a_majority() {
    let etcd = Etcd::start(3).await;
    let lease = store_on(&[etcd.address(0)]).grant(LONG).await.unwrap();
    for hang in [false, true] {
        let leader = etcd.leader().await;
        let store = store_on(&[0, 1, 2].map(|step| etcd.address((leader + step) % 3)));
        eventually(async || store.commit(leased("alive", lease)).await).await;
        let mut watch = store.watch();
        watch.next().await.unwrap().unwrap();

        if hang {
            etcd.pause(leader)
        } else {
            etcd.kill(leader)
        }
        let error = patiently(watch.next()).await.unwrap().unwrap_err();
        assert!(error.message.contains(etcd.address(leader)), "{error}");
        assert!(watch.next().await.is_none());
        assert!(eventually(async || store.renew(lease).await).await);
        let revision = eventually(async || store.commit(put("after", "x")).await).await;
        let entries = eventually(async || store.watch().next().await.unwrap()).await;
        assert_eq!((entries.len(), Some(entries[0].revision)), (2, revision));
        if hang { etcd.resume(leader) } else { etcd.restart(leader).await }
    }

    etcd.leader().await;
    let store = store_on(&[0, 1, 2].map(|member| etcd.address(member)));
    let mut watch = store.watch();
    watch.next().await.unwrap().unwrap();
    (1..3).for_each(|member| etcd.kill(member));
    assert!(patiently(watch.next()).await.unwrap().is_err());
    patiently(async { while !store.get("absent").await.unwrap_err().message.contains("no leader") {} }).await;
    assert!(store.renew(lease).await.is_err() && store.revoke(lease).await.is_err());
    etcd.restart(1).await;
    assert!(eventually(async || store.get("alive").await).await.is_some());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_cluster_that_was_split_as_far_as_it_goes_can_be_created_again() {
    let etcd = Etcd::start(1).await;
    let metadata = Metadata::new(Arc::new(EtcdStore::new(&etcd.url(), "test").unwrap()));
    let shards: Vec<_> = (0..limits::SLOTS).map(|slot| ShardRecord::new(Slot(slot)..Slot(slot + 1))).collect();
    let cluster = ClusterRecord::new(1, esker_replication::Quorum::SINGLE);
    assert!(metadata.create_cluster(&cluster, &shards).await.unwrap());
    assert!(metadata.view().await.unwrap().unwrap().shards == shards);
}
