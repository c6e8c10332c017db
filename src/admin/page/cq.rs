//! One CQ's own page, and the heading that it shares with the list.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};

use super::{Html, Parameters, Shim, address, ask, calendar, class, document, text};
use crate::admin::words::{self, LocalTime, Tone};
use crate::cq::{Run, RunResult, printable};
use crate::engine::{CqStatus, Details, DetailsQuery, Edge, Refusal, Request};

/// A CQ's own page has the rest.
const HEADING_NOTES_MAX: usize = 4;

pub(super) async fn page(
    State(shim): Shim,
    Query(mut parameters): Parameters,
) -> (StatusCode, Html) {
    let query = DetailsQuery {
        id: parameters.remove("id").unwrap_or_default(),
        until: parameters
            .remove("until")
            .filter(|text| !text.trim().is_empty()),
    };
    let (id, until) = (&query.id, query.until.as_deref());
    let (status, content) = match ask(&shim, Request::Details(query.clone())).await {
        Ok(details) => (StatusCode::OK, render(&details, until)),
        Err(refusal) => {
            let status = match refusal {
                Refusal::NoSuchCq(_) => StatusCode::NOT_FOUND,
                Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            };
            let notice = html! {
                p.notice.bad { b { "This CQ can't be shown: " } (text(&refusal.to_string())) }
                nav.pager { @if until.is_some() { a href=(address(id)) { "Latest periods" } } a href="." { "All CQs" } }
            };
            (status, notice)
        }
    };
    (
        status,
        document(&format!("{} · cq-shim", text(id)), content),
    )
}

pub(super) fn heading(cq: &CqStatus) -> Markup {
    heading_with(cq, HEADING_NOTES_MAX)
}

fn heading_with(cq: &CqStatus, notes_max: usize) -> Markup {
    let has_remark = Edge::CommandLine.remark(cq).is_some();
    html! {
        header {
            h3 { a href=(address(&cq.id)) { (text(&cq.id)) } }
            span.badge { (cq.health.name()) }
            @if let Some(next) = cq.next_execution.filter(|_| cq.state.runs()) {
                span.next {
                    span.quiet { @match cq.due { 0 => "Next run ", 1 => "Due since ", due => { (due) " due, since " } } }
                    (LocalTime::of(cq).full(next))
                }
            }
        }
        p.schedule.quiet { "Every " (words::schedule(cq)) " · " (text(&cq.zone)) " · as " (text(&cq.user)) }
        ul.notes {
            @for (place, note) in words::notes(cq).take(notes_max).enumerate() {
                li.notice[has_remark && place == 0] { (text(&note)) }
            }
        }
    }
}

fn render(details: &Details, until: Option<&str>) -> Markup {
    let (cq, runs) = (&details.history.cq, &details.history.runs);
    let links = |name: &str, ids: Vec<&String>| {
        html! { div {
            dt { (name) }
            dd { @if ids.is_empty() { "no CQ" } @for id in ids { a href=(address(id)) { (text(id)) } " " } }
        } }
    };
    let upstream = cq.after.iter().chain(&cq.reads_from).chain(&cq.cycle);
    html! {
        article.card.cq.(class(Tone::of(cq.health))) {
            (heading_with(cq, usize::MAX))
            pre { (printable(&cq.sql)) }
            dl.facts #neighbours {
                (links("Reads from", upstream.collect()))
                (links("Feeds", details.feeds.iter().collect()))
            }
        }
        section {
            div.toolbar {
                h2 { "Periods" }
                p.tally { a href="#runs" { "Runs" } @if until.is_some() { a href=(address(&cq.id)) { "Latest periods" } } }
                form action="cq" {
                    input type="hidden" name="id" value=(cq.id);
                    input name="until" placeholder="Up to a date, such as 2024-03" aria-label="Up to a date";
                    button { "Go" }
                }
            }
            div.card { (calendar::groups(cq, &details.calendar)) }
        }
        section #runs {
            div.toolbar { h2 { "Runs " span.quiet { "the latest first" } } }
            ol.card.runs {
                @if runs.is_empty() { li.quiet { "No run is on record." } }
                @for one in runs.iter().rev() { (run(one, &LocalTime::of(cq))) }
            }
        }
    }
}

fn run(run: &Run, local: &LocalTime) -> Markup {
    let (result, tone) = words::result(run);
    html! {
        li.(class(tone)) {
            span.period { (local.window(run.start, run.end)) }
            span.badge { (result) }
            span.quiet {
                "at " (local.to_the_second(run.finished))
                @if run.attempts > 0 { ", in " (words::rough_duration(run.duration_ms)) }
                @if run.attempts > 1 { ", " (run.attempts) " tries" }
                @if let Some(node) = &run.node { ", on " (text(node)) }
            }
            @if let Some(note) = &run.note { p { (text(note)) } }
            @if let Some(error) = &run.error {
                p.error { @if run.result == RunResult::Succeeded { "Before that: " } (text(error)) }
            }
        }
    }
}
