//! Makes rows outlive their DataNode.
//!
//! A DataNode acknowledges rows before they are on its disk. So periods count as only written until
//! a flush has succeeded, and are to do again if a DataNode may have restarted before that.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tracing::warn;

use super::{Action, Core};
use crate::cq::{Footprint, PeriodState, Ranges, RunKind, TimeRange};
use crate::engine::clock::Now;
use crate::engine::nodes::Ticket;
use crate::engine::queues::JobKey;

/// A prompt flush waits this long after a run for others that end with it, but not for ever.
const QUIET_TIME: Duration = Duration::from_millis(200);
const PROMPT_WAIT_MAX: Duration = Duration::from_secs(30);
/// For CQs that run often. Each flush makes files, and IoTDB's own come every ten minutes.
const LAZY_WAIT: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// After this many failures in a row, a backfill's watcher is told.
const FAILURES_MAX: u32 = 3;

#[derive(Default)]
pub(super) struct Flushes {
    /// The CQs with periods that are only written.
    written: BTreeSet<JobKey>,
    /// The targets of dropped CQs that had any.
    orphans: BTreeSet<String>,
    deadline: Option<Duration>,
    quiet_at: Option<Duration>,
    /// The periods that the flush under way makes safe.
    under_way: Option<BTreeMap<JobKey, Ranges<()>>>,
    error: Option<String>,
    failures: u32,
    restarts: Option<u64>,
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

    /// Nothing would write a dropped CQ's rows again.
    pub fn adopt_rows(&mut self, key: JobKey, footprint: &Footprint, now: Now) {
        self.keep_targets(key, footprint, now);
        self.written.remove(&key);
    }

    /// The rows that a replaced statement has written may be elsewhere than the new one's.
    pub fn keep_targets(&mut self, key: JobKey, footprint: &Footprint, now: Now) {
        if self.written.contains(&key) {
            self.orphans.extend(prefixes(footprint));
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

fn prefixes(footprint: &Footprint) -> impl Iterator<Item = String> {
    (footprint.targets.iter()).map(|target| target.literal_prefix().to_owned())
}

impl Core {
    pub(super) fn expect_flush(
        &mut self,
        key: JobKey,
        kind: RunKind,
        periods: &TimeRange,
        now: Now,
    ) {
        let Some(job) = self.jobs.get(&key).filter(|_| kind != RunKind::Refresh) else {
            return;
        };
        let flushes = &mut self.flushes;
        flushes.written.insert(key);
        let mut backfills = job.record.progress.ledger.backfills.iter();
        match kind {
            // A flush between its calls would only make small files.
            RunKind::Backfill if backfills.any(|one| one.is_running() && one.at == periods.end) => {
                flushes.want(PROMPT_WAIT_MAX, now);
            }
            RunKind::Backfill => flushes.want(Duration::ZERO, now),
            RunKind::Scheduled if job.is_rare() => flushes.want_soon(now),
            // Reruns can come as often as another CQ runs.
            _ => flushes.want(LAZY_WAIT, now),
        }
        if let Some(flushing) = flushes.under_way.as_mut().and_then(|all| all.get_mut(&key)) {
            flushing.clear(periods);
        }
    }

    pub(super) fn start_flush(&mut self, now: Now) {
        let is_last =
            self.stopping_since.is_some() && self.nodes.is_idle() && self.flushes.error.is_none();
        if !self
            .flushes
            .alarm()
            .is_some_and(|at| is_last || at <= now.uptime)
        {
            return;
        }
        let flushes = &mut self.flushes;
        (flushes.deadline, flushes.quiet_at) = (None, None);
        let (mut targets, mut under_way) = (std::mem::take(&mut flushes.orphans), BTreeMap::new());
        for key in std::mem::take(&mut flushes.written) {
            let Some(job) = self.jobs.get(&key) else {
                continue;
            };
            let mut periods = Ranges::default();
            let written = job.record.progress.ledger.ranges(PeriodState::Written);
            written.for_each(|range| periods.set(&range, ()));
            targets.extend(prefixes(&job.footprint()));
            under_way.insert(key, periods);
        }
        if targets.is_empty() {
            (flushes.error, flushes.failures) = (None, 0);
        } else {
            flushes.under_way = Some(under_way);
            self.actions
                .push(Action::Flush(targets.into_iter().collect()));
        }
    }

    pub(super) fn flushed(&mut self, result: Result<(), String>, now: Now) {
        let flushed = self.flushes.under_way.take().unwrap_or_default();
        if let Err(cause) = &result {
            if self.flushes.error.is_none() {
                warn!(
                    ?cause,
                    "can't flush; if a DataNode crashes, the latest windows run again"
                );
            }
            self.flushes.written.extend(flushed.into_keys());
            self.flushes.deadline = Some(now.uptime + RETRY_PAUSE);
        } else {
            let safe = |old| {
                if old == PeriodState::Written {
                    PeriodState::Done
                } else {
                    old
                }
            };
            for (key, flushed) in flushed {
                if let Some(job) = self.jobs.get_mut(&key) {
                    let periods = &mut job.record.progress.ledger.periods;
                    flushed
                        .iter()
                        .for_each(|(range, ())| periods.change(&range, |old| old.map(safe)));
                    self.writer.unsaved.insert(key);
                }
            }
        }
        self.flushes.failures = result.as_ref().map_or(self.flushes.failures + 1, |()| 0);
        self.flushes.error = result.err();
    }

    pub(super) fn notice_restarts(&mut self, restarts: u64, now: Now) {
        let flushes = &mut self.flushes;
        if flushes
            .restarts
            .replace(restarts)
            .is_none_or(|known| known == restarts)
        {
            return;
        }
        flushes.first_trusted = self.nodes.next_ticket();
        let flushing = flushes
            .under_way
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        let keys = std::mem::take(&mut flushes.written)
            .into_iter()
            .chain(flushing.into_keys());
        let cqs = Vec::from_iter(keys)
            .into_iter()
            .filter(|key| self.distrust(*key))
            .count();
        self.distrust_checks(now);
        if cqs > 0 {
            warn!(
                cqs,
                "a DataNode may have restarted; the windows since the last flush run again"
            );
        }
    }

    pub(super) fn distrust_call(&mut self, key: JobKey, ticket: Ticket) {
        if ticket < self.flushes.first_trusted {
            self.distrust(key);
        }
    }

    fn distrust(&mut self, key: JobKey) -> bool {
        let had_rows = self
            .jobs
            .get_mut(&key)
            .is_some_and(|job| job.distrust_written());
        if had_rows {
            self.changed(key);
        }
        had_rows
    }
}
