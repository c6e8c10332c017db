//! What `explain` warns of.

use crate::calendar::{Precision, Timestamp};
use crate::sql::{Creation, Explanation, Statement};

#[test]
fn a_warning_comes_only_where_it_is_true() {
    #[rustfmt::skip]
    let cases = [
        ("EVERY 1M", "s", "", Some("1M is in minutes")),
        ("EVERY 1MO", "s + 1", "", None),
        ("EVERY 1h", "sum(s)", "", Some("written at time 0")),
        ("EVERY 1h", "s", "FILL(PREVIOUS)", Some("FILL has no effect, as one series")),
        ("EVERY 1h", "count(s)", "GROUP BY(1m) FILL(0)", Some("FILL has no effect, as a count")),
        ("EVERY 1h", "sum(s)", "GROUP BY(1h) FILL(LINEAR)", Some("each window has one row")),
        ("EVERY 1h", "diff(sum(s))", "GROUP BY(1h)", Some("has none before it")),
        ("EVERY 1h", "sum(s)", "GROUP BY(1h) FILL(0)", None),
        ("EVERY 1h RANGE 2h", "sum(s)", "GROUP BY(1h) FILL(PREVIOUS)", None),
        ("EVERY 1h", "s", "WHERE t > 0 FILL(PREVIOUS)", None),
        ("EVERY 1h", "s", "WHERE t ? 0", Some("column 85: cq-shim can't read the query")),
    ];
    let creation = Creation {
        zone: "UTC",
        user: "root",
        precision: Precision::Ms,
        now: Timestamp(0),
        min_every: None,
    };
    for (clause, column, tail, expected) in cases {
        let sql = format!(
            "CREATE CQ c RESAMPLE {clause} BEGIN SELECT {column} INTO root.a.b(t) FROM root.a.c {tail} END"
        );
        let explained = Explanation::of(Statement::read(&sql).unwrap(), &creation, 1).unwrap();
        match (&explained.warnings()[..], expected) {
            ([], None) => {}
            ([only], Some(expected)) if only.contains(expected) => {}
            (others, _) => panic!("{sql}\n{others:?}"),
        }
    }
}
