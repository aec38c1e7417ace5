use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use esker_client::wire::{
    FunctionList, FunctionSettings, JobDescription, PositionField, StateEntry, StatePage, TrialAnswer, TrialOutput,
};
use esker_jobs::{Deployment, Sample, Trial};
use esker_types::job::JobKind::Function;
use esker_types::job::JobName;
use esker_types::{Error, Position, Result, limits, quoted};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{Described, JobPath, figures};
use crate::decode::records::{NewRecord, Records};
use crate::decode::{by_size, json};
use crate::failure::Answer;
use crate::request::{Names, NoParams, Params, Share, body};
use crate::routes::Shared;
use crate::routes::topics::NamespacePath;
use crate::server::Server;

/// A module in base64, with its settings or a sample.
const BODY_BYTES: usize = 2 * limits::WASM_MODULE_BYTES;

/// Without `records`, it gets some of its input's.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct TrialRequest {
    /// Left out, the function that is deployed under this name.
    function: Option<FunctionSettings>,
    #[schema(value_type = Option<Vec<NewRecord>>)]
    records: Option<Records>,
    /// `earliest` by default.
    #[schema(value_type = Option<String>)]
    from: Option<PositionField>,
    /// 10 by default.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct StateParams {
    /// Only the keys that begin so.
    prefix: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    #[param(value_type = Option<u32>, minimum = 1)]
    limit: Option<std::num::NonZeroUsize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct KeyPath {
    key: String,
}

/// The caller's right is checked first, since the body may be large.
async fn large_document<T: DeserializeOwned + Send + 'static>(
    server: &Server,
    name: &JobName,
    headers: &HeaderMap,
    request: Body,
) -> Answer<(T, Share)> {
    server.broker.check_may_see_jobs(&name.namespace)?;
    let mut share = Share::with_allowance(&server.broker);
    let text = body::json_text(headers, request, BODY_BYTES, &mut share).await?;
    Ok((by_size(text.len(), move || json::document(&text)).await?, share))
}

fn deployment(settings: FunctionSettings, name: &JobName) -> Result<Deployment> {
    let is_paused = settings.paused;
    settings.into_job(name).map(|(job, module)| Deployment { job, module, is_paused })
}

fn state_entry((key, esker_jobs::StateEntry { value, counter }): (Bytes, esker_jobs::StateEntry)) -> StateEntry {
    let as_text = |bytes: Bytes| match str::from_utf8(&bytes) {
        Ok(text) => (Some(text.to_owned()), None),
        Err(_) => (None, Some(BASE64_STANDARD.encode(bytes))),
    };
    let ((key, key_base64), (value_text, value_base64)) = (as_text(key), value.map(as_text).unwrap_or_default());
    StateEntry { key, key_base64, value_text, value_base64, counter }
}

/// A namespace's functions
#[utoipa::path(get, path = "/v1/functions/{tenant}/{namespace}", tag = "functions", params(NamespacePath),
    responses((status = 200, description = "All of them", body = FunctionList)))]
pub(super) async fn list_functions(
    Shared(server): Shared,
    Names(path): Names<NamespacePath>,
    _: NoParams,
) -> Answer<Json<FunctionList>> {
    Ok(Json(FunctionList { functions: server.list_jobs(Function, path).await? }))
}

/// Deploy a function, or replace its settings
///
/// It keeps its position and its state, and has the caller's rights from now on.
#[utoipa::path(put, path = "/v1/functions/{tenant}/{namespace}/{name}", tag = "functions", params(JobPath),
    request_body = FunctionSettings, responses((status = 200, description = "The function", body = JobDescription)))]
pub(super) async fn put_function(
    Shared(server): Shared,
    Names(path): Names<JobPath>,
    _: NoParams,
    headers: HeaderMap,
    request: Body,
) -> Described {
    let name = path.of(Function)?;
    let (settings, _share) = large_document(&server, &name, &headers, request).await?;
    server.deploy_job(&name, deployment(settings, &name)?).await
}

/// A function, and how it fares
#[utoipa::path(get, path = "/v1/functions/{tenant}/{namespace}/{name}", tag = "functions", params(JobPath),
    responses((status = 200, description = "The function", body = JobDescription), (status = 404, description = "No such function")))]
pub(super) async fn describe_function(Shared(server): Shared, Names(path): Names<JobPath>, _: NoParams) -> Described {
    server.describe_job(&path.of(Function)?).await
}

/// Delete a function, with its position and its state
#[utoipa::path(delete, path = "/v1/functions/{tenant}/{namespace}/{name}", tag = "functions", params(JobPath),
    responses((status = 204, description = "It is gone; its topics stay"), (status = 404, description = "No such function")))]
pub(super) async fn delete_function(
    Shared(server): Shared,
    Names(path): Names<JobPath>,
    _: NoParams,
) -> Answer<StatusCode> {
    server.delete_job(&path.of(Function)?, false).await
}

/// Pause a function
#[utoipa::path(post, path = "/v1/functions/{tenant}/{namespace}/{name}/pause", tag = "functions", params(JobPath),
    responses((status = 200, description = "It writes nothing more", body = JobDescription), (status = 404, description = "No such function")))]
pub(super) async fn pause_function(Shared(server): Shared, Names(path): Names<JobPath>, _: NoParams) -> Described {
    server.pause_job(&path.of(Function)?, true).await
}

/// Resume a function, or have a failing one try again now
#[utoipa::path(post, path = "/v1/functions/{tenant}/{namespace}/{name}/resume", tag = "functions", params(JobPath),
    responses((status = 200, description = "The function", body = JobDescription), (status = 404, description = "No such function")))]
pub(super) async fn resume_function(Shared(server): Shared, Names(path): Names<JobPath>, _: NoParams) -> Described {
    server.pause_job(&path.of(Function)?, false).await
}

/// Try a function on a sample
///
/// It starts with an empty state, every window closes at the end, and nothing is stored.
#[utoipa::path(post, path = "/v1/functions/{tenant}/{namespace}/{name}/try", tag = "functions", params(JobPath),
    request_body = TrialRequest, responses(
    (status = 200, description = "What it would write", body = TrialAnswer),
    (status = 404, description = "No such function or topic"),
))]
pub(super) async fn try_function(
    Shared(server): Shared,
    Names(path): Names<JobPath>,
    _: NoParams,
    headers: HeaderMap,
    request: Body,
) -> Answer<Json<TrialAnswer>> {
    let name = path.of(Function)?;
    let (TrialRequest { function, records, from, limit }, _share) =
        large_document(&server, &name, &headers, request).await?;
    let sample = match records {
        Some(_) if from.is_some() || limit.is_some() => {
            return Err(Error::invalid("give records, or else from and limit").into());
        }
        Some(Records(records)) => Sample::Given(records?),
        None => Sample::Read { from: from.map_or(Position::Earliest, |from| from.0), limit: limit.unwrap_or(10) },
    };
    let given = function.map(|settings| deployment(settings, &name)).transpose()?;
    let trying = Box::pin(server.jobs()?.try_out(&server.broker, &name, given, sample));
    let Trial { outputs, tally, state } = server.unless_stopping(trying).await?;
    let output = |(topic, records)| {
        let mut list = vec![b'['];
        crate::put_records(&records, &mut list);
        list.push(b']');
        let records: Box<RawValue> =
            serde_json::from_slice(&list).map_err(|error| Error::internal(error.to_string()))?;
        Ok(TrialOutput { topic: String::from(topic), records })
    };
    let outputs = outputs.into_iter().map(output).collect::<Result<_>>()?;
    Ok(Json(TrialAnswer { outputs, state: state.into_iter().map(state_entry).collect(), figures: figures(0, tally) }))
}

/// A function's values and counters, in the order of their keys
#[utoipa::path(get, path = "/v1/functions/{tenant}/{namespace}/{name}/state", tag = "functions", params(JobPath, StateParams),
    responses((status = 200, description = "One page", body = StatePage), (status = 404, description = "No such function")))]
pub(super) async fn list_state(
    Shared(server): Shared,
    Names(path): Names<JobPath>,
    Params(StateParams { prefix, after, limit }): Params<StateParams>,
) -> Answer<Json<StatePage>> {
    let after = after.map(|after| BASE64_URL_SAFE_NO_PAD.decode(after)).transpose();
    let after = after.map_err(|_| Error::invalid("after is not the next of an earlier page"))?;
    let (prefix, limit) = (prefix.unwrap_or_default(), limit.map_or(usize::MAX, usize::from).min(limits::LIST_PAGE));
    let found = server
        .jobs()?
        .state(&server.broker, &path.of(Function)?, (prefix.as_bytes(), after.as_deref()), limit + 1)
        .await?;
    let next =
        found.keys().nth(limit - 1).filter(|_| found.len() > limit).map(|last| BASE64_URL_SAFE_NO_PAD.encode(last));
    Ok(Json(StatePage { entries: found.into_iter().take(limit).map(state_entry).collect(), next }))
}

/// A function's value and counter under one key
#[utoipa::path(get, path = "/v1/functions/{tenant}/{namespace}/{name}/state/{key}", tag = "functions", params(JobPath, KeyPath),
    responses((status = 200, description = "What it has", body = StateEntry), (status = 404, description = "No such function or key")))]
pub(super) async fn get_state(
    Shared(server): Shared,
    Names(path): Names<JobPath>,
    Names(KeyPath { key }): Names<KeyPath>,
    _: NoParams,
) -> Answer<Json<StateEntry>> {
    let name = path.of(Function)?;
    let found =
        server.jobs()?.state(&server.broker, &name, (key.as_bytes(), None), 1).await?.remove_entry(key.as_bytes());
    Ok(Json(state_entry(found.ok_or_else(|| Error::not_found(format!("{name} has nothing under {}", quoted(&key))))?)))
}
