use esker_client::wire::{ErrorBody, TopicDescription};
use esker_types::{Error, ErrorCode};
use reqwest::Method;
use serde_json::{Value, json};

use crate::node::*;

#[tokio::test]
async fn put_replaces_settings_and_patch_merges_them() {
    let node = Node::start().await;
    let send = |method, body: Value| node.request(method, T).json(&body);
    refused(send(Method::PATCH, json!({})), 404, "not_found").await;
    invalid(send(Method::PUT, json!({"shards": 4})), "unknown field `shards`").await;
    node.assert_nothing_stored().await;

    assert_eq!(ok(send(Method::PUT, json!({"columns": "none"}))).await["config"], json!({"columns": "none"}));
    assert_eq!(ok(send(Method::PATCH, json!({}))).await["config"], json!({"columns": "none"}));
    assert_eq!(ok(node.request(Method::PUT, T)).await["config"], json!({}));

    assert_eq!(node.request(Method::DELETE, T).send().await.unwrap().status(), 204);
    refused(node.request(Method::DELETE, T), 404, "not_found").await;
}

#[tokio::test]
async fn a_namespace_is_listed_in_pages() {
    let node = Node::start().await;
    for name in ["shop/eu/c", "shop/eu/a", "shop/us/x", "shop/eu/B"] {
        ok(node.request(Method::PUT, &format!("/v1/topics/{name}"))).await;
    }
    assert_eq!(ok(node.get("/v1/topics/shop/eu?limit=2")).await, json!({"topics": ["B", "a"], "next": "a"}));
    assert_eq!(ok(node.get("/v1/topics/shop/eu?limit=2&after=a")).await, json!({"topics": ["c"], "next": null}));
}

#[tokio::test]
async fn after_an_offload_the_files_hold_every_record() {
    let node = Node::start().await;
    node.fill(0..9).await;
    let topic = ok(node.request(Method::POST, &format!("{T}/offload"))).await;
    assert_eq!([&topic["start_offset"], &topic["end_offset"], &topic["offloaded_offset"]], [0, 9, 9]);
    let listed = ok(node.get(&format!("{T}/files"))).await;
    assert_eq!([&listed["end_offset"], &listed["files"][0]["records"]], [9, 9]);
    assert!(listed["files"][0]["url"].as_str().unwrap().starts_with(topic["location"].as_str().unwrap()));
}

#[tokio::test]
async fn answers_from_a_newer_server_still_parse() {
    let node = Node::start().await;
    let mut topic = ok(node.request(Method::PUT, T)).await;
    (topic["novelty"], topic["config"]["novelty"]) = (json!(1), json!(1));
    assert_eq!(serde_json::from_value::<TopicDescription>(topic).unwrap().name, "public/default/t");

    let body = json!({"error": {"code": "novelty", "message": "m", "retryable": true}});
    assert_eq!(Error::from(serde_json::from_value::<ErrorBody>(body).unwrap()).code, ErrorCode::OutcomeUnknown);
}

#[tokio::test]
async fn requests_are_counted_by_route_and_status() {
    let node = Node::start().await;
    for path in ["/", "/healthz", "/readyz"] {
        assert_eq!(node.get(path).send().await.unwrap().status(), 200);
    }
    for path in ["/v1/topics/a/b/c", "/v1/topics/a/b/d", "/elsewhere"] {
        refused(node.get(path), 404, "not_found").await;
    }
    let counted =
        |route, count| format!("esker_http_requests_total{{route=\"{route}\",method=\"GET\",status=\"404\"}} {count}");
    node.metrics_show(&counted("/v1/topics/{tenant}/{namespace}/{topic}", 2)).await;
    node.metrics_show(&counted("unknown", 1)).await;
}

fn references<'a>(value: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(value["$ref"].as_str());
    let members = value.as_object().into_iter().flat_map(|object| object.values());
    members.chain(value.as_array().into_iter().flatten()).for_each(|child| references(child, found));
}

#[tokio::test]
async fn the_openapi_file_is_whole_and_true() {
    let node = Node::start().await;
    let document = ok(node.get("/openapi.json")).await;
    let mut found = Vec::new();
    references(&document, &mut found);
    assert!(found.contains(&"#/components/schemas/NewRecord"));
    for reference in found {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} leads nowhere");
    }

    let paths = document["paths"].as_object().unwrap();
    assert_eq!(paths.len(), 72);
    for (path, operations) in paths {
        for (method, operation) in operations.as_object().unwrap() {
            assert!(operation["responses"]["400"]["content"]["application/json"].is_object());
            // A route's own refusal lists the parameters that it takes.
            let request =
                node.request(method.to_uppercase().parse().unwrap(), &(path.replace(['{', '}'], "") + "?x=1"));
            let message = refused(request, 400, "invalid_request").await;
            let taken: Vec<_> = message.split('`').skip(3).step_by(2).collect();
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let described: Vec<_> = parameters.filter(|p| p["in"] == "query").map(|p| &p["name"]).collect();
            assert_eq!(described, taken, "{method} {path}");
        }
    }
}
