//! Checks each call as it leaves a shim, and runs it as a DataNode does.

use std::time::Duration;

use iotdb_cq_shim::internals::iotdb::{Outcome, Replicas};
use iotdb_cq_shim::internals::wire::TExecuteCQ;

use crate::kinds::Times;
use crate::query::{self, Query};
use crate::rows::{Lack, Row};
use crate::world::World;
use crate::writes::Writer;

/// How long a shim may take to learn of a change of TTLs or users.
const LEARNING_TIME: Duration = Duration::from_millis(3_200);

const REVISION_TIME: Duration = Duration::from_secs(10);

/// What held when a shim decided on a call or a statement.
#[derive(Clone, Copy)]
pub struct Decision {
    pub term: u32,
    /// They are numbered in the order of their decisions.
    pub number: u64,
    /// The uptime before which the shim must know of every change.
    knows_until: Duration,
    pub at: i64,
    pub is_clock_slow: bool,
    /// How often a DataNode had crashed.
    pub restarts: u64,
    pub replicas: Replicas,
}

pub struct Call {
    pub query: Query,
    pub target: usize,
    pub times: Times,
    pub decision: Decision,
    user: String,
    /// The true time at which the DataNode gives it up.
    deadline: i64,
    is_rogue: bool,
}

impl World {
    /// The shim's surveys have been failing or hanging until `blind_until`.
    pub fn decided(&mut self, term: u32, blind_until: Duration) -> Decision {
        self.calls_sent += 1;
        let learnt = self.uptime().saturating_sub(LEARNING_TIME);
        Decision {
            term,
            number: self.calls_sent,
            knows_until: if blind_until > learnt {
                Duration::ZERO
            } else {
                learnt
            },
            at: self.now(),
            is_clock_slow: self.skew_ms < 0,
            replicas: self.copies.state,
            restarts: self.restarts,
        }
    }

    pub fn sent(&mut self, decision: Decision, is_rogue: bool, request: TExecuteCQ) -> Call {
        let (query, target, times) = (
            Query::read(&request.query_body),
            query::target(&request.query_body),
            request.start_time..request.end_time,
        );
        let (number, kind, wall) = (query.number, self.kind(target), self.latest_wall());
        let name = format!(
            "call {} of CQ {number} ({}) for {times:?}",
            decision.number, request.cq_id
        );
        self.note(format_args!(
            "term {} sends {name}, for {} ms",
            decision.term, request.timeout
        ));

        let cq = &self.cqs[number];
        let user = self.users.iter().find(|user| user.name == request.username);
        let is_owner = |id| cq.was_resumed || cq.owner.is_none_or(|owner| owner == id);
        let may_read = user.is_some_and(|user| user.may_read && is_owner(user.id));
        let may_read = may_read || self.users_changed >= decision.knows_until;
        // A revision's call comes after a comparison and two writes to the store, which may be late.
        let is_revising = self.has_login && self.uptime() < self.users_changed + REVISION_TIME;
        let may_read = may_read || is_revising;
        let has_moved = self.has_moved(target);
        let is_due = times.end
            <= if cq.refreshes || has_moved {
                wall
            } else {
                kind.last_end(wall)
            };
        let is_own = times.start >= kind.first_start(cq.new.created.0)
            || self.may_reach_back(cq)
            || has_moved;
        let has_left = target != cq.target && cq.retargeted_at < Some(decision.at - 20);
        let (is_dropped, is_repeat) = (cq.is_dropped, cq.confirmed.contains(&times));
        let is_current = decision.term == self.term;

        self.require(
            is_current || is_rogue,
            format_args!("{name} was sent without the lease"),
        );
        self.require(
            !is_dropped || !is_current,
            format_args!("{name} was sent after DROP"),
        );
        self.require(
            !has_left || !is_current,
            format_args!("{name} writes a target that the CQ has left"),
        );
        self.require(
            may_read,
            format_args!("{name} was sent for an owner who may not read"),
        );
        self.require(is_due, format_args!("{name} was sent early"));
        self.require(is_own, format_args!("{name} is from before CREATE"));
        self.require(!times.is_empty(), format_args!("{name} is empty"));
        if kind.last_end(times.end - 1) > kind.first_end(times.start) {
            self.count("windows merged");
        }
        if is_repeat {
            self.count("window repeated");
        }
        if !is_current {
            self.saw("call by a second leader");
        }
        Call {
            query,
            target,
            times,
            decision: Decision {
                restarts: self.restarts,
                ..decision
            },
            user: request.username,
            deadline: decision.at + request.timeout,
            is_rogue: !is_current,
        }
    }

    /// `is_late` says that no shim waits for it any longer.
    pub fn execute(&mut self, call: &Call, is_late: bool) -> Outcome {
        let (query, now) = (&call.query, self.now());
        let failed = |status: &str| Outcome::Failed(status.to_owned());
        if call.times.is_empty() {
            return failed("701");
        } else if call.decision.restarts != self.restarts {
            return Outcome::Unreachable("reset".to_owned());
        } else if now > call.deadline {
            return failed("720");
        } else if self.uptime() < self.queries_fail_until {
            return failed("301");
        } else if self.users.iter().all(|user| user.name != call.user) {
            return failed("804");
        }
        let rows = self.compute(query, &call.times, &call.decision, true);
        if (rows.first()).is_some_and(|(time, _)| self.rows.has_expired(call.target, *time, now)) {
            self.saw("607");
            return failed("607");
        }
        let writer = Writer {
            decision: call.decision,
            target: call.target,
            is_plain: true,
            is_rogue: call.is_rogue,
            is_late,
        };
        for (time, row) in rows {
            self.write(&writer, time, row);
        }
        Outcome::Succeeded
    }

    /// A row for each bucket, by its time. Each is set beside what the whole source would give.
    pub fn compute(
        &self,
        query: &Query,
        times: &Times,
        decision: &Decision,
        sees_source: bool,
    ) -> Vec<(i64, Row)> {
        let (now, cq) = (self.now(), &self.cqs[query.number]);
        let buckets = query.buckets(times, &self.rows.source);
        let whole = self.rows.whole(query.source, times, now);
        let lacks = |time| self.copies.lack(query.source, time, decision);
        let (hidden, visible): (Vec<_>, Vec<_>) = (whole.iter()).partition(|(time, _)| {
            !sees_source || self.rows.is_hidden(query.source, *time, now) || lacks(*time).is_some()
        });
        let figures = query.compute(&buckets, &visible);
        let right = (!hidden.is_empty()).then(|| query.compute(&buckets, &whole));
        let knows_ttl = self.ttls_changed < Some(decision.knows_until) && !decision.is_clock_slow;
        let is_known = |time: i64| {
            (knows_ttl && self.rows.has_expired(query.source, time, now))
                || (time < cq.known_cut && cq.known_cut_at < decision.at && !self.was_clock_slow)
        };
        let last_end = self.kinds[cq.series].last_end(times.end);
        let rows = (buckets.iter().zip(figures).enumerate()).map(|(place, (bucket, figure))| {
            let reads = |time: i64| bucket.contains(&time) || (query.fills && time < bucket.end);
            let lack = || match hidden
                .iter()
                .any(|(time, _)| reads(*time) && is_known(*time))
            {
                _ if !sees_source => Lack::Hidden,
                true => Lack::KnownTtl,
                false => {
                    let mut read = hidden
                        .iter()
                        .map(|(time, _)| *time)
                        .filter(|time| reads(*time));
                    let is_removed = read
                        .clone()
                        .any(|time| self.rows.is_hidden(query.source, time, now));
                    read.find_map(lacks)
                        .filter(|_| !is_removed)
                        .unwrap_or(Lack::Removal)
                }
            };
            let row = Row {
                value: figure.value,
                cq: Some(query.number),
                price: query.price,
                from: times.start,
                until: bucket.end,
                seen_at: now,
                lack: (right.as_ref().is_some_and(|right| right[place] != figure)).then(lack),
                is_filled: figure.is_filled,
                is_refresh: query.sums && last_end < bucket.end,
                ..Row::default()
            };
            (if query.is_total() { 0 } else { bucket.start }, row)
        });
        rows.collect()
    }
}
