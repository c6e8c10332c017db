//! A backfill computes the periods at the edges of its range as far as the live runs did.

use crate::fixture::{Numbers, UTC, hour};
use crate::operator::Rewound;
use crate::readings::{firsts, hours, load, sum, summed, summing, sums};

/// The CQ has these rows, keeps them through a backfill, and gets those in its range back by one.
#[track_caller]
fn check(deployment: &Rewound, id: &str, [from, to]: [&str; 2], expected: &[Numbers]) {
    assert_eq!(summed(deployment, id), expected, "{id}, live");
    deployment.backfill(id, from, to);
    assert_eq!(summed(deployment, id), expected, "{id}, backfilled");

    let [start, end] = [from, to].map(|date| deployment.ticks(hour(UTC, date)));
    deployment.execute(&format!(
        "DELETE FROM root.out.{id}.s WHERE time >= {start} AND time < {end}"
    ));
    assert!(summed(deployment, id).len() < expected.len());
    deployment.backfill(id, from, to);
    assert_eq!(summed(deployment, id), expected, "{id}, written anew");
}

#[test]
fn sliding_months_stay_whole() {
    let deployment = Rewound::to("2024-03-15T00:10:00");
    let (id, source) = ("sliding_months", "root.db.sliding_months");
    load(&deployment, source, hours(UTC, "2024-01-01", "2024-10-01"));
    deployment.execute(&summing(id, "EVERY 1mo RANGE 3mo", source, "3mo, 1mo"));
    deployment.skip_to("2024-09-01T00:10:00");
    deployment.await_all_well();

    let edges = firsts(2024, 1, 8);
    let row = |month: usize| sum(hours(UTC, &edges[month], &edges[(month + 3).min(8)]));
    let expected = Vec::from_iter((0..8).map(row));
    check(&deployment, id, ["2024-04-01", "2024-07-01"], &expected);
}

#[test]
fn sliding_days_stay_whole() {
    let deployment = Rewound::to("2024-03-07T00:10:00");
    let (id, source) = ("sliding_days", "root.db.sliding_days");
    load(&deployment, source, hours(UTC, "2024-03-01", "2024-04-01"));
    deployment.execute(&summing(id, "EVERY 1d RANGE 7d", source, "7d, 1d"));
    deployment.skip_to("2024-03-21T00:10:00");
    deployment.await_all_well();

    let days = hours(UTC, "2024-03-01", "2024-03-21");
    let row = |start: i64| sum(start..days.end.min(start + 7 * 24));
    let expected = Vec::from_iter(days.clone().step_by(24).map(row));
    check(&deployment, id, ["2024-03-05", "2024-03-12"], &expected);
}

#[test]
fn fill_and_diff_see_the_months_beyond_the_range() {
    let deployment = Rewound::to("2024-03-15T00:10:00");
    let (steady, gappy) = ("root.db.edge_steady", "root.db.edge_gappy");
    load(&deployment, steady, hours(UTC, "2024-01-01", "2024-10-01"));
    // April and June, at the two ends of the range, have no points.
    for (from, to) in [("01", "04"), ("05", "06"), ("07", "10")] {
        let [from, to] = [from, to].map(|month| format!("2024-{month}-01"));
        load(&deployment, gappy, hours(UTC, &from, &to));
    }
    let months = sums(UTC, &firsts(2024, 1, 8));
    let (time, value) = (|n: usize| months[n].0 as f64, |n: usize| months[n].1[0]);
    let filled = |fill: &dyn Fn(usize) -> f64| {
        let row = |n: usize| {
            (
                months[n].0,
                vec![if n == 3 || n == 5 { fill(n) } else { value(n) }],
            )
        };
        Vec::from_iter((0..8).map(row))
    };
    let previous = filled(&|n| value(n - 1));
    let linear = filled(&|n| {
        let share = (time(n) - time(n - 1)) / (time(n + 1) - time(n - 1));
        value(n - 1) + (value(n + 1) - value(n - 1)) * share
    });
    let steps = Vec::from_iter((1..8).map(|n| (months[n].0, vec![value(n) - value(n - 1)])));
    let cases = [
        (
            "edge_previous",
            "sum(s)",
            gappy,
            "FILL(PREVIOUS)",
            &previous,
        ),
        ("edge_linear", "sum(s)", gappy, "FILL(LINEAR)", &linear),
        ("edge_diff", "diff(sum(s))", steady, "", &steps),
        // The shim doesn't know this function.
        ("edge_unknown", "difference(sum(s))", steady, "", &steps),
    ];
    for (id, select, source, fill, _) in cases {
        deployment.execute(&format!(
            "CREATE CQ {id} RESAMPLE EVERY 1mo RANGE 3mo BEGIN SELECT {select} \
             INTO root.out.{id}(s) FROM {source} GROUP BY(1mo) {fill} END"
        ));
    }
    deployment.skip_to("2024-09-01T00:10:00");
    deployment.await_all_well();
    for (id, .., expected) in cases {
        check(&deployment, id, ["2024-04-01", "2024-07-01"], expected);
    }
}
