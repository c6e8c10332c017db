//! Points that were on their way when their window ran.

use crate::fixture::{UTC, ok};
use crate::operator::Rewound;
use crate::readings::{await_rows, rows};
use crate::support::stand_in::at;
use crate::support::wait_until;

#[test]
fn a_late_point_takes_away_the_rows_that_filters_no_longer_give() {
    let mut deployment = Rewound::with_login("2024-02-10T12:10:00Z");
    let day = at("2024-02-10T00:00:00Z");
    let write = |deployment: &Rewound, time, value: i64| {
        ok(deployment
            .data_node(UTC)
            .insert("root.db.late", [(time, value)]));
    };
    write(&deployment, day, 1);
    for (id, query) in [
        (
            "all",
            "sum(s) INTO root.out.late(total) FROM root.db.late GROUP BY(1day)",
        ),
        (
            "few",
            "sum(s) INTO root.out.late(few) FROM root.db.late GROUP BY(1day) HAVING sum(s) < 5",
        ),
        (
            "low",
            "total INTO root.out.late(low) FROM root.out.late WHERE total < 5",
        ),
    ] {
        let sql = format!("CREATE CQ late_{id} RESAMPLE EVERY 1day BEGIN SELECT {query} END");
        ok(deployment.sql_port(UTC).execute(&sql));
    }
    deployment.skip_to("2024-02-11T00:00:01Z");
    for name in ["total", "few", "low"] {
        await_rows(
            &deployment,
            &format!("root.out.late.{name}"),
            &[(day, vec![1.0])],
        );
    }
    write(&deployment, day + 1, 10);

    // A restart makes the pass at once.
    ok(deployment.shim.stop());
    deployment.skip_to("2024-02-11T00:01:00Z");
    deployment.start_shim();
    for name in ["few", "low"] {
        wait_until(name, || {
            rows(&deployment, &format!("root.out.late.{name}")).is_empty()
        });
        deployment.await_health(&format!("late_{name}"), "ok");
        assert!(
            deployment
                .cli(&["changes", &format!("late_{name}")])
                .contains(name)
        );
    }
    assert_eq!(
        rows(&deployment, "root.out.late.total"),
        [(day, vec![11.0])]
    );
}
