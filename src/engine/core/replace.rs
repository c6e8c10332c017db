//! CREATE OR REPLACE: how a new statement goes on from the rows of the old one.

use super::Core;
use super::catalog::text_bytes;
use super::decide::STEADY;
use crate::calendar::Timestamp;
use crate::cq::{Definition, Earlier, Entry, Shape, Steering};
use crate::engine::clock::Now;
use crate::engine::job::{Job, Move, Replacement};
use crate::engine::queues::JobKey;
use crate::engine::{NewCq, Refusal};
use crate::sql;

/// How the old rows stand to those of a new schedule.
enum OldRows {
    /// There are none, or none where the new ones go.
    Elsewhere,
    /// The new schedule would have laid them too.
    Alike,
    /// They have other periods, which end here.
    Apart(Earlier),
}

impl Core {
    pub(super) fn replacement(
        &self,
        old: &Job,
        new: &NewCq,
        now: Now,
    ) -> Result<Replacement, Refusal> {
        if !STEADY.contains(&old.record.state) && !old.record.steering.is_taking_over {
            return Err(Refusal::WrongState(old.id().to_owned(), old.record.state));
        }
        let (was, definition) = (old.cq.definition(), &new.definition);
        let is_new = !self.has(old.id());
        let freed = if is_new { 0 } else { text_bytes(was) };
        self.require_room(is_new.into(), text_bytes(definition).saturating_sub(freed))?;
        let entry_with = |definition: Definition, steering: Steering| Entry {
            definition,
            steering,
            ..old.entry()
        };
        let kept = Steering {
            user_id: None,
            pause_cause: None,
            ..old.record.steering.clone()
        };
        let plain = self.draft(&entry_with(definition.clone(), kept))?;
        let steering = self.steering(&plain, &new.options, now)?;

        let targets = plain.footprint().targets;
        let shares_target = (old.footprint().targets.iter())
            .any(|was| targets.iter().any(|target| target.overlaps(was)));
        let mut definition = definition.clone();
        if shares_target {
            definition.earlier.clone_from(&was.earlier);
        }
        let has_same_schedule = old.cq.has_schedule_of(&plain.cq);
        let rows = (!has_same_schedule).then(|| old_rows(old, &plain, shares_target, now));
        match &rows {
            Some(OldRows::Apart(_)) if plain.cq.looks_back() => {
                return Err(Refusal::invalid(
                    "the new query reads rows of the window before, as FILL and DIFF do, and those \
                     have other periods: give it another target, or drop the CQ, delete its rows \
                     and create it again",
                ));
            }
            Some(OldRows::Apart(earlier)) => definition.push_earlier(earlier.clone()),
            Some(OldRows::Elsewhere) => definition.earlier.clear(),
            Some(OldRows::Alike) | None => {}
        }
        let next = self.draft(&entry_with(definition, steering))?;
        let moved = rows.map(|_| moved(old, &next, now)).transpose()?;
        let mut replacement = Replacement {
            has_new_query: !sql::is_same_query(&was.query_body, &new.definition.query_body)
                && (has_same_schedule || !is_regrouped(old, &next)),
            had_no_rows: old.notes().has_no_rows,
            moved,
            flaw: next.notes().flaw.clone(),
            cq: next.cq,
            steering: next.record.steering,
            backfill: None,
        };
        let replaced = self.draft(&replacement.applied_to(old))?;
        self.vet(&replaced)?;
        replacement.backfill = self.history_backfill(&replaced, old.record.steering.since, now)?;
        Ok(replacement)
    }

    /// Forgets the periods that can't run again, whose rows somebody has deleted.
    pub(super) fn reopen(&self, job: &Job) -> Result<(Replacement, Job), Refusal> {
        let (mut entry, end) = (job.entry(), job.cq.closed().end);
        entry
            .definition
            .earlier
            .retain(|earlier| earlier.until > end);
        let reopened = self.draft(&entry)?;
        // The short period after them gives way to a whole one.
        let bridge = (reopened.cq).periods_holding(&(end..Timestamp(end.0.saturating_add(1))));
        let replacement = Replacement {
            cq: reopened.cq.clone(),
            flaw: job.notes().flaw.clone(),
            steering: entry.steering,
            has_new_query: false,
            had_no_rows: false,
            moved: Some(Move {
                next: entry.progress.next,
                owed: bridge.filter(|bridge| bridge.end <= reopened.covered_until()),
            }),
            backfill: None,
        };
        Ok((replacement, reopened))
    }

    /// Gives a job the statement that the store now has.
    pub(super) fn swap_statement(&mut self, key: JobKey, new: &Replacement, now: Now) {
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        let footprint = job.footprint();
        self.text_bytes -= text_bytes(job.cq.definition());
        self.graph.remove(key, &footprint);
        self.flushes.keep_targets(key, &footprint, now);
        job.take_statement(new);
        self.text_bytes += text_bytes(job.cq.definition());
        self.graph.insert(key, &job.footprint());
        if job.footprint().sources != footprint.sources {
            let ledger = &mut job.record.progress.ledger;
            (ledger.source_ttl_ms, ledger.cut_before) = (None, None);
        }
        (self.surveys).include(&job.cq.definition().user, new.steering.user_id);
    }
}

fn old_rows(old: &Job, new: &Job, shares_target: bool, now: Now) -> OldRows {
    let shapes = [old.cq.shape(), new.cq.shape()];
    if !shares_target || !old.may_have_rows(now) || shapes.contains(&&Shape::Total) {
        return OldRows::Elsewhere;
    }
    let has_no_periods = |job: &Job| match job.cq.shape() {
        Shape::Window => job.cq.looks_back(),
        shape => *shape == Shape::Points,
    };
    let definition = old.cq.definition();
    let is_wrong = old.notes().flaw.is_some()
        || (!definition.is_calendar() && sql::flattened_months(&definition.sql));
    let covered = old.finished_until(now);
    if (has_no_periods(old) && has_no_periods(new)) || new.cq.has_buckets_of(&old.cq, covered) {
        return OldRows::Alike;
    }
    let can_run = |timing: &_| (new.cq.definition().piece(timing, new.cq.precision())).is_some();
    let schedule = Some(old.cq.timing()).filter(|timing| !is_wrong && can_run(timing));
    // The period that is open may have a provisional row, which the bridge overwrites.
    let has_open_rows = schedule.is_some() || old.record.steering.refresh_ms.is_some();
    OldRows::Apart(Earlier {
        until: match has_open_rows {
            true => old.open_since(now),
            false => covered,
        },
        schedule,
    })
}

/// Whether the two queries differ in GROUP BY's durations alone.
fn is_regrouped(old: &Job, new: &Job) -> bool {
    let around = |job: &Job| {
        let mut query_body = job.cq.definition().query_body.clone();
        if let Shape::Buckets { durations_at, .. } = job.cq.shape() {
            query_body.replace_range(durations_at.clone(), "1s");
        }
        query_body
    };
    sql::is_same_query(&around(old), &around(new))
}

/// The new schedule goes on with its next run. All that lies between the two is to do.
fn moved(old: &Job, new: &Job, now: Now) -> Result<Move, Refusal> {
    let (schedule, first_period) = (new.cq.schedule(), new.cq.first_period());
    let next = schedule
        .first_not_before(now.wall)
        .map_err(Refusal::invalid)?;
    let next = schedule
        .first_ending_after(first_period)
        .map_or(next, |first| first.max(next));
    let end = schedule.end_before(next).map_err(Refusal::invalid)?;
    // Buckets that slide have begun in earlier windows.
    let start = old.covered_until().min(old.period_at(now.wall));
    let owed = Some(start..end.max(first_period))
        .filter(|owed| !owed.is_empty() && old.may_have_rows(now))
        .and_then(|owed| new.cq.periods_holding(&owed).map(|all| all.start..owed.end));
    Ok(Move { next, owed })
}
