//! Lists the CQs, and tells how each is doing.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::calendar::{Span, Timestamp};
use crate::cq::{ALL_TIME, Entry, Policy, Ranges, Reason, RunKind, State};
use crate::engine::catalog::{Broken, Catalog};
use crate::engine::clock::Now;
use crate::engine::cluster::ClusterState;
use crate::engine::dependencies::{Dependencies, without_refresh};
use crate::engine::job::{Circumstances, Condition, Hold, Job};
use crate::engine::key::JobKey;
use crate::engine::revisions::Checks;
use crate::engine::{
    BackfillStatus, CqHistory, CqStatus, Filter, Gap, Health, Listed, Refusal, Summary, ToDo,
    Window,
};

const COMING_WINDOWS: i64 = 6;
const WORST_CQS_MAX: usize = 50;
/// A DataNode's frame limit is by default 1/64 of its heap, and this at most; before 2.0.7, 512 MiB.
/// Past its limit it asks 15 times, and then reports that it can reach no ConfigNode.
const SHOW_BYTES_MAX: usize = 64 << 20;
/// What the binary protocol, the longer one, adds to an entry's texts, and to the entries.
const SHOW_ENTRY_BYTES: usize = 19;
const SHOW_ENVELOPE_BYTES: usize = 64;

/// The size of the answer to SHOW CQS, if any DataNode could take it.
pub fn show_bytes<'a>(rows: impl Iterator<Item = [&'a str; 2]>) -> Result<usize, Refusal> {
    let entries = rows.map(|[id, sql]| SHOW_ENTRY_BYTES + id.len() + sql.len());
    Some(SHOW_ENVELOPE_BYTES + entries.sum::<usize>())
        .filter(|bytes| *bytes <= SHOW_BYTES_MAX)
        .ok_or(Refusal::TooLongToShow(SHOW_BYTES_MAX >> 20))
}

fn known(time: Timestamp) -> Option<Timestamp> {
    Some(time).filter(|time| *time != ALL_TIME.start)
}

pub struct Reports<'a> {
    pub catalog: &'a Catalog,
    pub dependencies: &'a Dependencies,
    pub cluster: &'a ClusterState,
    pub checks: &'a Checks,
}

impl Broken {
    fn sql(&self) -> &str {
        self.entry
            .as_ref()
            .map_or("", |entry| &entry.definition.sql)
    }

    fn condition(&self) -> Condition {
        let health = self
            .entry
            .as_ref()
            .map_or(Health::Damaged, |_| Health::Failing);
        Condition { health, lag_ms: 0 }
    }
}

impl Reports<'_> {
    /// A list that is too long is refused before it is copied.
    pub fn show(&self) -> Result<Vec<Listed>, Refusal> {
        let jobs = self
            .catalog
            .jobs
            .values()
            .map(|job| (job.id(), &*job.cq.definition().sql, job.record.state.runs()));
        let rows = jobs.chain(
            self.catalog
                .broken
                .iter()
                .map(|(id, broken)| (&**id, broken.sql(), false)),
        );
        show_bytes(rows.clone().map(|(id, sql, _)| [id, sql]))?;
        Ok(rows
            .map(|(id, sql, runs)| Listed(id.to_owned(), sql.to_owned(), runs))
            .collect())
    }

    pub fn list(&self, filter: &Filter, now: Now) -> Vec<CqStatus> {
        let ids = BTreeSet::from_iter(self.catalog.keys.keys().chain(self.catalog.broken.keys()));
        let all = ids
            .into_iter()
            .filter(|id| filter.matches_id(id))
            .filter_map(|id| self.status_of(id, now));
        all.filter(|cq| filter.health.is_none_or(|health| health == cq.health))
            .collect()
    }

    pub fn history(&self, id: &str, now: Now) -> Result<CqHistory, Refusal> {
        let job = self.catalog.job(id);
        let first_period = job.map_or(ALL_TIME.start, |job| job.cq.first_period());
        let coming = (0..COMING_WINDOWS).map_while(|by| job?.ahead(by));
        Ok(CqHistory {
            cq: (self.status_of(id, now)).ok_or_else(|| Refusal::NoSuchCq(id.to_owned()))?,
            now: now.wall,
            runs: job.map_or_else(Vec::new, |job| job.history.0.clone()),
            coming: coming
                .map(|window| Window {
                    start: window.start.max(first_period),
                    ..window.into()
                })
                .collect(),
        })
    }

    pub fn summary(&self, now: Now) -> Summary {
        let mut cqs = BTreeMap::from(Health::ALL.map(|health| (health, 0)));
        let (mut unwell, mut lag_ms_max) = (Vec::new(), 0);
        for (id, _, Condition { health, lag_ms }) in self.conditions(now) {
            *cqs.entry(health).or_default() += 1;
            lag_ms_max = lag_ms_max.max(if health == Health::Paused { 0 } else { lag_ms });
            unwell.extend((health != Health::Ok).then_some((health, Reverse(lag_ms), id)));
        }
        unwell.sort_unstable();
        let worst = unwell.iter().take(WORST_CQS_MAX);
        let causes = self
            .catalog
            .jobs
            .values()
            .filter_map(|job| job.record.steering.pause_cause.as_ref());
        let running = self
            .catalog
            .jobs
            .values()
            .filter(|job| job.record.state.runs());
        Summary {
            cqs,
            ownerless: causes.count(),
            upstream_gone: running
                .filter_map(|job| Dependencies::gone(self.catalog, job).next())
                .count(),
            adjustments: (self.catalog.jobs.values())
                .map(|job| job.timeline().adjustments())
                .sum(),
            totals: self.catalog.journal.totals,
            lag_ms_max,
            watch_lag_ms: self.checks.watch_lag(now).as_millis() as u64,
            log: Default::default(),
            login_error: self.checks.login_error().cloned(),
            worst: worst
                .filter_map(|(.., id)| self.status_of(id, now))
                .collect(),
        }
    }

    pub fn states(&self, ids: &[String]) -> Vec<(String, State)> {
        let is_moving =
            |job: &&Job| matches!(job.record.state, State::Adopting | State::HandingBack);
        let moving = self
            .catalog
            .jobs
            .values()
            .map(|job| &**job)
            .filter(is_moving);
        let jobs = ids
            .iter()
            .filter_map(|id| self.catalog.job(id))
            .chain(moving);
        jobs.map(|job| (job.id().to_owned(), job.record.state))
            .collect()
    }

    /// A backup must not lack a CQ silently.
    pub fn entries(&self) -> Result<Vec<Entry>, Refusal> {
        let broken = self
            .catalog
            .broken
            .iter()
            .map(|(id, Broken { entry, cause })| {
                entry
                    .clone()
                    .ok_or_else(|| Refusal::Broken(id.clone(), cause.clone()))
            });
        let mut entries = broken.collect::<Result<Vec<_>, _>>()?;
        entries.extend(self.catalog.jobs.values().map(|job| job.entry()));
        entries.sort_unstable_by(|a, b| a.definition.id.cmp(&b.definition.id));
        Ok(entries)
    }

    pub fn conditions(&self, now: Now) -> impl Iterator<Item = (&str, &str, Condition)> {
        let jobs = self.catalog.jobs.iter().map(move |(key, job)| {
            (
                job.id(),
                &*job.cq.definition().sql,
                self.condition(*key, job, now),
            )
        });
        jobs.chain(
            self.catalog
                .broken
                .iter()
                .map(|(id, one)| (&**id, one.sql(), one.condition())),
        )
    }

    /// Why a CQ's rows are missing or wrong although its runs succeed, or will be.
    pub fn fault(&self, key: JobKey, job: &Job) -> Option<String> {
        let rival = || {
            let other = self.catalog.get(self.dependencies.rival(key)?)?.id();
            Some(format!(
                "CQ {other} may write its target with another query, and one would overwrite the other's rows; give one of them another series"
            ))
        };
        job.risk()
            .map(str::to_owned)
            .or_else(|| Some(self.dependencies.nesting.cut(key)?.to_string()))
            .or_else(rival)
    }

    /// The same, or why an option can't do its work.
    fn risk(&self, key: JobKey, job: &Job) -> Option<String> {
        let steering = &job.record.steering;
        let unchecked = || {
            let cause = steering.recheck.and_then(|_| self.checks.error(key, job))?;
            Some(format!("its recheck has stopped: {cause}"))
        };
        let unclosed = || {
            let cause = steering
                .close_after
                .and(self.catalog.closing_errors.get(job.id()))?;
            Some(format!("close_after can't close its periods: {cause}"))
        };
        self.fault(key, job).or_else(unchecked).or_else(unclosed)
    }

    pub(super) fn condition(&self, key: JobKey, job: &Job, now: Now) -> Condition {
        let (catalog, dependencies) = (self.catalog, self.dependencies);
        let circumstances = Circumstances {
            outage: self.cluster.outage(),
            hold: dependencies
                .blocker_now(catalog, key, now)
                .map(|blocker| blocker.hold),
            has_bad_upstream: Dependencies::gone(catalog, job).next().is_some()
                || !dependencies
                    .inherited(catalog, key, now)
                    .outdated
                    .is_empty(),
            is_at_risk: self.risk(key, job).is_some(),
        };
        job.condition(
            circumstances,
            |window| dependencies.can_run_at(catalog, key, window),
            now,
        )
    }

    pub fn status_of(&self, id: &str, now: Now) -> Option<CqStatus> {
        if let Ok((key, job)) = self.catalog.find(id) {
            return Some(self.status(key, job, now));
        }
        let broken = self.catalog.broken.get(id)?;
        Some(CqStatus {
            error: Some(broken.cause.clone()),
            ..self.stored_status(id, broken.entry.clone(), broken.condition())
        })
    }

    pub fn status(&self, key: JobKey, job: &Job, now: Now) -> CqStatus {
        let (links, blocker) = (
            self.dependencies.links(key),
            self.dependencies.blocker_now(self.catalog, key, now),
        );
        let (next, targets) = (job.record.progress.next, job.footprint().targets);
        let inherited = self.dependencies.inherited(self.catalog, key, now);
        let other_writer = self
            .dependencies
            .graph
            .writers(&targets)
            .find(|other| *other != key);
        CqStatus {
            next_execution: job.pending().map(|window| window.execution),
            due: (job.first_after(now.wall)).map_or(0, |first| first.0.saturating_sub(next.0)),
            failures: job.failures(RunKind::Scheduled),
            error: job.error(self.cluster.outage(), now).map(str::to_owned),
            reads_from: self.catalog.ids(&links.upstream),
            cycle: self.catalog.ids(&links.cycle),
            gone: Dependencies::gone(self.catalog, job).cloned().collect(),
            waits_for: blocker.map(|blocker| blocker.id.to_owned()),
            waits_for_health: blocker.and_then(|blocker| {
                let other = self.catalog.job(blocker.id)?;
                let is_failing = other.error(self.cluster.outage(), now).is_some();
                (!other.record.state.runs())
                    .then_some(Health::Paused)
                    .or(is_failing.then_some(Health::Failing))
            }),
            waits_for_gap: blocker.and_then(|blocker| match blocker.hold {
                Hold::Gap(gap) => Some(gap),
                Hold::Running | Hold::Stopped => None,
            }),
            risk: self.risk(key, job),
            source_without_refresh: (job.record.steering.refresh_ms)
                .and_then(|ms| without_refresh(self.catalog, &links.upstream, ms)),
            outdated: inherited.outdated,
            final_to: self.dependencies.final_to(self.catalog, key),
            closed_to: known(job.closed_until()),
            no_query_to: known(job.without_query_until()),
            over_accepted_gaps: inherited
                .over_accepted_gaps
                .iter()
                .map(|(periods, ())| periods)
                .collect(),
            check_error: (self.cluster.why_not_whole().map(str::to_owned))
                .filter(|_| self.checks.has_login && job.record.steering.recheck.is_some())
                .or_else(|| self.checks.error(key, job)),
            shares_target_with: self.catalog.ids(other_writer.as_slice()).pop(),
            ..self.stored_status(job.id(), Some(job.entry()), self.condition(key, job, now))
        }
    }

    /// What the store alone tells. A damaged CQ has no entry, and shows as empty.
    fn stored_status(&self, id: &str, entry: Option<Entry>, condition: Condition) -> CqStatus {
        let mut status = CqStatus {
            id: id.to_owned(),
            sql: String::new(),
            zone: String::new(),
            user: String::new(),
            state: State::Paused,
            health: condition.health,
            policy: Policy::Blocked,
            calendar: false,
            precision: self.catalog.precision,
            every: Span::ZERO,
            start_offset: Span::ZERO,
            end_offset: Span::ZERO,
            boundary: None,
            next_index: 0,
            next_execution: None,
            due: 0,
            lag_ms: condition.lag_ms,
            skipped: 0,
            failures: 0,
            error: None,
            after: Vec::new(),
            reads_from: Vec::new(),
            cycle: Vec::new(),
            gone: Vec::new(),
            waits_for: None,
            waits_for_health: None,
            waits_for_gap: None,
            infer: true,
            cross_grid: false,
            refresh_ms: None,
            delay_ms: None,
            since: None,
            recheck: None,
            outdated: Vec::new(),
            over_accepted_gaps: Vec::new(),
            final_to: None,
            closed_to: None,
            adjustments: 0,
            adjusted_without_values: Vec::new(),
            close_after: None,
            effective: None,
            keeps_queries_to: None,
            no_query_to: None,
            time_of_use: None,
            check_error: None,
            pause_cause: None,
            backfill: None,
            backfills: Vec::new(),
            gaps: Vec::new(),
            to_do: Vec::new(),
            by_earlier_query: Vec::new(),
            schedule_from: None,
            risk: None,
            shares_target_with: None,
            source_without_refresh: None,
        };
        if let Some(Entry {
            definition: cq,
            state,
            progress,
            steering,
            ..
        }) = entry
        {
            let timeline = &progress.timeline;
            let mut by_earlier_query = Ranges::default();
            for (periods, _) in timeline.earlier_queries().iter() {
                let with_rows = timeline
                    .states()
                    .within(&periods)
                    .filter(|(_, state)| state.has_run());
                with_rows.for_each(|(periods, _)| by_earlier_query.set(&periods, ()));
            }
            // Each CQ has a second pass to come, and `final_to` shows how far those are.
            let to_do =
                (timeline.owed().iter()).filter(|(_, why)| !why.is_only(Reason::SecondPass));
            let unfinished = timeline
                .backfills()
                .iter()
                .filter(|one| !one.is_finished() && !one.is_void());
            status = CqStatus {
                calendar: cq.is_calendar(),
                boundary: cq.boundary_explicit.then_some(cq.boundary),
                schedule_from: cq.earlier.last().map(|earlier| earlier.until),
                by_earlier_query: (by_earlier_query.iter()).map(|(range, ())| range).collect(),
                adjustments: timeline.adjustments(),
                adjusted_without_values: (timeline.adjusted().iter())
                    .filter(|one| one.values == 0)
                    .map(|one| one.periods.clone())
                    .collect(),
                keeps_queries_to: known(timeline.effective()),
                close_after: steering.close_after,
                effective: steering.effective,
                sql: cq.sql,
                zone: cq.zone,
                user: cq.user,
                state,
                policy: cq.policy,
                every: cq.every,
                start_offset: cq.start_offset,
                end_offset: cq.end_offset,
                next_index: progress.next.0,
                skipped: progress.skipped,
                after: steering.after,
                infer: !steering.no_inferred,
                cross_grid: cq.crosses_grid,
                time_of_use: cq.time_of_use,
                refresh_ms: steering.refresh_ms,
                delay_ms: steering.delay_ms,
                since: steering.since,
                recheck: steering.recheck,
                pause_cause: steering.pause_cause,
                backfill: timeline.backfills().last().map(BackfillStatus::from),
                backfills: unfinished.map(BackfillStatus::from).collect(),
                gaps: Vec::from_iter(timeline.gaps().map(|(range, state)| Gap {
                    start: range.start,
                    end: range.end,
                    state,
                })),
                to_do: Vec::from_iter(to_do.map(|(range, reasons)| ToDo {
                    start: range.start,
                    end: range.end,
                    reason: reasons.gravest(),
                })),
                ..status
            };
        }
        status
    }
}
