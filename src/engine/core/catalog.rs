//! The CQs that the core holds: how they come in, how they leave, and how many may.

use std::time::Duration;

use tracing::error;

use super::Core;
use super::decide::NewJob;
use crate::cq::{CQS_MAX, Definition, Entry, Footprint, History, Invalid, Pattern, Reason};
use crate::engine::Refusal;
use crate::engine::checks::DELETE_LIMIT;
use crate::engine::clock::Now;
use crate::engine::job::{Job, Record};
use crate::engine::queues::JobKey;
use crate::sql::Loaded;
use crate::store::Contents;

/// Within this, a catalog fits one snapshot file.
const TEXT_BYTES_MAX: usize = 256 << 20;

/// A stored CQ that can't run. It is listed, and can be dropped.
pub struct Broken {
    /// `None` if it is damaged.
    pub entry: Option<Entry>,
    pub cause: String,
}

impl Broken {
    pub fn may_write(&self, series: &Pattern) -> bool {
        self.entry.as_ref().is_none_or(|entry| {
            let targets = crate::sql::footprint(&entry.definition.query_body).targets;
            targets.iter().any(|target| target.overlaps(series))
        })
    }
}

pub(super) fn text_bytes(cq: &Definition) -> usize {
    cq.id.len() + cq.sql.len() + cq.query_body.len()
}

impl Core {
    /// A catalog that is over the limits is run all the same.
    pub(super) fn load(&mut self, mut contents: Contents, now: Now) {
        for entry in contents.entries {
            let history = contents.histories.remove(&entry.definition.id);
            match self.job_of(&entry, history.unwrap_or_default()) {
                Ok((job, footprint)) => self.add(Box::new(job), &footprint, now),
                Err(cause) => {
                    let (id, cause) = (entry.definition.id.clone(), cause.to_string());
                    self.broken.insert(
                        id,
                        Broken {
                            entry: Some(entry),
                            cause,
                        },
                    );
                }
            }
        }
        let damaged = contents.damaged.into_iter();
        (self.broken).extend(damaged.map(|(id, cause)| (id, Broken { entry: None, cause })));
        for (id, Broken { cause, .. }) in &self.broken {
            error!(cq = ?id, ?cause, "this CQ can't run");
        }
        self.forget_replaced_upstream();
    }

    /// Allows for all that may have happened since the last term, or since its backup.
    fn take_over(&mut self, key: JobKey, now: Now) {
        let Some(job) = self.jobs.get_mut(&key) else {
            return;
        };
        // A DataNode may have crashed too. A clean stop flushes, and so leaves nothing to distrust.
        if job.distrust_written() {
            self.writer.unsaved.insert(key);
        }
        if let Some((rows, until)) = self.late_calls.remove(job.id()) {
            job.expect_late_call(&rows, until);
        }
        // The last term may have been deleting there.
        let repairs = job.record.progress.ledger.to_do.iter();
        for (periods, _) in Vec::from_iter(
            repairs.filter(|(_, reason)| *reason >= Reason::Repair && self.checks.has_login),
        ) {
            job.expect_late_call(&periods, now.uptime + DELETE_LIMIT);
        }
        job.expect_calls_of_last_term(self.settings.min_timeout, now);
        self.notice_fast_past(key, now);
    }

    pub(super) fn job_of(
        &self,
        entry: &Entry,
        history: History,
    ) -> Result<(Job, Footprint), Invalid> {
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
        Ok((Job::new(cq, flaw, entry.token, record, history), footprint))
    }

    /// Schedules a CQ that is in the store.
    pub(super) fn add(&mut self, job: NewJob, footprint: &Footprint, now: Now) {
        self.last_key.0 += 1;
        let (key, steering) = (self.last_key, &job.record.steering);
        self.keys.insert(job.id().to_owned(), key);
        self.text_bytes += text_bytes(job.cq.definition());
        self.graph.insert(key, footprint);
        self.graph.steer(key, &steering.after, steering.no_inferred);
        self.surveys
            .include(&job.cq.definition().user, steering.user_id);
        self.creditors
            .extend((!job.record.progress.ledger.dropped.is_empty()).then_some(key));
        self.jobs.insert(key, job);
        self.share_histories();
        self.assess(key, now);
        self.take_over(key, now);
        self.want_examination(key, now.uptime + Duration::from_nanos(1));
        self.want_recheck(key, now);
        self.want_sweep(key, now);
        self.to_recheck.insert(key);
    }

    pub(super) fn remove(&mut self, id: &str, now: Now) {
        self.broken.remove(id);
        let Some((key, mut job)) =
            (self.keys.remove(id)).and_then(|key| self.jobs.remove_entry(&key))
        else {
            return;
        };
        let (footprint, alarm) = (job.footprint(), job.alarm.unwrap_or_default());
        alarm.wall.map(|at| self.wall_alarms.remove(&(at, key)));
        alarm.uptime.map(|at| self.uptime_alarms.remove(&(at, key)));
        self.text_bytes -= text_bytes(job.cq.definition());
        self.graph.remove(key, &footprint);
        self.journal.forget(key);
        self.flushes.adopt_rows(key, &footprint, now);
        self.abandon(job.stop());
        self.late_calls.retain(|_, (_, until)| *until > now.uptime);
        let late = job.notes().unanswered.clone();
        self.late_calls
            .extend(late.map(|late| (id.to_owned(), late)));
    }

    /// Refuses to grow by so many CQs and bytes, if that would pass a limit.
    pub(super) fn require_room(&self, cqs: usize, bytes: usize) -> Result<(), Refusal> {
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
