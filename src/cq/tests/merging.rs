//! Merged calls give each row the points that one call for each window gives it.

use super::reruns::{Rows, at, rows_of};
use crate::calendar::Precision::Ms;
use crate::calendar::{Index, Timestamp};
use crate::cq::{Call, Cq, Definition, Work};

const ZONES: [&str; 4] = [
    "UTC",
    "Europe/Berlin",
    "America/Santiago",
    "Australia/Lord_Howe",
];
/// With whether any of its windows can share a call.
const SCHEDULES: [(&str, &str, bool); 17] = [
    ("EVERY 1day", "1day)", true),
    ("EVERY 1week RANGE 2week", "1day)", true),
    ("EVERY 1day RANGE 1mo", "1day)", false),
    ("EVERY 6h", "6h)", true),
    ("EVERY 1d RANGE 3d, 1d", "12h)", true),
    ("EVERY 1d BOUNDARY 1234 RANGE 2d", "8h) FILL(0)", true),
    ("EVERY 1mo", "1mo)", true),
    (
        "EVERY 1mo BOUNDARY 2020-01-31T00:00:00 RANGE 2mo",
        "1mo)",
        false,
    ),
    ("EVERY 1mo", "1h)", true),
    ("EVERY 6mo", "1mo)", false),
    ("EVERY 1mo", "32d)", false),
    ("EVERY 1d", "7h)", false),
    ("EVERY 1d RANGE 2d", "16h)", false),
    ("EVERY 2d RANGE 3d, 2d", "6h)", false),
    ("EVERY 1d", "6h, 12h)", false),
    ("EVERY 1d RANGE 7d", "7d, 1d)", false),
    ("EVERY 1d", "6h) FILL(PREVIOUS)", false),
];

fn cq(zone: &str, resample: &str, group_by: &str) -> Cq {
    let body = format!("SELECT sum(s) INTO root.b.d(s) FROM root.a.d GROUP BY({group_by}");
    let sql = format!("CREATE CQ c RESAMPLE {resample} BEGIN {body} END");
    let definition = Definition::from_sql(&sql, zone, Ms).unwrap();
    definition.to_cq(Ms).unwrap()
}

fn rows(calls: &[Call]) -> Rows {
    calls.iter().flat_map(rows_of).collect()
}

fn one_by_one(cq: &Cq, mut work: Work, until: Timestamp) -> Vec<Call> {
    work.span_ticks_max = Some(0);
    cq.calls_of(work, until)
}

#[test]
fn catching_up_and_running_again_give_the_same_rows_merged_or_not() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut bound = |from: Timestamp| Timestamp(from.0 + (86_400_000 << rng.u8(..10)));
    for (resample, group_by, can_merge) in SCHEDULES {
        let mut has_merged = false;
        for zone in ZONES {
            let cq = cq(zone, resample, group_by);
            let window = |index| cq.schedule().occurrence(Index(index)).unwrap();
            let index = |time| cq.schedule().first_not_before(at(time)).unwrap().0;
            let indexes = index("2023-06-10")..index("2024-11-20");
            let until = window(indexes.end - 1).end;

            let single = |index| one_by_one(&cq, cq.scheduled(window(index)), until);
            let expected = Vec::from_iter(indexes.clone().flat_map(single));
            let (mut calls, mut next) = (Vec::new(), indexes.start);
            while next < indexes.end {
                let work = cq.scheduled(window(next));
                let merged = cq.merge_scheduled(&work, bound(work.window.start).min(until));
                let work = merged.unwrap_or(work);
                next += work.windows;
                has_merged |= work.windows > 1;
                calls.extend(cq.calls_of(work, until));
            }
            assert_eq!(next, indexes.end);
            assert!(
                rows(&calls) == rows(&expected),
                "{zone} {resample} {group_by}"
            );

            let [merged, unmerged] = [true, false].map(|merges| {
                let (mut calls, mut periods) = (
                    Vec::new(),
                    at("2023-07-01T01:30:00")..at("2024-10-30T13:00:00"),
                );
                while let Some(work) = cq.again(&periods, until) {
                    let merged = cq.merge_again(&work, periods.end, bound(periods.start), until);
                    let mut work = merged.filter(|_| merges).unwrap_or(work);
                    work.may_count_months = merges;
                    periods.start = work.settles.end;
                    calls.extend(match merges {
                        true => cq.calls_of(work, until),
                        false => one_by_one(&cq, work, until),
                    });
                }
                rows(&calls)
            });
            assert!(
                !merged.is_empty() && merged == unmerged,
                "{zone} {resample} {group_by}"
            );
        }
        assert_eq!(has_merged, can_merge, "{resample} {group_by}");
    }
}

#[test]
fn months_share_a_call_while_their_offset_stays() {
    for (zone, boundary, offsets) in [
        ("Asia/Kolkata", "01", &["+05:30"][..]),
        (
            "Europe/Berlin",
            "01",
            &["+01:00", "", "+02:00", "", "+01:00"],
        ),
        ("UTC", "30", &["", "", "+00:00"]),
    ] {
        let resample = format!("EVERY 1mo BOUNDARY 2020-01-{boundary}T00:00:00");
        let cq = cq(zone, &resample, "1mo)");
        let edge = |year| {
            let text = format!("{year}-01-{boundary}");
            cq.schedule().zone().parse_time(&text, Ms).unwrap()
        };
        let (start, end) = (edge(2023), edge(2024));
        let first = cq.again(&(start..end), end).unwrap();
        let mut work = cq.merge_again(&first, end, end, end).unwrap();
        let expected = rows(&one_by_one(&cq, work.clone(), end));
        work.may_count_months = true;
        let calls = cq.calls_of(work, end);
        let sent = calls
            .iter()
            .map(|call| call.offset.as_deref().unwrap_or(""));
        assert_eq!(Vec::from_iter(sent), offsets, "{zone}");
        assert_eq!((expected.len(), &rows(&calls)), (12, &expected), "{zone}");
    }
}
