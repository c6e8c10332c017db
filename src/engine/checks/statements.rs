//! The tree model's statements that write and delete single values.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::amend::Deletion;
use super::comparison::Comparison;
use super::stored::{quoted_name, within};
use crate::calendar::Timestamp;
use crate::cq::{Call, Pattern, Value};

const SERIES_PER_STATEMENT: usize = 200;
pub(super) const ROWS_PER_INSERT: usize = 2_000;

pub(super) fn deletes(deletions: &[Deletion]) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for Deletion { series, times } in deletions {
        let times = (times[0], Timestamp(times[times.len() - 1].0 + 1));
        alike
            .entry(times)
            .or_default()
            .push(Pattern::quoted(series.as_str()));
    }
    let deletes = alike.iter().flat_map(|(&(start, end), series)| {
        let delete = move |series: &[String]| {
            format!("DELETE FROM {}{}", series.join(", "), within(&(start..end)))
        };
        series.chunks(SERIES_PER_STATEMENT).map(delete)
    });
    deletes.collect()
}

pub(super) fn inserts(found: &Comparison) -> Vec<String> {
    let mut all = Vec::new();
    for series in &found.series {
        let (device, name) = series.name.split_last();
        let head = format!(
            "INSERT INTO {}(time, {}) VALUES ",
            Pattern::quoted(device),
            quoted_name(name)
        );
        let finite = series.written().filter(|(_, value)| !is_infinite(value));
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
            all.push(insert);
        }
    }
    all
}

/// The queries that write, as the owner, what the login's INSERT can't: each infinity, and a
/// first value of each missing series, which the login may not create. An INSERT then writes
/// that value exactly.
pub(super) fn constants(found: &Comparison, query_body: &str) -> Vec<Call> {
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
        for (place, (time, value)) in series.written().enumerate() {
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
            offset: None,
        }
    });
    calls.collect()
}

/// INSERT has no way to write one.
pub(super) fn is_infinite(value: &Value) -> bool {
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
pub(super) fn literal(value: &Value, data_type: &str) -> String {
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
