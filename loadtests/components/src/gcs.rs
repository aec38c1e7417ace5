//! A stand-in for Google Cloud Storage: MinIO, open to anyone, behind a proxy that translates headers.
//!
//! GCS's XML API is S3's but for its headers. An object's generation is here its ETag, which clients treat as opaque.

use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, ETAG, HeaderName, HeaderValue, IF_MATCH, IF_NONE_MATCH};
use serde_json::json;

use crate::proxy::Dialect;
use crate::s3::BUCKET;
use crate::{Proxy, S3Server};

const AMAZON_METADATA: &str = "x-amz-meta-";
const GOOGLE_METADATA: &str = "x-goog-meta-";

pub struct GcsStandIn {
    proxy: Proxy,
    store: S3Server,
}

impl GcsStandIn {
    pub async fn start() -> Self {
        let store = S3Server::start().await;
        store.allow_anyone(&["s3:*"]).await;
        Self { proxy: Proxy::translating(store.address(), Dialect { request, response }).await, store }
    }

    /// `gs://BUCKET/prefix`.
    pub fn bucket_url(&self, prefix: &str) -> String {
        format!("gs://{BUCKET}/{prefix}")
    }

    /// The variables with which a client reaches this server and no other, and asks nobody for a token.
    pub fn env(&self) -> Vec<(String, String)> {
        self.env_through(self.proxy.address())
    }

    /// The same, for a client that goes to `address` instead.
    pub fn env_through(&self, address: &str) -> Vec<(String, String)> {
        let key = json!({
            "gcs_base_url": format!("http://{address}"),
            "disable_oauth": true,
            "client_email": "",
            "private_key": "",
            "private_key_id": "",
        });
        let key = key.to_string();
        let variables = [
            ("GOOGLE_SERVICE_ACCOUNT_KEY", key.as_str()),
            ("GOOGLE_SKIP_SIGNATURE", "true"),
            ("NO_PROXY", "127.0.0.1"),
        ];
        variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    /// The translating proxy, which also takes faults.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// The server behind the proxy.
    pub fn store(&self) -> &S3Server {
        &self.store
    }

    pub fn kill(&self) {
        self.store.kill();
    }

    pub async fn restart(&self) {
        self.store.restart().await;
    }

    pub fn pause(&self) {
        self.store.pause();
    }

    pub fn resume(&self) {
        self.store.resume();
    }
}

fn request(headers: &mut HeaderMap) {
    headers.remove(AUTHORIZATION);
    rename(headers, GOOGLE_METADATA, AMAZON_METADATA);
    match headers.remove("x-goog-if-generation-match") {
        Some(generation) if generation == "0" => headers.insert(IF_NONE_MATCH, HeaderValue::from_static("*")),
        Some(generation) => headers.insert(IF_MATCH, generation),
        None => None,
    };
}

fn response(headers: &mut HeaderMap) {
    rename(headers, AMAZON_METADATA, GOOGLE_METADATA);
    if let Some(tag) = headers.get(ETAG).cloned() {
        headers.insert("x-goog-generation", tag);
    }
}

fn rename(headers: &mut HeaderMap, old_prefix: &str, new_prefix: &str) {
    for (name, value) in &headers.clone() {
        if let Some(rest) = name.as_str().strip_prefix(old_prefix) {
            headers.remove(name);
            headers.insert(HeaderName::try_from(format!("{new_prefix}{rest}")).expect("a header name"), value.clone());
        }
    }
}
