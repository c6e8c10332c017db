//! Sends a request to one shim, and checks that what it is told is true.

use std::ops::Range;
use std::sync::Arc;

use iotdb_cq_shim::internals::cq::{Entry, State};
use iotdb_cq_shim::internals::engine::{CqStatus, Engine, Health, Refusal, Reply, Request};
use tokio_util::sync::CancellationToken;

use crate::cqs::{Caller, number};
use crate::process::Process;
use crate::world::{Shared, World};

macro_rules! requests {
    ($($variant:ident)*) => {
        /// Each must succeed in some seed. A new one doesn't compile until it is listed.
        pub const REQUESTS: &[&str] = &[$(stringify!($variant)),*];

        fn name(request: &Request) -> &'static str {
            match request {
                $(Request::$variant { .. } => stringify!($variant),)*
                Request::Rename(..) => "a rename",
                Request::NoteStock(_) => "a list of the ConfigNode's CQs",
                Request::NoteStop(_) => "a clean stop",
                Request::PlanVerify(_) => "verified down to the points",
                Request::Close(_) => "closed",
                Request::Reopen(_) => "reopened",
                Request::Finality(_) => "asked whether final",
                Request::Find(_) | Request::DueClosings(_) | Request::NoteClosings(_) => {
                    "another listing"
                }
            }
        }
    };
}

requests! {
    Create Insert Drop Move HandBack Pause Resume Set Acknowledge CancelBackfills PlanBackfill
    Backfill StartBackfill Watch Leave Show List Status History Overview Details Summary States Neighbours
    Entries Verify Settle Changes TrimLog ExportLog ImportLog
}

#[derive(Clone)]
pub struct Client {
    pub world: Shared,
    pub process: Arc<Process>,
    pub engine: Engine,
    pub stop: CancellationToken,
}

/// Notes that callers have gone, however their request ends.
struct Presence<'a>(&'a Shared, Range<usize>);

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        let mut world = self.0.lock();
        let uptime = world.uptime();
        world.callers[self.1.clone()]
            .iter_mut()
            .for_each(|one| one.gone_at = Some(uptime));
    }
}

impl Client {
    /// `None` if it was refused, or if the caller left first.
    pub async fn ask<T: TryFrom<Reply, Error = Reply>>(&self, request: Request) -> Option<T> {
        Some(self.submit(request).await?.try_into().unwrap())
    }

    pub async fn submit(&self, request: Request) -> Option<Reply> {
        let _presence = Presence(&self.world, self.world.lock().asked(&request));
        let is_impatient = self.world.strikes(0.05, "impatient caller");
        let result = tokio::select! {
            biased;
            result = self.engine.submit(request.clone()) => result,
            () = self.world.delay(15), if is_impatient => {
                self.world.lock().saw("caller left");
                return None;
            }
        };
        let mut world = self.world.lock();
        match &result {
            Ok(_) => world.saw(name(&request)),
            Err(refusal) => world.note(format_args!("{}: {refusal:?}", name(&request))),
        }
        if world.term == self.process.lease.term {
            world.answered(&request, &result);
        }
        result.ok()
    }
}

impl World {
    /// Allows for all that the request may do from now on. Returns its callers' places.
    fn asked(&mut self, request: &Request) -> Range<usize> {
        let first = self.callers.len();
        let caller = |id: &String, adds| Caller {
            id: id.clone(),
            adds,
            gone_at: None,
        };
        match request {
            Request::Create(new) => self.callers.push(caller(&new.definition.id, true)),
            Request::Insert(all) => self
                .callers
                .extend(all.iter().map(|one| caller(&one.definition.id, true))),
            Request::Drop(id) | Request::HandBack(id, _) => {
                self.callers.push(caller(id, false));
                if self.namesakes(id).any(|cq| cq.calls_in_flight > 0) {
                    self.saw("drop during a call");
                }
            }
            _ => self.note(format_args!("asking {request:?}")),
        }
        self.allow(request);
        first..self.callers.len()
    }

    fn allow(&mut self, request: &Request) {
        match request {
            Request::Resume(resume) => self.namesakes(&resume.id).for_each(|cq| {
                cq.was_resumed = true;
                cq.was_moved |= resume.from.is_some();
            }),
            Request::Set(set) => self.namesakes(&set.id).for_each(|cq| {
                cq.refreshes |= set.refresh_ms > Some(0);
                cq.has_refresh_ended |= set.refresh_ms == Some(0);
                cq.was_detached |= set.infer == Some(false) || set.after == Some(Vec::new());
                cq.follows_by_name |= set.after.is_some();
                cq.was_backfilled |= set.recheck.is_some();
            }),
            Request::HandBack(id, _) => self.namesakes(id).for_each(|cq| cq.was_handed_back = true),
            Request::Close(close) => {
                (self.namesakes(&close.id)).for_each(|cq| cq.was_acknowledged |= close.force)
            }
            Request::TrimLog(_) => self.log.was_trimmed = true,
            Request::Verify(verify) => {
                (self.namesakes(&verify.id)).for_each(|cq| cq.was_backfilled |= verify.repair)
            }
            Request::Acknowledge(one) => self.namesakes(&one.id).for_each(|cq| {
                cq.was_acknowledged = true;
                cq.awaits_source_from = cq.awaits_source_from.filter(|_| one.from.is_some());
            }),
            Request::Backfill(backfill, _) | Request::StartBackfill(backfill) => {
                self.namesakes(&backfill.id).for_each(|cq| {
                    cq.was_backfilled = true;
                    cq.was_forced |= backfill.force;
                    cq.was_acknowledged |= backfill.undo.is_some();
                })
            }
            _ => {}
        }
    }

    /// No other write can have followed the request's own yet.
    fn answered(&mut self, request: &Request, result: &Result<Reply, Refusal>) {
        let stored =
            |id: &String, holds: &dyn Fn(&Entry) -> bool| self.stored.get(id).is_some_and(holds);
        let holds = match (request, result) {
            (Request::Drop(id), Ok(_) | Err(Refusal::NoSuchCq(_)))
            | (Request::HandBack(id, _), Ok(_)) => {
                self.namesakes(id)
                    .for_each(|cq| cq.is_dropped = cq.was_stored);
                !self.stored.contains_key(id) && !self.damaged.contains_key(id)
            }
            (_, Err(_)) => true,
            (Request::Create(new), _) => stored(&new.definition.id, &|one| {
                number(one.token) == number(new.token)
            }),
            (Request::Insert(all), _) => all
                .iter()
                .all(|new| stored(&new.definition.id, &|one| one.token == new.token)),
            (Request::Move(id, _, state), _) => stored(id, &|one| one.state == *state),
            (Request::Pause(cq), _) => stored(&cq.id, &|one| one.state == State::Paused),
            (Request::Resume(cq), _) => stored(&cq.id, &|one| one.state == State::Active),
            (Request::Set(set), _) => stored(&set.id, &|one| {
                set.refresh_ms
                    .is_none_or(|ms| ms == one.steering.refresh_ms.unwrap_or(0))
                    && set
                        .after
                        .as_ref()
                        .is_none_or(|ids| *ids == one.steering.after)
            }),
            (Request::CancelBackfills(cq), _) => stored(&cq.id, &|one| {
                one.progress
                    .timeline
                    .backfills()
                    .iter()
                    .all(|one| one.is_finished())
            }),
            (Request::Watch(watch), Ok(Reply::Event(event))) if event.done == event.total => {
                stored(&watch.id, &|one| {
                    let mut backfills = one.progress.timeline.backfills().iter();
                    backfills.any(|one| one.range() == watch.range && one.is_finished())
                })
            }
            _ => true,
        };
        self.require(
            holds,
            format_args!("the store belies {result:?} to {request:?}"),
        );
        match result {
            Ok(Reply::Cq(status)) => self.check_status(status),
            Ok(Reply::Cqs(all)) => all.iter().for_each(|status| self.check_status(status)),
            _ => {}
        }
    }

    fn check_status(&mut self, cq: &CqStatus) {
        let is_well = cq.gaps.is_empty() && cq.error.is_none() && cq.risk.is_none();
        self.require(
            cq.health != Health::Ok || (is_well && cq.gone.is_empty() && cq.state.runs()),
            format_args!("this is not ok: {cq:?}"),
        );
    }
}
