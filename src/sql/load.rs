//! Reads a stored CQ's query once, for all that running it needs.

use super::flaws::flaw;
use super::footprint::footprint_of;
use super::query::Query;
use super::shape::shape;
use crate::calendar::Precision;
use crate::cq::{Cq, Definition, Footprint, Invalid};

pub struct Loaded {
    pub cq: Cq,
    pub footprint: Footprint,
    /// Why it writes wrong rows although its runs succeed, and what to type instead.
    pub flaw: Option<String>,
}

impl Definition {
    pub fn load(&self, precision: Precision) -> Result<Loaded, Invalid> {
        let query = Query::read(&self.query_body);
        let shape = shape(self, query.as_ref(), precision);
        Ok(Loaded {
            flaw: flaw(self, query.as_ref(), &shape, precision),
            footprint: footprint_of(&self.query_body, query.as_ref()),
            cq: Cq::new(self.clone(), shape, precision)?,
        })
    }

    /// Makes it ready to run.
    pub fn to_cq(&self, precision: Precision) -> Result<Cq, Invalid> {
        Ok(self.load(precision)?.cq)
    }
}
