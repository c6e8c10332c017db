//! Backfills and `--after`, as an operator meets them. Month to date is among the recipes.

use crate::fixture::{NEW_YORK, SHANGHAI, ok, shared};
use crate::operator::Rewound;
use crate::readings::{await_rows, firsts, hours, load, rows, summing, sums};

#[test]
fn a_year_is_backfilled_and_one_month_is_corrected_after_late_data() {
    let deployment = shared();
    let (id, source, series) = ("filled", "root.db.filled", "root.out.filled.s");
    let backfill = |args: &[&str]| ok(deployment.shim.run(&[&["backfill", id], args].concat()));
    let (all, late) = (
        hours(NEW_YORK, "2023-12-30", "2025-01-03"),
        hours(NEW_YORK, "2024-03-20", "2024-04-10"),
    );
    load(&deployment, source, all.start..late.start);
    load(&deployment, source, late.end..all.end);
    let statement = summing(id, "EVERY 1mo BOUNDARY 2024-09-01", source, "1mo");
    ok(deployment.sql_port(NEW_YORK).execute(&statement));
    let next_run = deployment.listed(id)["next_execution"].as_i64().unwrap();

    backfill(&["--from", "2024-01", "--to", "2025-01", "--dry-run"]);
    assert_eq!(rows(&deployment, series), []);

    backfill(&["--from", "2024-01", "--to", "2025-01"]);
    let whole = sums(NEW_YORK, &firsts(2024, 1, 12));
    let mut expected = whole.clone();
    expected[2] = sums(NEW_YORK, &["2024-03-01", "2024-03-20"]).remove(0);
    expected[3].1 = sums(NEW_YORK, &["2024-04-10", "2024-05-01"]).remove(0).1;
    assert_eq!(rows(&deployment, series), expected);

    // April has late data too, but only March is asked for.
    load(&deployment, source, late);
    backfill(&["--from", "2024-03", "--to", "2024-04"]);
    expected[2] = whole[2].clone();
    assert_eq!(rows(&deployment, series), expected);

    assert_eq!(deployment.listed(id)["next_execution"], next_run);
    let runs = deployment.runs(id, "backfill");
    let succeeded = runs.iter().filter(|run| run["result"] == "succeeded");
    let windows: u64 = succeeded.map(|run| run["windows"].as_u64().unwrap()).sum();
    assert_eq!(windows, 13, "{runs:?}");
}

#[test]
fn a_chain_gives_the_right_totals_though_all_are_due_at_once() {
    let deployment = Rewound::to("2024-01-01T00:10:00+08:00");
    let run = |args: &[&str]| ok(deployment.shim.run(args));
    let source = "root.db.chained";
    load(
        &deployment,
        source,
        hours(SHANGHAI, "2023-12-30", "2024-05-03"),
    );
    let mut session = deployment.sql_port(SHANGHAI);
    for (id, source, period) in [
        ("by_quarter", "root.out.by_month", "3mo"),
        ("by_month", "root.out.by_day", "1mo"),
        ("by_day", source, "1d"),
    ] {
        let resample = format!("EVERY {period} BOUNDARY 2024-01-01T00:00:00+08:00");
        ok(session.execute(&summing(id, &resample, source, period)));
    }
    run(&["set", "by_month", "--after", "by_day"]);
    run(&["set", "by_quarter", "--after", "by_month"]);
    let cycle = deployment.refuses(&["set", "by_day", "--after", "by_quarter"]);
    assert!(cycle.contains("by_month"), "{cycle}");

    deployment.skip_to("2024-04-01T00:10:00+08:00");
    let quarter = sums(SHANGHAI, &firsts(2024, 3, 1));
    await_rows(&deployment, "root.out.by_quarter.s", &quarter);
    let months = sums(SHANGHAI, &firsts(2024, 1, 4));
    assert_eq!(rows(&deployment, "root.out.by_month.s"), months[..3]);
    assert_eq!(rows(&deployment, "root.out.by_day.s").len(), 91);

    run(&["pause", "by_day"]);
    deployment.skip_to("2024-05-01T00:10:00+08:00");
    let waiting = deployment.await_health("by_month", "waiting");
    assert_eq!(waiting["waits_for"], "by_day");
    assert_eq!(rows(&deployment, "root.out.by_month.s"), months[..3]);
    run(&["resume", "by_day"]);
    await_rows(&deployment, "root.out.by_month.s", &months);
}
