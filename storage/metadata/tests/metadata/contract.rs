//! What every `MetadataStore` must do.

use std::sync::Arc;
use std::time::Duration;

use esker_metadata::{Entry, MetadataStore, Transaction};
use esker_types::Result;
use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;

use crate::{leased, patiently, put};

pub const LONG: Duration = Duration::from_secs(600);

pub async fn check(store: Arc<dyn MetadataStore>) {
    a_transaction_applies_whole_or_not_at_all(&*store).await;
    a_listing_holds_exactly_the_prefix_in_order(&*store).await;
    a_value_is_any_bytes_and_a_key_any_text(&*store).await;
    one_of_several_rival_transactions_wins(&*store).await;
    a_lease_takes_its_keys_and_no_others_with_it(&*store).await;
    a_watch_shows_whole_transactions_in_order(&*store).await;
    crate::ownership::check(store).await;
}

async fn a_transaction_applies_whole_or_not_at_all(store: &dyn MetadataStore) {
    let create = Transaction { expect: vec![("t/a".into(), None)], ..put("t/a", "1") };
    let revision = store.commit(create.clone()).await.unwrap().unwrap();
    assert_eq!(store.commit(create).await.unwrap(), None);
    assert_eq!(store.get("t/a").await.unwrap().unwrap().revision, revision);

    let expect = vec![("t/a".into(), Some(revision))];
    let swap = Transaction { expect, delete: vec!["t/a".into()], ..put("t/b", "2") };
    let mut stale = swap.clone();
    stale.expect.push(("t/c".into(), Some(revision)));
    assert_eq!(store.commit(stale).await.unwrap(), None);
    assert_eq!(store.get("t/b").await.unwrap(), None);

    assert!(store.commit(swap).await.unwrap() > Some(revision));
    assert_eq!(store.get("t/a").await.unwrap(), None);
    assert_eq!(store.get("t/b").await.unwrap().unwrap().value, b"2");
}

async fn a_listing_holds_exactly_the_prefix_in_order(store: &dyn MetadataStore) {
    for key in ["l/b", "l0", "l/a", "l"] {
        store.commit(put(key, "x")).await.unwrap();
    }
    let keys: Vec<_> = store.list("l/").await.unwrap().into_iter().map(|entry| entry.key).collect();
    assert_eq!(keys, ["l/a", "l/b"]);
}

async fn a_value_is_any_bytes_and_a_key_any_text(store: &dyn MetadataStore) {
    let put = vec![("v/empty".to_owned(), vec![]), ("v/\u{10ffff} é".to_owned(), (0..=255).collect())];
    store.commit(Transaction { put: put.clone(), ..Transaction::default() }).await.unwrap().unwrap();
    let found: Vec<_> = store.list("v/").await.unwrap().into_iter().map(|entry| (entry.key, entry.value)).collect();
    assert_eq!(found, put);
}

async fn one_of_several_rival_transactions_wins(store: &dyn MetadataStore) {
    let revision = store.commit(put("r", "old")).await.unwrap();
    let swap = |n: u8| store.commit(Transaction { expect: vec![("r".into(), revision)], ..put("r", &n.to_string()) });
    let outcomes = try_join_all((0..8).map(swap)).await.unwrap();
    let winners: Vec<_> = (b'0'..).zip(outcomes).filter_map(|(digit, outcome)| outcome.map(|_| digit)).collect();
    assert_eq!(store.get("r").await.unwrap().unwrap().value, winners);
}

async fn a_lease_takes_its_keys_and_no_others_with_it(store: &dyn MetadataStore) {
    let (old, new) = (store.grant(LONG).await.unwrap(), store.grant(LONG).await.unwrap());
    for transaction in [leased("e/gone", old), leased("e/moved", old), leased("e/freed", old)] {
        store.commit(transaction).await.unwrap().unwrap();
    }
    store.commit(leased("e/moved", new)).await.unwrap().unwrap();
    store.commit(put("e/freed", "x")).await.unwrap().unwrap();
    assert!(store.renew(old).await.unwrap());

    store.revoke(old).await.unwrap();
    store.revoke(old).await.unwrap();
    assert_eq!((store.renew(old).await, store.renew(new).await), (Ok(false), Ok(true)));
    assert!(store.commit(Transaction { put: put("e/with", "x").put, ..leased("e/late", old) }).await.is_err());
    let keys: Vec<_> = store.list("e/").await.unwrap().into_iter().map(|entry| entry.key).collect();
    assert_eq!(keys, ["e/freed", "e/moved"]);
}

async fn a_watch_shows_whole_transactions_in_order(store: &dyn MetadataStore) {
    const ROUNDS: u8 = 30;
    let mut watch = store.watch();
    assert_eq!(watch.next().await.unwrap().unwrap(), store.list("").await.unwrap());
    let write = async {
        for round in 1..=ROUNDS {
            // Large enough to come in several pieces.
            let put = ["w/a", "w/b"].map(|key| (key.to_owned(), vec![round; 20_000])).into();
            store.commit(Transaction { put, ..Transaction::default() }).await.unwrap().unwrap();
        }
    };
    let follow = async {
        let mut last = 0;
        while last < ROUNDS {
            let entries = watch.next().await.unwrap().unwrap();
            let rounds: Vec<_> = entries.iter().filter(|e| e.key.starts_with("w/")).map(|e| e.value[0]).collect();
            assert!(rounds.len() == 2 && rounds[0] == rounds[1] && rounds[0] >= last, "{rounds:?} after {last}");
            last = rounds[0];
        }
    };
    tokio::join!(write, follow);

    let lease = store.grant(LONG).await.unwrap();
    store.commit(Transaction { delete: vec!["w/a".into()], ..leased("w/c", lease) }).await.unwrap();
    watch_until(&mut watch, &store.list("").await.unwrap()).await;
    store.revoke(lease).await.unwrap();
    watch_until(&mut watch, &store.list("").await.unwrap()).await;
}

async fn watch_until(watch: &mut BoxStream<'static, Result<Vec<Entry>>>, wanted: &[Entry]) {
    patiently(async { while watch.next().await.unwrap().unwrap() != wanted {} }).await;
}
