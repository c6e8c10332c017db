//! Each kind of schedule writes the right rows and no others, in the client's zone.

use std::time::SystemTime;

use iotdb_cq_shim::calendar::Precision;

use crate::calendar_cases::{Case, MONTH_ENDS, MONTHS, ZONES, cases};
use crate::fixture::{NEW_YORK, SHANGHAI, STOCK_TICKER, UTC, create, ok, refusal, shared};
use crate::support::{PATIENCE, wait_for};

#[test]
fn each_schedule_gives_one_row_for_each_of_its_periods() {
    let deployment = shared();
    for Case {
        name,
        resample,
        period,
        edges,
    } in cases()
    {
        for (number, zone) in ZONES.into_iter().enumerate() {
            let id = format!("{name}_{number}");
            ok(deployment.sql_port(zone).execute(&create(
                &id,
                resample,
                &format!("GROUP BY({period})"),
            )));
            deployment.backfill(&id, edges[0], edges[edges.len() - 1]);
            assert_eq!(
                deployment.rows_of(&id),
                deployment.expected(zone, edges),
                "{name} in {zone}"
            );
        }
    }
}

#[test]
fn the_monthly_statement_needs_the_sql_port_and_works_there() {
    let statement = "CREATE CONTINUOUS QUERY cq_monthly_spread
        RESAMPLE EVERY 1mo RANGE 1mo
        BEGIN
          SELECT max_value(s), min_value(s)
          INTO root.db.device(monthly_max, monthly_min)
          FROM root.db.device
          GROUP BY(1mo)
        END";
    let deployment = shared();
    assert_eq!(
        refusal(&mut deployment.data_node(SHANGHAI), statement).0,
        305
    );
    ok(deployment.sql_port(SHANGHAI).execute(statement));
    deployment.backfill("cq_monthly_spread", "2024-01-01", "2025-01-01");
    assert_eq!(
        deployment.select("SELECT monthly_max, monthly_min FROM root.db.device"),
        deployment.expected(SHANGHAI, MONTHS)
    );
}

/// A DataNode reads such a BOUNDARY with today's offset, so whenever this runs it has one of the
/// two an hour off.
#[test]
fn a_boundary_without_an_offset_is_local_midnight_in_either_season() {
    let deployment = shared();
    for (season, date) in [("summer", "2023-07-01"), ("winter", "2023-01-01")] {
        let ports = [
            ("shim", deployment.sql_port(NEW_YORK)),
            ("own", deployment.cq_port(NEW_YORK)),
        ];
        for (port, mut session) in ports {
            let id = format!("{season}_{port}");
            let resample = format!("RESAMPLE EVERY 1mo BOUNDARY {date}T00:00:00");
            ok(session.execute(&create(&id, &resample, "GROUP BY(32d)")));
            deployment.backfill(&id, "2024-02-01", "2024-05-01");
            assert_eq!(
                deployment.rows_of(&id),
                deployment.expected(NEW_YORK, &MONTHS[1..5]),
                "{id}"
            );
        }
    }
}

#[test]
fn the_data_nodes_own_port_gets_calendar_months_too() {
    let deployment = shared();
    let statement = create(
        "own_port",
        "RESAMPLE EVERY 1mo BOUNDARY 2024-01-31T00:00:00+08:00",
        "GROUP BY(32d)",
    );
    ok(deployment.cq_port(SHANGHAI).execute(&statement));
    deployment.backfill("own_port", "2024-01-01", "2025-03-01");
    assert_eq!(
        deployment.rows_of("own_port"),
        deployment.expected(SHANGHAI, MONTH_ENDS)
    );
}

#[test]
fn a_fixed_cq_gets_the_same_windows_as_from_the_config_node() {
    let deployment = shared();
    let mut session = deployment.cq_port(UTC);
    let second = Precision::Ms.timestamp(SystemTime::now()).0 / 1_000 * 1_000;
    let times = (second - 10_000..second + PATIENCE.as_millis() as i64).step_by(100);
    ok(session.insert("root.db.ticks", times.map(|time| (time, time))));
    ok(session.execute(&STOCK_TICKER.replace("stock_ticker", "shim_ticker")));

    // Once a fourth row has begun, the first three are whole.
    let three_from = |id: &str, from: i64| {
        let rows: Vec<_> = deployment
            .rows_of(id)
            .into_iter()
            .filter(|row| row.0 >= from)
            .collect();
        (rows.len() > 3).then(|| rows[..3].to_vec())
    };
    let ours = wait_for("the shim's runs", || three_from("shim_ticker", 0));
    let stock = wait_for("the ConfigNode's runs", || {
        three_from("stock_ticker", ours[0].0)
    });
    assert_eq!(ours, stock);
    let start = ours[0].0;
    assert_eq!((start + 3_500 - 700) % 2_000, 0);
    assert_eq!(ours[0].1, [(start + 2_900) as f64, start as f64]);

    let owned = ok(deployment.shim.run(&["list", "--json"]));
    assert!(owned.contains("shim_ticker") && !owned.contains("stock_ticker"));
    ok(session.execute("DROP CQ shim_ticker"));
}
