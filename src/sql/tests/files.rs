//! Files of statements, and what differs between two statements.

use crate::sql::{Statement, is_same_query, read_each, read_statements};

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

#[test]
fn an_odd_character_is_named_at_its_place() {
    #[rustfmt::skip]
    let cases = [
        ("sum（s） INTO root.a.b(t) FROM root.a.c END", 11, "a full-width bracket (U+FF08) here: type ("),
        ("s INTO root.a.b(t) FROM root.a.c WHERE k = ‘x’ END", 51, "a curly quote (U+2018)"),
        ("s\u{200b} INTO root.a.b(t) FROM root.a.c END", 9, "a zero-width space (U+200B)"),
        ("s INTO root.a.b(t) FROM root.a.c END；", 44, "a full-width semicolon (U+FF1B) here: type ;"),
        ("sum(a)、sum(b) INTO root.a.b(t, u) FROM root.a.c END", 14, "an ideographic comma"),
        ("größe INTO root.a.b(t) FROM root.a.c END", 10, "back quotes"),
    ];
    for (rest, column, problem) in cases {
        let text = format!("-- “月”\nCREATE\u{3000}CQ\u{a0}c BEGIN\nSELECT\u{3000}{rest}");
        let error = read_statements(&text).map_or_else(
            |error| error,
            |all| all[0].locate(all[0].statement.check_body().unwrap_err()),
        );
        assert_eq!((error.line, error.column), (3, column), "{error}");
        assert!(error.problem.contains(problem), "{error}");
    }
}

#[test]
fn an_odd_space_between_words_is_a_space() {
    for space in ["\u{a0}", "\u{3000}", "\u{202f}"] {
        let body = BODY.replace("(t)", "(`a_b`)");
        let text = format!("CREATE CQ c BEGIN {body} END").replace([' ', '_'], space);
        let read = Statement::read(&text).unwrap();
        assert!(is_same_query(read.query_body(), &body.replace('_', space)));
    }
    // IoTDB takes it for a letter, so a name may have it.
    let body = BODY.replace("(s)", "(温\u{3000}度)");
    let read = Statement::read(&format!("CREATE CQ c BEGIN {body} END")).unwrap();
    assert_eq!(read.query_body(), body);
}

#[test]
fn reading_goes_on_after_a_mistake() {
    let text = format!(
        "CREATE CQ a RESAMPLE EVERY 10s FOR 20s BEGIN {BODY} END;\nCREATE CQ b BEGIN {BODY} END；\n\
         CREATE CQ c BEGIN {BODY} END;"
    );
    let [first, second, third] = &read_each(&text)[..] else {
        panic!("it has three statements");
    };
    assert!(first.as_ref().unwrap_err().problem.contains("write RANGE"));
    assert_eq!(second.as_ref().unwrap_err().line, 2);
    assert_eq!(third.as_ref().unwrap().statement.id(), "c");
}
