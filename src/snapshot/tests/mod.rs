mod v2;
mod v3;

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::precision::PRECISIONS;
use super::*;
use crate::calendar::{Index, Span, Timestamp};
use crate::cq::Steering;
use crate::cq::{CalendarGrouping, Definition, Progress, State, Token};

const HOUR_MS: i64 = 3_600_000;
const CLUSTER: &str = "6f1d2c3b-sample-cluster";

fn sample(name: &str) -> Vec<u8> {
    let root = env!("CARGO_MANIFEST_DIR");
    fs::read(format!(
        "{root}/compat-fixtures/snapshots/{name}/cq_info.snapshot"
    ))
    .unwrap()
}

fn restored(bytes: &[u8], precision: Precision) -> Vec<Entry> {
    let mut entries = read(bytes).unwrap().restore(CLUSTER, precision).unwrap();
    for entry in &mut entries {
        entry.token = Token(Uuid::nil());
    }
    entries
}

/// The one entry of a real file.
fn quarterly() -> Entry {
    restored(&sample("one"), Precision::Ms).remove(0)
}

fn legacy_file(entries: &[Entry]) -> Vec<u8> {
    write(Format::Legacy, CLUSTER, Precision::Ms, entries).unwrap()
}

fn complaint(bytes: &[u8]) -> String {
    read(bytes).unwrap_err().to_string()
}

#[test]
fn a_legacy_entry_stays_fixed_and_resumes_after_its_last_execution() {
    for (name, precision) in ["many", "us", "ns"].into_iter().zip(PRECISIONS) {
        let snapshot = read(&sample(name)).unwrap();
        let entries = snapshot.restore(CLUSTER, precision).unwrap();
        assert_eq!(entries.len(), snapshot.records.len());
        for (entry, record) in entries.iter().zip(&snapshot.records) {
            let Definition {
                boundary, every, ..
            } = entry.definition;
            assert!(!entry.definition.is_calendar());
            assert_eq!(
                boundary.0 + entry.progress.next.0 as i64 * every.ticks,
                record.last_execution.unwrap().0 + every.ticks
            );
        }
    }
}

#[test]
fn a_legacy_export_is_a_confignodes_file_but_for_the_token() {
    let real = sample("one");
    let token = "bbfbb1635710df932a64c526bd6e5bc1";
    let mut entry = quarterly();
    entry.token = Token(token.parse().unwrap());
    assert_eq!(legacy_file(&[entry]), real);
}

#[test]
fn a_legacy_export_names_the_calendar_cqs() {
    let entries = restored(&sample("v1"), Precision::Ms);
    let ids = ["month_end", "月度"].map(String::from).to_vec();
    let outcome = write(Format::Legacy, CLUSTER, Precision::Ms, &entries);
    assert_eq!(outcome, Err(SnapshotError::CalendarCqs(ids)));
}

#[test]
fn the_v1_sample_opens_whole() {
    let entries = restored(&sample("v1"), Precision::Ms);
    let grouping = entries[2].definition.grouping.clone().unwrap();
    let body = &entries[2].definition.query_body;
    assert_eq!(&body[grouping.durations_at], "1mo");
    assert_eq!(entries[0].progress.skipped, 7);
    assert_eq!(entries[1].steering.after, ["hourly"]);
    assert_eq!(entries[1].steering.refresh_ms, Some(3_600_000));
}

#[test]
fn earlier_formats_come_whole_through_v3_and_are_not_written() {
    for name in ["v1", "v2", "v2-replaced"] {
        let entries = restored(&sample(name), Precision::Ms);
        let file = write(Format::V3, CLUSTER, Precision::Ms, &entries).unwrap();
        assert_eq!(restored(&file, Precision::Ms), entries);
        let format = read(&sample(name)).unwrap().format;
        let refusal = write(format, CLUSTER, Precision::Ms, &entries);
        assert_eq!(refusal, Err(SnapshotError::ReadOnlyFormat(format)));
    }
}

#[test]
fn a_stock_reader_meets_an_unknown_policy_in_any_file_of_the_shim() {
    for precision in PRECISIONS {
        let mut bytes = write(Format::V3, CLUSTER, precision, &[]).unwrap();
        // A stock reader doesn't compare the count with the file's size.
        bytes[..4].copy_from_slice(&1_i32.to_be_bytes());
        assert!(complaint(&bytes).contains("the timeout policy has the unknown code"));
    }
}

#[test]
fn a_calendar_tail_gives_months_and_progress() {
    let entries = restored(&sample("calendar-tail"), Precision::Ms);
    let summary: Vec<_> = entries
        .iter()
        .map(|entry| {
            let cq = &entry.definition;
            let Span { months, ticks, .. } = cq.start_offset;
            let next = entry.progress.next.0;
            (cq.id.as_str(), months, ticks, cq.boundary_explicit, next)
        })
        .collect();
    let expected = [
        ("hourly", 0, HOUR_MS, true, 474_793),
        ("month_end", 1, 6 * HOUR_MS, true, 2),
        ("monthly", 1, 0, false, 651),
    ];
    assert_eq!(summary, expected);
}

#[test]
fn another_precision_is_refused() {
    let [ms, us, ns] = PRECISIONS;
    for (name, found) in [
        ("one", ms),
        ("many", ms),
        ("calendar-tail", ms),
        ("v1", ms),
        ("v2", ms),
        ("us", us),
        ("ns", ns),
    ] {
        let snapshot = read(&sample(name)).unwrap();
        for wanted in PRECISIONS.into_iter().filter(|&other| other != found) {
            let refusal = SnapshotError::Precision { found, wanted };
            assert_eq!(snapshot.restore(CLUSTER, wanted), Err(refusal), "{name}");
        }
    }
}

#[test]
fn precision_is_told_by_the_statement_and_failing_that_by_the_times() {
    let inferred = |sql: Option<&str>, next| {
        let mut entry = quarterly();
        entry.definition.sql = sql.map_or(entry.definition.sql, String::from);
        entry.progress.next = Index(next);
        read(&legacy_file(&[entry])).unwrap().precision
    };
    // Runs 1, 230 and 230,000 fall in 1970, in 2026, and where 2026 would be in microseconds.
    assert_eq!(inferred(None, 1), Some(Precision::Ms));
    assert_eq!(inferred(None, 230_000), Some(Precision::Ms));
    assert_eq!(inferred(Some("?"), 230), Some(Precision::Ms));
    assert_eq!(inferred(Some("?"), 230_000), Some(Precision::Us));
    assert_eq!(inferred(Some("?"), 1), None);
}

#[test]
fn a_cq_that_cannot_be_scheduled_fails_the_restore_by_name() {
    let breakages: [fn(&mut Definition); 3] = [
        |cq| {
            cq.grouping = Some(CalendarGrouping {
                interval: Span::ZERO,
                step: Span::ZERO,
                durations_at: 0..1,
                one_call: false,
            })
        },
        |cq| cq.every.ticks = 0,
        |cq| (cq.every.months, cq.zone) = (1, "Mars/Olympus".to_owned()),
    ];
    for breakage in breakages {
        let mut entry = quarterly();
        breakage(&mut entry.definition);
        let bytes = write(Format::V3, CLUSTER, Precision::Ms, &[entry]).unwrap();
        let error = read(&bytes)
            .unwrap()
            .restore(CLUSTER, Precision::Ms)
            .unwrap_err();
        assert!(error.to_string().starts_with("CQ \"quarterly\": "));
    }
}

#[test]
fn damage_is_reported_with_its_offset() {
    let patched = |name, offset: usize, patch: &[u8]| {
        let mut bytes = sample(name);
        bytes[offset..][..patch.len()].copy_from_slice(patch);
        bytes
    };
    let huge = i32::MAX.to_be_bytes();
    let last_id = sample("calendar-tail").len() - 45 - "month_end".len();
    let checksum = sample("v1").len() - 4;
    for (bytes, offset, problem) in [
        (vec![], 0, "the file ends inside the list of CQs"),
        (patched("one", 0, &huge), 0, "only 355 bytes follow"),
        (patched("one", 0, &[0xff]), 0, "negative length"),
        (patched("one", 4, &huge), 4, "id has the length 2147483647"),
        (patched("one", 10, &[0xff]), 10, "id is not valid UTF-8"),
        (patched("one", 49, &[2]), 49, "policy has the unknown code"),
        ([sample("one"), vec![0; 3]].concat(), 359, "3 unexpected"),
        (legacy_file(&[quarterly(), quarterly()]), 359, "twice"),
        (
            patched("calendar-tail", last_id, b"x"),
            last_id,
            "unknown CQ",
        ),
        (patched("v1", 7, &[4]), 4, "the version is 4"),
        (
            patched("v2", 101, b"x"),
            sample("v2").len() - 4,
            "checksum doesn't match",
        ),
        (patched("v1", 61, b"H"), checksum, "checksum doesn't match"),
    ] {
        let message = complaint(&bytes);
        assert!(message.contains(&format!("offset {offset}:")), "{message}");
        assert!(message.contains(problem), "{message}");
    }
}

#[test]
fn every_truncation_is_an_error() {
    for name in ["empty", "many", "ns", "calendar-tail", "v1", "v2"] {
        let bytes = sample(name);
        for length in 0..bytes.len() {
            // Nothing tells a file that was cut just before its tail from a legacy one.
            if !bytes[length..].starts_with(&tail::MARKER) {
                assert!(complaint(&bytes[..length]).contains("offset"));
            }
        }
    }
}

#[test]
fn a_flipped_bit_is_caught_in_the_shims_formats_and_never_panics() {
    for name in ["one", "calendar-tail", "v1", "v2"] {
        let original = sample(name);
        let count = read(&original).unwrap().records.len();
        for bit in 0..original.len() * 8 {
            let mut bytes = original.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            if let Ok(snapshot) = read(&bytes) {
                assert!(!name.starts_with('v'), "bit {bit} of {name}");
                let outcome = snapshot.restore(CLUSTER, Precision::Ms);
                assert!(outcome.ok().is_none_or(|entries| entries.len() == count));
            }
        }
    }
}

prop_compose! {
    fn fixed_entry()(
        texts in prop::array::uniform4("(?s).{0,20}"),
        policy in prop::sample::select(&bytes::POLICIES[..]),
        state in prop::sample::select(&[State::Active, State::Paused][..]),
        (every, extra, end) in (1..1_i64 << 32, 0..1_i64 << 32, 0..1_i64 << 32),
        boundary in prop_oneof![Just(0), -(1_i64 << 42)..1 << 42],
        next in prop_oneof![Just(0), 0..1_u64 << 12],
    ) -> Entry {
        let [id, sql, query_body, user] = texts;
        let [every, start_offset, end_offset] =
            [every, every + extra + end, end].map(Span::fixed);
        Entry {
            definition: Definition {
                id, sql, query_body, user, policy, every, start_offset, end_offset,
                zone: "Asia/Shanghai".to_owned(),
                boundary: Timestamp(boundary),
                boundary_explicit: boundary != 0,
                grouping: None,
crosses_grid: false, time_of_use: None,
earlier: Vec::new(),
            },
            token: Token(Uuid::nil()),
            state,
            progress: Progress::at(Index(next)),
            steering: Default::default(),
        }
    }
}

prop_compose! {
    fn any_entry()(
        mut entry in fixed_entry(),
        months in 0..24_i64,
        grouping in any::<Option<bool>>(),
        boundary_explicit: bool,
        state in prop::sample::select(&[State::Paused, State::Active, State::Adopting, State::HandingBack][..]),
        (next, skipped) in any::<(u64, u64)>(),
        after in prop::collection::vec(".{0,8}", 0..3),
        refresh_ms in prop::option::of(1..u64::MAX),
        pause_cause in prop::option::of(".{1,8}"),
    ) -> Entry {
        entry.steering = Steering { after, refresh_ms, pause_cause, ..Steering::default() };
        let cq = &mut entry.definition;
        (cq.every.months, cq.start_offset.months) = (months, months * 2);
        cq.boundary_explicit |= boundary_explicit;
        cq.grouping = grouping.map(|one_call| CalendarGrouping {
            interval: Span::new(2, 0, 5),
            step: Span::new(1, 0, 0),
            durations_at: 0..cq.query_body.len(),
            one_call,
        });
        Entry { state, progress: Progress { skipped, ..Progress::at(Index(next)) }, ..entry }
    }
}

fn catalog(entry: impl Strategy<Value = Entry>) -> impl Strategy<Value = Vec<Entry>> {
    prop::collection::vec(entry, 0..5).prop_map(|mut entries| {
        entries.sort_by_key(|entry| entry.definition.id.clone());
        entries.dedup_by_key(|entry| entry.definition.id.clone());
        entries
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn legacy_round_trips(entries in catalog(fixed_entry())) {
        prop_assert_eq!(restored(&legacy_file(&entries), Precision::Ms), entries);
    }

    #[test]
    fn v3_round_trips(
        entries in catalog(any_entry()),
        precision in prop::sample::select(&PRECISIONS[..]),
    ) {
        let bytes = write(Format::V3, CLUSTER, precision, &entries).unwrap();
        prop_assert_eq!(restored(&bytes, precision), entries);
    }
}
