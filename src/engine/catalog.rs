//! The CQs that the engine holds, what the store has yet to learn of them, and how many may be.

use std::collections::{BTreeMap, BTreeSet};

use super::Refusal;
use super::job::{Job, Record};
use super::journal::Journal;
use super::key::JobKey;
use crate::calendar::Precision;
use crate::cq::{
    CQS_MAX, Closings, Definition, Entry, Footprint, History, Invalid, Pattern, Renaming, Run,
    Token,
};
use crate::sql::{self, Loaded};

/// Within this, a catalog fits one snapshot file.
const TEXT_BYTES_MAX: usize = 256 << 20;
/// A list of CQs in another's status ends here.
const NAMED_CQS_MAX: usize = 100;

pub struct Catalog {
    pub precision: Precision,
    pub keys: BTreeMap<String, JobKey>,
    /// Boxed, since rising keys leave the tree's nodes half empty.
    pub jobs: BTreeMap<JobKey, Box<Job>>,
    pub broken: BTreeMap<String, Broken>,
    pub journal: Journal,
    pub closings: Closings,
    /// The CQs that have `close_after`.
    pub closers: BTreeSet<JobKey>,
    /// Why `close_after` has failed, by id.
    pub closing_errors: BTreeMap<String, String>,
    /// The CQs whose progress the store lacks.
    pub unsaved: BTreeSet<JobKey>,
    /// Those that the engine has changed otherwise, of its own accord.
    pub unsaved_entries: BTreeSet<JobKey>,
    /// Those whose wait may be over, and those whose readers' wait may be over too.
    pub to_review: BTreeSet<JobKey>,
    pub progressed: BTreeSet<JobKey>,
    last_key: JobKey,
    text_bytes: usize,
}

/// A stored CQ that can't run. It is listed, and can be dropped.
pub struct Broken {
    /// `None` if it is damaged.
    pub entry: Option<Entry>,
    pub cause: String,
}

impl Broken {
    /// `None` if nobody can tell.
    pub fn targets(&self) -> Option<Vec<Pattern>> {
        Some(sql::footprint(&self.entry.as_ref()?.definition.query_body).targets)
    }

    pub fn may_write(&self, series: &Pattern) -> bool {
        (self.targets()).is_none_or(|targets| targets.iter().any(|target| target.overlaps(series)))
    }
}

pub fn text_bytes(cq: &Definition) -> usize {
    cq.id.len() + cq.sql.len() + cq.query_body.len()
}

impl Catalog {
    pub fn new(precision: Precision) -> Self {
        Self {
            precision,
            keys: BTreeMap::new(),
            jobs: BTreeMap::new(),
            broken: BTreeMap::new(),
            journal: Journal::default(),
            closings: Closings::default(),
            closers: BTreeSet::new(),
            closing_errors: BTreeMap::new(),
            unsaved: BTreeSet::new(),
            unsaved_entries: BTreeSet::new(),
            to_review: BTreeSet::new(),
            progressed: BTreeSet::new(),
            last_key: JobKey(0),
            text_bytes: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.jobs.len() + self.broken.len()
    }

    pub fn has(&self, id: &str) -> bool {
        self.keys.contains_key(id) || self.broken.contains_key(id)
    }

    pub fn get(&self, key: JobKey) -> Option<&Job> {
        self.jobs.get(&key).map(Box::as_ref)
    }

    pub fn get_mut(&mut self, key: JobKey) -> Option<&mut Job> {
        self.jobs.get_mut(&key).map(Box::as_mut)
    }

    pub fn all_keys(&self) -> Vec<JobKey> {
        self.jobs.keys().copied().collect()
    }

    pub fn job(&self, id: &str) -> Option<&Job> {
        self.get(*self.keys.get(id)?)
    }

    pub fn find(&self, id: &str) -> Result<(JobKey, &Job), Refusal> {
        let key = self.keys.get(id).copied();
        key.zip(self.job(id))
            .ok_or_else(|| match self.broken.get(id) {
                Some(broken) => Refusal::Broken(id.to_owned(), broken.cause.clone()),
                None => Refusal::NoSuchCq(id.to_owned()),
            })
    }

    pub fn find_exact(&self, id: &str, token: Token) -> Result<(JobKey, &Job), Refusal> {
        let found = Some(self.find(id)?).filter(|(_, job)| job.token == token);
        found.ok_or_else(|| Refusal::NoSuchCq(id.to_owned()))
    }

    pub fn ids(&self, keys: &[JobKey]) -> Vec<String> {
        let jobs = keys.iter().filter_map(|key| self.get(*key));
        jobs.take(NAMED_CQS_MAX)
            .map(|job| job.id().to_owned())
            .collect()
    }

    /// Has a job's new progress written, and it and its readers looked at again.
    pub fn changed(&mut self, key: JobKey) {
        self.unsaved.insert(key);
        self.progressed.insert(key);
    }

    pub fn follow_options(&mut self, key: JobKey) {
        match self
            .get(key)
            .and_then(|job| job.record.steering.close_after)
        {
            Some(_) => self.closers.insert(key),
            None => self.closers.remove(&key),
        };
    }

    pub fn follow_closings(&mut self, key: JobKey) {
        if (self.jobs.get_mut(&key)).is_some_and(|job| job.follow_closings(&self.closings)) {
            self.unsaved.insert(key);
        }
        self.progressed.insert(key);
    }

    pub fn record(&mut self, key: JobKey, run: Run) {
        let cqs = self.jobs.len();
        if let Some(job) = self.jobs.get_mut(&key) {
            self.journal.record(key, job, run, cqs);
        }
    }

    /// A job that is not in the catalog yet.
    pub fn job_of(&self, entry: &Entry, history: History) -> Result<(Job, Footprint), Invalid> {
        let record = Record {
            state: entry.state,
            steering: entry.steering.clone(),
            progress: entry.progress.clone(),
        };
        let Loaded {
            mut cq,
            footprint,
            flaw,
        } = entry.definition.load(self.precision)?;
        cq.set_delay(entry.steering.delay_ms);
        let mut job = Job::new(cq, flaw, entry.token, record, history);
        job.follow_closings(&self.closings);
        Ok((job, footprint))
    }

    pub fn add(&mut self, job: Box<Job>) -> JobKey {
        self.last_key.0 += 1;
        self.keys.insert(job.id().to_owned(), self.last_key);
        self.text_bytes += text_bytes(job.cq.definition());
        self.jobs.insert(self.last_key, job);
        self.follow_options(self.last_key);
        self.journal.share(&mut self.jobs);
        self.to_review.insert(self.last_key);
        self.last_key
    }

    pub fn remove(&mut self, id: &str) -> Option<(JobKey, Box<Job>)> {
        self.broken.remove(id);
        let (key, job) = self.jobs.remove_entry(&self.keys.remove(id)?)?;
        self.text_bytes -= text_bytes(job.cq.definition());
        self.journal.forget(key);
        self.closers.remove(&key);
        Some((key, job))
    }

    /// The CQs that have this id in `after`.
    pub fn naming<'a>(&'a self, id: &'a str) -> impl Iterator<Item = (JobKey, &'a Job)> {
        let all = self.jobs.iter().map(|(key, job)| (*key, job.as_ref()));
        all.filter(move |(_, job)| job.record.steering.after.iter().any(|one| one == id))
    }

    /// Returns the CQs that name it.
    pub fn rename(&mut self, key: JobKey, renaming: &Renaming) -> Option<Vec<JobKey>> {
        let job = self.jobs.get_mut(&key)?;
        self.text_bytes -= text_bytes(job.cq.definition());
        job.rename(renaming);
        self.text_bytes += text_bytes(job.cq.definition());
        self.keys.remove(&renaming.from.id);
        self.keys.insert(renaming.to.clone(), key);
        let naming = Vec::from_iter(self.naming(&renaming.from.id).map(|(key, _)| key));
        for other in &naming {
            renaming.apply_to_after(&mut self.jobs.get_mut(other)?.record.steering.after);
        }
        Some(naming)
    }

    /// Allows for a statement that takes the place of another.
    pub fn count_replacement(&mut self, old_bytes: usize, new: &Definition) {
        self.text_bytes = self.text_bytes - old_bytes + text_bytes(new);
    }

    /// Refuses to grow by so many CQs and bytes, if that would pass a limit.
    pub fn require_room(&self, cqs: usize, bytes: usize) -> Result<(), Refusal> {
        let limit = if self.count() + cqs > CQS_MAX {
            format!("{CQS_MAX} CQs")
        } else if self.text_bytes + bytes > TEXT_BYTES_MAX {
            format!("{} MiB of statements and queries", TEXT_BYTES_MAX >> 20)
        } else {
            return Ok(());
        };
        Err(Refusal::Invalid(format!(
            "cq-shim's catalog would pass its limit of {limit}; drop some CQs first"
        )))
    }
}
