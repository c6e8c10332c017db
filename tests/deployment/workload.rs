//! What goes on in a cluster while the shim is put in or taken out.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use iotdb_cq_shim::internals::lab::{Cluster, Session, poll};

use crate::support::{PATIENCE, wait_until};

const ROUND_PAUSE: Duration = Duration::from_millis(20);

pub fn session(cluster: &Cluster, zone: &str) -> Session {
    Session::open(cluster.data_nodes[0].endpoint(), &cluster.root(zone)).unwrap()
}

/// A session on a cluster that has the series which tickers and traffic use.
pub fn prepared_session(cluster: &Cluster) -> Session {
    let mut session = session(cluster, "UTC");
    let insert = "INSERT INTO root.plant.meter(time, kwh) VALUES (1, 1.0)";
    session.execute(insert).unwrap();
    session
}

fn now_s() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

/// A CQ that writes a row for every second: a count is written for an empty window too.
pub struct Ticker {
    pub id: String,
    first_s: i64,
}

impl Ticker {
    pub fn create(session: &mut Session, id: &str) -> Self {
        let create = format!(
            "CREATE CQ {id} RESAMPLE EVERY 1s BEGIN \
             SELECT count(kwh) INTO root.plant.ticks({id}) FROM root.plant.meter GROUP BY(1s) END"
        );
        session.execute(&create).unwrap();
        Self {
            id: id.to_owned(),
            first_s: now_s(),
        }
    }

    /// Waits until IoTDB holds the row of every window from the first to the one that is open now.
    #[track_caller]
    pub fn assert_no_window_is_missing(&self, session: &mut Session) {
        let select = format!("SELECT {} FROM root.plant.ticks", self.id);
        let mut missing: BTreeSet<_> = (self.first_s..=now_s()).map(|s| s * 1000).collect();
        poll(PATIENCE, || {
            for row in session.execute(&select).unwrap() {
                missing.remove(&row.time);
            }
            missing.is_empty().then_some(())
        });
        assert!(missing.is_empty(), "{} lacks {missing:?}", self.id);
    }
}

/// A client that loops over statements, most of which need the ConfigNode, and never retries.
pub struct Traffic {
    shared: Arc<Shared>,
    client: JoinHandle<Report>,
}

#[derive(Default)]
struct Shared {
    rounds: AtomicU64,
    stop: AtomicBool,
}

#[derive(Debug, Default)]
struct Report {
    statements: u64,
    slowest: Duration,
    failures: Vec<String>,
}

impl Traffic {
    pub fn start(cluster: &Cluster) -> Self {
        let shared = Arc::<Shared>::default();
        let (session, theirs) = (session(cluster, "UTC"), Arc::clone(&shared));
        let client = thread::spawn(move || run_rounds(session, &theirs));
        let traffic = Self { shared, client };
        traffic.wait_for_rounds();
        traffic
    }

    /// Returns once every kind of statement has been sent anew, several times.
    pub fn wait_for_rounds(&self) {
        let rounds = || self.shared.rounds.load(Ordering::Relaxed);
        let goal = rounds() + 5;
        wait_until("the client's next rounds", || rounds() >= goal);
    }

    #[track_caller]
    pub fn assert_nothing_failed(self) {
        self.wait_for_rounds();
        self.shared.stop.store(true, Ordering::Relaxed);
        let report = self.client.join().unwrap();
        println!("{report:?}");
        assert!(report.failures.is_empty());
    }
}

/// Ends too if the test has failed and dropped its handle.
fn run_rounds(mut session: Session, shared: &Arc<Shared>) -> Report {
    let mut report = Report::default();
    while !shared.stop.load(Ordering::Relaxed) && Arc::strong_count(shared) > 1 {
        let round = shared.rounds.load(Ordering::Relaxed);
        for statement in [
            // A new device needs a partition from the ConfigNode.
            &format!("INSERT INTO root.plant.d{round}(time, s) VALUES (1, 1.0)"),
            &format!("SELECT count(s) FROM root.plant.d{round}"),
            "SHOW DATABASES",
            "SHOW CQS",
            // A write to the Raft log which, unlike a CREATE, the DataNode may safely repeat.
            "SET TTL TO root.elsewhere.** 86400000",
        ] {
            let began = Instant::now();
            if let Err(error) = session.execute(statement) {
                report.failures.push(format!("{statement}: {error}"));
            }
            report.statements += 1;
            report.slowest = report.slowest.max(began.elapsed());
        }
        shared.rounds.fetch_add(1, Ordering::Relaxed);
        thread::sleep(ROUND_PAUSE);
    }
    report
}
