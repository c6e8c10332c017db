//! Checks each call as it leaves a shim, and each row as a DataNode writes it.

use std::time::Duration;

use iotdb_cq_shim::internals::iotdb::Outcome;
use iotdb_cq_shim::internals::wire::TExecuteCQ;

use crate::kinds::{Body, RAW, SERIES, Times};
use crate::rows::{Query, Row};
use crate::world::World;

/// How long a shim may take to learn of a change of TTLs or users.
const LEARNING_TIME: Duration = Duration::from_millis(3_200);

/// What held when a shim decided on a call.
#[derive(Clone, Copy)]
pub struct Decision {
    pub term: u32,
    /// Calls are numbered in the order of their decisions.
    pub number: u64,
    /// The uptime before which the shim must know of every change.
    knows_until: Duration,
    at: i64,
    is_clock_slow: bool,
}

pub struct Call {
    pub query: Query,
    pub times: Times,
    pub decision: Decision,
    user: String,
    /// The true time at which the DataNode gives it up.
    deadline: i64,
    restarts: u64,
    /// Its shim's lease outlived its term, which the design excludes. Such a shim may send what
    /// it likes, and must only be kept from the store.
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
        }
    }

    pub fn sent(&mut self, decision: Decision, is_rogue: bool, request: TExecuteCQ) -> Call {
        let (query, times) = (
            Query::read(&request.query_body),
            request.start_time..request.end_time,
        );
        let (number, kind, wall) = (query.number, self.kinds[query.target], self.latest_wall());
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
        let has_moved = self.moved_from[query.target].is_some();
        let is_due = times.end
            <= if cq.refreshes || has_moved {
                wall
            } else {
                kind.last_end(wall)
            };
        let is_own = times.start >= kind.first_start(cq.new.created.0)
            || self.may_reach_back(cq)
            || has_moved;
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
            times,
            decision,
            user: request.username,
            deadline: decision.at + request.timeout,
            restarts: self.restarts,
            is_rogue: !is_current,
        }
    }

    /// Runs a call as a DataNode does.
    pub fn execute(&mut self, call: &Call) -> Outcome {
        let (query, now) = (&call.query, self.now());
        let failed = |status: &str| Outcome::Failed(status.to_owned());
        if call.times.is_empty() {
            return failed("701");
        } else if call.restarts != self.restarts {
            return Outcome::Unreachable("reset".to_owned());
        } else if now > call.deadline {
            return failed("720");
        } else if self.uptime() < self.queries_fail_until {
            return failed("301");
        } else if self.users.iter().all(|user| user.name != call.user) {
            return failed("804");
        }
        let buckets = query.buckets(&call.times, &self.rows);
        let first_row = buckets.first().map(|bucket| bucket.start);
        let first_row = first_row.or(query.sums.then_some(0));
        if first_row.is_some_and(|time| self.rows.has_expired(query.target, time, now)) {
            self.saw("607");
            return failed("607");
        }
        let mut points = self.rows.points(query.source, &call.times, now);
        let count = points.len();
        points.retain(|(time, _)| !self.rows.has_expired(query.source, *time, now));
        let is_cut = points.len() < count;
        if is_cut {
            self.check_cut(call);
        }
        for (bucket, value, is_filled) in query.compute(&buckets, &points) {
            let row = value.map(|value| Row {
                value,
                is_filled,
                call: call.decision.number,
                until: bucket.end,
                is_provisional: query.sums
                    && self.kinds[query.target].last_end(call.times.end) < bucket.end,
            });
            let has_expired = self.rows.has_expired(query.source, bucket.start, now);
            self.write(call, &bucket, row, is_cut && (has_expired || query.fills));
        }
        Outcome::Succeeded
    }

    /// A call has met expired points.
    fn check_cut(&mut self, call: &Call) {
        let Decision {
            number,
            knows_until,
            is_clock_slow,
            ..
        } = call.decision;
        let forced_until = self.cqs[call.query.number].forced_until;
        // A backfill of a total runs whichever window is the latest by then.
        let is_total = self.kinds[call.query.target].body == Body::Total;
        let is_forced = call.times.start < forced_until || (is_total && forced_until > i64::MIN);
        let could_know = self.ttls_changed < Some(knows_until) && !is_clock_slow;
        if is_forced {
            self.saw("forced over expired points");
        }
        self.require(
            !call.query.sums || is_forced || !could_know,
            format_args!("call {number} summed points that a TTL had cut into"),
        );
    }

    fn write(&mut self, call: &Call, bucket: &Times, row: Option<Row>, is_cut: bool) {
        let (query, number, now) = (&call.query, call.decision.number, self.now());
        let (kind, id) = (self.kinds[query.target], SERIES[query.target]);
        let (whole, has_moved) = (
            kind.bucket(bucket.start),
            self.moved_from[query.target].is_some(),
        );
        self.require(
            kind.body == Body::Copy
                || has_moved
                || (whole.start == bucket.start && bucket.end <= whole.end),
            format_args!("call {number} computed {bucket:?}, which is no bucket of {id}"),
        );
        let has_worse_source = query.source != RAW && self.has_worse_source(query.source, bucket);
        let namesakes = self.cqs.iter().filter(|cq| cq.series == query.target);
        let has_refresh_ended = { namesakes }.any(|cq| cq.has_refresh_ended);

        let cell = self.rows.targets[query.target]
            .entry(bucket.start)
            .or_default();
        let early_until = Some(bucket.end).filter(|end| *end > now + 1);
        let was_early = cell.early_until.is_some();
        // FILL has nothing for a call's first buckets, and leaves them as an earlier call did.
        if row.is_some() || !query.fills || !was_early {
            cell.early_until = early_until;
        }
        cell.is_excused |= is_cut || (call.is_rogue && has_moved);
        cell.computed_until = bucket.end;
        let Some(new) = row else { return };
        let old = cell.row.replace(new).filter(|old| !old.is_filled);
        cell.best = cell.best.max(new.value);
        let worse_than = old.filter(|old| new.value < old.value || new.is_filled);
        let is_overtaken = worse_than.is_some() && cell.last_call > number;
        cell.last_call = cell.last_call.max(number);
        cell.is_overtaken |= is_overtaken;
        cell.is_excused |= call.is_rogue && worse_than.is_some();
        self.note(format_args!(
            "call {number} writes {} at {id} {bucket:?}",
            new.value
        ));
        if new.is_provisional {
            self.count("refreshed");
        }
        if is_overtaken {
            self.saw("call overtaken");
        }
        let Some(old) = worse_than.filter(|_| !is_cut && !call.is_rogue) else {
            return;
        };
        // These must be made good by the end. After a step back of the clock, a shim knows only
        // from its store how far rows were computed.
        let is_for_a_while = is_overtaken
            || has_worse_source
            || (has_moved && old.until > bucket.end)
            || ((call.decision.is_clock_slow || was_early) && old.until > self.recorded_until(id))
            || (old.is_provisional && has_refresh_ended);
        self.require(
            is_for_a_while,
            format_args!("a row got worse: {id} {bucket:?} from {old:?} to {new:?}"),
        );
    }

    pub fn has_worse_source(&self, source: usize, times: &Times) -> bool {
        let mut cells = self.rows.targets[source].range(times.clone());
        cells.any(|(_, cell)| cell.row.map_or(0, |row| row.value) < cell.best)
    }

    /// A shim that meets a right clock only now can't tell that windows which are due ran early.
    pub fn excuse_early_rows(&mut self) {
        let soon = self.now() + 2_500;
        for cell in self
            .rows
            .targets
            .iter_mut()
            .flat_map(|cells| cells.values_mut())
        {
            let mut ends = cell.early_until.into_iter().chain(cell.flushed_early_until);
            cell.is_excused |= ends.any(|end| end <= soon);
        }
    }
}
