use std::sync::Arc;

use arrow::array::{
    BinaryArray, BooleanArray, Decimal128Array, DictionaryArray, Float64Array, Int8Array, Int64Array, ListArray,
    NullArray, RecordBatch, StringArray, StringViewArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Float64Type;
use esker_broker::query::QueryResult;
use esker_client::wire::media::{ARROW, CSV, JSON, NDJSON};
use esker_client::wire::{SqlResult, stream_failure};
use esker_types::{Error, ErrorCode};
use futures::StreamExt;
use futures::stream::{iter, pending};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::node::*;

async fn answering(batch: RecordBatch) -> Node {
    Node::with_engine(move |_| Ok(QueryResult { schema: batch.schema(), batches: iter([Ok(batch.clone())]).boxed() }))
        .await
}

fn query(node: &Node, accept: &str, sql: &str) -> RequestBuilder {
    node.request(Method::POST, "/v1/sql").header("accept", accept).json(&json!({"query": sql}))
}

async fn text(node: &Node, accept: &str) -> String {
    query(node, accept, "").send().await.unwrap().text().await.unwrap()
}

fn numbers(count: i64) -> RecordBatch {
    columns(vec![("n", Arc::new(Int64Array::from_iter_values(0..count)))])
}

fn awkward_values() -> RecordBatch {
    let words = Arc::new(StringArray::from(vec![Some("a,\"b\"\n"), None, Some("")]));
    let lists = [Some(vec![Some(f64::NAN), None]), None, Some(vec![])];
    columns(vec![
        ("int", Arc::new(Int64Array::from(vec![Some(i64::MAX), Some(-5), None]))),
        ("float", Arc::new(Float64Array::from(vec![f64::NAN, f64::NEG_INFINITY, 0.1]))),
        ("bytes", Arc::new(BinaryArray::from_vec(vec!["é".as_bytes(), &[0xff], b"base64:/w=="]))),
        ("word", Arc::new(DictionaryArray::new(Int8Array::from(vec![0, 1, 2]), words))),
        ("time", Arc::new(TimestampMicrosecondArray::from(vec![Some(1), None, None]).with_timezone("UTC"))),
        ("price", Arc::new(Decimal128Array::from(vec![1250, -1, 0]).with_precision_and_scale(9, 2).unwrap())),
        ("list", Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(lists))),
        ("flag", Arc::new(BooleanArray::from(vec![true, false, true]))),
        ("none", Arc::new(NullArray::new(3))),
    ])
}

#[tokio::test]
async fn json_loses_nothing() {
    let node = answering(awkward_values()).await;
    let body = text(&node, JSON).await;
    let result: SqlResult = serde_json::from_str(&body).unwrap();
    let types: Vec<_> = result.columns.iter().map(|column| &column.type_name).collect();
    assert_eq!(types, ["int64", "float64", "binary", "string", "timestamp", "decimal", "list", "boolean", "null"]);
    let rows = [
        r#"[9223372036854775807,"NaN","é","a,\"b\"\n","1970-01-01T00:00:00.000001Z",12.50,["NaN",null],true,null]"#,
        r#"[-5,"-Infinity",{"base64":"/w=="},null,null,-0.01,null,false,null]"#,
        r#"[null,0.1,"base64:/w==","",null,0.00,[],true,null]"#,
    ];
    assert_eq!(body.split_once("\"rows\":").unwrap().1, format!("[{}]}}", rows.join(",")));
}

#[tokio::test]
async fn csv_and_arrow_lose_nothing() {
    let node = answering(awkward_values()).await;
    let lines = [
        "int,float,bytes,word,time,price,list,flag,none\n",
        "9223372036854775807,NaN,é,\"a,\"\"b\"\"\n\",1970-01-01T00:00:00.000001Z,12.50,\"[\"\"NaN\"\",null]\",true,\n",
        "-5,-Infinity,base64:/w==,,,-0.01,,false,\n",
        ",0.1,base64:YmFzZTY0Oi93PT0=,\"\",,0.00,[],true,\n",
    ];
    assert_eq!(text(&node, CSV).await, lines.concat());
    let stream = query(&node, ARROW, "").send().await.unwrap().bytes().await.unwrap();
    assert_eq!(arrow_batches(&stream).unwrap(), [awkward_values()]);
}

#[tokio::test]
async fn csv_text_cannot_run_as_a_formula() {
    let cells = [Some("=1+1"), Some("+A1"), Some("-2+3"), Some("@x"), Some("\t=x"), Some(" =x"), Some("-5.5"), None];
    let node = answering(columns(vec![("=name", Arc::new(StringViewArray::from(cells.to_vec())))])).await;
    assert_eq!(text(&node, CSV).await, "'=name\n'=1+1\n'+A1\n'-2+3\n'@x\n\"'\t=x\"\n' =x\n-5.5\n\"\"\n");
    let node = answering(columns(vec![("_key", Arc::new(BinaryArray::from_vec(vec![b"=x"])))])).await;
    assert_eq!(text(&node, CSV).await, "_key\n'=x\n");
}

#[tokio::test]
async fn ndjson_keeps_columns_that_share_a_name() {
    let column = numbers(1).column(0).clone();
    let node = answering(columns(vec![("a", column.clone()), ("a", column.clone()), ("a_2", column)])).await;
    assert_eq!(text(&node, NDJSON).await, "{\"a\":0,\"a_3\":0,\"a_2\":0}\n");
}

#[tokio::test]
async fn empty_and_long_results_are_whole() {
    for count in [0, 3000] {
        let node = answering(numbers(count)).await;
        let rows: Value = (0..count).map(|n| json!([n])).collect();
        assert_eq!(
            ok(query(&node, JSON, "")).await,
            json!({"columns": [{"name": "n", "type": "int64"}], "rows": rows})
        );
        assert_eq!(text(&node, CSV).await.lines().count() as i64, count + 1);
    }
}

#[tokio::test]
async fn a_failed_query_gets_a_status_while_it_can_and_never_looks_complete() {
    let node = Node::with_engine(|sql| {
        let rows = sql.parse().map_err(|_| Error::invalid("no such syntax"))?;
        let batches = iter([Ok(numbers(rows)), Err(Error::damaged("a file is gone"))]).boxed();
        Ok(QueryResult { schema: numbers(0).schema(), batches })
    })
    .await;
    invalid(node.request(Method::POST, "/v1/sql").json(&json!({"sql": "1"})), "unknown field `sql`").await;
    for media_type in [JSON, CSV, NDJSON, ARROW] {
        invalid(query(&node, media_type, "nonsense"), "no such syntax").await;
        refused(query(&node, media_type, "0"), 500, "data_damaged").await;
        let body = broken_body(query(&node, media_type, "2").send().await.unwrap()).await;
        assert_eq!(stream_failure(&body).unwrap().code, ErrorCode::DataDamaged);
        assert!(serde_json::from_slice::<Value>(&body).is_err());
        assert!(media_type != ARROW || arrow_batches(&body).is_err());
    }
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_query() {
    for rows_before_it_hangs in [0, 1] {
        let (started, dropped) = (CancellationToken::new(), CancellationToken::new());
        let signals = (started.clone(), dropped.clone());
        let node = Node::with_engine(move |_| {
            signals.0.cancel();
            let guard = signals.1.clone().drop_guard();
            let batches = iter([Ok(numbers(rows_before_it_hangs))]).chain(pending()).inspect(move |_| {
                let _held = &guard;
            });
            Ok(QueryResult { schema: numbers(0).schema(), batches: batches.boxed() })
        })
        .await;
        let client =
            node.raw("POST /v1/sql HTTP/1.1\r\nHost: localhost\r\nContent-Length: 12\r\n\r\n{\"query\":\"\"}").await;
        soon(started.cancelled()).await;
        assert!(!dropped.is_cancelled());
        drop(client);
        soon(dropped.cancelled()).await;
    }
}
