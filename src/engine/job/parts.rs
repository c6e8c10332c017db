//! Cuts the merged windows of a first load into calls that run at once.

use super::Job;
use super::lane::{Attempt, Task};
use super::revising::Passage;
use crate::calendar::Timestamp;
use crate::cq::Call;
use crate::engine::clock::Now;

impl Job {
    /// The calls for the periods from `start` on, and the end of those, if there are several.
    pub(super) fn parts(
        &self,
        attempt: &Attempt,
        (start, until): (Timestamp, Timestamp),
        slots: usize,
        now: Now,
    ) -> Option<(Vec<Call>, Timestamp)> {
        let is_wanted = slots > 1
            && matches!(attempt.task, Task::Backfill(_))
            && attempt.work.windows > 1
            && !self.pace.is_wary();
        let end = is_wanted.then_some(attempt.work.periods.end)?;
        // Some parts may succeed while another fails, which must leave no old row changed.
        let first_known = self.timeline().states().within(&(start..end)).next();
        let end = first_known.map_or(end, |(periods, _)| periods.start);
        let (cq, share) = (
            self.cq_for(attempt.query),
            (end.0.saturating_sub(start.0) / slots as i64).max(self.pace.part_ticks_min()),
        );
        let expiry = self.expiry(attempt.query, self.is_forced(&attempt.task), now);
        let (mut work, mut calls, mut at) = (attempt.work.clone(), Vec::new(), start);
        // None waits for a slot, since a TTL or a privilege may change meanwhile.
        while at < end && calls.len() < slots {
            work.periods = at..cq
                .period_of(Timestamp(at.0.saturating_add(share)))
                .end
                .min(end);
            let step = cq.plan(&work, until, expiry);
            let may_run = |call: &Call| {
                let passage = self.passage(attempt, at, &call.rows, now);
                matches!(passage, Passage::Run(limit) if call.rows.end <= limit)
                    && step.expired_until == at
                    && !call.is_partial
            };
            match step.call.clone().filter(may_run) {
                Some(call) => calls.push(call),
                None => break,
            }
            at = step.end;
        }
        (calls.len() > 1).then_some((calls, at))
    }
}
