//! A valid statement with its next runs, for `explain`.

use super::Statement;
use crate::calendar::{Index, Occurrence, Precision, Schedule, Span, Timestamp, Zone};
use crate::cq::Cq;

/// A statement and its next runs, of which there is at least one.
pub struct Explanation {
    pub statement: Statement,
    pub cq: Cq,
    pub created: Timestamp,
    pub runs: Vec<Occurrence>,
}

impl Explanation {
    pub fn precision(&self) -> Precision {
        self.cq.schedule().precision()
    }

    pub fn zone(&self) -> &Zone {
        self.cq.schedule().zone()
    }

    pub fn time(&self, time: Timestamp) -> String {
        self.zone().format(time, self.precision())
    }

    pub fn span(&self, span: Span) -> String {
        span.display(self.precision()).to_string()
    }
}

/// The occurrences not before `time`, up to the end of timestamps.
pub fn runs_from(schedule: &Schedule, time: Timestamp) -> impl Iterator<Item = Occurrence> {
    let indexes = schedule.first_not_before(time).into_iter();
    (indexes.flat_map(|first| first.0..=u64::MAX)).map_while(|n| schedule.occurrence(Index(n)).ok())
}
