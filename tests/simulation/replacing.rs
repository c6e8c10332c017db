//! CREATE OR REPLACE, and the check of a target that has had several schedules.

use iotdb_cq_shim::calendar::{Precision, Timestamp};
use iotdb_cq_shim::internals::cq::{Entry, PeriodState, TimeRange, Token};
use iotdb_cq_shim::internals::engine::{CqStatus, IfExists, NewCq, Request};
use uuid::Uuid;

use crate::client::Client;
use crate::cqs::number;
use crate::kinds::{Body, DAY_MS, RAW, SERIES, define, series};
use crate::world::World;

/// RESAMPLE clauses, with their GROUP BY.
const SECONDS: [(&str, &str); 4] = [
    ("EVERY 5s BOUNDARY 300", "5s"),
    ("EVERY 4s", "2s"),
    ("EVERY 7s BOUNDARY 2500 RANGE 14s", "7s"),
    ("EVERY 6s", "1s"),
];
const MONTHS: [(&str, &str); 4] = [
    ("EVERY 1mo BOUNDARY 2020-01-15", "1mo"),
    ("EVERY 1mo BOUNDARY 2020-01-31 RANGE 2mo", "1mo"),
    ("EVERY 2week", "1week"),
    ("EVERY 3mo", "1mo"),
];

impl Client {
    /// Gives the CQ another query and owner, and with `moves` perhaps another schedule.
    pub async fn replace(self, id: String, moves: bool) -> Option<()> {
        let new = {
            let world = &mut *self.world.lock();
            let (old, kind) = (world.stored.get(&id)?.clone(), world.kinds[series(&id)]);
            let number = number(old.token);
            let has_periods = matches!(kind.body, Body::Sum(interval, step) if interval == step);
            let mut sql = old.definition.sql;
            // A new leader with a slow clock can't know of calls that the last one didn't record.
            let can_know = world.term == 1 || world.wall() >= world.latest_wall();
            if moves && can_know && has_periods && kind.source == RAW {
                let all = if world.unit_ms > DAY_MS {
                    MONTHS
                } else {
                    SECONDS
                };
                let (resample, group_by) = all[world.rng.usize(..all.len())];
                let (_, rest) = sql.split_once(" TIMEOUT").unwrap();
                let (rest, _) = rest.split_once("GROUP BY").unwrap();
                sql = format!(
                    "CREATE CQ {id} RESAMPLE {resample} TIMEOUT{rest}GROUP BY({group_by}) END"
                );
                world.moved_from[series(&id)].get_or_insert(i64::MAX);
            } else if world.moved_from[series(&id)].is_none() {
                sql = sql.replace("WHERE v", "WHERE true AND v");
            }
            let mut definition = define(&sql);
            definition.user = world.users[world.rng.usize(..world.users.len())]
                .name
                .clone();
            // As after `resume`, it may have another owner.
            world.cqs[number].was_resumed = true;
            // It has the number of the CQ, and is no repeat of its CREATE.
            let token = Uuid::from_u64_pair(world.rng.u64(1..), number as u64);
            NewCq {
                if_exists: IfExists::Replace,
                ..NewCq::new(definition, Token(token), Timestamp(world.wall()))
            }
        };
        self.ask(Request::Create(Box::new(new))).await
    }
}

impl World {
    pub fn note_replacement(&mut self, old: &Entry, new: &Entry) {
        let (was, is) = (&old.definition, &new.definition);
        let series = series(&is.id);
        if (was.every, was.boundary, was.start_offset) == (is.every, is.boundary, is.start_offset) {
            return self.count(if was.sql == is.sql {
                "steered"
            } else {
                "query replaced"
            });
        }
        self.saw("schedule replaced");
        // A CQ that has written nothing starts afresh.
        let created = self.cqs[number(old.token)].new.created.0;
        let has_rows = self.rows.targets[series]
            .values()
            .any(|cell| cell.row.is_some());
        self.moved_from[series] = match self.moved_from[series] {
            Some(i64::MAX) if has_rows => Some(self.kinds[series].last_end(created - 1)),
            from if has_rows => from,
            _ => Some(self.latest_wall().max(self.now())),
        };
    }

    /// No time is in two rows, and each point that came on time is in one, or is reported.
    pub fn audit_moved(&self, status: &CqStatus, horizon: i64) -> Result<&'static str, String> {
        let (series, entry) = (series(&status.id), &self.stored[&status.id]);
        let (id, ledger) = (SERIES[series], &entry.progress.ledger);
        let cells = Vec::from_iter(self.rows.targets[series].iter());
        let mut pairs = cells.windows(2);
        if let Some(pair) = pairs.find(|pair| pair[0].1.computed_until > *pair[1].0) {
            let is_known = |(range, state): (TimeRange, PeriodState)| {
                !state.has_rows() && range.contains(&Timestamp(*pair[0].0))
            };
            if !ledger.periods.iter().any(is_known) && pair.iter().all(|(_, cell)| !cell.is_excused)
            {
                return Err(format!("two rows of {id} overlap: {pair:?} {entry:?}"));
            }
        }
        let schedule = entry.definition.schedule(Precision::Ms).unwrap();
        let open = schedule.first_not_before(Timestamp(horizon)).unwrap();
        let owed = self.moved_from[series].unwrap().min(horizon)
            ..schedule.occurrence(open).unwrap().start.0;
        for time in self.rows.punctual(&owed) {
            let cell = self.rows.targets[series].range(..=time).next_back();
            // A second leader lays rows by the schedule that it knows, and they hide the right ones.
            if cell.is_some_and(|(_, cell)| cell.is_excused) {
                continue;
            }
            let cell = cell.filter(|(_, cell)| cell.computed_until > time);
            let is_right = cell.is_some_and(|(start, cell)| {
                let least = self.rows.punctual(&(*start..time + 1)).count();
                cell.row.is_some_and(|row| row.value >= least as i64)
            });
            let longest = if self.unit_ms > DAY_MS {
                31 * DAY_MS
            } else {
                7_000
            };
            let start = cell.map_or(time - longest, |(start, _)| *start);
            let period = Timestamp(start)..Timestamp(time + 1);
            if !is_right
                && ledger
                    .periods
                    .within(&period)
                    .all(|(_, state)| state.has_rows())
            {
                return Err(format!(
                    "no row of {id} has the point at {time}: {cell:?} {entry:?}"
                ));
            }
        }
        Ok(match entry.definition.earlier.is_empty() {
            true => "rows of one schedule",
            false => "rows of several schedules tile",
        })
    }
}
