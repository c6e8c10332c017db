//! `cq-shim list` and `history`.

use std::process::Command;

use iotdb_cq_shim::internals::cq::{Run, RunResult};
use iotdb_cq_shim::internals::wire::code;
use serde_json::Value;

use crate::assert_says;
use crate::support::stand_in::*;
use crate::support::{BINARY, wait_until};

pub fn runs(shim: &Shim, id: &str) -> Vec<Run> {
    shim.admin().history(id).unwrap().runs
}

pub fn windows(runs: &[Run]) -> Vec<(i64, i64)> {
    runs.iter().map(|run| (run.start.0, run.end.0)).collect()
}

/// Each line, with single spaces between its words.
fn rows(table: &str) -> Vec<String> {
    let row = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    table.lines().map(row).collect()
}

#[test]
fn list_shows_the_next_run_the_lag_and_the_error() {
    let (rig, shim) = Rig::solo(&[]);
    assert_eq!(shim.succeeds(&["list", "--json"]).trim(), "[]");
    let mut request = monthly("sums");
    request.zone_id = "Asia/Shanghai".to_owned();
    shim.create(request);
    rig.data_nodes.script(|_| Reply::Fail(803));
    rig.clock.set(at("2024-03-02T00:10:00"));
    wait_until("a failure", || shim.cq("sums").failures > 0);

    assert_eq!(
        rows(&shim.succeeds(&["list"])),
        [
            "ID EVERY ZONE STATE NEXT RUN LAG",
            "sums 1mo Asia/Shanghai failing 2024-02-01 00:00 30d8h",
            "",
            "sums: 803: as scripted"
        ]
    );
    let listed: Value = shim.succeeds(&["list", "--json"]).parse().unwrap();
    assert_eq!(listed[0]["next_execution"], at("2024-02-01T00:00:00+08:00"));
    assert_eq!(listed[0]["due"], 2);
    assert_eq!(listed[0]["health"], "failing");
}

#[test]
fn a_run_has_its_node_attempts_and_last_error_also_after_a_crash() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    assert_says(shim.succeeds(&["history", "cq"]), "no run yet");
    rig.data_nodes.script(|call| match call.number {
        1 | 2 => Reply::Fail(code::SEMANTIC_ERROR),
        _ => Reply::Succeed,
    });
    rig.clock.set(at("2024-03-02"));
    rig.settled_windows("cq", &shim);

    let before = runs(&shim, "cq");
    assert_eq!(windows(&before), months(1..3));
    let node = rig.data_nodes.endpoints()[0].to_string();
    for (run, attempts, error) in [
        (&before[0], 1, None),
        (&before[1], 3, Some("701: as scripted")),
    ] {
        assert_eq!((run.result, run.attempts), (RunResult::Succeeded, attempts));
        assert_eq!(run.node.as_deref(), Some(&*node));
        assert_eq!(run.error.as_deref(), error);
    }
    let table = rows(&shim.succeeds(&["history", "cq"])).join("\n");
    assert_says(&table, "2024-02-01 to 2024-03-01 ok 3 ");
    assert_says(&table, "2024-02-01 to 2024-03-01: 701: as scripted");

    let catalog = rusqlite::Connection::open(shim.process.data_dir().join("catalog.sqlite"));
    let catalog = catalog.unwrap();
    wait_until("the history to be written", || {
        let sql = "SELECT count(*) FROM history \
                   WHERE substr(part, instr(part, ' ')) ->> '$[1].result' = 'succeeded'";
        catalog.query_one(sql, [], |row| row.get(0)) == Ok(1)
    });
    shim.wait_until_flushed();
    shim.restart();
    assert_eq!(runs(&shim, "cq"), before);
}

#[test]
fn only_the_latest_runs_are_kept_and_a_namesake_inherits_none() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(hourly("cq"));
    rig.pass_hours(130, &shim);
    rig.settled_windows("cq", &shim);
    shim.restart_cleanly();
    assert_eq!(windows(&runs(&shim, "cq")), hours(30..130));

    shim.drop_cq("cq");
    assert_says(shim.refuses(&["history", "cq"]), "CQ cq doesn't exist");
    shim.create(hourly("cq"));
    shim.restart();
    assert_eq!(runs(&shim, "cq"), []);
}

#[test]
fn an_awkward_id_stays_text_on_one_line() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly(AWKWARD));
    shim.create(monthly("follower"));
    rig.data_nodes.script(|_| Reply::Fail(803));
    rig.clock.set(at("2024-02-02"));
    for command in [
        &["set", "follower", "--after", AWKWARD][..],
        &["list"],
        &["history", AWKWARD],
        &["pause", AWKWARD],
        &["resume", AWKWARD],
        &["backfill", AWKWARD, "--last", "1", "--dry-run"],
    ] {
        let said = shim.succeeds(command);
        assert_says(&said, r#"<script>alert("x")</script> 'a' \ \n\u{1b}[31m"#);
        assert!(!said.contains(|c: char| c.is_control() && c != '\n'));
    }
    let refusal = shim.refuses(&["history", &format!("no {AWKWARD}")]);
    assert!(!refusal.contains(['\r', '\x1b', '\u{9b}']), "{refusal:?}");
}

#[test]
#[ignore = "needs `script`, for a terminal"]
fn on_a_terminal_tables_fit_and_have_colour() {
    let (rig, shim) = Rig::solo(&[]);
    let id = "a_rather_long_name_for_the_monthly_sums_of_the_northern_plant";
    shim.create(monthly(id));
    rig.clock.set(at("2024-03-02"));
    rig.settled_windows(id, &shim);
    let on_terminal = |no_colour| {
        let mut script = Command::new("script");
        let line = r#"stty cols 80 rows 24; "$SHIM" history "$ID""#;
        script.args(["--quiet", "--return", "--command", line, "/dev/null"]);
        script.envs([("SHIM", BINARY), ("ID", id), ("NO_COLOR", no_colour)]);
        let output = script.env("CQ_SHIM_DATA_DIR", shim.process.data_dir());
        String::from_utf8(output.output().unwrap().stdout).unwrap()
    };
    assert_says(on_terminal(""), "\x1b[");
    let plain = on_terminal("1");
    assert_says(&plain, "DATANODE");
    assert!(plain.lines().all(|line| line.len() <= 80), "{plain}");
    assert!(!plain.contains('\x1b'));
}
