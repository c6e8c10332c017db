//! Follows a backfill or an undo for an HTTP client, on whichever shim was asked.

use std::convert::Infallible;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::origin;
use crate::engine::{BackfillEvent, BackfillRequest, CqStatus, Edge, Refusal, Request, Watch};
use crate::leader::Leader;
use crate::proxy::Cqs;

/// A short backfill is looked at more often, so that waiting for a report adds little to its time.
const REPORT_INTERVAL_MIN: Duration = Duration::from_millis(5);
const REPORT_INTERVAL_MAX: Duration = Duration::from_millis(100);

/// Puts back the values that a revision has replaced in one CQ.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Undo {
    pub id: String,
    /// By default, the latest.
    pub revision: Option<NonZeroU64>,
    pub user: Option<String>,
    pub reason: Option<String>,
}

pub(super) async fn undo(
    shim: State<Arc<Cqs>>,
    Json(undo): Json<Undo>,
) -> Result<Response, Refusal> {
    let request = BackfillRequest {
        id: undo.id,
        undo: Some(undo.revision.map_or(0, NonZeroU64::get)),
        user: undo.user,
        reason: undo.reason,
        ..BackfillRequest::default()
    };
    start(shim, Json(request)).await
}

/// Streams one JSON object a line.
pub(super) async fn start(
    State(shim): State<Arc<Cqs>>,
    Json(request): Json<BackfillRequest>,
) -> Result<Response, Refusal> {
    origin::check(request.user.as_deref(), request.reason.as_deref())?;
    let (watch, first) = shim
        .leader
        .submit(Request::Backfill(request, Uuid::new_v4()))
        .await?;
    let (sender, mut events) = mpsc::channel(1);
    tokio::spawn(async move { follow(&shim.leader, watch, first, sender).await });
    let lines = stream::poll_fn(move |context| events.poll_recv(context));
    let lines = lines.map(|event| Ok::<_, Infallible>(format!("{}\n", serde_json::json!(event))));
    let content_type = [(header::CONTENT_TYPE, "application/x-ndjson")];
    Ok((content_type, Body::from_stream(lines)).into_response())
}

/// Reports until all is done, the backfill stops short, or nobody listens.
async fn follow(
    leader: &Leader,
    watch: Watch,
    mut event: BackfillEvent,
    events: mpsc::Sender<BackfillEvent>,
) {
    let began = Instant::now();
    loop {
        match leader
            .submit::<BackfillEvent>(Request::Watch(watch.clone()))
            .await
        {
            Ok(now) => {
                (event.done, event.waits_for) = (now.done, now.waits_for);
                event.waits_for_replica = now.waits_for_replica;
                (event.held, event.error) = (now.held, now.error);
                (event.revision, event.tally) = (now.revision, now.tally);
                event.closed_to = now.closed_to;
                if now.done == now.total {
                    (event.followers, event.partly_loaded) = (now.followers, now.partly_loaded);
                }
            }
            Err(refusal @ (Refusal::NotLeading(_) | Refusal::Unavailable(_))) => {
                event.error = Some(format!("{refusal}; the backfill goes on once a shim leads"));
            }
            Err(refusal @ Refusal::Store(_)) => {
                event.error = Some(format!(
                    "{refusal}; the rows are written, but a restart may run the backfill again"
                ));
            }
            Err(refusal) => event.error = Some(Edge::CommandLine.refusal(&refusal)),
        }
        // Sending even an unchanged event is what reveals a client that has left.
        let has_left = events.send(event.clone()).await.is_err();
        if event.done >= event.total || event.error.is_some() {
            return;
        }
        if has_left {
            leader.submit::<CqStatus>(Request::Leave(watch)).await.ok();
            return;
        }
        sleep((began.elapsed() / 30).clamp(REPORT_INTERVAL_MIN, REPORT_INTERVAL_MAX)).await;
    }
}
