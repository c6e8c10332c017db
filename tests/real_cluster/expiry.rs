//! No kind of run replaces a right row with what a TTL has left of its period.
//!
//! A DataNode judges a TTL by the real clock. So these months are laid out from today, and a TTL is
//! set only when the shim's clock is about to return to the real time.

use std::ops::Range;
use std::time::SystemTime;

use chrono::{DateTime, Months, TimeDelta, Utc};
use iotdb_cq_shim::calendar::Precision;
use serde_json::json;

use crate::fixture::{Numbers, UTC, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{load, sum, summed, summing};
use crate::support::stand_in::HOUR_MS;
use crate::support::wait_until;

const DAY_MS: i64 = 24 * HOUR_MS;
/// Four years, so that a February 29 has its like.
const ANCHOR_MONTHS_AGO: i32 = 48;

fn now_ms() -> i64 {
    Precision::Ms.timestamp(SystemTime::now()).0
}

/// A CQ that sums `root.db.{id}`. Its month 0 began five days ago, and has one day of points.
struct Billing {
    deployment: Rewound,
    id: &'static str,
    anchor: DateTime<Utc>,
}

impl Billing {
    /// The shim's clock starts in `month`. The CQ is not created yet.
    fn in_month(month: i32, id: &'static str) -> Self {
        let this_hour = DateTime::from_timestamp_millis(now_ms() / HOUR_MS * HOUR_MS).unwrap();
        let anchor = this_hour - TimeDelta::days(5) - Months::new(ANCHOR_MONTHS_AGO as u32);
        let billing = Self {
            deployment: Rewound::to_ms(edge(anchor, month) * HOUR_MS + DAY_MS),
            id,
            anchor,
        };
        let hours = billing.edge(-5)..billing.edge(0) + 24;
        load(&billing.deployment, &billing.source(), hours);
        billing
    }

    fn source(&self) -> String {
        format!("root.db.{}", self.id)
    }

    fn target(&self) -> String {
        format!("root.out.{}", self.id)
    }

    fn resample(&self, range: &str) -> String {
        let boundary = self.anchor.timestamp_millis();
        format!("EVERY 1mo BOUNDARY {boundary} RANGE {range}")
    }

    fn statement(&self, range: &str) -> String {
        summing(self.id, &self.resample(range), &self.source(), "1mo")
    }

    fn create(self, range: &str) -> Self {
        self.deployment.execute(&self.statement(range));
        self
    }

    fn edge(&self, month: i32) -> i64 {
        edge(self.anchor, month)
    }

    fn edge_ms(&self, month: i32) -> i64 {
        self.edge(month) * HOUR_MS
    }

    fn row(&self, month: i32) -> Numbers {
        sum(self.edge(month)..self.edge(month + 1).min(self.edge(0) + 24))
    }

    fn run_until(&self, month: i32) {
        self.deployment.clock.set(self.edge_ms(month) + DAY_MS);
        self.deployment.await_all_well();
    }

    fn return_to_today(&self) {
        self.deployment.clock.set(now_ms());
        wait_until("the CQ to go on", || {
            self.deployment.listed(self.id)["next_execution"] == self.edge_ms(1)
        });
    }

    /// On the DataNode's own port.
    fn set_ttl(&self, path: &str, days: i64) {
        let statement = format!("SET TTL TO {path} {}", days * DAY_MS);
        ok(self.deployment.cq_port(UTC).execute(&statement));
    }

    #[track_caller]
    fn has_rows_for(&self, months: impl IntoIterator<Item = i32>) {
        let expected = Vec::from_iter(months.into_iter().map(|month| self.row(month)));
        assert_eq!(summed(&self.deployment, self.id), expected);
    }

    #[track_caller]
    fn has_expired(&self, months: Range<i32>) {
        let (start, end) = (self.edge_ms(months.start), self.edge_ms(months.end));
        let gap = json!({"start": start, "end": end, "state": "expired"});
        assert_eq!(self.deployment.listed(self.id)["gaps"], json!([gap]));
    }

    #[track_caller]
    fn is_incomplete_until_acknowledged(&self) {
        let deployment = &self.deployment;
        deployment.await_trouble(self.id, "incomplete", "a TTL removed points");
        deployment.cli(&["acknowledge", self.id]);
        deployment.await_all_well();
    }

    #[track_caller]
    fn is_refused_with(&self, words: &[&str]) {
        let mut session = self.deployment.sql_port(UTC);
        let (_, message) = refusal(&mut session, &self.statement("1mo"));
        assert!(words.iter().all(|one| message.contains(one)), "{message}");
        assert!(!self.deployment.lists(self.id));
    }
}

/// The hour at which a month begins.
fn edge(anchor: DateTime<Utc>, month: i32) -> i64 {
    (anchor + Months::new((ANCHOR_MONTHS_AGO + month) as u32)).timestamp() / 3_600
}

/// The first hour that a TTL keeps now.
fn oldest_hour(ttl_days: i64) -> i64 {
    (now_ms() - ttl_days * DAY_MS) / HOUR_MS + 1
}

#[test]
fn a_live_run_leaves_an_expired_month_alone_and_writes_the_new_one() {
    let billing = Billing::in_month(-2, "overlapping").create("2mo");
    billing.run_until(-1);
    billing.set_ttl(&billing.source(), 45);
    billing.return_to_today();
    billing.has_rows_for(-3..0);
    billing.deployment.await_all_well();
}

#[test]
fn a_refresh_leaves_an_expired_month_alone() {
    let billing = Billing::in_month(-1, "refreshed").create("3mo");
    let deployment = &billing.deployment;
    billing.return_to_today();
    billing.set_ttl(&billing.source(), 60);
    deployment.cli(&["set", billing.id, "--refresh", "1h"]);
    wait_until("a refresh", || summed(deployment, billing.id).len() == 4);
    billing.has_rows_for(-3..1);
    deployment.await_all_well();
}

#[test]
fn after_downtime_the_expired_months_are_reported_and_the_cq_goes_on() {
    let mut billing = Billing::in_month(-4, "downtime").create("1mo");
    billing.run_until(-3);
    billing.set_ttl(&billing.source(), 45);
    ok(billing.deployment.shim.stop());
    billing.deployment.clock.set(now_ms());
    billing.deployment.start_shim();
    billing.return_to_today();
    billing.has_rows_for([-4, -1]);
    billing.has_expired(-3..-1);
    billing.is_incomplete_until_acknowledged();
}

#[test]
fn an_older_backup_does_not_run_expired_months_again() {
    let billing = Billing::in_month(-4, "restored").create("1mo");
    let (deployment, folder) = (&billing.deployment, tempfile::tempdir().unwrap());
    let backup = folder.path().join("backup");
    deployment.cli(&["snapshot", "export", backup.to_str().unwrap()]);
    billing.return_to_today();
    deployment.execute("DROP CQ restored");
    billing.set_ttl(&billing.source(), 45);

    deployment.cli(&["snapshot", "import", backup.to_str().unwrap()]);
    billing.return_to_today();
    billing.has_rows_for(-4..0);
    // The backup can't know that they were written.
    billing.has_expired(-4..-1);
    billing.is_incomplete_until_acknowledged();
}

#[test]
fn adoption_from_an_older_snapshot_does_not_run_expired_days_again() {
    let billing = Billing::in_month(-1, "adopted");
    let (deployment, id) = (&billing.deployment, billing.id);
    // Its days end half a day from now, so the ConfigNode runs none of them.
    let first = billing.edge(0) - 5 * 24 + 12;
    deployment.clock.set((first + 1) * HOUR_MS);
    let resample = format!("EVERY 1d BOUNDARY {}", first * HOUR_MS);
    deployment.execute(&summing(id, &resample, &billing.source(), "1d"));
    load(deployment, &billing.source(), first..first + 9 * 24);
    let folder = tempfile::tempdir().unwrap();
    let snapshot = folder.path().join("cq_info.snapshot");
    let snapshot = snapshot.to_str().unwrap();
    deployment.cli(&["snapshot", "export", snapshot, "--format", "legacy"]);
    deployment.clock.set(now_ms());
    deployment.await_all_well();
    deployment.cli(&["handback", id]);
    billing.set_ttl(&billing.source(), 3);

    deployment.cli(&["adopt", snapshot, id]);
    wait_until("the CQ to catch up", || deployment.listed(id)["due"] == 0);
    let days = (0..9).map(|day| sum(first + day * 24..first + (day + 1) * 24));
    assert_eq!(summed(deployment, id), Vec::from_iter(days));
    billing.is_incomplete_until_acknowledged();
}

#[test]
fn a_ttl_that_would_cut_every_month_is_refused_at_create() {
    let billing = Billing::in_month(0, "short_lived");
    billing.set_ttl(&billing.source(), 20);
    billing.is_refused_with(&["TTL of 20d", &billing.source(), "32d", "days"]);
    billing.set_ttl(&billing.source(), 32);
    billing.set_ttl(&billing.target(), 30);
    billing.is_refused_with(&["TTL of 30d", &billing.target(), "32d"]);
    billing.set_ttl(&billing.target(), 32);
    billing.create("1mo").deployment.await_all_well();
}

#[test]
fn a_later_ttl_on_the_source_is_reported_at_once_and_only_force_writes_a_part() {
    let billing = Billing::in_month(-1, "shortened").create("1mo");
    let (deployment, id) = (&billing.deployment, billing.id);
    billing.set_ttl(&billing.source(), 20);
    deployment.await_trouble(id, "at_risk", "TTL of 20d");
    billing.return_to_today();
    billing.has_expired(-1..0);
    let message = deployment.refuses(&["backfill", id, "--last", "1"]);
    assert!(message.contains("--force"), "{message}");
    billing.has_rows_for([]);

    let before = oldest_hour(20);
    deployment.cli(&["backfill", id, "--last", "1", "--force"]);
    let part = |from| vec![(billing.edge_ms(-1), sum(from..billing.edge(0)).1)];
    let rows = summed(deployment, id);
    assert!(
        (before..=oldest_hour(20)).any(|from| rows == part(from)),
        "{rows:?}"
    );
}

/// A TTL takes half of the last month's points, and is then raised. `then` follows.
fn backfill_after_a_raised_ttl(id: &'static str, has_login: bool, then: fn(&Billing)) {
    let mut billing = Billing::in_month(-1, id).create("1mo");
    if has_login {
        billing.deployment.log_in_as_in_the_manual();
    }
    let (deployment, source) = (&billing.deployment, billing.source());
    billing.return_to_today();
    billing.has_rows_for([-1]);
    billing.set_ttl(&source, 20);
    deployment.await_trouble(id, "at_risk", "TTL of 20d");
    // As a compaction would.
    let oldest = oldest_hour(20) * HOUR_MS;
    deployment.execute(&format!("DELETE FROM {source}.s WHERE time < {oldest}"));
    billing.set_ttl(&source, 400);
    deployment.await_health(id, "ok");
    then(&billing);

    let message = deployment.refuses(&["backfill", id, "--last", "1"]);
    assert!(message.contains("--force"), "{message}");
    billing.has_rows_for([-1]);
    deployment.await_all_well();
}

#[test]
fn a_month_that_a_ttl_has_cut_stays_after_the_ttl_is_raised() {
    backfill_after_a_raised_ttl("raised", true, |_| {});
    backfill_after_a_raised_ttl("raised_blind", false, |_| {});
    backfill_after_a_raised_ttl("raised_replaced", false, |billing| {
        let other = billing.statement("1mo").replace("sum(s)", "sum(s) * 2");
        (billing.deployment).execute(&other.replace("CREATE", "CREATE OR REPLACE"));
    });
}

#[test]
fn a_later_ttl_on_the_target_expires_the_month_and_the_cq_goes_on() {
    let billing = Billing::in_month(-1, "unkept").create("1mo");
    let (deployment, id) = (&billing.deployment, billing.id);
    billing.set_ttl(&billing.target(), 30);
    deployment.await_trouble(id, "at_risk", "TTL of 30d");
    billing.return_to_today();
    billing.has_expired(-1..0);

    billing.set_ttl(&billing.target(), 400);
    deployment.clock.set(billing.edge_ms(1) + DAY_MS);
    wait_until("the next month", || {
        deployment.listed(id)["next_execution"] == billing.edge_ms(2)
    });
    billing.has_rows_for([0]);
    deployment.await_trouble(id, "incomplete", "a TTL removed points");
    deployment.cli(&["backfill", id, "--last", "2"]);
    billing.has_rows_for([-1, 0]);
    deployment.await_all_well();
}

#[test]
fn a_month_whose_first_point_could_expire_during_the_call_is_not_run() {
    let billing = Billing::in_month(-1, "expiring_now").create("1mo");
    let ttl_ms = now_ms() - billing.edge_ms(-1) + 30_000;
    let set_ttl = format!("SET TTL TO {} {ttl_ms}", billing.source());
    billing.deployment.execute(&set_ttl);
    billing.return_to_today();
    billing.has_expired(-1..0);
    billing.has_rows_for([]);
}

#[test]
fn a_copy_takes_the_points_that_are_left() {
    let billing = Billing::in_month(-1, "copied");
    let (deployment, source) = (&billing.deployment, billing.source());
    billing.set_ttl(&source, 20);
    deployment.execute(&format!(
        "CREATE CQ copied RESAMPLE {} BEGIN SELECT s INTO root.out.copied(s) FROM {source} END",
        billing.resample("1mo")
    ));
    let before = oldest_hour(20);
    billing.return_to_today();
    let points = |from| Vec::from_iter((from..billing.edge(0)).map(|hour| sum(hour..hour + 1)));
    let rows = summed(deployment, billing.id);
    assert!(
        (before..=oldest_hour(20)).any(|from| rows == points(from)),
        "{rows:?}"
    );
    deployment.await_all_well();
}
