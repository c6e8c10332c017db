//! The probes, the metrics and the logs.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::process::Command;

use iotdb_cq_shim::internals::lab::Scratch;
use serde_json::Value;

use crate::assert_says;
use crate::support::stand_in::*;
use crate::support::wait_until;

/// [`AWKWARD`] as the text log and the JSON log's values spell it.
const LOGGED: &str = r#"<script>alert(\"x\")</script> 'a' \\ \r\n\u{1b}[31m\u{9b}2J"#;

/// Each series, without the common prefix, and its value.
pub fn metrics(shim: &Shim) -> BTreeMap<String, f64> {
    let text = shim.get("/metrics").into_body();
    let samples = text
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| {
            let (series, value) = line
                .strip_prefix("cq_shim_")
                .unwrap()
                .rsplit_once(' ')
                .unwrap();
            (series.to_owned(), value.parse().unwrap())
        });
    samples.collect()
}

#[track_caller]
fn wait_for_metric(shim: &Shim, series: &str, value: f64) {
    wait_until(&format!("{series} to be {value}"), || {
        metrics(shim).get(series) == Some(&value)
    });
}

fn readiness(shim: &Shim) -> (u16, String) {
    let reply = shim.get("/readyz");
    (reply.status().as_u16(), reply.into_body())
}

/// A shim whose one CQ has an awkward id, and has failed.
fn with_awkward_failure(args: &[&str]) -> (Rig, Shim) {
    let (rig, shim) = Rig::solo(args);
    rig.data_nodes.script(|_| Reply::Fail(803));
    shim.create(hourly(AWKWARD));
    rig.pass_hours(1, &shim);
    wait_until("the failure's log line", || {
        shim.process.log().contains("a run failed")
    });
    (rig, shim)
}

#[track_caller]
fn assert_harmless_in_a_terminal(text: &str) {
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
}

#[test]
fn a_shim_is_alive_but_not_ready_while_its_config_node_is_down() {
    let (rig, shim) = Rig::solo(&[]);
    assert_eq!(readiness(&shim), (200, "ready\n".into()));
    rig.config_nodes.stop(0);
    wait_until("the outage", || {
        readiness(&shim) == (503, "the cluster doesn't answer\n".into())
    });
    assert_eq!(shim.get("/healthz").status(), 200);
    assert!(!shim.relays());
    assert_eq!(metrics(&shim)["cluster_reachable"], 0.0);
    let unreachable = r#"relay_faults_total{port="config",cause="unreachable"}"#;
    wait_until("the fault's count", || metrics(&shim)[unreachable] > 0.0);
    rig.config_nodes.restart(0);
    wait_until("the recovery", || readiness(&shim).0 == 200);
}

#[test]
fn only_the_leader_reports_on_cqs_and_its_loss_shows_on_the_others() {
    let rig = Rig::new(2, 1);
    let flags = [
        "--owner".to_owned(),
        rig.config_nodes.registered(0).to_string(),
    ];
    let mut shims = rig.shims(|_| flags.to_vec());
    let flags = |shim| ["leader", "has_leader", "gate_open"].map(|name| metrics(shim)[name]);
    assert_eq!(
        (flags(&shims[0]), flags(&shims[1])),
        ([1.0; 3], [0.0, 1.0, 1.0])
    );
    assert!(metrics(&shims[0]).contains_key("runs_total"));
    assert!(!metrics(&shims[1]).contains_key("runs_total"));
    assert_eq!(readiness(&shims[1]).0, 200);
    shims[0].create(monthly("kept_elsewhere"));
    assert_says(shims[1].get("/").body(), ">kept_elsewhere</a></h3>");

    shims[0].process.kill();
    wait_for_metric(&shims[1], "has_leader", 0.0);
    assert_eq!(readiness(&shims[1]).0, 503);
    assert_says(shims[1].get("/").body(), "Runs are waiting");
}

#[test]
fn a_closed_gate_leaves_a_shim_ready() {
    let rig = Rig::new(2, 1);
    let shim = rig.leading_shim(&["--owner", &rig.config_nodes.registered(0).to_string()]);
    assert_eq!(metrics(&shim)["gate_open"], 0.0);
    assert_eq!(readiness(&shim).0, 200);
    assert_says(shim.get("/").body(), "The gate is closed");
}

#[test]
fn the_relay_counts_its_calls_and_connections() {
    let (_rig, shim) = Rig::solo(&[]);
    let counts = || {
        let series = |outcome| format!(r#"relay_calls_total{{port="config",outcome="{outcome}"}}"#);
        ["forwarded", "answered"].map(|outcome| metrics(&shim)[&series(outcome)])
    };
    let [forwarded, answered] = counts();
    assert!(shim.relays() && shim.relays() && shim.relays());
    shim.create(hourly("cq"));
    let after = counts();
    assert_eq!(after[0], forwarded + 3.0);
    // Its greetings to itself are answered too.
    assert!(after[1] > answered);

    let open = r#"relay_connections{port="sql"}"#;
    let client = TcpStream::connect(shim.contact().sql_listen.unwrap()).unwrap();
    wait_for_metric(&shim, open, 1.0);
    drop(client);
    wait_for_metric(&shim, open, 0.0);
}

#[test]
fn runs_skips_failures_and_lag_are_counted() {
    let (rig, shim) = Rig::solo(&[]);
    rig.data_nodes
        .script(|call| match call.request.cq_id.as_str() {
            "denied" => Reply::Fail(803),
            _ => Reply::Succeed,
        });
    for request in [
        hourly("fine"),
        discarding(hourly("hasty")),
        hourly("denied"),
    ] {
        shim.create(request);
    }
    rig.pass_hours(3, &shim);
    wait_for_metric(&shim, "runs_total", 3.0);
    wait_for_metric(&shim, r#"cqs{health="failing"}"#, 1.0);
    wait_for_metric(&shim, r#"cqs{health="ok"}"#, 2.0);
    let seen = metrics(&shim);
    assert_eq!(seen["skipped_windows_total"], 3.0);
    assert!(seen["failures_total"] >= 1.0);
    // Due at 01:00, and it is past 03:10.
    for lag in [
        "lag_seconds",
        r#"cq_lag_seconds{cq="denied",health="failing"}"#,
    ] {
        assert!((7_800.0..9_000.0).contains(&seen[lag]), "{seen:?}");
    }

    rig.data_nodes.script(|_| Reply::Succeed);
    rig.clock.set(at("2024-01-15T03:40:00"));
    wait_for_metric(&shim, "runs_total", 6.0);
    wait_for_metric(&shim, "lag_seconds", 0.0);
    assert!(
        !metrics(&shim)
            .keys()
            .any(|series| series.contains("denied"))
    );
}

#[test]
fn strays_are_counted() {
    let rig = Rig::new(1, 1);
    rig.config_nodes.hold_cq(monthly("flattened"));
    let shim = rig.leading_shim(&[]);
    wait_for_metric(&shim, "strays", 1.0);
    assert_says(shim.get("/").body(), "Stray CQ flattened");
}

#[test]
fn many_cqs_with_long_ids_make_few_series_with_short_labels() {
    let (rig, shim) = Rig::solo(&[]);
    rig.data_nodes.script(|_| Reply::Fail(803));
    for number in 0..60 {
        shim.create(hourly(&format!("{}{number}", "é".repeat(500))));
    }
    rig.pass_hours(1, &shim);
    wait_for_metric(&shim, r#"cqs{health="failing"}"#, 60.0);
    let seen = metrics(&shim);
    assert_eq!(
        seen.keys()
            .filter(|series| series.starts_with("cq_lag"))
            .count(),
        50
    );
    assert!(seen.keys().all(|series| series.chars().count() < 200));
}

#[test]
fn an_awkward_id_stays_text_in_the_metrics_the_page_and_the_log() {
    let (_rig, shim) = with_awkward_failure(&[]);
    let label = r#"cq="<script>alert(\"x\")</script> 'a' \\\\ \\r\\n\\u{1b}[31m\\u{9b}2J""#;
    let (text, page) = (shim.get("/metrics").into_body(), shim.get("/").into_body());
    assert_says(&text, label);
    assert_says(&page, "&lt;script&gt;alert(&quot;x&quot;)");
    assert!(!page.contains("<script>"));
    let log = shim.process.log();
    assert_says(&log, format!(r#"a run failed cq="{LOGGED}""#));
    assert!(log.lines().all(|line| line.starts_with("20")), "{log}");
    for text in [&text, &page, &log] {
        assert_harmless_in_a_terminal(text);
    }
}

#[test]
fn the_json_log_has_one_object_a_line_whatever_an_id_holds() {
    let (_rig, mut shim) = with_awkward_failure(&["--log-format", "json"]);
    shim.create(hourly("plain"));
    shim.process.stop().unwrap();
    let log = shim.process.log();
    assert_harmless_in_a_terminal(&log);
    let lines = Vec::from_iter(
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()),
    );
    assert!(lines.iter().all(|line| line["timestamp"].is_string()));
    let failure = lines
        .iter()
        .find(|line| line["message"] == "a run failed")
        .unwrap();
    assert_eq!(
        (&failure["cq"], &failure["level"]),
        (&LOGGED.into(), &"WARN".into())
    );
    assert_eq!(failure["failures"], 1);
    assert_says(&failure["cause"], "as scripted");
    assert!(
        lines
            .iter()
            .any(|line| line["message"] == "created" && line["cq"] == "plain")
    );
}

#[test]
fn the_manual_lists_every_metric_and_the_alerts_use_no_other() {
    let (_rig, shim) = with_awkward_failure(&[]);
    let seen = metrics(&shim);
    let names = Vec::from_iter(seen.keys().map(|series| series.split('{').next().unwrap()));
    for name in &names {
        assert_says(
            include_str!("../../docs/monitoring.md"),
            format!("`cq_shim_{name}`"),
        );
    }
    for rest in include_str!("../../docs/alerts.yml")
        .split("cq_shim_")
        .skip(1)
    {
        let name = rest.split(|c: char| !c.is_alphabetic() && c != '_').next();
        assert!(names.contains(&name.unwrap()), "{name:?}");
    }
}

#[test]
#[ignore = "needs Prometheus's promtool"]
fn prometheus_reads_every_sample() {
    let (_rig, shim) = with_awkward_failure(&[]);
    let folder = Scratch::new().unwrap();
    let file = folder.path().join("metrics");
    // This is the parser that the server scrapes with. It wants a time after each sample.
    let text = shim.get("/metrics").into_body();
    let timed = text
        .lines()
        .map(|line| format!("{line}{}\n", if line.starts_with('#') { "" } else { " 1" }));
    fs::write(&file, String::from_iter(timed)).unwrap();
    let mut import = Command::new("promtool");
    import
        .args(["tsdb", "create-blocks-from", "openmetrics"])
        .arg(&file)
        .arg(folder.path().join("tsdb"));
    let (blocks, _) = Running::spawn(&mut import).output(0);
    let samples = blocks.lines().nth(1).unwrap().split_whitespace().nth(4);
    assert_eq!(
        samples.unwrap().parse(),
        Ok(metrics(&shim).len()),
        "{blocks}"
    );
}
