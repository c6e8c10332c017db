//! One seed's story: clients and faults for a while, then calm, in which all must catch up.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::catalog::{Catalog, CatalogError, NewCq};
use iotdb_cq_shim::internals::cq::{Definition, Token};
use iotdb_cq_shim::internals::iotdb::{DataNodes, Node};
use iotdb_cq_shim::internals::scheduler::{Settings, Surroundings};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::ledger::Cq;
use crate::process::Process;
use crate::world::{Shared, Verdict};

const EVENTS: usize = 60;
const CATCH_UP_S_MAX: usize = 300;
const IDS: [&str; 4] = ["a", "b", "c", "d"];
const DAY_MS: i64 = 86_400_000;

/// The CQs of a story, as RESAMPLE and GROUP BY clauses, and its largest clock step.
const SCALES: [(&[(&str, &str)], i64); 2] = [
    (
        &[
            ("EVERY 2s", ""),
            ("EVERY 5s BOUNDARY 1234", ""),
            ("EVERY 11s", "GROUP BY(1s)"),
        ],
        20_000,
    ),
    (
        &[
            ("EVERY 1mo", "GROUP BY(1mo)"),
            ("EVERY 1mo BOUNDARY 2024-01-31T02:30:00", ""),
            ("EVERY 3mo", "GROUP BY(1mo)"),
        ],
        150 * DAY_MS,
    ),
];

#[derive(Clone)]
struct Leader {
    process: Arc<Process>,
    catalog: Arc<Catalog>,
    stop: CancellationToken,
    /// Its own channel, since one with several receivers wakes them in random order.
    data_nodes: watch::Sender<DataNodes>,
}

struct Story {
    world: Shared,
    /// The last is the newest. Earlier ones may not know that their term is over.
    leaders: Vec<Leader>,
    tasks: JoinSet<()>,
    concurrency: usize,
}

pub async fn tell(seed: u64, traced: bool) -> Verdict {
    let world = Shared::new(seed, traced);
    let concurrency = world.lock().rng.usize(1..=4);
    let mut story = Story {
        world: world.clone(),
        leaders: Vec::new(),
        tasks: JoinSet::new(),
        concurrency,
    };
    let (clauses, step_ms_max) = SCALES[(seed % 2) as usize];
    for _ in 0..EVENTS {
        world.delay(2_000).await;
        story.ensure_leader().await;
        let (choice, id) = (story.below(100), IDS[story.below(IDS.len())]);
        match choice {
            0..25 => story.create(id, clauses),
            25..33 => story.drop_cq(id),
            33..40 => {
                story.drop_cq(id);
                story.create(id, clauses);
            }
            40..46 => story.set_paused(id, choice < 42),
            46..66 => {
                let step_ms = world.lock().rng.i64(-step_ms_max / 2..step_ms_max);
                world.lock().step_clock(step_ms);
            }
            66..69 => story.newest().process.killed.cancel(),
            69..71 => story.newest().stop.cancel(),
            71..77 => {
                story
                    .newest()
                    .process
                    .rogue
                    .store(choice < 74, Ordering::Relaxed);
                story.elect().await;
            }
            77..85 => story.list_nodes([choice % 2 == 0, choice % 3 != 0]),
            _ => {}
        }
        world.lock().check_acknowledgements();
    }
    story.calm_down().await;
    story
        .leaders
        .iter()
        .for_each(|leader| leader.process.killed.cancel());
    story.tasks.join_all().await;
    let mut world = world.lock();
    world.check_acknowledgements();
    std::mem::take(&mut world.verdict)
}

impl Story {
    fn below(&self, bound: usize) -> usize {
        self.world.lock().rng.usize(0..bound)
    }

    fn newest(&self) -> &Leader {
        self.leaders.last().unwrap()
    }

    /// Clients mostly find the newest leader.
    fn any_leader(&self) -> Leader {
        let back = usize::from(self.below(5) == 0).min(self.leaders.len() - 1);
        self.leaders[self.leaders.len() - 1 - back].clone()
    }

    fn spawn(&mut self, process: &Process, work: impl Future<Output = ()> + Send + 'static) {
        let killed = process.killed.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = killed.cancelled() => {}
                () = work => {}
            }
        });
    }

    async fn ensure_leader(&mut self) {
        if self
            .leaders
            .last()
            .is_none_or(|leader| leader.process.killed.is_cancelled())
        {
            self.elect().await;
        }
    }

    async fn elect(&mut self) {
        let (term, seed) = {
            let mut world = self.world.lock();
            world.term += 1;
            world.saw("election");
            (world.term, world.rng.u64(..))
        };
        let process = Arc::new(Process {
            world: self.world.clone(),
            term,
            killed: CancellationToken::new(),
            deposed: CancellationToken::new(),
            rogue: false.into(),
        });
        let data_nodes = watch::Sender::new(nodes([true, true]));
        let surroundings = Surroundings {
            settings: Settings {
                concurrency: self.concurrency,
                min_timeout: Duration::from_secs(5),
            },
            clock: Arc::new(self.world.clone()),
            executor: process.clone(),
            data_nodes: data_nodes.subscribe(),
            seed,
        };
        let (catalog, driver) = Catalog::open(process.clone(), Precision::Ms, surroundings)
            .await
            .unwrap();
        let leader = Leader {
            process,
            catalog: Arc::new(catalog),
            stop: CancellationToken::new(),
            data_nodes,
        };
        let (process, stop) = (leader.process.clone(), leader.stop.clone());
        self.spawn(&leader.process, async move {
            let ended = driver.run(stop).await;
            process
                .world
                .lock()
                .note(format_args!("term {term} ends: {ended:?}"));
            process.killed.cancel();
        });
        self.leaders.push(leader);
    }

    fn create(&mut self, id: &str, clauses: &[(&str, &str)]) {
        let (resample, group_by) = clauses[self.below(clauses.len())];
        let policy = ["BLOCKED", "DISCARD"][self.below(2)];
        let sql = format!(
            "CREATE CQ {id} RESAMPLE {resample} TIMEOUT POLICY {policy} \
             BEGIN SELECT count(s) INTO root.b.d(n) FROM root.a.d {group_by} END"
        );
        let mut definition = Definition::from_sql(&sql, "America/New_York", Precision::Ms).unwrap();
        let mut world = self.world.lock();
        let number = world.ledger.cqs.len();
        definition.user = number.to_string();
        let new = NewCq {
            definition,
            token: Token(uuid::Uuid::from_u128(number as u128)),
            created: world.wall(),
        };
        world.ledger.cqs.push(Cq::new(new.clone()));
        drop(world);

        let (leader, world) = (self.any_leader(), self.world.clone());
        self.spawn(&leader.process.clone(), async move {
            let id = new.definition.id.clone();
            let result = leader.catalog.create(new).await;
            let mut world = world.lock();
            world.note(format_args!("CQ {number}, {sql}: {result:?}"));
            world.ledger.cqs[number].acknowledged = result.is_ok();
            if result.is_ok()
                && world
                    .ledger
                    .cqs
                    .iter()
                    .any(|cq| cq.dropped && cq.new.definition.id == id)
            {
                world.saw("id used again");
            }
        });
    }

    fn drop_cq(&mut self, id: &'static str) {
        let (leader, world) = (self.any_leader(), self.world.clone());
        self.spawn(&leader.process.clone(), async move {
            // Whatever the catalog showed before the DROP began must be gone once it answers.
            let shown = leader
                .catalog
                .get(id)
                .await
                .ok()
                .map(|report| report.entry.token);
            let number = shown.map(|token| world.lock().ledger.position(token));
            if number
                .is_some_and(|number| !world.lock().ledger.cqs[number].calls_in_flight.is_empty())
            {
                world.lock().saw("drop during a call");
            }
            let result = leader.catalog.drop_cq(id).await;
            let mut world = world.lock();
            world.note(format_args!("DROP {id}, CQ {number:?}: {result:?}"));
            if let (Some(number), Ok(()) | Err(CatalogError::NoSuchCq(_))) = (number, result) {
                world.ledger.cqs[number].dropped = true;
            }
        });
    }

    fn set_paused(&mut self, id: &'static str, paused: bool) {
        let leader = self.any_leader();
        self.spawn(&leader.process.clone(), async move {
            leader.catalog.set_paused(id, paused).await.ok();
        });
    }

    fn list_nodes(&self, running: [bool; 2]) {
        self.newest().data_nodes.send_replace(nodes(running));
    }

    /// Without faults, and without a restart to help it, the leader must catch up.
    async fn calm_down(&mut self) {
        self.world.lock().hostility = 0.0;
        let calm_since = self.world.lock().wall();
        // Writes and stops that are under way end within this.
        sleep(Duration::from_secs(10)).await;
        self.ensure_leader().await;
        self.list_nodes([true, true]);
        for id in IDS {
            self.newest().catalog.set_paused(id, false).await.ok();
        }
        for _ in 0..CATCH_UP_S_MAX {
            if self.world.lock().caught_up(calm_since) {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
        self.world
            .lock()
            .require(false, format_args!("a CQ never caught up"));
    }
}

fn nodes(running: [bool; 2]) -> DataNodes {
    let node = |(id, running)| Node {
        id,
        internal: format!("node{id}:1").parse().unwrap(),
        client: None,
        status: if running { "Running" } else { "Unknown" }.into(),
        version: None,
    };
    DataNodes {
        nodes: (0..).zip(running).map(node).collect(),
        restarts: 0,
    }
}
