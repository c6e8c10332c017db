//! The periods whose summaries are new or have changed, and that have not been compared since.

use std::time::Duration;

use super::{Job, Segment};
use crate::calendar::Timestamp;
use crate::cq::{Pattern, Query, Ranges, TimeRange, overlap};
use crate::engine::checks::{SLICE_DAYS, Summaries, Summarize, Summarized};
use crate::engine::clock::Now;
use crate::sql;

/// About 19 years. Older periods are always compared.
const SLICES_MAX: usize = 256;
const SUSPECTS_MAX: usize = 64;

#[derive(Default)]
pub struct Suspects {
    summaries: Summaries,
    list: Vec<Suspect>,
}

#[derive(Clone)]
struct Suspect {
    periods: TimeRange,
    /// Without any, it may be all.
    devices: Vec<Pattern>,
    /// An uptime. A comparison that began before it may have missed the change.
    since: Duration,
}

fn add_devices(all: &mut Vec<Pattern>, more: &[Pattern]) {
    if more.is_empty() || all.len() + more.len() > sql::NARROWED_MAX {
        all.clear();
    } else if !all.is_empty() {
        all.extend_from_slice(more);
        all.sort();
        all.dedup();
    }
}

impl Suspects {
    fn add(&mut self, new: Suspect) {
        let has_room = self.list.len() < SUSPECTS_MAX;
        match self.list.iter_mut().find(|old| old.periods == new.periods) {
            Some(old) => {
                add_devices(&mut old.devices, &new.devices);
                old.since = new.since;
            }
            None if has_room => self.list.push(new),
            None => {
                let mut all = Ranges::default();
                (self.list.iter().chain([&new])).for_each(|one| all.set(&one.periods, ()));
                all.join_closest(SUSPECTS_MAX / 2, |(), ()| ());
                let whole = |(periods, ())| Suspect {
                    periods,
                    devices: Vec::new(),
                    ..new
                };
                self.list = all.iter().map(whole).collect();
            }
        }
    }
}

impl Job {
    pub fn slice_ticks(&self) -> i64 {
        SLICE_DAYS * 86_400 * self.cq.precision().ticks_per_second()
    }

    /// How far the points reach that these periods are computed from.
    fn read_until(&self, periods: &TimeRange) -> Timestamp {
        match self.cq.has_sliding_buckets() || self.cq.needs_neighbours() {
            true => self.ran_until(),
            false => {
                self.cq
                    .period_of(Timestamp(periods.end.0.saturating_sub(1)))
                    .end
            }
        }
    }

    /// The reading of the summaries of those of these periods that are final, if there are any.
    pub fn summarize(&self, periods: &TimeRange, now: Now) -> Option<Summarize> {
        let (ticks, cq) = (self.slice_ticks(), &self.cq);
        (!periods.is_empty()).then_some(())?;
        let end = self.read_until(periods).0.max(0);
        let end = Timestamp((end / ticks).saturating_add(1).saturating_mul(ticks));
        let end =
            end.min(self.read_until(
                &(periods.start..self.settled().end.min(self.timeline().final_until())),
            ));
        let start = cq.periods_writing(periods.start).start.0;
        let start = start
            .max(end.0.saturating_sub(ticks * (SLICES_MAX as i64 - 1)))
            .max(0);
        // Points that expire would change a summary at every look.
        let intact = self.intact_from(Query::Current, self.expiry(Query::Current, false, now));
        let times = Timestamp(start / ticks * ticks).max(intact)..end;
        let query_bodies = self
            .queries()
            .map(|one| self.cq_for(one).definition().query_body.clone());
        (!times.is_empty()).then(|| Summarize {
            query_bodies: query_bodies.collect(),
            times,
            slice_ticks: ticks,
            shared: None,
            viewer: None,
            known: (self.suspects.as_ref())
                .map_or_else(Summaries::new, |one| one.summaries.clone()),
        })
    }

    pub fn take_summaries(&mut self, mut found: Summarized, now: Now) {
        // Today's tags or prices say nothing about rows whose points are as they were.
        let has_history = !sql::grouping(&self.cq.definition().query_body).has_no_history;
        let unseen = found.unseen.into_iter().filter(|_| has_history);
        let mut suspects = self.suspects.take().unwrap_or_default();
        for (times, devices) in unseen.map(|times| (times, Vec::new())).chain(found.changed) {
            if let Some(periods) = self.finished_periods(&times) {
                suspects.add(Suspect {
                    periods,
                    devices,
                    since: now.uptime,
                });
            }
        }
        suspects.summaries.append(&mut found.summaries);
        while suspects.summaries.len() > SLICES_MAX {
            suspects.summaries.pop_first();
        }
        self.suspects = Some(suspects);
    }

    /// A comparison of these devices, or of all, has told the timeline what there is to tell.
    pub fn acquit(&mut self, periods: &TimeRange, devices: &[Pattern], began: Duration) {
        let Some(suspects) = &mut self.suspects else {
            return;
        };
        for one in std::mem::take(&mut suspects.list) {
            let is_compared = devices.is_empty()
                || (!one.devices.is_empty() && one.devices.iter().all(|own| devices.contains(own)));
            let mut left = Ranges::default();
            left.set(&one.periods, ());
            if is_compared && one.since <= began {
                left.clear(periods);
            }
            (suspects.list).extend(left.iter().map(|(periods, ())| Suspect {
                periods,
                ..one.clone()
            }));
        }
    }

    pub fn suspect_all_devices(&mut self) {
        let all = self.suspects.iter_mut().flat_map(|one| &mut one.list);
        all.for_each(|one| one.devices.clear());
    }

    /// A change of a few devices comes first, and then the latest periods.
    pub fn suspect_periods(&self) -> Vec<TimeRange> {
        let (mut some, mut whole) = (Vec::new(), Ranges::default());
        for one in self.suspects.iter().flat_map(|one| &one.list) {
            match one.devices.is_empty() {
                true => whole.set(&one.periods, ()),
                false => some.push(one.periods.clone()),
            }
        }
        some.extend(whole.iter().rev().map(|(periods, ())| periods));
        some
    }

    /// The first part of a segment for which the summaries don't vouch.
    pub fn first_suspect(&self, segment: &Segment) -> Option<Segment> {
        let Some(suspects) = &self.suspects else {
            return Some(segment.clone());
        };
        let (range, timeline) = (&segment.periods, self.timeline());
        let (mut unseen, mut whole) = (Ranges::default(), Ranges::default());
        // FILL carries points on from before the first summary.
        let first = suspects
            .summaries
            .values()
            .next()
            .map_or(range.start, |one| one.times.start);
        unseen.set(
            &(range.start.min(Timestamp(first.0 - 1))..self.read_until(range)),
            (),
        );
        (suspects.summaries.values()).for_each(|one| unseen.clear(&one.times));
        let (all, some): (Vec<_>, Vec<_>) =
            suspects.list.iter().partition(|one| one.devices.is_empty());
        (unseen
            .iter()
            .filter_map(|(times, ())| self.finished_periods(&times)))
        .chain(all.into_iter().map(|one| one.periods.clone()))
        .chain(timeline.gaps().map(|(periods, _)| periods))
        .chain(timeline.adjusted().iter().map(|one| one.periods.clone()))
        .chain(timeline.out_of_date())
        .for_each(|periods| whole.set(&periods, ()));

        let whole = whole.within(range).next().map(|(periods, ())| periods);
        let before = range.start..whole.as_ref().map_or(range.end, |one| one.start);
        let some = Vec::from_iter(
            some.iter()
                .filter_map(|one| Some((overlap(&one.periods, &before)?, &one.devices))),
        );
        let Some((first, devices)) = some
            .iter()
            .min_by_key(|(periods, _)| (periods.start, periods.end))
        else {
            return whole.map(|periods| Segment {
                periods,
                ..segment.clone()
            });
        };
        let mut devices = devices.to_vec();
        for (_, more) in some
            .iter()
            .filter(|(other, _)| overlap(other, first).is_some())
        {
            add_devices(&mut devices, more);
        }
        // They are those of the current query.
        devices.retain(|_| segment.query == Ok(Query::Current));
        Some(Segment {
            periods: first.clone(),
            devices,
            ..segment.clone()
        })
    }
}
