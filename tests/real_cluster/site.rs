//! Meters that read 1.0 every hour, so that a month's sum is its hours, and the shim's change log.

use std::ops::{Deref, DerefMut};

use serde_json::Value;

use crate::fixture::{UTC, ok};
use crate::operator::Rewound;
use crate::readings::{hours, rows};
use crate::support::stand_in::{HOUR_MS, at};

/// The meters `root.db.{name}.*`, behind a shim that has the manual's login.
pub struct Site {
    deployment: Rewound,
    name: &'static str,
}

/// A value's time, its series, and what it was and became. `None` is no row.
pub type Change = (i64, String, Option<f64>, Option<f64>);

impl Site {
    pub fn at(time: &str, name: &'static str) -> Self {
        let mut deployment = Rewound::to(time);
        deployment.log_in_as_in_the_manual();
        Self { deployment, name }
    }

    pub fn meter(&self, meter: &str) -> String {
        format!("root.db.{}.{meter}", self.name)
    }

    /// Where the CQ `id` writes the figures of a meter.
    pub fn target(&self, id: &str, meter: &str) -> String {
        format!("root.out.{}.{id}.{meter}.s", self.name)
    }

    pub fn load(&self, meter: &str, from: &str, to: &str) {
        let points = hours(UTC, from, to).map(|hour| (hour * HOUR_MS, 1));
        ok(self.data_node(UTC).insert(&self.meter(meter), points));
    }

    /// On the hour it corrects a reading, and otherwise it adds one.
    pub fn write(&self, meter: &str, time: &str, value: i64) {
        let point = [(at(time), value)];
        ok(self.data_node(UTC).insert(&self.meter(meter), point));
    }

    pub fn delete(&self, meter: &str, from: &str, to: &str) {
        let (meter, from, to) = (self.meter(meter), at(from), at(to));
        self.execute(&format!(
            "DELETE FROM {meter}.s WHERE time >= {from} AND time < {to}"
        ));
    }

    /// A CQ that sums each meter by `period`: its readings, or what the CQ `source` has written.
    pub fn statement(&self, id: &str, period: &str, source: Option<&str>) -> String {
        let name = self.name;
        let (source, level) = match source {
            Some(source) => (format!("root.out.{name}.{source}"), 4),
            None => (format!("root.db.{name}"), 3),
        };
        format!(
            "CREATE CQ {id} RESAMPLE EVERY {period} BEGIN SELECT sum(s) \
             INTO root.out.{name}.{id}.${{{level}}}(s) FROM {source}.* \
             GROUP BY({period}) ALIGN BY DEVICE END"
        )
    }

    /// Creates the CQs `month` and `quarter`, and loads their rows.
    pub fn roll_up(&self, from: &str, to: &str) {
        self.execute(&self.statement("month", "1mo", None));
        self.execute(&self.statement("quarter", "3mo", Some("month")));
        self.backfill("month", from, to);
    }

    /// Requires these rows and no others, as pairs of date and figure.
    #[track_caller]
    pub fn has(&self, id: &str, meter: &str, expected: &[(&str, f64)]) {
        let expected = expected.iter().map(|(date, sum)| (at(date), vec![*sum]));
        let series = self.target(id, meter);
        assert_eq!(rows(self, &series), Vec::from_iter(expected), "{series}");
    }

    pub fn change(
        &self,
        (id, meter): (&str, &str),
        date: &str,
        old: impl Into<Option<f64>>,
        new: impl Into<Option<f64>>,
    ) -> Change {
        (at(date), self.target(id, meter), old.into(), new.into())
    }

    /// What `changes --json` lists, the oldest first.
    #[track_caller]
    pub fn log(&self, id: &str) -> Vec<Value> {
        serde_json::from_str(&self.cli(&["changes", id, "--json"])).unwrap()
    }

    /// The stored figures that the log says were changed or deleted.
    #[track_caller]
    pub fn replaced(&self, id: &str) -> Vec<Change> {
        let mut log = self.log(id);
        log.retain(|one| one["outcome"] == "made" && !one["old"].is_null());
        log.iter().map(change_of).collect()
    }

    /// The adjustments that stand.
    #[track_caller]
    pub fn adjustments(&self, id: &str) -> Vec<Change> {
        let log: Vec<Value> =
            serde_json::from_str(&self.cli(&["changes", id, "--adjustments", "--json"])).unwrap();
        let mut all = Vec::from_iter(log.iter().map(change_of));
        all.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        all
    }

    #[track_caller]
    pub fn held(&self, id: &str) -> Vec<Change> {
        let mut log = self.log(id);
        log.retain(|one| one["outcome"] == "held");
        log.iter().map(change_of).collect()
    }
}

fn change_of(entry: &Value) -> Change {
    (
        entry["time"].as_i64().unwrap(),
        entry["series"].as_str().unwrap().to_owned(),
        entry["old"].as_f64(),
        entry["new"].as_f64(),
    )
}

impl Deref for Site {
    type Target = Rewound;

    fn deref(&self) -> &Rewound {
        &self.deployment
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut Rewound {
        &mut self.deployment
    }
}
