//! `explain @FILE`, with each spelling of a date in each way of saving a file.

use std::fs;

use serde_json::Value;

use crate::{run, succeeds};

/// 2024-03-01 00:00:00 in Shanghai.
const MIDNIGHT_MS: i64 = 1_709_222_400_000;

/// What follows the date, and how many milliseconds after midnight that is.
const TIMES: [(&str, i64); 8] = [
    ("", 0),
    ("T00:00:01", 1_000),
    (" 00:00:01", 1_000),
    ("T00:00:00.250", 250),
    (" 00:00:00.250999+08:00", 250),
    ("T00:00:00.250999999", 250),
    ("T00:00:00+07:00", 3_600_000),
    (" 00:00:00-01:30", 34_200_000),
];

const SAVINGS: [fn(&str) -> Vec<u8>; 5] = [
    |text| text.into(),
    |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
    |text| text.to_lowercase().into(),
    |text| text.to_uppercase().into(),
    |text| {
        let marked = format!("\u{feff}{text}");
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect()
    },
];

#[test]
fn every_date_that_iotdb_takes_is_read_however_the_file_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let argument = format!("@{}", file.path().display());
    let flags = "--zone Asia/Shanghai --from 0 --count 1 --json".split(' ');
    let arguments = Vec::from_iter(["explain", &argument].into_iter().chain(flags));
    for date in ["2024-03-01", "2024/03/01", "2024.03.01", "2024-3-1"] {
        for (time, after_ms) in TIMES {
            let sql = format!(
                "Create Continuous Query c\nResample Every 1Mo\n\tBoundary {date}{time}\n\
                 Begin\n  Select avg(s) Into root.a.b(t) From root.a.c\nEnd;\n"
            );
            for save in SAVINGS {
                fs::write(&file, save(&sql)).unwrap();
                let runs: Value = serde_json::from_str(&succeeds(&arguments)).unwrap();
                assert_eq!(runs[0]["execution"], MIDNIGHT_MS + after_ms, "{sql}");
            }
        }
    }
}

#[test]
fn the_statements_of_a_file_must_nest() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let argument = format!("@{}", file.path().display());
    let save = |day: &str| {
        let sql = format!(
            "CREATE CQ months BEGIN SELECT sum(d) INTO root.a.b(m) FROM root.a.b GROUP BY(1mo) END;\n\
             CREATE CQ days BEGIN SELECT sum(s) INTO root.a.b(d) FROM root.a.b GROUP BY({day}) END;"
        );
        fs::write(&file, sql).unwrap();
    };
    let arguments = ["explain", &argument, "--zone", "Asia/Shanghai"];
    save("1d");
    let said = String::from_utf8(run(&arguments, 1).stderr).unwrap();
    assert!(
        said.contains("line 2, column 1: the periods don't nest"),
        "{said}"
    );
    save("1day");
    assert!(succeeds(&arguments).contains("It writes root.a.b.d"));
}
