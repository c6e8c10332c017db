//! The end of a story. The faults stop, and no restart helps the leader.

use std::time::Duration;

use iotdb_cq_shim::internals::cq::State;
use iotdb_cq_shim::internals::engine::{
    Acknowledge, CqStatus, Health, OneCq, Request, Resume, Set,
};
use tokio::time::sleep;

use crate::kinds::{SERIES, series};
use crate::story::{NOTICE_TIME, Story};
use crate::world::User;

/// Calls, writes and stops that are under way end within this.
pub const SETTLING_TIME: Duration = Duration::from_secs(13);
const ROUND: Duration = Duration::from_secs(4);
const ROUNDS_MAX: usize = 50;

impl Story {
    pub async fn calm_down(&mut self) {
        self.world.lock().hostility = 0.0;
        self.world.lock().note(format_args!("calm"));
        self.list_nodes([true, true]);
        while !self.world.lock().copies.state.are_whole() {
            self.step_replicas();
            sleep(NOTICE_TIME).await;
        }
        if self.world.lock().skew_ms != 0 {
            self.world.lock().set_skew(0);
        }
        sleep(SETTLING_TIME).await;
        self.ensure_leader().await;
        sleep(NOTICE_TIME).await;
        let horizon = {
            // The windows that ran by a fast clock fall due.
            let mut world = self.world.lock();
            let ahead_ms = world.latest_wall() - world.now();
            world.leap(ahead_ms);
            world.now()
        };
        self.require_rows(horizon, false).await;
        {
            let mut world = self.world.lock();
            world.note(format_args!("an operator repairs all"));
            (0..SERIES.len()).for_each(|series| world.set_ttl(series, None));
            world.login_sees_source = true;
            world.users.iter_mut().for_each(|user| user.may_read = true);
        }
        self.require_rows(horizon, true).await;
        if self.world.lock().has_login {
            let ids = Vec::from_iter(self.world.lock().stored.keys().cloned());
            for id in ids {
                self.require_repair(&id, horizon).await;
            }
            self.require_rows(horizon, true).await;
            self.world.lock().undo_log();
        }
    }

    /// Each period must become right or be reported. A CQ may wait for an operator, until one comes.
    async fn require_rows(&self, horizon: i64, has_operator: bool) {
        let mut complaint = String::new();
        for _ in 0..ROUNDS_MAX {
            if self.world.lock().verdict.violation.is_some() {
                return;
            }
            let cqs: Vec<CqStatus> = self.newest().ask(Request::List).await.unwrap();
            let unwell = cqs
                .iter()
                .find(|cq| has_operator && cq.health != Health::Ok);
            let is_held = |cq: &CqStatus| {
                let has_cause = cq.error.is_some() || cq.waits_for.is_some() || !cq.state.runs();
                has_cause && cq.health != Health::Ok
            };
            let audit = match unwell {
                Some(cq) => Err(format!("a CQ never got well: {cq:?}")),
                None => self.world.lock().audit(&cqs, horizon, is_held),
            };
            match audit {
                Ok(met) => {
                    return met
                        .into_iter()
                        .for_each(|event| self.world.lock().count(event));
                }
                Err(wrong) => complaint = wrong,
            }
            for cq in cqs
                .into_iter()
                .filter(|cq| has_operator && cq.health != Health::Ok)
            {
                self.repair(cq).await;
            }
            sleep(ROUND).await;
        }
        self.world
            .lock()
            .require(false, format_args!("{complaint}"));
    }

    /// Takes away each cause that needs an operator, and runs nothing again.
    pub async fn repair(&self, cq: CqStatus) {
        let id = || cq.id.clone();
        if cq.health == Health::Damaged {
            return drop(self.newest().submit(Request::Drop(id())).await);
        }
        let Some(token) = self
            .world
            .lock()
            .stored
            .get(&cq.id)
            .map(|entry| entry.token)
        else {
            return;
        };
        {
            let mut world = self.world.lock();
            let (name, id) = (cq.user.clone(), -(world.users.len() as i64));
            if !cq.state.runs() && world.users.iter().all(|user| user.name != name) {
                world.users.push(User {
                    name,
                    id,
                    may_read: true,
                });
            }
            // The error of a window that was skipped shows until the next one has run.
            if let Some(next) = cq
                .next_execution
                .filter(|_| cq.error.is_some() && cq.due == 0)
            {
                let ms = (next.0 - world.now()).max(0);
                world.leap(ms);
            }
        }
        let mut requests = match cq.state {
            State::Active => Vec::new(),
            State::Paused => vec![Request::Resume(Resume {
                id: id(),
                from: None,
                force: true,
            })],
            State::Adopting => vec![Request::Move(id(), token, State::Active)],
            State::HandingBack => vec![Request::HandBack(id(), token)],
        };
        if cq
            .after
            .iter()
            .any(|other| cq.gone.contains(other) || cq.waits_for.as_ref() == Some(other))
        {
            let after = Some(Vec::new());
            requests.push(Request::Set(Set {
                id: id(),
                after,
                infer: Some(true),
                ..Set::default()
            }));
        }
        if !cq.gaps.is_empty() || !cq.gone.is_empty() {
            requests.push(Request::Acknowledge(Acknowledge {
                id: id(),
                ..Acknowledge::default()
            }));
        }
        let moved_from = self.world.lock().moved_from;
        let stopped = Vec::from_iter(self.world.lock().stored.iter().filter_map(|(id, entry)| {
            // After a change of schedule, one may wait for a window that is months away.
            let has_moved = moved_from[series(id)].is_some();
            let mut backfills = entry.progress.timeline.backfills().iter();
            backfills
                .any(|one| (has_moved || !one.is_running()) && !one.is_finished())
                .then(|| id.clone())
        }));
        requests.extend(
            stopped
                .into_iter()
                .map(|id| Request::CancelBackfills(OneCq { id })),
        );
        for request in requests {
            self.newest().submit(request).await;
        }
    }
}
