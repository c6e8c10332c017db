//! A CQ's stored values over its periods.

use maud::{Markup, html};

use super::calendar::word_and_class;
use super::text;
use crate::admin::words::LocalTime;
use crate::calendar::Timestamp;
use crate::engine::{Cell, Details, Figures, Outcome};

const WIDTH: f64 = 1_000.0;
const HEIGHT: f64 = 100.0;

pub(super) fn render(details: &Details) -> Markup {
    let cells = &details.calendar.cells;
    let drawn = || details.figures.iter().filter(|one| !one.points.is_empty());
    html! {
        div.card #figures {
            @if let Some(cause) = &details.figures_error {
                p.quiet { "The figures can't be read: " (text(cause)) "." }
            } @else if drawn().next().is_none() {
                p.quiet { "These periods have no number to draw." }
            } @else {
                @for figures in drawn() { (chart(figures, cells, &LocalTime::of(&details.history.cq))) }
                p.key.quiet {
                    span.badge.idle { "closed" } span.badge.info { "revised" }
                    span.badge.bad { "gap" } span.badge.warn { "to run" }
                    @if details.has_more_series { "These are the first of its series." }
                }
            }
        }
    }
}

/// The colour behind a cell's values.
fn band(outcome: Outcome) -> Option<&'static str> {
    match (outcome, word_and_class(outcome).1) {
        (Outcome::Closed, _) => Some("idle"),
        (Outcome::Revised | Outcome::Adjusted, _) => Some("info"),
        (_, class) => Some(class).filter(|class| ["bad", "warn"].contains(class)),
    }
}

fn chart(figures: &Figures, cells: &[Cell], local: &LocalTime) -> Markup {
    let (start, end) = (cells[0].times.start, cells[cells.len() - 1].times.end);
    let x = |time: Timestamp| (time.0 - start.0) as f64 / (end.0 - start.0) as f64 * WIDTH;
    let values = || figures.points.iter().map(|(_, value)| *value);
    let (least, most) = (
        values().fold(f64::MAX, f64::min),
        values().fold(f64::MIN, f64::max),
    );
    let (bottom, top) = (least.min(0.0), most.max(0.0));
    // In halves, since the whole difference may not be a number.
    let y = |value: f64| {
        (top / 2.0 - value / 2.0) / (top / 2.0 - bottom / 2.0).max(f64::MIN_POSITIVE) * HEIGHT
    };
    // A row stands for its period, which ends with the next row or with its cell.
    let steps = figures
        .points
        .iter()
        .enumerate()
        .map(|(place, (time, value))| {
            let cell = &cells[cells
                .partition_point(|cell| cell.times.end <= *time)
                .min(cells.len() - 1)];
            let next = figures.points.get(place + 1).map_or(end, |(next, _)| *next);
            let (left, right) = (x(*time), x(next.min(cell.times.end)));
            let margin = (right - left) / 10.0;
            format!(
                "M{:.2} {:.1}V{:.1}H{:.2}V{:.1}",
                left + margin,
                y(0.0),
                y(*value),
                right - margin,
                y(0.0)
            )
        });
    let label = format!(
        "{} value(s) from {} to {}",
        figures.points.len(),
        least as f32,
        most as f32
    );
    html! {
        figure.chart {
            figcaption { code { (text(&figures.series)) } " " span.quiet { (label) } }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(label) {
                @for run in cells.chunk_by(|a, b| a.outcome == b.outcome) {
                    @let (from, to) = (run[0].times.start, run[run.len() - 1].times.end);
                    @if let Some(class) = band(run[0].outcome) {
                        rect.(class) x=(x(from)) width=(x(to) - x(from)) height=(HEIGHT) {
                            title { (local.window(from, to)) ": " (word_and_class(run[0].outcome).0) }
                        }
                    }
                }
                path d=(String::from_iter(steps)) {}
            }
            p.axis.quiet { span { (local.short(start)) } span { (local.short(end)) } }
        }
    }
}
