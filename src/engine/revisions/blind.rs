//! What becomes of a revision whose rows can't be compared.

use super::reviser::{Next, Revision, Revisions};
use crate::calendar::Timestamp;
use crate::cq::{PeriodState, Permit, Query, Reason, Why, overlap};
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::job::{Job, Revise, Revised, RevisionEnd, Task};
use crate::engine::key::{JobKey, Ticket};

impl Revisions {
    /// Without values, all that can be done is to log that the periods run.
    pub(super) fn go_blind(
        &mut self,
        catalog: &mut Catalog,
        ticket: Ticket,
        revision: Revision,
        now: Now,
    ) -> Next {
        let (job, step) = (&catalog.jobs[&revision.key], &revision.step);
        // A call with FILL writes its whole window.
        let last = Timestamp(step.rest.end.0.saturating_sub(1))..step.rest.end;
        let last = job.cq_for(step.query).again(&last, step.until);
        let end = last.map_or(step.rest.end, |work| work.periods.end.max(step.rest.end));
        let written = (step.rest.start.min(step.first_rows.start)).max(job.closed_until())..end;
        // Whatever runs again may meet rows that the timeline doesn't know of.
        let is_first = is_optional(job, step) && !job.timeline().may_have_rows(&written);
        if job.undoes(&step.task).is_some() {
            return Next::End(RevisionEnd::Hopeless(
                "the shim can't read its rows".to_owned(),
            ));
        } else if step.periods.start < job.closed_until() {
            return self.leave_closed(catalog, ticket, revision, now);
        } else if step.may_copy_a_loss {
            // The stored rows stay, and may not be right.
            let mut left = Revised::unchanged(step.periods.clone());
            left.held.set(&step.periods, ());
            // Or each refresh of its source would take an acknowledgement back.
            let accepted = job.timeline().ranges(PeriodState::Acknowledged);
            for periods in accepted.filter(|_| matches!(step.task, Task::Rerun(..))) {
                left.held.clear(&periods);
                overlap(&periods, &step.periods).inspect(|periods| left.kept.set(periods, ()));
            }
            return Next::End(RevisionEnd::Revised(Box::new(left)));
        } else if (step.query != Query::Unknown && is_first) || is_provisional(job, step) {
            return Next::End(RevisionEnd::Blind);
        }
        let (entry, end) = match step.query {
            Query::Unknown => {
                let mut held = Revised::unchanged(step.periods.clone());
                held.held.set(&step.periods, ());
                return Next::End(RevisionEnd::Revised(Box::new(held)));
            }
            _ => (
                self.entry(catalog, &revision, written, now),
                RevisionEnd::Blind,
            ),
        };
        self.only_log(ticket, revision, entry, end)
    }
}

/// A live run doesn't wait for the login where nothing says that there are rows to lose.
fn is_optional(job: &Job, step: &Revise) -> bool {
    // A refresh may have written its window, and before a restore a final run too.
    let is_refreshed = job.record.steering.refresh_ms.is_some();
    step.task == Task::Scheduled && !is_refreshed && !job.timeline().is_doubted(&step.rest)
}

/// Provisional periods that run again are compared only to find the rows that must go.
fn is_provisional(job: &Job, step: &Revise) -> bool {
    let written = step.periods.start.min(step.first_rows.start)..step.periods.end;
    matches!(step.task, Task::Rerun(reasons, _) if job.timeline().permit(&written, Why::Owed(reasons)) == Permit::Run)
        && step.query != Query::Unknown
        && !step.may_copy_a_loss
        && !step.is_fenced
}

/// How a live run goes on whose rows can't be compared now. It leaves its own final rows for later.
pub(super) fn go_on_live(catalog: &mut Catalog, key: JobKey, step: &Revise) -> Option<RevisionEnd> {
    if is_provisional(catalog.get(key)?, step) {
        return Some(RevisionEnd::Blind);
    }
    let job = catalog.get_mut(key).filter(|job| is_optional(job, step))?;
    let first = (job.timeline().states().within(&step.periods)).find(|(_, state)| state.has_rows());
    let Some((own, _)) = first else {
        return Some(RevisionEnd::Blind);
    };
    if own.start > step.periods.start {
        return Some(RevisionEnd::Vacant(own.start)).filter(|_| own.start >= step.first_rows.end);
    } else if !job.cq.has_separate_periods() || job.cq.has_sliding_buckets() {
        return None;
    }

    job.mark(own.clone(), Reason::LateCall);
    Some(RevisionEnd::Revised(Box::new(Revised::unchanged(own))))
}
