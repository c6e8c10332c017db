//! What each row that is owed must hold, and whether the engine owns up to the rest.

use std::collections::BTreeMap;

use iotdb_cq_shim::internals::cq::{PeriodState, Reason, TimeRange};
use iotdb_cq_shim::internals::engine::{CqStatus, Health};
use iotdb_cq_shim::internals::iotdb::Replicas;

use crate::cqs::{Cq, number};
use crate::excuses::Excuse;
use crate::kinds::{Body, DAY_MS, Period, RAW, SERIES, Times};
use crate::promises::Promise;
use crate::query::sum;
use crate::world::World;

/// How a period stands. The worst comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// It is right, or an operator has accepted it, or it has an excuse.
    Sound,
    /// DISCARD has skipped it, which is ordinary for a CQ with fixed durations.
    Discarded,
    /// Its CQ is held up, and says so.
    Overdue,
    Wrong,
}

/// By series, and by the time of the row.
pub type Standings = [BTreeMap<i64, Standing>; SERIES.len()];

fn touches(range: &TimeRange, times: &Times) -> bool {
    range.start.0 < times.end && times.start < range.end.0
}

impl World {
    /// Checks the rows of all windows that were due at `horizon`. A CQ that is `held` may lack some.
    /// Returns what it met, or the first row that is neither right nor reported.
    pub fn audit(
        &self,
        statuses: &[CqStatus],
        horizon: i64,
        held: impl Fn(&CqStatus) -> bool,
    ) -> Result<Vec<&'static str>, String> {
        let (mut met, mut standings) = (Vec::new(), Standings::default());
        // Each comes after the one that it reads.
        for status in statuses {
            let Some(entry) = self.stored.get(&status.id) else {
                continue;
            };
            let (cq, is_held) = (&self.cqs[number(entry.token)], held(status));
            self.check_gaps(cq, status)?;
            if self.has_moved(cq.target) {
                met.extend(
                    (!is_held)
                        .then(|| self.audit_moved(status, horizon))
                        .transpose()?,
                );
                continue;
            }
            let source = self.kinds[cq.series].source;
            let seen = self.reads.beginnings.get(&source).copied();
            let first_point = self.beginning(source).max(seen.unwrap_or(i64::MIN));
            for (period, promise) in self.owed(cq, horizon) {
                if period.time < self.closed_until(cq.target) {
                    standings[cq.target].insert(period.time, Standing::Sound);
                    met.push("closed row");
                    continue;
                }
                let judged = self.judge(cq, status, (&period, &promise), first_point);
                let (mut standing, event) = match judged {
                    Err(_) if is_held => (Standing::Overdue, "row of a CQ that is held"),
                    judged => judged?,
                };
                if standing == Standing::Sound
                    && let Err(fault) = self.check_input(cq, &period, &standings, horizon)
                {
                    standing = match self.accepted(cq, &period.needs()) {
                        Some((accepted, _)) => accepted,
                        None if is_held && period.times.end > self.recorded_until(&status.id) => {
                            Standing::Overdue
                        }
                        None if status.health != Health::Ok => Standing::Wrong,
                        None => return Err(fault),
                    };
                }
                let worst = standings[cq.target].entry(period.time).or_insert(standing);
                *worst = standing.max(*worst);
                met.push(event);
            }
        }
        Ok(met)
    }

    fn judge(
        &self,
        cq: &Cq,
        status: &CqStatus,
        (period, promise): (&Period, &Promise),
        first_point: i64,
    ) -> Result<(Standing, &'static str), String> {
        let (kind, id) = (self.kinds[cq.series], &status.id);
        let (cell, needs) = (self.rows.cell(cq.target, period.time), period.needs());
        if cq.was_detached && kind.source != RAW {
            return Ok((Standing::Sound, "row of a reader that was told not to wait"));
        }
        let is_kept = self.may_be_kept(cq, period, first_point);
        let is_purged = kind.source == RAW && needs.start < self.rows.source.removed_before;
        let since = if is_kept || is_purged {
            i64::MIN
        } else {
            promise.since
        };
        let is_right = |since: i64| {
            // A second pass takes later points, and no later formula.
            let priced_since = if promise.reprices {
                since.min(promise.since)
            } else {
                i64::MIN
            };
            let mut prices = cq.prices_since(priced_since.max(period.times.start));
            prices.any(|price| self.holds(cq, period, since, price))
        };
        let is_passed = self.grace_ms > 0
            && !self.was_clock_wrong
            && self.restores == 0
            && !is_kept
            && !is_purged;
        let arrived = (period.times.end + self.grace_ms).min(self.now());
        if is_right(if is_passed { since.max(arrived) } else { since }) {
            let event = match cell.row.value {
                _ if is_passed
                    && self
                        .rows
                        .source
                        .moments(&needs, period.times.end)
                        .any(|at| (period.times.end..arrived).contains(&at)) =>
                {
                    "point on its way"
                }
                _ if !is_right(promise.since) => "row kept",
                None => "rightly no row",
                _ if kind.body == Body::Total => "right total",
                _ if kind.source != RAW => "right row of a chain",
                _ if cell.row.is_filled => "right filled row",
                _ if self.rows.source.moments(&needs, needs.end).count() > 1 => {
                    "right row with a correction"
                }
                _ => "right row",
            };
            return Ok((Standing::Sound, event));
        }
        // A total's row comes from its latest window, whichever that is by now.
        let needs = match kind.body {
            Body::Total => needs.start..i64::MAX,
            _ => needs,
        };
        let progress = &self.stored[id].progress;
        let mut reported = status.gaps.iter().map(|gap| gap.start..gap.end);
        // A monthly call may run for longer than a story lasts, and only then is it made good.
        let mut awaited = (status.to_do.iter())
            .filter(|one| one.reason == Reason::LateCall && self.unit_ms > DAY_MS);
        // What no shim can know of a row, it can't pass on to the readers.
        let inputs = self.rows.targets[kind.source].range(period.times.clone());
        let inherited = inputs.filter_map(|(_, input)| input.row.excuse).next();
        let excuse = cell
            .row
            .excuse
            .filter(|(why, at)| *at >= since || *why == Excuse::LostPoints)
            .or(inherited);
        let is_unfinished = cell.row.cq.is_some() && cell.row.until < period.times.end;
        // A gap in the later buckets of a sliding row doesn't make an excused one wrong.
        let reported_in = match excuse {
            Some(_) => period.time..period.time + 1,
            None => needs.clone(),
        };
        Ok(
            if reported.any(|gap| touches(&gap, &reported_in)) && status.health != Health::Ok {
                (Standing::Wrong, "reported gap")
            } else if let Some(accepted) = self.accepted(cq, &needs) {
                accepted
            } else if let Some((excuse, _)) = excuse {
                (Standing::Sound, excuse.event())
            } else if cell.row.value.is_none()
                && matches!(kind.body, Body::Copy | Body::Fill)
                && self.has_ever_expired(needs.start)
            {
                (Standing::Sound, Excuse::ExpiredPoint.event())
            } else if (cell.row.value.is_none() || cell.row.is_removed)
                && is_purged
                && self.has_login
                && self.rows.visible(RAW, &period.times, self.now()).is_empty()
            {
                // A revision has found neither a row nor a point.
                (Standing::Sound, Excuse::UnseenRemoval.event())
            } else if self
                .reads
                .agrees_by_chance(cq.series, period.time, &cell.row)
            {
                (Standing::Sound, Excuse::UnseenRemoval.event())
            } else if self.is_forced(number(cq.new.token), period.time)
                && self.lacks_points(kind.source, &needs)
            {
                (Standing::Sound, Excuse::Forced.event())
            } else if is_kept
                && is_unfinished
                && (self.restores > 0 || cell.row.cq != Some(number(cq.new.token)))
            {
                (Standing::Sound, Excuse::Forgotten.event())
            } else if kind.source != RAW
                && is_kept
                && (cell.row.is_removed || !self.knows_of_correction(cq, period))
            {
                (Standing::Sound, "row kept")
            } else if kind.source == RAW
                && self
                    .copies
                    .has_lost_any(&(needs.start..needs.end.max(cell.row.until)))
            {
                // No better row was spoilt, which each write has been checked for.
                (Standing::Sound, Excuse::LostPoints.event())
            } else if kind.source != RAW && self.reads_gap(kind.source, &period.times) {
                (Standing::Sound, "row over a gap")
            } else if cell.is_overtaken && awaited.any(|one| touches(&(one.start..one.end), &needs))
            {
                (Standing::Sound, "row that awaits a late call")
            } else {
                let right = self.figures(cq, period, &period.times, self.now());
                return Err(format!(
                    "a row is wrong: {id} is {:?}, and owes {right:?} at {:?} for {:?} by {promise:?}: {cell:?} {progress:?}",
                    status.health, cq.prices, period.times
                ));
            },
        )
    }

    /// With replicas and no login, a repeat of a row from the time of a crash is held.
    fn may_be_doubted(&self) -> bool {
        self.copies.state != Replicas::Single && !self.has_login && self.restarts > 0
    }

    fn lacks_points(&self, series: usize, times: &Times) -> bool {
        let visible = self.rows.visible(series, times, self.now());
        visible.is_empty() || visible != self.rows.whole(series, times, self.now())
    }

    fn has_ever_expired(&self, time: i64) -> bool {
        self.shortest_ttls_ms[RAW].is_some() && self.rows.is_hidden(RAW, time, self.now())
    }

    pub fn accepted(&self, cq: &Cq, times: &Times) -> Option<(Standing, &'static str)> {
        let timeline = &self.stored[SERIES[cq.series]].progress.timeline;
        let has = |state| timeline.ranges(state).any(|gap| touches(&gap, times));
        match has(PeriodState::Acknowledged) {
            true => Some((Standing::Sound, "acknowledged gap")),
            false => {
                has(PeriodState::Discarded).then_some((Standing::Discarded, "discarded window"))
            }
        }
    }

    /// The latest point at which a source may be taken to begin. A few before a long hole look
    /// like stragglers.
    pub fn beginning(&self, series: usize) -> i64 {
        let (first, now) = (self.first_point(series), self.now());
        let head = self.rows.visible(series, &(first..now + 1), now);
        let begins = |place: &usize| {
            let (time, gaps) = (head[*place].0, (head.len() - 1 - place) as i64);
            let usual = (head[head.len() - 1].0 - time)
                .checked_div(gaps)
                .unwrap_or(self.unit_ms);
            time - head[place - 1].0 > (10 * usual).min(3 * self.unit_ms)
        };
        let place = (1..head.len().min(12)).rfind(begins);
        place.map_or(first, |place| head[place].0)
    }

    /// Whether a shim may take it that the period has lost points, and so leave its row as it is.
    fn may_be_kept(&self, cq: &Cq, period: &Period, first_point: i64) -> bool {
        let (source, start) = (self.kinds[cq.series].source, period.needs().start);
        // It can learn of a change late, and by a clock that is fast. A TTL counts a little early.
        let is_near_ttl = |series: usize| {
            let reach = |ms| self.latest_wall() - ms + 1_000.max(ms / 100);
            self.shortest_ttls_ms[series].is_some_and(|ms| start < reach(ms))
        };
        let cells = self.rows.targets[cq.target].range(..first_point);
        let has_earlier_row = { cells }.any(|(_, cell)| cell.row.value.is_some());
        is_near_ttl(source)
            || is_near_ttl(cq.target)
            || (self.has_login && start <= first_point && has_earlier_row)
    }

    /// Whether the row is what its query gives at `price`, at some moment from `since` on.
    fn holds(&self, cq: &Cq, period: &Period, since: i64, price: i64) -> bool {
        let (kind, row) = (
            self.kinds[cq.series],
            self.rows.cell(cq.target, period.time).row,
        );
        // A window without points leaves the total of the one before.
        let is_empty = || self.figures(cq, period, &period.times, self.now()) == [None];
        if row.is_imported || (kind.body == Body::Total && is_empty()) {
            return true;
        }
        // Later windows take a sliding bucket further, and write over a total.
        let further = match kind.body {
            Body::Total => row.from..row.reach(),
            _ => period.times.start..row.reach(),
        };
        let further = Some(further).filter(|times| times.end > period.times.end);
        // A revision that finds the same figure for more of the bucket writes nothing.
        let compared = period.times.start
            ..kind
                .bucket(period.times.start)
                .end
                .min(kind.last_end(self.now()));
        let compared = Some(compared).filter(|times| {
            self.has_login && kind.body != Body::Copy && times.end > period.times.end
        });
        [period.times.clone()]
            .into_iter()
            .chain(further)
            .chain(compared)
            .any(|times| {
                let needs = period.needs().start.min(times.start)..times.end;
                let mut moments = self.rows.source.moments(&needs, since.max(times.end));
                moments.any(|moment| {
                    let mut figures = self.figures(cq, period, &times, moment).into_iter();
                    figures.any(|figure| {
                        figure.map(|sum| sum * price) == row.value
                            || (figure.is_none() && row.is_removed)
                    })
                })
            })
    }

    /// What the query gives at a price of 1. FILL gives what depends on where its window starts.
    /// A chain's source counts only as it is now, since a reader must follow each change.
    fn figures(&self, cq: &Cq, period: &Period, times: &Times, moment: i64) -> Vec<Option<i64>> {
        let sum_of = |times: &Times| match self.kinds[cq.series].source {
            RAW => sum(&self.rows.source.points(times, moment)),
            source => sum(&self.rows.whole(source, times, moment)),
        };
        if let Some(own) = sum_of(times) {
            return vec![Some(own)];
        }
        let mut earlier = period.fills_from.iter().enumerate();
        match earlier.find_map(|(place, times)| Some((place, sum_of(times)?))) {
            Some((place, filled)) if place < period.fills_owed => vec![Some(filled)],
            Some((_, filled)) => vec![Some(filled), None],
            None => vec![None],
        }
    }

    /// A gap is no way out of work: each needs a cause.
    fn check_gaps(&self, cq: &Cq, status: &CqStatus) -> Result<(), String> {
        let (is_successor, timeline) = (
            self.is_successor(cq),
            &self.stored[&status.id].progress.timeline,
        );
        let has_cause = |state| match state {
            PeriodState::Written | PeriodState::Done => true,
            PeriodState::Skipped => {
                // FILL can't leave out another formula's rows while the login fails.
                let is_fenced =
                    cq.first_period > i64::MIN && self.kinds[cq.series].body == Body::Fill;
                is_fenced
                    || self.closed.has_happened
                    || cq.discards()
                    || cq.was_moved
                    || is_successor
            }
            PeriodState::Expired => self.ttls_changed.is_some(),
            PeriodState::Failed => cq.was_backfilled,
            PeriodState::Partial => {
                let kind = self.kinds[cq.series];
                kind.source != RAW
                    || cq.follows_by_name
                    || (kind.body == Body::Fill && cq.was_resumed)
            }
            PeriodState::Discarded => {
                cq.discards() && (!status.calendar || self.has_moved(cq.target))
            }
            PeriodState::Acknowledged => cq.was_acknowledged || self.closed.has_happened,
            PeriodState::Wrong => self.has_login,
            // A period before `effective` may have no query.
            PeriodState::Held => {
                self.has_login || self.may_be_doubted() || cq.first_period > i64::MIN
            }
        };
        match timeline
            .states()
            .iter()
            .find(|(_, state)| !has_cause(*state))
        {
            Some(gap) => Err(format!("a gap has no cause: {} {gap:?}", status.id)),
            None => Ok(()),
        }
    }
}
