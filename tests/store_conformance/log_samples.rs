//! Entries for the change log.

use iotdb_cq_shim::calendar::Timestamp;
use iotdb_cq_shim::internals::cq::{
    Cause, Closing, LogEntry, Origin, SeriesChanges, TimeRange, Value, ValueChange,
};
use iotdb_cq_shim::internals::store::{LogQuery, Store};

pub const HOUR: i64 = 3_600_000;

pub fn hours(first: i64, end: i64) -> TimeRange {
    Timestamp(first * HOUR)..Timestamp(end * HOUR)
}

/// Logged at the time of its number.
pub fn plain_run(cq: &str, revision: u64, periods: TimeRange) -> LogEntry {
    LogEntry {
        cq: cq.into(),
        zone: "Europe/Berlin".into(),
        origin: Origin {
            revision,
            user: None,
            reason: None,
        },
        cause: Cause::Backfill,
        at: Timestamp(revision as i64),
        periods,
        undoes: None,
        earlier_query: None,
        is_adjustment: false,
        closing: None,
        row_periods: Vec::new(),
        series: Vec::new(),
    }
}

/// Gives every hour of some meters a new price. The readings have three decimals.
pub fn restatement(cq: &str, revision: u64, meters: u64, span: std::ops::Range<i64>) -> LogEntry {
    let series = (0..meters).map(|meter| {
        let mut rng = fastrand::Rng::with_seed(meter ^ (span.start as u64) << 20);
        let changes = span.clone().map(|hour| {
            let kwh = f64::from(rng.u32(..100_000)) / 1000.0;
            ValueChange {
                time: Timestamp(hour * HOUR),
                old: Value::Float(kwh * 0.10),
                new: Value::Float(kwh * 0.12),
                is_held: false,
            }
        });
        SeriesChanges {
            series: format!("root.bills.meter{meter:05}.cost"),
            changes: changes.collect(),
        }
    });
    LogEntry {
        series: series.collect(),
        row_periods: span.clone().map(|hour| hours(hour, hour + 1)).collect(),
        ..plain_run(cq, revision, hours(span.start, span.end))
    }
}

/// What the samples of format 3 hold: every cause, field and kind of value, and a dropped CQ.
pub fn sample_log() -> Vec<LogEntry> {
    use Cause::*;
    let values = [
        Value::Null,
        Value::Bool(false),
        Value::Bool(true),
        Value::Int(i64::MIN),
        Value::Int(i64::MAX),
        Value::Float(511.02),
        Value::Float(f64::NEG_INFINITY),
        Value::Text("月报\n\"a\"".into()),
        Value::Text(String::new()),
        Value::Bytes(vec![0, 0xff, b'\n']),
        Value::Null,
    ];
    let times = [i64::MIN, -1, 0, 1, 2, 3, 5, 8, 13, i64::MAX - 1];
    let changes = (times.iter().zip(values.windows(2))).map(|(time, pair)| ValueChange {
        time: Timestamp(*time),
        old: pair[0].clone(),
        new: pair[1].clone(),
        is_held: time % 2 == 0,
    });
    let mut every_kind = plain_run("monthly", 1, Timestamp(i64::MIN)..Timestamp(i64::MAX));
    every_kind.origin.user = Some("billing".into());
    every_kind.origin.reason = Some("a late\nreading, 表".into());
    (every_kind.undoes, every_kind.earlier_query) = (Some(7), Some(2));
    every_kind.row_periods = times.map(|at| Timestamp(at)..Timestamp(at + 1)).into();
    every_kind.series = vec![SeriesChanges {
        series: "root.db.`月 报`.monthly".into(),
        changes: changes.collect(),
    }];
    let causes = [Backfill, Repair, Recheck, Upstream, CatchUp, Recovery, Undo];
    let plain_runs = (2..).zip(causes).map(|(revision, cause)| LogEntry {
        cause,
        ..plain_run("dropped", revision, hours(0, 24))
    });
    let closing = |to: i64, is_forced| {
        Some(Closing {
            targets: vec!["root.bills.*.cost".into()],
            to: Timestamp(to * HOUR),
            is_forced,
        })
    };
    let decisions = [
        (Effective, None),
        (Acknowledge, None),
        (Close, closing(24, true)),
        (Upstream, None),
        (Reopen, closing(12, false)),
    ];
    let decisions = (9..)
        .zip(decisions)
        .map(|(revision, (cause, closing))| LogEntry {
            cause,
            closing,
            is_adjustment: cause == Upstream,
            ..plain_run("billed", revision, hours(12, 24))
        });
    [every_kind]
        .into_iter()
        .chain(plain_runs)
        .chain(decisions)
        .collect()
}

/// Follows the cursor to the end, and expects no damage.
pub async fn read_all(store: &dyn Store, mut query: LogQuery) -> Vec<LogEntry> {
    let mut entries = Vec::new();
    loop {
        let page = store.log().read(query.clone()).await.unwrap();
        assert_eq!(page.damaged, [""; 0]);
        entries.extend(page.entries);
        query.after = page.next;
        if page.next.is_none() {
            return entries;
        }
    }
}

pub async fn whole_log(store: &dyn Store) -> Vec<LogEntry> {
    read_all(store, LogQuery::default()).await
}

pub async fn append_all(store: &dyn Store, entries: &[LogEntry]) {
    for entry in entries {
        store.log().append(entry.clone()).await.unwrap();
    }
}
