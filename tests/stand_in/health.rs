//! `list`, `doctor`, the metrics and the page judge a CQ alike.

use std::fs;

use iotdb_cq_shim::internals::cq::Ttl;
use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::wire::code;

use crate::assert_says;
use crate::doctor::failures;
use crate::monitoring::metrics;
use crate::support::stand_in::*;

/// The CQ `cq` is the only one of its health, and each view gives the cause.
#[track_caller]
pub fn assert_unwell(shim: &Shim, health: Health, cause: &str) {
    shim.wait_for_health("cq", health);
    let name = health.name();
    let (list, page) = (shim.succeeds(&["list"]), shim.get("/").into_body());
    let (finding, seen) = (&failures(shim)["cqs"], metrics(shim));
    let row = list.lines().find(|line| line.starts_with("cq ")).unwrap();
    assert_says(row, name);
    assert_says(finding, format!(r#""cq" is {name}"#));
    assert_says(&page, format!(r#">cq</a></h3><span class="badge">{name}<"#));
    for view in [&list, finding, &page] {
        assert_says(view, cause);
    }
    assert_eq!(seen[&format!(r#"cqs{{health="{name}"}}"#)], 1.0);
    assert!(seen.contains_key(&format!(r#"cq_lag_seconds{{cq="cq",health="{name}"}}"#)));
}

#[track_caller]
pub fn assert_all_well(shim: &Shim) {
    shim.wait_for_health("cq", Health::Ok);
    let count = shim.owned().len();
    assert_says(shim.succeeds(&["doctor"]), format!("{count} on time"));
    assert_says(shim.get("/").body(), format!(">{count} ok<"));
    assert_eq!(metrics(shim)[r#"cqs{health="ok"}"#], count as f64);
}

pub fn set_ttl_days(rig: &Rig, days: i64) {
    rig.config_nodes.raft().cluster.ttls = vec![Ttl {
        pattern: "root.plant.**".to_owned(),
        ms: days * 24 * HOUR_MS,
    }];
}

#[test]
fn a_flipped_bit_damages_one_cq_and_the_others_run() {
    let (rig, mut shim) = Rig::solo(&[]);
    let request = between("root.in.d", "root.out.d", monthly("cq"));
    shim.create(request.clone());
    shim.create(monthly("sound"));
    assert!(shim.process.stop().unwrap().success());
    let file = shim.process.data_dir().join("catalog.sqlite");
    let mut bytes = fs::read(&file).unwrap();
    let source = b"root.in.d";
    let place = bytes.windows(source.len()).rposition(|at| at == source);
    bytes[place.unwrap() + source.len() - 1] ^= 1;
    fs::write(&file, bytes).unwrap();

    rig.clock.set(at("2024-02-02"));
    shim.restart();
    assert_eq!(rig.settled_windows("sound", &shim), months(1..2));
    assert_unwell(&shim, Health::Damaged, "drop it and create it again");
    assert_eq!(shim.shown(), ["cq", "sound"]);
    assert_says(shim.refuses(&["resume", "cq"]), "CQ cq can't run");
    assert_eq!(rig.windows("cq", 0), []);

    shim.drop_cq("cq");
    shim.create(request);
    assert_all_well(&shim);
}

#[test]
fn a_ttl_that_will_cut_the_next_run_shows_before_it_does() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    set_ttl_days(&rig, 20);
    assert_unwell(&shim, Health::AtRisk, "the TTL of 20d on root.plant.**");
    set_ttl_days(&rig, 40);
    assert_all_well(&shim);
}

#[test]
fn expired_periods_show_until_they_are_acknowledged() {
    let (rig, mut shim) = Rig::solo(&[]);
    set_ttl_days(&rig, 40);
    shim.create(monthly("cq"));
    shim.process.kill();
    rig.clock.set(at("2024-04-02"));
    shim.restart();
    assert_eq!(rig.settled_windows("cq", &shim), months(3..4));
    let assert_gap_from = |shim: &Shim, day: &str| {
        assert_unwell(shim, Health::Incomplete, "is without right rows");
        let (from, to) = (
            format!("{day} 00:00:00 +00:00"),
            "2024-03-01 00:00:00 +00:00",
        );
        assert_says(
            shim.succeeds(&["list"]),
            format!("[{from}, {to}) is without"),
        );
        assert_says(shim.get("/").body(), format!("{from} to {to} is without"));
    };
    assert_gap_from(&shim, "2024-01-01");

    shim.wait_until_flushed();
    let said = shim.succeeds(&["acknowledge", "cq", "--to", "2024-02"]);
    assert_says(said, "2024-02-01 00:00:00 +00:00) is without right rows");
    shim.restart();
    assert_gap_from(&shim, "2024-02-01");
    shim.succeeds(&["acknowledge", "cq"]);
    shim.restart();
    assert_all_well(&shim);
}

#[test]
fn skipped_months_show_until_they_are_backfilled() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(discarding(monthly("cq")));
    rig.clock.set(at("2024-03-02"));
    assert_unwell(&shim, Health::Incomplete, "it was not run");
    shim.succeeds(&["backfill", "cq", "--last", "2"]);
    assert_eq!(rig.windows("cq", 0), months(1..3));
    assert_all_well(&shim);
}

#[test]
fn a_backfill_that_gave_up_shows_until_it_is_repeated() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    rig.data_nodes.script(|_| Reply::Fail(code::SEMANTIC_ERROR));
    let backfill = ["backfill", "cq", "--last", "1"];
    shim.refuses(&backfill);
    assert_unwell(&shim, Health::Incomplete, "a backfill gave up");
    rig.data_nodes.script(|_| Reply::Succeed);
    shim.succeeds(&backfill);
    assert_all_well(&shim);
}

#[test]
fn a_cq_whose_upstream_is_gone_shows_before_its_next_run() {
    let (_rig, shim) = Rig::solo(&[]);
    shim.create(between("root.plant.m1", "root.months.m1", monthly("month")));
    let reader = reading("root.months.m1", "root.rollup.m1", monthly("cq"));
    shim.create(reader);
    assert_all_well(&shim);
    shim.drop_cq("month");
    assert_unwell(&shim, Health::Waiting, "CQ month is gone");
    assert_eq!(metrics(&shim)["upstream_gone_cqs"], 1.0);

    let said = shim.succeeds(&["acknowledge", "cq"]);
    assert_eq!(said, "Acknowledged: CQ month is gone.\n");
    assert_all_well(&shim);
    assert_eq!(metrics(&shim)["upstream_gone_cqs"], 0.0);
}

#[test]
fn two_queries_with_one_target_are_at_risk_until_one_is_dropped() {
    let (_rig, shim) = Rig::solo(&[]);
    shim.create(hourly("cq"));
    shim.create(between("root.plant.m2", "root.rollup.m2", hourly("apart")));
    assert_all_well(&shim);
    shim.create(between("root.plant.m2", "root.rollup.m1", hourly("twin")));
    for (cq, other) in [("cq", "twin"), ("twin", "cq")] {
        let listed = shim.cq(cq);
        assert_eq!(listed.health, Health::AtRisk);
        assert_says(
            listed.risk.unwrap(),
            format!("CQ {other} may write its target"),
        );
    }
    assert_eq!(shim.cq("apart").health, Health::Ok);
    shim.drop_cq("twin");
    assert_all_well(&shim);
}
