//! The rows of SHOW CQ CHANGES.

use super::listings::{VALUES_BYTES_MAX, number, text};
use crate::calendar::Zone;
use crate::engine::{ChangeOutcome, Changes, LoggedChange, show_value};
use crate::wire::ColumnType::{Int64, Text};
use crate::wire::{Cell, ColumnType, ResultSet};

const COLUMNS: [(&str, ColumnType); 14] = [
    ("Revision", Int64),
    ("PeriodStart", Text),
    ("PeriodEnd", Text),
    ("RowTime", Text),
    ("Series", Text),
    ("Old", Text),
    ("New", Text),
    ("Outcome", Text),
    ("Cause", Text),
    ("User", Text),
    ("Reason", Text),
    ("ChangedAt", Text),
    ("Undoes", Int64),
    ("Note", Text),
];

pub(super) fn no_rows() -> ResultSet {
    ResultSet::new(COLUMNS)
}

/// Returns whether all of `part` had room. If not, the last row says that there is more.
pub(super) fn add(rows: &mut ResultSet, part: &Changes) -> bool {
    let zone = Zone::for_display(&part.zone);
    let local = |time| text(zone.format(time, part.precision));
    let value = |value: &serde_json::Value| text(show_value(value)).filter(|_| !value.is_null());
    let changes = part.changes.iter().map(|change| {
        let notes = (change.of_earlier_cq.then_some(LoggedChange::EARLIER_CQ)).into_iter();
        let notes = Vec::from_iter(notes.chain(change.note()));
        [
            number(change.revision),
            local(change.period_start),
            local(change.period_end),
            change.time.and_then(local),
            change.series.as_ref().and_then(text),
            value(&change.old),
            value(&change.new),
            text(match change.outcome {
                ChangeOutcome::Made => "made",
                ChangeOutcome::Held => "held",
            }),
            text(change.cause.name()),
            change.user.as_ref().and_then(text),
            change.reason.as_ref().and_then(text),
            local(change.at),
            change.undoes.and_then(number),
            text(notes.join("; ")).filter(|_| !notes.is_empty()),
        ]
    });
    let damaged = part.damaged.iter().map(|cause| remark("damaged", cause));
    for row in damaged.chain(changes) {
        if rows.bytes() > VALUES_BYTES_MAX {
            let note = "there are more changes than one result holds; give a shorter range";
            rows.push(remark("more", note));
            return false;
        }
        rows.push(row);
    }
    true
}

/// A row that is no change.
fn remark(outcome: &str, note: &str) -> [Option<Cell>; COLUMNS.len()] {
    COLUMNS.map(|(column, _)| match column {
        "Outcome" => text(outcome),
        "Note" => text(note),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calendar::Precision;

    #[test]
    fn a_result_stops_growing_at_its_limit() {
        let part = Changes {
            zone: "UTC".to_owned(),
            precision: Precision::Ms,
            changes: Vec::new(),
            damaged: vec!["x".repeat(1 << 20); 5],
            next: Some(1),
        };
        let mut rows = no_rows();
        assert!(add(&mut rows, &part));
        assert!(!add(&mut rows, &part));
        assert!(rows.bytes() < VALUES_BYTES_MAX + (2 << 20));
    }
}
