//! The status page. It is whole without its script, and `maud` escapes whatever is put into it.

mod calendar;
mod changes;
mod chart;
mod cluster;
mod cq;
mod list;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::routing::get;
use maud::{DOCTYPE, Markup, html};
use tokio::time::timeout;

use super::words::Tone;
use crate::calendar::{Precision, Zone};
use crate::cq::printable;
use crate::engine::{Reading, Refusal, Reply, Request};
use crate::proxy::Cqs;

/// A statement may be 256 KiB long, and an id nearly that.
const TEXT_CHARS_MAX: usize = 4_000;
/// A leader that takes longer is shown as not answering.
const ANSWER_LIMIT: Duration = Duration::from_secs(3);

/// A map takes any query, so that a mistyped address still gives a page.
type Parameters = Query<HashMap<String, String>>;

/// Links are relative, so that the page works under any path of a reverse proxy.
pub(super) fn routes() -> Router<Arc<Cqs>> {
    let file = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };
    Router::new()
        .route("/", get(list::page))
        .route(
            "/cq",
            get(|shim, parameters| cq::page(shim, parameters, Reading::Presence)),
        )
        .route(
            "/figures",
            get(|shim, parameters| cq::page(shim, parameters, Reading::Values)),
        )
        .route("/changes", get(changes::page))
        .route(
            "/style.css",
            file("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route(
            "/renew.js",
            file("text/javascript; charset=utf-8", include_str!("renew.js")),
        )
        .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
}

type Shim = State<Arc<Cqs>>;
type Html = axum::response::Html<String>;

async fn ask<T: TryFrom<Reply>>(shim: &Cqs, request: Request) -> Result<T, Refusal> {
    let reply = timeout(ANSWER_LIMIT, shim.leader.submit(request)).await;
    let seconds = ANSWER_LIMIT.as_secs();
    reply.unwrap_or_else(|_| {
        Err(Refusal::Unavailable(format!(
            "the leading shim gave no answer in {seconds} s"
        )))
    })
}

fn refused(lead: &str, refusal: &Refusal) -> (StatusCode, Markup) {
    let status = match refusal {
        Refusal::NoSuchCq(_) => StatusCode::NOT_FOUND,
        Refusal::Invalid(_) => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let notice = html! {
        p.notice.bad { b { (lead) } (prose(&refusal.to_string())) }
        nav.pager { a href="." { "All CQs" } }
    };
    (status, notice)
}

fn document(title: &str, content: Markup) -> Html {
    let now = Precision::Ms.timestamp(SystemTime::now());
    let made = Zone::utc().format_as("%F %T UTC", now, Precision::Ms);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                link rel="stylesheet" href="style.css";
                link rel="icon" href="icon.svg";
                script type="module" src="renew.js" {}
            }
            body {
                header.masthead {
                    img src="icon.svg" alt="" width="28" height="28";
                    h1 { a href="." { "cq-shim" } }
                    span.quiet { (env!("CARGO_PKG_VERSION")) }
                    span.quiet #made { "As of " (made.unwrap_or_default()) }
                    nav { a href="metrics" { "Metrics" } a href="v1/status" { "JSON" } }
                }
                p.notice.bad #stale role="alert" {
                    b { "This page is out of date." } " The shim doesn't answer. The page keeps trying."
                }
                main { (content) }
                footer.quiet { "Read-only. CQs that the ConfigNodes run themselves are not shown; SHOW CQS lists both kinds." }
            }
        }
    };
    page.into_string().into()
}

/// Of a CQ's own page.
fn address(id: &str) -> String {
    link("cq", &[("id", id)])
}

/// An address with the parameters that aren't empty.
fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("{path}?{}", query.extend_pairs(given).finish())
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Info => "info",
        Tone::Idle => "idle",
        Tone::Warn => "warn",
        Tone::Bad => "bad",
    }
}

/// Text from outside, with its control characters made visible and its length bounded.
fn text(text: &str) -> String {
    match text.char_indices().nth(TEXT_CHARS_MAX) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// The same for a message of the shim's, with its commands as code and its ranges in words.
fn prose(message: &str) -> Markup {
    let message = text(message);
    let mut pieces = message.split('[');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    let is_time = |text| Zone::utc().parse_time(text, Precision::Ms).is_ok() && text.contains(':');
    for piece in pieces {
        let range = piece
            .split_once(')')
            .and_then(|(range, rest)| Some((range.split_once(", ")?, rest)));
        plain += &match range {
            Some(((start, end), rest)) if is_time(start) && is_time(end) => {
                format!("{start} to {end}{rest}")
            }
            _ => format!("[{piece}"),
        };
    }
    html! {
        @for (place, piece) in plain.split('`').enumerate() {
            @if place % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}
