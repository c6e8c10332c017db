//! What stock IoTDB makes of a statement.

use super::{Creation, Statement};
use crate::calendar::{Precision, Span, SpanLiteral};
use crate::cq::Definition;

/// Whether `sql` creates a CQ with months, which a stock ConfigNode runs as 30 days each.
pub fn flattened_months(sql: &str) -> bool {
    Statement::read_stock(sql)
        .is_ok_and(|statement| statement.is_calendar() && !statement.has_days())
}

/// Why a DataNode refuses a right statement on its own port, so that it needs the SQL port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It says `month` or `year`.
    LongUnit,
    /// It says `hour`, `day` or `week`.
    Days,
    /// EVERY and RANGE are out of order once months are 30 days and years 365.
    FlattenedOrder,
    /// GROUP BY's step has months, which fails once the source series exists.
    MonthlyStep,
    /// BOUNDARY is a date such as `2024-1-1`, with no time.
    ShortDate,
}

impl Statement {
    /// The EVERY that a stock DataNode sends, in ticks. `None` if there is none, or it overflows.
    pub fn stock_every(&self, precision: Precision) -> Option<i64> {
        // GROUP BY turns a year into twelve months before it is flattened.
        let year_days = if self.resample.every.is_some() {
            365
        } else {
            360
        };
        self.every()?.flattened(year_days, precision)
    }

    /// The start and end offsets that a stock DataNode sends, in ticks.
    pub fn stock_offsets(&self, precision: Precision) -> Option<[i64; 2]> {
        let flatten = |literal: &SpanLiteral| literal.flattened(365, precision);
        let (start, end) = (&self.resample.start_offset, &self.resample.end_offset);
        Some([
            (start.as_ref()).map_or_else(|| self.stock_every(precision), flatten)?,
            end.as_ref().map_or(Some(0), flatten)?,
        ])
    }

    /// The CQ as a ConfigNode runs it, if it was created in these circumstances.
    pub fn define_as_stock(&self, creation: &Creation<'_>) -> Option<Definition> {
        let [start_offset, end_offset] = self.stock_offsets(creation.precision)?.map(Span::fixed);
        Some(Definition {
            every: Span::fixed(self.stock_every(creation.precision)?),
            start_offset,
            end_offset,
            ..self.draft(creation).ok()?
        })
    }

    /// Whether the text alone tells when a ConfigNode runs it, which keeps the zone to itself.
    pub fn tells_its_times(&self) -> bool {
        let boundary = self.resample.boundary.as_ref();
        !(self.boundary_is_local()
            || self.boundary_has_months()
            || boundary.is_some_and(|boundary| boundary.is_now()))
    }

    /// What keeps a valid statement from passing a DataNode's own port.
    pub fn obstacles(&self, precision: Precision) -> Vec<Obstacle> {
        if self.has_days() {
            // No other spelling has its meaning, so the rest doesn't matter.
            return vec![Obstacle::Days];
        }
        let mut durations = self.durations();
        let flattened = (self.stock_every(precision)).zip(self.stock_offsets(precision));
        let in_order = flattened.is_some_and(|(every, [start, end])| start > end && start >= every);
        let step = self.body.group_by_time.as_ref().map(|clause| &clause.step);
        let short_date = self.resample.boundary.iter().any(|b| b.is_short_date());
        [
            (Obstacle::ShortDate, short_date),
            (Obstacle::LongUnit, durations.any(|d| d.has_long_unit())),
            (Obstacle::FlattenedOrder, !in_order),
            (Obstacle::MonthlyStep, step.is_some_and(|s| s.has_months())),
        ]
        .into_iter()
        .filter_map(|(obstacle, applies)| applies.then_some(obstacle))
        .collect()
    }

    /// Whether it says `hour`, `day` or `week`, so that no DataNode can read it.
    pub fn has_days(&self) -> bool {
        self.durations().any(SpanLiteral::has_days)
    }

    pub(super) fn durations(&self) -> impl Iterator<Item = &SpanLiteral> {
        let in_boundary = self.resample.boundary.iter().flat_map(|b| b.durations());
        (self.resample.durations())
            .chain(self.body.durations())
            .chain(in_boundary)
    }

    /// Whether BOUNDARY is a date-time without an offset, to which a DataNode gives today's.
    pub fn boundary_is_local(&self) -> bool {
        self.resample.boundary.iter().any(|b| b.is_local())
    }

    /// Whether BOUNDARY adds or subtracts months, which a DataNode gets wrong.
    pub fn boundary_has_months(&self) -> bool {
        let mut durations = self.resample.boundary.iter().flat_map(|b| b.durations());
        durations.any(SpanLiteral::has_months)
    }
}
