//! The store's one writer. A request is decided, written, and only then applied and answered.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use tracing::{error, info};

use crate::cq::{LoggedClosing, Renaming};
use crate::engine::catalog::Catalog;
use crate::engine::clock::Now;
use crate::engine::dependencies::Stops;
use crate::engine::job::{Change, NewJobs};
use crate::engine::key::{JobKey, Ticket};
use crate::engine::{Caller, Reply, Request};
use crate::store::Write;

/// The pause between progress writes, in which runs gather for the next. No run waits for one.
const GATHERING_TIME: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A request that waits for its turn. There is at most one for each connection.
pub struct Waiting {
    pub request: Request,
    pub caller: Caller,
    /// The survey that it needs must have begun at this uptime or later.
    pub survey_since: Option<Duration>,
    /// It has been put back once: after a shared write that failed, or to let progress go first.
    pub was_put_back: bool,
}

/// The write under way. Jobs are boxed from the start, or a large import would hold each twice.
pub enum Writing {
    Insert(Vec<(Waiting, NewJobs)>),
    Change(Caller, JobKey, Change, Option<Reply>),
    Remove(Caller, String, Stops),
    Rename(Caller, JobKey, Box<Renaming>),
    Progress(BTreeSet<JobKey>),
    Entry(JobKey),
    /// An entry of the change log, and the change that is to follow it.
    Log(Caller, JobKey, Option<LoggedClosing>, Option<Change>),
    Histories(BTreeSet<JobKey>),
}

/// What waits until the store has the progress of now.
pub enum AfterSaving {
    Reply(Caller, Reply),
    Amend(Ticket),
}

#[derive(Default)]
pub struct Writer {
    pub waiting: VecDeque<Waiting>,
    pub writing: Option<Writing>,
    /// Those that wait for the next progress write, and those that wait for the one under way.
    after_next: Vec<AfterSaving>,
    after_this: Vec<AfterSaving>,
    rests_until: Duration,
    /// Why progress can't be written at present.
    pub error: Option<String>,
}

impl Writer {
    pub fn alarm(&self, catalog: &Catalog) -> Option<Duration> {
        let has_work = !catalog.unsaved.is_empty()
            || !catalog.unsaved_entries.is_empty()
            || !self.after_next.is_empty();
        (has_work && self.writing.is_none()).then_some(self.rests_until)
    }

    pub fn is_idle(&self, catalog: &Catalog) -> bool {
        self.writing.is_none() && (self.alarm(catalog).is_none() || self.error.is_some())
    }

    pub fn is_rested(&self, is_stopping: bool, now: Now) -> bool {
        let is_awaited = is_stopping || !self.after_next.is_empty();
        (is_awaited && self.error.is_none()) || now.uptime >= self.rests_until
    }

    pub fn after_saving(&mut self, then: AfterSaving) {
        self.after_next.push(then);
    }

    pub fn put_back(&mut self, mut waiting: Waiting) {
        waiting.was_put_back = true;
        self.waiting.push_front(waiting);
    }

    pub fn progress(&mut self, catalog: &mut Catalog) -> Option<(Write, Writing)> {
        let keys = std::mem::take(&mut catalog.unsaved);
        let jobs = keys.iter().filter_map(|key| catalog.get(*key));
        let all =
            Vec::from_iter(jobs.map(|job| (job.id().to_owned(), job.record.progress.clone())));
        self.after_this.append(&mut self.after_next);
        (!all.is_empty() || !self.after_this.is_empty())
            .then(|| (Write::Progress(all), Writing::Progress(keys)))
    }

    pub fn entry(catalog: &mut Catalog) -> Option<(Write, Writing)> {
        let mut keys = std::iter::from_fn(|| catalog.unsaved_entries.pop_first());
        let (key, job) = keys.find_map(|key| Some((key, catalog.jobs.get(&key)?)))?;
        Some((Write::Update(Box::new(job.entry())), Writing::Entry(key)))
    }

    pub fn renaming(catalog: &Catalog, key: JobKey, renaming: &Renaming) -> Option<Write> {
        let job = catalog.get(key)?;
        let mut entry = Box::new(job.entry());
        renaming.apply_to_definition(&mut entry.definition);
        renaming.apply_to_steering(&mut entry.steering);
        let dependants = catalog.naming(&renaming.from.id).map(|(_, job)| {
            let mut entry = job.entry();
            renaming.apply_to_after(&mut entry.steering.after);
            entry
        });
        Some(Write::Rename {
            from: renaming.from.id.clone(),
            entry,
            history: job.history.clone(),
            dependants: dependants.collect(),
        })
    }

    pub fn histories(
        catalog: &mut Catalog,
        is_stopping: bool,
        now: Now,
    ) -> Option<(Write, Writing)> {
        let keys = catalog.journal.take_due(&catalog.jobs, is_stopping, now);
        let jobs = keys.iter().filter_map(|key| catalog.get(*key));
        let all = Vec::from_iter(jobs.map(|job| (job.id().to_owned(), job.history.clone())));
        (!all.is_empty()).then(|| (Write::Histories(all), Writing::Histories(keys)))
    }

    /// Returns what has waited for this write.
    pub fn progress_written(
        &mut self,
        catalog: &mut Catalog,
        keys: BTreeSet<JobKey>,
        result: Result<(), String>,
        now: Now,
    ) -> Vec<AfterSaving> {
        catalog
            .unsaved
            .extend(keys.into_iter().filter(|_| result.is_err()));
        self.rest(result, GATHERING_TIME, now);
        std::mem::take(&mut self.after_this)
    }

    pub fn entry_written(
        &mut self,
        catalog: &mut Catalog,
        key: JobKey,
        result: Result<(), String>,
        now: Now,
    ) {
        catalog
            .unsaved_entries
            .extend(result.is_err().then_some(key));
        self.rest(result, Duration::ZERO, now);
    }

    /// Runs go on without the store: a repeat does less harm than a late result.
    fn rest(&mut self, result: Result<(), String>, pause: Duration, now: Now) {
        match (&result, &self.error) {
            (Err(cause), None) => error!(
                ?cause,
                "can't record progress; a restart would repeat windows"
            ),
            (Ok(()), Some(_)) => info!("progress is being recorded again"),
            _ => {}
        }
        self.rests_until = now.uptime + if result.is_ok() { pause } else { RETRY_PAUSE };
        self.error = result.err();
    }
}
