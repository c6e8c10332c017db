//! The clusters that most tests share, and the rows that their readings must give.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{
    LazyLock, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard,
    TryLockError,
};
use std::time::Duration;

use chrono::{NaiveDate, NaiveTime};
use chrono_tz::Tz;
use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, LabError, Session, Shim, ShimOptions, Value, poll,
};

use crate::support::{BINARY, wait_until};
use crate::way::{connect, has_only_a_login};

pub const UTC: &str = "UTC";
pub const SHANGHAI: &str = "Asia/Shanghai";
pub const NEW_YORK: &str = "America/New_York";
/// No client is in it, and it shares no midnight with theirs.
const SERVER_ZONE: &str = "Australia/Adelaide";

/// Its series `s` has a point on every hour, whose value is the hours since 1970. So the highest
/// and lowest value of a bucket tell where it began and ended.
pub const METER: &str = "root.db.device";

/// CQs that the ConfigNode got before there was a shim. Only the last runs, and no test drops the first.
pub const STOCK_KEPT: &str = "CREATE CQ stock_kept RESAMPLE EVERY 1d BOUNDARY 9000000000000 \
    BEGIN SELECT count(s) INTO root.out.stock_kept(n) FROM root.db.device END";
pub const STOCK_IDLE: &str = "CREATE CQ stock_idle RESAMPLE EVERY 1d BOUNDARY 9000000000000 \
    BEGIN SELECT count(s) INTO root.out.stock_idle(n) FROM root.db.device END";
pub const STOCK_TICKER: &str = "CREATE CQ stock_ticker RESAMPLE EVERY 2s BOUNDARY 700 RANGE 3500ms, 500ms \
    BEGIN SELECT max_value(s), min_value(s) INTO root.out.stock_ticker(high, low) \
    FROM root.db.ticks GROUP BY(3s) END";

/// A row's time and its numbers.
pub type Numbers = (i64, Vec<f64>);

/// One ConfigNode, one DataNode and a shim, which stands in front unless it [`has_only_a_login`].
pub struct Deployment {
    pub shim: Shim,
    pub cluster: Cluster,
    precision: Precision,
    prepared: Mutex<BTreeSet<&'static str>>,
}

/// Each starts when a test finds the earlier ones taken. The lab ends them with the test process.
static POOL: [LazyLock<RwLock<Deployment>>; 3] = [const { LazyLock::new(pooled) }; 3];
const TURN_LIMIT: Duration = Duration::from_secs(3_600);

fn pooled() -> RwLock<Deployment> {
    let deployment = Deployment::start(
        ClusterOptions::default(),
        &[STOCK_KEPT, STOCK_IDLE, STOCK_TICKER],
    );
    deployment.load_meter("2019-12-30", "2025-03-03");
    // Not every owner may create it, and any test may be the first.
    ok(deployment
        .data_node(UTC)
        .execute("CREATE DATABASE root.out"));
    RwLock::new(deployment)
}

pub fn shared() -> RwLockReadGuard<'static, Deployment> {
    POOL[0].read().unwrap_or_else(PoisonError::into_inner)
}

/// Any of the pool, for a test that would disturb the others.
pub fn exclusive() -> RwLockWriteGuard<'static, Deployment> {
    let take = |one: &'static LazyLock<RwLock<Deployment>>| match one.try_write() {
        Ok(deployment) => Some(deployment),
        Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    };
    poll(TURN_LIMIT, || POOL.iter().find_map(take)).expect("no cluster became free")
}

/// Held while a test runs a cluster of its own, so that there is only one besides the pool.
pub fn room_for_a_cluster() -> MutexGuard<'static, ()> {
    static ROOM: Mutex<()> = Mutex::new(());
    ROOM.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Deployment {
    pub fn start(options: ClusterOptions, statements_before_shim: &[&str]) -> Self {
        let options = ClusterOptions {
            zone: SERVER_ZONE.into(),
            ..options
        };
        let mut cluster = ok(Cluster::start(&options));
        let mut session = ok(Session::open(
            cluster.data_nodes[0].endpoint(),
            &cluster.root(UTC),
        ));
        for statement in statements_before_shim {
            ok(session.execute(statement));
        }
        let mut shim = match has_only_a_login() {
            true => connect(&cluster),
            false => ok(cluster.put_behind_shim(0, ShimOptions::new(BINARY))),
        };
        ok(shim.wait_for_open_gate());
        // A DataNode that has missed its ConfigNode for long lets nobody in for a moment.
        wait_until("a login", || {
            Session::open(cluster.data_nodes[0].endpoint(), &cluster.root(UTC)).is_ok()
        });
        Self {
            shim,
            cluster,
            precision: options.precision,
            prepared: Mutex::default(),
        }
    }

    /// Sets up what several tests need, unless one of them has done so on this cluster.
    pub fn prepare(&self, name: &'static str, set_up: impl FnOnce()) {
        let mut prepared = self.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        if prepared.insert(name) {
            set_up();
        }
    }

    pub fn load_meter(&self, from: &str, to: &str) {
        let points = (hour(UTC, from)..hour(UTC, to)).map(|hour| (self.ticks(hour), hour));
        ok(self.data_node(UTC).insert(METER, points));
    }

    /// Root's session on the shim's SQL port.
    pub fn sql_port(&self, zone: &str) -> Session {
        ok(Session::open(
            self.shim.sql_endpoint(),
            &self.cluster.root(zone),
        ))
    }

    /// Root's session on the DataNode's own port.
    pub fn data_node(&self, zone: &str) -> Session {
        ok(Session::open(
            self.cluster.data_nodes[0].endpoint(),
            &self.cluster.root(zone),
        ))
    }

    /// Root's session on the port where plain CQ statements find the shim.
    pub fn cq_port(&self, zone: &str) -> Session {
        match has_only_a_login() {
            true => self.sql_port(zone),
            false => self.data_node(zone),
        }
    }

    /// The privilege that CREATE CQ, DROP CQ and SHOW CQS need.
    pub fn cq_privilege(&self) -> &'static str {
        let privileges = ok(self.data_node(UTC).execute("LIST PRIVILEGES OF USER root"));
        let mut names = privileges.iter().flat_map(|row| &row.values);
        if names.any(|name| name.text() == Some("SYSTEM")) {
            "SYSTEM"
        } else {
            "USE_CQ"
        }
    }

    /// Runs the CQ's windows between two dates in its zone.
    #[track_caller]
    pub fn backfill(&self, id: &str, from: &str, to: &str) {
        let (from, to) = (format!("{from}T00:00:00"), format!("{to}T00:00:00"));
        ok(self
            .shim
            .run(&["backfill", id, "--from", &from, "--to", &to]));
    }

    #[track_caller]
    pub fn select(&self, sql: &str) -> Vec<Numbers> {
        let rows = ok(self.data_node(UTC).execute(sql)).into_iter();
        rows.map(|row| {
            (
                row.time,
                row.values.iter().filter_map(Value::number).collect(),
            )
        })
        .collect()
    }

    /// All that a CQ made by [`create`] has written.
    #[track_caller]
    pub fn rows_of(&self, id: &str) -> Vec<Numbers> {
        self.select(&format!("SELECT high, low FROM root.out.{id}"))
    }

    /// The rows of a CQ made by [`create`], for buckets between these local midnights.
    pub fn expected(&self, zone: &str, edges: &[&str]) -> Vec<Numbers> {
        let row = |hours: Range<i64>| {
            (
                self.ticks(hours.start),
                vec![(hours.end - 1) as f64, hours.start as f64],
            )
        };
        edges
            .windows(2)
            .map(|pair| row(hour(zone, pair[0])..hour(zone, pair[1])))
            .collect()
    }

    /// What SHOW CQS gives, as id, statement and state.
    pub fn show_cqs(&self) -> Vec<Vec<String>> {
        let rows = ok(self.cq_port(UTC).execute("SHOW CQS")).into_iter();
        rows.map(|row| {
            row.values
                .iter()
                .filter_map(Value::text)
                .map(String::from)
                .collect()
        })
        .collect()
    }

    pub fn lists(&self, id: &str) -> bool {
        self.show_cqs().iter().any(|cq| cq[0] == id)
    }

    pub fn ticks(&self, hour: i64) -> i64 {
        hour * 3_600 * self.precision.ticks_per_second()
    }
}

/// The hours from 1970 to a local midnight.
pub fn hour(zone: &str, date: &str) -> i64 {
    let midnight = date.parse::<NaiveDate>().unwrap().and_time(NaiveTime::MIN);
    midnight
        .and_local_timezone(zone.parse::<Tz>().unwrap())
        .unwrap()
        .timestamp()
        / 3_600
}

/// A CQ that writes the meter's highest and lowest value to `root.out.{id}`.
pub fn create(id: &str, resample: &str, grouping: &str) -> String {
    format!(
        "CREATE CQ {id} {resample} BEGIN SELECT max_value(s), min_value(s) \
         INTO root.out.{id}(high, low) FROM {METER} {grouping} END"
    )
}

/// Like `unwrap`, but a quoted log stays readable.
#[track_caller]
pub fn ok<T>(result: Result<T, LabError>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

/// The code and the message with which `sql` is refused.
#[track_caller]
pub fn refusal(session: &mut Session, sql: &str) -> (i32, String) {
    match session.execute(sql) {
        Err(LabError::Refused { code, message }) => (code, message),
        other => panic!("{sql}\nwas not refused: {other:?}"),
    }
}
