//! The HTTP client under S3 and GCS. It corrects what `object_store` makes of a failed request.
//!
//! - Only a missing object is "not found": a missing bucket is a [`Refusal`].
//! - A 409 does not show that an object exists, as the rival write may yet fail, so the write is sent again.
//! - Of an error's body only the code and message are kept. The rest can repeat the request's session token.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
    SpawnedReqwestConnector,
};

/// For the answer to a small request to begin. A large one has the client's timeout for whole requests.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const SMALL_REQUEST_BYTES: usize = 64 << 10;
const ERROR_BODY_BYTES: usize = 16 << 10;
const ERROR_FIELD_CHARS: usize = 400;

/// An answer that sending the request again will not change.
#[derive(Debug)]
pub(super) struct Refusal {
    pub status: u16,
    /// Such as `AccessDenied`; empty if the store gave none.
    pub code: String,
    message: String,
}

impl Refusal {
    pub fn behind<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        causes(error).find_map(|cause| cause.downcast_ref())
    }

    async fn read(status: u16, body: HttpResponseBody) -> Result<Self, HttpError> {
        let (mut chunks, mut bytes) = (body.bytes_stream(), Vec::new());
        while bytes.len() < ERROR_BODY_BYTES
            && let Some(chunk) = chunks.next().await
        {
            bytes.extend_from_slice(&chunk?);
        }
        // The stores answer in XML, and Google's token service in JSON.
        let (xml, json) = (String::from_utf8_lossy(&bytes), serde_json::from_slice::<serde_json::Value>(&bytes));
        let field = |element: &str, name: &str| -> String {
            let inside = xml.split_once(&format!("<{element}>")).and_then(|(_, rest)| rest.split('<').next());
            let text = inside.or_else(|| json.as_ref().ok()?[name].as_str()).unwrap_or_default();
            text.chars().filter(|c| !c.is_control()).take(ERROR_FIELD_CHARS).collect()
        };
        Ok(Self { status, code: field("Code", "error"), message: field("Message", "error_description") })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HTTP {}", self.status)?;
        [&self.code, &self.message].iter().filter(|text| !text.is_empty()).try_for_each(|text| write!(f, ": {text}"))
    }
}

impl Error for Refusal {}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn failure(kind: HttpErrorKind, why: impl fmt::Display) -> HttpError {
    HttpError::new_boxed(kind, why.to_string().into())
}

/// Connections live on the runtime that made this, so a busy or stopped SQL runtime cannot stall them.
#[derive(Debug)]
pub(super) struct Connector(SpawnedReqwestConnector);

impl Connector {
    pub fn on_this_runtime() -> Self {
        Self(SpawnedReqwestConnector::new(tokio::runtime::Handle::current()))
    }
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Transport(self.0.connect(options)?)))
    }
}

#[derive(Debug)]
struct Transport(HttpClient);

impl Transport {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let answer = if request.body().content_length() <= SMALL_REQUEST_BYTES {
            let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.0.execute(request)).await;
            answer.map_err(|_| failure(HttpErrorKind::Timeout, format!("no answer within {ANSWER_TIMEOUT:?}")))?
        } else {
            self.0.execute(request).await
        };
        // The outermost error says only that a request failed.
        answer.map_err(|error| failure(error.kind(), causes(&error).last().unwrap_or(&error)))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (method, ranged) = (request.method().clone(), request.headers().contains_key("range"));
        let response = self.send(request).await?;
        let status = response.status().as_u16();
        if ranged && status == 200 {
            let refusal = Refusal { status, code: String::new(), message: "the range was ignored".into() };
            return Err(HttpError::new(HttpErrorKind::Unknown, refusal));
        }
        if matches!(status, 200..300 | 304) {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let refusal = Refusal::read(status, body).await?;
        // An answer to HEAD has no body to tell what is missing.
        let object_is_absent = match refusal.code.as_str() {
            "" => method == "HEAD",
            code => matches!(code, "NoSuchKey" | "NoSuchUpload"),
        };
        // `object_store` always retries the kind `Request`, and never `Unknown`.
        match status {
            409 => Err(failure(HttpErrorKind::Request, refusal)),
            400 if refusal.code == "RequestTimeout" => Err(failure(HttpErrorKind::Request, refusal)),
            404 if object_is_absent => Ok(HttpResponse::from_parts(head, refusal.code.into())),
            408 | 412 | 416 | 429 | 499 | 500 | 502.. => {
                Ok(HttpResponse::from_parts(head, format!("{} {}", refusal.code, refusal.message).into()))
            }
            _ => Err(HttpError::new(HttpErrorKind::Unknown, refusal)),
        }
    }
}
