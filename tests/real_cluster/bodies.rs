//! A body runs as it was typed, also where a DataNode's own copy of it is damaged.

use iotdb_cq_shim::internals::lab::Value;

use crate::fixture::{Deployment, METER, NEW_YORK, Numbers, hour, ok, refusal, shared};

const FEBRUARY_HOURS: f64 = 29.0 * 24.0;

/// Runs `SELECT {select} INTO {into}(v)` over February 2024 as a CQ from each port, and returns
/// each one's device and value.
fn february(deployment: &Deployment, name: &str, select: &str, into: &str) -> [(String, f64); 2] {
    let ports = [
        ("shim", deployment.sql_port(NEW_YORK), "1mo"),
        ("own", deployment.cq_port(NEW_YORK), "32d"),
    ];
    ports.map(|(port, mut session, interval)| {
        let (id, device) = (format!("{name}_{port}"), format!("root.out.{name}_{port}"));
        ok(session.execute(&format!(
            "CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN \
             SELECT {select} {into} {device}(v) FROM {METER} GROUP BY({interval}) END"
        )));
        deployment.backfill(&id, "2024-02-01", "2024-03-01");
        let rows = deployment.select(&format!("SELECT v FROM {device}"));
        let times: Vec<_> = rows.iter().map(|row| row.0).collect();
        assert_eq!(
            times,
            [deployment.ticks(hour(NEW_YORK, "2024-02-01"))],
            "{id}"
        );
        (device, rows[0].1[0])
    })
}

#[test]
fn parentheses_are_kept() {
    let highest = (hour(NEW_YORK, "2024-03-01") - 1) as f64;
    for (device, value) in february(
        &shared(),
        "parentheses",
        "max_value(s)/(count(s)*2)",
        "INTO",
    ) {
        assert_eq!(value, highest / (FEBRUARY_HOURS * 2.0), "{device}");
    }
}

#[test]
fn an_alias_is_kept() {
    for (device, value) in february(&shared(), "alias", "count(s) AS hours", "INTO") {
        assert_eq!(value, FEBRUARY_HOURS, "{device}");
    }
}

#[test]
fn into_aligned_makes_an_aligned_device() {
    let deployment = shared();
    for (device, value) in february(&deployment, "aligned", "count(s)", "INTO ALIGNED") {
        assert_eq!(value, FEBRUARY_HOURS);
        let shown = ok(deployment
            .data_node(NEW_YORK)
            .execute(&format!("SHOW DEVICES {device}")));
        assert_eq!(
            shown[0].values[..2],
            [Value::Text(device), Value::Text("true".into())]
        );
    }
}

fn filled(id: &str, resample: &str, fill: &str) -> String {
    format!(
        "CREATE CQ {id} RESAMPLE {resample} BEGIN SELECT max_value(s) INTO root.out.{id}(v) \
         FROM root.db.gappy GROUP BY(1mo) FILL({fill}) END"
    )
}

#[test]
fn fill_reaches_across_monthly_buckets() {
    let deployment = shared();
    let mut session = deployment.sql_port(NEW_YORK);
    let time = |date| deployment.ticks(hour(NEW_YORK, date));
    ok(session.insert(
        "root.db.gappy",
        [(time("2024-01-31"), 0), (time("2024-03-01"), 64)],
    ));
    // February starts 31 of the 60 days from January's row to March's.
    for (id, fill, february) in [
        ("previous", "PREVIOUS", 0.0),
        ("linear", "LINEAR", 31.0 / 60.0 * 64.0),
        ("constant", "-1", -1.0),
    ] {
        let id = format!("fill_{id}");
        ok(session.execute(&filled(&id, "EVERY 3mo", fill)));
        deployment.backfill(&id, "2024-01-01", "2024-04-01");
        let rows = [
            ("2024-01-01", 0.0),
            ("2024-02-01", february),
            ("2024-03-01", 64.0),
        ];
        let expected: [Numbers; 3] = rows.map(|(date, value)| (time(date), vec![value]));
        assert_eq!(
            deployment.select(&format!("SELECT v FROM root.out.{id}")),
            expected,
            "{fill}"
        );
    }
}

#[test]
fn diff_reaches_across_monthly_buckets() {
    let deployment = shared();
    ok(deployment.sql_port(NEW_YORK).execute(
        "CREATE CQ growth RESAMPLE EVERY 3mo BEGIN SELECT diff(max_value(s)) \
         INTO root.out.growth(v) FROM root.db.device GROUP BY(1mo) END",
    ));
    deployment.backfill("growth", "2024-01-01", "2024-04-01");
    // The meter gains one an hour, and March loses an hour to summer time.
    let rows = [("2024-02-01", FEBRUARY_HOURS), ("2024-03-01", 743.0)];
    let expected = rows.map(|(date, hours)| (deployment.ticks(hour(NEW_YORK, date)), vec![hours]));
    assert_eq!(deployment.select("SELECT v FROM root.out.growth"), expected);
}

#[test]
fn fill_from_neighbours_is_refused_where_the_data_nodes_buckets_would_differ() {
    let statement = filled(
        "fill_month_end",
        "EVERY 3mo BOUNDARY 2024-01-31T00:00:00",
        "PREVIOUS",
    );
    let (code, message) = refusal(&mut shared().sql_port(NEW_YORK), &statement);
    assert!(code == 701 && message.contains("FILL"), "{code}: {message}");
}
