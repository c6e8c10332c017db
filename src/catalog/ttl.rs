//! Keeps a repeated window from overwriting a right figure with a smaller one.

use super::{CatalogError, Service};
use crate::calendar::{Occurrence, Span, Timestamp};
use crate::cq::{Entry, Plan, shortest_ttl};
use crate::sql::footprint;

impl Service {
    /// Refuses if a TTL on the source has cut into any of `windows`, which are in order.
    pub(super) async fn refuse_expired(
        &self,
        entry: &Entry,
        plan: &Plan,
        windows: &[Occurrence],
        now: Timestamp,
    ) -> Result<(), CatalogError> {
        let unknown = |cause: String| {
            CatalogError::Invalid(format!(
                "can't tell whether a TTL has cut into the source ({cause}); add --force to go on"
            ))
        };
        let ttls = self.cluster.survey(&[]).await?.ttls.map_err(unknown)?;
        let sources = footprint(&entry.definition.query_body).sources;
        let Some(ttl) = shortest_ttl(&sources, &ttls) else {
            return Ok(());
        };
        let (schedule, precision) = (plan.schedule(), plan.schedule().precision());
        let ticks = ttl.ms.saturating_mul(precision.ticks_per_second() / 1_000);
        let oldest = Timestamp(now.0.saturating_sub(ticks));
        let Some(last) = windows.iter().rposition(|window| window.start < oldest) else {
            return Ok(());
        };
        Err(CatalogError::Invalid(format!(
            "the TTL of {} on {} has removed the points before {}, which cuts into {} window(s), \
             up to {}; running them would write figures that are too small, even over right \
             ones. Give a later --from, or add --force",
            Span { months: 0, ticks }.display(precision),
            ttl.pattern,
            schedule.zone().format(oldest, precision),
            last + 1,
            schedule.describe(windows[last].start, windows[last].end),
        )))
    }
}
