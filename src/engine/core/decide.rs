//! What each request comes to.

use super::Core;
use super::verify::Verification;
use crate::calendar::{Index, Timestamp};
use crate::cq::{ALL_TIME, Cq, Policy, State, Token, WINDOWS_MAX, Windows};
use crate::engine::clock::Now;
use crate::engine::job::{Change, Job};
use crate::engine::queues::JobKey;
use crate::engine::{Acknowledge, Refusal, Reply, Request, Resume};

pub(super) const STEADY: &[State] = &[State::Active, State::Paused];

/// Boxed from the start, or a large import would hold each job twice.
pub(super) type NewJob = Box<Job>;

pub(super) enum Decision {
    Reply(Reply),
    Insert(Vec<NewJob>),
    /// Without a reply of its own, it is answered with the CQ's status.
    Change(JobKey, Change, Option<Reply>),
    /// With whether its dependants are to wait for what it has not written.
    Remove(String, bool),
    Verify(Box<Verification>),
}

pub(super) fn reply(value: impl Into<Reply>) -> Decision {
    Decision::Reply(value.into())
}

impl Core {
    pub(super) fn decide(&mut self, request: &Request, now: Now) -> Result<Decision, Refusal> {
        let change = |key, change| Decision::Change(key, change, None);
        Ok(match request {
            Request::Create(new) => self.create(new, now)?,
            Request::Insert(entries) => self.insert(entries)?,
            Request::Drop(id) if self.broken.contains_key(id) => Decision::Remove(id.clone(), true),
            Request::Drop(id) => self.find(id).map(|_| Decision::Remove(id.clone(), true))?,
            Request::Move(id, token, to) => {
                let from = match to {
                    State::HandingBack => [State::Active, State::HandingBack],
                    _ => [State::Adopting, *to],
                };
                change(
                    require_state(self.find_exact(id, *token)?, &from)?.0,
                    Change::State(*to),
                )
            }
            Request::HandBack(id, token) => {
                self.find_exact(id, *token)?;
                Decision::Remove(id.clone(), false)
            }
            Request::Pause(cq) => {
                let (key, _) = require_state(self.find(&cq.id)?, STEADY)?;
                change(key, Change::State(State::Paused))
            }
            Request::Resume(resume) => self.resume(resume, now)?,
            Request::Set(set) => self.set(set, now)?,
            Request::Acknowledge(acknowledge) => self.acknowledge(acknowledge, now)?,
            Request::CancelBackfills(cq) => change(self.find(&cq.id)?.0, Change::CancelBackfills),
            Request::PlanBackfill(backfill) => reply(self.list_backfill(backfill, now)?),
            Request::Backfill(backfill, watcher) => {
                self.start_backfill(backfill, Some(*watcher), now)?
            }
            Request::StartBackfill(backfill) => self.start_backfill(backfill, None, now)?,
            Request::Watch(watch) => self.watch(watch, now)?,
            Request::Leave(watch) => self.leave(watch, now)?,
            Request::Verify(verify) => self.verify(verify, now)?,
            Request::Settle(settle) => reply(self.settling(settle, now)?),
            Request::Show => reply(self.show()?),
            Request::List => reply(self.list(now)),
            Request::Status(id) => reply(self.history(id, now)?.cq),
            Request::History(cq) => reply(self.history(&cq.id, now)?),
            Request::Overview(query) => reply(self.overview(query, now)),
            Request::Details(query) => reply(self.details(query, now)?),
            Request::Summary => reply(self.summary(now)),
            Request::Neighbours(query) => reply(self.neighbours(query)?),
            Request::States(ids) => reply(self.states(ids)),
            Request::Entries => reply(self.entries()?),
            Request::Changes(_)
            | Request::TrimLog(_)
            | Request::ExportLog(_)
            | Request::ImportLog(_) => {
                return Err(Refusal::invalid("only the store has the change log"));
            }
        })
    }

    pub(super) fn find_exact(&self, id: &str, token: Token) -> Result<(JobKey, &Job), Refusal> {
        let found = Some(self.find(id)?).filter(|(_, job)| job.token == token);
        found.ok_or_else(|| Refusal::NoSuchCq(id.to_owned()))
    }

    fn resume(&self, request: &Resume, now: Now) -> Result<Decision, Refusal> {
        let (key, job) = require_state(self.find(&request.id)?, STEADY)?;
        let user_id = self.require_owner(job, true)?;
        let (schedule, pending) = (job.cq.schedule(), job.record.progress.next);
        let first = |time| schedule.first_not_before(time).map_err(Refusal::invalid);
        let not_due = first(Timestamp(now.wall.0.saturating_add(1)))?;
        let mut next = pending;
        if let Some(from) = &request.from {
            next = first(read_time(&job.cq, from, now)?)?;
            check_move(from, next, pending, not_due)?;
        }
        let was_held =
            job.record.state == State::Paused && job.cq.definition().policy == Policy::Blocked;
        if (next < pending || was_held) && !request.force {
            let due = (next.0..not_due.0).take(WINDOWS_MAX as usize);
            let due = due.flat_map(|index| schedule.occurrence(Index(index)));
            let older = |oldest| {
                let cut = due.filter(|window| job.cq.first_new_period(window) < oldest);
                Windows::Listed(cut.collect())
            };
            if let Some(cut) = self.cut_by_ttl(job, older, false, now) {
                return Err(Refusal::ResumeExpired(cut));
            }
        }
        let from = request.from.is_some().then_some((next, not_due));
        Ok(Decision::Change(
            key,
            Change::Resume { user_id, from },
            None,
        ))
    }

    fn acknowledge(&self, request: &Acknowledge, now: Now) -> Result<Decision, Refusal> {
        let (key, job) = self.find(&request.id)?;
        let read = |text: &Option<String>, or| {
            text.as_ref()
                .map_or(Ok(or), |text| read_time(&job.cq, text, now))
        };
        let range = read(&request.from, ALL_TIME.start)?..read(&request.to, ALL_TIME.end)?;
        if range.is_empty() {
            return Err(Refusal::Invalid(format!(
                "the range {} is empty",
                job.describe(&range)
            )));
        }
        Ok(Decision::Change(key, Change::Acknowledge(range), None))
    }
}

fn check_move(from: &str, next: Index, pending: Index, not_due: Index) -> Result<(), Refusal> {
    let cause = if next > not_due {
        "lies beyond the next run; leave the CQ paused until then".to_owned()
    } else if pending.min(not_due).0.saturating_sub(next.0) > WINDOWS_MAX {
        format!("lies more than {WINDOWS_MAX} windows back")
    } else {
        return Ok(());
    };
    Err(Refusal::Invalid(format!("{from} {cause}")))
}

/// An integer, a date-time in the CQ's zone, or `now`.
pub(super) fn read_time(cq: &Cq, text: &str, now: Now) -> Result<Timestamp, Refusal> {
    let time = (cq.schedule().zone()).parse_flag_time(text, cq.precision(), now.wall);
    time.map_err(Refusal::invalid)
}

pub(super) fn require_state<'a>(
    found: (JobKey, &'a Job),
    allowed: &[State],
) -> Result<(JobKey, &'a Job), Refusal> {
    match found.1.record.state {
        state if allowed.contains(&state) => Ok(found),
        state => Err(Refusal::WrongState(found.1.id().to_owned(), state)),
    }
}
