//! Calls that cover many windows write the rows that one call for each window writes.

use iotdb_cq_shim::internals::iotdb::Outcome;
use iotdb_cq_shim::internals::wire::TExecuteCQ;

use crate::fixture::{UTC, hour, ok};
use crate::operator::Rewound;
use crate::readings::{hours, load};
use crate::support::asker::Asker;

/// An id, a body that writes below `TARGET`, and the series that it writes there.
const BODIES: [(&str, &str, &str); 7] = [
    (
        "aggregates",
        "SELECT count(s), avg(s), max_time(s), last_value(s) INTO TARGET.d(n, mean, t, v) \
         FROM root.merge.a GROUP BY(1d)",
        "d.n, d.mean, d.t, d.v",
    ),
    (
        "by_device",
        "SELECT count(s), sum(s) INTO TARGET.${2}(n, total) FROM root.merge.* \
         GROUP BY(1d) ALIGN BY DEVICE",
        "a.n, a.total, b.n, b.total",
    ),
    (
        "by_level",
        "SELECT count(s) INTO TARGET.d(n) FROM root.merge.* GROUP BY(1d), LEVEL = 1",
        "d.n",
    ),
    (
        "constant_fill",
        "SELECT max_value(s) INTO TARGET.d(v) FROM root.merge.a GROUP BY(1d) FILL(0)",
        "d.v",
    ),
    (
        "filtered",
        "SELECT sum(s) INTO TARGET.d(v) FROM root.merge.a WHERE s > 300 \
         GROUP BY(1d) HAVING count(s) > 15",
        "d.v",
    ),
    (
        "no_group_by",
        "SELECT s * 2 INTO TARGET.d(v) FROM root.merge.a WHERE s > 300",
        "d.v",
    ),
    (
        "no_partition",
        "SELECT count(s) INTO TARGET.d(n) FROM root.merge.b GROUP BY(1d)",
        "d.n",
    ),
];

#[test]
fn a_backfill_writes_what_a_call_for_each_window_writes() {
    let deployment = Rewound::to("2024-03-15T00:10:00");
    // Whole weeks are empty, and IoTDB has no partition for those.
    for (meter, from, to) in [
        ("a", "2024-01-03", "2024-01-08"),
        ("a", "2024-01-27", "2024-02-03"),
        ("b", "2024-01-30", "2024-02-02"),
    ] {
        let device = format!("root.merge.{meter}");
        load(&deployment, &device, hours(UTC, from, to));
    }
    let asker = Asker::start(deployment.cluster.config_nodes[0].endpoint());
    let node = deployment.cluster.data_nodes[0].registered();
    for (id, body, series) in BODIES {
        let [merged, single] = ["merged", "single"].map(|how| format!("root.out.{how}_{id}"));
        deployment.execute(&format!(
            "CREATE CQ {id} RESAMPLE EVERY 2d BOUNDARY 2024-01-01T00:00:00 BEGIN {} END",
            body.replace("TARGET", &merged)
        ));
        deployment.backfill(id, "2024-01-01", "2024-02-10");
        let runs = deployment.runs(id, "backfill");
        assert!(runs.len() < 10, "{id} has not been merged: {runs:?}");

        for start in hours(UTC, "2024-01-01", "2024-02-10").step_by(48) {
            let request = TExecuteCQ::new(
                body.replace("TARGET", &single),
                deployment.ticks(start),
                deployment.ticks(start + 48),
                60_000,
                UTC.into(),
                id.into(),
                "root".into(),
            );
            let outcome = asker.runtime.block_on(asker.cluster.execute(node, request));
            assert_eq!(outcome, Outcome::Succeeded, "{id}");
        }
        let [merged, single] = [merged, single].map(|target| {
            let select = format!("SELECT {series} FROM {target}");
            ok(deployment.data_node(UTC).execute(&select))
        });
        assert!(!single.is_empty(), "{id}");
        assert_eq!(merged, single, "{id}");
    }
}

#[test]
fn months_that_share_a_call_have_each_of_their_hours() {
    let deployment = Rewound::to("2024-03-15T00:10:00");
    load(
        &deployment,
        "root.months.a",
        hours(UTC, "2022-12-30", "2024-02-02"),
    );
    for (id, zone, day, time) in [
        ("berlin", "Europe/Berlin", 1, 0),
        ("shanghai", "Asia/Shanghai", 1, 0),
        ("gas", "America/Chicago", 1, 9),
        ("late", "America/New_York", 28, 23),
        ("last", "Asia/Tokyo", 31, 0),
        ("thirtieth", "Europe/Berlin", 30, 0),
    ] {
        let lengths = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31];
        let edges = Vec::from_iter((0..).zip(lengths).map(|(month, length)| {
            let (year, month, day) = (2023 + month / 12, month % 12 + 1, length.min(day));
            hour(zone, &format!("{year}-{month:02}-{day:02}")) + time
        }));
        deployment.execute(&format!(
            "CREATE CQ {id} RESAMPLE EVERY 1mo BOUNDARY 2023-01-{day:02}T{time:02}:00:00 WITH (zone = '{zone}') \
             BEGIN SELECT count(s) INTO root.out.months_{id}(n) FROM root.months.a GROUP BY(1mo) END"
        ));
        let [from, to] = [edges[0], edges[12]].map(|edge| deployment.ticks(edge).to_string());
        deployment.cli(&["backfill", id, "--from", &from, "--to", &to]);
        let select = format!("SELECT n FROM root.out.months_{id} WHERE time < {to}");
        let rows = ok(deployment.data_node(UTC).execute(&select));
        let found = rows.iter().map(|row| (row.time, row.values[0].number()));
        let expected = (edges.windows(2))
            .map(|pair| (deployment.ticks(pair[0]), Some((pair[1] - pair[0]) as f64)));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{id}");
    }
}
