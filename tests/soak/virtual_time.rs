//! The engine and SQLite, second by second under a virtual clock. No sockets.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use iotdb_cq_shim::calendar::Precision;
use iotdb_cq_shim::internals::cq::{Definition, Token};
use iotdb_cq_shim::internals::engine::{
    Clock, Engine, Iotdb, NewCq, Request, Settings, Surroundings,
};
use iotdb_cq_shim::internals::iotdb::{DataNodes, Node, Outcome, Owner, Survey};
use iotdb_cq_shim::internals::store::{Backend, SqliteBackend};
use iotdb_cq_shim::internals::wire::{Endpoint, TExecuteCQ};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::support::stand_in::fixed;
use crate::tally::Tally;
use crate::{CQS, STAGES, Usage, assert_level, stage_seconds};

struct VirtualClock(Instant);

impl Clock for VirtualClock {
    fn now(&self) -> SystemTime {
        const START_S: u64 = 1_705_277_400;
        SystemTime::UNIX_EPOCH + Duration::from_secs(START_S) + self.0.elapsed()
    }
}

#[async_trait]
impl Iotdb for Tally {
    async fn execute(&self, _: &Endpoint, request: TExecuteCQ) -> Outcome {
        match self.take(request) {
            true => Outcome::Succeeded,
            false => Outcome::Failed("as the soak has it".to_owned()),
        }
    }

    async fn survey(&self, _: &[Owner]) -> Result<Survey, String> {
        let (users, ttls) = (None, Ok(Vec::new()));
        Ok(Survey {
            users,
            ttls,
            tables: None,
        })
    }

    async fn flush(&self, _: &[String]) -> Result<(), String> {
        Ok(())
    }

    async fn readable(&self, _: &str) -> Result<Vec<String>, String> {
        Ok(vec!["root.**".to_owned()])
    }
}

#[tokio::test(start_paused = true)]
async fn punctual_runs_leave_nothing_behind() {
    let (data_dir, tally) = (tempfile::tempdir().unwrap(), Arc::<Tally>::default());
    let started = Instant::now();
    let nodes = vec![Node {
        id: 1,
        internal: "never-dialled:1".parse().unwrap(),
        client: None,
        status: "Running".into(),
        version: None,
    }];
    let (_nodes, data_nodes) = watch::channel(DataNodes {
        nodes,
        ..DataNodes::default()
    });
    let surroundings = Surroundings {
        sql: None,
        settings: Settings {
            concurrency: 4,
            min_timeout: Duration::from_secs(60),
            min_every: Duration::from_secs(1),
            grace: Settings::GRACE,
            watch_months: 0,
        },
        clock: Arc::new(VirtualClock(started)),
        iotdb: tally.clone(),
        data_nodes,
        seed: 0,
    };
    let created = Precision::Ms.timestamp(surroundings.clock.now());
    let backend = SqliteBackend::new(data_dir.path(), false);
    let store = backend.lead("soak").await.unwrap();
    let opened = Engine::open(store.clone(), Precision::Ms, surroundings).await;
    let (engine, driver) = opened.unwrap();
    let stop = CancellationToken::new();
    let driver = tokio::spawn(driver.run(stop.clone()));
    for number in 0..CQS {
        let sql = fixed(&format!("cq{number}"), "1s", 1_000)
            .sql
            .replace("400d", "1s");
        let definition = Definition::from_sql(&sql, "UTC", Precision::Ms).unwrap();
        let new = NewCq::new(definition, Token::fresh(), created);
        engine.submit(Request::Create(Box::new(new))).await.unwrap();
    }

    let mut stages = Vec::new();
    for stage in 1..=STAGES {
        let seconds = stage * stage_seconds();
        sleep_until(started + Duration::from_secs(seconds)).await;
        assert!(tally.windows() >= CQS * (seconds - 1));
        stages.push(Usage::of(std::process::id(), data_dir.path()));
    }
    assert_level("virtual time", &stages);

    stop.cancel();
    driver.await.unwrap().unwrap();
    let first = (created.0 / 1_000).unsigned_abs();
    let stored = store.load().await.unwrap();
    let recorded = stored
        .entries
        .iter()
        .map(|entry| entry.progress.next.0 - first);
    assert_eq!(recorded.sum::<u64>(), tally.windows());
}
