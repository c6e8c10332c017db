//! Rows that may be wrong, partial or missing keep a CQ and its readers from being `ok`.

use std::{fs, io};

use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::snapshot::Format;

use crate::assert_says;
use crate::health::{assert_all_well, assert_unwell};
use crate::support::stand_in::*;
use crate::support::wait_until;

#[test]
fn the_reader_of_a_damaged_cq_waits() {
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(between("root.in.d", "root.months.m1", monthly("month")));
    shim.create(reading("root.months.m1", "root.rollup.m1", monthly("cq")));
    assert_all_well(&shim);
    assert!(shim.process.stop().unwrap().success());
    let file = shim.process.data_dir().join("catalog.sqlite");
    let mut bytes = fs::read(&file).unwrap();
    let source = b"root.in.d";
    let places = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(source)));
    places
        .iter()
        .for_each(|at| bytes[at + source.len() - 1] ^= 1);
    fs::write(&file, bytes).unwrap();

    rig.clock.set(at("2024-02-02"));
    shim.restart();
    assert_eq!(shim.cq("month").health, Health::Damaged);
    assert_unwell(&shim, Health::Waiting, "CQ month");
    assert_eq!(rig.windows("cq", 0), []);
}

#[test]
fn a_cq_with_thirty_day_months_is_at_risk() {
    let (rig, mut shim) = Rig::solo(&["--legacy-calendar", "fixed"]);
    shim.create(monthly("cq"));
    let mut snapshot = Vec::new();
    io::copy(
        &mut shim.admin().export(Format::Legacy).unwrap(),
        &mut snapshot,
    )
    .unwrap();
    shim.drop_cq("cq");
    shim.process.options.args.clear();
    shim.restart_cleanly();
    rig.config_nodes.hold_cq(monthly("cq"));
    shim.admin().adopt(&snapshot, &[]).unwrap();
    assert_unwell(&shim, Health::AtRisk, "its months are 30 days long");
}

#[test]
fn an_interrupted_backfill_shows_until_it_is_finished() {
    let (rig, shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    rig.data_nodes.script(|_| Reply::Hold);
    let backfill = ["backfill", "cq", "--last", "3"];
    let running = shim.spawn(&backfill);
    let held = rig.data_nodes.wait_for_held(1);
    drop(running);
    wait_until("the backfill to stop", || {
        !shim.cq("cq").backfill.unwrap().running
    });
    rig.data_nodes.script(|_| Reply::Succeed);
    rig.data_nodes.release(&held, Reply::Succeed);
    assert_unwell(&shim, Health::Incomplete, "interrupted");
    shim.succeeds(&backfill);
    assert_all_well(&shim);
}

#[test]
fn a_month_over_hours_that_were_discarded_is_not_ok() {
    let (rig, mut shim) = Rig::solo(&[]);
    let hours = discarding(hourly("hours"));
    shim.create(between("root.plant.m1", "root.hours.m1", hours));
    shim.create(reading("root.hours.m1", "root.rollup.m1", monthly("cq")));
    assert!(shim.process.stop().unwrap().success());
    rig.clock.set(at("2024-02-01T01:10:00"));
    shim.restart();
    wait_until("the skip", || {
        let hours = shim.cq("hours");
        hours.skipped > 0 && hours.due == 0
    });
    shim.wait_until_flushed();
    assert_ne!(shim.cq("cq").health, Health::Ok);
    assert_says(shim.spawn(&["doctor"]).output(1).0, r#""cq" is"#);
}
