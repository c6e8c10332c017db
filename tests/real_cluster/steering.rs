//! Backfills, chains and owners, as an operator meets them. Month to date is among the recipes.

use iotdb_cq_shim::internals::lab::{Login, Session};

use crate::fixture::{Deployment, NEW_YORK, SHANGHAI, UTC, create, hour, ok, shared};
use crate::operator::Rewound;
use crate::readings::{await_rows, firsts, hours, load, rows, sums};
use crate::support::wait_until;

/// A CQ that sums the series `s` of `source` into that of `root.out.{id}`, once each `period`.
fn summing(id: &str, source: &str, period: &str, boundary: &str) -> String {
    format!(
        "CREATE CQ {id} RESAMPLE EVERY {period} BOUNDARY {boundary} \
         BEGIN SELECT sum(s) INTO root.out.{id}(s) FROM {source} GROUP BY({period}) END"
    )
}

/// The session of a new user who may create CQs and write their rows.
fn new_owner(deployment: &Deployment, user: &str) -> Session {
    let mut root = deployment.data_node(UTC);
    ok(root.execute(&format!("CREATE USER {user} 'owner_pw'")));
    for privilege in [deployment.cq_privilege(), "READ"] {
        ok(root.execute(&format!("GRANT {privilege} ON root.** TO USER {user}")));
    }
    ok(root.execute(&format!("GRANT WRITE ON root.out.** TO USER {user}")));
    let login = Login {
        user: user.into(),
        password: "owner_pw".into(),
        ..deployment.cluster.root(UTC)
    };
    ok(Session::open(deployment.shim.sql_endpoint(), &login))
}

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
    let statement = summing(id, source, "1mo", "2024-09-01");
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
        ok(session.execute(&summing(id, source, period, "2024-01-01T00:00:00+08:00")));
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

#[test]
fn a_denied_cq_shows_why_and_catches_up_once_its_owner_may_write_again() {
    let deployment = Rewound::to("2024-01-15T00:10:00");
    let id = "denied";
    let mut owner = new_owner(&deployment, "demoted");
    ok(owner.execute(&create(id, "RESAMPLE EVERY 1mo", "GROUP BY(1mo)")));
    let months = deployment.expected(
        UTC,
        &["2024-01-01", "2024-02-01", "2024-03-01", "2024-04-01"],
    );
    let has_reached =
        |date| deployment.listed(id)["next_execution"] == deployment.ticks(hour(UTC, date));
    deployment.skip_to("2024-02-01T00:10:00");
    wait_until("January's run", || has_reached("2024-03-01"));

    let mut root = deployment.data_node(UTC);
    ok(root.execute("REVOKE WRITE ON root.out.** FROM USER demoted"));
    deployment.skip_to("2024-04-01T00:10:00");
    let failing = deployment.await_health(id, "failing");
    let denial = "No permissions for this operation";
    assert!(failing["error"].to_string().contains(denial), "{failing}");
    assert_eq!(failing["due"], 2);
    for args in [&["list"][..], &["history", id]] {
        let shown = ok(deployment.shim.run(args));
        assert!(shown.contains(denial), "{shown}");
    }
    assert_eq!(deployment.rows_of(id), months[..1]);

    ok(root.execute("GRANT WRITE ON root.out.** TO USER demoted"));
    wait_until("the runs that were denied", || has_reached("2024-05-01"));
    assert_eq!(deployment.rows_of(id), months);
    assert!(deployment.await_health(id, "ok")["error"].is_null());
}

#[test]
fn a_dropped_owners_cq_is_paused_with_the_cause() {
    let deployment = shared();
    for (id, user) in [("orphan", "leaver"), ("no_orphan", "stayer")] {
        let statement = create(id, "RESAMPLE EVERY 1mo", "GROUP BY(1mo)");
        ok(new_owner(&deployment, user).execute(&statement));
    }
    ok(deployment.data_node(UTC).execute("DROP USER leaver"));

    let paused = deployment.await_health("orphan", "paused");
    let cause = paused["pause_cause"].as_str().unwrap();
    assert!(cause.contains("leaver"), "{cause}");
    let table = ok(deployment.shim.run(&["list"]));
    assert!(table.contains(cause), "{table}");
    assert_eq!(deployment.listed("no_orphan")["state"], "ACTIVE");
}
