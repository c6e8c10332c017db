//! The first page: the cluster, and the CQs with the worst first.

use axum::extract::{Query, State};
use maud::{Markup, html};
use tokio::time::timeout;

use super::{
    ANSWER_LIMIT, Html, Parameters, Shim, address, ask, calendar, class, cluster, cq, document,
    link, text,
};
use crate::admin::words::Tone;
use crate::engine::{Health, Overview, OverviewQuery, Refusal, Request};
use crate::proxy::Cqs;

const CQS_A_PAGE: usize = 20;
const BACKFILLING: &str = "backfilling";

struct Place<'a> {
    search: &'a str,
    health: Option<Health>,
    is_backfilling: bool,
    /// From 1.
    page: usize,
}

impl Place<'_> {
    fn state(&self) -> &str {
        self.health.map_or(
            if self.is_backfilling { BACKFILLING } else { "" },
            Health::name,
        )
    }

    fn link(&self, page: usize) -> String {
        let (state, page) = (self.state(), page.to_string());
        link(
            ".",
            &[("q", self.search), ("state", state), ("page", &page)],
        )
    }
}

pub(super) async fn page(State(shim): Shim, Query(parameters): Parameters) -> Html {
    let given = |name| parameters.get(name).map_or("", |value| value.trim());
    let is_asked = |health: &Health| health.name().eq_ignore_ascii_case(given("state"));
    let mut place = Place {
        search: given("q"),
        health: Health::ALL.into_iter().find(is_asked),
        is_backfilling: given("state").eq_ignore_ascii_case(BACKFILLING),
        page: given("page").parse().unwrap_or(1).max(1),
    };
    let strays = timeout(ANSWER_LIMIT, shim.find_strays());
    let (strays, overview) = tokio::join!(strays, find(&shim, &mut place));
    let strays = strays.ok().and_then(Result::ok).unwrap_or_default();
    let status = shim.leader.status();
    let worst = overview
        .as_ref()
        .ok()
        .and_then(|all| all.tally.first_key_value());
    let unwell = (worst.filter(|(health, _)| **health < Health::Paused))
        .map(|(health, count)| format!("{count} {}", health.name()));
    let trouble = cluster::trouble(&status, overview.is_ok())
        .map(str::to_owned)
        .or(unwell);
    let content = html! {
        (cluster::render(&status, overview.is_ok(), shim.options.legacy_calendar, &strays))
        section { @match &overview {
            Ok(overview) => (render(overview, &place)),
            Err(error) => p.notice.bad { b { "The CQs can't be listed: " } (text(&error.to_string())) },
        } }
    };
    document(
        &trouble.map_or("cq-shim status".to_owned(), |trouble| {
            format!("{trouble} · cq-shim status")
        }),
        content,
    )
}

/// A page past the end, as after a DROP, becomes the last.
async fn find(shim: &Cqs, place: &mut Place<'_>) -> Result<Overview, Refusal> {
    loop {
        let query = OverviewQuery {
            search: place.search.to_owned(),
            health: place.health,
            is_backfilling: place.is_backfilling,
            offset: (place.page - 1).saturating_mul(CQS_A_PAGE),
            limit: CQS_A_PAGE,
        };
        let overview = ask(shim, Request::Overview(query)).await?;
        match last_page(&overview) {
            last if last < place.page => place.page = last,
            _ => return Ok(overview),
        }
    }
}

fn last_page(overview: &Overview) -> usize {
    overview.matching.div_ceil(CQS_A_PAGE).max(1)
}

fn render(overview: &Overview, place: &Place) -> Markup {
    let (page, last) = (place.page, last_page(overview));
    let total: usize = overview.tally.values().sum();
    let is_narrowed = !place.search.is_empty() || !place.state().is_empty();
    // A filter that is on shows, also once no CQ is left under it.
    let mut tally = overview.tally.clone();
    place.health.into_iter().for_each(|health| {
        tally.entry(health).or_default();
    });
    let tally = tally
        .into_iter()
        .map(|(health, count)| (health.name(), Tone::of(health), count));
    let backfills = (overview.backfilling > 0 || place.is_backfilling).then_some((
        BACKFILLING,
        Tone::Info,
        overview.backfilling,
    ));
    html! {
        div.toolbar {
            h2 {
                "Continuous queries "
                span.quiet #count { @if is_narrowed { (overview.matching) " of " } (total) }
            }
            p.tally {
                @for (state, tone, count) in tally.chain(backfills) {
                    a.badge.(class(tone)) data-key=(state) href=(link(".", &[("q", place.search), ("state", state)]))
                        aria-current=[(place.state() == state).then_some("true")] { (count) " " (state) }
                }
                @if is_narrowed { a #all href="." { "Show all" } }
            }
            form role="search" {
                input type="search" name="q" value=(place.search) placeholder="Id, statement, series or error" aria-label="Id, statement, series or error";
                @if !place.state().is_empty() { input type="hidden" name="state" value=(place.state()); }
                button { "Search" }
            }
        }
        div {
            @if total == 0 {
                p.card.empty { "The shim runs no CQ yet. Create one in SQL, with " code { "CREATE CQ" } "." }
            } @else if overview.matching == 0 {
                p.card.empty { "No CQ matches." }
            }
            @for (status, cells) in &overview.cqs {
                article.card.cq.(class(Tone::of(status.health))) data-key=(address(&status.id)) {
                    (cq::heading(status))
                    (calendar::strip(status, cells))
                }
            }
        }
        @if last > 1 {
            nav.pager {
                @if page > 1 { a #previous href=(place.link(page - 1)) { "Previous" } }
                span.quiet { "Page " (page) " of " (last) }
                @if page < last { a #next href=(place.link(page + 1)) { "Next" } }
            }
        }
    }
}
