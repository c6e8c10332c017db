//! A CQ that is known to be able to run.

use std::ops::Range;

use super::{ALL_TIME, BUCKETS_MAX, Definition, Invalid, Model, Shape, TimeRange};
use crate::calendar::{Precision, Schedule};

#[derive(Clone, Debug)]
pub struct Cq {
    pub(super) definition: Definition,
    pub(super) schedule: Schedule,
    pub(super) shape: Shape,
    /// With a time of use: the bytes of WHERE's condition, or else the place for the clause.
    pub(super) filter_at: Option<Range<usize>>,
    /// The time that its own schedule has.
    pub(super) bounds: TimeRange,
    /// The same query on the schedules that have the time before.
    pub(super) earlier: Box<[Cq]>,
}

impl Cq {
    /// Checks what running needs, and not the limits of creation, which a stored CQ is spared.
    pub fn new(
        definition: Definition,
        shape: Shape,
        filter_at: Option<Range<usize>>,
        precision: Precision,
    ) -> Result<Self, Invalid> {
        if definition.time_of_use.is_some() && filter_at.is_none() {
            return Err(Invalid::NoFilter);
        }
        let schedule = definition.schedule(precision)?;
        if let Shape::Buckets {
            interval,
            step,
            durations_at,
            ..
        } = &shape
        {
            let durations = definition.query_body.get(durations_at.clone());
            if durations.is_none() || !interval.is_positive() || !step.is_positive() {
                return Err(Invalid::Grouping);
            }
            let offsets = [definition.start_offset, definition.end_offset];
            let is_calendar = interval.is_calendar() || step.is_calendar();
            if is_calendar && !step.covers(BUCKETS_MAX, offsets, precision) {
                return Err(Invalid::TooManyBuckets);
            }
        }
        Ok(Self {
            definition,
            schedule,
            shape,
            filter_at,
            bounds: ALL_TIME,
            earlier: Box::default(),
        })
    }

    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    pub fn id(&self) -> &str {
        &self.definition.id
    }

    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Whether a period without points gets a row of 0.
    pub fn writes_zeros(&self) -> bool {
        let text =
            String::from_iter(self.definition().query_body.split_whitespace()).to_ascii_lowercase();
        let words = ["count(", "count_if(", "count_time(", "fill(0"];
        self.definition.model() == Model::Tree && words.iter().any(|word| text.contains(word))
    }

    pub fn precision(&self) -> Precision {
        self.schedule.precision()
    }

    pub fn set_delay(&mut self, ms: Option<u64>) {
        self.schedule.set_delay(ms.unwrap_or(0));
        (self.earlier.iter_mut()).for_each(|piece| piece.set_delay(ms));
    }

    /// Follows its owner's new name.
    pub fn rename_owner(&mut self, name: &str) {
        name.clone_into(&mut self.definition.user);
    }

    /// Whether a GROUP BY bucket can reach into the next.
    pub fn has_sliding_buckets(&self) -> bool {
        matches!(self.shape, Shape::Buckets { interval, step, .. }
            if step.least_excess(interval, self.precision()) < 0)
    }

    pub fn needs_neighbours(&self) -> bool {
        matches!(
            self.shape,
            Shape::Buckets {
                needs_neighbours: true,
                ..
            }
        )
    }
}
