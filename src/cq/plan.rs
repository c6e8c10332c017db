//! The planner. Every call to a DataNode, of any kind of run, comes from [`Cq::plan`].
//!
//! It keeps two rules. No call starts where a TTL has removed points. And a bucket that its window
//! cuts short is computed as far as any later window takes it, so running again never shrinks a row.

use std::time::Duration;

use super::buckets::Buckets;
use super::{Cq, Expiry, Shape, TimeRange, Work};
use crate::calendar::{Index, Occurrence, Timestamp};

/// How many windows are searched for the last that has a bucket.
const LATER_WINDOWS_MAX: usize = 64;

/// One executeCQ call: a query over `[start, end)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub query_body: String,
    pub start: Timestamp,
    pub end: Timestamp,
    /// The times that its rows can have.
    pub rows: TimeRange,
    /// Whether a later call will give one of its rows another figure from the same points.
    pub is_partial: bool,
    /// Whether it can be split into calls that the statement would have made anyway.
    pub is_merged: bool,
    /// How long it may run before a point that it needs expires.
    pub time_left: Option<Duration>,
    /// An offset to send in place of the CQ's zone.
    pub offset: Option<String>,
}

/// What to do about the first periods of some work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// The periods before this can't be computed rightly, because of a TTL.
    pub expired_until: Timestamp,
    pub call: Option<Call>,
    /// The call computes the periods from here to `end`.
    pub start: Timestamp,
    /// Where the next step begins.
    pub end: Timestamp,
}

impl Cq {
    /// The next step of `work`. No call reaches past `until`.
    pub fn plan(&self, work: &Work, until: Timestamp, expiry: Expiry) -> Step {
        let (window, periods) = (&work.window, &work.periods);
        if let Some(piece) = self.earlier_at(periods.start) {
            return piece.plan(work, until.min(piece.bounds.end), expiry);
        } else if let Some(end) = self.end_of_few_ranges(periods) {
            let mut shorter = work.clone();
            shorter.periods.end = end;
            return self.plan(&shorter, until, expiry);
        }
        let window_start = window.start.max(self.bounds.start);
        let (from, oldest) = (periods.start.max(window_start), self.oldest(expiry));
        let expired = |until: Timestamp| Step {
            expired_until: until.min(periods.end),
            call: None,
            start: until.min(periods.end),
            end: until.min(periods.end),
        };
        let whole = |call| Step {
            expired_until: periods.start,
            call,
            start: periods.start,
            end: periods.end,
        };
        let mut step = match (self.shape(), self.buckets_of(work)) {
            _ if from >= periods.end => whole(None),
            (_, Some(buckets)) if let Some(first) = self.odd_bucket(&buckets, from) => {
                let (end, next) = (self.end_of(&first, work, until), Timestamp(from.0 + 1));
                let step = Step {
                    end: buckets.edge_from(next).min(periods.end),
                    ..whole(Some(Call {
                        query_body: self.grouped_by_ticks(end.0.saturating_sub(from.0)),
                        rows: from..next,
                        ..self.call(from, end, end < first.end)
                    }))
                };
                if from < oldest {
                    expired(step.end)
                } else {
                    step
                }
            }
            (_, Some(buckets)) => match buckets.first_from(from) {
                Some(first) if first.start >= periods.end => whole(None),
                None => whole(None),
                Some(_) if self.needs_neighbours() => {
                    self.plan_together(work, &buckets, until, oldest)
                }
                Some(first) if first.start < oldest => expired(buckets.edge_from(oldest)),
                Some(first) => self.plan_buckets(work, &buckets, first, until),
            },
            (Shape::Points, _) if from < oldest => expired(oldest),
            (Shape::Points, _) => whole(Some(self.call(from, periods.end.min(until), false))),
            _ if window_start < oldest => expired(periods.end),
            _ => whole(Some(self.call(
                window_start,
                window.end.min(until),
                until < window.end,
            ))),
        };
        if let Some(call) = &mut step.call {
            call.is_merged |= work.windows > 1;
            call.time_left = self.time_left(call.start, expiry);
            self.restrict_to_time_of_use(call);
        }
        step
    }

    /// The calls of a window that runs on time, with no TTL.
    pub fn calls(&self, window: &Occurrence) -> Vec<Call> {
        self.calls_of(self.scheduled(*window), window.end)
    }

    pub(super) fn calls_of(&self, mut work: Work, until: Timestamp) -> Vec<Call> {
        let mut calls = Vec::new();
        while !work.periods.is_empty() {
            let step = self.plan(&work, until, Expiry::NEVER);
            calls.extend(step.call);
            work.periods.start = step.end;
        }
        calls
    }

    /// A bucket at `time` that needs a call of its own: the short one that leads to a new
    /// schedule, or one from which a DataNode would count other months.
    fn odd_bucket(&self, buckets: &Buckets, time: Timestamp) -> Option<TimeRange> {
        if time == self.bounds.start && !buckets.slide() {
            let cut = buckets.first_past(time).filter(|one| one.start < time);
            if let Some(cut) = cut {
                return Some(time..cut.end);
            }
        }
        let misleads = |one: &TimeRange| one.start == time && !buckets.as_data_node(time);
        (self.needs_neighbours().then(|| buckets.first_from(time))?).filter(misleads)
    }

    /// A DataNode counts GROUP BY's months from the call's start, which loses the day of the month
    /// after a short one. So such buckets are grouped by their exact length, and only neighbours
    /// of one length share a call, or months that it is sure to count as the shim does.
    fn plan_buckets(
        &self,
        work: &Work,
        buckets: &Buckets,
        first: TimeRange,
        until: Timestamp,
    ) -> Step {
        let (window_end, wanted_end) = (work.window.end, work.periods.end);
        let last = buckets.last_before(wanted_end).unwrap_or(first.clone());
        let last_end = self.end_of(&last, work, until);
        // One query cuts all the buckets that reach its end, and lays more than were asked for.
        let would_cut = buckets.slide() && (last_end > window_end || wanted_end < window_end);
        let (call, end) = if buckets.are_calendar() || (would_cut && buckets.are_few()) {
            let first_end = self.end_of(&first, work, until);
            let span = work.span_ticks_max.unwrap_or(i64::MAX);
            let limit = Timestamp(first.start.0.saturating_add(span));
            let limit = limit.min(last.end).min(window_end).min(until);
            let end = buckets.even_until(&first, limit).unwrap_or(first_end);
            let months = work
                .may_count_months
                .then(|| buckets.months_until(&first, limit));
            let call = match months.flatten().filter(|(last, _)| last.end > end) {
                Some((last, zone)) => Call {
                    query_body: self.grouped_by(&format!("{}mo", buckets.months())),
                    rows: first.start..Timestamp(last.start.0 + 1),
                    is_merged: true,
                    offset: Some(zone.wire_id().to_owned()),
                    ..self.call(first.start, last.end, false)
                },
                None => {
                    let length = first_end.0.saturating_sub(first.start.0);
                    Call {
                        query_body: self.grouped_by_ticks(length),
                        rows: first.start..Timestamp(end.0 - length + 1),
                        is_merged: end > first_end,
                        ..self.call(first.start, end, end < first.end)
                    }
                }
            };
            let next = buckets.edge_from(call.rows.end);
            (call, next.min(wanted_end))
        } else if would_cut {
            (self.call(first.start, until, true), wanted_end)
        } else {
            let mut call = Call {
                rows: first.start..Timestamp(last.start.0 + 1),
                ..self.call(
                    first.start,
                    last_end.max(window_end.min(wanted_end).min(until)),
                    last_end < last.end,
                )
            };
            if let Some(length) = work
                .period_ticks
                .filter(|_| self.definition().grouping.is_some())
            {
                call.query_body = self.grouped_by_ticks(length);
            }
            (call, wanted_end)
        };
        Step {
            expired_until: work.periods.start,
            call: Some(call),
            start: work.periods.start,
            end,
        }
    }

    /// FILL, DIFF and the like get every bucket of the window that is whole, in one call.
    fn plan_together(
        &self,
        work: &Work,
        buckets: &Buckets,
        until: Timestamp,
        oldest: Timestamp,
    ) -> Step {
        let (window, periods) = (&work.window, &work.periods);
        let end = window.end.min(until);
        let first_from = |time| {
            let first = buckets.first_from(time)?;
            match buckets.as_data_node(first.start) {
                true => Some(first),
                false => buckets.first_from(Timestamp(first.start.0 + 1)),
            }
        };
        let whole_first = first_from(self.bounds.start);
        let first = first_from(oldest.max(self.bounds.start)).filter(|one| one.start < end);
        let call = first
            .as_ref()
            .zip(buckets.last_before(end))
            .map(|(first, last)| {
                let end = match self.end_of(&last, work, until) {
                    further if further > end && buckets.slide() => until,
                    further => further.max(end),
                };
                let mut call = self.call(first.start, end, end < last.end);
                if let Shape::Buckets { durations_at, .. } = self.shape() {
                    // A DataNode knows only the short units.
                    let typed =
                        self.definition().query_body[durations_at.clone()].to_ascii_lowercase();
                    call.query_body =
                        self.grouped_by(&typed.replace("month", "mo").replace("year", "y"));
                }
                call
            });
        // The call's first bucket has none before it, so it is right only if it never had one.
        let second = first
            .as_ref()
            .map(|one| buckets.edge_from(Timestamp(one.start.0 + 1)));
        let second = second
            .unwrap_or(periods.end)
            .clamp(periods.start, periods.end);
        let is_intact = first.is_some() && first == whole_first;
        let covered = work.schedule.end_before(window.index);
        let overlaps = first.is_some_and(|one| covered.is_ok_and(|end| end > one.start));
        Step {
            expired_until: if is_intact { periods.start } else { second },
            call,
            start: if is_intact && !overlaps {
                periods.start
            } else {
                second
            },
            end: periods.end,
        }
    }

    /// Where the last window that has this bucket cuts it.
    fn end_of(&self, bucket: &TimeRange, work: &Work, until: Timestamp) -> Timestamp {
        let (schedule, window) = (&work.schedule, &work.window);
        let mut end = window.end;
        if bucket.end > end && until > end {
            let last = schedule
                .last_starting_by(bucket.start)
                .unwrap_or(window.index);
            // Near a month's end, tomorrow's window may start where today's does, and has not run.
            let begun = schedule.first_ending_after(Timestamp(until.0 - 1));
            let last = begun.map_or(last, |begun| begun.min(last));
            let later = (window.index.0 + 1..=last.0).rev().take(LATER_WINDOWS_MAX);
            let mut later = later.flat_map(|index| schedule.occurrence(Index(index)));
            let has_it = |one: &Occurrence| {
                (self.buckets(schedule, *one)).is_some_and(|all| all.has_one_at(bucket.start))
            };
            end = later.find(has_it).map_or(end, |one| one.end.max(end));
        }
        bucket.end.min(end).min(until)
    }

    fn call(&self, start: Timestamp, end: Timestamp, is_partial: bool) -> Call {
        let is_total = *self.shape() == Shape::Total;
        Call {
            query_body: self.definition().query_body.clone(),
            start,
            end,
            rows: start..if is_total { start } else { end },
            is_partial,
            is_merged: false,
            time_left: None,
            offset: None,
        }
    }

    fn grouped_by_ticks(&self, length: i64) -> String {
        self.grouped_by(&format!("{length}{}", self.precision()))
    }

    fn grouped_by(&self, durations: &str) -> String {
        let mut query_body = self.definition().query_body.clone();
        if let Shape::Buckets { durations_at, .. } = self.shape() {
            query_body.replace_range(durations_at.clone(), durations);
        }
        query_body
    }
}
