//! Gives each difference of a comparison its verdict.

use std::collections::BTreeSet;

use crate::calendar::Timestamp;
use crate::cq::{
    ALL_TIME, Case, Cause, Cq, Expiry, Owed, Pattern, Query, Ranges, Reason, Rows, Shape, Tally,
    TimeRange, Verdict,
};
use crate::engine::catalog::Catalog;
use crate::engine::checks::{Comparison, Difference};
use crate::engine::clock::Now;
use crate::engine::cluster::ttls_of;
use crate::engine::dependencies::Dependencies;
use crate::engine::job::Job;
use crate::engine::key::JobKey;
use crate::sql;

/// With more ranges than this in one comparison, the smallest holes between them count too.
const RANGES_MAX: usize = 32;

pub struct Judge<'a> {
    pub catalog: &'a Catalog,
    pub dependencies: &'a Dependencies,
    pub key: JobKey,
    pub query: Query,
    pub is_forced: bool,
    pub is_backfill: bool,
    pub cause: Cause,
    /// The same change has been made again and again.
    pub is_endless: bool,
}

pub struct Judged {
    /// The start of the first period that no TTL has cut into.
    pub intact_from: Timestamp,
    /// The targets with differences that another CQ may write too.
    pub shared: BTreeSet<Pattern>,
    /// The periods that a TTL has cut into, and whose rows are out of date or missing.
    pub expired: Ranges<()>,
}

impl Judge<'_> {
    /// An earlier query may write series that another CQ has taken over, and whose periods that
    /// one has run since.
    fn leave_to_successors(&self, found: &mut Comparison) {
        if self.query == Query::Current {
            return;
        }
        let own = self.catalog.jobs[&self.key].footprint().targets;
        found.retain(|series, one| {
            let instant = one.time..Timestamp(one.time.0 + 1);
            let has_run = |job: &Job| {
                (job.timeline().states().within(&instant)).any(|(_, state)| state.has_run())
            };
            let writers = self
                .dependencies
                .graph
                .writers(std::slice::from_ref(series));
            own.iter().any(|target| target.overlaps(series))
                || !writers.filter_map(|key| self.catalog.get(key)).any(has_run)
        });
    }

    /// It takes out the rows that may be another CQ's.
    pub fn judge(&self, found: &mut Comparison, now: Now) -> Judged {
        let job = &self.catalog.jobs[&self.key];
        let (cq, known) = (job.cq_for(self.query), job.expiry(self.query, false, now));
        let expiry = Expiry {
            ttls: ttls_of(&sql::footprint(&cq.definition().query_body), &found.ttls),
            now: found.clock.map_or(known.now, |clock| clock.max(known.now)),
            ..known
        };
        let intact_from = job.intact_from(self.query, expiry);
        self.leave_to_successors(found);
        let shared = found.series.iter().map(|one| &one.name).filter(|series| {
            let mut writers = self
                .dependencies
                .graph
                .writers(std::slice::from_ref(*series));
            writers.any(|other| other != self.key)
                || found
                    .stock_targets
                    .iter()
                    .any(|target| target.overlaps(series))
        });
        let shared = BTreeSet::from_iter(shared.cloned());
        found.retain(|series, one| !one.is_extra() || !shared.contains(series));
        let total = (*cq.shape() == Shape::Total).then(|| job.settled().start);
        let has_partial_rows = cq.has_sliding_buckets() || job.record.steering.refresh_ms.is_some();
        let settled_until = job.settled().end;
        let grouping = sql::grouping(&cq.definition().query_body);
        let is_asked = matches!(
            self.cause,
            Cause::Backfill | Cause::Repair | Cause::Effective
        );
        // Nothing is left of a series that was deleted from a group.
        let has_fewer = self.query == Query::Current
            && found.sources.is_some()
            && found.sources < job.timeline().sources();
        let lacks_series_until = match has_fewer {
            true => Some(ALL_TIME.end),
            false => job.timeline().source_deleted(),
        };
        let lacks_series = |time| grouping.has_groups && Some(time) < lacks_series_until;
        let may_lack_series = grouping.has_groups && self.cause == Cause::Recheck;
        let mut expired = BTreeSet::new();
        for series in &mut found.series {
            let may_be_broken_cqs =
                (self.catalog.broken.values()).any(|one| one.may_write(&series.name));
            for one in &mut series.differences {
                let time = total.unwrap_or(one.time);
                let (timeline, instant) = (job.timeline(), time..Timestamp(time.0 + 1));
                let is_owed_for = |reason| {
                    timeline
                        .owed()
                        .within(&instant)
                        .any(|(_, why)| why.has(reason))
                };
                let is_corrected = is_owed_for(Reason::Correction);
                // Rows that the CQ has never written are imported, or a dropped CQ's.
                let is_foreign = is_corrected
                    && !is_owed_for(Reason::Crash)
                    && timeline.trust(&instant).rows == Rows::NeverRun;
                let needs_backfill = is_foreign || timeline.needs_backfill(&instant);
                // A dropped CQ may have left a part of a figure, and so does a window that is open.
                let is_unfinished = (is_owed_for(Reason::Resume)
                    && !timeline.states().contains(time))
                    || (has_partial_rows && time >= settled_until);
                // No loss makes a sum or a count grow.
                let has_late_points = is_owed_for(Reason::SecondPass)
                    && one.shrinkage().is_some_and(|share| share < 0.0);
                // A backfill may have written the row with a call that had no answer.
                let may_be_own = || {
                    timeline.states().contains(time)
                        || matches!(
                            timeline.trust(&instant).owed,
                            Some(Owed::Stopped | Owed::Backfill)
                        )
                };
                let case = Case {
                    is_stored: !one.is_missing(),
                    is_copy: *cq.shape() == Shape::Points,
                    is_cut: time < intact_from,
                    is_purged: series.is_former_group || series.purged_until > Some(time),
                    may_be_purged: one.verdict == Verdict::Hold
                        || (lacks_series(time) && one.may_be_loss(series.aggregation)),
                    has_grown: !series.is_former_group && one.has_grown(series.aggregation),
                    is_in_doubt: (may_be_broken_cqs && one.is_extra())
                        || ((may_lack_series || series.doubted_until > Some(time))
                            && one.shrinkage() > Some(0.0))
                        || self.is_endless
                        || self.query == Query::Unknown
                        || (needs_backfill && !self.is_backfill)
                        || (timeline.is_doubted(&instant) && !has_late_points),
                    is_outdated: (is_corrected && may_be_own())
                        || is_unfinished
                        || is_owed_for(Reason::SecondPass)
                        || is_owed_for(Reason::Replica)
                        || is_owed_for(Reason::Clock)
                        || is_owed_for(Reason::Crash),
                    may_be_regrouped: grouping.has_no_history
                        && !is_asked
                        && timeline.states().contains(time)
                        && !is_owed_for(Reason::SecondPass)
                        && !is_owed_for(Reason::Crash),
                    is_forced: self.is_forced,
                    is_closed: time < job.closed_until(),
                };
                one.verdict = case.verdict();
                if one.verdict == Verdict::Keep
                    && case.is_cut
                    && !case.is_closed
                    && (case.is_outdated || !case.is_stored)
                {
                    expired.insert(one.time);
                }
            }
        }
        found.restore_billed();
        if grouping.may_regroup {
            keep_groups_together(found);
        }
        Judged {
            intact_from,
            shared,
            expired: cover(&Vec::from_iter(
                expired.into_iter().map(|time| cq.period_of(time)),
            )),
        }
    }
}

/// A series that has moved would count twice if one group kept its value and another took it.
fn keep_groups_together(found: &mut Comparison) {
    let times = |verdicts: &[Verdict]| {
        let meant = found
            .differences()
            .filter(|one| verdicts.contains(&one.verdict));
        BTreeSet::from_iter(meant.map(|one| one.time))
    };
    let (staying, adjusted) = (
        times(&[Verdict::Keep, Verdict::Hold]),
        times(&[Verdict::Adjust]),
    );
    let differing = times(&[Verdict::Change, Verdict::Hold]);
    for series in &mut found.series {
        for one in &mut series.differences {
            let is_left = series.is_former_group && one.verdict == Verdict::Keep;
            one.verdict = match one.verdict {
                Verdict::Change if staying.contains(&one.time) => Verdict::Hold,
                _ if is_left && differing.contains(&one.time) => Verdict::Hold,
                _ if is_left && adjusted.contains(&one.time) => Verdict::Adjust,
                verdict => verdict,
            };
        }
    }
}

/// Whether a CQ that writes the source of this one gives a period without points a row of 0.
pub fn reads_zeros(catalog: &Catalog, dependencies: &Dependencies, cq: &Cq) -> bool {
    let sources = sql::footprint(&cq.definition().query_body).sources;
    let mut writers = dependencies
        .graph
        .writers(&sources)
        .filter_map(|key| catalog.get(key));
    writers.any(|writer| writer.cq.writes_zeros())
}

pub fn tally(found: &Comparison) -> Tally {
    let mut tally = Tally::default();
    for one in found.differences() {
        *match one.verdict {
            Verdict::Keep => &mut tally.kept,
            Verdict::Hold => &mut tally.held,
            Verdict::Adjust => &mut tally.adjusted,
            Verdict::Change if one.is_extra() => &mut tally.deleted,
            Verdict::Change => &mut tally.changed,
        } += 1;
    }
    tally
}

/// The periods of some differences, in order and once each.
pub fn periods_of(
    cq: &Cq,
    found: &Comparison,
    is_meant: impl Fn(&Difference) -> bool,
) -> Vec<TimeRange> {
    let mut times = Vec::from_iter(
        found
            .differences()
            .filter(|one| is_meant(one))
            .map(|one| one.time),
    );
    times.sort();
    times.dedup();
    let mut periods = Vec::from_iter(times.into_iter().map(|time| cq.period_of(time)));
    periods.dedup();
    periods
}

/// A few ranges that hold all of these periods, which are in order.
pub fn cover(periods: &[TimeRange]) -> Ranges<()> {
    let holes = periods.windows(2).map(|pair| pair[0].end..pair[1].start);
    let mut holes = Vec::from_iter(holes.filter(|hole| !hole.is_empty()));
    holes.sort_by_key(|hole| std::cmp::Reverse(hole.end.0.abs_diff(hole.start.0)));
    let mut all = Ranges::default();
    if let Some((first, last)) = periods.first().zip(periods.last()) {
        all.set(&(first.start..last.end), ());
    }
    holes
        .iter()
        .take(RANGES_MAX - 1)
        .for_each(|hole| all.clear(hole));
    all
}

/// The first of some series, and how many more there are.
pub fn name_series(found: &Comparison, is_meant: impl Fn(&Difference) -> bool) -> String {
    let mut series = found
        .series
        .iter()
        .filter(|series| series.differences.iter().any(&is_meant));
    let first = String::from_iter(series.next().map(|one| one.name.to_string()));
    match series.count() {
        0 => first,
        more => format!("{first} and {more} more series"),
    }
}
