//! How a query's rows depend on its window.

use std::ops::Range;

use crate::calendar::Span;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Each row comes from the points of one instant, so any part of a window gives right rows.
    Points,
    /// An aggregate over the whole window. Every run writes the one row at time 0.
    Total,
    /// Any row may depend on the whole window.
    Window,
    /// GROUP BY time.
    Buckets {
        interval: Span,
        step: Span,
        /// From the interval to the step, in bytes of the query body.
        durations_at: Range<usize>,
        /// A bucket's row may depend on the other buckets of its window.
        needs_neighbours: bool,
        /// It would, but its window has no other. So it must not share a call with another window.
        stays_alone: bool,
    },
}
