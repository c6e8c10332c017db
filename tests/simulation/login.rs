//! The shim's SQL session: what it reads, and where each value that it writes has come from.

use std::collections::BTreeMap;

use async_trait::async_trait;
use iotdb_cq_shim::internals::cq::Pattern;
use iotdb_cq_shim::internals::engine::Sql;
use iotdb_cq_shim::internals::iotdb::{self, Column, Privilege, Read, ReadError, Table, Value};
use iotdb_cq_shim::internals::sql::pattern;
use tokio::sync::oneshot;

use crate::calls::Decision;
use crate::excuses::Excuse;
use crate::kinds::{DAY_MS, SERIES, Times, home, series};
use crate::process::Process;
use crate::query::{Query, word};
use crate::rows::{Lack, Row};
use crate::world::{Shared, World};
use crate::writes::Writer;

const USER: &str = "shim";

/// What the login has been told.
#[derive(Default)]
pub struct Reads {
    /// The rows that SELECTs of a CQ's query have given, by its series and their time.
    computed: BTreeMap<(usize, i64), Vec<Row>>,
    /// The SELECTs of stored rows: the series, the range and the true time.
    stored: Vec<(usize, Times, i64)>,
    /// By series, the latest beginning that its first points have shown.
    pub beginnings: BTreeMap<usize, i64>,
}

impl Reads {
    /// Whether a revision has found the stored figure in what an unseen removal had left, or by a
    /// fast clock in the points so far.
    pub fn agrees_by_chance(&self, series: usize, time: i64, row: &Row) -> bool {
        let mut computed = self.computed.get(&(series, time)).into_iter().flatten();
        let lacks_points = |one: &Row| {
            one.lack == Some(Lack::Removal) || (one.is_early() && one.until > row.until)
        };
        computed.any(|one| one.value == row.value && lacks_points(one))
    }
}

fn table(columns: &[(&str, &str)], rows: impl IntoIterator<Item = (i64, Vec<Value>)>) -> Table {
    let column = |(position, (name, data_type)): (usize, &(&str, &str))| Column {
        name: (*name).to_owned(),
        data_type: (*data_type).to_owned(),
        position,
    };
    Table {
        columns: columns.iter().enumerate().map(column).collect(),
        rows: Vec::from_iter(
            rows.into_iter()
                .map(|(time, values)| iotdb::Row { time, values }),
        ),
    }
}

fn numbers(column: &str, rows: Vec<(i64, i64)>) -> Table {
    let rows = rows.into_iter();
    table(
        &[(column, "INT64")],
        rows.map(|(time, value)| (time, vec![Value::Int(value)])),
    )
}

fn one_number(column: &str, number: Option<i64>) -> Table {
    let value = number.map_or(Value::Null, Value::Int);
    table(&[(column, "INT64")], [(0, vec![value])])
}

/// A bound may be absent.
fn time_filter(sql: &str) -> Times {
    let bound = |before| Some(word(sql, before, ' ')?.parse::<i64>().unwrap());
    let start = bound("time >= ").unwrap_or(i64::MIN);
    start..bound("time < ").unwrap_or(i64::MAX).max(start)
}

fn named_series(sql: &str) -> usize {
    series(word(sql, " root.", '.').unwrap())
}

fn reset() -> ReadError {
    ReadError::Unusable("reset".to_owned())
}

/// The DataNode's side of an INSERT or a DELETE, which goes on when the shim has stopped waiting.
async fn serve(
    world: Shared,
    (sql, mut writer, deadline): (String, Writer, i64),
    reply: oneshot::Sender<Result<Table, ReadError>>,
) {
    let is_held_up = world.strikes(0.04, "SQL write held up");
    world.delay(if is_held_up { 8_000 } else { 30 }).await;
    let mut world = world.lock();
    writer.is_late = reply.is_closed();
    let result = match writer.decision.restarts == world.restarts && world.now() <= deadline {
        true => world.change_rows(&sql, &writer),
        false => Err(reset()),
    };
    if let Err(Ok(_)) = reply.send(result) {
        world.saw("SQL write ran unanswered");
    }
}

impl Process {
    async fn send_write(&self, sql: String, timeout_ms: i64) -> Result<Table, ReadError> {
        let (world, decision) = (&self.world, self.decide());
        let is_rogue = world.lock().term != self.lease.term;
        (world.lock()).require(
            !is_rogue || self.is_rogue,
            format_args!("{sql} was sent without the lease"),
        );
        let writer = Writer {
            decision,
            target: named_series(&sql),
            is_plain: false,
            is_rogue,
            is_late: false,
        };
        let (reply, result) = oneshot::channel();
        let statement = (sql, writer, decision.at + timeout_ms);
        tokio::spawn(serve(world.clone(), statement, reply));
        if world.strikes(0.03, "SQL write's reply lost") {
            drop(result);
            world.delay(100).await;
            return Err(reset());
        }
        let result = result.await.unwrap_or_else(|_| Err(reset()));
        self.lease
            .maybe_crash(0.02, "crash after an SQL write")
            .await;
        result
    }
}

#[async_trait]
impl Sql for Process {
    fn user(&self) -> &str {
        USER
    }

    async fn read(&self, read: Read<'_>) -> Result<Table, ReadError> {
        let (world, sql) = (&self.world, read.sql.replace('`', ""));
        if world.strikes(0.01, "login refused") {
            world.delay(30).await;
            return Err(ReadError::Unusable("801".to_owned()));
        } else if sql.starts_with("INSERT") || sql.starts_with("DELETE") {
            return self.send_write(sql, read.timeout.as_millis() as i64).await;
        }
        let (decision, is_late) = (self.decide(), world.strikes(0.02, "SQL late"));
        world.delay(if is_late { 3_000 } else { 30 }).await;
        if world.strikes(0.01, "result too large") {
            return Err(ReadError::TooLarge);
        }
        let table = world.lock().answer(&sql, &decision);
        world.delay(30).await;
        match world.strikes(0.01, "SQL reply lost") {
            true => Err(reset()),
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
    fn answer(&mut self, sql: &str, decision: &Decision) -> Table {
        let now = self.now();
        if let Some(name) = word(sql, "SHOW TIMESERIES ", ' ') {
            let row = [name, "INT64"].map(|text| Value::Text(text.to_owned()));
            return table(
                &[("Timeseries", "TEXT"), ("DataType", "TEXT")],
                [(0, row.to_vec())],
            );
        } else if sql == "SHOW CURRENT_TIMESTAMP" {
            return one_number("now", Some(now));
        }
        self.note(format_args!("{sql}"));
        let (times, from) = (time_filter(sql), named_series(sql));
        // The worst that a DataNode could do is to leave points out without a word.
        let sees_source = self.login_sees_source && !self.lacks_a_node;
        if !sees_source {
            self.saw("source hidden");
        }
        if sql.contains("v > -") {
            return self.answer_query(sql, &times, decision, sees_source);
        }
        if sql.starts_with("SELECT count(v), sum(v) ") {
            return self.answer_sums(sql, from, sees_source);
        }
        let mut points = self.rows.visible(from, &times, now);
        let name = format!("root.{}.d.v", SERIES[from]);
        if sql.starts_with("SELECT v ") && !sql.contains("LIMIT") {
            self.reads.stored.push((from, times, now));
            return numbers(&name, points);
        }
        points.retain(|_| sees_source);
        match word(sql, "SELECT ", ' ').unwrap() {
            "min_time(v)" => one_number(
                &format!("min_time({name})"),
                points.first().map(|(time, _)| *time),
            ),
            "max_time(v)" => one_number(
                &format!("max_time({name})"),
                points.last().map(|(time, _)| *time),
            ),
            "count(v)" => one_number(&format!("count({name})"), Some(points.len() as i64)),
            "v" => {
                if !points.is_empty() {
                    let beginning = self.beginning(from);
                    let seen = self.reads.beginnings.entry(from).or_insert(beginning);
                    *seen = beginning.max(*seen);
                }
                points.truncate(word(sql, "LIMIT ", ' ').unwrap().parse().unwrap());
                numbers(&name, points)
            }
            _ => panic!("a DataNode can't read {sql}"),
        }
    }

    fn answer_sums(&self, sql: &str, from: usize, sees_source: bool) -> Table {
        let (start, rest) = sql.split_once('[').unwrap().1.split_once(", ").unwrap();
        let [start, end] =
            [start, rest.split_once(')').unwrap().0].map(|time| time.parse::<i64>().unwrap());
        let slices = (start..end).step_by(28 * DAY_MS as usize).map(|time| {
            let mut points =
                self.rows
                    .visible(from, &(time..end.min(time + 28 * DAY_MS)), self.now());
            points.retain(|_| sees_source);
            let sum = points
                .iter()
                .map(|(_, value)| *value as f64)
                .reduce(|a, b| a + b);
            (
                time,
                vec![
                    Value::Int(points.len() as i64),
                    sum.map_or(Value::Null, Value::Float),
                ],
            )
        });
        let [count, sum] =
            ["count", "sum"].map(|function| format!("{function}(root.{}.d.v)", SERIES[from]));
        table(&[(&count, "INT64"), (&sum, "DOUBLE")], slices)
    }

    fn answer_query(
        &mut self,
        sql: &str,
        times: &Times,
        decision: &Decision,
        sees_source: bool,
    ) -> Table {
        let range = format!("[{}, {}), ", times.start, times.end);
        let query = Query::read(&sql.replace(&range, ""));
        let rows = self.compute(&query, times, decision, sees_source);
        // One tick is selected only to learn the columns.
        if times.end - times.start > 1 || !query.sums {
            // A revision that finds nothing to change has dealt with its window.
            self.cqs[query.number].confirmed.push(times.clone());
            for (time, row) in &rows {
                let key = (self.cqs[query.number].series, *time);
                let all = self.reads.computed.entry(key).or_default();
                all.retain(|one| (one.value, one.until) != (row.value, row.until));
                all.push(*row);
            }
        }
        let values = rows
            .iter()
            .filter_map(|(time, row)| Some((*time, row.value?)));
        numbers("v", values.collect())
    }

    fn change_rows(&mut self, sql: &str, writer: &Writer) -> Result<Table, ReadError> {
        let (target, now) = (writer.target, self.now());
        self.note(format_args!("write {} is {sql}", writer.decision.number));
        let values = match sql.split_once("VALUES") {
            Some((_, tuples)) => {
                let numbers = tuples
                    .split(['(', ')', ',', ' '])
                    .filter(|one| !one.is_empty());
                let numbers = Vec::from_iter(numbers.map(|one| one.parse::<i64>().unwrap()));
                Vec::from_iter(numbers.chunks(2).map(|pair| (pair[0], Some(pair[1]))))
            }
            None => {
                let rows = self.rows.visible(target, &time_filter(sql), now);
                Vec::from_iter(rows.into_iter().map(|(time, _)| (time, None)))
            }
        };
        if (values.iter()).any(|(time, _)| self.rows.has_expired(target, *time, now)) {
            self.saw("607");
            return Err(ReadError::Refused {
                code: 607,
                message: "out of TTL".to_owned(),
            });
        }
        for (time, value) in values {
            let row = self.origin(writer, time, value);
            self.write(writer, time, row);
        }
        Ok(Table::default())
    }

    /// A value comes from a SELECT of the query, or from the log.
    fn origin(&mut self, writer: &Writer, time: i64, value: Option<i64>) -> Row {
        let (target, sent_at) = (writer.target, writer.decision.at);
        let unknown = Row {
            value,
            seen_at: sent_at,
            ..Row::default()
        };
        let logged = self
            .log
            .made(target, time)
            .find(|one| one.new == value)
            .copied();
        if logged.is_some_and(|change| change.is_undo) {
            let was_there = self.log.made(target, time).any(|one| one.old == value);
            self.require(
                was_there,
                format_args!(
                    "an undo wrote a value that {} {time} never had",
                    SERIES[target]
                ),
            );
            return Row {
                seen_at: logged.map_or(sent_at, |change| self.compared_at(target, time, change.at)),
                until: self.rows.cell(target, time).row.until,
                excuse: Some((Excuse::Undone, self.now())),
                ..unknown
            };
        }
        let computed = self.reads.computed.get(&(home(target), time));
        let alike = computed
            .into_iter()
            .flatten()
            .filter(|row| row.value == value);
        let found = alike.max_by_key(|row| (row.reach(), row.seen_at)).copied();
        // An imported row, or one of an earlier schedule, may lie where no bucket starts.
        self.require(
            found.is_some()
                || (value.is_none()
                    && (self.has_moved(target) || self.rows.cell(target, time).row.is_imported)),
            format_args!("no query gave {value:?} for {} {time}", SERIES[target]),
        );
        found.unwrap_or(unknown)
    }

    /// When the login last read this row, up to the true time `by`.
    pub fn compared_at(&self, target: usize, time: i64, by: i64) -> i64 {
        let mut reads = self.reads.stored.iter().rev();
        let read =
            reads.find(|(one, times, at)| *one == target && times.contains(&time) && *at <= by);
        read.map_or(by, |(_, _, at)| *at)
    }
}
