//! The raw points, with their history. What a TTL or a purge removes is hidden, not forgotten.

use std::collections::BTreeMap;

use crate::kinds::{RAW, Times};
use crate::world::World;

/// The value of a point that comes on time.
const USUAL: i64 = 4;

pub struct Source {
    unit_ms: i64,
    /// There is no point before this.
    pub first: i64,
    /// By a point's time: when it came, was lowered or was deleted, and its value since.
    edits: BTreeMap<i64, Vec<(i64, Option<i64>)>>,
    /// A purge, or a TTL that has since changed, has removed the points before this.
    pub removed_before: i64,
    /// The true time of the last purge.
    pub purged_at: i64,
    /// A point that came after the purge of its time.
    pub straggler: Option<i64>,
}

impl Source {
    pub fn new(unit_ms: i64, first: i64) -> Self {
        Self {
            unit_ms,
            first,
            edits: BTreeMap::new(),
            removed_before: i64::MIN,
            purged_at: i64::MIN,
            straggler: None,
        }
    }

    fn pace(&self) -> i64 {
        self.unit_ms * 2 / 5
    }

    /// The times of the points that come on time. They have holes, for FILL to fill.
    pub fn punctual(&self, times: &Times) -> impl Iterator<Item = i64> + use<> {
        let pace = self.pace();
        let first = (times.start.max(self.first) + pace - 1) / pace * pace;
        (first..times.end)
            .step_by(pace as usize)
            .filter(move |time| time / (4 * pace) % 5 != 3)
    }

    /// The times at which a point is, was or will be.
    pub fn times(&self, times: &Times) -> Vec<i64> {
        let mut all = Vec::from_iter(self.punctual(times));
        all.extend(self.edits.range(times.clone()).map(|(time, _)| *time));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The whole source with the changes up to `moment`, and with the punctual points yet to come.
    pub fn points(&self, times: &Times, moment: i64) -> Vec<(i64, i64)> {
        let value = |time: i64| {
            let mut edits = self.edits.get(&time).into_iter().flatten().rev();
            let punctual = (time % self.pace() == 0).then_some(USUAL);
            let edit = edits.find(|(at, _)| *at <= moment);
            Some((time, edit.map_or(punctual, |(_, value)| *value)?))
        };
        self.times(times).into_iter().filter_map(value).collect()
    }

    /// A moment for each state that the points in `times` have had since `since`.
    pub fn moments(&self, times: &Times, since: i64) -> impl Iterator<Item = i64> {
        let edits = self.edits.range(times.clone()).flat_map(|(_, all)| all);
        let later = edits.map(|(at, _)| *at).filter(move |at| *at >= since);
        later.chain([since - 1])
    }

    pub fn was_edited(&self, time: i64) -> bool {
        self.edits.contains_key(&time)
    }

    pub fn is_removed(&self, time: i64) -> bool {
        time < self.removed_before && self.straggler != Some(time)
    }

    pub fn remove_before(&mut self, time: i64) {
        self.removed_before = self.removed_before.max(time);
        self.straggler = self.straggler.filter(|straggler| *straggler >= time);
    }

    fn edit(&mut self, time: i64, now: i64, value: Option<i64>) {
        self.edits.entry(time).or_default().push((now, value));
    }
}

impl World {
    /// The punctual points that are left of the last 15 units.
    fn recent_points(&self) -> Vec<(i64, i64)> {
        let (now, pace) = (self.now(), self.rows.source.pace());
        let start = (now - 15 * self.unit_ms).max(self.rows.source.removed_before);
        let mut points = self.rows.visible(RAW, &(start.min(now - 1)..now - 1), now);
        points.retain(|(time, _)| time % pace == 0);
        points
    }

    /// Each is next to a punctual one, so that a hole stays a hole.
    pub fn add_late_points(&mut self) {
        let now = self.now();
        for (time, _) in self.recent_points() {
            if self.rng.u8(..10) == 0 && !self.rows.source.was_edited(time + 1) {
                self.rows.source.edit(time + 1, now, Some(1));
                self.count("late point");
                self.note(format_args!("a late point at {}", time + 1));
            }
        }
    }

    /// Lowers one point, or deletes those of up to three units.
    pub fn correct_points(&mut self) {
        let (now, points) = (self.now(), self.recent_points());
        let Some((time, value)) = self.rng.choice(points) else {
            return;
        };
        if value > 1 && self.rng.bool() {
            self.rows.source.edit(time, now, Some(value - 1));
            self.count("point lowered");
            return self.note(format_args!("the point at {time} is lowered"));
        }
        let times = time..now.min(time + self.rng.i64(1..3 * self.unit_ms));
        for (time, _) in self.rows.source.points(&times, now) {
            self.rows.source.edit(time, now, None);
        }
        self.count("points deleted");
        self.note(format_args!("the points in {times:?} are deleted"));
    }

    /// Deletes all raw points before a time. One may come late, far inside the purged time.
    pub fn purge(&mut self) {
        let (now, unit_ms) = (self.now(), self.unit_ms);
        let before = now - self.rng.i64(unit_ms..12 * unit_ms);
        self.rows.source.remove_before(before);
        self.rows.source.purged_at = now;
        self.count("purge");
        self.note(format_args!("the points before {before} are purged"));
        let source = &mut self.rows.source;
        let far = source.punctual(&(before - 14 * unit_ms..before - 12 * unit_ms));
        let time = far.last().map(|time| time + 2);
        if let Some(time) = time.filter(|time| !source.was_edited(*time) && self.rng.bool()) {
            source.edit(time, now, Some(1));
            source.straggler = Some(time);
            self.count("straggler");
            self.note(format_args!("a straggler at {time}"));
        }
    }
}
