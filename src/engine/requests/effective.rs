//! The option `effective`: from which period on a statement's query is in force.

use super::close::require_open;
use super::decision::Requests;
use crate::calendar::Timestamp;
use crate::cq::Shape;
use crate::engine::Refusal;
use crate::engine::clock::Now;
use crate::engine::job::{Effective, Job};

impl Requests<'_> {
    /// The time that a statement names, which must begin a period.
    pub(super) fn read_effective(
        &self,
        job: &Job,
        text: &str,
        now: Now,
    ) -> Result<Timestamp, Refusal> {
        let time = job.read_time(text, now.wall)?;
        let period = job.cq.period_of(time);
        let cause = if !matches!(job.cq.shape(), Shape::Buckets { .. } | Shape::Points) {
            "effective needs a query with periods; give it GROUP BY time".to_owned()
        } else if period.start != time {
            format!(
                "effective lies inside the period {}; give its start or its end",
                job.describe(&period)
            )
        } else if job.cq.needs_neighbours() && !self.checks.has_login {
            "effective needs a login for a query with FILL or DIFF, whose calls write whole windows"
                .to_owned()
        } else {
            return Ok(time);
        };
        Err(Refusal::Invalid(cause))
    }

    /// What a replacement's `effective` changes, if anything. `new` has the new options.
    pub(super) fn effective(
        &self,
        old: &Job,
        new: &Job,
        has_new_query: bool,
    ) -> Result<Option<Effective>, Refusal> {
        let Some(from) = new.record.steering.effective else {
            return Ok(None);
        };
        let (is_new, is_ahead) = (
            has_new_query || old.record.steering.effective != Some(from),
            from > old.covered_until(),
        );
        let (was, is) = (old.footprint(), new.footprint());
        let mut lost_sources = was
            .sources
            .iter()
            .filter(|one| !is.sources.iter().any(|new| new.covers(one)));
        let cause = if (is_new || is_ahead) && !old.cq.has_schedule_of(&new.cq) {
            "effective is for a new query on the same schedule; change the schedule in a replacement without it"
        } else if is_new && !matches!(old.cq.shape(), Shape::Buckets { .. } | Shape::Points) {
            "effective needs an old query with periods too"
        } else if is_new
            && !was
                .targets
                .iter()
                .any(|one| is.targets.iter().any(|new| new.overlaps(one)))
        {
            "effective is for a new query with the same target; leave it out, and load the new target with since"
        } else if is_ahead && !was.targets_outside(&is.targets).is_empty() {
            "until then the old query would write series that this one doesn't; create a second CQ, or replace this one on that day"
        } else if is_ahead
            && lost_sources.any(|one| {
                self.dependencies
                    .graph
                    .writers(std::slice::from_ref(one))
                    .next()
                    .is_some()
            })
        {
            "until then the old query would read a CQ that this one doesn't wait for; replace it on that day"
        } else if is_new {
            require_open(new, from)?;
            return Ok(Some(Effective {
                from,
                closed_until: new.closed_until(),
                origin: None,
            }));
        } else {
            return Ok(None);
        };
        Err(Refusal::invalid(cause))
    }
}
