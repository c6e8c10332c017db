//! Files of statements, and what differs between two statements.

use crate::sql::{Statement, is_same_query, read_statements};

const BODY: &str = "SELECT sum(s) INTO root.a.b(t) FROM root.a.c GROUP BY(1mo)";

#[test]
fn a_file_has_any_number_of_statements() {
    let text = format!(
        "-- 月; it's\r\ncreate cq a begin {BODY} end;;\r\n/* ; */ CREATE CQ `b;` BEGIN {BODY} -- x\r\nEND -- y"
    );
    let statements = read_statements(&text).unwrap();
    let ids = Vec::from_iter(statements.iter().map(|one| one.statement.id()));
    assert_eq!(ids, ["a", "b;"]);
    assert!(!statements[0].statement.is_extended());
    assert!(read_statements(" -- nothing\n").unwrap().is_empty());
}

#[test]
fn a_mistake_has_its_place_in_the_file() {
    let first = format!("/* 月 */ CREATE CQ a BEGIN {BODY} END;\n\n /* 月 */ ");
    #[rustfmt::skip]
    let cases = [
        ("DROP CQ a", 3, 10, "expected CREATE"),
        ("CREATE CQ b\n  RESAMPLE EVERY 1x", 4, 18, "not a duration"),
        ("CREATE CQ b BEGIN SELECT 'x", 3, 35, "never closed"),
        ("CREATE CQ b BEGIN SELECT s INTO root.a(t)\n FORM root.b END", 4, 2, "expected FROM, found \"FORM\""),
        ("CREATE CQ b BEGIN SELECT s INTO root.a.t FROM root.b END", 3, 51, "measurements in brackets"),
        ("CREATE CQ b BEGIN SELECT s INTO root.a() FROM root.b END", 3, 49, "measurements in brackets"),
    ];
    for (second, line, column, problem) in cases {
        let error = read_statements(&format!("{first}{second}")).map_or_else(
            |error| error,
            |all| all[1].locate(all[1].statement.check_body().unwrap_err()),
        );
        assert_eq!((error.line, error.column), (line, column), "{error}");
        assert!(error.problem.contains(problem), "{error}");
    }
}

#[test]
fn only_the_case_of_names_and_texts_matters() {
    let query = "SELECT sum(s) INTO root.a.b(t) FROM root.a.c WHERE k = 'x' GROUP BY(1mo)";
    let respelt = "select SUM( s )\n into root.a.b(t) from ROOT.a.c where k='x' group by (1MO)";
    assert!(is_same_query(query, respelt));
    for (old, new) in [
        ("(s)", "(S)"),
        ("(t)", "(T)"),
        (".c", ".C"),
        ("'x'", "'X'"),
        ("'x'", "'x '"),
    ] {
        assert!(!is_same_query(query, &query.replace(old, new)), "{new}");
    }
}

#[test]
fn differences_are_those_of_meaning() {
    let read = |clauses: &str| {
        Statement::read(&format!("CREATE CQ c RESAMPLE {clauses} BEGIN {BODY} END")).unwrap()
    };
    let old = read(
        "EVERY 1y BOUNDARY 2024-01-01T00:00:00+08:00 \
         WITH (zone = 'Asia/Shanghai', after = (a, b), since = '2023-01-01 00:00:00 +08:00')",
    );
    let differences = |clauses| {
        let new = read(clauses);
        new.differences(new.options(), &old)
    };
    let same =
        "every 12month boundary 2024/01/01 range 1y, 0s with (after = (b, a), since = 2023-01)";
    assert_eq!(differences(same), [""; 0]);
    assert_eq!(
        differences("EVERY 2y BOUNDARY now() WITH (zone = UTC, delay = 6h, since = now)"),
        [
            "EVERY: 1y -> 2y",
            "zone: Asia/Shanghai -> UTC",
            "delay: none -> 6h",
            "after: (a, b) -> none"
        ]
    );
}
