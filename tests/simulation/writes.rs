//! Checks each row as a DataNode writes it: it is no worse than the one before, and it is logged.

use iotdb_cq_shim::calendar::Timestamp;

use crate::calls::Decision;
use crate::excuses::Excuse;
use crate::kinds::{Body, RAW, SERIES, home};
use crate::rows::{Cell, Lack, Row};
use crate::world::World;

/// A call, or a statement of the login.
pub struct Writer {
    pub decision: Decision,
    pub target: usize,
    /// It is a call, which can't delete.
    pub is_plain: bool,
    /// Its shim's lease outlived its term, which the design excludes. Such a shim may send what
    /// it likes, and must only be kept from the store.
    pub is_rogue: bool,
    /// No shim waits for it any longer.
    pub is_late: bool,
}

impl World {
    pub fn write(&mut self, writer: &Writer, time: i64, mut new: Row) {
        let (target, number, now) = (writer.target, writer.decision.number, self.now());
        let (old, stored) = (
            self.rows.cell(target, time),
            self.rows.stored(target, time, now),
        );
        let is_void = writer.is_plain && new.value.is_none();
        let changes = !is_void && stored != new.value;
        // A live run can overtake a revision of a period that is still open.
        let is_stale = new.seen_at < old.row.seen_at && !self.is_final(writer, time);
        let is_overtaken = changes && (old.last_write > number || is_stale);
        self.note(format_args!(
            "write {number} puts {:?} over {stored:?} at {} {time}..{}",
            new.value, SERIES[target], new.until
        ));

        let mut excuse = new
            .lack
            .and_then(|lack| self.judge_lack(writer, time, lack, &new));
        if writer.is_rogue {
            excuse = Some(Excuse::SecondLeader).filter(|_| changes).or(excuse);
        } else if changes {
            if writer.is_plain
                && writer.decision.term < self.closed.term
                && time < self.closed_until(target)
            {
                self.closed.overtaken.insert((target, time));
            }
            self.check_open(target, time, new.value);
            self.check_effective(target, time, &new);
            self.check_logged(writer, time, new.value, is_overtaken);
            self.check_price(writer, time, &new);
            self.check_not_worse(writer, time, &new, is_overtaken);
        }
        if writer.is_plain {
            self.check_bucket(writer, time, &new);
        }
        if is_overtaken && writer.is_late && self.kind(target).body == Body::Total {
            excuse = Some(Excuse::LateTotal);
        }
        // A live window's first buckets, which have calls of their own, look like a refresh.
        let is_refresh = new.is_refresh && new.cq.is_some_and(|cq| self.cqs[cq].refreshes);
        let is_whole = || !is_refresh && new.until == self.kind(target).bucket(time).end;
        let is_unheard = writer.is_late || writer.decision.term != self.term;
        // After a new schedule, a live call has no repeat to overtake it.
        let is_superseded = is_overtaken || (changes && stored.is_some() && self.has_moved(target));
        if is_superseded && is_unheard && writer.is_plain && time > 0 && is_whole() {
            self.excuse_readers(target, time, Excuse::LateWindow);
        }
        if changes && writer.is_plain && new.cq != self.writer_of(target) {
            self.excuse_readers(target, time, Excuse::NoWriter);
        }
        if changes && self.writer_of(target).is_none() {
            excuse = Some(Excuse::NoWriter);
        }
        if let Some(excuse @ (Excuse::NoWriter | Excuse::SecondLeader)) = excuse {
            self.excuse_readers(target, time, excuse);
        }
        // FILL has nothing for a call's first buckets, and leaves them as an earlier call did.
        let starts_later = self.kind(target).body == Body::Fill && new.from > old.row.from;
        if is_void && (old.row.value.is_some() || (starts_later && old.row.cq.is_some())) {
            let is_old = old.row.value.is_some() && !(old.row.is_filled && starts_later);
            let needs_revision = self.has_login && self.is_final(writer, time);
            let is_leftover = is_old && new.lack.is_none() && !needs_revision;
            excuse = (is_leftover && !old.row.is_imported)
                .then_some(Excuse::Leftover)
                .or(excuse.filter(|_| {
                    old.row.until < new.until
                        || old.row.is_early()
                        || old.row.lack == Some(Lack::Lag)
                        || self.kind(target).source != RAW
                }));
            new = old.row;
        } else if !changes && old.last_write > number && new.until < old.row.until {
            // A late call that writes the same figure leaves the row as the later one computed it.
            new = old.row;
        } else {
            new.write = number;
        }
        new.excuse = excuse.map(|excuse| (excuse, now)).or(new.excuse);

        let is_unrecorded = is_void && (old.is_unrecorded || !self.was_recorded(target, time));
        let cell = self.rows.targets[target].entry(time).or_default();
        cell.is_unrecorded = is_unrecorded;
        (cell.row, cell.last_write) = (new, cell.last_write.max(number));
        cell.is_overtaken |= is_overtaken;
        cell.final_since
            .take_if(|_| changes && writer.is_plain && stored.is_none());
        if changes && (is_overtaken || writer.is_late || writer.is_rogue) {
            cell.disturbed_at = Some(now);
        }
        for (has_happened, event) in [
            (new.is_refresh, "refreshed"),
            (is_overtaken, "call overtaken"),
            (changes && new.value.is_none(), "row deleted"),
        ] {
            if has_happened {
                self.count(event);
            }
        }
    }

    pub fn is_final(&self, writer: &Writer, time: i64) -> bool {
        // Each window writes over a total's one row.
        let final_since = self.rows.cell(writer.target, time).final_since;
        self.kind(writer.target).body != Body::Total
            && final_since.is_some_and(|since| since < writer.decision.number)
    }

    fn check_bucket(&mut self, writer: &Writer, time: i64, new: &Row) {
        let (kind, id) = (self.kind(writer.target), SERIES[writer.target]);
        if matches!(kind.body, Body::Copy | Body::Total) || self.has_moved(writer.target) {
            return;
        }
        let whole = kind.bucket(time);
        self.require(
            whole.start == time && new.until <= whole.end,
            format_args!("{time}..{} is no bucket of {id}", new.until),
        );
    }

    /// A row was computed from a part of its points.
    fn judge_lack(&mut self, writer: &Writer, time: i64, lack: Lack, new: &Row) -> Option<Excuse> {
        let (target, id) = (writer.target, SERIES[writer.target]);
        let old = self.rows.cell(target, time).row;
        let stored = self.rows.stored(target, time, self.now());
        let spoils = stored.is_some()
            && stored != new.value
            && (new.value.is_some() || !writer.is_plain)
            && old.excuse.is_none();
        let is_copy = self.kind(target).body == Body::Copy;
        let fault = match lack {
            _ if writer.is_rogue => return Some(Excuse::SecondLeader),
            Lack::Lag | Lack::Loss => return self.judge_replica(writer, time, new),
            Lack::Hidden => "a hidden source",
            _ if self.is_forced(new.cq?, time) => {
                self.saw("forced over removed points");
                return Some(Excuse::Forced);
            }
            Lack::KnownTtl if is_copy && !spoils => return Some(Excuse::ExpiredPoint),
            Lack::KnownTtl => "points that a TTL had cut into",
            Lack::Removal
                if spoils
                    && self.rows.source.purged_at < new.seen_at
                    && self.shows_removal(writer, time) =>
            {
                "what a purge had left"
            }
            Lack::Removal => return Some(Excuse::UnseenRemoval),
        };
        self.require(
            false,
            format_args!("a row was computed from {fault}: {id} {time} from {old:?} to {new:?}"),
        );
        None
    }

    /// Whether a shim that revises this row can see rows from before the first remaining point.
    fn shows_removal(&self, writer: &Writer, time: i64) -> bool {
        let (target, now) = (writer.target, self.now());
        let source = self.kind(target).source;
        let first_point = self.first_point(source);
        let straggler = self.rows.source.straggler.filter(|_| source == RAW);
        // Only the hole after it tells a straggler from a first point.
        let rest = self.rows.visible(source, &(first_point..now), now).len() as i64;
        let is_apart =
            |time| rest > 3 && first_point - time > 10 * (now - first_point) / (rest - 2);
        let mut earlier = self.rows.targets[target].range(..first_point);
        let is_earlier = |(time, cell): (&i64, &Cell)| {
            cell.row.until <= first_point
                && self.rows.stored(target, *time, now).is_some()
                && straggler.is_none_or(|one| !(*time..cell.row.until).contains(&one))
        };
        self.has_login
            && self.is_final(writer, time)
            && straggler.is_none_or(is_apart)
            && earlier.any(is_earlier)
    }

    /// The time of the first point that is left in a series, stragglers aside.
    pub fn first_point(&self, series: usize) -> i64 {
        let (now, source) = (self.now(), &self.rows.source);
        let start = match series {
            RAW => source.first.max(source.removed_before),
            _ => 0,
        };
        let points = self.rows.visible(series, &(start..now + 1), now);
        points.first().map_or(now, |(time, _)| *time)
    }

    pub fn is_forced(&self, number: usize, time: i64) -> bool {
        let mut backfills = self.cqs[number].backfills.iter();
        backfills.any(|one| one.force && one.reach.contains(&time))
    }

    /// Only a backfill gives a final row a newer formula. Where the store never heard of that, the
    /// row gets its own back.
    fn check_price(&mut self, writer: &Writer, time: i64, new: &Row) {
        let cell = self.rows.cell(writer.target, time);
        let old = cell.row;
        let Some(cq) = new.cq.filter(|_| new.cq == old.cq).map(|cq| &self.cqs[cq]) else {
            return;
        };
        let (Some(_), Some(_)) = (old.value, new.value) else {
            return;
        };
        // A call with FILL can't leave out the first buckets of its window.
        let writes_window = writer.is_plain && self.kind(writer.target).body == Body::Fill;
        if writes_window
            || Some(old.seen_at) <= cq.retargeted_at
            || cell.is_overtaken
            || cell.disturbed_at >= Some(old.seen_at)
        {
            return;
        }
        let mut backfills = cq.backfills.iter();
        let is_asked = backfills.any(|one| one.price == new.price && one.reach.contains(&time))
            || cq
                .first_periods
                .get(&new.price)
                .is_some_and(|first| *first <= time);
        // A filled value comes from the window before, which may have had another formula.
        let is_final = self.is_final(writer, time)
            && !self.was_skipped(writer.target, time)
            && !old.is_early()
            && !old.is_refresh
            && !old.is_filled
            && !new.is_filled;
        if is_final && new.price == old.price && new.price != cq.price() {
            self.count("revised at an earlier price");
        }
        self.require(
            new.price <= old.price || !is_final || is_asked,
            format_args!(
                "a row was repriced: {} {time} from {old:?} to {new:?}",
                SERIES[writer.target]
            ),
        );
    }

    /// A row there is from a call without an answer, so its period has had no formula yet.
    fn was_skipped(&self, target: usize, time: i64) -> bool {
        let instant = Timestamp(time)..Timestamp(time + 1);
        self.stored.get(SERIES[home(target)]).is_some_and(|entry| {
            (entry.progress.timeline.states().within(&instant)).any(|(_, state)| !state.has_run())
        })
    }

    /// Whether the store has the period as one with rows.
    pub fn was_recorded(&self, target: usize, time: i64) -> bool {
        let instant = Timestamp(time)..Timestamp(time + 1);
        self.stored.get(SERIES[home(target)]).is_some_and(|entry| {
            (entry.progress.timeline.states().within(&instant)).any(|(_, state)| state.has_rows())
        })
    }

    fn check_not_worse(&mut self, writer: &Writer, time: i64, new: &Row, is_overtaken: bool) {
        let (target, id) = (writer.target, SERIES[writer.target]);
        let cell = self.rows.cell(target, time);
        let (old, now) = (cell.row, self.now());
        if self.rows.stored(target, time, now).is_none() {
            return;
        }
        let writer_of = self.writer_of(target);
        if old.is_imported {
            let is_forced = new
                .cq
                .or(writer_of)
                .is_some_and(|cq| self.is_forced(cq, time));
            return self.require(
                is_forced,
                format_args!("an imported row was lost: {id} {time} to {new:?}"),
            );
        }
        let is_shorter = new.reach() < old.reach();
        if new.cq.is_none() || (!is_shorter && new.seen_at >= old.seen_at) {
            return;
        }
        // These must be made good by the end. After a step back of the clock, a shim knows only
        // from its store how far rows were computed. A total goes through each live window.
        let namesakes = self.cqs.iter().filter(|cq| cq.series == home(target));
        let is_unrecorded = new.until > self.recorded_until(SERIES[home(target)]);
        let is_for_a_while = is_overtaken
            || (self.kind(target).body == Body::Total && (old.is_refresh || is_unrecorded))
            || cell.disturbed_at >= Some(new.seen_at)
            || (self.has_moved(target) && old.until > new.until)
            || ((writer.decision.is_clock_slow || old.is_early())
                && old.until > self.recorded_until(SERIES[home(target)]))
            || (writer.decision.is_clock_slow && new.is_refresh)
            || (old.is_refresh && { namesakes }.any(|cq| cq.has_refresh_ended));
        self.require(
            is_for_a_while,
            format_args!("a row got worse: {id} {time} from {old:?} to {new:?}"),
        );
    }

    /// A shim that meets a right clock only now can't tell that windows which are due ran early.
    pub fn excuse_early_rows(&mut self) {
        let now = self.now();
        let cells = self
            .rows
            .targets
            .iter_mut()
            .flat_map(|all| all.values_mut());
        for row in cells.flat_map(|cell| [&mut cell.row, &mut cell.flushed]) {
            if row.is_early() && row.until <= now + 2_500 {
                row.excuse = Some((Excuse::FastClock, now));
            }
        }
    }

    /// Loses some of the writes that were not flushed.
    pub fn lose_rows(&mut self) {
        let now = self.now();
        for (target, name) in SERIES.into_iter().enumerate() {
            let (writer, mut lost, mut changed) = (self.writer_of(target), Vec::new(), Vec::new());
            for (time, cell) in &mut self.rows.targets[target] {
                if cell.row.write != cell.flushed.write && self.rng.u8(..4) > 0 {
                    // A refresh may have come before the first period that is owed.
                    let was_refreshed = (cell.row.cq.map(|cq| &self.cqs[cq]))
                        .is_some_and(|cq| cq.refreshes && *time < cq.live_from);
                    let is_orphan =
                        writer.is_none() || cell.row.cq.is_some_and(|cq| Some(cq) != writer);
                    changed.extend(
                        (cell.row.value != cell.flushed.value && !is_orphan)
                            .then_some((*time, cell.flushed.value)),
                    );
                    (cell.row, cell.disturbed_at) = (cell.flushed, Some(now));
                    if is_orphan {
                        cell.row.excuse = Some((Excuse::NoWriter, now));
                    }
                    lost.push((*time, is_orphan || was_refreshed));
                }
            }
            for (time, value) in changed {
                self.check_open(target, time, value);
            }
            for (time, _) in lost.iter().filter(|(_, is_orphan)| *is_orphan) {
                self.excuse_readers(target, *time, Excuse::NoWriter);
            }
            if !lost.is_empty() {
                self.count("row lost");
                self.note(format_args!("{name} loses {lost:?}"));
            }
        }
    }

    /// Gives a target history from before the first raw point, as another tool would.
    pub fn import_rows(&mut self, target: usize) {
        let (kind, first) = (self.kinds[target], self.rows.source.first);
        if kind.source != RAW || kind.body == Body::Total {
            return;
        }
        let history = first - 12 * self.unit_ms..first + 1;
        for period in kind.periods(&history).filter(|one| one.times.end <= first) {
            let row = Row {
                value: Some(self.rng.i64(100..1_000)),
                until: period.times.end,
                seen_at: self.now(),
                is_imported: true,
                ..Row::default()
            };
            let cell = self.rows.targets[target]
                .entry(period.times.start)
                .or_default();
            (cell.row, cell.flushed, cell.final_since) = (row, row, Some(0));
            self.count("row imported");
        }
    }
}
