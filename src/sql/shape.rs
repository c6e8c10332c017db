//! Tells the shape of a stored CQ from its body.

use super::body::Body;
use super::query::Query;
use crate::calendar::{Precision, Span};
use crate::cq::{Definition, Shape};

/// How the rows of a CQ depend on its window.
pub(super) fn shape(
    definition: &Definition,
    query: Option<&Query<'_>>,
    precision: Precision,
) -> Shape {
    if let Some(grouping) = &definition.grouping {
        let is_overlooked = query.is_some_and(|query| query.needs_neighbours());
        let needs_neighbours = grouping.one_call
            || (is_overlooked && definition.fits_one_call(grouping, precision) == Ok(true));
        return Shape::Buckets {
            interval: grouping.interval,
            step: grouping.step,
            durations_at: grouping.durations_at.clone(),
            needs_neighbours,
            stays_alone: !needs_neighbours && query.is_none_or(|query| query.needs_neighbours()),
        };
    }
    match query {
        Some(query) if query.is_pointwise() => Shape::Points,
        Some(query) if query.splits_window => {
            fixed_buckets(&definition.query_body, query, precision).unwrap_or(Shape::Window)
        }
        Some(query) if query.is_total() => Shape::Total,
        _ => Shape::Window,
    }
}

fn fixed_buckets(query_body: &str, query: &Query<'_>, precision: Precision) -> Option<Shape> {
    let body = Body::read(query_body, 0..query_body.len()).ok()?;
    body.check_grouping(false, precision).ok()?;
    let clause = body.group_by_time?;
    let [interval, step] = [clause.interval, clause.step].map(|d| d.value(false, precision).ok());
    let fixed = |span: Option<Span>| span.filter(|span| !span.is_calendar());
    Some(Shape::Buckets {
        interval: fixed(interval)?,
        step: fixed(step)?,
        durations_at: clause.durations_at,
        needs_neighbours: query.needs_neighbours() || query.limits_rows,
        stays_alone: false,
    })
}
