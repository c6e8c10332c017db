//! The statement reader.

use super::{assert_refused, body, sql};
use crate::calendar::Precision::{Ms, Us};
use crate::cq::Definition;
use crate::sql::body::Body;
use crate::sql::{STATEMENT_BYTES_MAX, Statement, flattened_months, quote_id, wrapper};

fn with_id(id: &str) -> String {
    format!("CREATE CQ {id} BEGIN {} END", body("GROUP BY(1mo)"))
}

#[test]
fn ids_follow_iotdbs_rules() {
    for (typed, id) in [
        ("every", "every"),
        ("BEGIN", "BEGIN"),
        ("1mo", "1mo"),
        ("月度_1", "月度_1"),
        ("`a``b EVERY 2mo`", "a`b EVERY 2mo"),
        ("`1d`", "1d"),
        ("`root`", "root"),
        ("`é`", "é"),
    ] {
        let statement = Statement::read(&with_id(typed)).unwrap();
        assert_eq!((statement.id(), statement.check_id()), (id, Ok(())));
        assert_eq!(quote_id(id), typed);
    }
    let path = Statement::read(&with_id("path")).unwrap();
    assert_eq!((path.check_id(), &*quote_id("path")), (Ok(()), "`path`"));
    for id in ["a-b", "a.b", "a:b", "café"] {
        assert_refused(Statement::read(&with_id(id)), "needs back quotes");
    }
    for id in ["12", "1e3", "1d", "3L", "Root", "time"] {
        assert_refused(
            Statement::read(&with_id(id)).unwrap().check_id(),
            "back quotes",
        );
    }
}

#[test]
fn the_body_is_the_text_up_to_the_last_end() {
    for text in [
        "SELECT end INTO root.a(end) FROM root.end",
        "select CASE WHEN s > 1 THEN 1 END\r\n\tinto root.a(b) from root.a where s > 1.",
        "SELECT s INTO root.a(b) FROM root.`END;` WHERE t = 'it''s END;\\' OR t = \"'\"",
    ] {
        let sql = format!("\n debug Create\x0bContinuous Query`c`begin\t{text}\r\nEnd ;\n");
        let statement = Statement::read(&sql).unwrap();
        assert_eq!((statement.query_body(), statement.sql()), (text, &*sql));
    }
}

#[test]
fn group_by_time_is_found_in_each_form() {
    for (tail, durations) in [
        ("GROUP BY(1mo)", Some("1mo")),
        ("group\nby time ( 1Y , 1mo )", Some("1Y , 1mo")),
        ("GROUP BY TIME (1mo)\n, LEVEL = 1\n;", Some("1mo")),
        ("GROUP BY LEVEL=1, 2, (1d,1mo)", Some("1d,1mo")),
        ("GROUP BY TAGS(a, 1mo), TIME(2mo)", Some("2mo")),
        (", root.group GROUP BY(3mo)", Some("3mo")),
        ("WHERE s > 1.GROUP BY(3mo)", Some("3mo")),
        ("GROUP BY(1d) FILL(PREVIOUS, 1mo)", None),
        ("GROUP BY(1m)", None),
        ("GROUP BY SESSION(1mo)", None),
        ("GROUP BY VARIATION((s + 1), 2) ORDER BY s, (1mo)", None),
        ("GROUP BY COUNT(1mo, 5, ignoreNull=true)", None),
        ("GROUP BY CONDITION(s IN (1, 2), KEEP > 1)", None),
        ("WHERE t = 'GROUP BY(1mo)' AND group(1mo) > by", None),
    ] {
        let body = body(tail);
        let read = Body::read(&body, 0..body.len()).expect(tail);
        let grouping = read.calendar_grouping(Ms).expect(tail);
        assert_eq!(grouping.map(|g| &body[g.durations_at]), durations);
    }
}

#[test]
fn errors_point_at_the_place() {
    #[rustfmt::skip]
    let cases = [
        ("", 1, 1, "expected CREATE, found the end"),
        ("// monthly\nCREATE CQ c", 1, 1, "a comment begins with --"),
        ("/* 月 */ CREATE /* CQ c", 1, 16, "never closed"),
        ("CREATE CQ c BEGIN SELECT s END CREATE CQ d", 1, 32, "expected ;"),
        ("CREATE CQ c BEGIN SELECT\u{200b}s END", 1, 25, "a zero-width space"),
        ("CREATE TIMESERIES root.a", 1, 8, "CQ or CONTINUOUS QUERY"),
        ("CREATE CQ 月\r\nRESAMPLE EVERY -1d", 2, 16, "\"-1d\" is not a duration"),
        ("CREATE CQ 月 RESAMPLE EVERY 1 mo", 1, 28, "\"1\" is not a duration"),
        ("CREATE CQ c RESAMPLE RANGE 1d EVERY 1d", 1, 31, "in that order"),
        ("CREATE CQ c RESAMPLE BOUNDARY '2024-01-01'", 1, 31, "a date-time"),
        ("CREATE CQ c RESAMPLE BOUNDARY 2024-01-01T00:00:00Z", 1, 50, "+00:00"),
        ("CREATE CQ c RESAMPLE BOUNDARY 2024-01-01T00:00:00+0800", 1, 50, "+08:00"),
        ("CREATE CQ c RESAMPLE BOUNDARY 2024-01-01 00:00:00 +08:00", 1, 51, "directly after"),
        ("CREATE CQ c RESAMPLE BOUNDARY 2024-01-01T06:00", 1, 41, "its seconds"),
        ("CREATE CQ c RESAMPLE BOUNDARY 2024-01-01 06:00", 1, 42, "its seconds"),
        ("CREATE CQ c RESAMPLE BOUNDARY 2024-01", 1, 35, "a whole date"),
        ("CREATE CQ c RESAMPLE BOUNDARY 9223372036854775808", 1, 31, "64 bits"),
        ("CREATE CQ c TIMEOUT POLICY WAIT", 1, 28, "BLOCKED or DISCARD"),
        ("CREATE CQ c BEGIN END", 1, 19, "expected SELECT"),
        ("CREATE CQ c BEGIN SELECT 'a END", 1, 26, "never closed"),
        ("CREATE CQ c BEGIN SELECT s FROM root.end", 1, 41, "expected END"),
        ("CREATE CQ c BEGIN SELECT s; END", 1, 27, "expected END"),
        ("CREATE CQ c BEGIN SELECT s END; SHOW CQS", 1, 33, "nothing after"),
        ("CREATE CQ c BEGIN\nSELECT s GROUP BY(2weeks) END", 2, 19, "\"2weeks\""),
        ("CREATE CQ c BEGIN SELECT s GROUP BY 1mo END", 1, 37, "GROUP BY(1mo), found \"1mo\""),
        ("CREATE CQ c BEGIN SELECT s GROUP BY（1mo） END", 1, 36, "a full-width bracket"),
        ("CREATE CQ c BEGIN SELECT s GROUP BY(1d), (1mo) END", 1, 42, "second time"),
    ];
    for (sql, line, column, problem) in cases {
        let error = Statement::read(sql).unwrap_err();
        assert_eq!((error.line, error.column), (line, column), "{sql}");
        assert!(error.problem.contains(problem), "{error}");
    }
}

#[test]
fn size_is_limited_and_nesting_is_not() {
    let nested = |depth| {
        let (open, close) = ("(".repeat(depth), ")".repeat(depth));
        Statement::read(&sql("", &format!("GROUP BY VARIATION{open}s{close}")))
    };
    nested(STATEMENT_BYTES_MAX / 2 - 100).unwrap();
    assert_refused(nested(STATEMENT_BYTES_MAX / 2), "limit of 256 KiB");
}

#[test]
fn tells_what_stock_makes_of_months() {
    const DAY: i64 = 86_400_000_000;
    for (clause, tail, every, flattened) in [
        ("EVERY 1mo", "", Some(30 * DAY), true),
        ("EVERY 1y1500ns", "", Some(365 * DAY + 1), true),
        ("", "GROUP BY(1y, 1mo)", Some(360 * DAY), true),
        ("EVERY 1d RANGE 1mo", "", Some(DAY), true),
        ("EVERY 1d BOUNDARY now() - 1mo", "", Some(DAY), false),
        ("EVERY 999999y", "", None, true),
        ("", "", None, false),
    ] {
        let sql = sql(clause, tail);
        assert_eq!(Statement::read(&sql).unwrap().stock_every(Us), every);
        assert_eq!(flattened_months(&sql), flattened, "{sql}");
    }
}

#[test]
fn mangled_statements_are_refused_or_run() {
    let original = sql(
        "EVERY 1mo BOUNDARY 2024-01-31T00:00:00.5+08:00 - 1d RANGE 3mo, 1mo",
        "WHERE t = '月' GROUP BY LEVEL=1, TIME(2mo, 1mo) FILL(0)",
    );
    let pieces: Vec<_> = "`|'|(|)|[|,|.|;|-|:|月|é|\n|0|99999999999|y|ns| END | GROUP BY |"
        .split('|')
        .collect();
    let mut accepted = 0;
    for seed in 0..20_000 {
        let (mut rng, mut sql) = (fastrand::Rng::with_seed(seed), original.clone());
        for _ in 0..rng.usize(1..4) {
            let start = sql.floor_char_boundary(rng.usize(..=sql.len()));
            let end = sql.floor_char_boundary(start + rng.usize(..4));
            sql.replace_range(start..end, rng.choice(&pieces).unwrap());
        }
        if let Some(wrapped) = wrapper::wrap(&sql) {
            let position = format!("line {}:{} ", rng.usize(..6), rng.usize(..200));
            assert!(wrapped.restate(&position).starts_with("line "), "{sql}");
            let outer = Statement::read(wrapped.sql()).expect(&sql);
            assert!(!outer.is_calendar(), "{sql}");
        }
        if let Ok(definition) = Definition::from_sql(&sql, "America/Sao_Paulo", Ms) {
            let cq = definition.to_cq(Ms).expect(&sql);
            let run = cq.schedule().occurrence(crate::calendar::Index(0));
            assert!(!cq.calls(&run.expect(&sql)).is_empty(), "{sql}");
            accepted += 1;
        }
    }
    assert!(accepted > 1_000, "only {accepted} were accepted");
}
