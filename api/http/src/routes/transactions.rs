//! Beginning and ending transactions. Appends and acks name theirs with a parameter.

use axum::Json;
use esker_client::wire::{BeginRequest, CommitAnswer, CommitRequest, TransactionDescription};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Shared;
use crate::failure::Answer;
use crate::request::body::Document;
use crate::request::{Names, NoParams};

type Described = Answer<Json<TransactionDescription>>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct TransactionPath {
    #[param(example = "5fc665d2f0a1b3c4")]
    transaction: String,
}

/// Begin a transaction
#[utoipa::path(post, path = "/v1/transactions", tag = "transactions", request_body = Option<BeginRequest>, responses(
    (status = 200, description = "The transaction", body = TransactionDescription),
    (status = 429, description = "Too many are open"),
))]
pub(super) async fn begin(Shared(server): Shared, _: NoParams, Document(request): Document<BeginRequest>) -> Described {
    Ok(Json(server.broker.begin(request.timeout.map(|span| span.0)).await?.into()))
}

/// What has become of a transaction
#[utoipa::path(get, path = "/v1/transactions/{transaction}", tag = "transactions", params(TransactionPath), responses(
    (status = 200, description = "The transaction", body = TransactionDescription),
    (status = 404, description = "It is another subject's, or ended over a day ago"),
))]
pub(super) async fn describe_transaction(
    Shared(server): Shared,
    Names(path): Names<TransactionPath>,
    _: NoParams,
) -> Described {
    Ok(Json(server.broker.transaction(path.transaction.parse()?).await?.into()))
}

/// Commit a transaction
///
/// A repeat gets the same answer.
#[utoipa::path(post, path = "/v1/transactions/{transaction}/commit", tag = "transactions", params(TransactionPath), request_body = Option<CommitRequest>, responses(
    (status = 200, description = "All of it is durable, and can be read", body = CommitAnswer),
    (status = 404, description = "It is another subject's, or ended over a day ago"),
    (status = 409, description = "It has been aborted, or has timed out"),
    (status = 504, description = "Repeat the request to learn the outcome"),
))]
pub(super) async fn commit(
    Shared(server): Shared,
    Names(path): Names<TransactionPath>,
    _: NoParams,
    Document(request): Document<CommitRequest>,
) -> Answer<Json<CommitAnswer>> {
    let id = path.transaction.parse()?;
    let (committed, next) = match request.next {
        None => (server.broker.commit(id).await?, None),
        Some(BeginRequest { timeout }) => {
            let (committed, next) = server.broker.commit_and_begin(id, timeout.map(|span| span.0)).await?;
            (committed, next.ok())
        }
    };
    Ok(Json(CommitAnswer { committed: committed.into(), next: next.map(Into::into) }))
}

/// Abort a transaction
#[utoipa::path(post, path = "/v1/transactions/{transaction}/abort", tag = "transactions", params(TransactionPath), responses(
    (status = 200, description = "None of it takes effect", body = TransactionDescription),
    (status = 404, description = "It is another subject's, or ended over a day ago"),
    (status = 409, description = "It has been committed"),
))]
pub(super) async fn abort(Shared(server): Shared, Names(path): Names<TransactionPath>, _: NoParams) -> Described {
    Ok(Json(server.broker.abort(path.transaction.parse()?).await?.into()))
}
