//! Telling the precision of a ConfigNode's file, which doesn't record it.

use std::ops::Range;

use super::Record;
use crate::calendar::Precision;
use crate::cq::Definition;
use crate::sql::Statement;

/// In the order of their codes in the shim's own formats.
pub const PRECISIONS: [Precision; 3] = [Precision::Ms, Precision::Us, Precision::Ns];

/// The years 2001 to 2128. No two precisions put one number in this range.
const LIKELY_RUNS_S: Range<i64> = 1_000_000_000..5_000_000_000;

/// Statements come first: a clock that was never set, or a far BOUNDARY, can't mislead them.
pub fn infer(records: &[Record]) -> Option<Precision> {
    sole_fit(records, every_matches_statement).or_else(|| sole_fit(records, next_run_is_likely))
}

/// The precision that some record fits, if no other record fits another.
fn sole_fit(records: &[Record], fits: fn(&Record, Precision) -> bool) -> Option<Precision> {
    let mut fitting = PRECISIONS
        .into_iter()
        .filter(|&precision| records.iter().any(|record| fits(record, precision)));
    fitting.next().filter(|_| fitting.next().is_none())
}

fn every_matches_statement(record: &Record, precision: Precision) -> bool {
    let Definition { sql, every, .. } = &record.definition;
    Statement::read_stock(sql).is_ok_and(|read| read.stock_every(precision) == Some(every.ticks))
}

/// The last execution time alone won't do: before the first run it can be decades back.
fn next_run_is_likely(record: &Record, precision: Precision) -> bool {
    record.last_execution.is_some_and(|last| {
        let next = last.0.saturating_add(record.definition.every.ticks);
        LIKELY_RUNS_S.contains(&(next / precision.ticks_per_second()))
    })
}
