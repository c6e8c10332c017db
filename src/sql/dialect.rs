//! What depends on the data model that a query body is written for.

use std::ops::Range;

use super::body::Body;
use super::table::TableDialect;
use super::tree::TreeDialect;
use super::{Error, OnlyError, ReadError};
use crate::calendar::Precision;
use crate::cq::{Definition, Footprint, Model, Pattern};

/// With more devices than this that have changed, a query reads all.
pub const NARROWED_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Source,
    Target,
}

pub(super) trait Dialect {
    /// Reads `source[within]`. Errors give positions in `source`.
    fn body(&self, source: &str, within: Range<usize>) -> Result<Body, ReadError>;
    fn outline(&self, definition: &Definition, precision: Precision) -> Outline;
    fn footprint(&self, query_body: &str) -> Footprint;
    fn is_same_query(&self, a: &str, b: &str) -> bool;
    fn grouping(&self, query_body: &str) -> Grouping;
    fn narrowed(&self, query_body: &str, only: &[Pattern]) -> Result<Vec<Pattern>, OnlyError>;
    fn restricted(&self, query_body: &str, only: &[Pattern]) -> Result<String, OnlyError>;
    /// For each series, the devices that have a part in it or take it in.
    fn devices_of(&self, query_body: &str, series: &[(Side, &Pattern)]) -> Option<Vec<Pattern>>;
}

/// All that running a query needs, from one reading.
pub(super) struct Outline {
    pub footprint: Footprint,
    pub rows: Rows,
    /// Whether a bucket's row depends on other buckets. `None` if the query can't be read.
    pub needs_neighbours: Option<bool>,
    /// The bytes of WHERE's condition, or else the place for the clause.
    pub filter_at: Option<Range<usize>>,
    /// Why it can only write wrong rows.
    pub fault: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    Points,
    Buckets { are_limited: bool },
    Total,
    Window,
}

/// How a query puts several series into one row.
#[derive(Clone, Copy, Debug, Default)]
pub struct Grouping {
    /// A row is a total of whichever series there are at the time.
    pub has_groups: bool,
    /// Its rows depend on something of which IoTDB keeps no history.
    pub has_no_history: bool,
    /// That decides which group a series is in.
    pub may_regroup: bool,
    /// A later run of a period may name its rows otherwise, and leave the old ones behind.
    pub may_rename_rows: bool,
}

pub(super) fn dialect(query_body: &str) -> &'static dyn Dialect {
    match Model::of(query_body) {
        Model::Tree => &TreeDialect,
        Model::Table => &TableDialect,
    }
}

/// The series that `query_body` may read and write.
pub fn footprint(query_body: &str) -> Footprint {
    dialect(query_body).footprint(query_body)
}

/// Whether two queries differ only in white space and in the letter case of keywords.
pub fn is_same_query(a: &str, b: &str) -> bool {
    Model::of(a) == Model::of(b) && dialect(a).is_same_query(a, b)
}

pub fn grouping(query_body: &str) -> Grouping {
    dialect(query_body).grouping(query_body)
}

/// What is left of its devices with only these.
pub fn narrowed(query_body: &str, only: &[Pattern]) -> Result<Vec<Pattern>, OnlyError> {
    dialect(query_body).narrowed(query_body, only)
}

/// The query for only these devices, or for all if there are none.
pub fn restricted(query_body: &str, only: &[Pattern]) -> Result<String, OnlyError> {
    match only {
        [] => Ok(query_body.to_owned()),
        _ => dialect(query_body).restricted(query_body, only),
    }
}

/// The devices to which the query can be restricted if only these series have changed.
pub fn devices_of(query_body: &str, series: &[(Side, &Pattern)]) -> Option<Vec<Pattern>> {
    (1..=4 * NARROWED_MAX)
        .contains(&series.len())
        .then_some(())?;
    let mut devices = dialect(query_body).devices_of(query_body, series)?;
    devices.sort();
    devices.dedup();
    let devices = narrowed(query_body, &devices).ok();
    devices.filter(|all| all.len() <= NARROWED_MAX)
}
