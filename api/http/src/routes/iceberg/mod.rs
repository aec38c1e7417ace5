//! The read-only Iceberg REST catalog. Iceberg's own OpenAPI file describes it, so Esker's leaves it out.
//!
//! A tenant is a namespace of one level, which holds namespaces of two, which hold the tables.

mod refusal;

use std::num::NonZeroUsize;
use std::sync::Arc;

use axum::extract::OriginalUri;
use axum::http::{Method, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use esker_types::{Error, Namespace, TopicName, limits};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use self::refusal::{Answer, Refusal};
use super::Shared;
use crate::failure::{Failure, quoted};
use crate::request::{Names, NoParams, Params};
use crate::server::Server;

/// Between the levels of a namespace, in a path or a parameter.
const SEPARATOR: char = '\u{1f}';

const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

/// Taken as a result, so that a handler can refuse it in Iceberg's shape.
type Checked<T> = Result<T, Failure>;

pub(super) fn router() -> Router<Arc<Server>> {
    Router::new()
        .route("/v1/config", get(config))
        .route("/v1/namespaces", get(list_namespaces))
        .route("/v1/namespaces/{namespace}", get(load_namespace).head(namespace_exists))
        .route("/v1/namespaces/{namespace}/tables", get(list_tables))
        .route("/v1/namespaces/{namespace}/tables/{table}", get(load_table).head(table_exists))
        .fallback(anything_else)
        .method_not_allowed_fallback(anything_else)
}

async fn anything_else(method: Method, OriginalUri(uri): OriginalUri) -> Refusal {
    if !method.is_safe() {
        return Refusal::read_only();
    }
    let path = quoted(uri.path());
    Refusal::no_route(format!("the Iceberg catalog has no route {path}: /iceberg/v1/config lists its endpoints"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigParams {
    /// There is one, whatever a client calls it.
    #[serde(rename = "warehouse")]
    _warehouse: Option<IgnoredAny>,
}

async fn config(params: Checked<Params<ConfigParams>>) -> Answer<Json<Value>> {
    params?;
    Ok(Json(json!({"defaults": {}, "overrides": {}, "endpoints": ENDPOINTS})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamespacesParams {
    #[serde(default)]
    parent: String,
    /// The protocol lets a server answer with one page.
    #[serde(rename = "pageToken")]
    _page_token: Option<IgnoredAny>,
    #[serde(rename = "pageSize")]
    _page_size: Option<NonZeroUsize>,
}

async fn list_namespaces(Shared(server): Shared, params: Checked<Params<NamespacesParams>>) -> Answer<Json<Value>> {
    let parent = params?.0.parent;
    let parent = if parent.is_empty() { Vec::new() } else { levels(&parent) };
    let below = namespaces_in(&server, &parent).await?;
    let mut children: Vec<_> = below.iter().filter_map(|levels| levels.get(..=parent.len())).collect();
    children.dedup();
    Ok(Json(json!({"namespaces": children})))
}

async fn load_namespace(
    Shared(server): Shared,
    path: Checked<Names<String>>,
    params: Checked<NoParams>,
) -> Answer<Json<Value>> {
    let (namespace, _) = (levels(&path?.0), params?);
    namespaces_in(&server, &namespace).await?;
    Ok(Json(json!({"namespace": namespace, "properties": {}})))
}

async fn namespace_exists(
    server: Shared,
    path: Checked<Names<String>>,
    params: Checked<NoParams>,
) -> Answer<StatusCode> {
    load_namespace(server, path, params).await.map(|_| StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TablesParams {
    page_token: Option<String>,
    page_size: Option<NonZeroUsize>,
}

async fn list_tables(
    Shared(server): Shared,
    path: Checked<Names<String>>,
    params: Checked<Params<TablesParams>>,
) -> Answer<Json<Value>> {
    let (levels, TablesParams { page_token, page_size }) = (levels(&path?.0), params?.0);
    namespaces_in(&server, &levels).await?;
    let (mut tables, mut next) = (Vec::new(), None);
    if let [tenant, name] = &levels[..] {
        let namespace = Namespace::new(tenant, name)?;
        // A client that names neither does not know of pages, and gets everything.
        let paged = page_token.is_some() || page_size.is_some();
        let after = page_token.filter(|token| !token.is_empty()).map(|token| namespace.topic(&token));
        next = after.transpose().map_err(|error| error.at("pageToken"))?;
        loop {
            let limit = page_size.map_or(limits::LIST_PAGE, NonZeroUsize::get);
            let (page, after) = server.broker.list_tables(&namespace, next.as_ref(), limit).await?;
            tables.extend(page.iter().map(|topic| json!({"namespace": levels, "name": topic.local_name()})));
            next = after;
            if paged || next.is_none() {
                break;
            }
        }
    }
    Ok(Json(json!({"identifiers": tables, "next-page-token": next.as_ref().map(TopicName::local_name)})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LoadParams {
    #[serde(rename = "snapshots")]
    _snapshots: Option<Snapshots>,
}

/// Both mean the current one, since a table lists no other.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Snapshots {
    All,
    Refs,
}

async fn load_table(
    Shared(server): Shared,
    path: Checked<Names<(String, String)>>,
    params: Checked<Params<LoadParams>>,
) -> Answer<Json<Value>> {
    let (topic, _) = (topic_at(path?.0)?, params?);
    let table = server.unless_stopping(server.broker.load_table(&topic)).await?;
    let metadata: Value = serde_json::from_str(&table.metadata).map_err(|error| Error::internal(error.to_string()))?;
    Ok(Json(json!({"metadata-location": table.metadata_location, "metadata": metadata, "config": {}})))
}

async fn table_exists(
    Shared(server): Shared,
    path: Checked<Names<(String, String)>>,
    params: Checked<NoParams>,
) -> Answer<StatusCode> {
    let (topic, _) = (topic_at(path?.0)?, params?);
    Ok(if server.broker.is_table(&topic).await? { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
}

fn levels(namespace: &str) -> Vec<String> {
    namespace.split(SEPARATOR).map(str::to_owned).collect()
}

/// The namespaces of two levels that begin with `prefix`, of which there must be one.
async fn namespaces_in(server: &Server, prefix: &[String]) -> Answer<Vec<[String; 2]>> {
    let all = server.broker.namespaces().await?;
    let all = all.iter().map(|namespace| [namespace.tenant(), namespace.name()].map(str::to_owned));
    let found: Vec<_> = all.filter(|levels| levels.starts_with(prefix)).collect();
    if found.is_empty() {
        return Err(Refusal::no_namespace(format!("no topic is in the namespace {}", quoted(&prefix.join(".")))));
    }
    Ok(found)
}

/// A name that no topic can have is a missing table: engines try such names while they resolve their own.
fn topic_at((namespace, table): (String, String)) -> Answer<TopicName> {
    match &levels(&namespace)[..] {
        [tenant, namespace] => {
            TopicName::new(tenant, namespace, &table).map_err(|error| Refusal::no_table(error.message))
        }
        other => {
            let name = quoted(&format!("{}.{table}", other.join(".")));
            Err(Refusal::no_table(format!("there is no table {name}: a table is TENANT.NAMESPACE.TOPIC")))
        }
    }
}
