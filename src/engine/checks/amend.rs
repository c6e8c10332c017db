//! Logs a revision's changes, and then makes them.

use std::collections::BTreeMap;
use std::fmt::Write;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::comparison::{Comparison, Difference, SeriesDifferences};
use super::stored::{quoted_name, within};
use super::{CheckError, Checker};
use crate::calendar::Timestamp;
use crate::cq::{Call, LogEntry, Pattern, Value, Verdict};
use crate::test_hooks::crash_point;
use crate::wire::{Endpoint, TExecuteCQ};

const SERIES_PER_STATEMENT: usize = 200;
const ROWS_PER_INSERT: usize = 2_000;
const STATEMENTS_AT_ONCE: usize = 3;

#[derive(Debug)]
pub struct Amendment {
    pub entry: Option<LogEntry>,
    /// An earlier try may have logged some of its changes.
    pub is_retry: bool,
    pub node: Endpoint,
    /// They run as the CQ's owner, before the INSERT statements.
    pub calls: Vec<TExecuteCQ>,
    pub writes: Writes,
    /// The paths to flush.
    pub targets: Vec<String>,
}

/// The statements that make changes.
#[derive(Debug, Default)]
pub struct Writes {
    deletes: Vec<String>,
    inserts: Vec<String>,
}

impl Writes {
    /// Every row in the times of a DELETE is one to delete.
    pub fn deleting(found: &Comparison) -> Self {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for series in &found.series {
            let is_deleted = |one: &Difference| one.is_extra() && one.verdict == Verdict::Change;
            let runs = (series.differences)
                .chunk_by(|a, b| is_deleted(a) && is_deleted(b) && b.follows_extra);
            for run in runs.filter(|run| is_deleted(&run[0])) {
                let times = (run[0].time, Timestamp(run[run.len() - 1].time.0 + 1));
                alike
                    .entry(times)
                    .or_default()
                    .push(Pattern::quoted(series.name.as_str()));
            }
        }
        let deletes = alike.iter().flat_map(|(&(start, end), series)| {
            let delete = move |series: &[String]| {
                format!("DELETE FROM {}{}", series.join(", "), within(&(start..end)))
            };
            series.chunks(SERIES_PER_STATEMENT).map(delete)
        });
        Self {
            deletes: deletes.collect(),
            inserts: Vec::new(),
        }
    }

    /// Whether a value is infinite, and so takes a query of its own.
    pub fn has_infinity(found: &Comparison) -> bool {
        (found.series.iter().flat_map(written)).any(|(_, value)| is_infinite(value))
    }

    pub fn and_inserting(mut self, found: &Comparison) -> Self {
        for series in &found.series {
            let (device, name) = series.name.split_last();
            let head = format!(
                "INSERT INTO {}(time, {}) VALUES ",
                Pattern::quoted(device),
                quoted_name(name)
            );
            let finite = written(series).filter(|(_, value)| !is_infinite(value));
            for rows in Vec::from_iter(finite).chunks(ROWS_PER_INSERT) {
                let mut insert = head.clone();
                for (time, value) in rows {
                    write!(
                        insert,
                        "({}, {}),",
                        time.0,
                        literal(value, &series.data_type)
                    )
                    .ok();
                }
                insert.pop();
                self.inserts.push(insert);
            }
        }
        self
    }

    /// The queries that write, as the owner, what the login's INSERT can't: each infinity, and a
    /// first value of each missing series, which the login may not create. An INSERT then writes
    /// that value exactly.
    pub fn constants(found: &Comparison, query_body: &str) -> Vec<Call> {
        let is_aligned =
            (query_body.split_whitespace()).any(|word| word.eq_ignore_ascii_case("ALIGNED"));
        // An undo reads no source, and its targets exist.
        let source = (found.source.as_ref()).or(found.series.first().map(|one| &one.name));
        let Some((device, source)) = source.map(Pattern::split_last) else {
            return Vec::new();
        };
        let (device, source) = (Pattern::quoted(device), quoted_name(source));
        let mut by_time = BTreeMap::<_, Vec<_>>::new();
        for series in &found.series {
            let (target, name) = series.name.split_last();
            let aligned = if is_aligned { "ALIGNED " } else { "" };
            let into = format!(
                "{aligned}{}({})",
                Pattern::quoted(target),
                quoted_name(name)
            );
            for (place, (time, value)) in written(series).enumerate() {
                if (place == 0 && !series.exists) || is_infinite(value) {
                    let column = constant(value, &series.data_type, &source);
                    by_time
                        .entry(time)
                        .or_default()
                        .push((column, into.clone()));
                }
            }
        }
        let batches = (by_time.iter()).flat_map(|(time, all)| {
            all.chunks(SERIES_PER_STATEMENT)
                .map(move |some| (*time, some))
        });
        let calls = batches.map(|(start, batch)| {
            let (columns, targets): (Vec<_>, Vec<_>) = batch.iter().cloned().unzip();
            let (columns, targets, end) = (
                columns.join(", "),
                targets.join(", "),
                Timestamp(start.0 + 1),
            );
            Call {
                query_body: format!("SELECT {columns} INTO {targets} FROM {device} GROUP BY(1ms)"),
                start,
                end,
                rows: start..end,
                is_partial: false,
                is_merged: false,
                time_left: None,
            }
        });
        calls.collect()
    }
}

fn written(series: &SeriesDifferences) -> impl Iterator<Item = (Timestamp, &Value)> {
    let made = series
        .differences
        .iter()
        .filter(|one| one.verdict == Verdict::Change);
    made.filter(|one| !one.is_extra())
        .map(|one| (one.time, &one.right))
}

/// INSERT has no way to write one.
fn is_infinite(value: &Value) -> bool {
    value.number().is_some_and(f64::is_infinite)
}

/// A column of this type, and with a value near this one. It must name a series that exists.
fn constant(value: &Value, data_type: &str, source: &str) -> String {
    let zero = format!("count({source}) * 0");
    let number = value.number().filter(|one| !one.is_nan()).unwrap_or(0.0);
    let sum = match data_type {
        "DATE" | "TIMESTAMP" => format!("CAST({zero} + ({number}) AS INT64)"),
        "BLOB" => format!("CAST({zero} AS TEXT)"),
        _ if number.is_infinite() => format!("({zero} + ({})) / 0", number.signum()),
        _ => format!("{zero} + ({number:?})"),
    };
    format!("CAST({sum} AS {data_type})")
}

/// A DataNode reads it by the series' type, and gets exactly this value.
fn literal(value: &Value, data_type: &str) -> String {
    match value {
        Value::Null => "NULL".to_owned(),
        Value::Int(date) if data_type == "DATE" => {
            format!(
                "'{:04}-{:02}-{:02}'",
                date / 10_000,
                date / 100 % 100,
                date % 100
            )
        }
        Value::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Value::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
        Value::Float(number) if number.is_nan() => "NaN".to_owned(),
        Value::Float(number) => format!("{number:?}"),
        Value::Int(number) => number.to_string(),
        Value::Bool(value) => value.to_string(),
    }
}

impl Checker {
    pub(super) async fn amend(&self, amendment: Amendment) -> Result<(), CheckError> {
        let Amendment {
            mut entry,
            is_retry,
            node,
            calls,
            mut writes,
            targets,
        } = amendment;
        crash_point("marked");
        if let Some(new) = entry.as_mut().filter(|_| is_retry) {
            self.leave_out_logged(new).await;
            entry.take_if(|new| new.series.is_empty());
        }
        if let Some(entry) = entry {
            let logged = self.log.append(entry).await;
            logged
                .map_err(|error| CheckError::Unwritten(format!("can't log the change: {error}")))?;
        }
        crash_point("logged");
        let flush = async || {
            self.iotdb
                .flush(&targets)
                .await
                .map_err(CheckError::Unwritten)
        };
        if !writes.deletes.is_empty() {
            // A crash can undo the deletion of a row that is only in memory, but not of one in a file.
            flush().await?;
            self.ask_all(std::mem::take(&mut writes.deletes)).await?;
        }
        for call in calls {
            let failure = self.call(&node, call).await.into_error();
            failure.map_or(Ok(()), |cause| Err(CheckError::Unwritten(cause)))?;
        }
        self.insert(writes).await?;
        crash_point("amended");
        if !targets.is_empty() {
            flush().await?;
        }
        Ok(())
    }

    pub(super) async fn insert(&self, writes: Writes) -> Result<(), CheckError> {
        self.ask_all(writes.inserts).await
    }

    async fn ask_all(&self, statements: Vec<String>) -> Result<(), CheckError> {
        let answers = stream::iter(statements).map(async |sql| self.ask(&sql).await.map(drop));
        Ok(answers.buffered(STATEMENTS_AT_ONCE).try_collect().await?)
    }
}
