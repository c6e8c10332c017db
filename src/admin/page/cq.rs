//! One CQ's card: its health, its schedule, its timeline, and on request its statement and runs.

use maud::{Markup, html};

use super::{text, timeline};
use crate::calendar::{Precision, Span, Zone};
use crate::cq::{Policy, RunKind, RunResult};
use crate::engine::{CqHistory, CqStatus, Edge, Health};

const RUNS_MAX: usize = 15;

pub(super) fn render(history: &CqHistory) -> Markup {
    let cq = &history.cq;
    let zone = Zone::load(&cq.zone).unwrap_or_else(|_| Zone::utc());
    html! {
        article.card.cq.(tone(cq.health)) {
            header {
                h3 { (text(&cq.id)) }
                span.badge { (cq.health.name()) }
                @if let Some(next) = cq.next_execution {
                    span.next {
                        span.quiet { @match cq.due { 0 => "Next run ", 1 => "Due since ", due => { (due) " due, since " } } }
                        (zone.format(next, cq.precision))
                    }
                }
            }
            ul.schedule.quiet { @for part in schedule(cq) { li { (text(&part)) } } }
            @if let Some(remark) = Edge::CommandLine.remark(cq) { p.notice { (text(&remark)) } }
            @for backfill in &cq.backfills {
                p.backfill {
                    @if backfill.running { "Backfilling" } @else { "Backfill stopped" }
                    progress value=(backfill.done) max=(backfill.total) {}
                    (backfill.done) " of " (backfill.total) " windows"
                    @if let Some(error) = &backfill.error { ": " (text(error)) }
                }
            }
            (timeline::render(history, &zone))
            details {
                summary { "Statement and runs" }
                pre { (text(&cq.sql)) }
                @if !history.runs.is_empty() { (runs(history, &zone)) }
            }
        }
    }
}

/// The class that gives a health its colour.
pub(super) fn tone(health: Health) -> &'static str {
    match health {
        Health::Damaged | Health::Failing | Health::AtRisk | Health::Incomplete => "bad",
        Health::Ahead | Health::Behind => "warn",
        Health::Waiting | Health::Paused => "idle",
        Health::Ok => "good",
    }
}

fn schedule(cq: &CqStatus) -> Vec<String> {
    let span = |span: Span| span.display(cq.precision);
    let mut parts = vec![format!("Every {}", span(cq.every))];
    if cq.end_offset != Span::ZERO {
        parts.push(format!(
            "range {}, {}",
            span(cq.start_offset),
            span(cq.end_offset)
        ));
    } else if cq.start_offset != cq.every {
        parts.push(format!("range {}", span(cq.start_offset)));
    }
    parts.extend([cq.zone.clone(), format!("as {}", cq.user)]);
    if cq.policy == Policy::Discard {
        parts.push(format!("DISCARD, {} skipped", cq.skipped));
    }
    let upstream = cq.after.iter().chain(&cq.reads_from);
    parts.extend(upstream.map(|other| format!("after {other}")));
    parts.extend(cq.delay_ms.map(|ms| format!("delayed by {}", duration(ms))));
    parts.extend(
        cq.refresh_ms
            .map(|ms| format!("refreshed every {}", duration(ms))),
    );
    parts
}

fn duration(ms: u64) -> String {
    let span = Span::fixed(ms.try_into().unwrap_or(i64::MAX));
    span.display(Precision::Ms).to_string()
}

/// The latest first.
fn runs(history: &CqHistory, zone: &Zone) -> Markup {
    let local = |time| zone.format(time, history.cq.precision);
    let columns = [
        "From", "To", "Result", "Kind", "Finished", "Took", "Tries", "DataNode",
    ];
    html! {
        div.scroll tabindex="0" { table {
            thead { tr { @for column in columns { th { (column) } } } }
            tbody { @for run in history.runs.iter().rev().take(RUNS_MAX) {
                @let result = timeline::result_of(run);
                tr {
                    td { (local(run.start)) }
                    td { (local(run.end)) }
                    td { span.badge.(result) { (result) @if run.windows > 1 { " " (run.windows) } } }
                    td { @match run.kind {
                        RunKind::Scheduled => "scheduled",
                        RunKind::Backfill => "backfill",
                        RunKind::Rerun => "rerun",
                        RunKind::Refresh => "refresh",
                    } }
                    td { (local(run.finished)) }
                    td { (duration(run.duration_ms)) }
                    td { (run.attempts) }
                    td { (text(run.node.as_deref().unwrap_or_default())) }
                }
                @if let Some(error) = &run.error {
                    tr.error { td colspan=(columns.len()) {
                        @if run.result != RunResult::Failed { "Before that: " }
                        (text(error))
                    } }
                }
            } }
        } }
    }
}
