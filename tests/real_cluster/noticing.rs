//! Wrong rows that only the data or the other CQs show, and differences that are none.

use serde_json::Value;

use crate::fixture::{UTC, hour, ok};
use crate::operator::Rewound;
use crate::readings::rows;
use crate::support::stand_in::HOUR_MS;
use crate::support::wait_until;

fn time(date: &str) -> i64 {
    hour(UTC, date) * HOUR_MS
}

fn insert(deployment: &Rewound, device: &str, points: &[(i64, &str)]) {
    let rows = Vec::from_iter(
        points
            .iter()
            .map(|(time, value)| format!("({time}, {value})")),
    );
    deployment.execute(&format!(
        "INSERT INTO {device}(time, s) VALUES {}",
        rows.join(", ")
    ));
}

fn create(deployment: &Rewound, id: &str, clauses: &str, body: &str) {
    deployment.execute(&format!(
        "CREATE OR REPLACE CQ {id} RESAMPLE {clauses} BEGIN SELECT {body} END"
    ));
}

#[test]
fn a_list_of_targets_that_no_longer_lines_up_is_not_written() {
    let deployment = Rewound::with_login("2024-01-02T12:10:00");
    let days = ["2024-01-01", "2024-01-02"].map(time);
    let fill = |device: &str, value| {
        insert(
            &deployment,
            &format!("root.db.listed.{device}"),
            &days.map(|day| (day, value)),
        )
    };
    for (device, value) in [("a", "1"), ("b", "2"), ("c", "3")] {
        fill(device, value);
    }
    let into = "sum(s) INTO root.out.listed.a(m), root.out.listed.b(m), root.out.listed.c(m)";
    create(
        &deployment,
        "listed",
        "EVERY 1d",
        &format!("{into} FROM root.db.listed.* GROUP BY(1d) ALIGN BY DEVICE"),
    );
    deployment.backfill("listed", "2024-01-01", "2024-01-02");
    deployment.execute("DELETE TIMESERIES root.db.listed.a.s");
    fill("d", "4");
    deployment.skip_to("2024-01-03T00:10:00");
    deployment.await_trouble("listed", "failing", "no longer line up");
    assert!(
        deployment
            .refuses(&["verify", "listed", "--repair"])
            .contains("no longer line up")
    );
    assert_eq!(
        rows(&deployment, "root.out.listed.b.m"),
        [(days[0], vec![2.0])]
    );

    let named =
        "sum(s) INTO root.out.listed.${3}(m) FROM root.db.listed.* GROUP BY(1d) ALIGN BY DEVICE";
    create(&deployment, "listed", "EVERY 1d", named);
    wait_until("the second day", || {
        rows(&deployment, "root.out.listed.b.m").len() == 2
    });
    assert_eq!(
        rows(&deployment, "root.out.listed.b.m"),
        days.map(|day| (day, vec![2.0]))
    );

    // The order of LEVEL's groups is the DataNode's own: east, south, north, west.
    for (feeder, value) in [("north", "1"), ("south", "2"), ("east", "3"), ("west", "4")] {
        insert(
            &deployment,
            &format!("root.db.grid.{feeder}.m"),
            &[(time("2024-01-03"), value)],
        );
    }
    let into = "sum(s) INTO root.out.grid(east, north, south, west)";
    create(
        &deployment,
        "grid",
        "EVERY 1d",
        &format!("{into} FROM root.db.grid.*.* GROUP BY(1d), LEVEL = 3"),
    );
    deployment.await_trouble("grid", "at_risk", "no longer line up");
    deployment.skip_to("2024-01-04T00:10:00");
    deployment.await_health("grid", "failing");
    assert_eq!(deployment.select("SELECT * FROM root.out.grid"), []);
}

#[test]
fn a_nan_shows_with_the_filter_that_works() {
    let deployment = Rewound::with_login("2024-04-02T12:10:00");
    let january = time("2024-01-01");
    insert(
        &deployment,
        "root.db.nan",
        &[(january, "2"), (january + 1, "NaN"), (january + 2, "4")],
    );
    let months =
        |filter| format!("sum(s) INTO root.out.nan(month) FROM root.db.nan {filter} GROUP BY(1mo)");
    create(&deployment, "nan_month", "EVERY 1mo", &months(""));
    let quarters = "sum(month) INTO root.out.nan(quarter) FROM root.out.nan GROUP BY(3mo)";
    create(&deployment, "nan_quarter", "EVERY 3mo", quarters);
    deployment.backfill("nan_month", "2024-01-01", "2024-04-01");
    let said = deployment.cli(&["verify", "nan_month"]);
    assert!(
        said.contains("WHERE s - s = 0") && !said.contains("are right"),
        "{said}"
    );
    let listed = ok(deployment.sql_port(UTC).execute("VERIFY CQ nan_month"));
    assert!(
        format!("{listed:?}").contains("WHERE s - s = 0"),
        "{listed:?}"
    );
    let refusal = deployment.refuses(&["close", "nan_month", "--to", "2024-02"]);
    assert!(refusal.contains("WHERE s - s = 0"), "{refusal}");
    deployment.await_trouble("nan_month", "at_risk", "WHERE s - s = 0");
    deployment.await_trouble(
        "nan_quarter",
        "at_risk",
        "root.out.nan.month has such a point",
    );

    create(
        &deployment,
        "nan_month",
        "EVERY 1mo",
        &months("WHERE s - s = 0"),
    );
    deployment.backfill("nan_month", "2024-01-01", "2024-04-01");
    for id in ["nan_month", "nan_quarter"] {
        deployment.await_health(id, "ok");
    }
    assert_eq!(
        rows(&deployment, "root.out.nan.quarter"),
        [(january, vec![6.0])]
    );
}

#[test]
fn a_refresh_says_that_today_is_left_out_until_its_source_has_one() {
    let deployment = Rewound::to("2024-01-02T12:10:00");
    insert(
        &deployment,
        "root.db.today",
        &[(time("2024-01-01"), "1"), (time("2024-01-02"), "10")],
    );
    let days = "sum(s) INTO root.out.today(day) FROM root.db.today GROUP BY(1day)";
    create(
        &deployment,
        "days",
        "EVERY 1day WITH (since = 2024-01-01)",
        days,
    );
    let month = "CREATE CQ months RESAMPLE EVERY 1mo WITH (refresh = 1h) \
                 BEGIN SELECT sum(day) INTO root.out.today(month) FROM root.out.today GROUP BY(1mo) END";
    let word = "CQ days, which has no refresh";
    let explained = ok(deployment
        .sql_port(UTC)
        .execute(&format!("EXPLAIN {month}")));
    assert!(format!("{explained:?}").contains(word), "{explained:?}");
    deployment.execute(month);
    assert!(
        deployment
            .cli(&["set", "months", "--refresh", "2h"])
            .contains(word)
    );
    assert!(deployment.cli(&["list"]).contains(word));

    deployment.execute("ALTER CQ days SET (refresh = 1h)");
    assert_eq!(
        deployment.listed("months")["source_without_refresh"],
        Value::Null
    );
    wait_until("today's row", || {
        rows(&deployment, "root.out.today.day").len() == 2
    });
    deployment.skip_to("2024-01-02T14:10:00");
    let to_date = [(time("2024-01-01"), vec![11.0])];
    wait_until("today to count", || {
        rows(&deployment, "root.out.today.month") == to_date
    });
}

#[test]
fn verify_agrees_with_the_data_node_on_encodings_templates_and_names() {
    let deployment = Rewound::with_login("2024-02-02T12:10:00");
    let january = time("2024-01-01");
    for sql in [
        "CREATE TIMESERIES root.db.coded.s WITH DATATYPE=DOUBLE, ENCODING=RLE",
        "CREATE DEVICE TEMPLATE pair (s DOUBLE, s2 DOUBLE, k INT32)",
        "SET DEVICE TEMPLATE pair TO root.db.paired",
        &format!("INSERT INTO root.db.paired.a(time, s, s2) VALUES ({january}, 1, 2)"),
        &format!("INSERT INTO root.db.mixed.`region`(time, s, `type`) VALUES ({january}, 5, 1)"),
        &format!("INSERT INTO root.db.mixed.plain(time, s) VALUES ({january}, 7)"),
    ] {
        deployment.execute(sql);
    }
    insert(
        &deployment,
        "root.db.coded",
        &Vec::from_iter((0..100).map(|n| (january + n, "1.234"))),
    );
    #[rustfmt::skip]
    let cases = [
        ("coded", "sum(s) INTO root.out.coded(s) FROM root.db.coded GROUP BY(1mo)", "coded.s", 123.0),
        ("paired", "s* INTO root.out.paired.${3}(::) FROM root.db.paired.* ALIGN BY DEVICE", "paired.a.s2", 2.0),
        ("named", "sum(s) INTO root.out.named.${3}(s) FROM root.db.mixed.* GROUP BY(1mo) ALIGN BY DEVICE", "named.`region`.s", 5.0),
        ("ruled", "s INTO root.out.ruled(s) FROM root.db.mixed.* WHERE `type` > 0 ALIGN BY DEVICE", "ruled.s", 5.0),
    ];
    for (id, body, series, figure) in cases {
        create(&deployment, id, "EVERY 1mo", body);
        deployment.backfill(id, "2024-01-01", "2024-02-01");
        let found = rows(&deployment, &format!("root.out.{series}"));
        assert!(
            found.len() == 1 && (found[0].1[0] - figure).abs() < 1e-9,
            "{id}: {found:?}"
        );
    }
    deployment.execute("FLUSH");
    deployment.require_no_finding();
    insert(&deployment, "root.db.coded", &[(january + 100, "1.234")]);
    assert_eq!(deployment.verify(&["coded"], 1)[0]["wrong_rows"], 1);
    let said = deployment.refuses(&["verify", "named", "--from", "2030-01", "--to", "2030-02"]);
    assert!(said.contains("no period in that range"), "{said}");
}
