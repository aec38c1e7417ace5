use reqwest::Method;

use crate::node::{Node, T, ok, refused};

const ALLOWED: &str = "https://app.example.com";

#[tokio::test]
async fn another_sites_page_reaches_no_route() {
    let node = Node::start().await;
    let mut routes = vec![(Method::GET, "/iceberg/v1/config".to_owned())];
    for (path, operations) in ok(node.get("/openapi.json")).await["paths"].as_object().unwrap() {
        let methods = operations.as_object().unwrap().keys().map(|name| name.to_uppercase().parse().unwrap());
        routes.extend(methods.map(|method| (method, path.replace(['{', '}'], ""))));
    }
    assert!(routes.len() > 50);
    for (method, path) in routes {
        for (name, value) in [
            ("origin", "https://example.com"),
            ("origin", "null"),
            ("origin", "http://app.example.com"),
            ("origin", "https://app.example.com.example.org"),
            ("origin", "http://127.0.0.1:1"),
            ("sec-fetch-site", "cross-site"),
            ("host", "rebound.example.com:8080"),
            ("host", "localhost.example.com"),
        ] {
            refused(node.request(method.clone(), &path).header(name, value), 403, "forbidden").await;
        }
    }
    assert_eq!(ok(node.get("/v1/tenants")).await["tenants"], serde_json::json!(["public"]));
}

#[tokio::test]
async fn the_servers_own_names_and_a_followed_link_are_let_in() {
    let node = Node::start().await;
    for host in ["localhost:8080", "LOCALHOST.", "esker.localhost", "[::1]:80", "app.example.com"] {
        ok(node.get("/v1/tenants").header("host", host).header("origin", format!("http://{host}"))).await;
    }
    ok(node.get("/v1/tenants").header("sec-fetch-site", "cross-site").header("sec-fetch-dest", "document")).await;
}

#[tokio::test]
async fn an_allowed_page_may_ask_first_and_may_read_even_an_error() {
    let node = Node::start().await;
    let asking = node.request(Method::OPTIONS, &format!("{T}/records")).header("origin", ALLOWED);
    let asking = asking.header("access-control-request-method", "POST");
    let answer = asking.header("access-control-request-headers", "idempotency-key").send().await.unwrap();
    assert_eq!(answer.status(), 204);
    assert_eq!(answer.headers()["access-control-allow-headers"], "idempotency-key");
    let missing = node.get(T).header("origin", ALLOWED).send().await.unwrap();
    assert_eq!(missing.status(), 404);
    for answer in [answer, missing] {
        assert_eq!(answer.headers()["access-control-allow-origin"], ALLOWED);
    }
}

#[test]
fn an_origin_is_a_scheme_and_a_host() {
    for text in ["*", "null", "example.com", "https://*.example.com", "https://example.com/app", "https://u@a.b"] {
        assert!(text.parse::<esker_http::Origin>().is_err(), "{text}");
    }
}
