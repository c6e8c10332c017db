//! CREATE OR REPLACE: how a new statement goes on from the rows of the old one.

use super::close::require_open;
use super::decision::{Requests, STEADY};
use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Definition, Earlier, EarlierQuery, Entry, Pattern, Shape, Steering};
use crate::engine::catalog::text_bytes;
use crate::engine::clock::Now;
use crate::engine::job::{Job, Move, Past, Replacement};
use crate::engine::{NewCq, Refusal};
use crate::sql;

/// The most earlier queries that a CQ keeps, and their most text. A period whose query it has
/// forgotten changes only by a backfill.
const QUERIES_MAX: usize = 100;
const QUERIES_BYTES_MAX: usize = 256 << 10;
/// So many are kept even if no period has them, so that a backfill can be undone.
const SPARE_QUERIES: usize = 2;

/// How the old rows stand to those of a new schedule.
enum OldRows {
    /// There are none, or none where the new ones go.
    Elsewhere,
    /// The new schedule would have laid them too.
    Alike,
    /// They have other periods, which end here.
    Apart(Box<Earlier>),
}

impl Requests<'_> {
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
        let has_spans = |one: &Definition| Some(one.time_of_use.as_ref()?.spans().is_some());
        if (has_spans(was), has_spans(definition)) == (Some(true), Some(false)) {
            return Err(Refusal::invalid(
                "the CQ has during or outside, and this statement has only except; name both again, or write during = 'Mon-Sun' for all hours",
            ));
        }
        let is_new = !self.catalog.has(old.id());
        let freed = if is_new { 0 } else { text_bytes(was) };
        self.catalog
            .require_room(is_new.into(), text_bytes(definition).saturating_sub(freed))?;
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
        let has_new_query = !was.has_times_of(definition)
            || (!was.has_query_of(definition)
                && (old.cq.has_schedule_of(&plain.cq) || !is_regrouped(old, &plain)));
        let mut steering = self.steering(&plain, &new.options, now)?;
        // The date was the old query's.
        steering
            .effective
            .take_if(|_| has_new_query && new.options.effective.is_none());

        let (old_paths, new_paths) = (old.footprint(), plain.footprint());
        let overlap = |old: &[Pattern], new: &[Pattern]| {
            old.iter()
                .any(|old| new.iter().any(|new| new.overlaps(old)))
        };
        let shares_target = overlap(&old_paths.targets, &new_paths.targets);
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
            Some(OldRows::Apart(earlier)) => definition.push_earlier(Earlier::clone(earlier)),
            Some(OldRows::Elsewhere) => definition.earlier.clear(),
            Some(OldRows::Alike) | None => {}
        }
        let next = self.draft(&entry_with(definition, steering))?;
        let moved = rows.map(|_| moved(old, &next, now)).transpose()?;
        let effective = self.effective(old, &next, has_new_query)?;
        let keeps_past = effective.is_some() && has_new_query;
        let mut steering = next.record.steering;
        let past = if keeps_past {
            keep_query(old, &mut steering)
        } else if old.has_no_rows() {
            Past::Owed
        } else if !shares_target {
            Past::Elsewhere
        } else if !has_new_query
            || (was.has_times_of(&new.definition)
                && sql::only_adds_columns(&was.query_body, &new.definition.query_body))
        {
            // The old query would give the same rows, and leave the new targets unverified.
            Past::Same
        } else if [old.cq.shape(), next.cq.shape()].contains(&&Shape::Total) {
            Past::Current(ALL_TIME)
        } else {
            keep_query(old, &mut steering)
        };
        let mut replacement = Replacement {
            cq: next.cq,
            flaw: next.flaw.map(|flaw| *flaw),
            steering,
            has_new_query,
            past,
            effective,
            covered_until: old.covered_until(),
            has_new_source: !overlap(&old_paths.sources, &new_paths.sources),
            moved,
            backfill: None,
            inherited: Vec::new(),
        };
        let replaced = self.draft(&replacement.applied_to(old))?;
        self.cluster.vet(&replaced)?;
        replacement.inherited =
            (self.dependencies).left_to(self.catalog, old, &replaced, shares_target);
        replacement.backfill = self.history_backfill(&replaced, old.record.steering.since, now)?;
        Ok(replacement)
    }

    /// Forgets the periods that can't run again, whose rows somebody has deleted.
    pub(super) fn without_unrunnable(&self, job: &Job) -> Result<(Replacement, Job), Refusal> {
        require_open(job, ALL_TIME.start)?;
        let (mut entry, end) = (job.entry(), job.cq.unrunnable().end);
        entry
            .definition
            .earlier
            .retain(|earlier| earlier.until > end);
        let regridded = self.draft(&entry)?;
        // The short period after them gives way to a whole one.
        let bridge = (regridded.cq).periods_holding(&(end..Timestamp(end.0.saturating_add(1))));
        let replacement = Replacement {
            cq: regridded.cq.clone(),
            flaw: job.flaw.as_deref().cloned(),
            steering: entry.steering,
            has_new_query: false,
            past: Past::Current(job.cq.unrunnable()),
            effective: None,
            covered_until: job.covered_until(),
            has_new_source: false,
            moved: Some(Move {
                next: entry.progress.next,
                owed: bridge.filter(|bridge| bridge.end <= regridded.covered_until()),
            }),
            backfill: None,
            inherited: Vec::new(),
        };
        Ok((replacement, regridded))
    }
}

/// Adds the query of `old` to the earlier ones, and forgets those that nothing needs.
fn keep_query(old: &Job, steering: &mut Steering) -> Past {
    let (queries, timeline) = (&mut steering.earlier_queries, old.timeline());
    let number = queries.last().map_or(0, |last| last.number + 1);
    let in_use = |number| {
        timeline
            .earlier_queries()
            .iter()
            .any(|(_, one)| one == Some(number))
    };
    queries.retain(|one| in_use(one.number) || (number - one.number) as usize <= SPARE_QUERIES);
    queries.push(EarlierQuery {
        number,
        definition: Definition {
            sql: String::new(),
            ..old.cq.definition().clone()
        },
    });
    let bytes = |queries: &[EarlierQuery]| {
        queries
            .iter()
            .map(|one| text_bytes(&one.definition))
            .sum::<usize>()
    };
    while queries.len() > QUERIES_MAX || (queries.len() > 1 && bytes(queries) > QUERIES_BYTES_MAX) {
        queries.remove(0);
    }
    // Unless it has run since its creation, any of its past may have rows.
    Past::KeepsQuery(
        if timeline.is_complete() {
            ALL_TIME.end
        } else {
            ALL_TIME.start
        },
        number,
    )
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
    let is_wrong = old.flaw.is_some() || old.has_flat_months();
    let covered = old.finished_until(now);
    if (has_no_periods(old) && has_no_periods(new)) || new.cq.has_buckets_of(&old.cq, covered) {
        return OldRows::Alike;
    }
    let can_run = |timing: &_| (new.cq.definition().piece(timing, new.cq.precision())).is_some();
    let schedule = Some(old.cq.timing()).filter(|timing| !is_wrong && can_run(timing));
    // The period that is open may have a provisional row, which the bridge overwrites.
    let has_open_rows = schedule.is_some() || old.record.steering.refresh_ms.is_some();
    OldRows::Apart(Box::new(Earlier {
        until: match has_open_rows {
            true => old.open_since(now),
            false => covered,
        },
        schedule,
    }))
}

/// Whether the two queries differ in GROUP BY's durations alone.
fn is_regrouped(old: &Job, new: &Job) -> bool {
    let around = |job: &Job| {
        let query_body = &job.cq.definition().query_body;
        let has_buckets = matches!(job.cq.shape(), Shape::Buckets { .. });
        (sql::with_durations(query_body, "1s").filter(|_| has_buckets))
            .unwrap_or_else(|| query_body.clone())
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
