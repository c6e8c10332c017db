//! What outlives a shim: the clocks, the store, IoTDB, the dice and the record of events.

use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use crate::closing::Closed;
use iotdb_cq_shim::internals::cq::{Entry, History};
use iotdb_cq_shim::internals::engine::Clock;
use iotdb_cq_shim::internals::iotdb::Replicas;
use iotdb_cq_shim::internals::store::MemoryLog;
use tokio::time::Instant;

use crate::cqs::{Caller, Cq};
use crate::kinds::{DAY_MS, Kind, SERIES, home};
use crate::log::Log;
use crate::login::Reads;
use crate::replicas::Copies;
use crate::rows::Rows;
use crate::source::Source;

/// 2024-02-28 23:59:30 UTC, just before a leap day.
pub const START_MS: i64 = 1_709_164_770_000;

#[derive(Default)]
pub struct Verdict {
    pub violation: Option<String>,
    pub seen: BTreeMap<&'static str, u64>,
    pub trace: Vec<String>,
}

pub struct User {
    pub name: String,
    pub id: i64,
    pub may_read: bool,
}

pub struct World {
    pub rng: fastrand::Rng,
    /// Scales every fault's chance. It differs by seed, and is 0 at the end.
    pub hostility: f64,
    /// About the length of the shortest bucket: a second or a month.
    pub unit_ms: i64,
    pub kinds: [Kind; 4],
    pub stored: BTreeMap<String, Entry>,
    /// The ids whose entries can't be read.
    pub damaged: BTreeMap<String, String>,
    pub histories: BTreeMap<String, History>,
    pub change_log: MemoryLog,
    /// Only this term's writes pass the store's fence.
    pub term: u32,
    pub cqs: Vec<Cq>,
    pub callers: Vec<Caller>,
    pub restores: u32,
    /// By series, once another schedule has been asked for: the time from which rows are owed.
    pub moved_from: [Option<i64>; 4],
    pub rows: Rows,
    pub log: Log,
    pub reads: Reads,
    /// By series, of all that there have been.
    pub shortest_ttls_ms: [Option<i64>; SERIES.len()],
    /// The last term that has been told the TTLs as they are now.
    pub term_with_ttls: Option<u32>,
    pub was_clock_slow: bool,
    pub was_clock_wrong: bool,
    pub users: Vec<User>,
    /// These three are uptimes.
    pub users_changed: Duration,
    pub ttls_changed: Option<Duration>,
    pub queries_fail_until: Duration,
    pub has_login: bool,
    pub login_sees_source: bool,
    pub lacks_a_node: bool,
    pub restarts: u64,
    pub copies: Copies,
    /// The time that points are given to arrive, or 0 for no second pass.
    pub grace_ms: i64,
    /// Whether its operators close periods, and give replacements a first period.
    pub closes: bool,
    pub closed: Closed,
    pub calls_sent: u64,
    /// How fast the shims' clock is.
    pub skew_ms: i64,
    pub verdict: Verdict,
    traced: bool,
    started: Instant,
    leaps_ms: i64,
    latest_wall: i64,
}

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(seed: u64, traced: bool) -> Self {
        let (mut rng, is_monthly) = (fastrand::Rng::with_seed(seed), seed % 2 == 1);
        let (is_live, closes) = (seed >= crate::LIVE_SEEDS, seed >= crate::CLOSING_SEEDS);
        let unit_ms = if is_monthly { 30 * DAY_MS } else { 1_000 };
        let user = |(id, name): (i64, &str)| User {
            name: name.to_owned(),
            id,
            may_read: true,
        };
        let source = Source::new(unit_ms, START_MS - rng.i64(2 * unit_ms..30 * unit_ms));
        Self(Arc::new(Mutex::new(World {
            hostility: rng.f64() * 2.0,
            unit_ms,
            kinds: Kind::choose(&mut rng, is_monthly),
            rng,
            stored: BTreeMap::new(),
            damaged: BTreeMap::new(),
            histories: BTreeMap::new(),
            change_log: MemoryLog::default(),
            term: 0,
            cqs: Vec::new(),
            callers: Vec::new(),
            restores: 0,
            moved_from: [None; 4],
            rows: Rows::new(source),
            log: Log::default(),
            reads: Reads::default(),

            shortest_ttls_ms: Default::default(),
            term_with_ttls: None,
            was_clock_slow: false,
            was_clock_wrong: false,
            users: (0..).zip(["root", "ann", "bob"]).map(user).collect(),
            users_changed: Duration::ZERO,
            ttls_changed: None,
            queries_fail_until: Duration::ZERO,
            has_login: seed % 4 < 2,
            login_sees_source: true,
            lacks_a_node: false,
            restarts: 0,
            copies: Copies::new(if is_live && !closes && seed % 8 < 4 {
                Replicas::Whole
            } else {
                Replicas::Single
            }),
            grace_ms: if is_live { 1_500 } else { 0 },
            closes,
            closed: Closed::default(),
            calls_sent: 0,
            skew_ms: 0,
            verdict: Verdict::default(),
            traced,
            started: Instant::now(),
            leaps_ms: 0,
            latest_wall: START_MS,
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    /// Sleeps for a random time from 1 to `ms_max` ms.
    pub async fn delay(&self, ms_max: u64) {
        let ms = self.lock().rng.u64(1..=ms_max);
        tokio::time::sleep(Duration::from_millis(ms)).await;
    }

    pub fn below(&self, bound: usize) -> usize {
        self.lock().rng.usize(..bound)
    }

    pub fn strikes(&self, chance: f64, fault: &'static str) -> bool {
        let mut world = self.lock();
        let strikes = world.rng.f64() < chance * world.hostility;
        if strikes {
            world.saw(fault);
        }
        strikes
    }
}

impl Clock for Shared {
    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.lock().wall() as u64)
    }
}

impl World {
    pub fn kind(&self, target: usize) -> Kind {
        self.kinds[home(target)]
    }

    pub fn has_moved(&self, target: usize) -> bool {
        self.moved_from[home(target)].is_some()
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The true time, which the DataNodes and the source keep.
    pub fn now(&self) -> i64 {
        START_MS + self.leaps_ms + self.uptime().as_millis() as i64
    }

    /// The time by the shims' clock.
    pub fn wall(&self) -> i64 {
        self.now() + self.skew_ms
    }

    /// The furthest that the shims' clock has ever been.
    pub fn latest_wall(&self) -> i64 {
        self.latest_wall.max(self.wall())
    }

    pub fn set_skew(&mut self, ms: i64) {
        self.latest_wall = self.latest_wall();
        self.was_clock_slow |= ms < 0;
        self.was_clock_wrong = true;
        let is_back = ms < std::mem::replace(&mut self.skew_ms, ms);
        self.saw(if is_back {
            "clock step back"
        } else {
            "clock step forward"
        });
        self.excuse_early_rows();
    }

    /// True time passes at once, as it does for a host that is suspended.
    pub fn leap(&mut self, ms: i64) {
        self.leaps_ms += ms;
        self.saw("time leap");
    }

    pub fn count(&mut self, event: &'static str) {
        *self.verdict.seen.entry(event).or_default() += 1;
    }

    pub fn saw(&mut self, event: &'static str) {
        self.count(event);
        self.note(format_args!("{event}"));
    }

    pub fn note(&mut self, line: Arguments) {
        if self.traced && self.verdict.violation.is_none() {
            let (uptime, now, skew) = (self.uptime(), self.now(), self.skew_ms);
            (self.verdict.trace).push(format!("{uptime:>9.3?} {now}{skew:+}: {line}"));
        }
    }

    /// Keeps the first violation.
    pub fn require(&mut self, holds: bool, violation: Arguments) {
        if !holds {
            (self.verdict.violation).get_or_insert_with(|| violation.to_string());
        }
    }
}
