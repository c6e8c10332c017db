//! Runs again what ran too early, once a clock that was fast has been corrected.

use tracing::warn;

use super::Core;
use crate::calendar::{Index, Timestamp};
use crate::cq::Reason;
use crate::engine::clock::Now;
use crate::engine::queues::JobKey;

/// A smaller difference between the two clocks is jitter.
const STEP_MIN_S: i64 = 1;
/// After a larger step back, the latest window is in doubt however long ago it ran.
const LARGE_STEP_S: i64 = 60;
/// Unless the clock was seen to jump ahead first, a step back beyond this is taken for the error.
const BELIEVABLE_STEP_MAX_S: i64 = 40 * 86_400;

pub(super) struct ClockSteps {
    last: Now,
    /// The time from which the clock has jumped ahead, and by how many ticks in all.
    ahead: Option<(Timestamp, i64)>,
}

impl ClockSteps {
    pub fn new(now: Now) -> Self {
        Self {
            last: now,
            ahead: None,
        }
    }
}

impl Core {
    pub(super) fn notice_clock_step(&mut self, now: Now) {
        let last = std::mem::replace(&mut self.clock_steps.last, now);
        let elapsed_ns = now.uptime.saturating_sub(last.uptime).as_nanos() as i64;
        let step = (now.wall.0.saturating_sub(last.wall.0))
            .saturating_sub(elapsed_ns / self.precision.nanos_per_tick());
        if step.saturating_abs() <= STEP_MIN_S * self.precision.ticks_per_second() {
            return;
        }
        self.surveys.expire(now);
        let ahead = self.clock_steps.ahead.take();
        if step > 0 {
            let (since, ticks) = ahead.unwrap_or((last.wall, 0));
            self.clock_steps.ahead = Some((since, ticks.saturating_add(step)));
            // A step back that was too large to believe may have been right in part.
            for key in Vec::from_iter(self.jobs.keys().copied()) {
                self.notice_fast_past(key, now);
            }
            return;
        }
        let back = step.saturating_neg();
        let jump = ahead.filter(|(_, ticks)| back >= ticks / 2 && back / 2 <= *ticks);
        warn!(
            seconds = back / self.precision.ticks_per_second(),
            "the clock stepped back"
        );
        for key in Vec::from_iter(self.jobs.keys().copied()) {
            self.distrust_clock(key, back, jump.map(|(since, _)| since), now);
            self.prune(key, now);
            self.to_recheck.insert(key);
        }
    }

    /// The same for a step that came between two terms.
    pub(super) fn notice_fast_past(&mut self, key: JobKey, now: Now) {
        let job = &self.jobs[&key];
        let ran = job.last_due();
        let latest = ran.max(job.history.0.last().map(|run| run.finished));
        let back = latest.map_or(0, |latest| latest.0.saturating_sub(now.wall.0));
        if back > STEP_MIN_S * self.precision.ticks_per_second() {
            self.distrust_clock(key, back, None, now);
        }
    }

    /// Marks the windows that may have run before they had ended. Each waits until it is due.
    fn distrust_clock(
        &mut self,
        key: JobKey,
        back: i64,
        fast_since: Option<Timestamp>,
        now: Now,
    ) -> Option<()> {
        let (job, second) = (self.jobs.get_mut(&key)?, self.precision.ticks_per_second());
        let believed = (back / second <= BELIEVABLE_STEP_MAX_S)
            .then(|| Timestamp(now.wall.0.saturating_sub(back)));
        let mut first = job.first_after(fast_since.or(believed)?.min(now.wall))?;
        if fast_since.is_none() && back / second > LARGE_STEP_S {
            first = first.min(Index(job.record.progress.next.0.saturating_sub(1)));
        }
        let ledger = &job.record.progress.ledger;
        // A backfill chose its windows by the fast clock too.
        let backfills = ledger.backfills.iter().filter(|one| one.is_running());
        let known_from =
            (backfills.clone().map(|one| one.from)).fold(job.known_from(), Timestamp::min);
        let start = job.cq.schedule().end_before(first).ok()?.max(known_from);
        let ends = backfills.map(|one| one.to).chain(ledger.written_until());
        let end = ends.fold(job.covered_until(), Timestamp::max);
        let periods = job
            .cq
            .periods_holding(&(start..end))
            .filter(|_| start < end)?;
        job.mark(periods.start.max(known_from)..end, Reason::Clock);
        self.changed(key);
        Some(())
    }
}
