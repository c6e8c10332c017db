//! Which queries give the right rows of finished periods, so that the stored ones can be compared.

use super::{ALL_TIME, Call, Cq, Expiry, Shape, TimeRange, Ttls};
use crate::calendar::Timestamp;

/// For a CQ whose windows can't share a query.
const QUERIES_MAX: usize = 64;

/// The calls of a backfill, to be read instead of written. A later one's rows replace earlier ones.
#[derive(Clone, Debug)]
pub struct Check {
    pub periods: TimeRange,
    /// The times of the rows to compare.
    pub rows: TimeRange,
    pub queries: Vec<CheckQuery>,
    /// Whether it could be made smaller.
    pub can_split: bool,
}

#[derive(Clone, Debug)]
pub struct CheckQuery {
    pub call: Call,
    pub zone: String,
    /// Its window may never have run, so a row that only it gives need not be there.
    pub is_optional: bool,
}

impl Cq {
    /// The check of the first of `periods`: about `span_ticks` of them, or with 0 one window's.
    /// The windows from `ran_from` to `until` are known to have run.
    pub fn check(
        &self,
        periods: &TimeRange,
        span_ticks: i64,
        (ran_from, until): (Timestamp, Timestamp),
    ) -> Option<Check> {
        let (start, first) = (periods.start, self.again(periods, until)?);
        let (least, wanted) = (first.settles.end, start.0.saturating_add(span_ticks));
        let (least, end) = match self.has_separate_periods() {
            true if span_ticks == 0 => (self.period_of(start).end, least),
            true => (
                self.period_of(start).end,
                self.period_of(Timestamp(wanted - 1)).end,
            ),
            false => (least, Timestamp(wanted)),
        };
        let end = end.max(least).min(periods.end);
        let (mut at, mut queries) = (self.first_writing(start), Vec::new());
        while at < end
            && (queries.len() < QUERIES_MAX || at <= start)
            && let Some(work) = self.again(&(at..end), until)
        {
            let is_before =
                |time| time < ran_from || (time == ran_from && !self.needs_neighbours());
            let is_optional = is_before(work.settles.end);
            let merged = (!is_optional).then(|| self.merge_again(&work, end, until, until));
            let work = merged.flatten().unwrap_or(work);
            let zone = work.zone().wire_id().to_owned();
            at = work.settles.end;
            queries.extend(
                self.calls_of(work, until)
                    .into_iter()
                    .map(|call| CheckQuery {
                        call,
                        zone: zone.clone(),
                        is_optional,
                    }),
            );
        }
        let periods = start..if at > start { at.min(end) } else { end };
        Some(Check {
            rows: match self.shape() {
                Shape::Total => Timestamp(0)..Timestamp(1),
                _ => periods.clone(),
            },
            can_split: periods.end > least,
            periods,
            queries,
        })
    }

    /// The start of the first period that must run for the row at `time` to come out right.
    fn first_writing(&self, time: Timestamp) -> Timestamp {
        self.periods_writing(time).start.max(self.unrunnable().end)
    }

    /// The periods to run again for the row at `time`.
    pub fn periods_writing(&self, time: Timestamp) -> TimeRange {
        let own = self.period_of(time);
        match self.shape() {
            Shape::Points | Shape::Total => own,
            _ => (self.periods_holding(&(time..Timestamp(time.0.saturating_add(1)))))
                .map_or(own.clone(), |all| {
                    all.start.min(own.start)..all.end.max(own.end)
                }),
        }
    }

    /// The time of the first row that a point at `time` has a part in.
    pub fn first_row_with(&self, time: Timestamp) -> Timestamp {
        match self.has_sliding_buckets() {
            true => self.periods_writing(time).start,
            false => self.period_of(time).start,
        }
    }

    /// From the start of the bucket at `time` to that of the next. Without buckets, the instant.
    pub fn period_of(&self, time: Timestamp) -> TimeRange {
        let (piece, next) = (
            self.earlier_at(time).unwrap_or(self),
            Timestamp(time.0.saturating_add(1)),
        );
        let bucket = || {
            let schedule = piece.schedule().reaching_back_to(time);
            let window = schedule.occurrence(schedule.last_starting_by(time)?).ok()?;
            let buckets = piece.buckets(&schedule, window)?;
            let start = buckets.last_before(next)?.start.max(piece.bounds.start);
            Some(start..buckets.edge_from(next).min(piece.bounds.end))
        };
        (bucket().filter(|bucket| bucket.contains(&time))).unwrap_or(time..next)
    }

    /// The start of the first period whose row no TTL has a part in. Unlike a run, a check of a copy
    /// respects its source's TTL.
    pub fn intact_from(&self, expiry: Expiry) -> Timestamp {
        let Ttls {
            source_ms,
            target_ms,
        } = expiry.ttls;
        let oldest = |ms| expiry.oldest(ms, self.precision());
        let cut = source_ms.into_iter().chain(target_ms).map(oldest);
        let Some(oldest) = cut.chain(expiry.cut_before).max() else {
            return ALL_TIME.start;
        };
        let (piece, last_cut) = (
            self.earlier_at(oldest).unwrap_or(self),
            Timestamp(oldest.0.saturating_sub(1)),
        );
        if self.has_separate_periods() {
            return self.period_of(last_cut).end;
        } else if *self.shape() == Shape::Total {
            return self.oldest(expiry).max(oldest);
        }
        let schedule = piece.schedule().reaching_back_to(last_cut);
        let window =
            (schedule.last_starting_by(last_cut)).and_then(|at| schedule.occurrence(at).ok());
        window.map_or(oldest, |window| window.end.max(oldest))
    }
}
