use esker_client::wire::media;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::node::*;

fn put(node: &Node, body: Value) -> RequestBuilder {
    node.request(Method::PUT, &format!("{T}/schema")).json(&body)
}

#[tokio::test]
async fn versions_are_added_read_listed_and_deleted() {
    let node = Node::start().await;
    let (path, first) = (format!("{T}/schema"), json!({"type": "array", "items": "int"}));
    let added = ok(put(&node, json!({"type": "avro", "definition": first, "compatibility": "full"}))).await;
    assert_eq!((&added["version"], &added["definition"]), (&json!(1), &first));
    assert_eq!(ok(put(&node, json!({"type": "avro", "definition": first.to_string()}))).await, added);
    let wider = json!({"type": "avro", "definition": {"type": "array", "items": "long"}});
    assert!(refused(put(&node, wider), 409, "schema_incompatible").await.contains("version 1"));
    ok(put(&node, json!({"type": "string", "compatibility": "none"}))).await;

    assert_eq!(ok(node.get(&path)).await["type"], "string");
    assert_eq!(ok(node.get(&format!("{path}?version=1"))).await["definition"], first);
    assert_eq!(ok(node.get(&format!("{path}/versions"))).await["versions"][1]["version"], 2);
    refused(node.get(&format!("{path}?version=3")), 404, "not_found").await;
    assert_eq!(node.request(Method::DELETE, &path).send().await.unwrap().status(), 204);
    refused(node.get(&path), 404, "not_found").await;
}

#[tokio::test]
async fn a_bad_schema_is_refused_and_creates_no_topic() {
    let node = Node::start().await;
    for (body, cause) in [
        (json!({"type": "xml", "definition": ""}), "protobuf"),
        (json!({"type": "json"}), "needs a definition"),
        (json!({"type": "json", "definition": {"$ref": "other.json"}}), "not in this definition"),
        (json!({"type": "json", "definition": {}, "message": "M"}), "protobuf"),
        (json!({"type": "protobuf", "definition": {}}), ".proto"),
        (json!({"type": "string", "compatibility": "both"}), "full_transitive"),
        (json!({"type": "string", "validate": true}), "unknown field"),
    ] {
        invalid(put(&node, body), cause).await;
    }
    node.assert_nothing_stored().await;
}

#[tokio::test]
async fn a_violation_names_its_record_and_path_once_the_topic_validates() {
    let node = Node::start().await;
    let append = || node.append(media::NDJSON, "", "{\"n\":1}\n{\"n\":\"two\"}\n");
    ok(put(&node, json!({"type": "json", "definition": {"properties": {"n": {"type": "number"}}}}))).await;
    ok(append()).await;
    ok(node.request(Method::PATCH, T).json(&json!({"validate": true}))).await;
    let response = append().send().await.unwrap();
    assert_eq!(response.status(), 422);
    let error = response.json::<Value>().await.unwrap()["error"].take();
    assert_eq!(error["code"], "schema_violation");
    assert_eq!(error["message"], "record 2 does not fit schema version 1: at /n: expected number, found string");
    assert_eq!(error["details"], json!({"record": 2, "path": "/n", "version": 1}));
    ok(node.request(Method::PATCH, T).json(&json!({"validate": null}))).await;
    assert_eq!(ok(append()).await["first_offset"], 2);
}
