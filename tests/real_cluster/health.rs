//! What has gone wrong, or will, is not `ok`. Gaps are in `expiry`, and lost CQs in `chains`.

use crate::fixture::{METER, UTC, create};
use crate::operator::Rewound;
use crate::readings::summing;
use crate::way::has_only_a_login;

#[test]
fn doctor_warns_of_two_cqs_with_one_target() {
    let deployment = Rewound::to("2024-01-15T00:10:00");
    let statement = summing("contested", "EVERY 1mo", METER, "1mo");
    deployment.execute(&statement);
    deployment.await_all_well();
    deployment.execute(&statement.replace("CQ contested", "CQ rival"));
    let (verdict, finding) = deployment.diagnosis();
    assert_eq!(verdict, "warn");
    assert!(
        finding.contains("contested") && finding.contains("rival"),
        "{finding}"
    );
}

#[test]
fn a_backfill_that_gave_up_is_not_ok_until_it_has_been_finished() {
    let deployment = Rewound::to("2024-03-15T00:10:00");
    let (id, series) = ("gave_up", "root.out.gave_up.high");
    deployment.execute(&create(id, "RESAMPLE EVERY 1mo", "GROUP BY(1mo)"));
    deployment.execute(&format!("CREATE TIMESERIES {series} BOOLEAN"));
    let backfill = ["backfill", id, "--last", "2"];
    let message = deployment.refuses(&backfill);
    assert!(message.contains("BOOLEAN"), "{message}");
    // A login also shows the target's type.
    let health = if has_only_a_login() {
        "at_risk"
    } else {
        "incomplete"
    };
    deployment.await_health(id, health);
    assert!(deployment.cli(&["list"]).contains("a backfill gave up"));

    deployment.execute(&format!("DELETE TIMESERIES {series}"));
    deployment.cli(&backfill);
    let edges = ["2024-01-01", "2024-02-01", "2024-03-01"];
    assert_eq!(deployment.rows_of(id), deployment.expected(UTC, &edges));
    deployment.await_all_well();
}
