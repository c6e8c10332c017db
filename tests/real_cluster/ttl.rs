//! A backfill must not overwrite a right figure with what a TTL has left of its window.

use std::time::SystemTime;

use iotdb_cq_shim::calendar::Precision;

use crate::fixture::{Deployment, UTC, hour, ok, shared};
use crate::readings::rows;
use crate::support::stand_in::HOUR_MS;

/// The hours of January, February and March 2024.
const WHOLE: [f64; 3] = [744.0, 696.0, 744.0];

/// A monthly CQ that counts hourly points, and has been backfilled for those months.
struct Counter<'a> {
    deployment: &'a Deployment,
    id: &'a str,
}

impl<'a> Counter<'a> {
    /// `from` is what the statement calls `device`.
    fn new(deployment: &'a Deployment, id: &'a str, device: &str, from: &str) -> Self {
        let mut session = deployment.sql_port(UTC);
        let hours = hour(UTC, "2024-01-01")..hour(UTC, "2024-04-01");
        ok(session.insert(device, hours.map(|hour| (deployment.ticks(hour), 1))));
        ok(session.execute(&format!(
            "CREATE CQ {id} BEGIN SELECT count(s) INTO root.out.{id}(n) FROM {from} GROUP BY(1mo) END"
        )));
        let counter = Self { deployment, id };
        counter.is_backfilled("2024-01", &[]);
        assert_eq!(counter.counts(), WHOLE);
        counter
    }

    fn args<'b>(&'b self, from: &'b str, flags: &[&'b str]) -> Vec<&'b str> {
        let range = ["backfill", self.id, "--from", from, "--to", "2024-04"];
        [&range, flags].concat()
    }

    #[track_caller]
    fn is_backfilled(&self, from: &str, flags: &[&str]) {
        ok(self.deployment.shim.run(&self.args(from, flags)));
    }

    fn counts(&self) -> Vec<f64> {
        let rows = rows(self.deployment, &format!("root.out.{}.n", self.id));
        rows.iter().map(|row| row.1[0]).collect()
    }

    /// Under a TTL on `path` that has taken January and half of February.
    #[track_caller]
    fn is_guarded(&self, path: &str) {
        for from in ["2024-01", "2024-02"] {
            let message = self.deployment.refuses(&self.args(from, &[]));
            let names_it = message.contains("TTL") && message.contains(path);
            assert!(names_it && message.contains("--force"), "{message}");
        }
        self.is_backfilled("2024-03", &[]);
        assert_eq!(self.counts(), WHOLE);

        self.is_backfilled("2024-01", &["--force"]);
        assert_eq!(self.counts(), [0.0, 15.0 * 24.0, 744.0]);
    }

    #[track_caller]
    fn is_unaffected(&self) {
        self.is_backfilled("2024-01", &[]);
        assert_eq!(self.counts(), WHOLE);
    }
}

fn set_ttl(deployment: &Deployment, path: &str, ttl: &str) {
    let statement = format!("SET TTL TO {path} {ttl}");
    ok(deployment.cq_port(UTC).execute(&statement));
}

/// For the next 55 minutes, the oldest point that this TTL keeps is that of February 15, 00:00.
/// A TTL is in milliseconds at any precision.
fn until_mid_february() -> String {
    let cut_ms = hour(UTC, "2024-02-15") * HOUR_MS - 55 * 60_000;
    (Precision::Ms.timestamp(SystemTime::now()).0 - cut_ms).to_string()
}

/// Also for clusters with another precision.
pub fn check_a_ttl_on_the_device(deployment: &Deployment) {
    let device = "root.db.expiring";
    let counter = Counter::new(deployment, "ttl_device", device, device);
    set_ttl(deployment, device, &until_mid_february());
    counter.is_guarded(device);
}

#[test]
fn a_ttl_on_the_device() {
    check_a_ttl_on_the_device(&shared());
}

#[test]
fn a_ttl_on_the_database_spares_a_device_with_an_infinite_one() {
    let deployment = shared();
    let (aging, kept) = ("root.aged.site.aging", "root.aged.site.kept");
    let aging_counter = Counter::new(&deployment, "ttl_database", aging, aging);
    let kept_counter = Counter::new(&deployment, "ttl_infinite", kept, kept);
    set_ttl(&deployment, kept, "INF");
    set_ttl(&deployment, "root.aged", &until_mid_february());
    aging_counter.is_guarded("root.aged");
    kept_counter.is_unaffected();
}

#[test]
fn a_ttl_on_a_device_that_a_wildcard_reaches() {
    let deployment = shared();
    let device = "root.db.hall.press";
    let counter = Counter::new(&deployment, "ttl_wildcard", device, "root.db.hall.*");
    set_ttl(&deployment, device, &until_mid_february());
    counter.is_guarded(device);
}

#[test]
fn a_ttl_on_other_paths_is_no_obstacle() {
    let deployment = shared();
    let device = "root.db.lasting";
    let counter = Counter::new(&deployment, "ttl_elsewhere", device, device);
    for path in ["root.db.lasting2", "root.db.lasti", "root.db.other.**"] {
        set_ttl(&deployment, path, &until_mid_february());
    }
    counter.is_unaffected();
}

#[test]
fn no_flag_forces_rows_past_a_ttl_on_the_target() {
    let deployment = shared();
    let device = "root.db.outliving";
    let counter = Counter::new(&deployment, "ttl_target", device, device);
    set_ttl(&deployment, "root.out.ttl_target", &until_mid_february());
    counter.is_backfilled("2024-03", &[]);
    for flags in [&[][..], &["--force"]] {
        let message = deployment.refuses(&counter.args("2024-01", flags));
        let names_it = message.contains("TTL") && message.contains("root.out.ttl_target");
        assert!(names_it && !message.contains("--force"), "{message}");
    }
}
