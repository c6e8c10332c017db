//! Entries to store.

use std::path::{Path, PathBuf};

use iotdb_cq_shim::calendar::{Index, Precision, Span, Timestamp};
use iotdb_cq_shim::internals::cq::{
    Backfill, BackfillState, CalendarGrouping, Definition, Earlier, Entry, Fact, History,
    PeriodState, Policy, Progress, Ranges, Reason, Run, RunKind, RunResult, State, Steering,
    StoppedWriter, Timeline, Timing, Token,
};
use iotdb_cq_shim::internals::store::{Binding, Contents, Write};
use uuid::Uuid;

use crate::contract::Place;

pub fn cluster() -> Binding {
    Binding {
        cluster_id: "6f1d2c3b-sample-cluster".into(),
        precision: Precision::Ms,
    }
}

pub fn entry(id: &str) -> Entry {
    let month = Span::new(1, 0, 0);
    let body = "SELECT max_value(s) INTO root.db.d(monthly) FROM root.db.d GROUP BY(1mo)";
    Entry {
        definition: Definition {
            id: id.into(),
            sql: format!("CREATE CQ `{id}` RESAMPLE EVERY 1mo BEGIN {body} END"),
            query_body: body.into(),
            zone: "Asia/Shanghai".into(),
            user: "root".into(),
            policy: Policy::Blocked,
            every: month,
            start_offset: month,
            end_offset: Span::default(),
            boundary: Timestamp(0),
            boundary_explicit: false,
            grouping: Some(CalendarGrouping {
                interval: month,
                step: month,
                durations_at: 68..71,
                one_call: false,
            }),
            crosses_grid: false,
            time_of_use: None,
            earlier: Vec::new(),
        },
        token: Token::fresh(),
        state: State::Active,
        progress: Progress::at(Index(650)),
        steering: Steering::default(),
    }
}

/// Has what replacing, `day` and the options of WITH add.
pub fn replaced() -> Entry {
    let (mut entry, day) = (entry("replaced"), Span::new(0, 1, 0));
    let timing = Timing {
        zone: "Europe/Berlin".into(),
        every: day,
        start_offset: day,
        end_offset: Span::ZERO,
        boundary: Timestamp(0),
        boundary_explicit: false,
        group_by: Some([day; 2]),
    };
    let earlier = [(10, None), (20, Some(timing))];
    entry.definition.earlier = Vec::from(earlier.map(|(until, schedule)| Earlier {
        until: Timestamp(until),
        schedule,
    }));
    (entry.steering.delay_ms, entry.steering.since) = (Some(1), Some(Timestamp(5)));
    entry.steering.is_taking_over = true;
    entry.steering.recheck = Some(Span::new(3, 0, 0));
    let timeline = r#"{"periods": [[10, 30, "partial"]], "to_do": [[-9, -5, "repair"], [10, 30, "replace"]],
        "by_earlier_query": [[10, 30, null]], "to_sweep": [[10, 30, null]],
        "source_ttl_ms": 86400000, "cut_before": 7, "reach": 40, "is_complete": true}"#;
    entry.progress.timeline = serde_json::from_str(timeline).unwrap();
    entry
}

/// Sorted by id.
pub fn entries(count: usize) -> Vec<Entry> {
    (0..count).map(|n| entry(&format!("cq{n:06}"))).collect()
}

pub fn only(entries: &[Entry]) -> Contents {
    Contents {
        entries: entries.to_vec(),
        ..Contents::default()
    }
}

pub fn insert(entries: &[Entry]) -> Write {
    Write::Insert(entries.to_vec())
}

pub fn remove(id: &str) -> Write {
    Write::Remove {
        id: id.into(),
        dependants: Vec::new(),
    }
}

/// Moves each entry on by one occurrence, and returns their new progress.
pub fn advance(entries: &mut [Entry]) -> Vec<(String, Progress)> {
    let advance = |entry: &mut Entry| {
        entry.progress.next.0 += 1;
        (entry.definition.id.clone(), entry.progress.clone())
    };
    entries.iter_mut().map(advance).collect()
}

pub fn step(entries: &mut [Entry]) -> Write {
    Write::Progress(advance(entries))
}

/// Has every option that the samples have.
pub fn steering() -> Steering {
    Steering {
        after: vec!["monthly".into(), "月报 \"a/b\"".into()],
        no_inferred: true,
        refresh_ms: Some(3_600_000),
        pause_cause: Some("its owner, the user root, no longer exists".into()),
        user_id: Some(10_001),
        ..Steering::default()
    }
}

/// Has every state of a period, reason and state of a backfill.
pub fn timeline() -> Timeline {
    use PeriodState::{Acknowledged, Done, Expired, Failed, Skipped, Written};
    use Reason::{Clock, Crash, LateCall, Resume, Upstream};
    let period = |n: i64| Timestamp(10 * n)..Timestamp(10 * n + 10);
    let mut timeline = Timeline::default();
    for (n, state) in (0..).zip([Written, Done, Skipped, Expired, Failed, Acknowledged]) {
        timeline.apply(Fact::Became(period(n), state));
    }
    for (n, reason) in (0..).zip([Resume, Upstream, Crash, Clock, LateCall]) {
        timeline.apply(Fact::Owed(period(n), reason.into()));
    }
    let states = [
        BackfillState::Running,
        BackfillState::Interrupted,
        BackfillState::GaveUp("701: type mismatch".into()),
        BackfillState::Finished,
    ];
    for (n, state) in (0..).zip(states) {
        timeline.apply(Fact::Backfill(Backfill {
            revision: Default::default(),
            from: Timestamp(100 * n),
            to: Timestamp(100 * n + 30),
            at: Timestamp(100 * n + 10),
            total: 3,
            done: 1,
            force: n % 2 == 0,
            is_detached: false,
            state,
        }));
    }
    let mut owed = Ranges::default();
    owed.set(&(Timestamp(50)..Timestamp(i64::MAX)), Skipped);
    timeline.apply(Fact::WriterStopped(StoppedWriter {
        id: "daily".into(),
        owed,
        targets: Vec::new(),
        devices: Vec::new(),
    }));
    timeline
}

/// Has every kind of run and of result. Format 1's sample has the first three.
pub fn history() -> History {
    let runs = [
        (RunKind::Scheduled, RunResult::Skipped, 3, None),
        (
            RunKind::Backfill,
            RunResult::Failed,
            1,
            Some("127.0.0.1:10730"),
        ),
        (
            RunKind::Refresh,
            RunResult::Succeeded,
            1,
            Some("[::1]:10730"),
        ),
        (RunKind::Rerun, RunResult::Expired, 1, None),
    ];
    let runs = runs.map(|(kind, result, windows, node)| Run {
        kind,
        start: Timestamp(1_706_630_400_000),
        end: Timestamp(1_709_136_000_000),
        windows,
        result,
        finished: Timestamp(1_709_136_000_250),
        node: node.map(Into::into),
        attempts: 6,
        duration_ms: 250,
        error: (result == RunResult::Failed).then(|| "701: type mismatch".into()),
        note: None,
    });
    History(runs.into())
}

/// What the plain samples of format 2 hold: every state of a CQ, and both policies.
pub fn format_2_contents() -> Contents {
    let mut entries = ["adopted", "month_end", "monthly", "月报 \"a/b\""].map(entry);
    let states = [
        State::Adopting,
        State::Paused,
        State::Active,
        State::HandingBack,
    ];
    for ((entry, state), number) in entries.iter_mut().zip(states).zip(1..) {
        (entry.state, entry.token) = (state, Token(Uuid::from_u128(number)));
    }
    let [adopted, month_end, _, far_out] = &mut entries;
    let flattened = Span::new(0, 0, 2_592_000_000);
    (adopted.definition.every, adopted.definition.start_offset) = (flattened, flattened);
    adopted.definition.grouping = None;
    month_end.definition.boundary = Timestamp(1_706_630_400_000);
    month_end.definition.boundary_explicit = true;
    month_end.definition.policy = Policy::Discard;
    month_end.definition.start_offset.ticks = 21_600_000;
    month_end.definition.end_offset.ticks = 21_600_000;
    month_end.progress = Progress {
        next: Index(14),
        skipped: 3,
        timeline: timeline(),
    };
    month_end.steering = steering();
    far_out.definition.boundary = Timestamp(i64::MIN);
    (far_out.progress.next, far_out.progress.skipped) = (Index(u64::MAX), u64::MAX - 1);
    Contents {
        histories: [("month_end".into(), history())].into(),
        ..only(&entries)
    }
}

/// What the `replaced` samples of format 2 hold: the fields that the others lack.
pub fn replaced_contents() -> Contents {
    let mut entries = [entry("monthly"), replaced()];
    for (entry, number) in entries.iter_mut().zip(1..) {
        entry.token = Token(Uuid::from_u128(number));
    }
    let backfill = Backfill {
        is_detached: true,
        ..timeline().backfills()[0].clone()
    };
    entries[1].progress.timeline.apply(Fact::Backfill(backfill));
    let periods = Timestamp(10)..Timestamp(30);
    let corrections = [RunResult::Outdated, RunResult::Deleted].map(|result| Run {
        note: Some("2 rows".into()),
        ..Run::without_call(RunKind::Rerun, result, &periods, Timestamp(50))
    });
    Contents {
        histories: [("replaced".into(), History(corrections.into()))].into(),
        ..only(&entries)
    }
}

/// What the samples of format 1 become.
pub fn format_1_contents() -> Contents {
    let mut contents = format_2_contents();
    contents
        .histories
        .get_mut("month_end")
        .unwrap()
        .0
        .truncate(3);
    let month_end = &mut contents.entries[1];
    (month_end.steering.no_inferred, month_end.steering.user_id) = (false, None);
    let mut timeline = Timeline::default();
    let skip = Timestamp(1_706_630_400_000)..Timestamp(1_709_136_000_000);
    timeline.apply(Fact::Became(skip, PeriodState::Acknowledged));
    timeline.apply(Fact::Backfill(Backfill {
        revision: Default::default(),
        from: Timestamp(1_706_630_400_000),
        to: Timestamp(1_714_406_400_000),
        // 2024-02-28 18:00 in Shanghai, where the last window but one starts.
        at: Timestamp(1_709_114_400_000),
        total: 3,
        done: 1,
        force: false,
        is_detached: false,
        state: BackfillState::GaveUp("701: type mismatch".into()),
    }));
    month_end.progress.timeline = timeline;
    contents
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("compat-fixtures/stores")
        .join(name)
}

/// Checks that `place` holds a sample whole, and keeps it so over a write and a restart.
pub async fn assert_holds(place: &impl Place, catalog_id: &str, mut expected: Contents) {
    for _ in 0..2 {
        let backend = place.open().await;
        assert_eq!(
            backend.bind(&cluster()).await.unwrap().to_string(),
            catalog_id
        );
        let store = backend.lead("reader").await.unwrap();
        assert_eq!(store.load().await.unwrap(), expected);
        store
            .write(step(&mut expected.entries[1..2]))
            .await
            .unwrap();
        store.resign().await;
    }
}
