//! `explain`.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use crate::{fails, run, succeeds};

fn statement(clause: &str, tail: &str) -> String {
    format!("CREATE CQ c {clause} BEGIN SELECT avg(s) INTO root.a.b(t) FROM root.a.c {tail} END")
}

/// The table for a statement created on 2024-02-10, with runs of spaces made one.
fn explain(clause: &str, tail: &str, zone: &str) -> String {
    let sql = statement(clause, tail);
    let text = succeeds(&["explain", &sql, "--zone", zone, "--from", "2024-02-10"]);
    let words = text.split(' ').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

#[test]
fn json_is_the_runs_alone_and_warnings_go_to_standard_error() {
    let sql = statement("RESAMPLE EVERY 1month", "");
    let flags = "--zone -03:30 --from -5 --count 1 --precision us --json".split(' ');
    let arguments: Vec<_> = ["explain", &sql].into_iter().chain(flags).collect();
    let output = run(&arguments, 0);
    let (midnight, month) = (12_600_000_000_i64, 31 * 86_400_000_000_i64);
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap(),
        json!([{"index": 0, "execution": midnight, "start": midnight - month, "end": midnight,
                "timeout_ms": month / 1_000}])
    );
    assert_has(&String::from_utf8(output.stderr).unwrap(), "write mo and y");
}

#[test]
fn shows_runs_buckets_and_drift() {
    let clause = "RESAMPLE EVERY 1mo BOUNDARY 2024-01-31 RANGE 2mo";
    let text = explain(clause, "GROUP BY(1mo)", "asia/shanghai");
    for part in [
        "Zone Asia/Shanghai",
        "2 2024-03-31 00:00:00 +08:00 2024-01-31 00:00:00 +08:00 2024-03-31 00:00:00 +08:00 60d",
        "Run 1 has 2 buckets, sent in 2 calls",
        "\n2024-01-31 00:00:00 +08:00 2024-02-29 00:00:00 +08:00 29d\n",
        "\n2024-05-30 00:00:00 +08:00 -1d 2024-03-31 00:00:00 +08:00 0s\n",
    ] {
        assert_has(&text, part);
    }
}

#[test]
fn a_billion_buckets_are_counted_and_not_listed() {
    let text = explain("RESAMPLE EVERY 1mo", "GROUP BY(1ms)", "UTC");
    assert_has(&text, "has 2505600000 buckets, sent in 1 call.");
    assert_has(&text, "and 2505599988 more");
}

#[test]
fn warns_of_each_surprise_and_only_then() {
    let berlin = "Europe/Berlin";
    #[rustfmt::skip]
    let cases = [
        ("EVERY 1mo", "GROUP BY(24h)", berlin, "to 2024-04-01 01:00:00 +02:00"),
        ("EVERY 1h", "GROUP BY(20m, 10m)", "UTC", "sliding buckets are cut"),
        ("EVERY 3mo", "GROUP BY(2mo, 1mo)", "UTC", "sliding buckets are cut"),
        ("EVERY 1mo", "GROUP BY(1w)", "UTC", "partial one, shorter than 7d"),
        ("EVERY 1d BOUNDARY 2024-1-1", "GROUP BY(1d)", "UTC", "will be refused"),
        ("EVERY 1mo", "", "UTC", "no GROUP BY"),
        ("EVERY 1mo", "GROUP BY LEVEL = 1, 2", "UTC", "written at time 0"),
        ("EVERY 1d", "GROUP BY(1d)", berlin, "days of 24 hours"),
        ("EVERY 1mo", "GROUP BY(744h)", berlin, "shorter than 31d"),
        ("EVERY 1mo", "GROUP BY(1mo)", "UTC", "GROUP BY(32d)"),
        ("EVERY 1y", "GROUP BY(1y)", berlin, "GROUP BY(367d)"),
        ("EVERY 3mo", "GROUP BY(1mo)", "UTC", "before its source series"),
        ("EVERY 1y RANGE 12mo", "GROUP BY(1d)", "UTC", "write years as 12mo"),
        ("EVERY 1h BOUNDARY 2024-07-01", "GROUP BY(1h)", berlin, "write the offset"),
        ("EVERY 1h BOUNDARY 2024-03-01 - 1mo", "GROUP BY(1h)", "UTC", "not be 2024-02-01"),
    ];
    for (clause, tail, zone, warning) in cases {
        assert_has(&explain(&format!("RESAMPLE {clause}"), tail, zone), warning);
    }
    for (clause, tail, zone) in [
        ("EVERY 1mo", "GROUP BY(1d)", "Asia/Shanghai"),
        ("EVERY 1mo BOUNDARY 2024-07-01", "GROUP BY(1h)", berlin),
        ("EVERY 1mo", "GROUP BY(32d)", berlin),
        ("EVERY 1h BOUNDARY 2024-07-01", "GROUP BY(10m)", "+08:00"),
    ] {
        let text = explain(&format!("RESAMPLE {clause}"), tail, zone);
        assert!(!text.contains("warning"), "{text}");
    }
}

#[test]
fn says_what_to_type_for_a_statement_that_can_only_go_wrong() {
    for (every, rest, code, advice) in [
        (
            "1mo",
            "d(s) FROM root.db.d GROUP BY(1mo)",
            1,
            "give INTO a measurement",
        ),
        (
            "1d",
            "d(t) FROM root.db.d GROUP BY(1mo)",
            1,
            "RESAMPLE EVERY 1mo",
        ),
        (
            "1h",
            "d(s) FROM root.db.* GROUP BY(1h), LEVEL = 1",
            1,
            "which it also reads",
        ),
    ] {
        let sql = format!(
            "CREATE CQ c RESAMPLE EVERY {every} BEGIN SELECT sum(s) INTO root.db.{rest} END"
        );
        let output = run(&["explain", &sql, "--json"], code);
        assert_has(&String::from_utf8(output.stderr).unwrap(), advice);
    }
}

#[test]
fn files_and_standard_input_are_read_as_people_save_them() {
    let sql = statement("RESAMPLE\nEVERY 1mo\nBOUNDARY 2024-01-31\n", "").replace(" c ", " 月 ");
    let expected = succeeds(&["explain", &sql, "--from", "2024-01"]);
    let windows = format!("\u{feff}\r\n{};\r\n", sql.replace('\n', "\r\n"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cq.sql");
    let argument = format!("@{}", path.display());
    for bytes in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        sql.to_lowercase().replace('-', "/").into_bytes(),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_eq!(
            succeeds(&["explain", &argument, "--from", "2024-01"]),
            expected
        );
        let mut piped = Command::new(env!("CARGO_BIN_EXE_cq-shim"));
        piped.args(["explain", "-", "--from", "2024-01"]);
        let output = piped.stdin(File::open(&path).unwrap()).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    }
    fs::write(&path, b"CREATE CQ `caf\xe9`").unwrap();
    assert_has(&fails(&["explain", &argument]), "not UTF-8");
    fs::write(&path, vec![b' '; 1 << 20]).unwrap();
    assert_has(&fails(&["explain", &argument]), "limit of 256 KiB");
}

#[test]
fn now_is_the_default_time_of_creation() {
    let sql = statement("RESAMPLE EVERY 1mo BOUNDARY 2200-01-31", "");
    assert_eq!(
        succeeds(&["explain", &sql, "--json", "--from", "NOW"]),
        succeeds(&["explain", &sql, "--json"])
    );
}

#[test]
fn refusals_name_the_cause() {
    let monthly = statement("RESAMPLE EVERY 1mo", "");
    let refusal = |sql: &str, flags: &[&str]| fails(&[&["explain", sql], flags].concat());
    let misspelt = statement("RESAMPLE\n  EVERY 1.5mo", "");
    assert_has(&refusal(&misspelt, &[]), "line 2, column 9: \"1.5mo\"");
    assert_has(&refusal("monthly.sql", &[]), "put @ before its name");
    for from in ["2024", "20240301"] {
        assert_has(&refusal(&monthly, &["--from", from]), "timestamp in 1970");
    }
    let frequent = statement("RESAMPLE EVERY 10ms", "");
    assert_has(&refusal(&frequent, &[]), "[10] should not be lower");
    succeeds(&["explain", &frequent, "--min-every", "10ms"]);
    let no_into = monthly.replace("INTO root.a.b(t)", "");
    assert_has(&refusal(&no_into, &[]), "misses an INTO clause");
    assert_has(&refusal(&monthly, &["--zone", "Mars/Gale"]), "Mars/Gale");
    assert_has(&refusal(&monthly, &["--from", "01/02/2024"]), "four digits");
    run(&["explain", &monthly, "--count", "100001"], 2);
}

#[test]
fn says_where_time_ends() {
    let sql = statement("RESAMPLE EVERY 100y", "GROUP BY(1d)");
    let text = succeeds(&["explain", &sql, "--precision", "ns", "--from", "2024-01"]);
    assert_has(&text, "no more runs follow");
}

#[test]
fn zone_rules_come_from_tzdir() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("Asia")).unwrap();
    // A version 1 TZif file with one type of local time, an hour east of UTC.
    let counts = [0, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let kind = [&3_600_i32.to_be_bytes()[..], b"\0\0ABC\0"].concat();
    let file = [&b"TZif"[..], &[0; 16], &counts, &kind].concat();
    fs::write(folder.path().join("Asia/Tokyo"), file).unwrap();
    for (zone, offset) in [("Asia/Tokyo", "+01:00"), ("Asia/Seoul", "+09:00")] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cq-shim"));
        command.args([
            "explain",
            &statement("RESAMPLE EVERY 1mo", ""),
            "--zone",
            zone,
        ]);
        let output = command.env("TZDIR", folder.path()).output().unwrap();
        let boundary = format!("1970-01-01 00:00:00 {offset}");
        assert_has(&String::from_utf8(output.stdout).unwrap(), &boundary);
    }
}
