//! The figures of `EXPLAIN` are those of the bucket.

use esker_cold::Operation;

use crate::pruning::numbered;
use crate::world::Tier::{Hot, Shared, Typed};
use crate::world::World;

async fn figures<const N: usize>(world: &World, sql: &str, topic: &str, names: [&str; N]) -> [u64; N] {
    let rows = world.rows(sql).await;
    let row = rows.split("; ").find_map(|row| row.strip_prefix(&format!("public/default/{topic},"))).expect(&rows);
    names.map(|name| row.split(", ").find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse().ok()).expect(row))
}

fn sizes(world: &World, topic: &str) -> Vec<u64> {
    world.broker.topics.lock()[&topic.parse().unwrap()].parts[0].cold.iter().map(|run| run.object.bytes).collect()
}

#[tokio::test]
async fn explain_counts_the_files_that_the_index_rules_out_for_each_topic() {
    let world = World::new().await;
    let tiers = [Typed, Typed, Shared, Shared, Hot].into_iter().zip(0..);
    world.topic("t", &tiers.map(|(tier, n)| (tier, numbered(n * 10..n * 10 + 10))).collect::<Vec<_>>()).await;
    world.topic("u", &[(Typed, numbered(0..10))]).await;
    world.store.set_outage(true);
    let (t, u) = (sizes(&world, "t"), sizes(&world, "u"));
    let names = ["files_to_read", "files_skipped", "bytes_to_read", "bytes_skipped"];
    let sql = "explain select u.n from t join u on t._key = u._key where t._offset between 15 and 29";
    assert_eq!(figures(&world, sql, "t", names).await, [2, 2, t[1] + t[2], t[0] + t[3]]);
    assert_eq!(figures(&world, sql, "u", names).await, [1, 0, u[0], 0]);
    let hot = "explain select n from t where _offset >= 40";
    assert_eq!(figures(&world, hot, "t", names).await, [0, 4, 0, t.iter().sum()]);
}

#[tokio::test]
async fn explain_analyze_counts_what_the_bucket_is_asked_for() {
    let world = World::new().await;
    world.topic("t", &[(Typed, numbered(0..10)), (Typed, numbered(10..20_000))]).await;
    let total: u64 = sizes(&world, "t").iter().sum();
    let asked = || [world.store.requests(Operation::Get), world.store.bytes_read()];
    let names = ["files_read", "files_skipped", "bytes_read", "bytes_skipped", "bucket_requests", "bucket_bytes"];
    let mut bytes_read = Vec::new();
    for (key, is_cached) in [("key-31", false), ("key-32", false), ("key-32", true)] {
        let sql = format!("explain analyze select max(_value) from t where _offset >= 10 and _key = '{key}'");
        let before = asked();
        let [files, files_skipped, read, skipped, requests, bytes] = figures(&world, &sql, "t", names).await;
        assert_eq!([before[0] + requests, before[1] + bytes], asked());
        assert_eq!((files, files_skipped, read + skipped, requests == 0), (1, 1, total, is_cached));
        bytes_read.push(read);
    }
    assert!(bytes_read[0] < bytes_read[1] / 2, "the bloom filter rules out the first key: {bytes_read:?}");
    assert_eq!(bytes_read[1], bytes_read[2]);
}
