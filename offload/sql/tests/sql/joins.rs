//! Joins across topics.

use esker_types::ErrorCode;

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
async fn a_join_that_outgrows_memory_fails_clearly_and_gives_it_back() {
    let world = World::with(config(8, 2)).await;
    let error = world.error(LARGE_JOIN).await;
    assert!(error.code == ErrorCode::TooLarge && error.message.contains("8 MiB"), "{error:?}");
    world.until(|world| world.metric("sql_memory_bytes") == 0).await;
}
