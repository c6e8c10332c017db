//! Zone ids, and where their rules come from.

use std::fs;

use crate::calendar::Precision::Ms;
use crate::calendar::Zone;
use crate::calendar::tzdb::{Rules, ZoneData};

fn local(zone: &str, time: &str) -> String {
    let zone = Zone::load(zone).unwrap();
    zone.format(zone.parse_time(time, Ms).unwrap(), Ms)
}

#[test]
fn takes_every_spelling_that_java_does() {
    for (ids, offset) in [
        ("Z UTC UT GMT GMT0 GMT+0 GMT-0 Etc/UTC +00:00", "+00:00"),
        ("+08:00 +0800 +08 +8 UTC+8 UTC+08:00 GMT+8 UT+8", "+08:00"),
        ("PRC Etc/GMT-8 Asia/Shanghai", "+08:00"),
        ("+08:00:15 +080015", "+08:00:15"),
        ("-03:30 GMT-03:30", "-03:30"),
        ("-18:00", "-18:00"),
        ("SystemV/EST5 SystemV/CST6CDT US/Central", "-05:00"),
        ("America/Argentina/Buenos_Aires", "-03:00"),
    ] {
        for id in ids.split(' ') {
            let expected = format!("2024-07-01 00:00:00 {offset}");
            assert_eq!(local(id, "2024-07-01"), expected, "{id}");
        }
    }
    // System V changes its clocks in April.
    assert!(local("SystemV/CST6CDT", "2024-04-01").ends_with("-06:00"));
}

#[test]
fn a_data_node_gets_a_spelling_that_it_reads_rightly() {
    for (ids, expected) in [
        ("+08:00 +0800 +8 UTC+8 GMT+08:00 UT+8 +07:59:01", "+08:00"),
        ("UTC-0330 -03:30:59", "-03:30"),
        ("-00:00:30", "+00:00"),
        ("Z", "Z"),
        ("Etc/GMT-8", "Etc/GMT-8"),
    ] {
        for id in ids.split(' ') {
            assert_eq!(Zone::load(id).unwrap().wire_id(), expected, "{id}");
        }
    }
}

#[test]
fn refuses_what_java_does() {
    let ids = "+19:00 +18:01 +8:00 +08:60 + UTC+ UTCZ z CST asia/shanghai Asia Asia/ SystemV/X1";
    for id in ids.split(' ').chain([""]) {
        assert!(Zone::load(id).is_err(), "{id}");
    }
    assert_eq!(Zone::load_typed("utc+8").unwrap().id(), "UTC+8");
}

#[test]
fn ids_stay_inside_the_zone_folder() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("zones");
    fs::create_dir_all(folder.join("Asia")).unwrap();
    for file in ["Outside", "zones/localtime", "zones/Asia/Tokyo"] {
        fs::write(root.path().join(file), "damaged").unwrap();
    }
    // A file that is opened gives an error, so these never were.
    assert!(Rules::read(&folder, "Asia/Tokyo").is_err());
    let absolute = root.path().join("Outside").display().to_string();
    for id in ["../Outside", "Asia/../../Outside", &absolute, "localtime"] {
        assert!(Rules::read(&folder, id).unwrap().is_none(), "{id}");
    }
}

#[test]
fn gaps_move_forward_and_overlaps_take_the_earlier_instant() {
    #[rustfmt::skip]
    let cases = [
        ("America/New_York", "2024-03-10 02:30", "2024-03-10 03:30:00 -04:00"),
        ("America/New_York", "2024-11-03 01:30", "2024-11-03 01:30:00 -04:00"),
        ("America/New_York", "2024-11-03 02:00", "2024-11-03 02:00:00 -05:00"),
        ("Australia/Lord_Howe", "2024-10-06 02:15", "2024-10-06 02:45:00 +11:00"),
        ("Pacific/Apia", "2011-12-30 06:00", "2011-12-31 06:00:00 +14:00"),
    ];
    for (zone, time, expected) in cases {
        assert_eq!(local(zone, time), expected);
    }
}

#[test]
fn clocks_still_change_in_the_far_future() {
    let no_database = tempfile::tempdir().unwrap();
    for folder in [no_database.path(), "/usr/share/zoneinfo".as_ref()] {
        let rules = Rules::read(folder, "Europe/Berlin").unwrap().unwrap();
        // The last Sundays of March.
        for day in ["2100-03-28", "2400-03-26", "9999-03-28"] {
            let change = Zone::utc().parse_time(&format!("{day} 01:00"), Ms).unwrap();
            let offsets = [-1, 0].map(|second| rules.offset_at(change.0 / 1_000 + second));
            assert_eq!(offsets, [Some(3_600), Some(7_200)], "{day}");
        }
    }
}

#[test]
fn names_the_source_of_its_rules() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(ZoneData::of(folder.path()).source, "built-in");
    fs::write(folder.path().join("UTC"), "").unwrap();
    fs::write(folder.path().join("tzdata.zi"), "# version 2031c\n# more").unwrap();
    let data = ZoneData::of(folder.path());
    assert_eq!(data.source, folder.path().display().to_string());
    assert_eq!(data.version.as_deref(), Some("2031c"));
}
