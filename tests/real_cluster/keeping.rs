//! A figure stays when its source points are purged, when it was imported, and when its query is replaced.

use crate::assert_says;
use crate::fixture::{UTC, ok};
use crate::readings::rows;
use crate::site::Site;
use crate::support::stand_in::at;
use crate::support::wait_until;

const MONTHS: [(&str, f64); 4] = [
    ("2024-01", 744.0),
    ("2024-02", 696.0),
    ("2024-03", 744.0),
    ("2024-04", 720.0),
];
const QUARTER: [(&str, f64); 1] = [("2024-01", 2_184.0)];

/// January to April are rolled up, and then the readings before March 16 are deleted.
fn purged(name: &'static str) -> Site {
    let site = Site::at("2024-05-10T12:10:00", name);
    for meter in ["a", "b"] {
        site.load(meter, "2024-01-01", "2024-05-01");
    }
    site.load("fresh", "2024-04-15", "2024-05-01");
    site.roll_up("2024-01-01", "2024-05-01");
    site.delete("*", "2024-01-01", "2024-03-16");
    site
}

#[track_caller]
fn assert_kept(site: &Site) {
    site.await_all_well();
    for meter in ["a", "b"] {
        site.has("month", meter, &MONTHS);
        site.has("quarter", meter, &QUARTER);
    }
}

/// Adds a meter with its history, and a late reading from before the first one of `fresh`.
fn add_readings(site: &Site) {
    site.load("added", "2024-01-01", "2024-05-01");
    site.write("fresh", "2024-04-14T23:30:00", 5);
}

#[track_caller]
fn assert_readings_were_added(site: &Site) {
    site.has("month", "added", &MONTHS);
    site.has("quarter", "added", &QUARTER);
    site.has("month", "fresh", &[("2024-04", 389.0)]);
    let april = site.change(("month", "fresh"), "2024-04", 384.0, 389.0);
    assert_eq!(site.replaced("month"), [april]);
    // A recheck may find the new meter's months one by one, and the quarter follows each time.
    let mut quarters = site.replaced("quarter");
    quarters.retain(|(_, series, ..)| *series != site.target("quarter", "added"));
    assert_eq!(quarters, []);
}

#[test]
fn a_backfill_after_a_purge_loads_a_new_meter_and_keeps_the_others() {
    let site = purged("purged");
    add_readings(&site);
    let said = site.cli(&["backfill", "month", "--from", "2024-01", "--to", "2024-05"]);
    assert_kept(&site);
    assert_readings_were_added(&site);
    assert_eq!(site.replaced("quarter"), []);
    assert_says(&said, "changed 5 value(s), deleted 0, kept 6 and held 0");
    assert_says(&said, "--force");

    let verified = &site.verify(&["month"], 0)[0];
    assert_eq!(verified["tally"]["kept"], 6, "{verified}");
    site.await_all_well();
}

#[test]
fn a_recheck_after_a_purge_loads_a_new_meter_and_keeps_the_others() {
    let site = purged("rechecked");
    add_readings(&site);
    site.cli(&["set", "month", "--recheck", "1y"]);
    wait_until("the recheck", || {
        let quarter = rows(&site, &site.target("quarter", "added"));
        quarter.len() == 1 && !site.replaced("month").is_empty()
    });
    assert_kept(&site);
    assert_readings_were_added(&site);
}

fn add_late_readings_to_purged_months(site: &Site) {
    site.write("a", "2024-02-10T00:30:00", 5);
    site.write("b", "2024-01-10T00:30:00", 5);
    site.cli(&["backfill", "month", "--from", "2024-01", "--to", "2024-05"]);
    assert_kept(site);
    assert_eq!(site.replaced("month"), []);
}

#[test]
fn a_late_reading_inside_a_purged_month_costs_no_figure() {
    let site = purged("purged_then_late");
    site.cli(&["verify", "month", "--repair"]);
    add_late_readings_to_purged_months(&site);
}

#[test]
fn a_late_reading_costs_no_figure_if_it_comes_before_the_shim_has_seen_the_purge() {
    add_late_readings_to_purged_months(&purged("purged_unseen"));
}

#[test]
fn a_figure_that_grows_in_purged_time_is_held() {
    let site = Site::at("2024-04-10T12:10:00", "grown");
    site.load("a", "2024-01-01", "2024-04-01");
    site.execute(&site.statement("month", "1mo", None));
    site.backfill("month", "2024-01-01", "2024-04-01");
    site.delete("a", "2024-01-01", "2024-03-01T00:10:00");
    site.write("a", "2024-02-13T00:30:00", 1_000);
    site.write("a", "2024-03-13T00:30:00", 1_000);

    site.refuses(&["verify", "month", "--repair"]);
    site.await_health("month", "incomplete");
    let held = [("2024-02", 696.0, 1_000.0), ("2024-03", 744.0, 1_743.0)]
        .map(|(month, old, new)| site.change(("month", "a"), month, old, new));
    assert_eq!(site.held("month"), held);
    site.refuses(&["close", "month", "--to", "2024-04"]);
    site.has("month", "a", &MONTHS[..3]);
}

#[test]
fn a_column_that_is_added_after_a_purge_gets_no_part_of_a_figure() {
    let site = Site::at("2024-05-10T12:10:00", "added");
    site.load("a", "2024-01-01", "2024-05-01");
    let statement = site.statement("month", "1mo", None);
    site.execute(&statement);
    site.backfill("month", "2024-01-01", "2024-05-01");
    site.delete("a", "2024-01-01", "2024-03-16");
    let statement = (statement.replace("CREATE", "CREATE OR REPLACE"))
        .replace("sum(s)", "sum(s), sum(s) * 2")
        .replace("}(s)", "}(s, cost)");
    site.execute(&statement);

    site.refuses(&["backfill", "month", "--last", "4"]);
    site.await_health("month", "incomplete");
    site.has("month", "a", &MONTHS);
    let costs = site.select("SELECT cost FROM root.out.added.month.a");
    assert_eq!(costs, [(at("2024-04"), vec![1_440.0])]);
}

#[test]
fn force_follows_a_purged_source_and_undo_brings_the_months_back() {
    let site = purged("forced");
    let said = site.cli(&["backfill", "month", "--last", "4", "--force"]);
    assert_says(&said, "changed 2 value(s), deleted 4, kept 0 and held 0");
    site.has("month", "a", &[("2024-03", 384.0), MONTHS[3]]);
    site.has("quarter", "a", &[("2024-01", 384.0)]);

    site.cli(&["undo", "month"]);
    assert_kept(&site);
}

#[test]
fn imported_history_outlives_a_repair() {
    let site = Site::at("2024-03-10T12:10:00", "imported");
    site.load("a", "2024-01-01", "2024-03-01");
    let history = [(at("2023-11"), 11), (at("2023-12"), 12)];
    let device = "root.out.imported.month.a";
    ok(site.data_node(UTC).insert(device, history));
    site.execute(&site.statement("month", "1mo", None));
    site.backfill("month", "2023-11-01", "2024-03-01");

    site.write("a", "2024-02-10T00:30:00", 5);
    let said = site.cli(&["verify", "month", "--from", "2023-11", "--repair"]);
    let imported = [("2023-11", 11.0), ("2023-12", 12.0)];
    let computed = [MONTHS[0], ("2024-02", 701.0)];
    site.has("month", "a", &[imported, computed].concat());
    assert_says(&said, "changed 1 value(s), deleted 0, kept 2 and held 0");
    site.await_all_well();
}

#[test]
fn a_correction_is_priced_as_its_month_was() {
    let site = Site::at("2024-10-10T12:10:00", "priced");
    for meter in ["a", "b"] {
        site.load(meter, "2024-08-01", "2024-11-01");
    }
    let cost = |price| {
        (site.statement("cost", "1mo", Some("month")))
            .replace("CREATE", "CREATE OR REPLACE")
            .replace("sum(s)", &format!("sum(s) * {price}"))
    };
    site.execute(&site.statement("month", "1mo", None));
    site.execute(&cost("0.10"));
    site.backfill("month", "2024-08-01", "2024-10-01");
    site.execute(&cost("0.12"));

    site.write("a", "2024-09-05T00:00:00", 101);
    site.cli(&["backfill", "month", "--touching", "2024-09-05"]);
    site.skip_to("2024-11-01T00:10:00");
    site.await_all_well();
    let months = |september, price| {
        [
            ("2024-08", 744.0 * price),
            ("2024-09", september * price),
            ("2024-10", 744.0 * 0.12),
        ]
    };
    site.has("cost", "a", &months(820.0, 0.10));
    site.has("cost", "b", &months(720.0, 0.10));
    let corrected = site.change(("cost", "a"), "2024-09", 720.0 * 0.10, 820.0 * 0.10);
    assert_eq!(site.replaced("cost"), [corrected]);
    site.require_no_finding();

    site.backfill("cost", "2024-08-01", "2024-10-01");
    site.has("cost", "b", &months(720.0, 0.12));
}

/// A count gives a row of 0 where there are no points, so a row doesn't show that there were any.
#[test]
fn counts_outlive_a_purge_and_a_new_meter_still_gets_its_history() {
    let site = Site::at("2024-05-10T12:10:00", "counted");
    site.load("`a-1`", "2024-01-01", "2024-05-01");
    site.load("late", "2024-04-01", "2024-05-01");
    site.execute(&(site.statement("month", "1mo", None)).replace("sum(s)", "count(s)"));
    site.backfill("month", "2024-01-01", "2024-05-01");
    site.delete("*", "2024-01-01", "2024-03-16");
    site.load("late", "2024-03-01", "2024-04-01");
    site.load("added", "2024-01-01", "2024-05-01");

    site.backfill("month", "2024-01-01", "2024-05-01");
    site.has("month", "`a-1`", &MONTHS);
    site.has("month", "added", &MONTHS);
    let late = [("2024-01", 0.0), ("2024-02", 0.0), MONTHS[2], MONTHS[3]];
    site.has("month", "late", &late);
    site.await_all_well();
}

#[test]
fn a_purge_that_ends_in_the_first_period_is_held() {
    let site = Site::at("2024-05-10T12:10:00", "purged_early");
    site.load("a", "2024-01-01", "2024-05-01");
    site.load("fresh", "2024-04-15", "2024-05-01");
    site.roll_up("2024-01-01", "2024-05-01");
    site.delete("a", "2024-01-01", "2024-01-16");
    site.write("fresh", "2024-04-20T00:00:00", 0);
    assert_says(&site.refuses(&["backfill", "month", "--last", "4"]), "held");
    site.has("month", "a", &MONTHS);
    site.has("quarter", "a", &QUARTER);
    site.has("month", "fresh", &[("2024-04", 383.0)]);
    assert_eq!(
        site.held("month"),
        [site.change(("month", "a"), "2024-01", 744.0, 384.0)]
    );
    site.cli(&["acknowledge", "month"]);
    site.await_all_well();
}

#[test]
fn a_deletion_on_purpose_does_not_reach_the_purged_periods_of_a_reader() {
    let site = Site::at("2024-05-10T12:10:00", "purged_and_forced");
    site.load("a", "2024-01-01", "2024-05-01");
    site.load("b", "2024-01-01", "2024-05-01");
    site.roll_up("2024-01-01", "2024-05-01");
    site.delete("*", "2024-01-01", "2024-02-01");
    let purge = format!(
        "DELETE FROM {} WHERE time < {}",
        site.target("month", "a"),
        at("2024-03")
    );
    site.execute(&purge);

    let forced = ["backfill", "month", "--touching", "2024-01-05", "--force"];
    drop(site.shim.run(&forced));
    site.has("quarter", "b", &[("2024-01", 1_440.0)]);
    site.has("quarter", "a", &QUARTER);
    assert_eq!(site.held("quarter"), []);
}

#[test]
fn late_readings_cost_a_purged_meter_no_figure_however_many_and_wherever() {
    let site = Site::at("2024-05-10T12:10:00", "purged_islands");
    for meter in ["retired", "resent"] {
        site.load(meter, "2024-01-01", "2024-05-01");
    }
    site.roll_up("2024-01-01", "2024-05-01");
    site.delete("retired", "2024-01-01", "2024-05-01");
    site.delete("resent", "2024-01-01", "2024-03-16");
    site.write("retired", "2024-01-02T00:30:00", 5);
    site.load("resent", "2024-01-01", "2024-01-06");
    assert_says(&site.refuses(&["backfill", "month", "--last", "4"]), "held");
    for meter in ["retired", "resent"] {
        site.has("month", meter, &MONTHS);
        site.has("quarter", meter, &QUARTER);
    }
}

#[test]
fn a_large_late_batch_does_not_hide_where_a_purge_ends() {
    let site = Site::at("2024-05-10T12:10:00", "purged_batches");
    let batches: [(&str, &[&str]); 4] = [
        ("first", &["2024-01-01"]),
        ("one", &["2024-01-10"]),
        ("near", &["2024-02-20"]),
        ("two", &["2024-01-10", "2024-03-10"]),
    ];
    let meters = batches.map(|(meter, _)| meter);
    for meter in meters.into_iter().chain(["whole"]) {
        site.load(meter, "2024-01-01", "2024-05-01");
    }
    site.execute(&site.statement("day", "1d", None));
    site.backfill("day", "2024-01-01", "2024-05-01");
    site.roll_up("2024-01-01", "2024-05-01");
    for (meter, days) in batches {
        site.delete(meter, "2024-01-01", "2024-03-16T13:00:00");
        let batch = |day| (0..1_200).map(move |minute| (at(day) + minute * 60_000, 0));
        let points = days.iter().copied().flat_map(batch);
        ok(site.data_node(UTC).insert(&site.meter(meter), points));
    }
    // In a source that is whole since its purge, a deletion is still a correction.
    site.delete("whole", "2024-01-01", "2024-01-05");
    site.delete("whole", "2024-04-20", "2024-04-21");

    let repairs = ["2024-03-16", "2024-03-14", "2024-03-01", "2024-01-01"];
    for (id, from) in (repairs.map(|from| ("day", from)).into_iter())
        .chain([("month", "2024-03-01"), ("month", "2024-01-01")])
    {
        site.refuses(&["verify", id, "--from", from, "--repair"]);
    }
    site.refuses(&["backfill", "day", "--touching", "2024-03-14"]);
    let deleted = site.change(("day", "whole"), "2024-04-20", 24.0, None);
    assert_eq!(site.replaced("day"), [deleted]);
    for meter in meters {
        site.has("month", meter, &MONTHS);
        site.has("quarter", meter, &QUARTER);
    }
}

#[test]
fn a_total_is_held_if_one_of_its_meters_was_purged() {
    let site = Site::at("2024-05-10T12:10:00", "purged_fleet");
    for meter in ["a", "b"] {
        site.load(meter, "2024-01-01", "2024-05-01");
    }
    site.execute(
        "CREATE CQ month RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO root.out.purged_fleet.month.all(s) \
         FROM root.db.purged_fleet.* GROUP BY(1mo), LEVEL = 2 END"
    );
    site.backfill("month", "2024-01-01", "2024-05-01");
    site.delete("b", "2024-01-01", "2024-03-16");
    site.write("a", "2024-04-10T00:30:00", 5);
    assert_says(&site.refuses(&["backfill", "month", "--last", "4"]), "held");
    let mut totals = MONTHS.map(|(month, one)| (month, 2.0 * one));
    totals[3].1 += 5.0;
    site.has("month", "all", &totals);
}

#[test]
fn a_sum_of_counts_outlives_the_purge_of_the_counts() {
    let site = Site::at("2024-05-10T12:10:00", "counted_twice");
    site.load("a", "2024-01-01", "2024-05-01");
    site.execute(&(site.statement("day", "1d", None)).replace("sum(s)", "count(s)"));
    site.execute(&site.statement("month", "1mo", Some("day")));
    site.backfill("day", "2024-01-01", "2024-05-01");
    site.delete("a", "2024-01-01", "2024-03-16");
    let days = site.target("day", "a");
    site.execute(&format!(
        "DELETE FROM {days} WHERE time < {}",
        at("2024-03-16")
    ));
    site.backfill("day", "2024-01-01", "2024-05-01");
    assert_eq!(rows(&site, &days)[0].0, at("2024-03-16"));

    ok(site
        .data_node(UTC)
        .insert("root.out.counted_twice.day.a", [(at("2024-01"), 0)]));
    site.backfill("month", "2024-01-01", "2024-05-01");
    site.has("month", "a", &MONTHS);
}

#[test]
fn only_a_backfill_takes_an_undo_back() {
    let site = Site::at("2024-05-10T12:10:00", "undone_reader");
    site.load("a", "2024-01-01", "2024-05-01");
    site.roll_up("2024-01-01", "2024-05-01");
    site.write("a", "2024-02-10T00:30:00", 5);
    site.cli(&["backfill", "month", "--touching", "2024-02-10"]);
    site.cli(&["undo", "quarter"]);
    site.write("a", "2024-03-10T00:30:00", 1);
    drop(
        site.shim
            .run(&["backfill", "month", "--touching", "2024-03-10"]),
    );
    site.has("quarter", "a", &QUARTER);
    let held = site.change(("quarter", "a"), "2024-01", 2_184.0, 2_190.0);
    assert_eq!(site.held("quarter"), [held]);

    site.backfill("quarter", "2024-01-01", "2024-04-01");
    site.has("quarter", "a", &[("2024-01", 2_190.0)]);
    site.await_all_well();
}
