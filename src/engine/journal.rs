//! Keeps the histories within their bounds, and decides when each is written.
//!
//! A history is written whole. That is cheap for a monthly CQ, so it is done at once, and dear for
//! one that runs every second, so those take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use super::Totals;
use super::clock::Now;
use super::job::Job;
use super::key::JobKey;
use crate::cq::{Run, RunResult};

type Jobs = BTreeMap<JobKey, Box<Job>>;

const RUNS_PER_CQ_MAX: usize = 100;
/// Shared equally among the CQs, though each keeps its latest run.
const RUNS_MAX: usize = 50_000;

const PROMPT_INTERVAL: Duration = Duration::from_secs(1);
const LAZY_INTERVAL: Duration = Duration::from_secs(30);
const LAZY_RUNS_MAX: usize = 3_000;

#[derive(Default)]
pub struct Journal {
    pub totals: Totals,
    prompt: BTreeSet<JobKey>,
    prompt_at: Duration,
    lazy: BTreeSet<JobKey>,
    lazy_at: Duration,
    /// Where the last lazy write stopped.
    lazy_cursor: Option<JobKey>,
}

impl Journal {
    pub fn is_written(&self) -> bool {
        self.prompt.is_empty() && self.lazy.is_empty()
    }

    pub fn forget(&mut self, key: JobKey) {
        self.prompt.remove(&key);
        self.lazy.remove(&key);
    }

    pub fn retry(&mut self, keys: BTreeSet<JobKey>) {
        self.lazy.extend(keys);
    }

    fn next_lazy(&mut self) -> Option<JobKey> {
        let after = self.lazy_cursor.map_or(Unbounded, Excluded);
        let mut turns = self.lazy.range((after, Unbounded)).chain(&self.lazy);
        self.lazy_cursor = turns.next().copied();
        self.lazy.take(&self.lazy_cursor?)
    }
}

fn share(cqs: usize) -> usize {
    (RUNS_MAX / cqs.max(1)).clamp(1, RUNS_PER_CQ_MAX)
}

impl Journal {
    /// `cqs` is the size of the catalog.
    pub fn record(&mut self, key: JobKey, job: &mut Job, run: Run, cqs: usize) {
        let totals = &mut self.totals;
        let total = match run.result {
            RunResult::Succeeded => &mut totals.runs,
            RunResult::Failed => &mut totals.failures,
            RunResult::Skipped | RunResult::Expired => &mut totals.skips,
            RunResult::Outdated | RunResult::Deleted => &mut totals.corrections,
        };
        *total = total.saturating_add(run.windows);
        let is_correction = run.result.is_correction();
        if job.history.record(run, share(cqs)) && (job.is_rare() || is_correction) {
            self.prompt.insert(key);
        } else {
            self.lazy.insert(key);
        }
    }

    /// Call it after adding the job with the highest key.
    pub fn share(&mut self, jobs: &mut Jobs) {
        let (cqs, share) = (jobs.len(), share(jobs.len()));
        let affected = if share < self::share(cqs - 1) { cqs } else { 1 };
        for (key, job) in jobs.iter_mut().rev().take(affected) {
            if job.history.trim(share) {
                self.lazy.insert(*key);
            }
        }
    }

    /// The CQs whose history is to be written now.
    pub fn take_due(&mut self, jobs: &Jobs, is_stopping: bool, now: Now) -> BTreeSet<JobKey> {
        let mut keys = BTreeSet::new();
        if !self.prompt.is_empty() && (is_stopping || now.uptime >= self.prompt_at) {
            keys.append(&mut self.prompt);
            self.prompt_at = now.uptime + PROMPT_INTERVAL;
        }
        if is_stopping {
            keys.append(&mut self.lazy);
        } else if now.uptime >= self.lazy_at {
            let mut runs = 0;
            while runs < LAZY_RUNS_MAX
                && let Some(key) = self.next_lazy()
            {
                runs += jobs.get(&key).map_or(0, |job| job.history.0.len());
                keys.insert(key);
                self.lazy_at = now.uptime + LAZY_INTERVAL;
            }
        }
        keys
    }
}
