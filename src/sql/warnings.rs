//! What surprises people about a valid statement.

use super::flaws;
use super::query::Query;
use super::{Explanation, Obstacle, runs_from};
use crate::calendar::{Occurrence, Span, Timestamp};
use crate::cq::{Model, Shape};

/// How many runs are searched for a partial bucket: four years of monthly ones.
const RUNS_SEARCHED: usize = 48;

impl Explanation {
    pub fn warnings(&self) -> Vec<String> {
        [sql_port(self), self.warnings_on_sql_port()].concat()
    }

    /// Without those that say that the statement needs that port.
    pub fn warnings_on_sql_port(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(durations) = self.statement.group_by_time(self.precision()) {
            warnings.extend(days_across_clock_change(self, durations));
            warnings.extend(partial_buckets(self, durations));
        }
        if *self.cq.shape() == Shape::Total {
            warnings.push(
                "the body has no GROUP BY time, so an aggregate is written at time 0 and each run \
             overwrites the last"
                    .to_owned(),
            );
        }
        if !self.statement.is_calendar() {
            warnings.extend(
                fixed_boundary(self)
                    .filter(|_| !self.statement.is_extended() && !self.statement.needs_login()),
            );
            warnings.extend(reads_own_results(self));
        }
        warnings.extend(capital_minutes(self));
        match Query::read(self.statement.query_body()) {
            Some(query) => {
                warnings.extend(idle_fill(self, &query));
                warnings.extend(idle_difference(self, &query));
                warnings.extend(by_position(&query));
            }
            None => warnings.extend(self.statement.unreadable_place().map(|place| {
                format!(
                    "{place}. If a DataNode accepts it, the CQ runs, but its rows can't be verified"
                )
            })),
        }
        warnings
    }
}

fn sql_port(explanation: &Explanation) -> Vec<String> {
    let is_calendar = explanation.statement.is_calendar();
    let obstacles = explanation.statement.obstacles(explanation.precision());
    let regrouping = regrouping(explanation);
    let describe = |obstacle| match obstacle {
        Obstacle::LongUnit => ("doesn't know `month` and `year`", "write mo and y"),
        Obstacle::Days => (
            "doesn't know `day`, `week` and `hour`",
            "there are only days of 24 hours",
        ),
        Obstacle::ShortDate => ("can't read that date", "write two digits for month and day"),
        Obstacle::FlattenedOrder => (
            "compares EVERY and RANGE with 30 days for 1mo and 365 for 1y",
            "write years as 12mo throughout",
        ),
        Obstacle::MonthlyStep => (
            "fails on a GROUP BY step with months once the source series exists",
            &*regrouping,
        ),
    };
    let warn = |(fault, remedy)| {
        if is_calendar {
            format!("this needs the SQL port, as a DataNode {fault}; without it, {remedy}")
        } else {
            // The SQL port passes a fixed CQ on unchanged.
            format!("this will be refused, as a DataNode {fault}: {remedy}")
        }
    };
    if explanation.statement.model() == Model::Table {
        return vec![
            "this needs the SQL port and a login, as the table model has no CQs".to_owned(),
        ];
    } else if explanation.statement.has_extensions() {
        // They take any statement to the SQL port, where the rest is no obstacle.
        return vec!["this needs the SQL port, as a DataNode doesn't know OR REPLACE, IF NOT EXISTS and WITH".to_owned()];
    }
    obstacles.into_iter().map(describe).map(warn).collect()
}

/// How to get the rows of a monthly GROUP BY step past a DataNode's own port.
fn regrouping(explanation: &Explanation) -> String {
    let (cq, precision) = (explanation.cq.definition(), explanation.precision());
    let offsets = [cq.start_offset, cq.end_offset];
    let is_one_bucket = (cq.grouping.iter())
        .flat_map(|grouping| [grouping.interval, grouping.step])
        .all(|span| span.covers(1, offsets, precision));
    if !is_one_bucket {
        return "create the CQ before its source series".to_owned();
    }
    let runs = runs_from(explanation.cq.schedule(), explanation.created).take(RUNS_SEARCHED);
    let longest = runs.map(|run| run.end.0.abs_diff(run.start.0)).max();
    let days = longest.unwrap_or(0) / precision.ticks_per_day().unsigned_abs() + 1;
    format!(
        "write EVERY {} and group by a fixed interval longer than any window, \
         such as GROUP BY({days}d)",
        explanation.span(cq.every)
    )
}

/// A time within a year from `start` at which the zone's offset is not that at `reference`.
fn other_offset(
    explanation: &Explanation,
    reference: Timestamp,
    start: Timestamp,
) -> Option<Timestamp> {
    let precision = explanation.precision();
    let offset_at = |time| explanation.zone().offset_at(time, precision);
    let days = (0..=366).map_while(|day| start.0.checked_add(day * precision.ticks_per_day()));
    days.map(Timestamp)
        .find(|&time| offset_at(time) != offset_at(reference))
}

fn days_across_clock_change(explanation: &Explanation, [_, step]: [Span; 2]) -> Option<String> {
    if step.is_calendar() || step.ticks % explanation.precision().ticks_per_day() != 0 {
        return None;
    }
    let Occurrence { start, end, .. } = *explanation.runs.first()?;
    // A lone bucket begins with its window, which months keep at its local time.
    let is_lone = step.ticks.unsigned_abs() >= end.0.abs_diff(start.0);
    if is_lone && explanation.cq.definition().every.is_calendar() {
        return None;
    }
    let moved = other_offset(explanation, start, start)?;
    Some(format!(
        "these buckets are whole days of 24 hours, so they leave their local time at a clock \
         change, as from {} to {}; 1day follows the calendar",
        explanation.time(start),
        explanation.time(moved),
    ))
}

fn partial_buckets(explanation: &Explanation, [interval, step]: [Span; 2]) -> Option<String> {
    let schedule = explanation.cq.schedule();
    let is_cut = |run: &Occurrence| {
        if explanation.cq.definition().grouping.is_some() {
            let last = schedule.grid(run, interval, step).last_before(run.end);
            return last.is_some_and(|bucket| bucket.end > run.end);
        }
        let length = run.end.0.abs_diff(run.start.0);
        let (interval, step) = (interval.ticks.unsigned_abs(), step.ticks.unsigned_abs());
        // One long bucket is the way to a row a month without the SQL port.
        let is_deliberate = step >= length && explanation.cq.definition().is_calendar();
        !is_deliberate && length.saturating_sub(1) % step + 1 < interval
    };
    let mut runs = runs_from(schedule, explanation.created).take(RUNS_SEARCHED);
    let run = runs.find(is_cut)?;
    let is_sliding = step.least_excess(interval, explanation.precision()) < 0;
    Some(format!(
        "{}buckets are cut at the window's end, so run {} writes a partial one, shorter than {}",
        if is_sliding { "sliding " } else { "" },
        run.index.0,
        explanation.span(interval),
    ))
}

/// Only a fixed CQ is accepted with this.
fn reads_own_results(explanation: &Explanation) -> Option<String> {
    let target = flaws::feedback(&Query::read(explanation.statement.query_body())?)?;
    Some(format!(
        "the query also reads {target}, which it writes, so a window that runs again reads its own \
         results: give INTO a series that the query doesn't read"
    ))
}

/// A fixed CQ keeps the BOUNDARY that the DataNode computes, which is not always ours.
fn fixed_boundary(explanation: &Explanation) -> Option<String> {
    let (statement, boundary) = (&explanation.statement, explanation.cq.definition().boundary);
    let cause = if statement.boundary_has_months() {
        "it can get the length of a month wrong: write the resulting date-time"
    } else if statement.boundary_is_local()
        && other_offset(explanation, boundary, explanation.created).is_some()
    {
        "it gives a date-time the zone's offset on the day of creation: write the offset"
    } else {
        return None;
    };
    Some(format!(
        "a fixed CQ keeps the DataNode's reading of BOUNDARY, which may not be {}, as {cause}",
        explanation.time(boundary)
    ))
}

fn capital_minutes(explanation: &Explanation) -> Option<String> {
    let mut durations = explanation.statement.durations();
    let typed = durations.find(|one| one.has_capital_minutes())?.text();
    Some(format!(
        "{typed} is in minutes, as M is a minute in any letter case: write mo for months, or m"
    ))
}

fn has_one_row(explanation: &Explanation) -> bool {
    let (cq, precision) = (explanation.cq.definition(), explanation.precision());
    let offsets = [cq.start_offset, cq.end_offset];
    match *explanation.cq.shape() {
        Shape::Total => true,
        Shape::Buckets { step, .. } => {
            step.covers(1, offsets, precision) || step.exceeds(offsets, precision)
        }
        Shape::Points | Shape::Window => false,
    }
}

fn idle_difference(explanation: &Explanation, query: &Query<'_>) -> Option<String> {
    (query.expressions.is_over_aggregates && has_one_row(explanation)).then(|| {
        "each window has one row, so a function such as diff(sum(s)) has none before it and \
         writes nothing; write a longer RANGE"
            .to_owned()
    })
}

fn idle_fill(explanation: &Explanation, query: &Query<'_>) -> Option<String> {
    let cause = if !query.has_fill {
        return None;
    } else if !flaws::can_have_nulls(query) && query.expressions.has_aggregate() {
        "a count is 0 where there are no points"
    } else if !flaws::can_have_nulls(query) {
        "one series has a value in each of its rows; to fill times without a point, use GROUP BY"
    } else if query.fills_from_neighbours && has_one_row(explanation) {
        "each window has one row, and FILL sees none outside it; write a longer RANGE"
    } else {
        return None;
    };
    Some(format!("FILL has no effect, as {cause}"))
}

/// A calendar CQ is refused for this, and a fixed CQ may do it as on stock.
fn by_position(query: &Query<'_>) -> Option<String> {
    query.is_by_position().then(|| {
        "INTO's list is matched by position to what the wildcard finds, so a series that is added \
         or deleted moves figures to other targets; with a login, cq-shim writes nothing while the \
         names don't line up"
            .to_owned()
    })
}
