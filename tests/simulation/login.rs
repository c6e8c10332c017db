//! The shim's SQL session, points that are deleted again, and the check of each deletion.
//!
//! Such a point has the value 0 and lies in a hole of the source. It gives a period a row, and
//! changes no sum. So a row above 0 must never be deleted.

use std::time::Duration;

use async_trait::async_trait;
use iotdb_cq_shim::internals::cq::Pattern;
use iotdb_cq_shim::internals::engine::{CqStatus, Request, Settle, Sql, Verified, Verify};
use iotdb_cq_shim::internals::iotdb::{Column, Privilege, Read, ReadError, Row, Table, Value};
use iotdb_cq_shim::internals::sql::pattern;
use tokio::time::sleep;

use crate::client::Client;
use crate::kinds::{Body, RAW, SERIES, Times, series};
use crate::process::Process;
use crate::rows::Query;
use crate::story::Story;
use crate::world::World;

const USER: &str = "shim";
const REPAIRS_MAX: usize = 40;

fn table(columns: &[(&str, &str)], rows: impl IntoIterator<Item = (i64, Vec<Value>)>) -> Table {
    let column = |(position, (name, data_type)): (usize, &(&str, &str))| Column {
        name: (*name).to_owned(),
        data_type: (*data_type).to_owned(),
        position,
    };
    Table {
        columns: columns.iter().enumerate().map(column).collect(),
        rows: Vec::from_iter(rows.into_iter().map(|(time, values)| Row { time, values })),
    }
}

fn numbers(column: &str, rows: Vec<(i64, i64)>) -> Table {
    let rows = rows.into_iter();
    table(
        &[(column, "INT64")],
        rows.map(|(time, value)| (time, vec![Value::Int(value)])),
    )
}

fn after<'a>(sql: &'a str, before: &str, end: char) -> &'a str {
    sql.split_once(before).unwrap().1.split(end).next().unwrap()
}

#[async_trait]
impl Sql for Process {
    fn user(&self) -> &str {
        USER
    }

    async fn read(&self, read: Read<'_>) -> Result<Table, ReadError> {
        let world = &self.world;
        world
            .delay(if world.strikes(0.02, "SQL late") {
                3_000
            } else {
                30
            })
            .await;
        if world.strikes(0.02, "login refused") {
            return Err(ReadError::Unusable("801".to_owned()));
        } else if world.strikes(0.02, "result too large") {
            return Err(ReadError::TooLarge);
        }
        let is_rogue = world.lock().term != self.term;
        let table = world.lock().answer(read.sql, is_rogue);
        world.delay(30).await;
        match world.strikes(0.02, "SQL reply lost") {
            true => Err(ReadError::Unusable("reset".to_owned())),
            false => Ok(table),
        }
    }

    async fn grants(&self, user: &str, _: Privilege) -> Result<Vec<Pattern>, String> {
        self.world.delay(5).await;
        let world = self.world.lock();
        let mut users = world.users.iter();
        let may = match user {
            USER => world.login_sees_source,
            _ => users.any(|one| one.name == user && one.may_read),
        };
        Ok(Vec::from_iter(may.then(|| pattern("root.**").unwrap())))
    }

    async fn stock_targets(&self) -> Result<Vec<Pattern>, String> {
        Ok(Vec::new())
    }
}

impl World {
    fn answer(&mut self, sql: &str, is_rogue: bool) -> Table {
        let now = self.now();
        if let Some(name) = sql.strip_prefix("SHOW TIMESERIES ") {
            let row = [name, "INT64"].map(|text| Value::Text(text.to_owned()));
            return table(
                &[("Timeseries", "TEXT"), ("DataType", "TEXT")],
                [(0, row.to_vec())],
            );
        } else if sql == "SHOW CURRENT_TIMESTAMP" {
            return numbers("now", vec![(0, now)]);
        }
        let edge = |before| after(sql, before, ' ').parse::<i64>().unwrap();
        let (times, from) = (
            edge("time >= ")..edge("time < "),
            series(after(sql, "FROM root.", '.')),
        );
        if sql.starts_with("DELETE") {
            self.delete(from, &times, is_rogue);
            return Table::default();
        }
        let mut points = self.rows.points(from, &times, now);
        points.retain(|(time, _)| !self.rows.has_expired(from, *time, now));
        if sql.starts_with("SELECT `v`") {
            return numbers(&format!("root.{}.d.v", SERIES[from]), points);
        }
        // The worst that a DataNode could do is to leave points out without a word.
        if !self.login_sees_source || self.lacks_a_node {
            self.saw("source out of sight");
            points.clear();
        }
        let range = format!("[{}, {}), ", times.start, times.end);
        let query = Query::read(&format!(
            "{} INTO root.a.",
            sql.replace(&range, "").replace(')', " )")
        ));
        let rows = query.compute(&query.buckets(&times, &self.rows), &points);
        let rows = rows
            .into_iter()
            .filter_map(|(bucket, value, _)| Some((bucket.start, value?)));
        numbers("v", rows.collect())
    }

    fn delete(&mut self, target: usize, times: &Times, is_rogue: bool) {
        let (id, source) = (SERIES[target], self.kinds[target].source);
        self.note(format_args!("deleting {times:?} ({id}) "));
        let mut deleted = Vec::new();
        for (time, cell) in self.rows.targets[target].range_mut(times.clone()) {
            deleted.extend(cell.row.take().map(|row| (*time, row, cell.is_excused)));
            (cell.flushed, cell.computed_until) = (None, *time);
            cell.is_excused |= is_rogue;
        }
        for (time, row, is_excused) in deleted {
            self.saw("row deleted");
            let has_lost_source =
                source != RAW && self.has_worse_source(source, &(time..row.until));
            let is_off_grid = self.moved_from[target].is_some() && row.is_provisional;
            self.require(
                row.value == 0 || is_rogue || is_excused || has_lost_source || is_off_grid,
                format_args!("a right row was deleted: {id} at {time}, {row:?}"),
            );
        }
    }

    /// Deletes the points of 0 that there are, or else adds some, in the past and the near future.
    pub fn change_zero_points(&mut self) {
        if !std::mem::take(&mut self.rows.zeros).is_empty() {
            return self.saw("points deleted");
        }
        let around = self.now() - 24 * self.unit_ms..self.now() + 16 * self.unit_ms;
        self.rows.zeros = self.rows.in_holes(&around).collect();
    }
}

impl Client {
    /// Every step of one `verify`, unless one is refused.
    async fn verify_all(&self, mut request: Verify) -> Option<Vec<Verified>> {
        let mut steps = Vec::new();
        loop {
            let step: Verified = self.ask(Request::Verify(request.clone())).await?;
            request.at = step.next;
            steps.push(step);
            if request.at.is_none() {
                return Some(steps);
            }
        }
    }

    pub async fn verify(self, id: String) -> Option<()> {
        let repair = self.world.below(3) > 0;
        let steps = self
            .verify_all(Verify {
                id: id.clone(),
                repair,
                ..Verify::default()
            })
            .await?;
        let until = steps[0].range.end;
        self.submit(Request::Settle(Settle { id, until }))
            .await
            .map(drop)
    }
}

impl Story {
    /// Repairs must end with no finding, and with no row whose points are gone.
    pub async fn require_repair(&self, id: &str, horizon: i64) {
        let mut complaint = String::new();
        for _ in 0..REPAIRS_MAX {
            if !self.world.lock().stored.contains_key(id) {
                return;
            }
            let request = Verify {
                id: id.to_owned(),
                to: Some(horizon.to_string()),
                repair: true,
                ..Verify::default()
            };
            let steps = self.newest().verify_all(request).await;
            let finding = steps
                .iter()
                .flatten()
                .flat_map(|step| &step.findings)
                .next();
            match (&steps, finding) {
                (Some(steps), None) => {
                    return self.world.lock().require_no_extra_row(series(id), steps);
                }
                _ => complaint = format!("{finding:?}"),
            }
            sleep(Duration::from_secs(4)).await;
            let cqs: Vec<CqStatus> = self.newest().ask(Request::List).await.unwrap();
            for cq in cqs {
                self.repair(cq).await;
            }
        }
        (self.world.lock()).require(false, format_args!("{id} was never repaired: {complaint}"));
    }
}

impl World {
    fn require_no_extra_row(&mut self, target: usize, steps: &[Verified]) {
        let kind = self.kinds[target];
        let checked = steps.iter().filter_map(|step| step.checked.as_ref());
        let cells = checked
            .flat_map(|periods| self.rows.targets[target].range(periods.start.0..periods.end.0));
        let extra = (cells.filter_map(|(time, cell)| Some(*time..cell.row?.until)))
            .filter(|_| matches!(kind.body, Body::Sum(..) | Body::Copy))
            .find(|times| self.rows.points(kind.source, times, self.now()).is_empty());
        self.count("rows verified");
        self.require(
            extra.is_none(),
            format_args!("{} has an extra row: {extra:?}", SERIES[target]),
        );
    }
}
