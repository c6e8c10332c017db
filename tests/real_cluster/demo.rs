//! `cq-shim demo`, and what it leaves behind.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{fs, thread};

use iotdb_cq_shim::internals::lab::{Login, Process, Scratch, Session, Signal, iotdb_jars};
use iotdb_cq_shim::internals::wire::Protocol;

use crate::fixture::{UTC, ok, room_for_a_cluster, shared};
use crate::support::{BINARY, PATIENCE, wait_until};

/// The longest silence: a step on a loaded machine.
const LINE_LIMIT: Duration = PATIENCE.saturating_mul(3);
const VERDICT: &str = " rows read back from IoTDB";

struct Demo {
    process: Process,
    /// Both outputs. Every descendant inherits the pipe, so it ends only when all of them have.
    lines: Receiver<String>,
    temporary: Scratch,
}

impl Demo {
    fn start(args: &[&str]) -> Self {
        ok(iotdb_jars());
        let (temporary, (reader, writer)) = (Scratch::new().unwrap(), io::pipe().unwrap());
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec "$@" 2>&1 3>&1"#, "sh", BINARY, "demo"])
            .args(args)
            .env("TMPDIR", temporary.path())
            // The demo's shim must not take this from the user's shell.
            .env("CQ_SHIM_LEGACY_CALENDAR", "reject")
            .stdin(Stdio::null())
            .stdout(writer);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader)
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self {
            process: Process::spawn(&mut command).unwrap(),
            lines,
            temporary,
        }
    }

    /// The next line, or `None` once no process of the demo is left.
    fn next_line(&self) -> Option<String> {
        match self.lines.recv_timeout(LINE_LIMIT) {
            Ok(line) => Some(line).inspect(|line| println!("{line}")),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => {
                panic!("a process of the demo still runs, in silence")
            }
        }
    }

    /// The last word of the next line that holds `text`.
    fn read_until(&self, text: &str) -> String {
        let line = std::iter::from_fn(|| self.next_line()).find(|line| line.contains(text));
        let line = line.unwrap_or_else(|| panic!("the demo ended without {text:?}"));
        line.rsplit(' ').next().unwrap().to_owned()
    }

    /// Checks that no process and no file is left, and returns the exit code.
    fn finish(mut self) -> Option<i32> {
        while self.next_line().is_some() {}
        let left: Vec<_> = fs::read_dir(self.temporary.path()).unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
        self.process.wait(PATIENCE).unwrap().code()
    }
}

#[test]
fn the_demo_finds_every_row_right() {
    let has_tables = shared().has_table_cqs();
    let _room = room_for_a_cluster();
    let demo = Demo::start(&[]);
    if has_tables {
        demo.read_until("INSERT INTO monthly");
        assert_eq!(demo.read_until("2024-02-29 00:00:00 +08:00  31 days"), "ok");
    }
    assert_eq!(
        demo.read_until("2024-03-31 00:00:00 +01:00  23 hours"),
        "ok"
    );
    assert_eq!(
        demo.read_until("2024-10-27 00:00:00 +02:00  25 hours"),
        "ok"
    );
    demo.read_until(if has_tables {
        "41 of 41 rows"
    } else {
        "30 of 30 rows"
    });
    assert_eq!(
        demo.read_until("2024-06-01 to 2024-07-01  differs"),
        "9999.0"
    );
    demo.read_until("changed 1 value(s), deleted 0, kept 5 and held 0");
    demo.read_until(": a late reading");
    assert_eq!(demo.read_until("monthly_max  4367.0"), "9999.0");
    for month in 1..=6 {
        let row = format!("2024-{month:02}-01 00:00:00 +08:00");
        assert_eq!(demo.read_until(&row), "ok");
    }
    assert_eq!(demo.finish(), Some(0));
}

#[test]
fn keep_serves_clients_until_ctrl_c() {
    let _room = room_for_a_cluster();
    let mut demo = Demo::start(&["--keep"]);
    demo.read_until(VERDICT);
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent();
    let address = demo.read_until("Status page");
    // The list has only the latest periods, so 2024's February is on the CQ's own page.
    for (path, text) in [
        ("", ">cq_month_end</a></h3>"),
        (
            "cq?id=cq_month_end",
            r#">31 Jan 2024</span><span class="result">final</span><span class="length">29 days<"#,
        ),
    ] {
        let page = agent.get(format!("{address}{path}")).call().unwrap();
        let page = page.into_body().read_to_string().unwrap();
        assert!(page.contains(text), "{page}");
    }
    let endpoint = demo.read_until("SQL port").parse().unwrap();
    let (user, password) = (demo.read_until("User"), demo.read_until("Password"));
    let login = Login {
        user,
        password,
        zone: UTC.into(),
        protocol: Protocol::Binary,
        trust: None,
    };
    assert_eq!(
        ok(ok(Session::open(&endpoint, &login)).execute("SHOW CQS")).len(),
        5
    );
    demo.process.signal(Signal::INT);
    assert_eq!(demo.finish(), Some(0));
}

#[test]
fn nothing_is_left_after_kill_9_while_iotdb_starts() {
    let _room = room_for_a_cluster();
    let mut demo = Demo::start(&[]);
    wait_until("the ConfigNode's first log line", || {
        let mut folders = fs::read_dir(demo.temporary.path()).unwrap().flatten();
        folders.any(|folder| {
            let log = folder.path().join("confignode-0/logs/console.log");
            log.metadata().is_ok_and(|log| log.len() > 0)
        })
    });
    demo.process.signal(Signal::KILL);
    assert_eq!(demo.finish(), None);
}

#[test]
fn a_missing_program_is_named_with_what_to_install() {
    let folder = tempfile::tempdir().unwrap();
    let error = || {
        let mut demo = Command::new(BINARY);
        let output = demo
            .arg("demo")
            .env_clear()
            .env("PATH", folder.path())
            .env("HOME", folder.path())
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    assert!(error().contains("Java 17"), "{}", error());
    std::os::unix::fs::symlink("/usr/bin/true", folder.path().join("java")).unwrap();
    assert!(error().contains("install Maven"), "{}", error());
}
