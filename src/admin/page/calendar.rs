//! A CQ's periods as cells, each of which names its own time.

use maud::{Markup, html};

use super::{address, link};
use crate::admin::words::LocalTime;
use crate::calendar::{Precision, Span, Timestamp};
use crate::cq::TimeRange;
use crate::engine::{Calendar, Cell, CqStatus, Outcome};

/// How the cells of one length are named and grouped, as `strftime` patterns.
#[derive(Clone, Copy, PartialEq)]
struct Scale {
    /// Its class, which sets the columns.
    class: &'static str,
    name: &'static str,
    group: &'static str,
    /// A cell's column, from 1, where the columns have a meaning.
    column: &'static str,
}

impl Scale {
    fn of(times: &TimeRange, local: &LocalTime, precision: Precision) -> Self {
        let at = |pattern, time| local.zone.format_as(pattern, time, precision);
        let both = |pattern, text: &str| {
            [times.start, times.end]
                .iter()
                .all(|time| at(pattern, *time).as_deref() == Some(text))
        };
        let minutes = times.end.0.saturating_sub(times.start.0) / precision.ticks_per_second() / 60;
        let month = if both("%d %R", "01 00:00") {
            "%b %Y"
        } else {
            "%-d %b %Y"
        };
        let (class, name, group, column) = match minutes / 60 {
            _ if both("%m-%d %R", "01-01 00:00") => ("other", "%Y", "", ""),
            8_000.. => ("other", month, "", ""),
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

fn word_and_class(outcome: Outcome) -> (&'static str, &'static str) {
    match outcome {
        Outcome::Filled => ("filled", "good"),
        Outcome::Closed => ("closed", "good"),
        Outcome::Adjusted => ("adjusted", "info"),
        Outcome::Empty => ("no rows", "bad"),
        Outcome::Failed => ("failed", "bad"),
        Outcome::Expired => ("expired", "bad"),
        Outcome::Skipped => ("skipped", "bad"),
        Outcome::Wrong => ("wrong", "bad"),
        Outcome::Held => ("held", "bad"),
        Outcome::OverGap => ("over a gap", "info"),
        Outcome::Partial => ("in part", "warn"),
        Outcome::OutOfDate => ("to redo", "warn"),
        Outcome::Due => ("due", "warn"),
        Outcome::Waiting => ("waiting", "warn"),
        Outcome::Backfilling => ("backfilling", "info"),
        Outcome::SoFar => ("so far", "info"),
        Outcome::EarlierQuery => ("old query", "info"),
        Outcome::Paused => ("paused", "idle"),
        Outcome::Accepted => ("accepted gap", "idle"),
        Outcome::NotRun => ("not run", "idle"),
        Outcome::Unknown => ("no record", "idle"),
        Outcome::Coming => ("coming", "coming"),
    }
}

/// Days for a window of months, to the nearest where the clocks change in it.
fn length(times: &TimeRange, precision: Precision) -> String {
    let (ticks, day) = (
        times.end.0.saturating_sub(times.start.0),
        precision.ticks_per_day(),
    );
    match ticks >= 27 * day {
        true => format!("{} days", (ticks - day / 2) / day + 1),
        false => Span::fixed(ticks).display(precision).to_string(),
    }
}

fn cell(cell: &Cell, local: &LocalTime, precision: Precision) -> Markup {
    let (times, (word, class)) = (&cell.times, word_and_class(cell.outcome));
    let name = Scale::of(times, local, precision).name;
    let name = local.zone.format_as(name, times.start, precision);
    html! {
        li.cell.(class) aria-current=[cell.is_open.then_some("time")]
            title={ (local.full(times.start)) " to " (local.full(times.end)) } {
            span.name { (name.unwrap_or_else(|| local.full(times.start))) }
            span.result { (word) }
            span.length { (length(times, precision)) }
        }
    }
}

/// The latest few, for the list.
pub(super) fn strip(cq: &CqStatus, calendar: &Calendar) -> Markup {
    let local = LocalTime::of(cq);
    html! {
        ol.cells { @for one in &calendar.cells { (cell(one, &local, cq.precision)) } }
        a.more href=(address(&cq.id)) {
            @if calendar.has_earlier { "Earlier periods, statement and runs" } @else { "Statement and runs" }
        }
    }
}

/// By year, month, day or hour, the latest group first.
pub(super) fn groups(cq: &CqStatus, calendar: &Calendar) -> Markup {
    let (local, precision) = (LocalTime::of(cq), cq.precision);
    let at = |pattern, cell: &Cell| {
        (local.zone.format_as(pattern, cell.times.start, precision)).unwrap_or_default()
    };
    let group = |cell: &Cell| {
        let scale = Scale::of(&cell.times, &local, precision);
        (at(scale.group, cell), scale.class, scale.column)
    };
    html! {
        @if calendar.cells.is_empty() { p.quiet { "No period is on record up to that time." } }
        @for cells in calendar.cells.chunk_by(|one, next| group(one) == group(next)).rev() {
            @let (heading, class, column) = group(&cells[0]);
            @if !heading.is_empty() { h4 { (heading) } }
            ol.cells.(class) {
                @for _ in 1..at(column, &cells[0]).parse().unwrap_or(1) { li.blank aria-hidden="true" {} }
                @for one in cells { (cell(one, &local, precision)) }
            }
        }
        @if let Some(first) = calendar.cells.first().filter(|_| calendar.has_earlier) {
            @let until = local.full(Timestamp(first.times.start.0 - 1));
            a.more #earlier href=(link("cq", &[("id", &cq.id), ("until", &until)])) { "Earlier periods" }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_names_its_year_and_has_the_calendars_length() {
        let local = LocalTime::new("Europe/Berlin", Precision::Ms).unwrap();
        for (start, end, name, long) in [
            ("2024-01", "2025-01", "2024", "366 days"),
            ("2024-04", "2025-04", "Apr 2024", "365 days"),
            ("2024-01", "2024-04", "Jan 2024", "91 days"),
            ("2024-02", "2024-03", "Feb 2024", "29 days"),
            ("2024-03", "2024-04", "Mar 2024", "31 days"),
            ("2024-10", "2024-11", "Oct 2024", "31 days"),
            ("2024-01-31", "2024-02-29", "31 Jan 2024", "29 days"),
            ("2024-03-31", "2024-04-01", "31 Mar 2024", "23h"),
            (
                "2024-03-05 06:00",
                "2024-03-05 07:00",
                "5 Mar 2024 06:00",
                "1h",
            ),
            (
                "2024-03-05 06:00:07",
                "2024-03-05 06:00:08",
                "5 Mar 2024 06:00:07",
                "1s",
            ),
        ] {
            let [start, end] =
                [start, end].map(|time| local.zone.parse_time(time, Precision::Ms).unwrap());
            let pattern = Scale::of(&(start..end), &local, Precision::Ms).name;
            assert_eq!(
                local.zone.format_as(pattern, start, Precision::Ms).unwrap(),
                name
            );
            assert_eq!(length(&(start..end), Precision::Ms), long);
        }
    }
}
