//! An error in the shape that Iceberg's clients parse.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use esker_types::{Error, ErrorCode};
use serde_json::json;

use crate::failure::Failure;

pub(super) type Answer<T> = Result<T, Refusal>;

pub(super) struct Refusal {
    status: StatusCode,
    /// The name of the exception that a Java client throws.
    kind: &'static str,
    message: String,
}

impl Refusal {
    pub fn no_namespace(message: String) -> Self {
        Self { status: StatusCode::NOT_FOUND, kind: "NoSuchNamespaceException", message }
    }

    pub fn no_table(message: String) -> Self {
        Self { status: StatusCode::NOT_FOUND, kind: "NoSuchTableException", message }
    }

    pub fn no_route(message: String) -> Self {
        Self { status: StatusCode::NOT_FOUND, kind: "NotFoundException", message }
    }

    pub fn read_only() -> Self {
        let message = "this catalog is read-only: a table is a topic, and changes through /v1/topics".to_owned();
        Self { status: StatusCode::FORBIDDEN, kind: "ForbiddenException", message }
    }
}

impl From<Error> for Refusal {
    fn from(Error { code, message, .. }: Error) -> Self {
        let (status, kind) = match code {
            ErrorCode::NotFound => return Self::no_table(message),
            ErrorCode::InvalidRequest => (StatusCode::BAD_REQUEST, "BadRequestException"),
            ErrorCode::Unauthenticated => (StatusCode::UNAUTHORIZED, "NotAuthorizedException"),
            ErrorCode::Forbidden => (StatusCode::FORBIDDEN, "ForbiddenException"),
            code if code.retryable() => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailableException"),
            code => {
                tracing::error!(code = code.name(), error = message, "a request to the Iceberg catalog failed");
                (StatusCode::INTERNAL_SERVER_ERROR, "ServiceFailureException")
            }
        };
        Self { status, kind, message }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        failure.into_error().into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let error = json!({"message": self.message, "type": self.kind, "code": self.status.as_u16()});
        (self.status, Json(json!({"error": error}))).into_response()
    }
}
