//! Tells the shape of a stored CQ from its body.

use super::body::Body;
use super::dialect::{Outline, Rows};
use crate::calendar::{Precision, Span};
use crate::cq::{Definition, Shape};

/// How the rows of a CQ depend on its window.
pub(super) fn shape(definition: &Definition, outline: &Outline, precision: Precision) -> Shape {
    if let Some(grouping) = &definition.grouping {
        let is_overlooked = outline.needs_neighbours == Some(true);
        let needs_neighbours = grouping.one_call
            || (is_overlooked && definition.fits_one_call(grouping, precision) == Ok(true));
        return Shape::Buckets {
            interval: grouping.interval,
            step: grouping.step,
            durations_at: grouping.durations_at.clone(),
            needs_neighbours,
            stays_alone: !needs_neighbours && outline.needs_neighbours != Some(false),
        };
    }
    match outline.rows {
        Rows::Points => Shape::Points,
        Rows::Buckets { are_limited } => {
            let needs_neighbours = are_limited || outline.needs_neighbours == Some(true);
            fixed_buckets(&definition.query_body, needs_neighbours, precision)
                .unwrap_or(Shape::Window)
        }
        Rows::Total => Shape::Total,
        Rows::Window => Shape::Window,
    }
}

fn fixed_buckets(query_body: &str, needs_neighbours: bool, precision: Precision) -> Option<Shape> {
    let body = Body::read(query_body, 0..query_body.len()).ok()?;
    body.check_grouping(false, precision).ok()?;
    let clause = body.group_by_time?;
    let [interval, step] = [clause.interval, clause.step].map(|d| d.value(false, precision).ok());
    let fixed = |span: Option<Span>| span.filter(|span| !span.is_calendar());
    Some(Shape::Buckets {
        interval: fixed(interval)?,
        step: fixed(step)?,
        durations_at: clause.durations_at,
        needs_neighbours,
        stays_alone: false,
    })
}
