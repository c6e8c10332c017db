//! CREATE OR REPLACE, and the check of a target that has had several schedules.

use iotdb_cq_shim::calendar::{Precision, Timestamp};
use iotdb_cq_shim::internals::cq::{Entry, PeriodState, TimeRange, Token};
use iotdb_cq_shim::internals::engine::{CqStatus, IfExists, NewCq, Request, Set};
use uuid::Uuid;

use crate::client::Client;
use crate::cqs::number;
use crate::kinds::{Body, DAY_MS, RAW, SERIES, define, series};
use crate::query::{self, sum};
use crate::rows::Row;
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

/// What a story's replacements change, besides the owner and the formula.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replacing {
    Schedules,
    Targets,
}

impl Client {
    pub async fn replace(self, id: String, what: Replacing) -> Option<()> {
        let new = {
            let world = &mut *self.world.lock();
            let (old, kind) = (world.stored.get(&id)?.clone(), world.kinds[series(&id)]);
            let number = number(old.token);
            let has_periods = matches!(kind.body, Body::Sum(interval, step) if interval == step);
            let mut sql = old.definition.sql;
            // A new leader with a slow clock can't know of calls that the last one didn't record.
            let can_know = world.term == 1 || world.wall() >= world.latest_wall();
            if world.rng.bool() {
                let (head, tail) = sql.split_once(" INTO").unwrap();
                let head = head.split(" * ").next().unwrap();
                sql = format!("{head} * {} INTO{tail}", world.cqs[number].price() + 1);
            }
            let moves = what == Replacing::Schedules && world.rng.u8(..3) > 0;
            if what == Replacing::Targets && world.rng.u8(..6) == 0 {
                sql = sql.replace(&format!("INTO root.{id}."), &format!("INTO root.{id}2."));
            } else if moves && can_know && has_periods && kind.source == RAW {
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
            let effective = world.choose_effective(&id).filter(|_| {
                what == Replacing::Targets && query::price(&sql) > world.cqs[number].price()
            });
            NewCq {
                if_exists: IfExists::Replace,
                options: Set {
                    effective,
                    ..Set::default()
                },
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
        self.note_formula(number(old.token), new);
        self.note_effective(old, new);
        if (was.every, was.boundary, was.start_offset) == (is.every, is.boundary, is.start_offset) {
            return self.count(if was.sql == is.sql {
                "steered"
            } else {
                "query replaced"
            });
        }
        self.saw("schedule replaced");
        self.cqs[number(old.token)].schedule = is.schedule(Precision::Ms).unwrap();
        // A CQ that has written nothing starts afresh.
        let created = self.cqs[number(old.token)].new.created.0;
        let has_rows = self.rows.targets[series]
            .values()
            .any(|cell| cell.row.value.is_some() && !cell.row.is_imported);
        self.moved_from[series] = match self.moved_from[series] {
            Some(i64::MAX) if has_rows => Some(self.kinds[series].last_end(created - 1)),
            from if has_rows => from,
            _ => Some(self.latest_wall().max(self.now())),
        };
    }

    fn note_formula(&mut self, number: usize, new: &Entry) {
        let (now, latest) = (self.now(), self.latest_wall().max(self.now()));
        let body = &new.definition.query_body;
        let (price, target, cq) = (
            query::price(body),
            query::target(body),
            &mut self.cqs[number],
        );
        if price != cq.price() {
            cq.prices.last_mut().unwrap().1 = latest;
            cq.prices.push((price, i64::MAX));
            self.saw("price replaced");
        }
        let cq = &mut self.cqs[number];
        if target != cq.target {
            let left = std::mem::replace(&mut cq.target, target);
            (cq.retargeted_at, cq.promises) = (Some(now), Vec::new());
            let until = cq.live_from.max(cq.covered_until(new.progress.next));
            // What is due may still be dealt with while the store answers.
            cq.live_from = until.max(self.kinds[cq.series].last_end(latest + 20));
            self.lose_writer(left, until);
            self.saw("target replaced");
        }
    }

    /// No time is in two rows, and each point that came on time is in one, or is reported.
    pub fn audit_moved(&self, status: &CqStatus, horizon: i64) -> Result<&'static str, String> {
        let (series, entry) = (series(&status.id), &self.stored[&status.id]);
        let (id, states) = (SERIES[series], entry.progress.timeline.states());
        let cells = self.rows.targets[series].iter();
        let rows = cells.filter(|(_, cell)| cell.row.value.is_some() && !cell.row.is_imported);
        let rows = Vec::from_iter(rows.map(|(time, cell)| (*time, cell.row)));
        for pair in rows.windows(2).filter(|pair| pair[0].1.until > pair[1].0) {
            let is_known = |(range, state): (TimeRange, PeriodState)| {
                !state.has_rows() && range.contains(&Timestamp(pair[0].0))
            };
            if !states.iter().any(is_known) && pair.iter().all(|(_, row)| row.excuse.is_none()) {
                return Err(format!("two rows of {id} overlap: {pair:?} {entry:?}"));
            }
        }
        let schedule = &self.cqs[number(entry.token)].schedule;
        let open = schedule.first_not_before(Timestamp(horizon)).unwrap();
        let owed = self.moved_from[series].unwrap().min(horizon)
            ..schedule.occurrence(open).unwrap().start.0;
        let (source, cq) = (&self.rows.source, &self.cqs[number(entry.token)]);
        let longest = if self.unit_ms > DAY_MS {
            31 * DAY_MS
        } else {
            7_000
        };
        for time in source
            .punctual(&owed)
            .filter(|time| !source.was_edited(*time))
        {
            // By a fast clock, a period can be closed before its points have come.
            let is_closed_early = self.was_clock_wrong && time < self.closed_until(series);
            if is_closed_early || self.copies.has_lost_any(&(time..time + 1)) {
                continue;
            }
            let mut near = self.rows.targets[series].range(time - 3 * longest..=time);
            let may_hold = |row: &Row| row.until > time || source.is_removed(time);
            if near.any(|(_, cell)| may_hold(&cell.row) && cell.row.excuse.is_some()) {
                continue;
            }
            let cell = rows.iter().rfind(|(start, _)| *start <= time);
            // A revision has found neither a row nor a point.
            if self.has_login
                && source.is_removed(time)
                && cell.is_none_or(|(_, row)| row.until <= time)
            {
                continue;
            }
            let is_right = cell.is_some_and(|(start, row)| {
                // A revision that finds the same figure for the whole period writes nothing.
                let is_compared = self.has_login && time >= row.reach();
                let times = *start..if is_compared { row.until } else { row.reach() };
                let is_right_at = |moment| {
                    let mut prices = cq.prices_since(*start);
                    prices.any(|price| {
                        sum(&source.points(&times, moment)).map(|sum| sum * price) == row.value
                    })
                };
                times.contains(&time) && source.moments(&times, times.end).any(is_right_at)
            });
            let cell = cell.filter(|(_, row)| row.until > time);
            let start = cell.map_or(time - longest, |(start, _)| *start);
            let period = Timestamp(start)..Timestamp(time + 1);
            if !is_right && states.within(&period).all(|(_, state)| state.has_rows()) {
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
