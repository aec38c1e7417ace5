//! How a query names topics and columns.

use esker_types::ErrorCode;

use crate::world::Tier::{Hot, Typed};
use crate::world::{World, values};

#[tokio::test]
async fn every_topic_can_be_named() {
    let world = World::new().await;
    for name in ["plain", "a.b-c", "Orders", "orders", "Only", "acme/eu-1/Events", "public/other/x"] {
        world.topic(name, &[(Hot, values([format!(r#"{{"name":"{name}"}}"#)]))]).await;
    }
    for (table, topic) in [
        ("plain", "plain"),
        ("PLAIN", "plain"),
        ("public.default.plain", "plain"),
        (r#""a.b-c""#, "a.b-c"),
        ("Orders", "Orders"),
        ("orders", "orders"),
        (r#""Orders""#, "Orders"),
        ("Only where Only.name <> ''", "Only"),
        (r#"acme."eu-1".Events"#, "acme/eu-1/Events"),
        (r#""acme/eu-1/Events""#, "acme/eu-1/Events"),
        ("other.x", "public/other/x"),
    ] {
        assert_eq!(world.rows(&format!("select name from {table};")).await, topic);
    }
    assert_eq!(world.rows(r#"select a.name, b.name from "Orders" a, "orders" b"#).await, "Orders,orders");
    assert!(world.error("select 1 from Orders a, orders b").await.message.contains("differ only in case"));
    assert_eq!(world.rows("with Plain as (select 1 as name) select name from plain").await, "1");
    for missing in ["absent", r#""PLAIN""#, "a.b", "plain where exists (select 1 from absent)"] {
        assert_eq!(world.error(&format!("select * from {missing}")).await.code, ErrorCode::NotFound, "{missing}");
    }
}

#[tokio::test]
async fn unquoted_columns_match_in_any_case() {
    let world = World::new().await;
    let value = r#"{"userId":7,"Count":2,"Größe":3,"Events":4,"a.b c":5,"_id":6}"#;
    world.topic("events", &[(Typed, values([value])), (Hot, values([value]))]).await;
    world.topic("users", &[(Hot, values([r#"{"userId":7,"count":9}"#]))]).await;
    for (sql, rows) in [
        (r#"select userId, USERID + 1, e.userid + 2, "a.b c", f__id, _OFFSET from events e limit 1"#, "7,8,9,5,6,0"),
        ("select COUNT(*), sum(count), max(größe), min(events.EVENTS) from events where userID = 7", "2,4,3,4"),
        ("select events.Count, users.count from events join users using (userId) limit 1", "2,9"),
        ("with u(UserID) as (select userid from events) select sum(userId) as Total from u order by TOTAL", "14"),
    ] {
        assert_eq!(world.rows(sql).await, rows);
    }
    let columns = world.columns("select userid, count(*) as Total from events group by UserId").await;
    assert_eq!(columns, ["userId Int64", "Total Int64"]);
    assert_eq!(world.columns("select * exclude (userid) from users").await[13..], ["count Int64"]);
}

#[tokio::test]
async fn a_mistake_is_an_invalid_request_that_names_it() {
    let world = World::new().await;
    world.topic("t", &[(Typed, values([r#"{"carrier":"UA","n":0}"#]))]).await;
    for (sql, cause) in [
        (" -- nothing", "empty"),
        ("select * form t", "Line: 1"),
        ("select 'open", "Unterminated"),
        ("select carier from t", "carier"),
        ("select no_such(1)", "no_such"),
        ("select sum(carrier) from t", "sum"),
        ("select n from t where 1 / n > 0", "zero"),
        ("select cast(carrier as int) from t", "UA"),
        (r#"select * from "a b""#, "not a valid topic name"),
    ] {
        let error = world.error(sql).await;
        assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{sql}: {error:?}");
    }
}

#[tokio::test]
async fn show_tables_lists_the_topics_of_one_namespace() {
    let world = World::new().await;
    for name in ["b", "a.v2", "public/eu/c", "acme/eu/d", "Acme/eu/e"] {
        world.topic(name, &[]).await;
    }
    for (from, names) in [
        ("", "a.v2; b"),
        ("from public.default;", "a.v2; b"),
        ("from eu", "c"),
        ("in acme.eu", "d"),
        ("from ACME.EU", "d"),
        ("from Acme.eu", "e"),
        (r#"from "acme/eu""#, "d"),
        (r#"from "ACME".eu"#, ""),
    ] {
        assert_eq!(world.rows(&format!("show tables {from}")).await, names, "{from}");
    }
    assert_eq!(world.columns("show tables from nowhere").await, ["name Utf8"]);
    for sql in ["show tables like 'a%'", "show tables limit 1", "show full tables", "show tables from a.b.c"] {
        assert!(world.error(sql).await.message.contains("SHOW TABLES FROM tenant.namespace"), "{sql}");
    }
}
