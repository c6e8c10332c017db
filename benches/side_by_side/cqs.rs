//! The CQs that both sides are given.

use std::time::{Duration, SystemTime};

use iotdb_cq_shim::calendar::{Index, Precision, Timestamp};
use iotdb_cq_shim::internals::cq::{Entry, Progress, State, Steering, Token};
use iotdb_cq_shim::internals::wire::{self, LegacyCalendar, Rules, TCreateCQReq};

use crate::support::stand_in::{HOUR_MS, fixed};

pub const MINUTE_MS: i64 = 60_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;

/// A length as typed, and as a DataNode counts it.
#[derive(Clone, Copy)]
pub struct Every(pub &'static str, pub i64);

pub const SECOND: Every = Every("1s", 1_000);
pub const MINUTE: Every = Every("1m", MINUTE_MS);
pub const MONTH: Every = Every("1mo", 30 * DAY_MS);
pub const THIRTY_DAYS: Every = Every("30d", 30 * DAY_MS);

pub fn now_ms() -> i64 {
    Precision::Ms.timestamp(SystemTime::now()).0
}

/// A sum over a device of its own.
fn body(number: usize, Every(every, _): Every) -> String {
    format!(
        "SELECT sum(s) INTO root.report.d{number}(total) FROM root.plant.d{number} GROUP BY({every})"
    )
}

/// It is first due at `first_ms`.
pub fn request(number: usize, every: Every, first_ms: i64) -> TCreateCQReq {
    request_with(&format!("cq{number}"), body(number, every), every, first_ms)
}

pub fn request_with(
    id: &str,
    body: String,
    Every(every, every_ms): Every,
    first_ms: i64,
) -> TCreateCQReq {
    TCreateCQReq {
        sql: format!("CREATE CQ {id} RESAMPLE EVERY {every} BOUNDARY {first_ms} BEGIN {body} END"),
        query_body: body,
        boundary_time: first_ms,
        ..fixed(id, every, every_ms)
    }
}

/// As it is stored before its first run.
pub fn entry(request: &TCreateCQReq) -> Entry {
    let rules = Rules {
        legacy_calendar: LegacyCalendar::Upgrade,
        precision: Precision::Ms,
        min_every: Duration::from_secs(1),
        now: Timestamp(request.boundary_time),
        counts_months_in_request_zone: true,
    };
    Entry {
        definition: wire::normalize(request, &rules).unwrap(),
        token: Token::fresh(),
        state: State::Active,
        progress: Progress::at(Index(0)),
        steering: Steering::default(),
    }
}

pub fn entries(count: usize, every: Every, first_ms: i64) -> Vec<Entry> {
    let requests = (0..count).map(|number| request(number, every, first_ms));
    requests.map(|request| entry(&request)).collect()
}

/// Their rows depend on their neighbours, so each window takes a call of its own.
pub fn unmergeable_entries(count: usize, every: Every, first_ms: i64) -> Vec<Entry> {
    let request = |number| {
        let body = format!("{} FILL(PREVIOUS)", body(number, every));
        request_with(&format!("cq{number}"), body, every, first_ms)
    };
    (0..count).map(|number| entry(&request(number))).collect()
}
