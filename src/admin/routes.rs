//! The HTTP API's routes. They are listed in docs/internals/api.md.

use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::{self, DefaultBodyLimit, Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use super::login::LoginStatus;
use super::problem::Problem;
use super::{backfill, listener, monitoring, origin};
use crate::engine::{
    Acknowledge, BackfillPlan, Changes, Close, CqHistory, CqStatus, Edge, Finality, Neighbours,
    Refusal, Reopen, Reply, Request, Settling, Summary, Verified, Verify,
};
use crate::proxy::{Cqs, status_of};
use crate::snapshot::{self, Format, SnapshotError};
use crate::store::{LogUsage, Trimmed};
use crate::wire::code;

#[derive(Serialize, Deserialize)]
pub(super) struct Imported {
    pub imported: usize,
}

#[derive(Deserialize)]
struct Export {
    format: Option<Format>,
}

type Shim = State<Arc<Cqs>>;
/// Repeated `id` parameters; with none, every CQ is meant.
type Ids = Query<Vec<(String, String)>>;

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, shim: Arc<Cqs>, token: String) {
    let takes_snapshot = (
        middleware::from_fn(refuse_oversized_snapshot),
        DefaultBodyLimit::max(snapshot::FILE_BYTES_MAX),
    );
    let router = Router::new()
        .route(
            "/v1/status",
            get(async |State(shim): Shim| Json(shim.leader.status())),
        )
        .route(
            "/v1/cqs",
            get(|shim, Query(filter)| ask::<Vec<CqStatus>>(shim, Request::Find(filter))),
        )
        .route(
            "/v1/strays",
            get(async |State(shim): Shim| shim.find_strays().await.map(Json)),
        )
        .route(
            "/v1/history",
            get(|shim, Query(cq)| ask::<CqHistory>(shim, Request::History(cq))),
        )
        .route("/v1/pause", command::<_, CqStatus>(Request::Pause))
        .route("/v1/resume", command::<_, CqStatus>(Request::Resume))
        .route("/v1/set", command::<_, CqStatus>(Request::Set))
        .route("/v1/acknowledge", post(acknowledge))
        .route("/v1/close", post(close))
        .route("/v1/reopen", post(reopen))
        .route("/v1/final", command::<_, Finality>(Request::Finality))
        .route(
            "/v1/neighbours",
            command::<_, Neighbours>(Request::Neighbours),
        )
        .route("/v1/verify", post(verify))
        .route(
            "/v1/verify/plan",
            command::<_, Vec<Verify>>(Request::PlanVerify),
        )
        .route("/v1/settle", command::<_, Settling>(Request::Settle))
        .route(
            "/v1/login",
            get(async |State(shim): Shim| Json(LoginStatus::of(&shim).await)),
        )
        .route("/v1/backfill", post(backfill::start))
        .route(
            "/v1/backfill/plan",
            command::<_, BackfillPlan>(Request::PlanBackfill),
        )
        .route(
            "/v1/backfill/cancel",
            command::<_, CqStatus>(Request::CancelBackfills),
        )
        // It tells figures, so it is a POST, which needs the token on loopback too.
        .route("/v1/changes", command::<_, Changes>(Request::Changes))
        .route("/v1/changes/trim", command::<_, Trimmed>(Request::TrimLog))
        .route("/v1/changes/usage", get(log_usage))
        .route("/v1/undo", post(backfill::undo))
        .route("/v1/adopt", post(adopt).layer(takes_snapshot.clone()))
        .route("/v1/handback", post(handback))
        .route(
            "/v1/snapshot",
            get(export).post(import).layer(takes_snapshot),
        )
        .merge(monitoring::routes())
        .with_state(shim);
    listener::serve(listener, router, token).await;
}

async fn ask<T: TryFrom<Reply>>(State(shim): Shim, request: Request) -> Result<Json<T>, Refusal> {
    shim.leader.submit(request).await.map(Json)
}

async fn verify(shim: Shim, Json(request): Json<Verify>) -> Result<Json<Verified>, Refusal> {
    origin::check(request.user.as_deref(), request.reason.as_deref())?;
    ask(shim, Request::Verify(request)).await
}

async fn acknowledge(
    shim: Shim,
    Json(request): Json<Acknowledge>,
) -> Result<Json<CqStatus>, Refusal> {
    origin::check(request.user.as_deref(), request.reason.as_deref())?;
    ask(shim, Request::Acknowledge(request)).await
}

async fn close(State(shim): Shim, Json(request): Json<Close>) -> Result<Json<CqStatus>, Refusal> {
    origin::check(request.user.as_deref(), request.reason.as_deref())?;
    shim.close(request).await.map(Json)
}

async fn reopen(shim: Shim, Json(request): Json<Reopen>) -> Result<Json<CqStatus>, Refusal> {
    origin::check(request.user.as_deref(), Some(&request.reason))?;
    ask(shim, Request::Reopen(request)).await
}

async fn log_usage(State(shim): Shim) -> Result<Json<LogUsage>, Refusal> {
    let summary: Summary = shim.leader.submit(Request::Summary).await?;
    Ok(Json(summary.log))
}

/// A route that takes a request's arguments, and gives its reply `T`.
fn command<A, T>(request: fn(A) -> Request) -> MethodRouter<Arc<Cqs>>
where
    A: DeserializeOwned + Send + 'static,
    T: TryFrom<Reply> + Serialize + Send + 'static,
{
    post(move |shim, Json(arguments)| ask::<T>(shim, request(arguments)))
}

/// By its announced length. axum's own limit would first take the file in, up to the limit.
async fn refuse_oversized_snapshot(request: extract::Request, next: Next) -> Response {
    let length = request.headers().get(header::CONTENT_LENGTH);
    let bytes = length.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    if bytes.is_none_or(|bytes| bytes <= snapshot::FILE_BYTES_MAX) {
        return next.run(request).await;
    }
    let error = SnapshotError::TooLarge.to_string();
    (StatusCode::PAYLOAD_TOO_LARGE, Json(Problem { error })).into_response()
}

async fn adopt(State(shim): Shim, ids: Ids, file: Bytes) -> Response {
    finish(async move { shim.adopt(&file, &only(ids)?).await }).await
}

async fn handback(State(shim): Shim, ids: Ids) -> Response {
    finish(async move { shim.handback(&only(ids)?).await }).await
}

async fn import(State(shim): Shim, file: Body) -> Response {
    finish(async move {
        let mut pieces = file.into_data_stream().map_err(Refusal::invalid).fuse();
        let imported = shim.import(&mut pieces).await;
        // A client that is still sending wouldn't get to read a refusal.
        let mut left = snapshot::FILE_BYTES_MAX;
        while left > 0
            && let Some(Ok(piece)) = pieces.next().await
        {
            left = left.saturating_sub(piece.len());
        }
        imported.map(|imported| Imported { imported })
    })
    .await
}

async fn export(State(shim): Shim, Query(export): Query<Export>) -> Result<Response, Refusal> {
    let pieces = shim.export(export.format.unwrap_or(Format::V3)).await?;
    let pieces = pieces.inspect_err(|cause| tracing::warn!(%cause, "an export broke off"));
    let kind = [(header::CONTENT_TYPE, "application/octet-stream")];
    Ok((kind, Body::from_stream(pieces)).into_response())
}

/// A misspelt parameter must not widen a move to every CQ.
fn only(Query(parameters): Ids) -> Result<Vec<String>, Refusal> {
    let id = |(name, value)| match name == "id" {
        true => Ok(value),
        false => Err(Refusal::Invalid(format!("unknown parameter {name:?}"))),
    };
    parameters.into_iter().map(id).collect()
}

/// Runs a transfer to its end, even if the client leaves.
async fn finish<T: Serialize + Send + 'static>(
    change: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Response {
    let result = tokio::spawn(change).await.map_err(panicked).flatten();
    result.map(Json).into_response()
}

fn panicked(error: tokio::task::JoinError) -> Refusal {
    Refusal::Unavailable(error.to_string())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match (&self, status_of(&self).code) {
            (_, code::SEMANTIC_ERROR) => StatusCode::BAD_REQUEST,
            (_, code::NO_PERMISSION) => StatusCode::FORBIDDEN,
            (_, code::NO_SUCH_CQ) => StatusCode::NOT_FOUND,
            (Self::Exists(_) | Self::Gate(_), _) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let error = Edge::CommandLine.refusal(&self);
        (status, Json(Problem { error })).into_response()
    }
}
