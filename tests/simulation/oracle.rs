//! Which rows are owed, the least that each must hold, and whether the engine owns up to the rest.

use std::collections::BTreeMap;

use iotdb_cq_shim::internals::cq::{PeriodState, Reason, TimeRange};
use iotdb_cq_shim::internals::engine::{BackfillEvent, CqStatus, Health, Watch};

use crate::cqs::{Cq, number};
use crate::kinds::{Body, DAY_MS, Period, RAW, Times};
use crate::world::World;

/// The values that the right rows of one target have at least, by time.
type Floors = BTreeMap<i64, i64>;

fn touches(range: &TimeRange, times: &Times) -> bool {
    range.start.0 < times.end && times.start < range.end.0
}

impl World {
    /// A backfill that began at `began` has succeeded. Of `cqs`, those that read it owe rows too.
    pub fn promise(&mut self, watch: &Watch, end: &BackfillEvent, began: i64, cqs: &[usize]) {
        let (mut number, mut times) = (number(watch.token), watch.range.start.0..watch.range.end.0);
        loop {
            self.note(format_args!("CQ {number} owes {times:?}"));
            self.cqs[number].promises.push((times.clone(), began));
            let series = self.cqs[number].series;
            let reads = |cq: &Cq| self.kinds[cq.series].source == series && !cq.was_detached;
            let Some(&reader) = cqs.iter().find(|other| reads(&self.cqs[**other])) else {
                return;
            };
            let kind = self.kinds[self.cqs[reader].series];
            let new = &self.cqs[reader].new;
            let id = &new.definition.id;
            // Its history is owed unless the command has said otherwise.
            let first = match end.held.contains(id) || end.partly_loaded.contains(id) {
                true => times.start.max(new.created.0),
                false => times.start,
            };
            if first >= times.end {
                return;
            }
            (number, times) = (reader, kind.bucket(first).start..times.end);
        }
    }

    /// Checks the rows of all windows that were due at `horizon`, but for the CQs that are `held`.
    /// Returns what it met, or the first row that is neither right nor reported.
    pub fn audit(
        &self,
        statuses: &[CqStatus],
        horizon: i64,
        held: impl Fn(&CqStatus) -> bool,
    ) -> Result<Vec<&'static str>, String> {
        let (mut met, mut floors) = (Vec::new(), <[Floors; 5]>::default());
        for status in statuses.iter().filter(|status| !held(status)) {
            let cq = &self.cqs[number(self.stored[&status.id].token)];
            let kind = self.kinds[cq.series];
            self.check_gaps(cq, status)?;
            if self.moved_from[cq.series].is_some() {
                met.push(self.audit_moved(status, horizon)?);
                continue;
            }
            let live = (kind.last_end(cq.new.created.0 - 1)..horizon, i64::MIN);
            for (times, late_until) in cq.promises.iter().chain([&live]) {
                let times = times.start..times.end.min(kind.last_end(horizon));
                for period in self.periods(cq, &times) {
                    let upstream = Some(&floors[kind.source]).filter(|_| !cq.was_detached);
                    let floor =
                        |times: &Times, late_until| self.floor(cq, times, late_until, upstream);
                    let own = floor(&period.times, *late_until);
                    let mut filled = period.fills_from.iter().map(|times| floor(times, i64::MIN));
                    let Some(least) = Some(own)
                        .filter(|own| *own > 0)
                        .or_else(|| filled.find(|one| *one > 0))
                    else {
                        continue;
                    };
                    let right = match own {
                        0 => "right filled row",
                        _ if kind.source != RAW => "right row of a chain",
                        _ if own > floor(&period.times, i64::MIN) => "right row with a late point",
                        _ => "right row",
                    };
                    let other = self.judge(cq, status, &period, least, own == 0)?;
                    met.push(other.unwrap_or(right));
                    if other.is_none() {
                        let floor = floors[cq.series].entry(period.times.start).or_default();
                        *floor = least.max(*floor);
                    }
                }
            }
        }
        Ok(met)
    }

    fn periods(&self, cq: &Cq, times: &Times) -> Vec<Period> {
        let kind = &self.kinds[cq.series];
        match kind.body {
            _ if times.is_empty() => Vec::new(),
            Body::Total => Vec::new(),
            Body::Copy => {
                let points = self.rows.points(RAW, times, times.end).into_iter();
                points
                    .map(|(time, _)| Period {
                        times: time..time + 1,
                        fills_from: Vec::new(),
                    })
                    .collect()
            }
            Body::Sum(..) | Body::Fill => kind.periods(times).collect(),
        }
    }

    fn floor(&self, cq: &Cq, times: &Times, late_until: i64, upstream: Option<&Floors>) -> i64 {
        if self.kinds[cq.series].source != RAW {
            return upstream.map_or(0, |floors| {
                floors.range(times.clone()).map(|(_, one)| one).sum()
            });
        }
        let late = self
            .rows
            .late
            .range(times.clone())
            .filter(|(_, came)| **came < late_until);
        (self.rows.punctual(times).count() + late.count()) as i64
    }

    /// `None` for a right row that others can build on, or else why it need not be one.
    fn judge(
        &self,
        cq: &Cq,
        status: &CqStatus,
        period: &Period,
        least: i64,
        may_be_filled: bool,
    ) -> Result<Option<&'static str>, String> {
        let (times, id) = (&period.times, &status.id);
        let cell = self.rows.targets[cq.series]
            .get(&times.start)
            .copied()
            .unwrap_or_default();
        let needs = period
            .fills_from
            .last()
            .map_or(times.start, |one| one.start)..times.end;
        let mut accepted = self.stored[id]
            .progress
            .ledger
            .ranges(PeriodState::Acknowledged);
        let mut reported = status.gaps.iter().map(|gap| gap.start..gap.end);
        // A monthly call may run for longer than a story lasts, and only then is it made good.
        let mut awaited = status
            .to_do
            .iter()
            .filter(|one| one.reason == Reason::LateCall && self.unit_ms > DAY_MS);
        Ok(
            if reported.any(|gap| touches(&gap, &needs)) && status.health != Health::Ok {
                Some("reported gap")
            } else if accepted.any(|gap| touches(&gap, &needs)) {
                Some("acknowledged gap")
            } else if cell.is_excused {
                Some("excused row")
            } else if cell
                .row
                .is_some_and(|row| row.value >= least && (may_be_filled || !row.is_filled))
            {
                None
            } else if cell.is_overtaken && awaited.any(|one| touches(&(one.start..one.end), times))
            {
                Some("row that awaits a late call")
            } else {
                let (health, ledger) = (status.health, &self.stored[id].progress.ledger);
                return Err(format!(
                    "{id} is {health:?}, and owes {least} for {times:?}: {cell:?} {ledger:?}"
                ));
            },
        )
    }

    /// A gap is no way out of work: each needs a cause.
    fn check_gaps(&self, cq: &Cq, status: &CqStatus) -> Result<(), String> {
        let (is_heir, ledger) = (self.is_heir(cq), &self.stored[&status.id].progress.ledger);
        let has_cause = |state| match state {
            PeriodState::Written | PeriodState::Done => true,
            PeriodState::Skipped => cq.discards() || cq.was_moved || is_heir,
            PeriodState::Expired => self.ttls_changed.is_some(),
            PeriodState::Failed => cq.was_backfilled,
            PeriodState::Partial => self.kinds[cq.series].source != RAW || cq.follows_by_name,
            PeriodState::Acknowledged => cq.was_acknowledged || (cq.discards() && !status.calendar),
        };
        match ledger.periods.iter().find(|(_, state)| !has_cause(*state)) {
            Some(gap) => Err(format!("{} has a gap without a cause: {gap:?}", status.id)),
            None => Ok(()),
        }
    }
}
