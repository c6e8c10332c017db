//! A refresh sees only the rows that the CQs before it have written so far.

use crate::calendar::Span;
use crate::cq::Shape;
use crate::engine::catalog::Catalog;
use crate::engine::key::JobKey;

/// The first of `sources` that writes less often than its reader refreshes, and has no refresh.
pub fn without_refresh(catalog: &Catalog, sources: &[JobKey], refresh_ms: u64) -> Option<String> {
    let ticks_per_ms = catalog.precision.ticks_per_second() / 1_000;
    let pace = Span::fixed(i64::try_from(refresh_ms).ok()?.saturating_mul(ticks_per_ms));
    let mut jobs = sources.iter().filter_map(|key| catalog.get(*key));
    let slow = jobs.find(|job| {
        job.record.steering.refresh_ms.is_none()
            && *job.cq.shape() != Shape::Total
            && job
                .cq
                .definition()
                .every
                .least_excess(pace, catalog.precision)
                > 0
    });
    slow.map(|job| job.id().to_owned())
}
