//! Reads a stored CQ's query once, for all that running it needs.

use super::body::{Body, with_durations};
use super::dialect::{Outline, dialect};
use super::shape::shape;
use super::validate::stored_since;
use super::{Error, IfExists, flaws};
use crate::calendar::{Precision, Span};
use crate::cq::{Cq, Definition, Footprint, Invalid, Shape, Timing};

pub struct Loaded {
    pub cq: Cq,
    pub footprint: Footprint,
    pub flaw: Option<Flaw>,
}

/// Why a stored CQ writes wrong rows although its runs succeed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// With what to type instead.
    pub cause: String,
    /// A period that runs again would count its own results.
    pub reads_own_rows: bool,
}

fn flaw(cq: &Cq, outline: &Outline) -> Option<Flaw> {
    let (definition, shape, precision) = (cq.definition(), cq.shape(), cq.precision());
    let split_wrongly = || match (&definition.grouping, outline.needs_neighbours) {
        (Some(grouping), Some(true)) if !grouping.one_call || definition.has_days() => {
            definition.fits_one_call(grouping, precision).map(drop)
        }
        _ => Ok(()),
    };
    let interval = match shape {
        Shape::Buckets { interval, .. } => Some(*interval),
        // It may be stored as a fixed CQ, and yet have months in its text.
        Shape::Window => typed_interval(&definition.query_body, precision),
        Shape::Points | Shape::Total => None,
    };
    let checked = (outline.fault.clone().map_or(Ok(()), Err))
        .and_then(|()| flaws::check_whole_bucket(definition, interval, precision))
        .and_then(|()| split_wrongly())
        .and_then(|()| cq.check_grid(stored_since(precision), IfExists::Replace));
    checked.err().map(|error| Flaw {
        reads_own_rows: matches!(error, Error::WritesSource(_)),
        cause: error.to_string(),
    })
}

fn typed_interval(query_body: &str, precision: Precision) -> Option<Span> {
    let clause = Body::read(query_body, 0..query_body.len())
        .ok()?
        .group_by_time?;
    clause.interval.value(false, precision).ok()
}

impl Definition {
    pub fn load(&self, precision: Precision) -> Result<Loaded, Invalid> {
        let outline = self.outline(precision);
        let cq = self.cq_of(&outline, precision)?;
        Ok(Loaded {
            flaw: flaw(&cq, &outline),
            footprint: outline.footprint,
            cq,
        })
    }

    pub(super) fn outline(&self, precision: Precision) -> Outline {
        dialect(&self.query_body).outline(self, precision)
    }

    /// Makes it ready to run.
    pub fn to_cq(&self, precision: Precision) -> Result<Cq, Invalid> {
        self.cq_of(&self.outline(precision), precision)
    }

    fn cq_of(&self, outline: &Outline, precision: Precision) -> Result<Cq, Invalid> {
        let earlier = self.earlier.iter().map(|earlier| {
            let timing = earlier.schedule.as_ref();
            let piece = timing.and_then(|timing| self.piece(timing, precision));
            (piece, earlier.until)
        });
        let filter_at = (outline.filter_at.clone()).filter(|_| self.time_of_use.is_some());
        let cq = Cq::new(
            self.clone(),
            shape(self, outline, precision),
            filter_at,
            precision,
        )?;
        Ok(cq.with_earlier(earlier))
    }

    /// Its query on an earlier schedule, if that gives right rows with the periods of that one.
    pub fn piece(&self, timing: &Timing, precision: Precision) -> Option<Cq> {
        let Loaded { cq, flaw, .. } = self.with_timing(timing, precision)?.load(precision).ok()?;
        (flaw.is_none() && !cq.has_sliding_buckets() && cq.timing() == *timing).then_some(cq)
    }

    /// The same query on another schedule, with no statement and no past.
    pub(super) fn with_timing(&self, timing: &Timing, precision: Precision) -> Option<Self> {
        let read = |query_body: &str| Body::read(query_body, 0..query_body.len()).ok();
        let query_body = match timing.durations(precision) {
            Some(durations) => with_durations(&self.query_body, &durations)?,
            None => self.query_body.clone(),
        };
        Some(Self {
            id: self.id.clone(),
            sql: String::new(),
            grouping: read(&query_body)?.calendar_grouping(precision).ok()?,
            query_body,
            zone: timing.zone.clone(),
            user: self.user.clone(),
            policy: self.policy,
            every: timing.every,
            start_offset: timing.start_offset,
            end_offset: timing.end_offset,
            boundary: timing.boundary,
            boundary_explicit: timing.boundary_explicit,
            crosses_grid: self.crosses_grid,
            time_of_use: self.time_of_use.clone(),
            earlier: Vec::new(),
        })
    }
}

impl Timing {
    /// What stands in the brackets of GROUP BY. Elapsed days are hours, which says that they are.
    pub(super) fn durations(&self, precision: Precision) -> Option<String> {
        let hour = precision.ticks_per_day() / 24;
        let show = |span: Span| match span.is_calendar() || span.ticks % hour != 0 {
            true => span.display(precision).to_string(),
            false => format!("{}h", span.ticks / hour),
        };
        Some(match self.group_by? {
            [interval, step] if interval == step => show(step),
            [interval, step] => format!("{}, {}", show(interval), show(step)),
        })
    }
}
