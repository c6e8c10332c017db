//! The change log of some periods of a CQ.

use axum::extract::{Query, State};
use axum::http::StatusCode;
use maud::{Markup, html};

use super::{Html, Parameters, Shim, address, ask, document, refused, text};
use crate::admin::words::LocalTime;
use crate::engine::{ChangeOutcome, Changes, ChangesQuery, Request, show_value};

const ROWS_MAX: usize = 500;

pub(super) async fn page(
    State(shim): Shim,
    Query(mut parameters): Parameters,
) -> (StatusCode, Html) {
    let query = ChangesQuery {
        id: parameters.remove("id").unwrap_or_default(),
        from: parameters.remove("from"),
        to: parameters.remove("to"),
        ..ChangesQuery::default()
    };
    let id = &query.id;
    let (status, content) = match ask(&shim, Request::Changes(query.clone())).await {
        Ok(changes) => (StatusCode::OK, render(id, &changes)),
        Err(refusal) => refused("Its changes can't be shown: ", &refusal),
    };
    (
        status,
        document(&format!("Changes of {} · cq-shim", text(id)), content),
    )
}

fn render(id: &str, log: &Changes) -> Markup {
    let local = LocalTime::or_utc(&log.zone, log.precision);
    let value = |value: &serde_json::Value| match value {
        serde_json::Value::Null => "no row".to_owned(),
        value => text(&show_value(value)),
    };
    html! {
        div.toolbar { h2 { "Changes of " a href=(address(id)) { (text(id)) } span.quiet { "the oldest first" } } }
        div.card.scroll tabindex="0" {
            @if log.changes.is_empty() { p.quiet { "No figure of these periods has been changed." } } @else {
                table #changes {
                    thead { tr { @for name in ["Period", "Series", "Old", "New", "What", "Revision", "At", "User", "Reason"] { th { (name) } } } }
                    tbody { @for one in log.changes.iter().take(ROWS_MAX) { tr {
                        td { (local.window(one.period_start, one.period_end)) }
                        td { (text(one.series.as_deref().unwrap_or_default())) }
                        @for side in [&one.old, &one.new] { td { @if one.series.is_some() { (value(side)) } } }
                        td { (one.note().unwrap_or(match one.outcome { ChangeOutcome::Made => "changed", ChangeOutcome::Held => "held" })) }
                        td { (one.revision) }
                        td { (local.to_the_second(one.at)) }
                        @for said in [&one.user, &one.reason] { td { (text(said.as_deref().unwrap_or_default())) } }
                    } } }
                }
            }
        }
        @if log.changes.len() > ROWS_MAX || log.next.is_some() {
            p.quiet { "There may be more, which " code { "cq-shim changes" } " lists." }
        }
    }
}
