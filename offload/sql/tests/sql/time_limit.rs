//! No query runs past its time limit.

use std::time::Duration;

use esker_cold::query::QueryResult;
use esker_sql::SqlConfig;
use esker_types::{Error, ErrorCode, Result};
use futures::TryStreamExt;

use crate::world::Tier::Typed;
use crate::world::{World, config, values};

const SHORT: Duration = Duration::from_millis(200);

async fn failure(result: Result<QueryResult>) -> Error {
    async { result?.batches.try_collect::<Vec<_>>().await }.await.expect_err("the result looks whole")
}

#[tokio::test]
async fn the_servers_limit_stops_a_query_that_computes_or_waits() {
    let world = World::with(SqlConfig { timeout: SHORT, ..config(64, 1) }).await;
    world.topic("t", &[(Typed, values([r#"{"n":1}"#]))]).await;
    world.store.pause();
    for sql in [
        "select sum(value) from range(1000000000000000)",
        "select count(*) from range(200000) a join range(200000) b on a.value + b.value < 0",
        "select sum(n) from t",
    ] {
        let error = world.error(sql).await;
        assert_eq!((error.code, &error.details["limit_ms"]), (ErrorCode::TooLarge, &200.into()), "{sql}");
        assert!(error.message.contains("time limit of 200ms, set by the server's --sql-timeout"), "{error}");
        world.until(|world| world.metric("sql_running_queries") == 0 && world.store.held_requests() == 0).await;
    }
    let count = |outcome| world.metric(&format!(r#"sql_queries_total{{outcome="{outcome}"}}"#));
    assert_eq!((count("timed_out"), count("cancelled")), (3, 0));
}

#[tokio::test]
async fn a_result_that_nobody_reads_gives_its_turn_back_and_ends_in_an_error() {
    let world = World::new().await;
    let result = world.start_within("select * from range(1000000)", Some(SHORT)).await;
    world.until(|world| world.metric("sql_running_queries") == 0).await;
    assert!(failure(result).await.message.contains("time limit of 200ms, set by the request's timeout"));
}

#[tokio::test]
async fn a_request_cannot_raise_the_limit() {
    let world = World::new().await;
    for timeout in [Duration::ZERO, Duration::from_secs(601), Duration::MAX] {
        let error = failure(world.start_within("select 1", Some(timeout)).await).await;
        assert!(error.code == ErrorCode::InvalidRequest && error.message.contains("at most 10m"), "{error:?}");
    }
}
