//! Which TTLs hold for a CQ, and words for what they would cut.

use super::state::ClusterState;
use crate::calendar::{Precision, Span, Timestamp};
use crate::cq::{Footprint, Query, Shape, Ttl, Ttls, Windows, shortest_ttl};
use crate::engine::Refusal;
use crate::engine::clock::Now;
use crate::engine::job::{Job, Standing};
use crate::sql;

impl ClusterState {
    pub fn why_no_ttls(&self) -> Result<Option<&String>, Refusal> {
        Ok(self.known()?.ttls.as_ref().err())
    }

    fn ttls(&self) -> &[Ttl] {
        let known = self
            .known
            .as_ref()
            .and_then(|known| known.ttls.as_deref().ok());
        known.unwrap_or_default()
    }

    /// The shortest TTLs on the sources and on the targets.
    fn ttls_on(&self, footprint: &Footprint) -> [Option<&Ttl>; 2] {
        [&footprint.sources, &footprint.targets].map(|series| shortest_ttl(series, self.ttls()))
    }

    /// A job's TTLs, and how they would cut its live runs.
    pub fn judge_ttls(&self, job: &Job) -> Standing {
        if !self.ttls().iter().any(|ttl| ttl.ms < i64::MAX) {
            return Standing::default();
        }
        let footprint = job.footprint();
        let ([source, target], ttls) = (self.ttls_on(&footprint), ttls_of(&footprint, self.ttls()));
        let needed_ms =
            (ttls != Ttls::default()).then(|| job.cq.ttl_needed_ms(job.record.progress.next));
        let is_short = |ttl: &&Ttl| needed_ms.is_some_and(|needed| ttl.ms < needed);
        let enough = || length(round_up(needed_ms.unwrap_or(0)));
        let cause = if let Some(ttl) = target.filter(|_| *job.cq.shape() == Shape::Total) {
            Some(format!(
                "{} refuses this CQ's row, which is at time 0; add GROUP BY, or write elsewhere",
                name(ttl)
            ))
        } else if let Some(ttl) = target.filter(is_short) {
            Some(format!(
                "{} refuses a row that is as old as this CQ's are when they are written; raise it to {} or more, or write elsewhere",
                name(ttl),
                enough()
            ))
        } else {
            let source = source.filter(|_| *job.cq.shape() != Shape::Points);
            source.filter(is_short).map(|ttl| format!(
                "{} removes points before this CQ reads them; raise it to {} or more, or roll the points up into days with another CQ, keep those longer, and read them",
                name(ttl), enough()
            ))
        };
        let of_each = job.queries().map(|query| {
            let footprint = sql::footprint(&job.cq_for(query).definition().query_body);
            (query, ttls_of(&footprint, self.ttls()))
        });
        let ttls = of_each
            .filter(|(_, ttls)| *ttls != Ttls::default())
            .collect();
        Standing {
            ttls,
            short_ttl: cause,
            denial: None,
        }
    }

    /// Says which windows the planner would leave out. `older` gives those that reach before a time.
    pub fn cut_by_ttl(
        &self,
        job: &Job,
        older: impl FnOnce(Timestamp) -> Windows,
        force: bool,
        now: Now,
    ) -> Option<String> {
        let expiry = job.expiry(Query::Current, force, now);
        let oldest = Some(job.cq.oldest(expiry)).filter(|oldest| oldest.0 != i64::MIN)?;
        let cut = older(oldest);
        let (count, last) = (cut.count(), cut.last()?);
        let ms = job
            .cq
            .limiting_ttl_ms(expiry.ttls)
            .filter(|_| expiry.cut_before != Some(oldest));
        let mut ttls = self.ttls_on(&job.footprint()).into_iter().flatten();
        let cause = match ttls.find(|ttl| Some(ttl.ms) == ms) {
            Some(ttl) => format!("{} cuts", name(ttl)),
            None => "a TTL that has since been raised has cut".to_owned(),
        };
        Some(format!(
            "{cause} into {count} window(s), up to {}",
            job.describe(&(last.start..last.end))
        ))
    }
}

pub fn ttls_of(footprint: &Footprint, all: &[Ttl]) -> Ttls {
    let shortest_ms = |series| shortest_ttl(series, all).map(|ttl| ttl.ms);
    Ttls {
        source_ms: shortest_ms(&footprint.sources),
        target_ms: shortest_ms(&footprint.targets),
    }
}

fn name(ttl: &Ttl) -> String {
    format!("the TTL of {} on {}", length(ttl.ms), ttl.pattern)
}

fn length(ms: i64) -> String {
    Span::fixed(ms).display(Precision::Ms).to_string()
}

/// To whole days, hours, minutes or seconds, whichever it has.
fn round_up(ms: i64) -> i64 {
    let unit = [86_400_000, 3_600_000, 60_000]
        .into_iter()
        .find(|unit| ms >= *unit);
    let unit = unit.unwrap_or(1_000);
    ms.saturating_add(unit - 1) / unit * unit
}
