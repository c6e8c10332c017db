//! Months that a DataNode counts itself, in every spelling of a zone.

use crate::fixture::{UTC, create, hour, ok, shared};
use crate::readings::firsts;

#[test]
fn filled_months_begin_on_the_first_in_every_spelling_of_a_zone() {
    let deployment = shared();
    let eight = 8 * 3_600;
    let zones = [
        ("UTC+8", eight),
        ("UT+8", eight),
        ("GMT+08:00", eight),
        ("+8", eight),
        ("+0800", eight),
        ("Z", 0),
        ("UTC-03:30", -12_600),
        ("+08:00:15", eight + 15),
        ("UTC-03:30:15", -12_615),
    ];
    for (number, (zone, offset_seconds)) in zones.into_iter().enumerate() {
        let id = format!("spelling_{number}");
        let sql = create(
            &id,
            "RESAMPLE EVERY 1mo RANGE 3mo",
            "GROUP BY(1mo) FILL(PREVIOUS)",
        );
        ok(deployment.sql_port(zone).execute(&sql));
        deployment.backfill(&id, "2024-03-01", "2024-06-01");

        // FILL runs whole windows, and those that hold March to May reach from January to July.
        let edges = firsts(2024, 1, 7).into_iter();
        let edges = Vec::from_iter(edges.map(|date| hour(UTC, &date) * 3_600 - offset_seconds));
        let first_hour = |seconds: i64| (seconds + 3_599) / 3_600;
        let expected = edges.windows(2).map(|month| {
            let (high, low) = (first_hour(month[1]) - 1, first_hour(month[0]));
            (month[0] * 1_000, vec![high as f64, low as f64])
        });
        assert_eq!(deployment.rows_of(&id), Vec::from_iter(expected), "{zone}");
    }
}
