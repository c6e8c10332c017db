//! The routes for those who watch a shim. They are described in docs/monitoring.md.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;

use super::{metrics, page};
use crate::leader::Status;
use crate::proxy::Cqs;

pub(super) fn routes() -> Router<Arc<Cqs>> {
    page::routes()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics::scrape))
}

/// Anyone may ask, so the answer names no address and quotes no error.
///
/// A closed gate doesn't count: in a rolling upgrade it opens only after the last shim's start.
async fn readiness(State(shim): State<Arc<Cqs>>) -> (StatusCode, &'static str) {
    let status = shim.leader.status();
    let obstacle = match status {
        Status {
            intercept_error: Some(_),
            ..
        } => "the ConfigNode's address is not intercepted\n",
        _ if !metrics::reaches_cluster(&status) => "the cluster doesn't answer\n",
        Status { cq_count: None, .. } => "no shim leads\n",
        Status {
            catalog_error: Some(_),
            ..
        } => "the store is unusable\n",
        _ => return (StatusCode::OK, "ready\n"),
    };
    (StatusCode::SERVICE_UNAVAILABLE, obstacle)
}
