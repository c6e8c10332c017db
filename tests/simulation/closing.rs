//! CLOSE and REOPEN, and the checks that a closed row stays and is adjusted once.

use std::collections::{BTreeMap, BTreeSet};

use iotdb_cq_shim::internals::cq::{Cause, LogEntry};
use iotdb_cq_shim::internals::engine::{Close, Finality, FinalityQuery, Reopen, Request, Verify};

use crate::client::Client;
use crate::kinds::{Body, SERIES, series};
use crate::log::Change;
use crate::world::World;

#[derive(Default)]
pub struct Closed {
    /// By target: the end of its closed rows.
    until: BTreeMap<usize, i64>,
    /// The target and the true time of each reopening, and how far its rows were closed before.
    reopened: Vec<(usize, i64, i64)>,
    /// By target and time: the billed and the right value of the adjustment that stands.
    adjustments: BTreeMap<(usize, i64), (Option<i64>, Option<i64>)>,
    /// The rows that a call of an earlier leader has written over.
    pub overtaken: BTreeSet<(usize, i64)>,
    /// That of the latest closing.
    pub term: u32,
    pub has_happened: bool,
}

impl Client {
    pub async fn close_or_reopen(self, id: String) -> Option<()> {
        let to = self.ago(10).to_string();
        if self.one_in(4) {
            let (from, reason) = (self.ago(24).to_string(), "a mistake".to_owned());
            let reopen = Reopen {
                id,
                from,
                user: None,
                reason,
            };
            return self.submit(Request::Reopen(reopen)).await.map(drop);
        }
        let close = Close {
            id: id.clone(),
            to: to.clone(),
            force: self.one_in(2),
            ..Close::default()
        };
        let query = FinalityQuery { id: id.clone(), to };
        let finality: Finality = self.ask(Request::Finality(query)).await?;
        if !close.force && self.world.lock().has_login && finality.from < finality.to {
            let [from, to] = [finality.from, finality.to].map(|time| Some(time.0.to_string()));
            let whole = Verify {
                id,
                from,
                to,
                ..Verify::default()
            };
            for request in self.ask::<Vec<Verify>>(Request::PlanVerify(whole)).await? {
                let steps = self.verify_all(request).await?;
                steps
                    .iter()
                    .all(|step| step.findings.is_empty())
                    .then_some(())?;
            }
        }
        // It is refused while rows are not on disk, or a call is under way.
        for _ in 0..4 {
            if self.submit(Request::Close(close.clone())).await.is_some() {
                break;
            }
            self.world.delay(1_000).await;
        }
        Some(())
    }
}

impl World {
    pub fn closed_until(&self, target: usize) -> i64 {
        let until = self.closed.until.get(&target).copied();
        (until.filter(|_| self.kind(target).body != Body::Total)).unwrap_or(i64::MIN)
    }

    /// The furthest that its rows have been closed since the true time `began`.
    pub fn closed_since(&self, target: usize, began: i64) -> i64 {
        let later = (self.closed.reopened.iter()).filter(|one| one.0 == target && one.1 >= began);
        later.fold(self.closed_until(target), |until, one| until.max(one.2))
    }

    pub fn log_closing(&mut self, entry: &LogEntry) {
        let Some(closing) = &entry.closing else {
            return;
        };
        let target = series(closing.targets[0].split('.').nth(1).unwrap());
        if entry.cause == Cause::Reopen {
            let reopening = (target, self.now(), self.closed_until(target));
            self.closed.reopened.push(reopening);
        }
        self.closed.until.insert(target, closing.to.0);
        (self.closed.has_happened, self.closed.term) = (true, self.term);
        (self.closed.adjustments).retain(|(one, time), _| *one != target || *time < closing.to.0);
        self.count(match entry.cause {
            Cause::Close if closing.is_forced => "closed by force",
            Cause::Close => "closed when final",
            _ => "reopening logged",
        });
    }

    pub fn log_adjustment(&mut self, target: usize, time: i64, change: Change) {
        let new = (change.old, change.new);
        let old = self.closed.adjustments.insert((target, time), new);
        self.count("adjustment");
        self.require(
            change.is_held && (old != Some(new) || self.log.was_trimmed),
            format_args!(
                "an adjustment is made, or logged twice: {} {time} {change:?}",
                SERIES[target]
            ),
        );
    }

    /// The row at `time` is about to get another value, or to be lost.
    pub fn check_open(&mut self, target: usize, time: i64, new: Option<i64>) {
        self.require(
            time >= self.closed_until(target) || self.closed.overtaken.contains(&(target, time)),
            format_args!(
                "a closed row has changed: {} {time} to {new:?}",
                SERIES[target]
            ),
        );
    }
}
