//! What a comparison is asked, and what it finds.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::calendar::Timestamp;
use crate::cq::{ALL_TIME, Check, Cq, Pattern, Ranges, TimeRange, Ttl, Value, Verdict};
use crate::iotdb::Table;
use crate::sql::{self, Aggregation, Mapping};
use crate::store::Adjustments;

#[derive(Debug)]
pub struct Compare {
    /// With the query that is in force for these periods.
    pub cq: Cq,
    pub check: Check,
    /// If there are any, only these devices are compared.
    pub only: Vec<Pattern>,
    pub is_closed: bool,
    pub timeout: Duration,
    pub owner: String,
    /// A user who is going to see the values.
    pub viewer: Option<String>,
    /// Only for a revision, which needn't compare where there are no rows.
    pub vacancy: Option<Vacancy>,
    /// The right values are the old ones of this revision.
    pub undoes: Option<u64>,
    /// Nothing would be kept, so it needn't look for a purge.
    pub ignores_purges: bool,
    /// How far the purges have gone that earlier comparisons have found.
    pub purged_until: Option<Timestamp>,
    /// The rows that this revision has deleted from the source were not purged.
    pub deleted_by: Option<u64>,
    /// A CQ that writes its source gives a period without points a row of 0.
    pub reads_zeros: bool,
    /// The revisions that may have begun to write these periods.
    pub unfinished: Vec<u64>,
}

impl Compare {
    /// The CQ's query, for the devices that are compared.
    pub(super) fn query_body(&self) -> String {
        let whole = &self.cq.definition().query_body;
        sql::restricted(whole, &self.only).unwrap_or_else(|_| whole.clone())
    }
}

#[derive(Debug)]
pub struct Vacancy {
    /// The times that must be without rows.
    pub times: TimeRange,
    /// Whether a source without series is an error even so.
    pub needs_source: bool,
}

#[derive(Debug, Default)]
pub struct Comparison {
    /// In the order of their names.
    pub series: Vec<SeriesDifferences>,
    /// How many values the largest result had.
    pub cells: usize,
    /// Which target's query gives NaN, and what helps. A revision doesn't ask.
    pub nan: Option<String>,
    /// How long the rows took to read. The other queries don't grow with the periods.
    pub read_time: Duration,
    /// The rest is filled in only if there are differences, and after the rows were read.
    pub ttls: Vec<Ttl>,
    /// The DataNode's clock, by which it applies them.
    pub clock: Option<Timestamp>,
    pub stock_targets: Vec<Pattern>,
    /// Why the login or the owner may not write these series.
    pub no_writing: Option<String>,
    pub no_deleting: Option<String>,
    /// Any series that the query reads.
    pub source: Option<Pattern>,
    /// How many series or devices it reads.
    pub sources: Option<u64>,
    /// For an undo, the queries that periods had before.
    pub earlier_queries: Ranges<u32>,
    /// For closed periods, the adjustments that the log has, and those whose rows are right by now.
    pub adjustments: Adjustments,
    pub withdrawn: Adjustments,
    /// The stored values for which an adjustment stands in until the verdicts are given.
    pub billed: BTreeMap<(Timestamp, String), Value>,
    /// The devices of each query, if there are too many for one.
    pub device_groups: Vec<Vec<Pattern>>,
}

#[derive(Debug)]
pub struct SeriesDifferences {
    pub name: Pattern,
    /// That of the series, or of the result if it doesn't exist.
    pub data_type: String,
    pub exists: bool,
    /// No series has its tag any more. They may have another now, or have been deleted.
    pub is_former_group: bool,
    /// Its rows before this time have outlived some of their points.
    pub purged_until: Option<Timestamp>,
    /// Before this time nothing tells a figure that shrinks from one that lacks a series.
    pub doubted_until: Option<Timestamp>,
    pub aggregation: Aggregation,
    /// By time.
    pub differences: Vec<Difference>,
}

/// [`Value::Null`] stands for no row.
#[derive(Clone, Debug)]
pub struct Difference {
    pub time: Timestamp,
    pub stored: Value,
    pub right: Value,
    /// The row before it in its series is extra too, so one DELETE can take both.
    pub follows_extra: bool,
    /// `Change`, unless the rows themselves say otherwise. The core has the last word.
    pub verdict: Verdict,
}

impl SeriesDifferences {
    pub(super) fn may_have_lost(&self) -> bool {
        (self.differences.iter()).any(|one| one.may_be_loss(self.aggregation))
    }

    pub(super) fn written(&self) -> impl Iterator<Item = (Timestamp, &Value)> {
        let made = self
            .differences
            .iter()
            .filter(|one| one.verdict == Verdict::Change);
        made.filter(|one| !one.is_extra())
            .map(|one| (one.time, &one.right))
    }
}

impl Difference {
    pub fn is_extra(&self) -> bool {
        self.right == Value::Null
    }

    /// The share of the stored figure that the right one lacks.
    pub fn shrinkage(&self) -> Option<f64> {
        let right = if self.is_extra() {
            0.0
        } else {
            self.right.number()?
        };
        Some(1.0 - right / self.stored.number()?)
    }

    /// Whether only late points can have made the difference.
    pub fn has_grown(&self, aggregation: Aggregation) -> bool {
        match (aggregation, self.stored.number().zip(self.right.number())) {
            (Aggregation::Sum, _) => self.shrinkage().is_some_and(|share| share < 0.0),
            (Aggregation::Maximum, Some((stored, right))) => right > stored,
            _ => false,
        }
    }

    /// Whether a loss of points can have made it.
    pub fn may_be_loss(&self, aggregation: Aggregation) -> bool {
        match aggregation {
            Aggregation::Sum | Aggregation::None => self.shrinkage() > Some(0.0) || self.is_extra(),
            _ => !self.is_missing() && !self.has_grown(aggregation),
        }
    }

    pub fn is_missing(&self) -> bool {
        self.stored == Value::Null
    }
}

impl Comparison {
    pub fn differences(&self) -> impl Iterator<Item = &Difference> + Clone {
        self.series.iter().flat_map(|one| &one.differences)
    }

    /// The end of the latest purge that has left a series some of its points.
    pub fn purged_until(&self) -> Option<Timestamp> {
        let ends = self.series.iter().filter_map(|one| one.purged_until);
        ends.filter(|end| *end < ALL_TIME.end).max()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Pattern, &Difference) -> bool) {
        self.series.retain_mut(|series| {
            series.differences.retain(|one| is_kept(&series.name, one));
            !series.differences.is_empty()
        });
    }
}

/// The place, the name and the type of each column that INTO writes.
pub(super) fn written_columns<'a>(
    table: &'a Table,
    mapping: &Mapping<'_>,
) -> Vec<(usize, &'a str, &'a str)> {
    let columns = table.columns.iter().enumerate().skip(mapping.key_columns());
    let columns = columns.map(|(place, column)| (place, &*column.name, &*column.data_type));
    columns
        .filter(|(_, name, _)| *name != "__endTime")
        .collect()
}
