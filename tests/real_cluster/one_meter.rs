//! `verify` down to the raw points, its dry run, and ONLY.

use crate::fixture::{UTC, ok};
use crate::site::Site;

fn chain(name: &'static str) -> Site {
    let site = Site::at("2024-03-10", name);
    ["a", "b"]
        .iter()
        .for_each(|meter| site.load(meter, "2024-01-01", "2024-03-01"));
    site.execute(&site.statement("hour", "1h", None));
    site.execute(&site.statement("day", "1day", Some("hour")));
    site.execute(&site.statement("month", "1mo", Some("day")));
    site.backfill("hour", "2024-01-01", "2024-03-01");
    site
}

#[track_caller]
fn has_february(site: &Site, meter: &str, sum: f64) {
    site.has(
        "month",
        meter,
        &[("2024-01-01", 744.0), ("2024-02-01", sum)],
    );
}

#[test]
fn verify_reaches_the_raw_points_and_a_repair_starts_there() {
    let site = chain("deep");
    site.write("a", "2024-02-10T00:30:00", 80);
    site.verify(&["month", "--shallow"], 0);
    let reports = site.verify(&["month", "--repair", "--dry-run"], 1);
    assert_eq!(
        Vec::from_iter(reports.iter().map(|one| &one["cq"])),
        ["hour", "day", "month"]
    );
    assert_eq!(reports[0]["findings"][0]["right"], 81.0);
    assert_eq!(reports[2]["wrong_below"][0], "hour");
    site.await_all_well();
    assert_eq!(site.log("hour").len(), 0);

    let rows = ok(site
        .sql_port(UTC)
        .execute("VERIFY CQ month FROM 2024-02-01 REPAIR"));
    assert!(
        rows.iter().all(|row| row.values[7].text() == Some("hour")),
        "{rows:?}"
    );
    has_february(&site, "a", 776.0);
    site.verify(&["month"], 0);
}

#[test]
fn only_pulls_in_nobody_elses_corrections() {
    let site = chain("only");
    ["a", "b"]
        .iter()
        .for_each(|meter| site.write(meter, "2024-02-10T00:30:00", 4));
    site.load("new", "2024-01-01", "2024-03-01");
    site.cli(&[
        "backfill",
        "hour",
        "--from",
        "2024-01",
        "--to",
        "2024-03",
        "--only",
        &site.meter("new"),
    ]);
    for meter in ["a", "b", "new"] {
        has_february(&site, meter, 696.0);
    }
    site.verify(&["month", "--repair", "--only", &site.meter("a")], 0);
    has_february(&site, "a", 700.0);
    has_february(&site, "b", 696.0);
    site.await_all_well();

    // A device that the month reads stands for those that it comes from.
    site.execute("VERIFY CQ month ONLY root.out.only.day.b REPAIR");
    has_february(&site, "b", 700.0);
    let cause = site.refuses(&[
        "backfill",
        "month",
        "--last",
        "1",
        "--only",
        "root.db.other",
    ]);
    assert!(cause.contains("reads none of those devices"), "{cause}");
}

#[test]
fn a_misspelt_meter_leaves_no_trace() {
    let site = chain("misspelt");
    let backfill = |meter| {
        let only = site.meter(meter);
        site.shim.run(&[
            "backfill",
            "month",
            "--last",
            "2",
            "--only",
            &only.replace("db.misspelt", "out.misspelt.day"),
        ])
    };
    assert!(backfill("nobody").is_err());
    assert_eq!(site.listed("month")["health"], "ok");
    ok(backfill("a"));
    has_february(&site, "a", 696.0);
}
