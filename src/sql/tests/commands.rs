//! The statements about CQs, and their options.

use crate::calendar::Precision::Ms;
use crate::cq::{Definition, REASON_BYTES_MAX};
use crate::sql::{Command, IfExists, Options, Statement, full_statement};

const BODY: &str = "SELECT sum(s) INTO root.a(t) FROM root.b GROUP BY(1mo)";

fn read(text: &str) -> Command {
    Command::read(text).expect(text).expect(text)
}

fn altered(list: &str) -> Options {
    match read(&format!("ALTER CQ c {list}")) {
        Command::Alter { options, .. } => options,
        other => panic!("{other:?}"),
    }
}

#[test]
fn other_sql_is_not_read() {
    for text in [
        "",
        "INSERT INTO root.a(time, s) VALUES (1, 'CREATE CQ')",
        "/* CREATE CQ */ -- DROP CQ c\nSELECT cq FROM root.a",
        "/* DROP CQ c",
        "CREATE OR REPLACE VIEW cq",
        "CREATE TIMESERIES root.cq",
        "SHOW QUERIES",
        "SHOW CQSX",
        "DROP `CQ` c",
        "EXPLAIN SELECT cq FROM root.a",
        "EXPLAIN DROP CQ c",
    ] {
        assert!(Command::read(text).is_none(), "{text}");
    }
}

#[test]
fn each_statement_is_read() {
    #[rustfmt::skip]
    let cases = [
        ("show cqs;", "Show { has_comments: false }", false),
        ("SHOW CONTINUOUS QUERIES", "Show { has_comments: false }", false),
        ("\u{feff}-- all\r\nSHOW/**/CQS", "Show { has_comments: true }", true),
        ("SHOW CONTINUOUS QUERIES DETAILS", "ShowDetails { like: None, health: None }", true),
        ("show cqs details like 'kwh%' health = at_risk", r#"ShowDetails { like: Some("kwh%"), health: Some("at_risk") }"#, true),
        ("SHOW CQ c FINAL TO 2024-04", r#"ShowFinal { id: "c", to: "2024-04" }"#, true),
        ("close cq c to 2024-04 reason 'billed' force", r#"Close { id: "c", to: "2024-04", force: true, reason: Some("billed") }"#, true),
        ("REOPEN CQ c FROM 2024-03 REASON 'credit'", r#"Reopen { id: "c", from: "2024-03", reason: "credit" }"#, true),
        ("ACKNOWLEDGE CQ c TO now", r#"Acknowledge { id: "c", from: None, to: Some("now"), reason: None }"#, true),
        ("VERIFY CQ c SHALLOW QUICK ONLY root.a.d REPAIR DRY RUN", r#"Verify { id: "c", from: None, to: None, only: ["root.a.d"], shallow: true, quick: true, repair: true, dry_run: true, reason: None }"#, true),
        ("SHOW CQ details HISTORY", r#"ShowHistory { id: "details" }"#, true),
        ("DROP CQ if;", r#"Drop { id: "if", if_exists: false, has_comments: false }"#, false),
        ("DROP CQ IF EXISTS `a--b`", r#"Drop { id: "a--b", if_exists: true, has_comments: false }"#, true),
        ("pause continuous query C--x", r#"Pause { id: "C" }"#, true),
        ("RESUME CQ c", r#"Resume { id: "c", from: None, force: false }"#, true),
        ("RESUME CQ c FROM now ( ) FORCE", r#"Resume { id: "c", from: Some("now()"), force: true }"#, true),
        ("RESUME CQ c FROM -5;", r#"Resume { id: "c", from: Some("-5"), force: false }"#, true),
        ("verify cq c", r#"Verify { id: "c", from: None, to: None, only: [], shallow: false, quick: false, repair: false, dry_run: false, reason: None }"#, true),
        ("VERIFY CQ c FROM 2024-01 TO now REPAIR;", r#"Verify { id: "c", from: Some("2024-01"), to: Some("now"), only: [], shallow: false, quick: false, repair: true, dry_run: false, reason: None }"#, true),
        ("VERIFY CQ c REPAIR REASON 'it''s -- /* late */'", r#"Verify { id: "c", from: None, to: None, only: [], shallow: false, quick: false, repair: true, dry_run: false, reason: Some("it's -- /* late */") }"#, true),
        ("SHOW CQ changes CHANGES", r#"ShowChanges { id: "changes", from: None, to: None, adjustments: false }"#, true),
        ("show cq c changes from 2024-01 to now;", r#"ShowChanges { id: "c", from: Some("2024-01"), to: Some("now"), adjustments: false }"#, true),
        ("BACKFILL CQ c TOUCHING 2024-03 REASON \"迟到\"", r#"Backfill { id: "c", periods: Touching("2024-03"), only: [], force: false, reason: Some("迟到") }"#, true),
        ("BACKFILL CQ c LAST 3", r#"Backfill { id: "c", periods: Last(3), only: [], force: false, reason: None }"#, true),
        ("BACKFILL CQ c TOUCHING '2024-03' force reason 'x'", r#"Backfill { id: "c", periods: Touching("2024-03"), only: [], force: true, reason: Some("x") }"#, true),
        (
            "BACKFILL CQ c FROM 2024/3/1\n 06:00 +08:00 TO 2024-04-01T00:00:00.5Z",
            r#"Backfill { id: "c", periods: Between { from: "2024/3/1 06:00 +08:00", to: "2024-04-01T00:00:00.5Z" }, only: [], force: false, reason: None }"#,
            true,
        ),
    ];
    for (text, expected, is_extended) in cases {
        let command = read(text);
        assert_eq!(format!("{command:?}"), expected);
        assert_eq!(command.is_extended(), is_extended, "{text}");
    }
}

#[test]
fn options_are_set_and_unset() {
    let set = altered(
        "SET (Delay = 6h, refresh = '90s', recheck = 12MONTH, after = (a, `b c`, 'd'), since = 2024-01)",
    );
    let written = "WITH (delay = 6h, refresh = 1m30s, recheck = 1y, after = (a, `b c`, d), since = '2024-01')";
    assert_eq!((&*set.to_string(), set.infer), (written, Some(true)));
    let unset = Options {
        zone: None,
        delay_ms: Some(0),
        refresh_ms: Some(0),
        recheck: Some(String::new()),
        after: Some(Vec::new()),
        infer: Some(true),
        since: Some(String::new()),
        ..Options::default()
    };
    for list in [
        "SET (delay = 0, refresh = NULL, recheck = 0, after = DEFAULT, since = default)",
        "RESET (since, after, recheck, refresh, delay)",
    ] {
        assert_eq!(altered(list), unset);
    }
    assert_eq!(unset.to_string(), "");
    for (value, count) in [("NONE", 0), ("ONLY (a)", 1)] {
        let options = altered(&format!("SET (after = {value})"));
        assert_eq!(options.to_string(), format!("WITH (after = {value})"));
        assert_eq!(options.infer, Some(false));
        assert_eq!(options.after.unwrap().len(), count);
    }
}

#[test]
fn mistakes_have_their_place() {
    #[rustfmt::skip]
    let cases = [
        ("/* 月 */ PAUSE CQ", 17, "the CQ's id"),
        ("PAUSE CQS", 7, "CQ or CONTINUOUS QUERY"),
        ("PAUSE CQ c NOW", 12, "nothing after"),
        ("SHOW CQS DETAIL", 10, "DETAILS"),
        ("SHOW CQ c", 10, "HISTORY, CHANGES"),
        ("REOPEN CQ c FROM 2024-03", 25, "expected REASON"),
        ("VERIFY CQ c TO now REASON 'x'", 20, "REPAIR in front of REASON"),
        ("BACKFILL CQ c LAST 1 REASON late", 29, "in quotes"),
        ("ALTER CQ c RESAMPLE EVERY 1d", 12, "CREATE OR REPLACE"),
        ("ALTER CQ c SET (zone = 'UTC')", 17, "CREATE OR REPLACE"),
        ("ALTER CQ c SET (dely = 1h)", 17, "delay, refresh"),
        ("ALTER CQ c SET (delay = 1h, delay = 2h)", 29, "twice"),
        ("ALTER CQ c SET (delay = 1h refresh = 2h)", 28, "a comma"),
        ("ALTER CQ c SET (delay = 1mo)", 25, "no fixed length"),
        ("ALTER CQ c SET (delay = -1h)", 25, "not a duration"),
        ("ALTER CQ c SET (after = ())", 25, "after = NONE"),
        ("ALTER CQ c SET (since = 2024-02-30)", 25, "doesn't exist"),
        ("ALTER CQ c SET (since = '')", 25, "neither"),
        ("BACKFILL CQ c", 14, "FROM, LAST or TOUCHING"),
        ("BACKFILL CQ c LAST 0", 20, "1 or more"),
        ("BACKFILL CQ c FROM 2024 TO now", 20, "2024-01"),
        ("BACKFILL CQ c FROM 2024-01", 27, "expected TO"),
        ("CREATE OR REPLACE CQ IF NOT EXISTS c", 22, "not both"),
        ("CREATE CQ c WITH (zone = 'Berlin')", 26, "not a known name"),
        ("EXPLAIN CREATE CQ c WITH (delay = 1h) RESAMPLE", 39, "in that order"),
    ];
    for (text, column, problem) in cases {
        let error = Command::read(text).expect(text).expect_err(text);
        assert_eq!((error.line, error.column), (1, column), "{text}: {error}");
        assert!(error.problem.contains(problem), "{text}: {error}");
    }
}

#[test]
fn a_reason_is_limited_in_bytes() {
    let backfill = |reason: &str| format!("BACKFILL CQ c LAST 1 REASON '{reason}'");
    let longest = "ü".repeat(REASON_BYTES_MAX / 2);
    let command = read(&backfill(&longest));
    assert!(matches!(command, Command::Backfill { reason: Some(one), .. } if one == longest));
    let error = Command::read(&backfill(&(longest + "."))).unwrap();
    assert!(error.unwrap_err().problem.contains("the limit is 1000"));
}

#[test]
fn a_definition_keeps_what_a_data_node_knows() {
    let plain = format!("CREATE CQ c RESAMPLE BOUNDARY 2024-01-15 BEGIN {BODY} END");
    for (head, if_exists) in [
        ("CREATE OR REPLACE CQ", IfExists::Replace),
        ("-- bills\nCREATE CQ IF NOT EXISTS", IfExists::Keep),
    ] {
        let clauses = "RESAMPLE BOUNDARY 2024-01-15 WITH (zone = asia/shanghai)";
        let text = format!("{head} c {clauses}BEGIN {BODY} END");
        assert_eq!(Statement::read(&text).unwrap().if_exists(), if_exists);
        let definition = Definition::from_sql(&text, "UTC", Ms);
        assert_eq!(
            definition,
            Definition::from_sql(&plain, "Asia/Shanghai", Ms)
        );
    }
    let Command::Explain(explained) = read(&format!("explain {plain}")) else {
        panic!("EXPLAIN was not seen");
    };
    assert_eq!(explained.stored_sql(), plain);
    assert!(!read(&plain).is_extended());
}

#[test]
fn a_stored_statement_is_written_with_its_options() {
    let stored = "debug create continuous query `c` resample  every 1d begin \
                  select a -- b\r\n, */* into root.a(t, u) from root.b end;";
    let options = Options {
        zone: Some("+08:00".to_owned()),
        ..altered("SET (delay = 1h)")
    };
    let full = full_statement(stored, &options, None);
    assert_eq!(
        full,
        "CREATE CQ c resample every 1d WITH (zone = '+08:00', delay = 1h) BEGIN \
         select a - - b , */ * into root.a(t, u) from root.b END"
    );
    assert_eq!(Statement::read(&full).unwrap().options(), &options);
    assert_eq!(full_statement("?", &options, None), "?");
}
