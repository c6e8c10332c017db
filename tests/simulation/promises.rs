//! Which rows a CQ owes, and how recent a source they must show.

use iotdb_cq_shim::internals::engine::{BackfillEvent, Watch};

use crate::cqs::{Cq, number};
use crate::kinds::{Body, Period, Times};
use crate::world::World;

#[derive(Clone, Debug)]
pub struct Promise {
    pub times: Times,
    /// The rows show the source as it was at this true time, or later.
    pub since: i64,
    /// They also have a formula that was in force then, or later.
    pub reprices: bool,
}

impl World {
    pub fn promise(&mut self, number: usize, began: i64, promise: Promise) {
        self.note(format_args!("CQ {number} owes {promise:?}"));
        // What was under way may have gone to the old target.
        if self.cqs[number].retargeted_at < Some(began) {
            // A closed period is not written, and one before `effective` keeps its formula.
            let (closed, first) = (
                self.closed_since(self.cqs[number].target, began),
                self.cqs[number].first_period,
            );
            let Times { start, end } = promise.times;
            let (open, repriced) = (
                closed.clamp(start, end),
                first.max(closed).clamp(start, end),
            );
            let parts = [(open..repriced, false), (repriced..end, promise.reprices)];
            let parts = parts.map(|(times, reprices)| Promise {
                times,
                reprices,
                ..promise
            });
            self.cqs[number].promises.extend(parts);
        }
    }

    /// A backfill that began at `since` has succeeded. Of `cqs`, those that read it owe rows too.
    pub fn promise_backfill(
        &mut self,
        watch: &Watch,
        end: &BackfillEvent,
        since: i64,
        cqs: &[usize],
    ) {
        let mut number = number(watch.token);
        let mut promise = Promise {
            times: watch.range.start.0..watch.range.end.0,
            since,
            reprices: true,
        };
        loop {
            self.promise(number, since, promise.clone());
            let target = self.cqs[number].target;
            let reads = |cq: &Cq| self.kinds[cq.series].source == target && !cq.was_detached;
            // One that was dropped meanwhile has cut the chain.
            let mut readers = cqs.iter().filter(|other| reads(&self.cqs[**other]));
            let Some(&reader) =
                readers.find(|one| self.writer_of(self.cqs[**one].target) == Some(**one))
            else {
                return;
            };
            let (kind, times) = (self.kinds[self.cqs[reader].series], promise.times);
            let new = &self.cqs[reader].new;
            let id = &new.definition.id;
            // Its history is owed unless the command has said otherwise.
            let first = match end.held.contains(id) || end.partly_loaded.contains(id) {
                true => times
                    .start
                    .max(new.created.0)
                    .max(self.cqs[reader].live_from),
                false => times.start,
            };
            if first >= times.end {
                return;
            }
            promise = Promise {
                times: kind.bucket(first).start..times.end,
                // A reader is held against its source as that is now.
                since: i64::MIN,
                reprices: false,
            };
            number = reader;
        }
    }

    /// The periods of the windows that were due at `horizon`, each with a promise that covers it.
    pub fn owed(&self, cq: &Cq, horizon: i64) -> Vec<(Period, Promise)> {
        let kind = &self.kinds[cq.series];
        let live = Promise {
            times: cq.live_from..horizon,
            since: i64::MIN,
            reprices: false,
        };
        let (mut owed, due_until) = (Vec::new(), kind.last_end(horizon));
        for promise in cq.promises.iter().chain([&live]) {
            let times = promise.times.start..promise.times.end.min(due_until);
            let periods = match kind.body {
                _ if times.is_empty() => Vec::new(),
                Body::Total => {
                    let last = kind.last_end(due_until - 1)..due_until;
                    let is_covered = times.start <= last.start && times.end == last.end;
                    Vec::from_iter(is_covered.then(|| Period::alone(0, last)))
                }
                Body::Copy => {
                    let points = self.rows.source.times(&times).into_iter();
                    Vec::from_iter(points.map(|time| Period::alone(time, time..time + 1)))
                }
                Body::Sum(..) | Body::Fill => kind.periods(&times).collect(),
            };
            owed.extend(periods.into_iter().map(|period| (period, promise.clone())));
        }
        owed
    }
}
