//! Purges that no earlier row proves, and what they must not cost: a part of a total, a figure that
//! is no sum, or an adjustment.

use crate::fixture::{UTC, ok};
use crate::readings::{hours, rows};
use crate::site::Site;
use crate::support::stand_in::{HOUR_MS, at};

const HOURS: [(&str, f64); 4] = [
    ("2024-01", 744.0),
    ("2024-02", 696.0),
    ("2024-03", 744.0),
    ("2024-04", 720.0),
];

fn site(name: &'static str) -> Site {
    Site::at("2024-05-10T12:10:00", name)
}

/// The meter reads `value` every hour until May.
fn load(site: &Site, meter: &str, from: &str, value: impl Fn(i64) -> i64) {
    let times = hours(UTC, from, "2024-05-01").map(|hour| hour * HOUR_MS);
    let points = times.map(|time| (time, value(time)));
    ok(site.data_node(UTC).insert(&site.meter(meter), points));
}

/// Creates and loads the CQ `id` over all meters.
fn total(site: &Site, name: &str, id: &str, function: &str) {
    site.execute(&format!(
        "CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN SELECT {function}(s) INTO root.out.{name}.{id}.all(s) \
         FROM root.db.{name}.* GROUP BY(1mo), LEVEL = 2 END"
    ));
    site.backfill(id, "2024-01-01", "2024-05-01");
}

/// Creates and loads the CQ `month`, which writes `columns` to `names` for each meter.
fn each(site: &Site, columns: &str, names: &str) {
    let statement = site.statement("month", "1mo", None);
    site.execute(&(statement.replace("sum(s)", columns)).replace("}(s)", &format!("}}({names})")));
    site.backfill("month", "2024-01-01", "2024-05-01");
}

#[test]
fn a_total_keeps_the_part_of_a_small_meter_and_still_takes_corrections() {
    let site = site("small_part");
    load(&site, "large", "2024-01-01", |_| 50);
    load(&site, "small", "2024-01-01", |_| 1);
    total(&site, "small_part", "month", "sum");
    site.cli(&["close", "month", "--to", "2024-02"]);
    site.delete("small", "2024-01-01", "2024-04-01");
    site.refuses(&["verify", "month", "--repair"]);
    assert_eq!(site.held("month").len(), 2);
    site.has(
        "month",
        "all",
        &HOURS.map(|(month, one)| (month, 51.0 * one)),
    );
    assert_eq!(site.adjustments("month"), []);

    // From here on it is like a meter that was installed in April.
    site.cli(&["backfill", "month", "--last", "3", "--force"]);
    site.write("large", "2024-02-10T00:00:00", 40);
    site.write("large", "2024-03-10T00:30:00", 900);
    site.cli(&["verify", "month", "--repair"]);
    let figures = rows(&site, &site.target("month", "all"));
    let figures = Vec::from_iter(figures.iter().map(|(_, row)| row[0]));
    assert_eq!(figures, [37_944.0, 34_790.0, 38_100.0, 36_720.0]);
}

#[test]
fn a_new_meters_history_does_not_replace_a_purged_total() {
    let site = site("replaced_part");
    load(&site, "a", "2024-01-01", |_| 10);
    load(&site, "b", "2024-01-01", |_| 100);
    total(&site, "replaced_part", "month", "sum");
    site.delete("*", "2024-01-01", "2024-04-01");
    load(&site, "new", "2024-03-01", |_| 200);
    site.refuses(&["verify", "month", "--repair"]);
    let mut totals = HOURS.map(|(month, one)| (month, 110.0 * one));
    totals[3].1 += 200.0 * 720.0;
    site.has("month", "all", &totals);
}

#[test]
fn an_average_outlives_a_purged_or_deleted_meter() {
    let site = site("mean_part");
    for (meter, value) in [("a", 10), ("b", 10), ("small", 1)] {
        load(&site, meter, "2024-01-01", |_| value);
    }
    total(&site, "mean_part", "month", "avg");
    let averages = rows(&site, &site.target("month", "all"));
    site.delete("small", "2024-01-01", "2024-03-01");
    site.refuses(&["verify", "month", "--repair"]);
    assert_eq!(rows(&site, &site.target("month", "all")), averages);
    site.execute(&format!("DELETE TIMESERIES {}.s", site.meter("small")));
    site.refuses(&["verify", "month", "--repair"]);
    assert_eq!(rows(&site, &site.target("month", "all")), averages);
}

#[test]
fn an_average_outlives_a_batch_that_is_sent_again_into_a_purge() {
    let site = site("mean_batch");
    let reading = |time: i64| (time - at("2024-01")) / (24 * HOUR_MS);
    load(&site, "a", "2024-01-01", reading);
    each(&site, "avg(s)", "s");
    let averages = rows(&site, &site.target("month", "a"));
    site.delete("a", "2024-01-01", "2024-04-16");
    let batch = (at("2024-02-20")..at("2024-03-10")).step_by(900_000);
    let batch = batch.map(|time| (time, reading(time)));
    ok(site.data_node(UTC).insert(&site.meter("a"), batch));
    for from in ["2024-01", "2024-02", "2024-03", "2024-04"] {
        site.refuses(&["verify", "month", "--from", from, "--repair"]);
        assert_eq!(rows(&site, &site.target("month", "a")), averages, "{from}");
    }
}

#[test]
fn a_purge_is_remembered_when_late_readings_cover_its_proof() {
    let mut site = site("remembered");
    site.load("a", "2024-01-01", "2024-05-01");
    each(&site, "sum(s)", "s");
    site.delete("a", "2024-01-01", "2024-04-16");
    site.cli(&["verify", "month"]);
    ok(site.shim.stop());
    site.start_shim();
    site.load("a", "2024-01-01", "2024-03-20");
    site.refuses(&["verify", "month", "--repair"]);
    site.has("month", "a", &HOURS);
}

#[test]
fn the_columns_of_a_first_month_are_held_or_changed_together() {
    let site = site("first_columns");
    let reading = |time| if time < at("2024-04-16") { 1 } else { 3 };
    load(&site, "cut", "2024-04-01", reading);
    load(&site, "new", "2024-04-16", reading);
    each(&site, "sum(s), avg(s), min_value(s) * 1.0", "s, mean, low");
    let columns = |meter| {
        site.select(&format!(
            "SELECT s, mean, low FROM root.out.first_columns.month.{meter}"
        ))
    };
    let before = columns("cut");
    site.delete("cut", "2024-01-01", "2024-04-16");
    site.write("new", "2024-04-20T00:30:00", 2);
    site.refuses(&["verify", "month", "--repair"]);
    assert_eq!(columns("cut"), before);
    let (_, new) = &columns("new")[0];
    assert_eq!((new[0], new[2]), (1_082.0, 2.0));
    assert!((new[1] - 1_082.0 / 361.0).abs() < 1e-9, "{new:?}");
}

#[test]
fn a_purge_makes_no_adjustment_and_withdraws_none() {
    let site = site("adjusted");
    site.load("old", "2024-01-01", "2024-05-01");
    site.load("young", "2024-03-01", "2024-05-01");
    each(&site, "sum(s), max_value(s)", "s, top");
    site.cli(&["close", "month", "--to", "2024-04"]);
    site.load("late", "2024-02-01", "2024-05-01");
    site.load("brief", "2024-02-01", "2024-02-10");
    site.write("old", "2024-03-10T00:30:00", 50);
    site.cli(&["verify", "month", "--repair"]);
    let adjustments = site.adjustments("month");
    assert_eq!(adjustments.len(), 8, "{adjustments:?}");

    for until in ["2024-03-16", "2024-04-01"] {
        site.delete("*", "2024-01-01", until);
        for from in ["2024-01", "2024-03"] {
            site.cli(&["verify", "month", "--from", from, "--repair"]);
            assert_eq!(site.adjustments("month"), adjustments, "{until} {from}");
        }
    }
    site.await_all_well();
}

#[test]
fn an_adjustment_outlives_the_purge_of_its_row() {
    let site = site("rowless");
    site.load("a", "2024-01-01", "2024-05-01");
    each(&site, "sum(s)", "s");
    site.cli(&["close", "month", "--to", "2024-04"]);
    site.write("a", "2024-02-10T00:00:00", 0);
    site.cli(&["verify", "month", "--repair"]);
    site.delete("a", "2024-01-01", "2024-03-01");
    let (target, march) = (site.target("month", "a"), at("2024-03"));
    site.execute(&format!("DELETE FROM {target} WHERE time < {march}"));
    site.cli(&["verify", "month", "--repair"]);
    let adjustment = site.change(("month", "a"), "2024-02", 696.0, 695.0);
    assert_eq!(site.adjustments("month"), [adjustment]);
}

#[test]
fn an_adjustment_of_a_rounded_figure_is_withdrawn() {
    let site = site("rounded");
    site.load("a", "2024-01-01", "2024-05-01");
    let target = site.target("month", "a");
    site.execute(&format!(
        "CREATE TIMESERIES {target} WITH DATATYPE = DOUBLE, ENCODING = RLE"
    ));
    each(&site, "sum(s) / 7", "s");
    site.cli(&["close", "month", "--to", "2024-04"]);
    for (reading, adjustments) in [(50, 1), (1, 0)] {
        site.write("a", "2024-02-10T00:00:00", reading);
        site.cli(&["verify", "month", "--repair"]);
        assert_eq!(site.adjustments("month").len(), adjustments);
    }
}
