//! A CQ is not `ok` while the shim knows that a row of it, or of a CQ that it reads, may be wrong.

use std::fs;

use crate::assert_says;
use crate::fixture::{UTC, ok, refusal};
use crate::site::Site;
use crate::support::stand_in::{Running, at};
use crate::support::{PATIENCE, wait_until};

const NOW: &str = "2024-04-10T12:10:00";

/// The first quarter of one meter is rolled up.
fn first_quarter(name: &'static str) -> Site {
    let site = Site::at(NOW, name);
    site.load("a", "2024-01-01", "2024-07-01");
    site.roll_up("2024-01-01", "2024-04-01");
    site
}

#[track_caller]
fn assert_not_ok(site: &Site, id: &str) {
    let listed = site.listed(id);
    assert_ne!(listed["health"], "ok", "{listed:#}");
}

#[test]
fn a_quarter_over_two_of_its_months_is_a_gap() {
    let site = Site::at(NOW, "short");
    site.load("a", "2024-01-01", "2024-04-01");
    let since = |statement: String, date| {
        statement.replace("BEGIN", &format!("WITH (since = {date}) BEGIN"))
    };
    site.execute(&since(site.statement("month", "1mo", None), "2024-02-01"));
    let quarter = site.statement("quarter", "3mo", Some("month"));
    site.execute(&since(quarter, "2024-01-01"));
    let listed = site.await_health("quarter", "incomplete");
    assert_eq!(listed["gaps"][0]["start"], at("2024-01"), "{listed:#}");
    assert_eq!(listed["gaps"][0]["state"], "partial", "{listed:#}");

    let said = site.refuses(&["backfill", "quarter", "--touching", "2024-02"]);
    assert_says(&said, "are partial");
    assert_not_ok(&site, "quarter");

    site.backfill("month", "2024-01-01", "2024-02-01");
    site.await_all_well();
    site.has("quarter", "a", &[("2024-01", 2_184.0)]);
}

#[test]
fn a_quarter_over_an_accepted_gap_says_so() {
    let site = first_quarter("accepted");
    site.cli(&["pause", "month"]);
    site.skip_to("2024-05-10T12:10:00");
    site.cli(&["resume", "month", "--from", "now"]);
    site.cli(&["acknowledge", "month"]);
    site.skip_to("2024-07-01T00:10:00");
    site.await_all_well();
    let quarters = [("2024-01", 2_184.0), ("2024-04", 744.0 + 720.0)];
    site.has("quarter", "a", &quarters);
    assert_says(&site.cli(&["history", "quarter"]), "accepted");
}

#[test]
fn a_finding_of_verify_lasts_until_it_is_repaired_or_acknowledged() {
    let mut site = first_quarter("doubted");
    for (late, remedy) in [
        ("2024-02-10T00:30:00", &["verify", "month", "--repair"][..]),
        ("2024-02-11T00:30:00", &["acknowledge", "month"]),
    ] {
        site.write("a", late, 5);
        site.verify(&["month"], 1);
        site.start_shim();
        let listed = site.await_trouble("month", "incomplete", "2024-02-01");
        assert_eq!(listed["gaps"][0]["state"], "wrong", "{listed:#}");
        assert_not_ok(&site, "quarter");

        site.cli(remedy);
        site.await_all_well();
        site.has("quarter", "a", &[("2024-01", 2_189.0)]);
    }
}

#[test]
fn a_quarter_is_out_of_date_while_its_months_are_paused_over_repaired_days() {
    let site = Site::at(NOW, "stalled");
    site.load("a", "2024-01-01", "2024-04-01");
    site.execute(&site.statement("day", "1day", None));
    site.execute(&site.statement("month", "1mo", Some("day")));
    site.execute(&site.statement("quarter", "3mo", Some("month")));
    site.backfill("day", "2024-01-01", "2024-04-01");
    site.cli(&["pause", "month"]);

    site.write("a", "2024-02-10T00:30:00", 5);
    let said = site.refuses(&["verify", "day", "--repair"]);
    assert_says(&said, "not right");
    site.has("quarter", "a", &[("2024-01", 2_184.0)]);
    assert_not_ok(&site, "quarter");

    site.cli(&["resume", "month"]);
    site.await_all_well();
    site.has("quarter", "a", &[("2024-01", 2_189.0)]);
}

#[test]
fn a_reader_waits_once_its_writer_has_another_target() {
    let site = first_quarter("moved_away");
    site.skip_to("2024-05-10T12:10:00");
    site.await_all_well();
    let elsewhere = site.statement("elsewhere", "1mo", None);
    site.execute(&elsewhere.replace("CREATE CQ elsewhere", "CREATE OR REPLACE CQ month"));
    site.skip_to("2024-07-01T00:10:00");
    wait_until("the months", || site.listed("month")["due"] == 0);
    site.await_trouble("quarter", "waiting", "CQ month");
    site.has("quarter", "a", &[("2024-01", 2_184.0)]);
}

#[test]
fn a_repair_that_can_never_agree_ends_and_is_reported() {
    let site = Site::at("2024-03-10T12:10:00", "unsettled");
    site.load("a", "2024-01-01", "2024-03-01");
    let copy = |select: &str, rest: &str| {
        format!(
            "CREATE CQ sample RESAMPLE EVERY 1mo BEGIN SELECT {select} \
             INTO root.out.unsettled.sample.a(s) FROM {} {rest} END",
            site.meter("a")
        )
    };
    let latest = copy("s", "ORDER BY time DESC LIMIT 1");
    let (_, said) = refusal(&mut site.sql_port(UTC), &latest);
    assert_says(&said, "INTO ignores ORDER BY");

    // It picks other points each time.
    site.execute(&copy(
        "equal_size_bucket_random_sample(s, 'proportion'='0.01')",
        "",
    ));
    site.backfill("sample", "2024-01-01", "2024-03-01");
    let mut command = site.shim.command(&["verify", "sample", "--repair"]);
    let ended = Running::spawn(&mut command).process.wait(PATIENCE);
    assert!(!ended.expect("the repair to end").success());
    assert_not_ok(&site, "sample");
}

#[test]
fn among_600_cqs_a_risk_outlives_a_restart_and_ends_with_the_first_good_run() {
    let mut site = Site::at("2024-03-10T12:10:00", "crowded");
    site.load("a", "2024-03-01", "2024-04-01");
    let misfit = site.target("z_misfit", "a");
    site.execute(&site.statement("z_misfit", "1mo", None));
    site.execute(&format!("CREATE TIMESERIES {misfit} WITH DATATYPE=BOOLEAN"));
    site.execute(&site.statement("z_typo", "1y", Some("nothing")));
    site.start_shim();
    for id in ["z_misfit", "z_typo"] {
        site.await_health(id, "at_risk");
    }
    let mut session = site.sql_port(UTC);
    for number in 0..600 {
        ok(session.execute(&site.statement(&format!("c{number}"), "1y", None)));
    }

    site.start_shim();
    for id in ["z_misfit", "z_typo"] {
        assert_eq!(site.listed(id)["health"], "at_risk", "{id}");
    }

    site.execute(&format!("DELETE TIMESERIES {misfit}"));
    site.skip_to("2024-04-01T00:10:00");
    wait_until("the run", || site.listed("z_misfit")["due"] == 0);
    site.has("z_misfit", "a", &[("2024-03", 744.0)]);
    let listed = site.listed("z_misfit");
    assert_eq!(listed["health"], "ok", "{listed:#}");
}

#[test]
fn a_refused_login_stops_recheck_and_says_so() {
    let mut site = first_quarter("locked_out");
    site.cli(&["set", "month", "--recheck", "1y"]);
    let file = site.log_in_as_in_the_manual();
    let password = fs::read(&file).unwrap();
    fs::write(&file, "Not-the-right-1").unwrap();
    site.start_shim();
    site.await_trouble("month", "at_risk", "login");
    assert_says(&site.metrics(), "cq_shim_login_error 1");

    fs::write(&file, password).unwrap();
    site.await_health("month", "ok");
    assert_says(&site.metrics(), "cq_shim_login_error 0");
}

#[test]
fn a_backfill_over_a_source_without_series_fails() {
    let site = Site::at(NOW, "mistyped");
    site.execute(&site.statement("month", "1mo", None));
    let said = site.refuses(&["backfill", "month", "--last", "1"]);
    assert_says(&said, "root.db.mistyped.*.s matches no series");
}

#[test]
fn catching_up_after_a_restore_holds_what_differs() {
    let site = first_quarter("restored");
    site.execute("DROP CQ quarter");
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup");
    let backup = backup.to_str().unwrap();
    site.cli(&["snapshot", "export", backup]);
    site.skip_to("2024-07-01T00:10:00");
    site.await_all_well();
    site.execute("DROP CQ month");
    site.delete("a", "2024-04-10", "2024-04-11");
    site.delete("a", "2024-06-10", "2024-06-12");

    site.cli(&["snapshot", "import", backup]);
    wait_until("the catch-up", || site.held("month").len() == 2);
    let listed = site.await_health("month", "incomplete");
    assert_eq!(listed["gaps"][0]["state"], "held", "{listed:#}");
    let held = [
        site.change(("month", "a"), "2024-04", 720.0, 696.0),
        site.change(("month", "a"), "2024-06", 720.0, 672.0),
    ];
    assert_eq!(site.held("month"), held);
    let months = |june| {
        let sums = [744.0, 696.0, 744.0, 720.0, 744.0, june];
        let dates = [
            "2024-01", "2024-02", "2024-03", "2024-04", "2024-05", "2024-06",
        ];
        Vec::from_iter(dates.into_iter().zip(sums))
    };
    site.has("month", "a", &months(720.0));

    site.cli(&["backfill", "month", "--touching", "2024-06", "--force"]);
    assert_not_ok(&site, "month");
    site.cli(&["acknowledge", "month"]);
    site.await_all_well();
    site.has("month", "a", &months(672.0));
}

#[test]
fn months_over_the_weeks_of_an_earlier_schedule_are_a_gap() {
    let site = Site::at(NOW, "regridded");
    site.load("a", "2024-01-01", "2024-04-10");
    site.execute(&site.statement("fine", "1week", None));
    site.backfill("fine", "2024-01-01", "2024-04-08");
    site.execute(&(site.statement("fine", "1day", None)).replace("CREATE", "CREATE OR REPLACE"));
    site.execute(&site.statement("month", "1mo", Some("fine")));
    let said = site.refuses(&["backfill", "month", "--touching", "2024-02-10"]);
    assert_says(&said, "are partial");
    assert_not_ok(&site, "month");
}

#[test]
fn undo_leaves_alone_the_rows_of_a_cq_that_had_the_id_before() {
    let site = Site::at(NOW, "renamed_twice");
    site.load("a", "2024-01-01", "2024-02-01");
    for id in ["first", "second"] {
        site.execute(&site.statement(id, "1mo", None));
        site.backfill(id, "2024-01-01", "2024-02-01");
    }
    site.write("a", "2024-01-10T00:30:00", 5);
    site.backfill("first", "2024-01-01", "2024-02-01");
    site.execute("ALTER CQ first RENAME TO retired");
    site.execute("ALTER CQ second RENAME TO first");
    let is_marked = |change: &serde_json::Value| change["of_earlier_cq"] == true;
    let (mixed, own) = (site.log("first"), site.log("retired"));
    assert!(mixed.iter().any(is_marked) && !own.iter().any(is_marked));
    for change in &mixed {
        let is_of_retired = own.iter().any(|one| one["revision"] == change["revision"]);
        assert_eq!(is_marked(change), is_of_retired, "{change}");
    }
    drop(site.shim.run(&["undo", "first"]));
    site.has("first", "a", &[("2024-01", 749.0)]);
}
