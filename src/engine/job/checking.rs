//! Which of a job's periods can be compared with its query, and which wait for a sweep.
//!
//! A run only writes. So after a period has run again, a sweep looks for the rows that the query no
//! longer gives.

use super::Job;
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Expiry, PeriodState, Ranges, Reason, Shape, TimeRange, Ttls, overlap};
use crate::engine::Unchecked;
use crate::engine::clock::Now;

/// Finished periods that are alike.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub periods: TimeRange,
    pub unchecked: Option<Unchecked>,
    /// The start of the neighbouring periods that are alike too.
    pub from: Timestamp,
}

impl Job {
    /// The periods whose rows no live run or refresh is going to add to.
    pub fn settled(&self) -> TimeRange {
        let (cq, covered) = (&self.cq, self.covered_until());
        let written = self.record.progress.ledger.written_until();
        let refreshes = self.record.steering.refresh_ms.is_some();
        let end = match self.pending() {
            _ if *cq.shape() == Shape::Total => {
                let last = self
                    .ahead(-1)
                    .filter(|_| !refreshes && written <= Some(covered));
                return last.map_or(covered..covered, |last| last.start..last.end);
            }
            Some(open) if refreshes && !cq.has_one_grid() => open.start.min(covered),
            Some(open) if cq.has_sliding_buckets() => cq.first_new_period(&open).min(covered),
            _ => written.map_or(covered, |written| written.max(covered)),
        };
        ALL_TIME.start..end
    }

    /// How far the windows that have run reach.
    pub fn ran_until(&self) -> Timestamp {
        self.covered_until().max(self.settled().end)
    }

    /// The start of the first period that a TTL has left whole, by the later of two clocks.
    pub fn intact_from(&self, ttls: Ttls, clock: Option<Timestamp>, now: Now) -> Timestamp {
        let now = self.expiry(false, now).now;
        let now = clock.map_or(now, |clock| clock.max(now));
        let cut_before = self.record.progress.ledger.cut_before;
        let intact_from = self.cq.intact_from(Expiry { ttls, now }, cut_before);
        match self.cq.shape() {
            Shape::Total if intact_from > self.settled().start => ALL_TIME.end,
            _ => intact_from,
        }
    }

    /// Points don't come back when their TTL is raised. Returns whether the ledger has changed.
    pub fn follow_source_ttl(&mut self, ms: Option<i64>, now: Now) -> bool {
        let (expiry, ledger) = (self.expiry(false, now), &mut self.record.progress.ledger);
        let old = std::mem::replace(&mut ledger.source_ttl_ms, ms);
        let raised = old.filter(|old| ms.is_none_or(|ms| ms > *old));
        ledger.cut_before =
            (ledger.cut_before).max(raised.map(|old| expiry.oldest(old, self.cq.precision())));
        old != ms
    }

    /// The first stretch in `range`. With `with_gaps`, periods that were skipped are compared too.
    pub fn stretch(&self, range: &TimeRange, with_gaps: bool, now: Now) -> Option<Stretch> {
        let ledger = &self.record.progress.ledger;
        let mut all = Ranges::default();
        all.set(&ALL_TIME, ledger.is_complete.then_some(Unchecked::NeverRun));
        (ledger.to_do.iter()).for_each(|(periods, _)| all.set(&periods, None));
        for (periods, state) in ledger.periods.iter() {
            let unchecked = match state {
                PeriodState::Written | PeriodState::Done | PeriodState::Partial => None,
                PeriodState::Skipped | PeriodState::Failed => {
                    (!with_gaps).then_some(Unchecked::NeverRun)
                }
                PeriodState::Expired => Some(Unchecked::Expired),
                PeriodState::Acknowledged => Some(Unchecked::Acknowledged),
            };
            all.set(&periods, unchecked);
        }
        let expired = ALL_TIME.start..self.intact_from(self.notes().ttls, None, now);
        let earlier = (ledger.by_earlier_query.iter()).map(|(periods, ())| periods);
        let earlier = earlier
            .chain([self.cq.closed()])
            .map(|periods| (periods, Unchecked::EarlierStatement));
        for (periods, cause) in earlier.chain([(expired, Unchecked::Expired)]) {
            all.change(&periods, |old| old.map(|old| old.or(Some(cause))));
        }
        let range = overlap(range, &self.settled())?;
        let mut all = all.iter();
        all.find_map(|(alike, unchecked)| {
            Some(Stretch {
                periods: overlap(&alike, &range)?,
                unchecked,
                from: alike.start,
            })
        })
    }

    /// Those of `periods` that may have rows from an earlier run.
    pub fn ran_before(&self, periods: &TimeRange) -> Vec<TimeRange> {
        let ledger = &self.record.progress.ledger;
        let recorded =
            (ledger.periods.within(periods)).filter(|(_, state)| *state != PeriodState::Failed);
        let lost = (ledger.to_do.within(periods)).filter(|(_, reason)| *reason == Reason::Crash);
        let unknown =
            (!ledger.is_complete).then(|| overlap(periods, &(ALL_TIME.start..self.known_from())));
        (recorded.map(|(range, _)| range))
            .chain(lost.map(|(range, _)| range))
            .chain(unknown.flatten())
            .collect()
    }

    /// `periods` without those that are yet to run.
    pub fn at_rest(&self, periods: impl IntoIterator<Item = TimeRange>) -> Ranges<()> {
        let (ledger, mut at_rest) = (&self.record.progress.ledger, Ranges::default());
        periods.into_iter().for_each(|one| at_rest.set(&one, ()));
        let running = ledger.backfills.iter().filter(|one| one.is_running());
        (ledger
            .out_of_date()
            .chain(running.map(|one| one.at..one.to)))
        .for_each(|one| at_rest.clear(&one));
        at_rest
    }

    /// The periods that a sweep can take now.
    pub fn to_sweep(&self) -> Ranges<()> {
        let ledger = &self.record.progress.ledger;
        if ledger.to_sweep.is_empty() {
            return Ranges::default();
        }
        let settled = self.settled();
        self.at_rest(
            ledger
                .to_sweep
                .within(&settled)
                .map(|(periods, ())| periods),
        )
    }
}
