//! The rows of VERIFY CQ. It has none where every period is right.

use super::listings::{VALUES_BYTES_MAX, text};
use crate::calendar::Zone;
use crate::cq::Tally;
use crate::engine::{Finding, Verified, show_value};
use crate::wire::ColumnType::Text;
use crate::wire::{Cell, ColumnType, ResultSet};

const COLUMNS: [(&str, ColumnType); 8] = [
    ("PeriodStart", Text),
    ("PeriodEnd", Text),
    ("Finding", Text),
    ("Series", Text),
    ("Stored", Text),
    ("Right", Text),
    ("Note", Text),
    ("CQId", Text),
];

pub(super) struct Findings {
    rows: ResultSet,
    is_cut: bool,
    /// These two are of the CQ that is being verified.
    nan: Option<String>,
    tally: Tally,
}

impl Default for Findings {
    fn default() -> Self {
        Self {
            rows: ResultSet::new(COLUMNS),
            is_cut: false,
            nan: None,
            tally: Tally::default(),
        }
    }
}

/// A row that is about no period.
fn remark(kind: &str, note: String, cq: Option<&str>) -> [Option<Cell>; COLUMNS.len()] {
    [
        None,
        None,
        text(kind),
        None,
        None,
        None,
        text(note),
        cq.and_then(text),
    ]
}

impl Findings {
    pub fn is_full(&self) -> bool {
        self.is_cut
    }

    pub fn add(&mut self, cq: &str, step: &Verified, repairs: bool) {
        self.tally += step.tally;
        self.nan = self.nan.take().or(step.nan.clone());
        let zone = Zone::for_display(&step.zone);
        let local = |time| text(zone.format(time, step.precision));
        let not_compared = |start, end, series: Option<&String>, note: &str| {
            [
                local(start),
                local(end),
                text("not_compared"),
                series.and_then(text),
                None,
                None,
                text(note),
                text(cq),
            ]
        };
        let left_out = (step.left_out.iter())
            .map(|one| not_compared(one.start, one.end, None, one.reason.cause()));
        let newer = step.checked.iter().flat_map(|periods| {
            let note = "an earlier query that doesn't write there is in force";
            (step.newer_targets.iter())
                .map(|series| not_compared(periods.start, periods.end, Some(series), note))
        });
        let row = |one: &Finding, kind: &str, note: Option<&str>| {
            let value = |value: &Option<_>| value.as_ref().map(show_value).and_then(text);
            [
                local(one.start),
                local(one.end),
                text(kind),
                text(&one.series),
                value(&one.stored),
                value(&one.right),
                note.and_then(text),
                text(cq),
            ]
        };
        let findings = step.findings.iter().map(|one| {
            let note = (step.shared.contains(&one.series))
                .then_some("another CQ may write this series too")
                .or(one.is_held.then_some("a repair holds this change"))
                .or(repairs.then_some("it is being repaired"));
            row(one, one.kind.name(), note)
        });
        let adjustments = (step.adjustments.iter())
            .map(|one| row(one, "adjustment", Some("its period is closed")));
        for row in left_out.chain(newer).chain(findings).chain(adjustments) {
            self.is_cut = self.rows.bytes() > VALUES_BYTES_MAX;
            if self.is_cut {
                return;
            }
            self.rows.push(row);
        }
    }

    /// A repair that has found something ends with what it does.
    pub fn end_cq(&mut self, cq: &str, revision: Option<u64>) {
        let tally = std::mem::take(&mut self.tally);
        let nan = self.nan.take().map(|nan| remark("nan", nan, Some(cq)));
        let revision = revision
            .map(|number| remark("revision", format!("revision {number} {tally}"), Some(cq)));
        nan.into_iter()
            .chain(revision)
            .for_each(|row| self.rows.push(row));
    }

    pub fn finish(mut self) -> ResultSet {
        if self.is_cut {
            let note = "there are more findings than one result holds; give a later FROM";
            self.rows.push(remark("more", note.to_owned(), None));
        }
        self.rows
    }
}
