//! A revision of closed periods writes nothing. It logs each difference once, as an adjustment.

use std::collections::BTreeSet;

use super::judge::{cover, periods_of};
use super::reviser::{Next, Revision, Revisions};
use crate::cq::{Adjusted, LogEntry};
use crate::engine::catalog::Catalog;
use crate::engine::checks::Comparison;
use crate::engine::clock::Now;
use crate::engine::job::{Revised, RevisionEnd, Task};
use crate::engine::key::Ticket;

impl Revisions {
    /// Closed periods that can't be compared have an adjustment if their source is known to have changed.
    pub(super) fn leave_closed(
        &mut self,
        catalog: &mut Catalog,
        ticket: Ticket,
        revision: Revision,
        now: Now,
    ) -> Next {
        let (timeline, step) = (catalog.jobs[&revision.key].timeline(), &revision.step);
        let (periods, mut left) = (
            step.periods.clone(),
            Revised::unchanged(step.periods.clone()),
        );
        left.kept.set(&periods, ());
        let is_outdated = matches!(step.task, Task::Rerun(reasons, _) if reasons.doubt_rows() && !reasons.is_precaution());
        let is_logged = (timeline.adjusted().iter())
            .any(|one| one.periods.start <= periods.start && periods.end <= one.periods.end);
        if !is_outdated || is_logged || timeline.states().within(&periods).next().is_none() {
            return Next::End(RevisionEnd::Revised(Box::new(left)));
        }
        left.adjusted = Some(vec![Adjusted {
            periods: periods.clone(),
            values: 0,
        }]);
        let entry = LogEntry {
            is_adjustment: true,
            ..self.entry(catalog, &revision, periods, now)
        };
        self.only_log(
            ticket,
            revision,
            entry,
            RevisionEnd::Revised(Box::new(left)),
        )
    }

    /// Logs what is new among the differences of closed periods.
    pub(super) fn adjust(
        &mut self,
        catalog: &mut Catalog,
        (ticket, revision): (Ticket, Revision),
        found: &Comparison,
        mut revised: Revised,
        now: Now,
    ) -> Next {
        let cq = catalog.jobs[&revision.key].cq_for(revision.step.query);
        let (periods, times) = (revised.periods.clone(), found.adjusted_times());
        let counts = times.chunk_by(|a, b| a == b).map(|same| Adjusted {
            periods: cq.period_of(same[0]),
            values: same.len() as u64,
        });
        revised.adjusted = Some(counts.collect());
        // A row that is missing must not count as run.
        revised.kept = cover(&periods_of(cq, found, |one| one.is_missing()));
        let series = found.new_adjustments(&periods);
        let times = BTreeSet::from_iter(
            series
                .iter()
                .flat_map(|one| &one.changes)
                .map(|one| one.time),
        );
        let mut row_periods = Vec::from_iter(times.into_iter().map(|time| cq.period_of(time)));
        row_periods.dedup();
        let end = RevisionEnd::Revised(Box::new(revised));
        if series.is_empty() {
            return Next::End(end);
        }
        let entry = LogEntry {
            is_adjustment: true,
            row_periods,
            series,
            ..self.entry(catalog, &revision, periods, now)
        };
        self.only_log(ticket, revision, entry, end)
    }
}
