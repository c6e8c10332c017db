//! Clusters with another precision or protocol, which the shim must find out by itself.

use std::time::SystemTime;

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::lab::ClusterOptions;
use iotdb_cq_shim::internals::wire::Protocol;

use crate::calendar_cases::cases;
use crate::fixture::{Deployment, NEW_YORK, UTC, create, hour, ok, room_for_a_cluster};
use crate::sql_statements::{check_a_long_listing, check_listings};
use crate::support::wait_for;
use crate::table_calendar;
use crate::tables::in_tables;
use crate::ttl::check_a_ttl_on_the_device;

fn check(precision: Precision, protocol: Protocol, last_check: fn(&Deployment)) {
    let _room = room_for_a_cluster();
    let mut deployment = Deployment::start(
        ClusterOptions {
            precision,
            protocol,
            ..ClusterOptions::default()
        },
        &[],
    );
    deployment.load_meter("2024-01-25", "2024-05-05");
    let mut session = deployment.sql_port(NEW_YORK);

    let edges = ["2024-01-31", "2024-02-29", "2024-03-31", "2024-04-30"];
    ok(session.execute(&create(
        "month_end",
        "RESAMPLE EVERY 1mo BOUNDARY 2024-01-31T00:00:00",
        "GROUP BY(1mo)",
    )));
    deployment.backfill("month_end", edges[0], edges[3]);
    assert_eq!(
        deployment.rows_of("month_end"),
        deployment.expected(NEW_YORK, &edges)
    );

    // The timer must count in the cluster's ticks too.
    let (second, before) = (
        precision.ticks_per_second(),
        precision.timestamp(SystemTime::now()).0,
    );
    ok(session.execute(
        "CREATE CQ live BEGIN SELECT count(s) INTO root.out.live(n) FROM root.db.device GROUP BY(1s) END",
    ));
    let rows = wait_for("two live runs", || {
        Some(deployment.select("SELECT n FROM root.out.live")).filter(|rows| rows.len() >= 2)
    });
    let after = precision.timestamp(SystemTime::now()).0;
    let (first, next) = (rows[0].0, rows[1].0);
    assert_eq!((first % second, next - first), (0, second));
    assert!(
        before <= first + second && next + second <= after,
        "{before} {rows:?} {after}"
    );

    check_a_ttl_on_the_device(&deployment);
    last_check(&deployment);
    check_tables(&mut deployment);
}

fn check_tables(deployment: &mut Deployment) {
    if !deployment.has_table_cqs() {
        return;
    }
    let root = deployment.cluster.root(UTC);
    ok(deployment.shim.set_login(&root.user, &root.password));
    ok(deployment.shim.restart());
    ok(deployment.shim.wait_for_open_gate());
    table_calendar::load(
        deployment,
        "tables",
        hour(UTC, "2024-01-25")..hour(UTC, "2024-11-15"),
    );
    let mut session = in_tables(deployment.sql_port(UTC), "tables");
    for case in cases().filter(|case| ["quarterly", "daily", "weekly"].contains(&case.name)) {
        ok(session.execute(&table_calendar::create(&case, NEW_YORK)));
        table_calendar::check(deployment, "tables", &case, NEW_YORK);
    }
}

#[test]
fn microseconds() {
    check(Precision::Us, Protocol::Binary, check_listings);
}

#[test]
fn nanoseconds() {
    check(Precision::Ns, Protocol::Binary, check_listings);
}

#[test]
fn the_compact_protocol() {
    check(Precision::Ms, Protocol::Compact, |deployment| {
        check_listings(deployment);
        check_a_long_listing(deployment);
    });
}
