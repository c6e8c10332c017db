//! A valid statement with its next runs, for `explain`.

use super::{Creation, Error, Statement};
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
    /// Checks a statement that no DataNode has seen, and finds up to `count` of its runs.
    pub fn of(statement: Statement, creation: &Creation<'_>, count: usize) -> Result<Self, Error> {
        statement.check_id()?;
        let definition = statement.define(creation)?;
        statement.check_body()?;
        let mut cq = definition.to_cq(creation.precision)?;
        cq.set_delay(statement.options().delay_ms);
        Ok(Self {
            runs: Vec::from_iter(runs_from(cq.schedule(), creation.now).take(count)),
            statement,
            cq,
            created: creation.now,
        })
    }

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
