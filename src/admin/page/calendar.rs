//! A CQ's periods as cells, each of which names its own time.

use maud::{Markup, html};

use super::{address, link};
use crate::admin::words::LocalTime;
use crate::calendar::{Precision, Span, Timestamp};
use crate::cq::TimeRange;
use crate::engine::{Calendar, Cell, CqStatus, Outcome};

const WEEKDAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// How the cells of one length are named and grouped, as `strftime` patterns.
#[derive(Clone, Copy)]
struct Scale {
    /// Its class, which sets the columns.
    class: &'static str,
    name: &'static str,
    group: &'static str,
    /// A cell's column, from 1, where the columns have a meaning.
    column: &'static str,
}

fn ticks(times: &TimeRange) -> i64 {
    times.end.0.saturating_sub(times.start.0)
}

impl Scale {
    fn of(times: &TimeRange, local: &LocalTime, precision: Precision) -> Self {
        let at = |pattern, time| {
            local
                .zone
                .format_as(pattern, time, precision)
                .unwrap_or_default()
        };
        let both = |pattern, texts: &[&str]| {
            [times.start, times.end]
                .iter()
                .all(|time| texts.contains(&&*at(pattern, *time)))
        };
        let minutes = ticks(times) / precision.ticks_per_second() / 60;
        let month = if both("%d %R", &["01 00:00"]) {
            "%b %Y"
        } else {
            "%-d %b %Y"
        };
        let is_quarter = month == "%b %Y" && both("%m", &["01", "04", "07", "10"]);
        let (class, name, group, column) = match minutes / 60 {
            _ if both("%m-%d %R", &["01-01 00:00"]) => ("other", "%Y", "", ""),
            8_000.. => ("other", month, "", ""),
            2_100..2_300 if is_quarter => ("quarters", "Q%q %Y", "%Y", "%q"),
            746.. => ("other", month, "%Y", ""),
            670.. => ("months", month, "%Y", "%m"),
            27.. => ("other", "%-d %b %Y", "%Y", ""),
            22.. => ("days", "%-d %b %Y", "%B %Y", "%u"),
            _ if minutes >= 10 => ("other", "%-d %b %Y %R", "%A %-d %B %Y", ""),
            _ if minutes >= 1 => ("other", "%-d %b %Y %T", "%A %-d %B %Y, %H:00", ""),
            _ => ("other", "%-d %b %Y %T", "%A %-d %B %Y, %R", ""),
        };
        Self {
            class,
            name,
            group,
            column,
        }
    }
}

/// With its meaning, for the legend.
fn describe(outcome: Outcome) -> (&'static str, &'static str, &'static str) {
    match outcome {
        Outcome::Provisional => (
            "provisional",
            "good",
            "It has run, and a run may still write it",
        ),
        Outcome::Final => (
            "final",
            "good",
            "It has run, and only a logged revision changes it",
        ),
        Outcome::Revised => ("revised", "good", "A revision has changed its rows"),
        Outcome::Closed => ("closed", "good", "Nothing changes its rows"),
        Outcome::Adjusted => (
            "adjusted",
            "info",
            "It is closed, and a later correction is in the log",
        ),
        Outcome::Blank => (
            "no rows",
            "idle",
            "It has run, and its targets have no row there",
        ),
        Outcome::Empty => (
            "no source",
            "bad",
            "It has run over a source that doesn't exist",
        ),
        Outcome::Failed => ("failed", "bad", "Its run has failed"),
        Outcome::Expired => ("expired", "bad", "A TTL removed points that it needed"),
        Outcome::Skipped => ("skipped", "bad", "It was passed over"),
        Outcome::Wrong => ("wrong", "bad", "Its rows differ from what the query gives"),
        Outcome::Held => ("held", "bad", "A change is logged, and was not made"),
        Outcome::OverGap => (
            "over a gap",
            "info",
            "It holds an accepted gap of a CQ that it reads",
        ),
        Outcome::Partial => ("in part", "warn", "Only a part of it has run"),
        Outcome::OutOfDate => ("to redo", "warn", "It will run again"),
        Outcome::Due => ("due", "warn", "It should have run by now"),
        Outcome::Waiting => ("waiting", "warn", "Another CQ holds it back"),
        Outcome::Backfilling => ("backfilling", "info", "A backfill has yet to reach it"),
        Outcome::SoFar => ("so far", "info", "A later run will complete its rows"),
        Outcome::EarlierQuery => (
            "old query",
            "info",
            "A query that has been replaced wrote it",
        ),
        Outcome::Paused => ("paused", "idle", "It runs when the CQ is resumed"),
        Outcome::Accepted => (
            "accepted gap",
            "idle",
            "It may lack right rows, and that was accepted",
        ),
        Outcome::NotRun => (
            "not run",
            "idle",
            "It is from before the CQ, and was not backfilled",
        ),
        Outcome::Unknown => ("no record", "idle", "It is from before the shim had the CQ"),
        Outcome::Coming => ("coming", "coming", "It isn't due yet"),
    }
}

pub(super) fn word_and_class(outcome: Outcome) -> (&'static str, &'static str) {
    let (word, class, _) = describe(outcome);
    (word, class)
}

/// Days for a window of months, to the nearest where the clocks change in it.
fn length(times: &TimeRange, precision: Precision) -> String {
    let (ticks, day) = (ticks(times), precision.ticks_per_day());
    match ticks >= 27 * day {
        true => format!("{} days", (ticks - day / 2) / day + 1),
        false => Span::fixed(ticks).display(precision).to_string(),
    }
}

fn name(times: &TimeRange, local: &LocalTime, precision: Precision) -> String {
    let (pattern, full) = (
        Scale::of(times, local, precision).name,
        local.full(times.start),
    );
    let at = |time| local.zone.format_as(pattern, time, precision);
    let Some(name) = at(times.start) else {
        return full;
    };
    // When the clocks go back, two cells have the same time.
    let half_hour = 1_800 * precision.ticks_per_second();
    let mut near = [-4, -2, -1, 1, 2, 4]
        .into_iter()
        .map(|count| times.start.0.saturating_add(count * half_hour));
    match full.rsplit_once(' ') {
        Some((_, offset))
            if name.contains(':')
                && near.any(|time| at(Timestamp(time)).as_ref() == Some(&name)) =>
        {
            format!("{name} {offset}")
        }
        _ => name,
    }
}

fn cell(cell: &Cell, cq: &CqStatus, local: &LocalTime) -> Markup {
    let (times, (word, class)) = (&cell.times, word_and_class(cell.outcome));
    let (from, to) = (local.full(times.start), local.full(times.end));
    let has_changes = cell.is_revised || matches!(cell.outcome, Outcome::Held | Outcome::Adjusted);
    html! {
        li.cell.(class).revised[cell.outcome == Outcome::Revised] aria-current=[cell.is_open.then_some("time")]
            title={ (from) " to " (to) } data-day=[local.zone.format_as("%-d", times.start, cq.precision)] {
            span.name { (name(times, local, cq.precision)) }
            span.result {
                @if has_changes {
                    a href=(link("changes", &[("id", &cq.id), ("from", &from), ("to", &to)])) { (word) }
                } @else { (word) }
            }
            span.length {
                (length(times, cq.precision))
                @if cq.schedule_from == Some(times.start) { ", new schedule" }
            }
        }
    }
}

/// The latest few, for the list.
pub(super) fn strip(cq: &CqStatus, calendar: &Calendar) -> Markup {
    let local = LocalTime::of(cq);
    html! {
        ol.cells { @for one in &calendar.cells { (cell(one, cq, &local)) } }
        a.more href=(address(&cq.id)) {
            @if calendar.has_earlier { "Earlier periods, statement and runs" } @else { "Statement and runs" }
        }
    }
}

/// By year, month, day or hour, the latest group first. `path` is that of the page.
pub(super) fn groups(cq: &CqStatus, calendar: &Calendar, path: &str) -> Markup {
    let (local, cells) = (LocalTime::of(cq), &calendar.cells);
    let Some(longest) = cells.iter().max_by_key(|cell| ticks(&cell.times)) else {
        return html! { p.quiet { "No period is on record up to that time." } };
    };
    // A change of schedule has a shorter period, which must not split its year.
    let scale = Scale::of(&longest.times, &local, cq.precision);
    let at = |pattern, cell: &Cell| {
        (local
            .zone
            .format_as(pattern, cell.times.start, cq.precision))
        .unwrap_or_default()
    };
    let up_to = |time| link(path, &[("id", &cq.id), ("until", &local.full(time))]);
    let mut shown = Vec::from_iter(cells.iter().map(|cell| cell.outcome));
    shown.sort();
    shown.dedup();
    html! {
        @for cells in cells.chunk_by(|one, next| at(scale.group, one) == at(scale.group, next)).rev() {
            @if !scale.group.is_empty() { h4 { (at(scale.group, &cells[0])) } }
            ol.cells.(scale.class) {
                @if scale.class == "days" { @for day in WEEKDAYS { li.weekday.quiet aria-hidden="true" { (day) } } }
                @for _ in 1..at(scale.column, &cells[0]).parse().unwrap_or(1) { li.blank aria-hidden="true" {} }
                @for one in cells { (cell(one, cq, &local)) }
            }
        }
        dl.legend {
            @for (word, class, meaning) in shown.into_iter().map(describe) {
                div { dt.badge.(class) { (word) } dd.quiet { (meaning) } }
            }
        }
        @if calendar.has_earlier || calendar.later.is_some() {
            nav.pager {
                @if calendar.has_earlier { a #earlier href=(up_to(Timestamp(cells[0].times.start.0 - 1))) { "Earlier periods" } }
                @if let Some(time) = calendar.later { a #later href=(up_to(time)) { "Later periods" } }
            }
        }
    }
}
