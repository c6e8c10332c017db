//! The status page: plain HTML with no script. `maud` escapes whatever is put into it.

mod cluster;
mod cq;
mod timeline;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::header;
use axum::response::Html;
use axum::routing::get;
use maud::{DOCTYPE, Markup, html};
use serde::Deserialize;

use super::metrics;
use crate::cq::printable;
use crate::engine::{Overview, OverviewQuery, Refusal, Request, Summary};
use crate::proxy::Cqs;

const CQS_A_PAGE: usize = 20;
/// A statement may be 256 KiB long, and an id nearly that.
const TEXT_CHARS_MAX: usize = 4_000;

#[derive(Deserialize)]
struct Place {
    #[serde(default, rename = "q")]
    search: String,
    /// From 1.
    page: Option<usize>,
}

/// Links are relative, so that the page works under any path of a reverse proxy.
pub(super) fn routes() -> Router<Arc<Cqs>> {
    let file = |kind: &'static str, text: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], text))
    };
    Router::new()
        .route("/", get(page))
        .route(
            "/style.css",
            file("text/css; charset=utf-8", include_str!("style.css")),
        )
        .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
}

async fn page(State(shim): State<Arc<Cqs>>, Query(place): Query<Place>) -> Html<String> {
    let search = place.search.trim();
    let (summary, listing) = tokio::join!(metrics::summary(&shim), find(&shim, search, place.page));
    let status = shim.leader.status();
    let strays = summary.as_ref().map_or(0, |_| shim.stray_count());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "cq-shim status" }
                link rel="stylesheet" href="style.css";
                link rel="icon" href="icon.svg";
            }
            body {
                header.masthead {
                    img src="icon.svg" alt="" width="28" height="28";
                    h1 { "cq-shim" }
                    span.quiet { (status.release) }
                    nav { a href="metrics" { "Metrics" } a href="v1/status" { "JSON" } }
                }
                main {
                    (cluster::render(&status, strays))
                    @match &listing {
                        Ok((overview, page)) => (list(overview, summary.as_ref(), search, *page)),
                        Err(error) => p.notice.bad { b { "The CQs can't be listed. " } (text(&error.to_string())) },
                    }
                }
                footer.quiet { "Read-only. CQs that the ConfigNodes run themselves are not shown; SHOW CQS lists both kinds." }
            }
        }
    };
    Html(page.into_string())
}

/// The CQs of a page, and its number. One past the end, as after a DROP, becomes the last.
async fn find(shim: &Cqs, search: &str, page: Option<usize>) -> Result<(Overview, usize), Refusal> {
    let ask = |page: usize| {
        shim.leader
            .submit::<Overview>(Request::Overview(OverviewQuery {
                search: search.to_owned(),
                offset: (page - 1).saturating_mul(CQS_A_PAGE),
                limit: CQS_A_PAGE,
            }))
    };
    let page = page.unwrap_or(1).max(1);
    let overview = ask(page).await?;
    match last_page(&overview) {
        last if last < page => Ok((ask(last).await?, last)),
        _ => Ok((overview, page)),
    }
}

fn last_page(overview: &Overview) -> usize {
    overview.matching.div_ceil(CQS_A_PAGE).max(1)
}

fn list(overview: &Overview, summary: Option<&Summary>, search: &str, page: usize) -> Markup {
    let last = last_page(overview);
    html! {
        section {
            div.toolbar {
                h2 {
                    "Continuous queries "
                    span.quiet #count {
                        @if !search.is_empty() { (overview.matching) " of " }
                        (overview.total)
                    }
                }
                p.tally {
                    @for (&health, count) in summary.iter().flat_map(|summary| &summary.cqs) {
                        @if *count > 0 { span.badge.(cq::tone(health)) { (count) " " (health.name()) } }
                    }
                }
                form role="search" {
                    input type="search" name="q" value=(search) placeholder="Id or statement" aria-label="Id or statement";
                    button { "Search" }
                }
            }
            @if overview.total == 0 {
                p.card.empty { "The shim runs no CQ yet. Create one in SQL, with " code { "CREATE CQ" } "." }
            } @else if overview.matching == 0 {
                p.card.empty { "No id or statement holds “" (text(search)) "”. " a href="." { "Show all" } }
            }
            @for history in &overview.cqs { (cq::render(history)) }
            @if last > 1 {
                form.pager {
                    input type="hidden" name="q" value=(search);
                    button #previous name="page" value=(page - 1) disabled[page == 1] { "Previous" }
                    span.quiet { "Page " (page) " of " (last) }
                    button #next name="page" value=(page + 1) disabled[page == last] { "Next" }
                }
            }
        }
    }
}

/// Text from outside, with its control characters made visible and its length bounded.
fn text(text: &str) -> String {
    match text.char_indices().nth(TEXT_CHARS_MAX) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}
