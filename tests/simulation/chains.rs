//! Judges a reader against the raw points: its row is no better than the rows that it adds up.

use iotdb_cq_shim::calendar::Timestamp;
use iotdb_cq_shim::internals::cq::Reason;

use crate::cqs::{Cq, number};
use crate::excuses::Excuse;
use crate::kinds::{DAY_MS, Period, RAW, SERIES, Times, home};
use crate::oracle::{Standing, Standings};
use crate::query::sum;
use crate::world::World;

/// In calm, a window that is this late waits for an operator.
const HELD_UP_MS: i64 = 13_000;

impl World {
    /// The reader's row is the sum of what it reads. Returns why it may not be `ok` all the same.
    pub fn check_input(
        &self,
        reader: &Cq,
        period: &Period,
        standings: &Standings,
        horizon: i64,
    ) -> Result<(), String> {
        let source = self.kinds[reader.series].source;
        if source == RAW || reader.was_detached || self.has_moved(source) {
            return Ok(());
        }
        let (kind, is_calendar) = (self.kinds[source], self.unit_ms > DAY_MS);
        let row = self.rows.cell(reader.target, period.time).row;
        let writers = (self.cqs.iter()).filter(|cq| cq.series == source && cq.was_stored);
        let first = writers.min_by_key(|cq| cq.stored_at);
        let (Some(first), due_until) = (first, kind.last_end(horizon)) else {
            return Ok(());
        };
        let is_forced = self.is_forced(number(reader.new.token), period.time);
        let due = period.times.start..due_until;
        for input in kind
            .periods(&due)
            .take_while(|input| input.time < period.times.end)
        {
            let input_row = self.rows.cell(source, input.time).row;
            let has_points = || !self.rows.source.points(&input.times, self.now()).is_empty();
            let is_missing = input_row.cq.is_none() && input_row.value.is_none();
            let fault = match standings[source].get(&input.time) {
                Some(Standing::Wrong) => "is wrong",
                // A reader doesn't wait for a window that ends after its own.
                Some(Standing::Overdue) if input.times.end <= kind.last_end(period.times.end) => {
                    "is overdue"
                }
                Some(Standing::Discarded) if is_calendar && !is_forced => "was skipped",
                Some(_) => continue,
                None if !is_missing
                    || !has_points()
                    || kind.bucket(input.time).end > period.times.end =>
                {
                    continue;
                }
                None if self.is_acknowledged(source, input.time) => continue,
                None if reader
                    .awaits_source_from
                    .is_some_and(|from| input.time >= from) =>
                {
                    "has no writer"
                }
                // On a stock ConfigNode, a CQ with fixed durations starts with a part too.
                None if is_calendar
                    && row.value.is_some()
                    && row.excuse.is_none()
                    && first.stored_at < row.seen_at
                    && self.knows_past(source)
                    && !self.has_run_or_will(source, input.time)
                    && !is_forced =>
                {
                    "has never run"
                }
                None => continue,
            };
            return Err(format!(
                "a reader is ok, and its input {fault}: {} {:?} reads {} {:?}: {row:?} {input_row:?}",
                SERIES[reader.series], period.times, SERIES[source], input.times
            ));
        }
        Ok(())
    }

    /// A call without an answer may have written in a gap or in a window that is held up, and no
    /// reader was told of that.
    pub fn reads_gap(&self, source: usize, times: &Times) -> bool {
        let Some(number) = self.writer_of(source) else {
            return false;
        };
        let progress = &self.stored[SERIES[source]].progress;
        let pending = self.cqs[number].schedule.occurrence(progress.next).unwrap();
        let range = Timestamp(times.start)..Timestamp(times.end);
        let mut states = progress.timeline.states().within(&range);
        let mut owed = progress.timeline.owed().within(&range);
        states.any(|(_, state)| !state.has_rows())
            // A monthly call may run for longer than a story lasts.
            || (self.unit_ms > DAY_MS && owed.any(|(_, why)| why.has(Reason::LateCall)))
            || (pending.start.0 < times.end && pending.execution.0 + HELD_UP_MS < self.now())
    }

    /// Whether the reader's own row has had a logged change in its input since.
    pub fn knows_of_correction(&self, reader: &Cq, period: &Period) -> bool {
        let (source, row) = (
            self.kinds[reader.series].source,
            self.rows.cell(reader.target, period.time).row,
        );
        let mut inputs = self.rows.targets[source].range(period.times.clone());
        row.cq == Some(number(reader.new.token))
            && inputs.any(|(time, _)| self.log.made(source, *time).any(|one| one.at > row.seen_at))
    }

    /// A revision that finds no row to write leaves no trace in the target, and the first window
    /// may be yet to come.
    fn has_run_or_will(&self, series: usize, time: i64) -> bool {
        let entry = &self.stored[SERIES[series]];
        let (schedule, progress) = (&self.cqs[number(entry.token)].schedule, &entry.progress);
        (self.has_login && progress.timeline.states().contains(Timestamp(time)))
            || schedule.occurrence(progress.next).unwrap().start.0 <= time
    }

    fn is_acknowledged(&self, series: usize, time: i64) -> bool {
        let writer = self.writer_of(series).map(|number| &self.cqs[number]);
        let accepted = writer.and_then(|cq| self.accepted(cq, &(time..time + 1)));
        accepted.is_some_and(|(standing, _)| standing == Standing::Sound)
    }

    /// Whether one CQ has written this series from the start, so that the shim knows what it lacks.
    fn knows_past(&self, series: usize) -> bool {
        let writer = self.writer_of(series).map(|number| &self.cqs[number]);
        writer.is_some_and(|cq| !cq.was_adopted && !self.is_successor(cq))
    }

    /// No shim knows that this row has changed, so none can have its readers follow.
    pub fn excuse_readers(&mut self, series: usize, time: i64, excuse: Excuse) {
        let now = self.now();
        for target in (0..SERIES.len()).filter(|one| *one != RAW) {
            if self.kinds[home(target)].source == series {
                let cells = self.rows.targets[target].range_mut(..=time);
                let rows = cells.flat_map(|(_, cell)| [&mut cell.row, &mut cell.flushed]);
                rows.filter(|row| time < row.until)
                    .for_each(|row| row.excuse = Some((excuse, now)));
            }
        }
    }

    /// The catalog has lost what it knew of these CQs' changes, by a restore, a DROP or damage.
    pub fn excuse_outdated(&mut self, is_meant: impl Fn(usize, usize) -> bool) {
        let now = self.now();
        for (target, source) in self.kinds.map(|kind| kind.source).into_iter().enumerate() {
            if source == RAW || !is_meant(target, source) {
                continue;
            }
            for (time, mut cell) in self.rows.targets[target].clone() {
                let right = sum(&self
                    .rows
                    .whole(source, &(time..cell.row.until.max(time)), now));
                for row in [&mut cell.row, &mut cell.flushed] {
                    if row.value != right.map(|sum| sum * row.price) {
                        row.excuse = Some((Excuse::Forgotten, now));
                    }
                }
                self.rows.targets[target].insert(time, cell);
            }
        }
    }

    /// A series has lost its writer, which had dealt with the windows up to `until`.
    pub fn lose_writer(&mut self, series: usize, until: i64) {
        for number in 0..self.cqs.len() {
            let cq = &self.cqs[number];
            if self.kinds[cq.series].source == series && self.writer_of(cq.target) == Some(number) {
                let cq = &mut self.cqs[number];
                cq.awaits_source_from = Some(until).filter(|_| !cq.was_acknowledged);
            }
        }
    }
}
