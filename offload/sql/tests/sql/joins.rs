//! Joins across topics.

use esker_sql::SqlConfig;
use esker_types::ErrorCode;
use tempfile::TempDir;

use crate::world::Tier::{Hot, Typed};
use crate::world::{World, config, values};

#[tokio::test]
async fn topics_join_across_namespaces_and_tiers() {
    let world = World::new().await;
    let orders = [(Typed, values([r#"{"by":{"id":1},"total":5}"#])), (Hot, values([r#"{"by":{"id":1},"total":7}"#]))];
    world.topic("orders", &orders).await;
    world.topic("acme/eu/users", &[(Typed, values([r#"{"id":1,"name":"Ada"}"#, r#"{"id":2,"name":"Bo"}"#]))]).await;
    let sql =
        "select name, sum(total) from acme.eu.users u left join orders o on (o._value->'by'->>'id')::bigint = u.id
        group by 1 order by 1";
    assert_eq!(world.rows(sql).await, "Ada,12; Bo,NULL");
}

const LARGE_JOIN: &str = "with wide as (select value, lpad('', 200) || value as text from range(150000))
    select count(*), count(b.text), sum(length(a.text)) > 0
    from wide a left join wide b on a.value = b.value + 10 and a.text <> b.text";

#[tokio::test]
async fn without_a_disk_a_join_that_outgrows_memory_fails_clearly_and_gives_it_back() {
    let world = World::with(config(8, 2)).await;
    let error = world.error(LARGE_JOIN).await;
    assert!(error.code == ErrorCode::TooLarge && error.message.contains("8 MiB"), "{error:?}");
    world.until(|world| world.metric("sql_memory_bytes") == 0).await;
}

async fn spilling(mebibytes: usize, threads: usize) -> (World, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let spill_directory = Some(directory.path().to_owned());
    (World::with(SqlConfig { spill_directory, ..config(mebibytes, threads) }).await, directory)
}

async fn spills(world: &World, sql: &str) -> bool {
    let plan = world.rows(&format!("explain analyze {sql}")).await;
    plan.lines().any(|line| line.contains("HashJoinExec") && line.contains("spill_count="))
}

#[tokio::test]
async fn a_join_that_outgrows_memory_spills_and_leaves_nothing_behind() {
    for threads in [1, 2] {
        let (world, directory) = spilling(8, threads).await;
        assert_eq!(world.rows(LARGE_JOIN).await, "150000,149990,true");
        let files = || directory.path().read_dir().unwrap().flat_map(|inner| inner.unwrap().path().read_dir().unwrap());
        world.until(|world| world.metric("sql_memory_bytes") == 0 && files().count() == 0).await;
    }
}

/// Keys repeat, a third are NULL, and each side has some that the other lacks.
const SIDES: &str = "with
    a as (select nullif(value % 3, 0) * 0 + value / 2 as k, lpad('', 300) || value as t from range(6000)),
    b as (select nullif(value % 3, 1) * 0 + value / 3 + 1000 as k, lpad('', 300) || value as t from range(9000))";

#[tokio::test]
async fn every_kind_of_join_gives_the_same_rows_when_it_spills() {
    let pairs = "select count(*), sum(a.k), sum(b.k), sum(trim(a.t)::int), sum(trim(b.t)::int) from a";
    let picked = "select count(*), sum(trim(t)::int) from a";
    let queries = [
        format!("{pairs} join b on a.k = b.k"),
        format!("{pairs} left join b on a.k = b.k and a.t < b.t"),
        format!("{pairs} right join b on a.k = b.k"),
        format!("{pairs} full join b on a.k = b.k"),
        format!("{pairs} join b on a.t = b.t and a.k % 2 is not distinct from b.k % 2"),
        format!("{pairs} join b on a.t = b.t and (a.k - 2000) * 0.0 = b.k * 0.0"),
        format!("{picked} where exists (select 1 from b where a.k = b.k and a.t <> b.t)"),
        format!("{picked} where not exists (select 1 from b where a.k = b.k)"),
        format!("{picked} where k = 7 or exists (select 1 from b where a.k = b.k)"),
        format!("{picked} where k not in (select k from b where k is not null)"),
        format!("{picked} where k not in (select k from b)"),
        "select count(*), sum(length(x || y)) from (select a.t as x, b.t as y from a join b using (k) limit 99)".into(),
    ];
    let (roomy, (tight, _directory)) = (World::new().await, spilling(6, 2).await);
    for query in queries {
        let sql = format!("{SIDES} {query}");
        let (spilled, expected) = (tight.rows(&sql).await, roomy.rows(&sql).await);
        // Which rows a limit takes is open.
        let figures = if query.contains("limit") { 1 } else { usize::MAX };
        assert!(spilled.split(',').take(figures).eq(expected.split(',').take(figures)), "{query}: {spilled}");
        assert!(spills(&tight, &sql).await, "{query}");
    }
}

#[tokio::test]
async fn a_join_that_spills_keeps_the_order_of_a_sorted_side() {
    let (world, _directory) = spilling(6, 1).await;
    let sql = "select b.value, length(a.t) > 0 from (select value, lpad('', 300) || value as t from range(8000)) a
        join range(9000) b using (value) order by b.value";
    let expected: Vec<_> = (0..8000).map(|value| format!("{value},true")).collect();
    assert!(world.rows(sql).await == expected.join("; "));
    assert!(spills(&world, sql).await);
}

#[tokio::test]
async fn the_rows_of_one_key_need_not_fit_in_memory() {
    let (world, _directory) = spilling(8, 1).await;
    let sql = "select count(*), sum(trim(t)::int) from
        (select value / 1000000 as k, lpad('', 100) || value as t from range(100000)) a
        join range(200000) b on a.k = b.value";
    assert_eq!(world.rows(sql).await, "100000,4999950000");
    assert!(spills(&world, sql).await);
}

#[tokio::test]
async fn a_join_that_fits_stays_in_memory_each_time_it_runs() {
    let (world, _directory) = spilling(64, 2).await;
    let sql = "with recursive r as (select 0 as n union all select value + 1 from r join range(5) on n = value)
        select sum(n) from r";
    assert_eq!(world.rows(sql).await, "15");
    assert!(!spills(&world, &format!("{SIDES} select max(a.t || b.t) from a join b using (k)")).await);
}
