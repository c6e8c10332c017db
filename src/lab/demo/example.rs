//! One CQ of the demo: its statement, and the check of its rows.

use std::ops::Range;

use super::compare::{Comparison, compare};
use super::expected::Meter;
use crate::calendar::Zone;
use crate::lab::{LabError, Row, Session};

/// One CQ of the demo, and its rows beside the expected ones.
pub struct CqResult {
    pub title: &'static str,
    pub statement: String,
    pub zone: Zone,
    pub rows: Vec<Comparison>,
}

/// A CQ that writes a meter's highest and lowest reading, and the windows that it must have run.
pub(super) struct Example<'a> {
    pub title: &'static str,
    pub id: &'static str,
    pub resample: String,
    pub group_by: &'static str,
    pub zone: &'static str,
    /// It writes to `{target}_max` and `{target}_min`.
    pub target: &'static str,
    pub meter: &'a Meter,
    pub windows: Vec<Range<i64>>,
}

impl Example<'_> {
    fn statement(&self) -> String {
        let Self {
            id,
            resample,
            group_by,
            target,
            meter: Meter { device, .. },
            ..
        } = self;
        format!(
            "CREATE CONTINUOUS QUERY {id}\n\
             RESAMPLE {resample}\n\
             BEGIN\n  \
               SELECT max_value(s), min_value(s)\n  \
               INTO {device}({target}_max, {target}_min)\n  \
               FROM {device}\n  \
               GROUP BY({group_by})\n\
             END"
        )
    }

    pub fn create(&self, session: &mut Session) -> Result<(), LabError> {
        let failed = |error| LabError::Setup(format!("can't create {}: {error}", self.id));
        session.execute(&self.statement()).map(drop).map_err(failed)
    }

    pub fn rows(&self, session: &mut Session) -> Result<Vec<Row>, LabError> {
        let Self {
            target,
            meter: Meter { device, .. },
            ..
        } = self;
        session.execute(&format!("SELECT {target}_max, {target}_min FROM {device}"))
    }

    pub fn check(&self, session: &mut Session) -> Result<CqResult, LabError> {
        Ok(CqResult {
            title: self.title,
            statement: self.statement(),
            zone: load_zone(self.zone)?,
            rows: compare(self.meter, &self.windows, &self.rows(session)?),
        })
    }
}

pub(super) fn load_zone(id: &str) -> Result<Zone, LabError> {
    Zone::load(id).map_err(|error| LabError::Setup(error.to_string()))
}
