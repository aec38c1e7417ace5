//! Subscriptions over HTTP and WebSocket, and short ways to use them.

mod bad_input;
mod consuming;
mod managing;
mod receiving;
mod settling;

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::node::*;

/// The subscription that most tests use, on the topic [`T`].
const S: &str = "/v1/topics/public/default/t/subscriptions/s";

/// A namespace's subscription.
const N: &str = "/v1/subscriptions/public/default/n";

impl Node {
    fn send(&self, method: Method, path: &str, body: &Value) -> RequestBuilder {
        self.request(method, path).header("content-type", "application/json").body(body.to_string())
    }

    fn post(&self, verb: &str, body: Value) -> RequestBuilder {
        self.send(Method::POST, &format!("{S}/{verb}"), &body)
    }

    /// With the records `0..count` and the subscription [`S`], in which nothing times out unless `settings` say so.
    async fn with_queue(count: u64, settings: Value) -> Self {
        let node = Self::start().await;
        ok(node.send(Method::PUT, S, &json!({"ack_timeout": "1h", "consumer_timeout": "1h"}))).await;
        ok(node.send(Method::PATCH, S, &settings)).await;
        if count > 0 {
            node.fill(0..count).await;
        }
        node
    }

    /// Waits for at least one record.
    async fn receive(&self, consumer: &str, max: u64) -> Value {
        ok(self.post("receive", json!({"consumer": consumer, "max": max, "wait": "50s"}))).await["records"].take()
    }

    /// The description of [`S`], less what changes with time alone.
    async fn state(&self) -> Value {
        let mut described = ok(self.get(S)).await;
        described["oldest_age_seconds"].take();
        described["topics"][0]["oldest_age_seconds"].take();
        described
    }

    async fn figures<const COUNT: usize>(&self, names: [&str; COUNT]) -> [u64; COUNT] {
        let described = ok(self.get(S)).await;
        names.map(|name| described[name].as_u64().unwrap())
    }

    async fn until_consumers_are(&self, count: usize) {
        soon(async {
            while self.state().await["consumers"].as_array().unwrap().len() != count {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
        .await;
    }
}

/// One field of each record.
fn each(records: &Value, field: &str) -> Value {
    records.as_array().unwrap().iter().map(|record| record[field].clone()).collect()
}

fn acking(records: &Value) -> Value {
    json!({"ack_ids": each(records, "ack_id")})
}

async fn no_content(request: RequestBuilder) {
    assert_eq!(request.send().await.unwrap().status(), 204);
}
