//! Serves the OpenAPI file, with what all routes have in common filled in.

use axum::Extension;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use bytes::Bytes;
use esker_client::wire::{ErrorBody, media};
use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::encode::records::Encoding;
use crate::request::NoParams;
use crate::websocket::FrameFormat;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Esker",
        description = "Append records to topics, read them from either tier, consume them as queues, and query them."
    ),
    components(schemas(ErrorBody, Encoding, FrameFormat))
)]
struct Outline;

pub(super) fn outline() -> utoipa::openapi::OpenApi {
    Outline::openapi()
}

#[derive(Clone)]
pub(super) struct Document(Bytes);

impl Document {
    pub fn of(description: &utoipa::openapi::OpenApi) -> serde_json::Result<Self> {
        let mut document = serde_json::to_value(description)?;
        for operation in members(&mut document["paths"]).flat_map(members) {
            if let Some(Value::Object(responses)) = operation.get_mut("responses") {
                responses.entry("400").or_insert(json!({"description": "A name, parameter or body is not valid"}));
                responses.insert("default".into(), json!({"description": "Any other error"}));
                for (_, error) in responses.iter_mut().filter(|(status, _)| !status.starts_with(['1', '2'])) {
                    error["content"] = json!({media::JSON: {"schema": {"$ref": "#/components/schemas/ErrorBody"}}});
                }
            }
        }
        serde_json::to_vec_pretty(&document).map(|json| Self(json.into()))
    }
}

fn members(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(|members| members.values_mut())
}

/// This description of the API
#[utoipa::path(get, path = "/openapi.json", tag = "service",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub(super) async fn openapi(Extension(Document(json)): Extension<Document>, _: NoParams) -> impl IntoResponse {
    ([(CONTENT_TYPE, media::JSON)], json)
}
