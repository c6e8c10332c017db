//! Makes rows outlive their DataNode.
//!
//! A DataNode acknowledges rows before they are on its disk. So periods count as only written until
//! a flush has succeeded, and are to do again if a DataNode may have restarted before that.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tracing::warn;

use crate::cq::{Fact, Footprint, PeriodState, Ranges, RunKind, TimeRange};
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::job::Job;
use crate::engine::key::{JobKey, Ticket};
use crate::sql;

/// A prompt flush waits this long after a run for others that end with it, but not for ever.
const QUIET_TIME: Duration = Duration::from_millis(200);
const PROMPT_WAIT_MAX: Duration = Duration::from_secs(30);
/// For CQs that run often. Each flush makes files, and IoTDB's own come every ten minutes.
const LAZY_WAIT: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// A DataNode whose disk was too full for a flush is listed as ReadOnly within this.
const READ_ONLY_LIMIT: Duration = Duration::from_secs(15);
/// After this many failures in a row, a backfill's watcher is told.
const FAILURES_MAX: u32 = 3;

#[derive(Default)]
pub struct Flushes {
    /// The CQs with periods that are only written.
    written: BTreeSet<JobKey>,
    /// The targets of dropped and replaced CQs that had any, and those in the flush under way.
    orphans: BTreeSet<String>,
    flushing_orphans: BTreeSet<String>,
    deadline: Option<Duration>,
    quiet_at: Option<Duration>,
    /// The periods that the flush under way makes safe.
    under_way: Option<BTreeMap<JobKey, Ranges<()>>>,
    /// What the latest ones have made safe, each with its end.
    latest: VecDeque<(Duration, BTreeMap<JobKey, Ranges<()>>)>,
    error: Option<String>,
    failures: u32,

    /// Calls before this one may have gone to a process that is no more.
    first_trusted: Ticket,
}

impl Flushes {
    pub fn alarm(&self) -> Option<Duration> {
        let times = self.deadline.into_iter().chain(self.quiet_at);
        times.min().filter(|_| self.under_way.is_none())
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_none() && (self.deadline.is_none() || self.error.is_some())
    }

    pub fn lasting_error(&self) -> Option<&String> {
        (self.error.as_ref()).filter(|_| self.failures >= FAILURES_MAX)
    }

    /// Someone waits for this CQ's rows to be safe.
    pub fn hurry(&mut self, key: JobKey, now: Now) {
        if self.written.contains(&key) && self.quiet_at.is_none() && self.error.is_none() {
            self.want(Duration::ZERO, now);
        }
    }

    pub fn hurry_all(&mut self, now: Now) {
        if !self.written.is_empty() {
            self.want(Duration::ZERO, now);
        }
    }

    /// Nothing would write a dropped CQ's rows again.
    pub fn adopt_rows(&mut self, key: JobKey, footprint: &Footprint, now: Now) {
        self.keep_targets(key, footprint, now);
        self.written.remove(&key);
    }

    /// The rows that a replaced statement has written may be elsewhere than the new one's.
    pub fn keep_targets(&mut self, key: JobKey, footprint: &Footprint, now: Now) {
        let is_flushing = self
            .under_way
            .as_ref()
            .is_some_and(|all| all.contains_key(&key));
        if self.written.contains(&key) || is_flushing {
            self.orphans.extend(flushed_paths(footprint));
            self.want_soon(now);
        }
    }

    fn want(&mut self, within: Duration, now: Now) {
        let deadline = now.uptime + within;
        self.deadline = Some(self.deadline.map_or(deadline, |old| old.min(deadline)));
    }

    fn want_soon(&mut self, now: Now) {
        self.want(PROMPT_WAIT_MAX, now);
        self.quiet_at = Some(now.uptime + QUIET_TIME);
    }
}

pub fn flushed_paths(footprint: &Footprint) -> impl Iterator<Item = String> {
    (footprint.targets.iter()).map(|target| target.literal_prefix().to_owned())
}

impl Flushes {
    pub fn expect(&mut self, key: JobKey, job: &Job, kind: RunKind, periods: &TimeRange, now: Now) {
        let mut backfills = job.timeline().running_backfills();
        match kind {
            RunKind::Refresh => return,
            // A flush between its calls would only make small files.
            RunKind::Backfill if backfills.any(|one| one.at == periods.end) => {
                self.want(PROMPT_WAIT_MAX, now)
            }
            RunKind::Backfill => self.want(Duration::ZERO, now),
            RunKind::Scheduled if job.is_rare() => self.want_soon(now),
            // Reruns can come as often as another CQ runs.
            _ => self.want(LAZY_WAIT, now),
        }
        self.written.insert(key);
        if let Some(flushing) = self.under_way.as_mut().and_then(|all| all.get_mut(&key)) {
            flushing.clear(periods);
        }
    }

    /// The paths to flush, if it is time. With `is_last`, no call is going to follow.
    pub fn start(&mut self, catalog: &Catalog, is_last: bool, now: Now) -> Option<Vec<String>> {
        self.alarm()
            .filter(|at| (is_last && self.error.is_none()) || *at <= now.uptime)?;
        (self.deadline, self.quiet_at) = (None, None);
        self.flushing_orphans = std::mem::take(&mut self.orphans);
        let (mut targets, mut under_way) = (self.flushing_orphans.clone(), BTreeMap::new());
        for key in std::mem::take(&mut self.written) {
            let Some(job) = catalog.get(key) else {
                continue;
            };
            let mut periods = Ranges::default();
            (job.timeline().ranges(PeriodState::Written)).for_each(|range| periods.set(&range, ()));
            for query in job.queries() {
                targets.extend(flushed_paths(&sql::footprint(
                    &job.cq_for(query).definition().query_body,
                )));
            }
            under_way.insert(key, periods);
        }
        if targets.is_empty() {
            (self.error, self.failures) = (None, 0);
            return None;
        }
        self.under_way = Some(under_way);
        Some(targets.into_iter().collect())
    }

    /// Returns the CQs whose rows it has made safe.
    pub fn end(
        &mut self,
        catalog: &mut Catalog,
        result: Result<(), String>,
        now: Now,
    ) -> BTreeSet<JobKey> {
        let flushed = self.under_way.take().unwrap_or_default();
        let mut orphans = std::mem::take(&mut self.flushing_orphans);
        if let Err(cause) = result {
            if self.error.is_none() {
                warn!(
                    ?cause,
                    "can't flush; if a DataNode crashes, the latest windows run again"
                );
            }
            self.written.extend(flushed.into_keys());
            self.orphans.append(&mut orphans);
            self.deadline = Some(now.uptime + RETRY_PAUSE);
            (self.error, self.failures) = (Some(cause), self.failures + 1);
            return BTreeSet::new();
        }
        (self.error, self.failures) = (None, 0);
        for (key, periods) in &flushed {
            if let Some(job) = catalog.get_mut(*key) {
                (periods.iter()).for_each(|(range, ())| job.apply(Fact::Flushed(range)));
                catalog.unsaved.insert(*key);
            }
        }
        let keys = flushed.keys().copied().collect();
        self.latest
            .retain(|(at, _)| now.uptime < *at + READ_ONLY_LIMIT);
        self.latest.push_back((now.uptime, flushed));
        keys
    }

    /// A flush that finds the disk full drops its rows, and answers with success.
    pub fn distrust_latest(&mut self, catalog: &mut Catalog, now: Now) {
        let latest = self
            .latest
            .drain(..)
            .filter(|(at, _)| now.uptime < *at + READ_ONLY_LIMIT);
        for (key, all) in latest.flat_map(|(_, flushed)| flushed) {
            if let Some(job) = catalog.get_mut(key) {
                all.iter()
                    .for_each(|(periods, ())| job.apply(Fact::Unflushed(periods)));
                self.written.insert(key);
            }
        }
    }

    /// A DataNode may have restarted. The calls before `next_ticket` may have gone to its last process.
    pub fn distrust_all(&mut self, catalog: &mut Catalog, next_ticket: Ticket) {
        self.first_trusted = next_ticket;
        let flushing = self
            .under_way
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        let keys = std::mem::take(&mut self.written)
            .into_iter()
            .chain(flushing.into_keys());
        let cqs = keys.filter(|key| distrust(catalog, *key)).count();
        if cqs > 0 {
            warn!(
                cqs,
                "a DataNode may have restarted; the windows since the last flush run again"
            );
        }
    }

    pub fn distrust_call(&self, catalog: &mut Catalog, key: JobKey, ticket: Ticket) {
        if ticket < self.first_trusted {
            distrust(catalog, key);
        }
    }
}

fn distrust(catalog: &mut Catalog, key: JobKey) -> bool {
    let had_rows = catalog.get_mut(key).is_some_and(Job::distrust_written);
    if had_rows {
        catalog.changed(key);
    }
    had_rows
}
