//! CREATE, DROP and SHOW over the shim's CQs and the ConfigNode's.

use std::thread;

use iotdb_cq_shim::internals::wire::{TCQDuration, TCreateCQReq, TSStatus, code};

use crate::assert_refusal;
use crate::support::stand_in::*;

/// A month in the fields that a newer DataNode would send.
fn structured(id: &str) -> TCreateCQReq {
    TCreateCQReq {
        every_duration: Some(TCQDuration::new(1, 0)),
        start_offset_duration: Some(TCQDuration::new(1, 0)),
        end_offset_duration: Some(TCQDuration::new(0, 0)),
        boundary_explicit: Some(false),
        ..monthly(id)
    }
}

#[derive(Debug, PartialEq)]
enum Fate {
    Calendar,
    Fixed,
    Relayed,
    Refused,
}

#[test]
fn each_mode_sends_a_cq_where_the_manual_says() {
    use Fate::{Calendar, Fixed, Refused, Relayed};
    for (legacy_calendar, manage, expected) in [
        ("upgrade", "all", [Fixed, Calendar, Calendar]),
        ("upgrade", "calendar", [Relayed, Calendar, Calendar]),
        ("reject", "all", [Fixed, Refused, Calendar]),
        ("reject", "calendar", [Relayed, Refused, Calendar]),
        ("fixed", "all", [Fixed, Fixed, Calendar]),
        ("fixed", "calendar", [Relayed, Relayed, Calendar]),
    ] {
        let (rig, shim) = Rig::solo(&["--legacy-calendar", legacy_calendar, "--manage", manage]);
        let requests = [hourly("hourly"), monthly("legacy"), structured("new")];
        let fates = requests.map(|request| {
            let id = request.cq_id.clone();
            let request = between("root.plant.m1", &format!("root.rollup.{id}"), request);
            let status = shim.try_create(request).unwrap();
            let relayed = rig.config_nodes.cq_ids().contains(&id);
            match (status.is_success(), shim.owned().contains(&id), relayed) {
                (true, true, false) if shim.cq(&id).calendar => Calendar,
                (true, true, false) => Fixed,
                (true, false, true) => Relayed,
                (false, false, false) => {
                    assert_refusal(&status, code::SEMANTIC_ERROR, "is set to reject them");
                    Refused
                }
                other => panic!("{id}: {other:?}"),
            }
        });
        assert_eq!(fates, expected, "{legacy_calendar}, {manage}");
    }
}

#[test]
fn a_month_stays_as_it_was_created_when_the_mode_changes() {
    let (rig, mut shim) = Rig::solo(&["--legacy-calendar", "fixed"]);
    shim.create(monthly("flattened"));
    shim.process.options.args.clear();
    shim.restart();
    shim.create(between(
        "root.plant.m1",
        "root.rollup.m2",
        monthly("calendar"),
    ));
    rig.pass_hours(24 * 20, &shim);
    let thirty_days = (at("2023-12-19"), at("2024-01-18"));
    assert_eq!(rig.settled_windows("flattened", &shim), [thirty_days]);
    assert_eq!(rig.settled_windows("calendar", &shim), months(1..2));
}

#[test]
fn show_merges_both_lists_in_javas_order() {
    let (rig, shim) = Rig::solo(&[]);
    // In UTF-16, unlike UTF-8, the emoji comes before the full-width letter.
    let sorted = ["B", "Z", "a", "ab", "月", "😀", "ａ"];
    for (position, id) in sorted.into_iter().enumerate().rev() {
        match position % 2 {
            0 => shim.create(monthly(id)),
            _ => rig.config_nodes.hold_cq(monthly(id)),
        }
    }
    assert_eq!(shim.shown(), sorted);
    for entry in shim.show().cq_list {
        assert_eq!(entry.sql, monthly(&entry.cq_id).sql);
    }
}

#[test]
fn an_id_is_unique_over_both_sides_and_drop_falls_through() {
    for manage in ["all", "calendar"] {
        let (rig, shim) = Rig::solo(&["--manage", manage]);
        shim.create(monthly("ours"));
        rig.config_nodes.hold_cq(hourly("stock"));
        for id in ["ours", "stock"] {
            let message = format!("CQ {id} has already been created.");
            let exists = TSStatus::of(code::CQ_ALREADY_EXIST, message);
            assert_eq!(shim.try_create(hourly(id)).unwrap(), exists);
            assert_eq!(shim.try_create(monthly(id)).unwrap(), exists);
            shim.drop_cq(id);
            let gone = TSStatus::of(code::NO_SUCH_CQ, format!("CQ {id} doesn't exist."));
            assert_eq!(shim.try_drop(id).unwrap(), gone);
        }
        assert!(shim.shown().is_empty());
    }
}

#[test]
fn of_simultaneous_creates_of_one_id_exactly_one_succeeds() {
    let (rig, shim) = Rig::solo(&[]);
    let caller = rig.caller(0);
    for round in 0..10 {
        let id = format!("cq{round}");
        let requests = [monthly(&id), hourly(&id), monthly(&id), hourly(&id)];
        let mut codes = thread::scope(|scope| {
            let send = |request| scope.spawn(|| caller.try_create(request).unwrap().code);
            requests.map(send).map(|sent| sent.join().unwrap())
        });
        codes.sort();
        assert_eq!(codes, [200, 1402, 1402, 1402]);
    }
    assert_eq!(shim.shown().len(), 10);
}

#[test]
fn a_refused_create_spares_those_that_come_with_it() {
    let (rig, mut shim) = Rig::solo(&[]);
    let caller = &rig.caller(0);
    shim.create(monthly("taken"));
    thread::scope(|scope| {
        for client in 0..8 {
            scope.spawn(move || {
                for round in 0..10 {
                    caller.create(monthly(&format!("cq{client}_{round}")));
                    let refusal = caller.try_create(monthly("taken")).unwrap();
                    assert_eq!(refusal.code, code::CQ_ALREADY_EXIST);
                }
            });
        }
    });
    shim.restart();
    assert_eq!(shim.shown().len(), 81);
}

#[test]
fn a_followers_redirect_is_passed_on() {
    let rig = Rig::new(2, 1);
    rig.config_nodes.raft().leader = 1;
    let shim = rig.leading_shim(&[]);
    let redirect = rig.config_nodes.raft().redirect();
    assert_eq!(shim.try_create(monthly("cq")).unwrap(), redirect);
    assert_eq!(shim.try_create(hourly("cq")).unwrap(), redirect);
    assert_eq!(shim.try_drop("cq").unwrap(), redirect);
    let shown = shim.show();
    assert_eq!((shown.status, shown.cq_list), (redirect, Vec::new()));
    assert!(shim.owned().is_empty());
}
