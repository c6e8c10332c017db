//! The shim's own SQL client.

use iotdb_cq_shim::internals::lab::{Row, Value};

use crate::fixture::{METER, UTC, hour, ok, refusal, shared};

#[test]
fn a_result_is_whole_wherever_its_last_batch_ends() {
    let deployment = shared();
    let first = hour(UTC, "2020-01-01");
    for mut session in [deployment.data_node(UTC), deployment.sql_port(UTC)] {
        // A batch has 5,000 rows or a few more.
        for count in [0, 1, 4_999, 5_000, 5_001, 10_000, 10_001, 26_304] {
            let (start, end) = (deployment.ticks(first), deployment.ticks(first + count));
            let expected: Vec<_> = (first..first + count)
                .map(|hour| Row {
                    time: deployment.ticks(hour),
                    values: vec![Value::Float(hour as f64)],
                })
                .collect();
            let raw = format!("SELECT s FROM {METER} WHERE time >= {start} AND time < {end}");
            // Its blocks have 1,000 rows, so a result can end exactly with a batch.
            let grouped = format!("SELECT sum(s) FROM {METER} GROUP BY([{start}, {end}), 1h)");
            for sql in [raw, grouped].iter().take(if count == 0 { 1 } else { 2 }) {
                let rows = ok(session.execute(sql));
                assert!(rows == expected, "{} rows from {sql}", rows.len());
            }
        }
    }
}

#[test]
fn values_come_in_the_order_of_the_select_list() {
    let deployment = shared();
    let mut session = deployment.data_node(UTC);
    ok(session.execute("INSERT INTO root.db.columns(time, a, b) VALUES (1, 10, 'x')"));
    let (a, b) = (Value::Float(10.0), Value::Text("x".into()));
    let device = Value::Text("root.db.columns".into());
    let one = Value::Int(1);
    for (select, align, expected) in [
        ("b, a, b", "", vec![&b, &a, &b]),
        ("a AS x, b AS y, a AS z", "", vec![&a, &b, &a]),
        (
            "sum(a), count(b), last_value(b), sum(a)",
            "",
            vec![&a, &one, &b, &a],
        ),
        ("b, a", "ALIGN BY DEVICE", vec![&device, &b, &a]),
    ] {
        let sql = format!("SELECT {select} FROM root.db.columns {align}");
        let rows = ok(session.execute(&sql));
        let values: Vec<_> = rows.iter().flat_map(|row| &row.values).collect();
        assert_eq!(values, expected, "{sql}");
    }
}

#[test]
fn a_session_goes_on_after_a_refusal() {
    let deployment = shared();
    let mut session = deployment.data_node(UTC);
    assert_eq!(refusal(&mut session, "SELECT FROM").0, 700);
    let rows = ok(session.execute(&format!("SELECT s FROM {METER} LIMIT 2")));
    assert_eq!(rows.len(), 2);
}
