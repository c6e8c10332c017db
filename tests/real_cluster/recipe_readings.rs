//! The recipes about which day a reading belongs to, and about readings that never came.

use crate::days::dates;
use crate::fixture::{hour, ok};
use crate::operator::Rewound;
use crate::readings::{await_rows, hours, load, sum};
use crate::recipe_page::{BERLIN, Recipe};
use crate::support::stand_in::HOUR_MS;

const QUARTER_MS: i64 = HOUR_MS / 4;

#[test]
fn gas_days_and_readings_stamped_at_their_end() {
    let deployment = Rewound::with_login("2024-04-01T12:10:00+02:00");
    for device in ["root.plant.gas", "root.plant.ended"] {
        load(
            &deployment,
            device,
            hours(BERLIN, "2024-02-28", "2024-04-03"),
        );
    }
    Recipe::titled("A gas day").follow(&deployment);
    Recipe::titled("Readings stamped at their interval's end").follow(&deployment);

    // The clocks skip an hour before 06:00 on March 31.
    let six = |date: &String| hour(BERLIN, date) + if date == "2024-03-31" { 5 } else { 6 };
    let edges = Vec::from_iter(dates(["2024-03-01", "2024-04-01"], 1).iter().map(six));
    let days = Vec::from_iter(edges.windows(2).map(|pair| sum(pair[0]..pair[1])));
    await_rows(&deployment, "root.report.gas.daily", &days);
    let month = sum(edges[0]..edges[31]);
    await_rows(&deployment, "root.report.gas.monthly", &[month]);

    let midnights = dates(["2024-03-29", "2024-04-01"], 1);
    let days = Vec::from_iter(midnights.windows(2).map(|pair| {
        let day = hours(BERLIN, &pair[0], &pair[1]);
        (
            day.start * HOUR_MS + 1_000,
            sum(day.start + 1..day.end + 1).1,
        )
    }));
    await_rows(&deployment, "root.report.ended.daily", &days);
    deployment.require_no_finding();
}

#[test]
fn completeness() {
    let deployment = Rewound::with_login("2024-04-01T12:10:00+02:00");
    let march = hours(BERLIN, "2024-03-01", "2024-04-01");
    let (start, expected) = (march.start * HOUR_MS, 4 * (march.end - march.start));
    // 2% of March's 2,972 readings are 59.4.
    let missing = [("dead", expected), ("fair", 59), ("full", 0), ("poor", 60)];
    let mut session = deployment.data_node(BERLIN);
    for (site, missing) in missing {
        let quarters = (-8..expected + 8).filter(|quarter| !(0..missing).contains(quarter));
        let points = quarters.map(|quarter| (start + quarter * QUARTER_MS, 1));
        ok(session.insert(&format!("root.plant.sites.{site}"), points));
    }
    let recipe = Recipe::titled("Completeness");
    recipe.follow(&deployment);
    for (site, missing) in missing {
        for (name, count) in [("received", expected - missing), ("expected", expected)] {
            let series = format!("root.report.complete.{site}.{name}");
            await_rows(&deployment, &series, &[(start, vec![count as f64])]);
        }
    }
    let listed = ok(session.execute(recipe.query()));
    assert_eq!(
        Vec::from_iter(listed.iter().filter_map(|row| row.values[0].text())),
        ["root.report.complete.dead", "root.report.complete.poor"]
    );
    deployment.require_no_finding();
}
