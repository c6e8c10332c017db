//! Local days and weeks, over a source that holds 1.0 every hour.

use chrono::NaiveDate;

use crate::fixture::{Deployment, Numbers, UTC, hour, ok, refusal, shared};
use crate::readings::{hours, summed, summing};
use crate::recipe_page::BERLIN;
use crate::support::stand_in::{HOUR_MS, at};

const ONES: &str = "root.db.ones";

fn load_ones(deployment: &Deployment) {
    deployment.prepare("the readings of days", || {
        let all =
            hours(UTC, "2023-07-01", "2024-11-10").chain(hours(UTC, "2011-12-25", "2012-01-05"));
        let points = all.map(|hour| (deployment.ticks(hour), 1));
        ok(deployment.data_node(UTC).insert(ONES, points));
    });
}

fn backfilled(
    zone: &str,
    id: &str,
    [resample, group_by]: [&str; 2],
    range: [&str; 2],
) -> Vec<Numbers> {
    let deployment = shared();
    load_ones(&deployment);
    ok((deployment.sql_port(zone)).execute(&summing(id, resample, ONES, group_by)));
    deployment.backfill(id, range[0], range[1]);
    summed(&deployment, id)
}

/// The dates from `from` to `to`, both included, that are `step` days apart.
pub fn dates([from, to]: [&str; 2], step: usize) -> Vec<String> {
    let [from, to] = [from, to].map(|date| date.parse::<NaiveDate>().unwrap());
    let dates = from
        .iter_days()
        .step_by(step)
        .take_while(|date| *date <= to);
    dates.map(|date| date.to_string()).collect()
}

fn lengths(range: [&str; 2], step: usize) -> Vec<Numbers> {
    let row = |pair: &[String]| {
        let hours = hours(BERLIN, &pair[0], &pair[1]);
        (hours.start * HOUR_MS, vec![hours.count() as f64])
    };
    dates(range, step).windows(2).map(row).collect()
}

fn on(rows: &[Numbers], date: &str) -> f64 {
    let mut rows = rows.iter();
    rows.find(|row| row.0 == hour(BERLIN, date) * HOUR_MS)
        .expect(date)
        .1[0]
}

#[test]
fn days_begin_at_local_midnight() {
    let range = ["2024-01-01", "2024-11-01"];
    let rows = backfilled(BERLIN, "local_days", ["EVERY 1day", "1day"], range);
    assert_eq!(rows, lengths(range, 1));
    assert_eq!(
        [on(&rows, "2024-03-31"), on(&rows, "2024-10-27")],
        [23.0, 25.0]
    );
}

#[test]
fn weeks_begin_on_monday() {
    let range = ["2024-01-01", "2024-11-04"];
    let rows = backfilled(BERLIN, "local_weeks", ["EVERY 1week", "1week"], range);
    assert_eq!(rows, lengths(range, 7));
    assert_eq!(
        [on(&rows, "2024-03-25"), on(&rows, "2024-10-21")],
        [167.0, 169.0]
    );
}

#[test]
fn a_month_has_a_row_for_each_of_its_days() {
    let october = ["2024-10-01", "2024-11-01"];
    let rows = backfilled(BERLIN, "days_of_month", ["EVERY 1mo", "1day"], october);
    assert_eq!((rows.len(), rows), (31, lengths(october, 1)));

    let march = ["2024-03-01", "2024-04-01"];
    let rows = backfilled(
        BERLIN,
        "trailing_days",
        ["EVERY 1day RANGE 1mo", "1day"],
        march,
    );
    assert_eq!(rows.iter().map(|row| row.1[0]).sum::<f64>(), 743.0);
    assert_eq!(rows, lengths(march, 1));
}

#[test]
fn a_skipped_midnight_or_day_moves_no_other() {
    let daily = ["EVERY 1day", "1day"];
    let row = |time, hours| (at(time), vec![hours]);
    assert_eq!(
        backfilled(
            "America/Santiago",
            "santiago",
            daily,
            ["2024-09-07", "2024-09-10"]
        ),
        [
            row("2024-09-07T00:00:00-04:00", 24.0),
            row("2024-09-08T01:00:00-03:00", 23.0),
            row("2024-09-09T00:00:00-03:00", 24.0),
        ]
    );
    assert_eq!(
        backfilled("Pacific/Apia", "apia", daily, ["2011-12-28", "2012-01-02"]),
        [
            row("2011-12-28T00:00:00-10:00", 24.0),
            row("2011-12-29T00:00:00-10:00", 24.0),
            row("2011-12-31T00:00:00+14:00", 24.0),
            row("2012-01-01T00:00:00+14:00", 24.0),
        ]
    );
}

#[test]
fn a_refusal_gives_the_statement_that_writes_right_rows() {
    let deployment = shared();
    load_ones(&deployment);
    let wrong = summing("one_grid", "EVERY 1mo RANGE 2mo", ONES, "1d");
    let (code, message) = refusal(&mut deployment.cq_port(BERLIN), &wrong);
    assert_eq!(code, 701, "{message}");
    deployment.execute(message.split_once("SQL port: ").expect(&message).1);
    let range = ["2024-03-01", "2024-05-01"];
    deployment.backfill("one_grid", range[0], range[1]);
    assert_eq!(summed(&deployment, "one_grid"), lengths(range, 1));
}

#[test]
fn a_backfill_over_a_month_that_a_data_node_would_misplace_is_refused() {
    let deployment = shared();
    load_ones(&deployment);
    let sql = summing(
        "asuncion",
        "EVERY 1mo RANGE 3mo",
        ONES,
        "1mo) FILL(PREVIOUS",
    );
    ok(deployment.sql_port("America/Asuncion").execute(&sql));
    let message = deployment.refuses(&[
        "backfill", "asuncion", "--from", "2023-08", "--to", "2024-02",
    ]);
    assert!(message.contains("a DataNode's months differ"), "{message}");
    assert_eq!(summed(&deployment, "asuncion"), []);
}
