//! A utility's year: 200 meters from hours to years, half of it billed, and all that can happen then.

use std::collections::BTreeMap;

use crate::fixture::{UTC, hour, ok};
use crate::readings::{firsts, hours};
use crate::site::{Change, Site};
use crate::support::stand_in::{HOUR_MS, at};
use crate::support::wait_until;

const METERS: i64 = 200;

/// By meter and time.
type Points = BTreeMap<(i64, i64), i64>;

fn name(meter: i64) -> String {
    format!("m{meter:03}")
}

fn sum(points: &Points, meter: i64, month: &[String]) -> f64 {
    let inside = points.range((meter, at(&month[0]))..(meter, at(&month[1])));
    inside.map(|(_, value)| value).sum::<i64>() as f64
}

/// The bits of each value, by time and then by meter.
fn stored(site: &Site, id: &str, to: &str) -> Vec<(i64, Vec<u64>)> {
    let sql = format!(
        "SELECT s FROM root.out.billed.{id}.* WHERE time < {} ALIGN BY DEVICE",
        at(to)
    );
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for (time, values) in site.select(&sql) {
        all.entry(time).or_default().push(values[0].to_bits());
    }
    all.into_iter().collect()
}

#[test]
#[ignore = "takes minutes, and crashes the shared DataNode"]
fn closed_values_stay_bit_for_bit_and_the_adjustments_are_right() {
    let (mut site, mut points, months) = (
        Site::at("2025-01-01T00:20:00", "billed"),
        Points::new(),
        firsts(2024, 1, 12),
    );
    let mut session = site.data_node(UTC);
    for meter in 0..METERS {
        let readings = hours(UTC, "2024-01-01", "2025-01-01").step_by(12);
        let readings = readings.map(|hour| (hour * HOUR_MS, (hour + meter * meter) % 97 + 1));
        points.extend(readings.clone().map(|(time, value)| ((meter, time), value)));
        ok(session.insert(&site.meter(&name(meter)), readings));
    }
    site.execute(&site.statement("hour", "1h", None));
    site.execute(&site.statement("day", "1day", Some("hour")));
    let month = site.statement("month", "1mo", Some("day"));
    site.execute(&month);
    site.execute(&site.statement("year", "1y", Some("month")));
    site.backfill("hour", "2024-01-01", "2025-01-01");
    site.cli(&["wait", "month", "--to", "2024-07"]);
    site.cli(&["close", "month", "--to", "2024-07"]);
    let (billed_points, billed) = (points.clone(), stored(&site, "month", "2024-07-01"));
    let right = months[..=6].windows(2).map(|month| {
        let bits = (0..METERS).map(|meter| sum(&points, meter, month).to_bits());
        (at(&month[0]), Vec::from_iter(bits))
    });
    assert_eq!(billed, Vec::from_iter(right));
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup").display().to_string();
    site.cli(&["snapshot", "export", &backup]);

    for (meter, time, value) in [
        (3, "2024-06-10T00:30:00", 50),
        (7, "2024-06-20", 1_000),
        (7, "2024-07-02", 0),
    ] {
        site.write(&name(meter), time, value);
        points.insert((meter, at(time)), value);
    }
    site.delete(&name(9), "2024-06-05", "2024-06-08");
    points.retain(|(meter, time), _| {
        *meter != 9 || !(at("2024-06-05")..at("2024-06-08")).contains(time)
    });
    let purged = hour(UTC, "2024-02-15") * HOUR_MS;
    site.execute(&format!(
        "DELETE FROM root.db.billed.*.s WHERE time < {purged}"
    ));
    site.verify(
        &["month", "--repair", "--from", "2024-06", "--to", "2024-08"],
        0,
    );
    site.cli(&[
        "backfill",
        "hour",
        "--from",
        "2024-02-10",
        "--to",
        "2024-02-20",
    ]);

    site.execute(
        &month
            .replace("CREATE CQ", "CREATE OR REPLACE CQ")
            .replace("sum(s)", "sum(s) * 2"),
    );
    site.cli(&["backfill", "month", "--last", "12", "--force"]);
    for id in ["year", "month", "day", "hour"] {
        site.execute(&format!("DROP CQ {id}"));
    }
    site.cli(&["snapshot", "import", &backup]);
    site.execute("FLUSH");
    site.shim.kill();
    site.cluster.data_nodes[0].kill();
    site.start_shim();
    ok(site.cluster.data_nodes[0].start());
    ok(site.cluster.wait_until_running());
    wait_until("a backfill", || {
        site.shim
            .run(&["backfill", "month", "--last", "12", "--force"])
            .is_ok()
    });

    assert_eq!(stored(&site, "month", "2024-07-01"), billed);
    let mut expected = Vec::<Change>::new();
    for (month, meter) in months[..=6]
        .windows(2)
        .flat_map(|month| (0..METERS).map(move |meter| (month, meter)))
    {
        let (old, new) = (
            sum(&billed_points, meter, month),
            sum(&points, meter, month),
        );
        expected.extend(
            (old != new).then(|| site.change(("month", &name(meter)), &month[0], old, new)),
        );
    }
    assert_eq!(expected.len(), 3);
    let logged = site
        .log("month")
        .into_iter()
        .filter(|one| one["adjustment"] == true);
    assert_eq!((site.adjustments("month"), logged.count()), (expected, 3));
    let listed = site.listed("month");
    assert_eq!(
        (&listed["health"], &listed["adjustments"]),
        (&"ok".into(), &3.into())
    );

    site.cli(&["backfill", "year", "--last", "1"]);
    let year = (0..METERS).map(|meter| {
        let each = months.windows(2).enumerate();
        let each = each.map(|(number, month)| {
            sum(
                if number < 6 { &billed_points } else { &points },
                meter,
                month,
            )
        });
        each.sum::<f64>().to_bits()
    });
    assert_eq!(
        stored(&site, "year", "2025-01-01"),
        [(at("2024-01-01"), Vec::from_iter(year))]
    );
}
