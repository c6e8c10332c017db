//! Sizes the calls that cover several windows, by how long the earlier ones took.

use std::time::Duration;

use super::Job;
use super::choice::reads;
use super::lane::{Attempt, Task};
use crate::calendar::Timestamp;
use crate::cq::TimeRange;
use crate::engine::clock::Now;

/// Short enough that other CQs soon get the slot, and that little is lost when a call fails.
const CALL_TIME: Duration = Duration::from_secs(2);
/// Over a large fleet, a query takes about as long for one period as for several. So it may take
/// so many times as long as the one for a single period, up to a limit.
const LEAST_TIMES: u32 = 8;
const CALL_TIME_MAX: Duration = Duration::from_secs(20);
/// A quick call may have met no points, and says little about a much larger one.
const GROWTH_MAX: f64 = 64.0;
const SPLIT_INTO: i64 = 4;
/// After a failure, so many calls must succeed before they grow again.
const WARY_CALLS: u8 = 32;

/// How long a query may take, if one that can't be split took `least`.
fn time_allowed(least: Duration) -> Duration {
    (least * LEAST_TIMES).clamp(CALL_TIME, CALL_TIME_MAX)
}

/// By how much the next query may cover more than one that `took` so long.
pub fn growth(least: Duration, took: Duration) -> f64 {
    time_allowed(least).div_duration_f64(took).min(GROWTH_MAX)
}

#[derive(Default)]
pub struct Pace {
    /// The time that one call may cover. It starts at none, which means one window.
    span_ticks: i64,
    /// How long the last call for a single window took.
    least_ms: u32,
    wary_calls: u8,
}

impl Pace {
    pub fn succeeded(&mut self, span_ticks: i64, took: Duration) {
        self.wary_calls = self.wary_calls.saturating_sub(1);
        let factor = growth(self.least(), took);
        let fits = (span_ticks as f64 * factor) as i64;
        if factor < 1.0 {
            self.span_ticks = fits;
        } else if self.wary_calls == 0 {
            self.span_ticks = self.span_ticks.max(fits);
        }
    }

    pub fn note_single(&mut self, took: Duration) {
        self.least_ms = took.min(CALL_TIME_MAX).as_millis() as u32;
    }

    fn least(&self) -> Duration {
        Duration::from_millis(self.least_ms.into())
    }

    pub fn split(&mut self, span_ticks: i64) {
        (self.span_ticks, self.wary_calls) = (span_ticks / SPLIT_INTO, WARY_CALLS);
    }

    /// A shorter part of a call would mostly add the cost of starting a query.
    pub fn part_ticks_min(&self) -> i64 {
        let share = (self.least() * LEAST_TIMES).div_duration_f64(time_allowed(self.least()));
        (self.span_ticks as f64 * share) as i64
    }

    pub fn is_wary(&self) -> bool {
        self.wary_calls > 0
    }

    /// A window's own buckets share calls from the start, as they do on a stock ConfigNode.
    pub fn span_in_window(&self) -> Option<i64> {
        self.is_wary().then_some(self.span_ticks)
    }
}

impl Job {
    /// `attempt` with as many of the following windows as may go with it, if any may.
    pub(super) fn merged(
        &self,
        attempt: &Attempt,
        now: Now,
        must_wait: impl Fn(&TimeRange) -> bool,
    ) -> Option<Attempt> {
        let (task, work) = (&attempt.task, &attempt.work);
        let (from, cq) = (reads(work).start, self.cq_for(attempt.query));
        if !cq.may_merge()
            || from < cq.oldest(self.expiry(attempt.query, self.is_forced(task), now))
        {
            return None;
        }
        let (until, due) = (self.until(task, now), self.due_until(now)?);
        let mut span_ticks = self.pace.span_ticks;
        let (_, query_end) = self.query_for(task, from);
        loop {
            let bound = Timestamp(from.0.saturating_add(span_ticks)).min(query_end);
            let merged = match task {
                Task::Scheduled => cq.merge_scheduled(work, bound.min(due)),
                Task::Backfill(range) => cq.merge_again(work, range.end, bound, until),
                Task::Rerun(_, end) => cq.merge_again(work, *end, bound, until),
                Task::Refresh => None,
            }?;
            let merged = Attempt::new(task.clone(), attempt.query, merged);
            if !must_wait(&reads(&merged.work)) && !merged.is_early(now) {
                return Some(merged);
            }
            span_ticks = merged.work.window.end.0.saturating_sub(from.0) / 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_grow_also_where_each_has_a_large_fixed_cost() {
        for (single_ms, spans) in [(50, 40), (2_500, 8), (10_000, 2), (40_000, 0)] {
            let (mut pace, took) = (Pace::default(), Duration::from_millis(single_ms));
            pace.note_single(took);
            pace.succeeded(1, took);
            assert_eq!(pace.span_ticks, spans, "{single_ms}");
        }
    }
}
