//! A job's timeline, window by window.

use super::Job;
use crate::calendar::{Index, Occurrence, Timestamp};
use crate::cq::{
    ALL_TIME, Owed, PeriodState, Ranges, Rows, RunKind, RunResult, TimeRange, overlap,
};
use crate::engine::clock::Now;
use crate::engine::{Calendar, Cell, CqStatus, Outcome};

impl Job {
    /// The windows that hold `times`. For an instant, it is `count` windows up to there, and by
    /// default up to the one after the present.
    pub fn calendar(
        &self,
        status: &CqStatus,
        times: Option<TimeRange>,
        count: usize,
        now: Now,
    ) -> Calendar {
        let schedule = self.cq.schedule();
        let open = schedule.first_ending_after(now.wall).unwrap_or(Index(0));
        let last = Index(open.max(self.record.progress.next).0.saturating_add(1));
        let latest = (schedule.occurrence(last)).map_or(now.wall, |one| Timestamp(one.end.0 - 1));
        let asked = status.backfills.iter().map(|one| one.from);
        let known_from = asked.fold(self.known_from(), Timestamp::min);
        let until = times
            .as_ref()
            .map_or(latest, |times| Timestamp(times.end.0 - 1));
        let (first, until, count) = match times.filter(|times| times.start < until) {
            // A month has more hours than a year has days.
            Some(dates) => (dates.start, until, 2 * count),
            None => (known_from, until.min(latest), count),
        };
        let (outcomes, revised) = (self.outcomes(status), self.timeline().revised());
        let windows = self.cq.windows_back(until, count as u64).take(count);
        let cells = windows.take_while(|one| one.end > first).map(|window| {
            let times = window.start..window.end;
            let is_revised = revised.is_some_and(|all| all.within(&times).next().is_some());
            Cell {
                outcome: match self.outcome(status, &window, &outcomes, now) {
                    Outcome::Final | Outcome::Provisional if is_revised => Outcome::Revised,
                    outcome => outcome,
                },
                is_open: times.contains(&now.wall),
                is_revised,
                times,
            }
        });
        let mut cells = Vec::from_iter(cells);
        cells.reverse();
        let shown = (cells.first().zip(cells.last()))
            .map(|(first, last)| first.times.start..last.times.end);
        let later = shown
            .as_ref()
            .filter(|shown| shown.end < latest)
            .map(|shown| {
                let each = (shown.end.0 - shown.start.0) / cells.len() as i64;
                // Some overlap, so that no shorter window is passed over.
                Timestamp(
                    shown
                        .end
                        .0
                        .saturating_add(each.saturating_mul(count as i64 / 3)),
                )
                .min(latest)
            });
        Calendar {
            has_earlier: shown.is_some_and(|shown| shown.start > known_from),
            later,
            cells,
        }
    }

    /// What applies to each time. `Coming` stands for all that a live run has yet to write.
    fn outcomes(&self, status: &CqStatus) -> Ranges<Outcome> {
        let (timeline, mut all) = (self.timeline(), Ranges::default());
        // A backfill goes on while its CQ is paused.
        let backfilling = status
            .waits_for
            .as_ref()
            .map_or(Outcome::Backfilling, |_| Outcome::Waiting);
        let (pending, covered, trusts) = (self.pending(), self.covered_until(), timeline.trusts());
        for (periods, trust) in trusts.iter() {
            all.set(
                &periods,
                match trust.rows {
                    Rows::Provisional => Outcome::Provisional,
                    Rows::Final => Outcome::Final,
                    Rows::NeverRun => Outcome::NotRun,
                    Rows::Unknown => Outcome::Unknown,
                    Rows::Discarded | Rows::Accepted => Outcome::Accepted,
                    Rows::Gap(PeriodState::Expired) => Outcome::Expired,
                    Rows::Gap(PeriodState::Failed) => Outcome::Failed,
                    Rows::Gap(PeriodState::Partial) => Outcome::Partial,
                    Rows::Gap(PeriodState::Wrong) => Outcome::Wrong,
                    Rows::Gap(PeriodState::Held) => Outcome::Held,
                    Rows::Gap(_) => Outcome::Skipped,
                },
            );
        }
        if let Some(window) = pending {
            let coming = window.start.min(covered).max(self.cq.first_period())..ALL_TIME.end;
            let has_not_run = |old: &Outcome| matches!(old, Outcome::NotRun | Outcome::Unknown);
            all.change(&coming, |old| {
                old.filter(|old| !has_not_run(old))
                    .or(Some(Outcome::Coming))
            });
        }
        let mut add = |periods, outcome| all.change(&periods, |old| old.min(Some(outcome)));
        if let Some(window) = pending.filter(|_| self.cq.has_sliding_buckets()) {
            let growing = self.cq.first_new_period(&window)..ALL_TIME.end;
            let written = timeline.states().within(&growing);
            written.for_each(|(periods, _)| add(periods, Outcome::SoFar));
        }
        (status.by_earlier_query.iter())
            .for_each(|periods| add(periods.clone(), Outcome::EarlierQuery));
        (status.over_accepted_gaps.iter())
            .for_each(|periods| add(periods.clone(), Outcome::OverGap));
        (status.outdated.iter()).for_each(|one| add(one.start..one.end, Outcome::OutOfDate));
        for (periods, trust) in trusts.iter() {
            match trust.owed {
                Some(Owed::Backfill) => add(periods, backfilling),
                Some(Owed::Stopped) if trust.rows < Rows::Provisional => {}
                Some(_) => add(periods, Outcome::OutOfDate),
                None => {}
            }
        }
        all
    }

    fn outcome(
        &self,
        status: &CqStatus,
        window: &Occurrence,
        outcomes: &Ranges<Outcome>,
        now: Now,
    ) -> Outcome {
        let times = window.start..window.end;
        let parts = || outcomes.within(&times).map(|(_, outcome)| outcome);
        match parts().min().unwrap_or(Outcome::Unknown) {
            ran if ran.has_run() && self.has_no_rows() => Outcome::Empty,
            ran if ran.has_run() && !parts().all(Outcome::has_run) => Outcome::Partial,
            Outcome::Provisional | Outcome::Final | Outcome::EarlierQuery
                if times.start < self.closed_until() =>
            {
                match self
                    .timeline()
                    .adjusted()
                    .iter()
                    .any(|one| overlap(&one.periods, &times).is_some())
                {
                    true => Outcome::Adjusted,
                    false => Outcome::Closed,
                }
            }
            Outcome::Coming => self.live_outcome(status, window, now),
            outcome => outcome,
        }
    }

    fn live_outcome(&self, status: &CqStatus, window: &Occurrence, now: Now) -> Outcome {
        // The first run may reach back over several cells.
        let next = self.pending().filter(|next| window.end <= next.end);
        let is_due = next.unwrap_or(*window).execution <= now.wall;
        let has_failed = (self.lane(RunKind::Scheduled)).is_some_and(|lane| lane.error.is_some());
        let is_refreshed = self.history.0.iter().any(|run| {
            (run.kind, run.result) == (RunKind::Refresh, RunResult::Succeeded)
                && overlap(&(run.start..run.end), &(window.start..window.end)).is_some()
        });
        if is_due && has_failed && next.is_some() {
            Outcome::Failed
        } else if !status.state.runs() {
            Outcome::Paused
        } else if is_due && status.waits_for.is_some() {
            Outcome::Waiting
        } else if is_due {
            Outcome::Due
        } else if is_refreshed {
            Outcome::SoFar
        } else {
            Outcome::Coming
        }
    }
}
