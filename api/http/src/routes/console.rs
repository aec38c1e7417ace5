//! The console's files, which are compiled in as they were written. They hold no data, so they need no token.

use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::response::IntoResponse;
use esker_types::Error;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::failure::{Answer, quoted};
use crate::request::{Names, NoParams};

/// Nothing is loaded from elsewhere, no string can become markup or code, and no other page can frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "browse.js",
    "charts.js",
    "cluster.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "job.js",
    "jobs.js",
    "main.js",
    "produce.js",
    "ranges.js",
    "records.js",
    "result-chart.js",
    "result.js",
    "schemas.js",
    "sign-in.js",
    "sql.js",
    "style.css",
    "subscription.js",
    "subscriptions.js",
    "tail.js",
    "topic.js",
    "topics.js",
    "widgets.js"
];

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct FilePath {
    #[param(example = "main.js")]
    file: String,
}

fn served(media_type: &'static str, text: &'static str) -> impl IntoResponse {
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (REFERRER_POLICY, "no-referrer"),
        // So that an upgrade shows at once.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text)
}

/// The console
#[utoipa::path(get, path = "/", tag = "service",
    responses((status = 200, description = "A web page", body = str, content_type = "text/html")))]
pub(super) async fn page(_: NoParams) -> impl IntoResponse {
    served("text/html; charset=utf-8", include_str!("../../console/index.html"))
}

/// A part of the console; their names are not for programs to rely on
#[utoipa::path(get, path = "/console/{file}", tag = "service", params(FilePath), responses(
    (status = 200, description = "The file", content((str = "text/javascript"), (str = "text/css"), (str = "image/svg+xml"))),
    (status = 404, description = "No such file"),
))]
pub(super) async fn file(Names(FilePath { file }): Names<FilePath>, _: NoParams) -> Answer<impl IntoResponse> {
    let missing = || Error::not_found(format!("the console has no file {}", quoted(&file)));
    let (name, text) = FILES.iter().find(|(name, _)| *name == file).ok_or_else(missing)?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(served(media_type, text))
}
