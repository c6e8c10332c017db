//! The binary and a stand-in DataNode. The shim works off CQs that are imported far behind.

use std::sync::Arc;
use std::time::SystemTime;

use iotdb_cq_shim::calendar::{Index, Precision};
use iotdb_cq_shim::internals::cq::{Definition, Entry, Progress, State, Steering, Token};
use iotdb_cq_shim::internals::snapshot::{self, Format};
use iotdb_cq_shim::internals::wire::*;

use crate::support::stand_in::*;
use crate::support::wait_until;
use crate::tally::Tally;
use crate::{CQS, STAGES, Usage, assert_level, stage_seconds};

/// With FILL, windows share no call, so the backlog is as many calls as windows.
const BODY: &str =
    "SELECT avg(kwh) INTO root.rollup.m1(mean) FROM root.plant.m1 GROUP BY(1s) FILL(PREVIOUS)";

/// So much of the backlog is gone within a test's patience.
const STEP_SECONDS: usize = 600;

/// Unlike [`DataNodes`], it keeps no calls. It fails one by hanging up.
fn data_node(tally: Arc<Tally>) -> Server {
    let answer = move |call: &Message, _: &[u8]| {
        let done = Response::Status(TSStatus::bare(code::SUCCESS));
        if call.method != "executeCQ" {
            return done.reply_to(call).ok();
        }
        let DataNodeExecuteCQArgs { req } = call.decode().ok()?;
        tally.take(req).then(|| done.reply_to(call).unwrap())
    };
    Server::new(Protocol::Binary, Arc::new(answer))
}

fn backup_from(second: u64) -> Vec<u8> {
    let entry = |number| {
        let sql = format!("CREATE CQ cq{number} RESAMPLE EVERY 1s BEGIN {BODY} END");
        Entry {
            definition: Definition::from_sql(&sql, "UTC", Precision::Ms).unwrap(),
            token: Token::fresh(),
            state: State::Active,
            progress: Progress::at(Index(second)),
            steering: Steering::default(),
        }
    };
    let entries = Vec::from_iter((0..CQS).map(entry));
    snapshot::write(Format::V3, "", Precision::Ms, &entries).unwrap()
}

#[test]
fn backlogs_leave_nothing_behind() {
    let tally = Arc::<Tally>::default();
    let (rig, node) = (Rig::new(1, 1), data_node(tally.clone()));
    rig.config_nodes.raft().cluster.members.data_nodes[0].internal = node.endpoint.clone();
    // A release build has only the real clock.
    let now_ms = Precision::Ms.timestamp(SystemTime::now()).0;
    rig.clock.set(now_ms);
    let shim = rig.leading_shim(&[]);
    let first_second = now_ms.unsigned_abs() / 1_000 - STAGES * stage_seconds();
    shim.admin().import(&backup_from(first_second)).unwrap();

    let (mut stages, mut done_seconds) = (Vec::new(), 0);
    for _ in 0..STAGES {
        for start in (0..stage_seconds()).step_by(STEP_SECONDS) {
            done_seconds += (stage_seconds() - start).min(STEP_SECONDS as u64);
            wait_until("the backlog", || tally.windows() >= CQS * done_seconds);
            assert!(shim.relays());
        }
        stages.push(Usage::of(shim.contact().pid, &shim.process.data_dir()));
    }
    assert_level("real sockets", &stages);
}
