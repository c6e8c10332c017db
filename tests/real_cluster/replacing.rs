//! CREATE OR REPLACE: the rows add up across a change of formula and of billing day.

use iotdb_cq_shim::calendar::{Precision, Span};
use iotdb_cq_shim::internals::cq::Definition;
use iotdb_cq_shim::internals::iotdb::StockCall;
use iotdb_cq_shim::internals::lab::Session;
use iotdb_cq_shim::internals::wire::legacy_request;

use crate::fixture::{UTC, hour, ok, refusal};
use crate::operator::Rewound;
use crate::readings::{await_rows, firsts, hours, load, sum, summed, summing, sums};
use crate::recipe_page::BERLIN;
use crate::support::asker::Asker;
use crate::support::wait_until;

const SOURCE: &str = "root.db.billed";

fn billing(time: &str) -> Rewound {
    let deployment = Rewound::to(time);
    load(
        &deployment,
        SOURCE,
        hours(BERLIN, "2023-11-01", "2025-02-01"),
    );
    deployment
}

fn replacing(id: &str, resample: &str) -> String {
    summing(id, resample, SOURCE, "1mo").replacen("CREATE", "CREATE OR REPLACE", 1)
}

#[test]
fn a_new_formula_goes_on_where_the_old_one_stopped() {
    let deployment = billing("2024-03-10T00:10:00+01:00");
    let monthly = replacing(
        "formula",
        "EVERY 1mo WITH (zone = 'Europe/Berlin', since = 2024-01)",
    );
    deployment.execute(&monthly);
    let mut expected = sums(BERLIN, &firsts(2024, 1, 4));
    await_rows(&deployment, "root.out.formula.s", &expected[..2]);
    deployment.await_all_well();

    deployment.execute("PAUSE CQ formula");
    deployment.skip_to("2024-05-10T00:10:00+02:00");
    // The session is in UTC, and the CQ keeps its zone.
    deployment.execute(&replacing("formula", "EVERY 1mo").replace("sum(s)", "sum(s) * 2"));
    deployment.execute("RESUME CQ formula");
    expected[2..].iter_mut().for_each(|row| row.1[0] *= 2.0);
    await_rows(&deployment, "root.out.formula.s", &expected);
    let list = deployment.cli(&["list"]);
    assert!(
        list.contains("2024-03-01 00:00:00 +01:00) are those of an earlier query"),
        "{list}"
    );
    assert!(!deployment.runs("formula", "backfill").is_empty());

    deployment.backfill("formula", "2024-01-01", "2024-03-01");
    expected[..2].iter_mut().for_each(|row| row.1[0] *= 2.0);
    assert_eq!(summed(&deployment, "formula"), expected);
    assert!(!deployment.cli(&["list"]).contains("earlier query"));
}

#[test]
fn the_year_adds_up_across_a_new_billing_day() {
    let mut deployment = billing("2024-09-20T00:10:00+02:00");
    let options = "WITH (zone = 'Europe/Berlin', since = 2024-01, refresh = 1h)";
    deployment.execute(&replacing("moved", &format!("EVERY 1mo {options}")));
    let mut expected = sums(BERLIN, &firsts(2024, 1, 8));
    expected.push(sum(
        hour(BERLIN, "2024-09-01")..hour(BERLIN, "2024-09-20") + 1
    ));
    await_rows(&deployment, "root.out.moved.s", &expected);

    deployment.execute(&replacing(
        "moved",
        "EVERY 1mo BOUNDARY 2024-01-15 WITH (refresh = DEFAULT)",
    ));
    deployment.shim.kill();
    deployment.skip_to("2025-01-16T00:10:00+01:00");
    deployment.start_shim();
    let mut edges = firsts(2024, 1, 8);
    edges.extend(
        ["2024-09", "2024-10", "2024-11", "2024-12", "2025-01"].map(|month| format!("{month}-15")),
    );
    wait_until("the new periods", || {
        summed(&deployment, "moved") == sums(BERLIN, &edges)
    });

    deployment.execute("DELETE FROM root.out.moved.s");
    deployment.backfill("moved", "2024-01-01", "2025-01-16");
    assert_eq!(summed(&deployment, "moved"), sums(BERLIN, &edges));
    deployment.await_all_well();
}

#[test]
fn a_cq_with_thirty_day_months_is_taken_over_also_across_a_crash() {
    let mut deployment = billing("2024-03-10T00:10:00Z");
    let asker = Asker::start(deployment.cluster.config_nodes[0].endpoint());
    let statement = summing("flattened", "EVERY 1mo", SOURCE, "32d");
    let thirty_days = Span::new(0, 0, 30 * 86_400_000);
    let stock = legacy_request(&Definition {
        every: thirty_days,
        start_offset: thirty_days,
        ..Definition::from_sql(&statement, UTC, Precision::Ms).unwrap()
    });
    let created = asker.cluster.ask_own(StockCall::Create(Box::new(stock)));
    assert!(asker.runtime.block_on(created).unwrap().status.is_success());
    let replacement = replacing("flattened", "EVERY 1mo");

    let clock = deployment.shim.options.env.clone();
    let crash = ("CQ_SHIM_TEST_CRASH".into(), "takeover-dropped".into());
    deployment.shim.options.env.push(crash);
    ok(deployment.shim.stop());
    deployment.start_shim();
    let (endpoint, login) = (deployment.shim.sql_endpoint(), deployment.cluster.root(UTC));
    assert!(
        ok(Session::open(endpoint, &login))
            .execute(&replacement)
            .is_err()
    );
    deployment.shim.options.env = clock;
    deployment.start_shim();

    // The last of the 30-day windows ended on February 17.
    let series = "root.out.flattened.s";
    await_rows(
        &deployment,
        series,
        &sums(UTC, &["2024-02-17", "2024-03-01"]),
    );
    let listed = deployment
        .show_cqs()
        .into_iter()
        .filter(|cq| cq[0] == "flattened");
    assert_eq!(listed.count(), 1);
    assert_eq!(deployment.listed("flattened")["calendar"], true);

    let backfill = "BACKFILL CQ flattened FROM 2024-01 TO 2024-03";
    let (_, message) = refusal(&mut deployment.sql_port(UTC), backfill);
    assert!(message.contains("Delete the CQ's rows"), "{message}");
    deployment.execute(&format!("DELETE FROM {series}"));
    deployment.execute(&format!("{backfill} FORCE"));
    await_rows(&deployment, series, &sums(UTC, &firsts(2024, 1, 2)));
}
