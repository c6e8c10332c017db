//! What each request comes to.

use std::collections::BTreeSet;

use super::close::require_open;
use super::decision::{Decision, Requests, STEADY, reply, require_state};
use crate::calendar::{Index, Timestamp};
use crate::cq::{ALL_TIME, Policy, State, WINDOWS_MAX, Windows};
use crate::engine::clock::Now;
use crate::engine::dependencies::without_refresh;
use crate::engine::job::Change;
use crate::engine::key::JobKey;
use crate::engine::revisions::plan_verify;
use crate::engine::{Filter, Neighbours, Query, Refusal, Request, Resume};
use crate::sql;

impl Requests<'_> {
    pub fn decide(&mut self, request: &Request, now: Now) -> Result<Decision, Refusal> {
        let change = |key, change| Decision::Change(key, change, None);
        Ok(match request {
            Request::Create(new) => {
                let mut decision = self.create(new, now)?;
                if let Decision::Change(_, Change::Replace(replacement), _) = &mut decision
                    && let Some(effective) = &mut replacement.effective
                {
                    let user = Some(new.definition.user.clone());
                    effective.origin = Some(self.revisions.new_origin(user, None));
                }
                decision
            }
            Request::Insert(entries) => self.insert(entries, now)?,
            Request::Drop(id) if self.catalog.broken.contains_key(id) => {
                Decision::Remove(id.clone(), true)
            }
            Request::Drop(id) => self
                .catalog
                .find(id)
                .map(|_| Decision::Remove(id.clone(), true))?,
            Request::Rename(from, to) => self.rename(from, to, now)?,
            Request::Move(id, token, to) => {
                let from = match to {
                    State::HandingBack => [State::Active, State::HandingBack],
                    _ => [State::Adopting, *to],
                };
                let (key, job) = require_state(self.catalog.find_exact(id, *token)?, &from)?;
                // A ConfigNode knows nothing of closed periods.
                if let Some(window) = job.pending().filter(|_| *to == State::HandingBack) {
                    require_open(job, window.start)?;
                }
                change(key, Change::State(*to))
            }
            Request::HandBack(id, token) => {
                self.catalog.find_exact(id, *token)?;
                Decision::Remove(id.clone(), false)
            }
            Request::Pause(cq) => {
                let (key, _) = require_state(self.catalog.find(&cq.id)?, STEADY)?;
                change(key, Change::State(State::Paused))
            }
            Request::Resume(resume) => self.resume(resume, now)?,
            Request::Set(set) => self.set(set, now)?,
            Request::Acknowledge(acknowledge) => self.acknowledge(acknowledge, now)?,
            Request::CancelBackfills(cq) => {
                change(self.catalog.find(&cq.id)?.0, Change::CancelBackfills)
            }
            Request::PlanBackfill(backfill) => reply(self.list_backfill(backfill, now)?),
            Request::Backfill(backfill, watcher) => {
                self.start_backfill(backfill, Some(*watcher), now)?
            }
            Request::StartBackfill(backfill) => self.start_backfill(backfill, None, now)?,
            Request::Watch(watch) => self.watch(watch, now)?,
            Request::Leave(watch) => self.leave(watch, now)?,
            Request::Verify(verify) => {
                match self.checks.plan_verify(
                    self.catalog,
                    self.dependencies,
                    self.cluster,
                    verify,
                    now,
                )? {
                    Ok(verification) => Decision::Verify(Box::new(verification)),
                    Err(verified) => reply(verified),
                }
            }
            Request::PlanVerify(_) if !self.checks.has_login => return Err(Refusal::NoLogin),
            Request::PlanVerify(verify) => {
                reply(plan_verify(self.catalog, self.dependencies, verify, now)?)
            }
            Request::Close(close) => self.close(close, now)?,
            Request::Reopen(reopen) => self.reopen(reopen, now)?,
            Request::Finality(query) => reply(self.finality(query, now)?),
            Request::DueClosings(errors) => {
                Decision::DueClosings(errors.clone(), self.due_closings(now).into())
            }
            Request::NoteClosings(closings) => Decision::NoteClosings(closings.clone()),
            Request::Settle(settle) => reply(self.settling(settle, now)?),
            Request::Show => reply(self.reports().show()?),
            Request::List => reply(self.reports().list(&Filter::default(), now)),
            Request::Find(filter) => reply(self.reports().list(filter, now)),
            Request::Status(id) => reply(self.reports().history(id, now)?.cq),
            Request::History(cq) => reply(self.reports().history(&cq.id, now)?),
            Request::Overview(query) => reply(self.reports().overview(query, now)),
            Request::Details(query) => reply(self.reports().details(query, now)?),
            Request::Summary => reply(self.reports().summary(now)),
            Request::Neighbours(query) => reply(self.neighbours(query)?),
            Request::States(ids) => reply(self.reports().states(ids)),
            Request::NoteStock(cqs) => Decision::NoteStock(cqs.clone()),
            Request::NoteStop(node) => Decision::NoteStop(*node),
            Request::Entries => reply(self.reports().entries()?),
            Request::Changes(_)
            | Request::TrimLog(_)
            | Request::ExportLog(_)
            | Request::ImportLog(_) => {
                return Err(Refusal::invalid("only the store has the change log"));
            }
        })
    }

    fn neighbours(&self, query: &Query) -> Result<Neighbours, Refusal> {
        if query.query_body.len() > sql::STATEMENT_BYTES_MAX {
            return Err(Refusal::invalid(
                "the query is longer than a statement may be",
            ));
        }
        let (footprint, own) = (
            sql::footprint(&query.query_body),
            self.catalog.keys.get(&query.id),
        );
        let others = |keys: BTreeSet<JobKey>| {
            self.catalog.ids(&Vec::from_iter(
                keys.into_iter().filter(|key| Some(key) != own),
            ))
        };
        let graph = &self.dependencies.graph;
        let sources = graph.writers(&footprint.sources);
        let sources = Vec::from_iter(sources.filter(|key| Some(key) != own));
        Ok(Neighbours {
            has_closed_targets: self.catalog.closings.of(&footprint.targets).until > ALL_TIME.start,
            source_without_refresh: (query.refresh_ms.filter(|ms| *ms > 0))
                .and_then(|ms| without_refresh(self.catalog, &sources, ms)),
            reads_from: others(sources.into_iter().collect()),
            read_by: others(graph.readers(&footprint.targets).collect()),
        })
    }

    fn resume(&self, request: &Resume, now: Now) -> Result<Decision, Refusal> {
        let (key, job) = require_state(self.catalog.find(&request.id)?, STEADY)?;
        let user_id = self.cluster.require_owner(job, true)?;
        let (schedule, pending) = (job.cq.schedule(), job.record.progress.next);
        let first = |time| schedule.first_not_before(time).map_err(Refusal::invalid);
        let not_due = first(Timestamp(now.wall.0.saturating_add(1)))?;
        let mut next = pending;
        if let Some(from) = &request.from {
            next = first(job.read_time(from, now.wall)?)?;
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
            if let Some(cut) = self.cluster.cut_by_ttl(job, older, false, now) {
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
