//! The first row of each partition of a window.

use esker_sql::SqlConfig;

use crate::world::Tier::{Hot, Typed};
use crate::world::{World, config, values};

#[tokio::test]
async fn grouping_finds_the_rows_that_sorting_does() {
    let world = World::new().await;
    let record = |n: u64| {
        let or_null = |every: u64, text: String| if n.is_multiple_of(every) { "null".to_owned() } else { text };
        let (k, x) = (or_null(11, format!(r#""k{}""#, n * 7 % 13)), or_null(5, format!("{}.5", n * 31 % 17)));
        format!(r#"{{"k":{k},"x":{x},"n":{n},"text":"{}","none":null}}"#, "é".repeat(n as usize % 40))
    };
    world.topic("t", &[(Typed, values((0..300).map(record))), (Hot, values((300..400).map(record)))]).await;
    for (window, test, grouped) in [
        ("partition by k order by _offset desc", "place = 1", true),
        ("partition by k order by x desc, n", "place <= 1 and n > 20", true),
        ("partition by n % 3, k order by x nulls first, text desc, -n", "2 > place", true),
        ("partition by k order by n desc", "place = 1 and k = 'k3'", true),
        ("partition by _key order by n desc", "1 = place", true),
        ("partition by k order by n", "place = 2", false),
        ("partition by k order by n", "place = 1 or n = 399", false),
        ("partition by x order by n", "place = 1", false),
        ("order by n", "place = 1", false),
    ] {
        let query = |extra| {
            format!(
                "select * from (select *, row_number() over ({window}){extra} as place from t) where {test} order by n"
            )
        };
        assert_eq!(world.rows(&query("")).await, world.rows(&query(" + n * 0")).await, "{window}: {test}");
        let plan = world.rows(&format!("explain {}", query(""))).await;
        assert_eq!(plan.contains("first_row("), grouped, "{plan}");
    }
}

#[tokio::test]
async fn another_function_of_the_window_still_sees_every_row() {
    let sql = "select value, lead(value) over w from range(6) window w as (partition by value % 2 order by value)
        qualify row_number() over w = 1 order by 1";
    assert_eq!(World::new().await.rows(sql).await, "0,2; 1,3");
}

#[tokio::test]
async fn first_rows_that_outgrow_memory_spill() {
    let directory = tempfile::tempdir().unwrap();
    let world = World::with(SqlConfig { spill_directory: Some(directory.path().to_owned()), ..config(8, 1) }).await;
    let sql = "select count(*), sum(trim(t)::int) from (
        select t from (select value, lpad('', 100) || value as t from range(120000))
        qualify row_number() over (partition by value % 60000 order by value desc) = 1)";
    assert_eq!(world.rows(sql).await, format!("60000,{}", (60_000..120_000).sum::<u64>()));
    assert!(world.rows(&format!("explain {sql}")).await.contains("first_row("));
}
