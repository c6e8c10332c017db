//! The statements that write single values to a table.

use std::collections::BTreeMap;

use crate::calendar::Timestamp;
use crate::cq::{Pattern, TableSeries, Value};
use crate::engine::checks::comparison::Comparison;
use crate::engine::checks::statements::{ROWS_PER_INSERT, is_infinite, literal};
use crate::sql::table::{quoted, quoted_table, text_literal};

/// Some values of one series, and its type.
pub(super) type Values<'a> = (&'a Pattern, &'a str, Vec<(Timestamp, &'a Value)>);

pub(super) fn of_changes(time: &str, found: &Comparison) -> Vec<String> {
    inserts(
        time,
        found
            .series
            .iter()
            .map(|one| (&one.name, &*one.data_type, one.written().collect())),
    )
}

/// A statement names one field, so it leaves the others of its rows alone.
pub(super) fn inserts<'a>(time: &str, all: impl Iterator<Item = Values<'a>>) -> Vec<String> {
    let (mut by_head, mut statements) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (series, data_type, values) in all {
        let Some(TableSeries {
            table,
            tags,
            column,
        }) = TableSeries::of(series)
        else {
            continue;
        };
        let names = String::from_iter(tags.values.keys().map(|name| format!("{}, ", quoted(name))));
        let tags = String::from_iter(
            tags.values
                .values()
                .flatten()
                .map(|one| format!("{}, ", text_literal(one))),
        );
        let head = format!(
            "INSERT INTO {} ({}, {names}{})",
            quoted_table(&table),
            quoted(time),
            quoted(&column)
        );
        let rows = by_head.entry(head.clone()).or_default();
        for (Timestamp(time), value) in values {
            match value {
                // VALUES has no way to write one.
                Value::Float(number) if is_infinite(value) => statements.push(format!(
                    "{head} SELECT CAST({time} AS TIMESTAMP), {tags}CAST({:?} / 0.0 AS {data_type})",
                    number.signum()
                )),
                Value::Float(number) if number.is_nan() => rows.push(format!("({time}, {tags}'NaN')")),
                _ => rows.push(format!("({time}, {tags}{})", literal(value, data_type))),
            }
        }
    }
    for (head, rows) in by_head {
        statements.extend(
            rows.chunks(ROWS_PER_INSERT)
                .map(|rows| format!("{head} VALUES {}", rows.join(","))),
        );
    }
    statements
}
