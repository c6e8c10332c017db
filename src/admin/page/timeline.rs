//! A CQ's past and coming windows side by side, each as wide as it is long.
//!
//! It is SVG because its widths are then attributes, and the page needs no inline style.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::text;
use crate::calendar::{Precision, Span, Timestamp, Zone};
use crate::cq::{Run, RunKind, RunResult};
use crate::engine::{CqHistory, Health};

const CELLS_MAX: usize = 15;
const COMING_MAX: usize = 3;
/// Widths in ordinary windows: of a stretch with no run on record, and of any number of skips.
const GAP_WIDTH: f64 = 0.3;
const SKIPS_WIDTH: f64 = 1.5;
const MONTHS: [&str; 12] = [
    "Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec",
];

struct Cell<'a> {
    start: Timestamp,
    end: Timestamp,
    windows: u64,
    /// Both its label and its class.
    result: &'static str,
    run: Option<&'a Run>,
}

/// A word for how a run ended.
pub(super) fn result_of(run: &Run) -> &'static str {
    match (run.result, run.kind) {
        (RunResult::Failed, _) => "failed",
        (RunResult::Expired, _) => "expired",
        (RunResult::Skipped, _) => "skipped",
        (RunResult::Succeeded, RunKind::Refresh) => "partial",
        (RunResult::Succeeded, RunKind::Backfill) => "filled",
        (RunResult::Succeeded, RunKind::Scheduled | RunKind::Rerun) => "ran",
    }
}

/// In the order of time. A window's latest run counts, unless the window is still to be run.
fn cells(history: &CqHistory) -> Vec<Cell<'_>> {
    let mut cells = BTreeMap::new();
    for run in history
        .runs
        .iter()
        .filter(|run| run.kind != RunKind::Refresh)
    {
        let Run {
            start,
            end,
            windows,
            ..
        } = *run;
        let (result, run) = (result_of(run), Some(run));
        cells.insert(
            (end, start),
            Cell {
                start,
                end,
                windows,
                result,
                run,
            },
        );
    }
    for window in history.coming.iter().take(COMING_MAX) {
        let (start, end) = (window.start, window.end);
        // A refresh ends where the clock stood.
        let is_its =
            |run: &&Run| run.start == start && (run.end == end || run.kind == RunKind::Refresh);
        let run = history.runs.iter().rfind(is_its);
        let is_due = window.execution <= history.now;
        let result = match (run.map(result_of), history.cq.health) {
            (Some(result @ "failed"), _) => result,
            (Some(result @ "partial"), _) if !is_due => result,
            _ if !is_due => "coming",
            (_, Health::Paused) => "paused",
            (_, Health::Waiting) => "waiting",
            _ => "due",
        };
        cells.insert(
            (end, start),
            Cell {
                start,
                end,
                windows: 1,
                result,
                run,
            },
        );
    }
    let older = cells.len().saturating_sub(CELLS_MAX);
    cells.into_values().skip(older).collect()
}

/// Where each cell begins and how wide it is, in per cent. The last ends at the right edge, so
/// the coming windows of all CQs stand under each other.
fn lay_out(cells: &[Cell], every: Span, precision: Precision) -> Vec<(f64, f64)> {
    let between = |from: Timestamp, to: Timestamp| to.0 as f64 - from.0 as f64;
    let length = |cell: &Cell| between(cell.start, cell.end).max(1.0);
    let singles = Vec::from_iter(cells.iter().filter(|cell| cell.windows <= 1).map(length));
    let mean = singles.iter().sum::<f64>() / singles.len() as f64;
    let days = every.months as f64 * 30.44 + every.days as f64;
    let step = days * precision.ticks_per_day() as f64 + every.ticks as f64;

    let (mut places, mut right) = (Vec::new(), 0.0);
    for (number, cell) in cells.iter().enumerate() {
        let is_far =
            |before: &Cell| between(before.end, cell.end) > (cell.windows as f64 + 0.5) * step;
        if cells[..number].last().is_some_and(is_far) {
            right += GAP_WIDTH;
        }
        let width = if cell.windows > 1 {
            SKIPS_WIDTH
        } else {
            length(cell) / mean
        };
        places.push((right, width));
        right += width;
    }
    let total = right.max(CELLS_MAX as f64);
    let scale = |(left, width)| {
        (
            (left + total - right) / total * 100.0,
            width / total * 100.0,
        )
    };
    places.into_iter().map(scale).collect()
}

/// A short name for the window that starts at a local time, and the year or day that it lies in.
fn names(local: &str, every: Span, precision: Precision) -> Option<(String, String)> {
    let (date, clock) = local.split_once(' ')?;
    let [day, month, year] = Vec::from_iter(date.rsplitn(3, '-')).try_into().ok()?;
    let month = *MONTHS.get(month.parse::<usize>().ok()? - 1)?;
    let date = format!("{} {month}", day.trim_start_matches('0'));
    let seconds = every.ticks / precision.ticks_per_second();
    Some(match (every.months, seconds) {
        (1.., _) if day == "01" => (month.to_owned(), year.to_owned()),
        _ if every.is_calendar() || seconds >= 86_400 => (date, year.to_owned()),
        (_, 60..) => (clock.get(..5)?.to_owned(), date),
        _ => (clock.get(..8)?.to_owned(), date),
    })
}

/// Days for a window of months, to the nearest where the clocks change in it.
fn length(cell: &Cell, precision: Precision) -> String {
    let (ticks, day) = (
        cell.end.0.saturating_sub(cell.start.0),
        precision.ticks_per_day(),
    );
    match cell.windows {
        2.. => format!("{} windows", cell.windows),
        _ if ticks >= 27 * day => format!("{} days", (ticks - day / 2) / day + 1),
        _ => Span::fixed(ticks).display(precision).to_string(),
    }
}

pub(super) fn render(history: &CqHistory, zone: &Zone) -> Markup {
    let (every, precision, now) = (history.cq.every, history.cq.precision, history.now);
    let cells = cells(history);
    let places = lay_out(&cells, every, precision);
    let local = |time| zone.format(time, precision);
    let named = |cell: &Cell| names(&local(cell.start), every, precision).unwrap_or_default();
    let names = Vec::from_iter(cells.iter().map(named));
    let percent = |share: f64| format!("{share:.3}%");
    let mut placed = cells.iter().zip(places.iter().copied());
    let now_at = placed
        .find(|(cell, _)| (cell.start..cell.end).contains(&now))
        .map(|(cell, (left, width))| {
            left + width * now.0.abs_diff(cell.start.0) as f64
                / cell.end.0.abs_diff(cell.start.0) as f64
        });
    html! {
        div.timeline tabindex="0" { svg role="list" aria-label="Windows" height="82" {
            line.axis x1="0" x2="100%" y1="42" y2="42" {}
            @if places.first().is_none_or(|&(left, _)| left > 20.0) {
                text.blank y="35" { "No earlier run on record" }
            }
            @for (number, (cell, &(left, width))) in cells.iter().zip(&places).enumerate() {
                @let (name, period) = &names[number];
                @if number == 0 || names[number - 1].1 != *period {
                    text.period x=(percent(left)) dx="3" y="11" { (period) }
                }
                svg.window.(cell.result) role="listitem" x=(percent(left)) width=(percent(width)) y="20" height="62" {
                    title {
                        (local(cell.start)) " to " (local(cell.end)) ": " (cell.result)
                        @if let Some(error) = cell.run.and_then(|run| run.error.as_ref()) { "\n" (text(error)) }
                    }
                    rect.ground width="100%" height="44" {}
                    rect x="2.5%" y="0.5" width="95%" height="43" rx="6" {}
                    text.name x="50%" y="19" { (name) }
                    text.result x="50%" y="34" { (cell.result) }
                    text.length x="50%" y="58" { (length(cell, precision)) }
                }
            }
            @if let Some(at) = now_at {
                svg.now x=(percent(at)) { title { "Now: " (local(now)) } path d="M-5 14h10l-5 8z" {} }
            }
        } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn span(text: &str) -> Span {
        Span::parse(text, Precision::Ms).unwrap()
    }

    fn cell(start: &str, end: &str, windows: u64) -> Cell<'static> {
        let zone = Zone::load("Europe/Berlin").unwrap();
        let [start, end] = [start, end].map(|time| zone.parse_time(time, Precision::Ms).unwrap());
        Cell {
            start,
            end,
            windows,
            result: "ran",
            run: None,
        }
    }

    #[test]
    fn a_window_is_named_as_finely_as_its_schedule_needs() {
        for (local, every, name, period) in [
            ("2024-02-01 00:00:00 +08:00", "3mo", "Feb", "2024"),
            ("2024-01-31 00:00:00 +08:00", "1mo", "31 Jan", "2024"),
            ("2024-12-01 00:00:00 +08:00", "1d", "1 Dec", "2024"),
            ("2024-03-05 06:00:00 -05:00", "1h", "06:00", "5 Mar"),
            ("2024-03-05 06:00:07.500 -05:00", "1s", "06:00:07", "5 Mar"),
        ] {
            let expected = Some((name.to_owned(), period.to_owned()));
            assert_eq!(names(local, span(every), Precision::Ms), expected);
        }
        assert_eq!(
            names("9000000000000000000", span("1d"), Precision::Ms),
            None
        );
    }

    #[test]
    fn a_length_is_the_calendars() {
        for (start, end, windows, expected) in [
            ("2024-02", "2024-03", 1, "29 days"),
            ("2024-03", "2024-04", 1, "31 days"),
            ("2024-10", "2024-11", 1, "31 days"),
            ("2024-03-31", "2024-04-01", 1, "23h"),
            ("2024-01", "2024-08", 7, "7 windows"),
        ] {
            assert_eq!(length(&cell(start, end, windows), Precision::Ms), expected);
        }
    }

    #[test]
    fn years_of_skips_or_of_nothing_leave_room_for_the_rest() {
        let cells = [
            cell("2010-01", "2010-02", 1),
            cell("2010-02", "2020-01", 119),
            cell("2024-01", "2024-02", 1),
        ];
        let places = lay_out(&cells, span("1mo"), Precision::Ms);
        let in_windows = |share: f64| (share * CELLS_MAX as f64 / 10.0).round() / 10.0;
        let places = Vec::from_iter(
            places
                .iter()
                .map(|&(left, width)| (in_windows(left), in_windows(width))),
        );
        assert_eq!(places, [(11.2, 1.0), (12.2, 1.5), (14.0, 1.0)]);
    }
}
