//! Answers the requests that only read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Core;
use super::catalog::Broken;
use crate::calendar::Span;
use crate::cq::{ALL_TIME, Entry, Policy, RunKind, State};
use crate::engine::clock::Now;
use crate::engine::job::{Condition, Hold, Job};
use crate::engine::queues::JobKey;
use crate::engine::{
    BackfillStatus, CqHistory, CqStatus, Gap, Health, Listed, Refusal, Summary, ToDo, Window,
};

const COMING_WINDOWS: i64 = 6;
const WORST_CQS_MAX: usize = 50;
/// A list of CQs in another's status ends here.
const NAMED_CQS_MAX: usize = 100;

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

impl Core {
    /// A list that is too long is refused before it is copied.
    pub(super) fn show(&self) -> Result<Vec<Listed>, Refusal> {
        let jobs = self
            .jobs
            .values()
            .map(|job| (job.id(), &*job.cq.definition().sql, job.record.state.runs()));
        let rows = jobs.chain(
            self.broken
                .iter()
                .map(|(id, broken)| (&**id, broken.sql(), false)),
        );
        show_bytes(rows.clone().map(|(id, sql, _)| [id, sql]))?;
        Ok(rows
            .map(|(id, sql, runs)| Listed(id.to_owned(), sql.to_owned(), runs))
            .collect())
    }

    pub(super) fn list(&self, now: Now) -> Vec<CqStatus> {
        let ids = BTreeSet::from_iter(self.keys.keys().chain(self.broken.keys()));
        ids.into_iter()
            .filter_map(|id| self.status_of(id, now))
            .collect()
    }

    pub(super) fn history(&self, id: &str, now: Now) -> Result<CqHistory, Refusal> {
        let job = self.job(id);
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

    pub(super) fn summary(&self, now: Now) -> Summary {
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
            .jobs
            .values()
            .filter_map(|job| job.record.steering.pause_cause.as_ref());
        let running = self.jobs.values().filter(|job| job.record.state.runs());
        Summary {
            cqs,
            ownerless: causes.count(),
            upstream_gone: running.filter_map(|job| self.gone(job).next()).count(),
            totals: self.journal.totals,
            lag_ms_max,
            log: Default::default(),
            worst: worst
                .filter_map(|(.., id)| self.status_of(id, now))
                .collect(),
        }
    }

    pub(super) fn states(&self, ids: &[String]) -> Vec<(String, State)> {
        let is_moving =
            |job: &&Job| matches!(job.record.state, State::Adopting | State::HandingBack);
        let moving = self.jobs.values().map(|job| &**job).filter(is_moving);
        let jobs = ids.iter().filter_map(|id| self.job(id)).chain(moving);
        jobs.map(|job| (job.id().to_owned(), job.record.state))
            .collect()
    }

    /// A backup must not lack a CQ silently.
    pub(super) fn entries(&self) -> Result<Vec<Entry>, Refusal> {
        let broken = self.broken.iter().map(|(id, Broken { entry, cause })| {
            entry
                .clone()
                .ok_or_else(|| Refusal::Broken(id.clone(), cause.clone()))
        });
        let mut entries = broken.collect::<Result<Vec<_>, _>>()?;
        entries.extend(self.jobs.values().map(|job| job.entry()));
        entries.sort_unstable_by(|a, b| a.definition.id.cmp(&b.definition.id));
        Ok(entries)
    }

    pub(super) fn ids(&self, keys: &[JobKey]) -> Vec<String> {
        let jobs = keys.iter().filter_map(|key| self.jobs.get(key));
        jobs.take(NAMED_CQS_MAX)
            .map(|job| job.id().to_owned())
            .collect()
    }

    pub(super) fn conditions(&self, now: Now) -> impl Iterator<Item = (&str, &str, Condition)> {
        let jobs = self.jobs.iter().map(move |(key, job)| {
            (
                job.id(),
                &*job.cq.definition().sql,
                self.condition(*key, job, now),
            )
        });
        jobs.chain(
            self.broken
                .iter()
                .map(|(id, one)| (&**id, one.sql(), one.condition())),
        )
    }

    /// Why no run can start.
    fn outage(&self) -> Option<&str> {
        (!self.nodes.any_running())
            .then_some("no DataNode is Running")
            .or(self.surveys.outage())
    }

    fn condition(&self, key: JobKey, job: &Job, now: Now) -> Condition {
        let hold = self.blocker_now(key, job, now).map(|blocker| blocker.hold);
        let can_run_at = |window: &_| self.can_run_at(key, window);
        job.condition(
            self.outage(),
            hold,
            self.gone(job).next().is_some(),
            can_run_at,
            now,
        )
    }

    pub(super) fn status_of(&self, id: &str, now: Now) -> Option<CqStatus> {
        if let Ok((key, job)) = self.find(id) {
            return Some(self.status(key, job, now));
        }
        let broken = self.broken.get(id)?;
        Some(CqStatus {
            error: Some(broken.cause.clone()),
            ..self.stored_status(id, broken.entry.clone(), broken.condition())
        })
    }

    pub(super) fn status(&self, key: JobKey, job: &Job, now: Now) -> CqStatus {
        let (links, blocker) = (self.graph.links(key), self.blocker_now(key, job, now));
        let (next, targets) = (job.record.progress.next, job.footprint().targets);
        let other_writer = self.graph.writers(&targets).find(|other| *other != key);
        CqStatus {
            next_execution: job.pending().map(|window| window.execution),
            due: (job.first_after(now.wall)).map_or(0, |first| first.0.saturating_sub(next.0)),
            failures: job.failures(RunKind::Scheduled),
            error: job.error(self.outage(), now).map(str::to_owned),
            reads_from: self.ids(&links.upstream),
            cycle: self.ids(&links.cycle),
            gone: self.gone(job).cloned().collect(),
            waits_for: blocker.map(|blocker| blocker.id.to_owned()),
            waits_for_gap: blocker.and_then(|blocker| match blocker.hold {
                Hold::Gap(gap) => Some(gap),
                Hold::Running | Hold::Stopped => None,
            }),
            risk: job.risk().cloned(),
            to_sweep: (job.to_sweep().iter())
                .map(|(periods, ())| periods)
                .filter(|_| self.checks.has_login)
                .collect(),
            check_error: self.check_error(job),
            shares_target_with: self.ids(other_writer.as_slice()).pop(),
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
            precision: self.precision,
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
            waits_for_gap: None,
            infer: true,
            refresh_ms: None,
            delay_ms: None,
            since: None,
            recheck: None,
            to_sweep: Vec::new(),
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
        };
        if let Some(Entry {
            definition: cq,
            state,
            progress,
            steering,
            ..
        }) = entry
        {
            let ledger = &progress.ledger;
            let unfinished = ledger.backfills.iter().filter(|one| !one.is_finished());
            status = CqStatus {
                calendar: cq.is_calendar(),
                boundary: cq.boundary_explicit.then_some(cq.boundary),
                schedule_from: cq.earlier.last().map(|earlier| earlier.until),
                by_earlier_query: (ledger.by_earlier_query.iter())
                    .map(|(range, ())| range)
                    .collect(),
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
                refresh_ms: steering.refresh_ms,
                delay_ms: steering.delay_ms,
                since: steering.since,
                recheck: steering.recheck,
                pause_cause: steering.pause_cause,
                backfill: ledger.backfills.last().map(BackfillStatus::from),
                backfills: unfinished.map(BackfillStatus::from).collect(),
                gaps: Vec::from_iter(ledger.gaps().map(|(range, state)| Gap {
                    start: range.start,
                    end: range.end,
                    state,
                })),
                to_do: Vec::from_iter(ledger.to_do.iter().map(|(range, reason)| ToDo {
                    start: range.start,
                    end: range.end,
                    reason,
                })),
                ..status
            };
        }
        status
    }
}
