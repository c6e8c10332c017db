//! Running periods again gives each row the figure that running all windows in order gave it.

use std::collections::BTreeMap;

use crate::calendar::Precision::Ms;
use crate::calendar::{Index, Span, Timestamp, Zone};
use crate::cq::{Call, Cq, Definition, Expiry, Shape, Ttls};

/// For each row's time, the end of the points that it holds.
pub(super) type Rows = BTreeMap<Timestamp, Timestamp>;

const SCHEDULES: [(&str, &str); 13] = [
    ("EVERY 1mo", "1mo)"),
    ("EVERY 1mo", "32d)"),
    ("EVERY 3mo", "1mo)"),
    ("EVERY 1mo RANGE 3mo", "1mo)"),
    ("EVERY 1mo RANGE 3mo", "3mo, 1mo)"),
    ("EVERY 1mo RANGE 3mo", "3mo, 1mo) FILL(PREVIOUS)"),
    ("EVERY 1mo BOUNDARY 2020-01-31T00:00:00 RANGE 2mo", "1mo)"),
    ("EVERY 1d RANGE 7d", "7d, 1d)"),
    ("EVERY 1d RANGE 2d", "7d, 1d)"),
    ("EVERY 1d RANGE 60h", "1d)"),
    ("EVERY 1d RANGE 3d", "2d)"),
    ("EVERY 2d RANGE 3d, 2d", "6h, 12h)"),
    ("EVERY 1d RANGE 1mo", "1d)"),
];

pub(super) fn at(time: &str) -> Timestamp {
    Zone::utc().parse_time(time, Ms).unwrap()
}

fn cq((resample, group_by): (&str, &str)) -> Cq {
    let body = format!("SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY({group_by}");
    let sql = format!("CREATE CQ c RESAMPLE {resample} BEGIN {body} END");
    Definition::from_sql(&sql, "UTC", Ms)
        .unwrap()
        .to_cq(Ms)
        .unwrap()
}

/// The buckets of a call, as a DataNode lays them.
pub(super) fn rows_of(call: &Call) -> impl Iterator<Item = (Timestamp, Timestamp)> {
    let (_, durations) = call.query_body.split_once("BY(").unwrap();
    let durations = durations.split(')').next().unwrap().split(", ");
    let durations = Vec::from_iter(durations.map(|text| Span::parse(text, Ms).unwrap()));
    let (interval, step) = (durations[0], durations[durations.len() - 1]);
    let zone = Zone::load(call.offset.as_deref().unwrap_or("UTC")).unwrap();
    let add = |time, span, times| zone.apply(time, span, times, Ms).unwrap();
    let rows = (0..)
        .map(|n| add(call.start, step, n))
        .take_while(|start| *start < call.end);
    Vec::from_iter(rows.map(|start| (start, add(start, interval, 1).min(call.end)))).into_iter()
}

fn in_order(cq: &Cq, from: Timestamp, now: Timestamp) -> (Rows, Timestamp) {
    let index = |time| cq.schedule().first_not_before(time).unwrap().0;
    let windows = (index(from)..index(now)).map(|n| cq.schedule().occurrence(Index(n)).unwrap());
    let calls = Vec::from_iter(windows.clone().flat_map(|window| cq.calls(&window)));
    (
        calls.iter().flat_map(rows_of).collect(),
        windows.map(|one| one.end).max().unwrap(),
    )
}

#[test]
fn a_rerun_writes_every_row_that_holds_a_time_and_shrinks_none() {
    let mut rng = fastrand::Rng::with_seed(1);
    for schedule in SCHEDULES {
        let cq = cq(schedule);
        let (rows, until) = in_order(&cq, at("2023-01"), at("2024-09-02"));
        for _ in 0..30 {
            let time = Timestamp(rng.i64(at("2024-01").0..until.0));
            let mut written = Rows::new();
            let mut periods = cq
                .periods_holding(&(time..Timestamp(time.0 + 1)))
                .unwrap_or(time..time);
            while !periods.is_empty() {
                let mut work = cq.again(&periods, until).unwrap();
                while !work.periods.is_empty() {
                    let step = cq.plan(&work, until, Expiry::NEVER);
                    for (start, end) in step.call.iter().flat_map(rows_of) {
                        assert_eq!(rows.get(&start), Some(&end), "{schedule:?} at {time:?}");
                        written.insert(start, end);
                    }
                    work.periods.start = step.end;
                }
                periods.start = work.settles.end;
            }
            let mut holding = rows
                .iter()
                .filter(|(start, end)| (**start..**end).contains(&time));
            assert!(
                holding.all(|(start, _)| written.contains_key(start)),
                "{schedule:?} at {time:?}"
            );
        }
    }
}

#[test]
fn no_call_starts_where_a_ttl_has_removed_points_and_every_whole_bucket_is_written() {
    let mut rng = fastrand::Rng::with_seed(2);
    for schedule in SCHEDULES {
        let cq = cq(schedule);
        assert!(matches!(cq.shape(), Shape::Buckets { .. }));
        let index = cq.schedule().first_not_before(at("2024-06")).unwrap();
        let window = cq.schedule().occurrence(index).unwrap();
        let all = Rows::from_iter(cq.calls(&window).iter().flat_map(rows_of));
        for _ in 0..30 {
            let ms = rng.i64(3_600_000..2 * (window.execution.0 - window.start.0));
            let ttls = Ttls {
                source_ms: Some(ms),
                target_ms: None,
            };
            let expiry = Expiry {
                cut_before: None,
                ttls,
                now: window.execution,
            };
            let (mut work, mut written) = (cq.scheduled(window), Rows::new());
            while !work.periods.is_empty() {
                let step = cq.plan(&work, window.end, expiry);
                written.extend(step.call.iter().flat_map(rows_of));
                work.periods.start = step.end;
            }
            let oldest = cq.oldest(expiry);
            assert!(oldest.0 > window.execution.0 - ms);
            assert_eq!(
                written,
                all.clone().split_off(&oldest),
                "{schedule:?} under {ms}"
            );
        }
    }
}

#[test]
fn the_windows_nearest_to_a_time_at_a_months_end_are_found_among_few() {
    let sql =
        "CREATE CQ a RESAMPLE EVERY 7s RANGE 1mo BEGIN SELECT s INTO root.b.d(s) FROM root.a.d END";
    let definition = Definition::from_sql(sql, "Europe/Berlin", Ms).unwrap();
    let schedule = definition.schedule(Ms).unwrap();
    let at = |text| schedule.zone().parse_time(text, Ms).unwrap();
    let [first, last] =
        ["2024-03-28", "2024-04-02"].map(|text| schedule.first_not_before(at(text)).unwrap().0);
    let time = at("2024-02-29 12:00");
    let nearest = |indexes: &[Index]| {
        let starts = indexes
            .iter()
            .map(|index| (schedule.occurrence(*index).unwrap().start, *index));
        let (earlier, later): (Vec<_>, Vec<_>) = starts.partition(|(start, _)| *start <= time);
        (earlier.into_iter().max(), later.into_iter().min())
    };
    let few = Vec::from_iter(schedule.starting_near(time, first..=last));
    let all = Vec::from_iter((first..=last).map(Index));
    assert_eq!(nearest(&few), nearest(&all));
    assert!(few.len() < all.len() / 50, "{}", few.len());
}
