//! No query changes anything, outlives its caller, or takes the server down.

use esker_sql::SqlConfig;
use esker_types::limits;
use esker_types::{ErrorCode, TopicId};
use futures::StreamExt;
use object_store::ObjectStoreExt;

use crate::world::Tier::{Hot, Typed};
use crate::world::{World, config, values};

const RUNNING: &str = "sql_running_queries";

#[tokio::test]
async fn nothing_but_reading_topics_is_allowed() {
    let (world, directory) = (World::new().await, tempfile::tempdir().unwrap());
    world.topic("t", &[(Hot, values([r#"{"n":1}"#]))]).await;
    let (existing, new) = (directory.path().join("in.csv"), directory.path().join("out.csv"));
    std::fs::write(&existing, "n\n1\n").unwrap();
    let (existing, new) = (existing.display(), new.display());
    let statements = [
        "create table u as select 1",
        "create view v as select 1",
        "drop table t",
        "insert into t (n) values (1)",
        "update t set n = 2",
        "delete from t",
        "select * into u from t",
        "with gone as (delete from t returning n) select 1",
        "set datafusion.execution.batch_size = 1",
        "reset datafusion.execution.batch_size",
        "prepare p as select 1",
        "begin",
        "show all",
        "select 1; select 2",
        &format!("copy t to '{new}'"),
        &format!("create external table u stored as csv location '{existing}'"),
        &format!("select * from '{existing}'"),
        &format!("select * from read_csv('{existing}')"),
    ];
    for statement in statements {
        for prefix in ["", "explain ", "explain analyze ", "explain explain "] {
            let error = world.error(&format!("{prefix}{statement}")).await;
            assert_eq!(error.code, ErrorCode::InvalidRequest, "{prefix}{statement}: {error}");
        }
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
    assert!(world.rows("explain analyze select n from t").await.contains("TopicScanExec: topic=public/default/t"));
}

fn nested(open: &str, core: &str, close: &str, depth: usize) -> String {
    format!("{}{core}{}", open.repeat(depth), close.repeat(depth))
}

#[tokio::test]
async fn a_query_past_a_limit_is_refused() {
    let world = World::new().await;
    assert_eq!(world.error(&" ".repeat(limits::SQL_BYTES + 1)).await.code, ErrorCode::TooLarge);
    let doubling: String = (1..40).map(|n| format!(", q{n} as (from q{0} union all from q{0})", n - 1)).collect();
    let refused = [
        nested("", "select 1", "+1", 100_000),
        nested("", "select 1", "+1", 9000),
        nested("", "select 1", "+1", limits::SQL_EXPRESSION_DEPTH),
        nested("", "select null::int", "[]", 4900),
        format!("select {}", nested("(", "1", ")", 4000)),
        format!("select {}", nested("- ", "1", "", 9000)),
        format!("select null::{}", nested("array<", "int", " >", 3000)),
        format!("select {}", nested("coalesce(", "random()", ", 1)", 30)),
        nested("select * from (", "select 1", ")", 1500),
        nested("", "values (1)", " union values (1)", 2000),
        nested("", "select 1 from range(1)", ", range(1)", 2000),
        nested("", "select 1", " |> limit 1", 4000),
        format!("select arrow_cast(null, '{}')", nested("List(", "Int8", ")", 20_000)),
        nested("", "select {a: 1}", ".a", 4000),
        nested("explain ", "select 1", "", 9000),
        format!("with q0 as (select 1){doubling} select * from q39"),
        format!("select 1 from range(1) group by cube ({}value)", "value, ".repeat(40)),
    ];
    for sql in refused {
        assert_eq!(world.error(&sql).await.code, ErrorCode::InvalidRequest, "{}", &sql[..40]);
    }
}

#[tokio::test]
async fn a_query_within_the_limits_runs() {
    let world = World::new().await;
    let depth = limits::SQL_EXPRESSION_DEPTH;
    assert_eq!(
        world.rows(&format!("select value{} from range(1)", "+1".repeat(depth - 1))).await,
        (depth - 1).to_string()
    );
    let list: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    assert_eq!(world.rows(&format!("select count(*) from range(9) where value in ({})", list.join(","))).await, "9");
}

#[tokio::test]
async fn a_function_cannot_make_a_huge_result() {
    let world = World::new().await;
    for call in [
        "repeat('x', 2000000000)",
        "repeat('x', 1000000)",
        "lpad('x', 1000000 + value)",
        "rpad('x', 2000000000, 'y')",
        "replace(repeat('x', 1000), 'x', repeat('y', 1000))",
        "regexp_replace(repeat('x', 1000), '', repeat('y', 1000), 'g')",
        "array_to_string(string_to_array(repeat('x', 1000), null), repeat('y', 1000))",
    ] {
        assert_eq!(world.error(&format!("select {call} from range(8192)")).await.code, ErrorCode::TooLarge, "{call}");
    }
    for call in ["range(1000000000000)", "generate_series(1, 1000000000000)", "array_repeat(1, 1000000000000)"] {
        assert_eq!(world.error(&format!("select {call}")).await.code, ErrorCode::InvalidRequest);
    }
    let modest =
        "select repeat('ab', 2), lpad('1', 3, '0'), regexp_replace('aa', 'a', 'b'), array_to_string([1, 2], '-'),
        replace(null, 'a', 'b'), length(repeat('x', 100000))";
    assert_eq!(world.rows(modest).await, "abab,001,ba,1-2,NULL,100000");
    let rare_match = "select sum(length(replace(lpad(value::text, 900), '7', repeat('y', 900)))) from range(50)";
    assert_eq!(world.rows(rare_match).await, (50 * 900 + 5 * 899).to_string());
}

const LARGE_SORT: &str = "select value, lpad('', 100) || value from range(120000) order by value % 7, 1";

#[tokio::test]
async fn a_query_that_outgrows_memory_fails_clearly_and_gives_it_back() {
    let world = World::with(config(8, 1)).await;
    let error = world.error(LARGE_SORT).await;
    assert!(error.code == ErrorCode::TooLarge && error.message.contains("8 MiB"), "{error:?}");
    world.until(|world| world.metric("sql_memory_bytes") == 0).await;
    assert_eq!(world.rows("select value from range(3) order by -value").await, "2; 1; 0");
}

#[tokio::test]
async fn a_large_sort_spills_to_the_directory() {
    let directory = tempfile::tempdir().unwrap();
    let left_behind = directory.path().join("datafusion-earlier");
    std::fs::create_dir(&left_behind).unwrap();
    let spill_directory = Some(directory.path().to_owned());
    let world = World::with(SqlConfig { spill_directory, ..config(8, 1) }).await;
    assert_eq!(world.rows(LARGE_SORT).await.split("; ").count(), 120_000);
    assert!(!left_behind.exists());
}

#[tokio::test]
async fn a_large_grouping_spills_to_the_directory() {
    let sql = "select count(*), sum(n) from (select count(*) as n from range(120000) group by lpad('', 100) || value)";
    assert_eq!(World::with(config(8, 1)).await.error(sql).await.code, ErrorCode::TooLarge);
    let directory = tempfile::tempdir().unwrap();
    let world = World::with(SqlConfig { spill_directory: Some(directory.path().to_owned()), ..config(8, 1) }).await;
    assert_eq!(world.rows(sql).await, "120000,120000");
}

#[tokio::test]
async fn dropping_a_result_stops_a_query_that_never_waits() {
    let world = World::with(config(64, 1)).await;
    world.topic("t", &[(Hot, values(std::iter::repeat_n("", 200_000)))]).await;
    let endless = [
        "select sum(value) from range(1000000000000000)",
        "with recursive r as (select 1 as n union all select n + 1 from r) select max(n) from r",
        "select sum(a._offset + b._offset) from t a, t b",
        "select count(*) from t a join t b on a._offset + b._offset < 0",
        "select count(*) from t a join t b on a._offset / 999999 = b._offset / 999999 and a._offset + b._offset < 0",
    ];
    for sql in endless {
        let scanned = world.metric("sql_record_rows_total");
        let result = world.start(sql).await.unwrap();
        if sql.contains("from t") {
            // Once it reads from its second side, the join is at work.
            world.until(|world| world.metric("sql_record_rows_total") > scanned + 200_000).await;
        }
        assert_eq!(world.metric(RUNNING), 1);
        drop(result);
        world.until(|world| world.metric(RUNNING) == 0 && world.metric("sql_memory_bytes") == 0).await;
    }
    assert_eq!(world.metric(r#"sql_queries_total{outcome="cancelled"}"#), endless.len() as u64);
}

#[tokio::test]
async fn dropping_a_query_abandons_its_requests_to_the_bucket() {
    let world = World::new().await;
    world.topic("t", &[(Typed, values([r#"{"n":1}"#]))]).await;
    world.store.pause();
    tokio::select! {
        _ = world.rows("select sum(n) from t") => panic!("the bucket is paused"),
        () = world.until(|world| world.store.held_requests() > 0) => {}
    }
    world.until(|world| world.store.held_requests() == 0 && world.metric(RUNNING) == 0).await;
}

#[tokio::test]
async fn results_stream_and_further_queries_wait_for_a_turn() {
    let world = World::new().await;
    let mut results = Vec::new();
    for _ in 0..limits::SQL_RUNNING_QUERIES {
        let mut result = world.start("select * from range(1000000000000000)").await.unwrap();
        result.batches.next().await.unwrap().unwrap();
        results.push(result);
    }
    let mut waiting = Box::pin(world.rows("select 1"));
    assert!(futures::poll!(&mut waiting).is_pending());
    assert_eq!(world.metric(RUNNING), limits::SQL_RUNNING_QUERIES as u64);
    results.pop();
    assert_eq!(waiting.await, "1");
}

#[tokio::test]
async fn failures_below_keep_their_code_and_a_panic_becomes_an_error() {
    let world = World::new().await;
    let error = world.error("select * from panics").await;
    assert!(error.code == ErrorCode::Internal && error.message.contains("a broken broker"), "{error:?}");
    assert_eq!(world.error("select * from away").await.code, ErrorCode::Unavailable);

    let part = world.part(TopicId::random(), &[(Typed, values([r#"{"n":1}"#]))]).await;
    let path = part.cold[0].object.path.clone();
    world.put("t", vec![part]);
    let queries = ["select n from t where n > 0", "select n, count(*) from t group by 1"];
    world.store.set_outage(true);
    for sql in queries {
        assert_eq!(world.error(sql).await.code, ErrorCode::Unavailable);
    }
    world.store.heal();
    let location = path.as_str().into();
    let mut bytes = world.store.get(&location).await.unwrap().bytes().await.unwrap().to_vec();
    bytes[10] ^= 1;
    world.store.put(&location, bytes.into()).await.unwrap();
    for sql in queries {
        let error = world.error(sql).await;
        assert!(error.code == ErrorCode::DataDamaged && error.message.contains(&path), "{error:?}");
    }
}
