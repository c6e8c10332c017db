//! One CQ's own page, and the heading that it shares with the list.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};

use super::{
    Html, Parameters, Shim, address, ask, calendar, chart, class, document, link, prose, refused,
    text,
};
use crate::admin::words::{self, LocalTime, Tone};
use crate::cq::{Run, RunResult, printable};
use crate::engine::{CqStatus, Details, DetailsQuery, Edge, Health, Reading, Request};

/// A CQ's own page has the rest.
const HEADING_NOTES_MAX: usize = 4;

pub(super) async fn page(
    State(shim): Shim,
    Query(mut parameters): Parameters,
    reading: Reading,
) -> (StatusCode, Html) {
    let query = DetailsQuery {
        id: parameters.remove("id").unwrap_or_default(),
        until: parameters
            .remove("until")
            .filter(|text| !text.trim().is_empty()),
        reading,
    };
    let mut title = format!("{} · cq-shim", text(&query.id));
    let (status, content) = match ask::<Details>(&shim, Request::Details(query.clone())).await {
        Ok(details) => {
            let health = details.history.cq.health;
            if health < Health::Paused {
                title = format!("{} · {title}", health.name());
            }
            (StatusCode::OK, render(&details, &query))
        }
        Err(refusal) => refused("This CQ can't be shown: ", &refusal),
    };
    (status, document(&title, content))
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
                li.notice[has_remark && place == 0] { (prose(&note)) }
            }
        }
    }
}

fn chain(details: &Details) -> Markup {
    html! {
        @if details.chain.len() > 1 {
            ol #chain aria-label="Its chain, from the raw points up" {
                @for step in &details.chain { li { @for (id, health) in step {
                    a.badge.(class(Tone::of(*health))) href=(address(id)) title=(health.name())
                        aria-current=[(*id == details.history.cq.id).then_some("page")] { (text(id)) }
                } } }
            }
        }
    }
}

fn render(details: &Details, query: &DetailsQuery) -> Markup {
    let (cq, runs, until) = (
        &details.history.cq,
        &details.history.runs,
        query.until.as_deref(),
    );
    let links = |name: &str, ids: &[String]| {
        html! { div { dt { (name) } dd {
            @if ids.is_empty() { "no CQ" }
            @for id in ids { a href=(address(id)) { (text(id)) } " " }
        } } }
    };
    let mut awaited = [&cq.after[..], &cq.reads_from].concat();
    awaited.sort();
    awaited.dedup();
    let path = if query.reading == Reading::Values {
        "figures"
    } else {
        "cq"
    };
    html! {
        article.card.cq.(class(Tone::of(cq.health))) {
            (heading_with(cq, usize::MAX))
            pre { (printable(&cq.statement())) }
            dl.facts #neighbours {
                (links("Reads from", &details.reads)) (links("Waits for", &awaited)) (links("Feeds", &details.feeds))
            }
            (chain(details))
        }
        section {
            div.toolbar {
                h2 { "Periods" }
                p.tally {
                    @if query.reading != Reading::Values {
                        a #show-figures href=(link("figures", &[("id", &cq.id), ("until", until.unwrap_or_default())])) { "Figures" }
                    }
                    a href=(link("changes", &[("id", &cq.id)])) { "Changes" }
                    a href="#runs" { "Runs" }
                    @if until.is_some() { a href=(link(path, &[("id", &cq.id)])) { "Latest periods" } }
                }
                form action=(path) {
                    input type="hidden" name="id" value=(cq.id);
                    input name="until" value=[until] placeholder="A day, a month or a year" aria-label="A day, a month or a year";
                    button { "Go" }
                }
            }
            @if let Some(cause) = &details.unreadable_time {
                p.notice.warn #unreadable { (text(cause)) ". Write 2025, 2025-03, 2025-03-17 or 17 Mar 2025." }
            }
            @if query.reading == Reading::Values { (chart::render(details)) }
            div.card { (calendar::groups(cq, &details.calendar, path)) }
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
            @if let Some(note) = &run.note { p { (prose(note)) } }
            @if let Some(error) = &run.error {
                p.error { @if run.result == RunResult::Succeeded { "Before that: " } (text(error)) }
            }
        }
    }
}
