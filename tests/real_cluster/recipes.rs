//! The recipes of docs/recipes.md that sum the energy of each hour.

use crate::days::dates;
use crate::fixture::{Deployment, hour};
use crate::operator::Rewound;
use crate::readings::{await_rows, firsts, hours, load, rows, sum, sums};
use crate::recipe_page::{BERLIN, Recipe};
use crate::support::wait_until;

/// The readings go on past every period, so a window that is too long shows.
fn load_line(deployment: &Deployment) {
    let hours = hours(BERLIN, "2022-12-30", "2025-04-03");
    deployment.prepare("the recipes' readings", || {
        load(deployment, "root.plant.line", hours)
    });
}

#[test]
fn months_quarters_and_years() {
    let deployment = Rewound::with_login("2024-12-15T12:10:00+01:00");
    load_line(&deployment);
    let check = |months, quarters, years| {
        for (series, edges) in [
            ("root.report.line.yearly", firsts(2023, 12, years)),
            ("root.report.line.quarterly", firsts(2023, 3, quarters)),
            ("root.report.line.monthly", firsts(2023, 1, months)),
        ] {
            await_rows(&deployment, series, &sums(BERLIN, &edges));
        }
    };
    Recipe::titled("Months, quarters and years").follow(&deployment);
    check(23, 7, 1);
    deployment.skip_to("2025-01-01T00:10:00+01:00");
    check(24, 8, 2);
    deployment.require_no_finding();
}

#[test]
fn local_days_weeks_and_peaks() {
    let deployment = Rewound::with_login("2024-04-02T12:10:00+02:00");
    load_line(&deployment);
    Recipe::titled("Local days").follow(&deployment);
    Recipe::titled("ISO weeks").follow(&deployment);
    Recipe::titled("The month's peak and its time").follow(&deployment);
    deployment.skip_to("2024-04-08T00:10:00+02:00");
    for (series, first, step) in [("daily", "2024-03-01", 1), ("weekly", "2024-01-01", 7)] {
        let expected = sums(BERLIN, &dates([first, "2024-04-08"], step));
        await_rows(
            &deployment,
            &format!("root.report.line.{series}"),
            &expected,
        );
    }
    wait_until("the peaks", || {
        rows(&deployment, "root.report.line.peak_time").len() == 3
    });
    let peaks = deployment.select("SELECT peak, peak_time FROM root.report.line");
    for ((time, values), month) in peaks.iter().zip(firsts(2024, 1, 3).windows(2)) {
        let month = hours(BERLIN, &month[0], &month[1]);
        let kwh = |hour| sum(hour..hour + 1).1[0];
        let peak_hour = values[1] as i64 / deployment.ticks(1);
        assert_eq!(*time, deployment.ticks(month.start));
        assert!(month.contains(&peak_hour) && kwh(peak_hour) == values[0]);
        assert_eq!(month.map(kwh).reduce(f64::max), Some(values[0]));
    }
    deployment.require_no_finding();
}

#[test]
fn shifts_and_readings_that_are_nan() {
    let deployment = Rewound::to("2024-04-01T12:10:00+02:00");
    load_line(&deployment);
    Recipe::titled("Shifts").follow(&deployment);
    let first = hours(BERLIN, "2024-03-29", "2024-04-01").start + 6;
    let edges = [0, 8, 16, 24, 32, 40, 47, 55, 63, 71].map(|after| first + after);
    let shifts = Vec::from_iter(edges.windows(2).map(|pair| sum(pair[0]..pair[1])));
    await_rows(&deployment, "root.report.line.shifts", &shifts);

    let january = deployment.ticks(hours(BERLIN, "2024-01-01", "2024-02-01").start);
    deployment.execute(&format!(
        "INSERT INTO root.plant.flaky(time, s) VALUES ({january}, 2), ({}, NaN), ({}, 4)",
        january + 1,
        january + 2
    ));
    Recipe::titled("Readings that are NaN").follow(&deployment);
    await_rows(
        &deployment,
        "root.report.flaky.monthly",
        &[(january, vec![6.0])],
    );
}

/// A DataNode judges a TTL by the real clock, so the month lies in the future.
#[test]
fn raw_data_with_a_ttl() {
    let deployment = Rewound::with_login("2096-10-01T00:10:00+02:00");
    let october = ["2096-10-01", "2096-11-01"];
    load(
        &deployment,
        "root.plant.fast",
        hours(BERLIN, "2096-09-29", "2096-11-03"),
    );
    Recipe::titled("Raw data with a TTL").follow(&deployment);
    let days = dates(october, 1);
    for count in (5..days.len()).step_by(5).chain([days.len() - 1]) {
        deployment
            .clock
            .set(deployment.ticks(hour(BERLIN, &days[count])) + 600_000);
        await_rows(
            &deployment,
            "root.report.fast.daily",
            &sums(BERLIN, &days[..=count]),
        );
    }
    await_rows(
        &deployment,
        "root.report.fast.monthly",
        &sums(BERLIN, &october),
    );
    deployment.await_all_well();
    deployment.execute("UNSET TTL FROM root.plant.fast");
    deployment.require_no_finding();
}

#[test]
fn a_fiscal_year() {
    let deployment = Rewound::with_login("2025-04-10T12:10:00+02:00");
    load_line(&deployment);
    Recipe::titled("A fiscal year").follow(&deployment);
    assert_eq!(
        rows(&deployment, "root.report.line.fiscal"),
        sums(BERLIN, &["2023-04-01", "2024-04-01", "2025-04-01"])
    );
    deployment.require_no_finding();
}

#[test]
fn a_billing_day_on_the_31st() {
    let deployment = Rewound::with_login("2025-04-10T12:10:00+02:00");
    load_line(&deployment);
    Recipe::titled("A billing day on the 31st").follow(&deployment);
    let days = [
        "01-31", "02-29", "03-31", "04-30", "05-31", "06-30", "07-31",
    ];
    assert_eq!(
        rows(&deployment, "root.report.line.billed"),
        sums(BERLIN, &days.map(|day| format!("2024-{day}")))
    );
    deployment.require_no_finding();
}

#[test]
fn grace_for_late_points() {
    let deployment = Rewound::with_login("2024-03-15T12:10:00+01:00");
    let (patient, revised) = ("root.report.remote.patient", "root.report.remote.revised");
    let arrive = |hours| load(&deployment, "root.plant.remote", hours);
    let [march, april, may] = ["2024-03-01", "2024-04-01", "2024-05-01"].map(|d| hour(BERLIN, d));
    let recipe = Recipe::titled("Grace for late points");
    recipe.send_statements(&deployment);

    arrive(march..april - 5);
    deployment.skip_to("2024-04-01T05:10:00+02:00");
    await_rows(&deployment, revised, &[sum(march..april - 5)]);
    assert_eq!(deployment.listed("kwh_patient")["due"], 0);
    assert_eq!(rows(&deployment, patient), []);

    // Within the grace.
    arrive(april - 5..april - 2);
    arrive(april..april + 6);
    deployment.skip_to("2024-04-01T06:10:00+02:00");
    await_rows(&deployment, patient, &[sum(march..april - 2)]);

    // After it.
    arrive(april - 2..may);
    recipe.run_commands(&deployment);
    assert_eq!(rows(&deployment, patient), [sum(march..april)]);

    deployment.skip_to("2024-05-01T06:10:00+02:00");
    for series in [patient, revised] {
        await_rows(&deployment, series, &[sum(march..april), sum(april..may)]);
    }
    deployment.require_no_finding();
}

#[test]
fn month_to_date_grows_and_ends_at_the_final_figure() {
    let deployment = Rewound::with_login("2024-03-10T00:10:00+01:00");
    load_line(&deployment);
    Recipe::titled("Month to date").follow(&deployment);
    let series = "root.report.line.to_date";
    let midnight = |date| hour(BERLIN, date);
    let (march, april) = (midnight("2024-03-01"), midnight("2024-04-01"));
    await_rows(
        &deployment,
        series,
        &[sum(march..midnight("2024-03-10") + 1)],
    );

    for (time, expected) in [
        (
            "2024-03-10T02:10:00+01:00",
            vec![sum(march..midnight("2024-03-10") + 3)],
        ),
        // The clocks have changed since the month began.
        ("2024-03-31T21:10:00+02:00", vec![sum(march..april - 2)]),
        (
            "2024-04-01T03:10:00+02:00",
            vec![sum(march..april), sum(april..april + 4)],
        ),
    ] {
        deployment.skip_to(time);
        wait_until(&format!("{expected:?} at {time}"), || {
            rows(&deployment, series) == expected
        });
    }
    wait_until("the final run in the history", || {
        let runs = deployment.runs("kwh_to_date", "scheduled");
        runs.len() == 1 && runs[0]["end"] == deployment.ticks(april)
    });
    deployment.require_no_finding();
}
