//! The calendar's cases in the table model, through each of IoTDB's clients.

use std::ops::Range;

use iotdb_cq_shim::internals::lab::Value;

use crate::calendar_cases::{Case, cases};
use crate::clients::through_python;
use crate::fixture::{Deployment, NEW_YORK, SHANGHAI, UTC, hour, ok};
use crate::java_clients::{through_cli, through_jdbc};
use crate::tables::{Database, in_tables, insert};

/// The same points as [`crate::fixture::METER`] has.
pub fn load(deployment: &Deployment, database: &str, hours: Range<i64>) {
    let mut session = in_tables(deployment.data_node(UTC), database);
    ok(session.execute("CREATE TABLE device (s INT64 FIELD)"));
    ok(session.execute("CREATE TABLE spread (cq STRING TAG, high INT64 FIELD, low INT64 FIELD)"));
    insert(
        &mut session,
        "device (time, s)",
        hours.map(|hour| format!("({}, {hour})", deployment.ticks(hour))),
    );
}

pub fn create(case: &Case, zone: &str) -> String {
    let Case {
        name,
        resample,
        period,
        ..
    } = case;
    format!(
        "CREATE CQ t_{name} {resample} WITH (zone = '{zone}') BEGIN INSERT INTO spread (time, cq, high, low) \
         SELECT date_bin({period}, time), '{name}', max(s), min(s) FROM device GROUP BY 1 END"
    )
}

#[track_caller]
pub fn check(deployment: &Deployment, database: &str, Case { name, edges, .. }: &Case, zone: &str) {
    deployment.backfill(&format!("t_{name}"), edges[0], edges[edges.len() - 1]);
    let select = format!("SELECT time, high, low FROM spread WHERE cq = '{name}' ORDER BY time");
    let rows = ok(in_tables(deployment.data_node(UTC), database).execute(&select));
    let rows = rows.iter().map(|row| match row.values[..] {
        [Value::Int(time), Value::Int(high), Value::Int(low)] => {
            (time, vec![high as f64, low as f64])
        }
        _ => panic!("{row:?}"),
    });
    assert_eq!(
        Vec::from_iter(rows),
        deployment.expected(zone, edges),
        "{name} in {zone}"
    );
}

fn check_client(name: &'static str, zone: &str, client: fn(&Deployment, &str, &[&str]) -> String) {
    let Some(database) = Database::at("2025-03-02T12:01:00", name) else {
        return;
    };
    load(
        &database,
        name,
        hour(UTC, "2020-02-27")..hour(UTC, "2025-03-02"),
    );
    let mut statements = vec![format!("USE {name}")];
    statements.extend(cases().map(|case| create(&case, zone)));
    statements.extend(
        [
            "SHOW CQS",
            "SHOW CQS DETAILS",
            "PAUSE CQ t_daily",
            "RESUME CQ t_daily",
        ]
        .map(String::from),
    );
    let output = client(
        &database,
        "table",
        &Vec::from_iter(statements.iter().map(String::as_str)),
    );
    assert!(!output.contains("Exception"), "{output}");
    let output = output.replace(' ', "");
    crate::assert_says(&output, &format!("FROM{name}.deviceGROUPBY1END|ACTIVE|"));
    crate::assert_says(&output, &format!("|t_weekly|cq-shim|calendar|root|{zone}|"));
    cases().for_each(|case| check(&database, name, &case, zone));
    database.await_all_well();
}

#[test]
fn the_cli_gets_the_rows_of_the_tree_model() {
    check_client("by_cli", NEW_YORK, through_cli);
}

#[test]
fn the_jdbc_driver_gets_the_rows_of_the_tree_model() {
    check_client("by_jdbc", SHANGHAI, through_jdbc);
}

#[test]
#[ignore = "needs Python with apache-iotdb; CQ_SHIM_TEST_PYTHON names the interpreter"]
fn the_python_client_gets_the_rows_of_the_tree_model() {
    check_client("by_python", UTC, through_python);
}
