//! Runs again what ran too early, once a clock that was fast has been corrected.

use tracing::warn;

use crate::calendar::{Index, Timestamp};
use crate::cq::Reason;
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::key::JobKey;

/// A smaller difference between the two clocks is jitter.
const STEP_MIN_S: i64 = 1;
/// After a larger step back, the latest window is in doubt however long ago it ran.
const LARGE_STEP_S: i64 = 60;
/// Unless the clock was seen to jump ahead first, a step back beyond this is taken for the error.
const BELIEVABLE_STEP_MAX_S: i64 = 40 * 86_400;

/// Beyond so many, the oldest jumps count as one.
const JUMPS_MAX: usize = 16;

pub(super) struct ClockSteps {
    last: Now,
    /// The jumps ahead that no step back has undone: from when, and by how many ticks.
    jumps: Vec<(Timestamp, i64)>,
}

impl ClockSteps {
    pub fn new(now: Now) -> Self {
        Self {
            last: now,
            jumps: Vec::new(),
        }
    }

    /// Returns the ticks by which the wall clock has stepped, if it has.
    pub fn notice(&mut self, catalog: &mut Catalog, now: Now) -> Option<i64> {
        let last = std::mem::replace(&mut self.last, now);
        let elapsed_ns = now.uptime.saturating_sub(last.uptime).as_nanos() as i64;
        let step = (now.wall.0.saturating_sub(last.wall.0))
            .saturating_sub(elapsed_ns / catalog.precision.nanos_per_tick());
        if step.saturating_abs() <= STEP_MIN_S * catalog.precision.ticks_per_second() {
            return None;
        }
        if step > 0 {
            self.jumps.push((last.wall, step));
            if let [(_, first), (_, second), ..] = self.jumps[..]
                && self.jumps.len() > JUMPS_MAX
            {
                self.jumps.remove(1);
                self.jumps[0].1 = first.saturating_add(second);
            }
            // A step back that was too large to believe may have been right in part.
            for key in catalog.all_keys() {
                notice_fast_past(catalog, key, now);
            }
            return Some(step);
        }
        let back = step.saturating_neg();
        let fast_since = self.undo_jumps(back);
        warn!(
            seconds = back / catalog.precision.ticks_per_second(),
            "the clock stepped back"
        );
        for key in catalog.all_keys() {
            distrust_clock(catalog, key, back, fast_since, now);
        }
        Some(step)
    }

    /// The time of the first of the latest jumps, if those add up to about `back`. An earlier one
    /// may have corrected a slow clock.
    fn undo_jumps(&mut self, back: i64) -> Option<Timestamp> {
        let sums = self
            .jumps
            .iter()
            .enumerate()
            .rev()
            .scan(0, |sum: &mut i64, (place, jump)| {
                *sum = sum.saturating_add(jump.1);
                Some((place, *sum))
            });
        let (first, _) = sums
            .filter(|(_, sum)| back >= sum / 2 && back / 2 <= *sum)
            .last()?;
        self.jumps.drain(first..).next().map(|(since, _)| since)
    }
}

/// The same for a step that came between two terms.
pub fn notice_fast_past(catalog: &mut Catalog, key: JobKey, now: Now) {
    let job = &catalog.jobs[&key];
    let ran = job.last_due();
    let latest = ran.max(job.history.0.last().map(|run| run.finished));
    let back = latest.map_or(0, |latest| latest.0.saturating_sub(now.wall.0));
    // However little a window is ahead, running it again now would cut it short.
    if back > STEP_MIN_S * catalog.precision.ticks_per_second() || ran > Some(now.wall) {
        distrust_clock(catalog, key, back, None, now);
    }
}

/// Marks the windows that may have run before they had ended. Each waits until it is due.
fn distrust_clock(
    catalog: &mut Catalog,
    key: JobKey,
    back: i64,
    fast_since: Option<Timestamp>,
    now: Now,
) -> Option<()> {
    let (job, second) = (
        catalog.jobs.get_mut(&key)?,
        catalog.precision.ticks_per_second(),
    );
    let believed = (back / second <= BELIEVABLE_STEP_MAX_S)
        .then(|| Timestamp(now.wall.0.saturating_sub(back)));
    let mut first = job.first_after(fast_since.or(believed)?.min(now.wall))?;
    if fast_since.is_none() && back / second > LARGE_STEP_S {
        first = first.min(Index(job.record.progress.next.0.saturating_sub(1)));
    }

    // A backfill chose its windows by the fast clock too.
    let backfills = job.timeline().running_backfills();
    let known_from = (backfills.clone().map(|one| one.from)).fold(job.known_from(), Timestamp::min);
    let start = job.cq.schedule().end_before(first).ok()?.max(known_from);
    let ends = backfills
        .map(|one| one.to)
        .chain(job.timeline().written_until());
    let end = ends.fold(job.covered_until(), Timestamp::max);
    let periods = job
        .cq
        .periods_holding(&(start..end))
        .filter(|_| start < end)?;
    job.mark(periods.start.max(known_from)..end, Reason::Clock);
    catalog.changed(key);
    Some(())
}
