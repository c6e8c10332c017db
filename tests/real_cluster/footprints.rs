//! What the shim reads in a query, against what a DataNode does with it.

use iotdb_cq_shim::internals::cq::Pattern;
use iotdb_cq_shim::internals::sql::{footprint, pattern};

use crate::fixture::{METER, UTC, ok, refusal, shared};

#[test]
fn a_footprint_holds_all_that_a_data_node_reads_and_writes() {
    let deployment = shared();
    let mut session = deployment.data_node(UTC);
    for device in ["root.db.feet.a", "root.db.feet.`b-1`"] {
        ok(session.execute(&format!(
            "INSERT INTO {device}(time, s, s2, end) VALUES (1, 1, 2, 3)"
        )));
    }
    let holds = |patterns: &[Pattern], series: &str| {
        patterns
            .iter()
            .any(|one| one.covers(&pattern(series).unwrap()))
    };
    for body in [
        "SELECT s *, end INTO root.out.::(${4}_1) FROM root.db.feet.*",
        "SELECT ** INTO root.out.feet2.::(::) FROM root.db.feet",
        "SELECT s INTO root.out.feet3.`${3}-x`(${2}) FROM root.db.feet.a",
        "SELECT `root`.db.feet.a.s INTO root.out.feet4.::(::) FROM root.elsewhere",
        "SELECT s AS t INTO root.out.feet5.${3}(::) FROM root.db.feet.* ALIGN BY DEVICE",
    ] {
        let (found, rows) = (footprint(body), ok(session.execute(body)));
        assert!(!rows.is_empty(), "{body}");
        for row in rows {
            let texts = Vec::from_iter(row.values.iter().filter_map(|value| value.text()));
            let (target, source) = texts.split_last().unwrap();
            assert!(holds(&found.targets, target), "{body}: {target}");
            assert!(
                holds(&found.sources, &source.join(".")),
                "{body}: {source:?}"
            );
        }
    }
    let relative = "SELECT s INTO copy.d(s) FROM root.db.feet.a";
    refusal(&mut session, relative);
    assert_eq!(footprint(relative).targets, []);
}

#[test]
fn statements_that_can_only_go_wrong_are_refused() {
    let deployment = shared();
    for (every, target, group_by, cause) in [
        ("1mo", "s", "1mo", "which it also reads"),
        ("1h", "s", "1h", "which it also reads"),
        ("1d", "month", "1mo", "never holds a whole"),
    ] {
        let sql = format!(
            "CREATE CQ wrong RESAMPLE EVERY {every} BEGIN SELECT sum(s) \
             INTO {METER}({target}) FROM {METER} GROUP BY({group_by}) END"
        );
        let (code, message) = refusal(&mut deployment.sql_port(UTC), &sql);
        assert!(code == 701 && message.contains(cause), "{code}: {message}");
    }
    assert!(!deployment.lists("wrong"));
}
