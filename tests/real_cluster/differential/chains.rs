//! A seeded CQ that adds up the rows of another, against the same figure from the raw points.

use chrono::{Datelike, NaiveDate, TimeZone, Weekday};
use chrono_tz::Tz;
use fastrand::Rng;

use crate::fixture::{Deployment, UTC, hour, ok};
use crate::readings::rows;
use crate::support::stand_in::HOUR_MS;

const STEP_MS: i64 = HOUR_MS / 2;
const SOURCE_DATES: [&str; 2] = ["2024-08-25", "2025-01-08"];
const READER_DATES: [&str; 2] = ["2024-10-01", "2024-12-02"];
const ZONES: [&str; 5] = [
    "Europe/Berlin",
    "Europe/Paris",
    "Asia/Kolkata",
    "America/Chicago",
    "UTC",
];
/// From the shortest to the longest.
const PERIODS: [&str; 7] = ["30m", "1h", "8hour", "1d", "1day", "1week", "1mo"];

fn points() -> impl Iterator<Item = (i64, i64)> {
    let times = hour(UTC, "2024-08-20") * HOUR_MS..hour(UTC, "2025-01-12") * HOUR_MS;
    (times.step_by(STEP_MS as usize)).map(|time| (time, (time / STEP_MS).pow(2) % 1_009))
}

pub fn load(deployment: &Deployment) {
    ok(deployment.data_node(UTC).insert("root.db.chain", points()));
}

/// Whether the chain was accepted, or what is wrong with its rows.
pub fn check(deployment: &Deployment, seed: u64) -> Result<bool, String> {
    let mut rng = Rng::with_seed(seed);
    let (zone, start) = (ZONES[rng.usize(..5)], 6 * rng.u32(..2));
    let (source_zone, source_start) = match rng.u8(..4) {
        0 => (ZONES[rng.usize(..5)], start),
        1 => (zone, 6 * rng.u32(..2)),
        _ => (zone, start),
    };
    let (place, is_count) = (rng.usize(4..PERIODS.len()), rng.bool());
    let create = |id: &str, (zone, start, period): (&str, u32, &str), select: &str| {
        let every = if period == "8hour" { "1day" } else { period };
        let (column, from) = select.split_once(' ').unwrap();
        format!(
            "CREATE CQ {id}{seed} RESAMPLE EVERY {every} BOUNDARY 2024-01-01T0{start}:00:00 \
             WITH (zone = '{zone}') BEGIN SELECT {column} INTO root.out.{id}{seed}(s) \
             FROM {from} GROUP BY({period}) END"
        )
    };
    let first = if is_count {
        "count(s) root.db.chain"
    } else {
        "sum(s) root.db.chain"
    };
    let mut both = [
        create(
            "fine",
            (source_zone, source_start, PERIODS[rng.usize(..=place)]),
            first,
        ),
        create(
            "coarse",
            (zone, start, PERIODS[place]),
            &format!("sum(s) root.out.fine{seed}"),
        ),
    ];
    rng.shuffle(&mut both);
    let mut session = deployment.sql_port(UTC);
    ok(session.execute(&both[0]));
    let mut result = match session.execute(&both[1]) {
        Err(refusal) if refusal.to_string().contains("This works") => Ok(false),
        created => created.map(|_| true).map_err(|refusal| refusal.to_string()),
    };
    if result == Ok(true) {
        deployment.backfill(&format!("fine{seed}"), SOURCE_DATES[0], SOURCE_DATES[1]);
        deployment.backfill(&format!("coarse{seed}"), READER_DATES[0], READER_DATES[1]);
        let edges = edges(zone.parse().unwrap(), start, PERIODS[place]);
        let expected = Vec::from_iter(edges.windows(2).map(|pair| {
            let within = points().filter(|(time, _)| (pair[0]..pair[1]).contains(time));
            let total: i64 = within
                .map(|(_, value)| if is_count { 1 } else { value })
                .sum();
            (pair[0], vec![total as f64])
        }));
        let mut found = rows(deployment, &format!("root.out.coarse{seed}.s"));
        found.retain(|(time, _)| (edges[0]..edges[edges.len() - 1]).contains(time));
        if found != expected {
            result = Err(format!("{found:?}\nshould be {expected:?}"));
        }
    }
    for id in ["coarse", "fine"] {
        ok(session.execute(&format!("DROP CQ IF EXISTS {id}{seed}")));
    }
    result.map_err(|fault| format!("chain {seed}: {both:#?}\n{fault}"))
}

/// The starts of the reader's periods, by chrono.
fn edges(zone: Tz, start: u32, period: &str) -> Vec<i64> {
    let [from, to] = READER_DATES.map(|date| date.parse::<NaiveDate>().unwrap());
    let days = from.iter_days().take_while(|day| *day < to);
    let firsts = days.filter(|day| match period {
        "1week" => day.weekday() == Weekday::Mon,
        "1mo" => day.day() == 1,
        _ => true,
    });
    let time = |day: NaiveDate| zone.from_local_datetime(&day.and_hms_opt(start, 0, 0).unwrap());
    Vec::from_iter(firsts.map(|day| time(day).unwrap().timestamp_millis()))
}
