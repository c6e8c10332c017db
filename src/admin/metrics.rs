//! `/metrics`. A scrape reads what the shim knows already, and asks no other process.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::engine::{Request, Summary};
use crate::leader::Status;
use crate::proxy::{self, Cqs};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const ID_CHARS_MAX: usize = 100;

/// `None` unless this shim leads.
pub(super) async fn summary(shim: &Cqs) -> Option<Summary> {
    let summary = shim
        .leader
        .is_this_shim()
        .then(|| shim.leader.submit(Request::Summary));
    summary?.await.ok()
}

pub(super) async fn scrape(State(shim): State<Arc<Cqs>>) -> Result<impl IntoResponse, StatusCode> {
    let mut registry = Registry::with_prefix("cq_shim");
    register_status(&mut registry, &shim.leader.status());
    proxy::register_metrics(&mut registry);
    if let Some(summary) = summary(&shim).await {
        register_summary(&mut registry, &summary, shim.stray_count());
    }
    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], body))
}

pub(super) fn reaches_cluster(status: &Status) -> bool {
    status.cluster_id.is_some() && status.discovery_error.is_none()
}

fn register_status(registry: &mut Registry, status: &Status) {
    let release = Info::new([("release", status.release.clone())]);
    registry.register("build", "This shim's release", release);
    let mut flag = |name, help, is_set: bool| {
        registry.register(name, help, ConstGauge::new(i64::from(is_set)));
    };
    flag("leader", "Whether this shim leads", status.leading);
    let help = "Whether this shim leads, or is in touch with one that does";
    flag("has_leader", help, status.cq_count.is_some());
    flag(
        "gate_open",
        "Whether the gate lets calendar CQs be created",
        status.gate_open,
    );
    let help = "Whether a ConfigNode answered the last round of discovery";
    flag("cluster_reachable", help, reaches_cluster(status));
    let help = "Whether this shim lacks a leader, or can't use its store";
    flag("catalog_error", help, status.catalog_error.is_some());
    let help = "Whether some replica of the data may lack points that another has";
    flag("replica_behind", help, !status.replicas_behind.is_empty());
}

fn register_summary(registry: &mut Registry, summary: &Summary, strays: usize) {
    let totals = summary.totals;
    for (name, help, count) in [
        (
            "runs",
            "Runs that succeeded, with backfills and refreshes",
            totals.runs,
        ),
        ("failures", "Attempts that failed", totals.failures),
        (
            "skipped_windows",
            "Windows that were skipped, or that had expired",
            totals.skips,
        ),
        (
            "corrections",
            "Repairs and deletions of rows that were out of date",
            totals.corrections,
        ),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    let seconds = |ms: u64| ms as f64 / 1_000.0;
    for (name, help, value) in [
        (
            "lag_seconds",
            "The greatest lag of a CQ that isn't paused",
            seconds(summary.lag_ms_max),
        ),
        (
            "change_log_bytes",
            "The size of the change log",
            summary.log.bytes as f64,
        ),
        (
            "change_log_limit_bytes",
            "The size at which the change log is full, and no figure is changed",
            summary.log.bytes_max as f64,
        ),
        (
            "login_error",
            "Whether the shim's login could not read rows at the last try",
            f64::from(summary.login_error.is_some()),
        ),
        (
            "adjustments",
            "Values of closed periods that differ from the right ones",
            summary.adjustments as f64,
        ),
        (
            "watch_lag_seconds",
            "How far the watch for late data is behind",
            summary.watch_lag_ms as f64 / 1e3,
        ),
        ("strays", "Strays at the last search", strays as f64),
        (
            "ownerless_cqs",
            "CQs that were paused because their user is gone",
            summary.ownerless as f64,
        ),
        (
            "upstream_gone_cqs",
            "CQs that depend on a CQ that is gone",
            summary.upstream_gone as f64,
        ),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }

    let cqs = Family::<_, Gauge>::default();
    for (health, &count) in &summary.cqs {
        cqs.get_or_create(&[("health", health.name())])
            .set(count as i64);
    }
    registry.register("cqs", "CQs by health", cqs);

    let lags = Family::<_, Gauge<f64, AtomicU64>>::default();
    for cq in &summary.worst {
        let labels = [
            ("cq", label(&cq.id)),
            ("health", cq.health.name().to_owned()),
        ];
        lags.get_or_create(&labels).set(seconds(cq.lag_ms));
    }
    let help = "How long a window has been due, for the worst of the CQs that aren't ok";
    registry.register("cq_lag_seconds", help, lags);
}

/// Short and free of control characters, and yet different for different ids.
fn label(id: &str) -> String {
    let mut label = String::new();
    for character in id.chars().take(ID_CHARS_MAX) {
        match character.is_control() || character == '\\' {
            true => label.extend(character.escape_default()),
            false => label.push(character),
        }
    }
    if id.chars().nth(ID_CHARS_MAX).is_some() {
        label += &format!("…{:08x}", crc32fast::hash(id.as_bytes()));
    }
    label
}
