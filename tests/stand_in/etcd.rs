//! `--etcd`, with a real etcd.

use std::time::{Duration, Instant};

use iotdb_cq_shim::internals::lab::{Etcd, Scratch, Signal};
use iotdb_cq_shim::internals::wire::code;
use tokio::runtime::Runtime;

use crate::backups::Backup;
use crate::doctor::failures;
use crate::support::forwarder::Forwarder;
use crate::support::stand_in::*;
use crate::support::{wait_for, wait_until};
use crate::{assert_refusal, assert_says, history};

const SHIMS: usize = 3;
const DAY_MS: i64 = 24 * HOUR_MS;
/// The promise is 5 s; a loaded machine must pass too.
const FAILOVER_MAX: Duration = Duration::from_secs(30);

/// Three shims, each with a path of its own to etcd, and an hourly CQ `cq`.
struct Fleet {
    shims: Vec<Shim>,
    rig: Rig,
    paths: Vec<Forwarder>,
    etcd: Etcd,
    _runtime: Runtime,
    _scratch: Scratch,
}

impl Fleet {
    fn start() -> Self {
        let (scratch, runtime) = (Scratch::new().unwrap(), Runtime::new().unwrap());
        let etcd = Etcd::start(scratch.path()).unwrap();
        let path = |_| runtime.block_on(Forwarder::to(etcd.url()));
        let paths: Vec<_> = (0..SHIMS).map(path).collect();
        let rig = Rig::new(SHIMS, 1);
        // The timeout in a call tells which shim sent it.
        let shims = rig.shims(|node| {
            let min_timeout = format!("--min-timeout={}d", node + 1);
            vec![format!("--etcd={}", paths[node].url), min_timeout]
        });
        shims[0].create(hourly("cq"));
        Self {
            shims,
            rig,
            paths,
            etcd,
            _runtime: runtime,
            _scratch: scratch,
        }
    }

    /// The first call of a backlog of `hours`, whose reply alone is held.
    fn hold_a_backlog(&self, hours: i64) -> Call {
        self.rig.data_nodes.script(|_| Reply::Hold);
        self.rig.clock.advance_hours(hours);
        let held = self.rig.data_nodes.wait_for_held(1).remove(0);
        self.rig.data_nodes.script(|_| Reply::Succeed);
        held
    }

    /// A ConfigNode is out of reach while its shim is, so another must lead. Returns that one.
    fn move_raft_leader_from(&self, node: usize) -> usize {
        let next = (node + 1) % SHIMS;
        self.rig.config_nodes.raft().leader = next;
        next
    }

    fn wait_for_hour(&self, hour: i64) -> Call {
        let window = hours(hour..hour + 1)[0];
        wait_for("a window", || {
            let mut calls = self.rig.data_nodes.calls().into_iter();
            calls.find(|call| call.window() == window)
        })
    }

    /// Takes the leader out by `cut` in the middle of a call, and lets it back by `fix`.
    fn assert_fenced(&mut self, cut: fn(&mut Self, usize), fix: fn(&mut Self, usize)) {
        let held = self.hold_a_backlog(4);
        let old = sender(&held);
        self.move_raft_leader_from(old);
        let data_nodes = &self.rig.data_nodes;
        data_nodes.script(move |call| match sender(call) == old {
            true => Reply::Hold,
            false => Reply::Succeed,
        });
        cut(self, old);
        let new = sender(&self.wait_for_hour(3));
        assert_ne!(new, old);
        let before = self.rig.settled_windows("cq", &self.shims[new]).len();

        let data_nodes = &self.rig.data_nodes;
        data_nodes.script(|_| Reply::Succeed);
        data_nodes.release(&data_nodes.wait_for_held(0), Reply::Succeed);
        fix(self, old);
        wait_until("the old leader to follow", || {
            let status = self.shims[old].status();
            !status.leading && status.leader.is_some()
        });
        // Only a fresh start shows what the store holds.
        for shim in &mut self.shims {
            assert!(shim.process.stop().unwrap().success());
            shim.process.restart().unwrap();
        }
        self.rig.clock.advance_hours(1);
        self.wait_for_hour(4);
        assert_eq!(self.rig.windows("cq", 0)[before..], hours(4..5));
    }
}

fn sender(call: &Call) -> usize {
    (call.request.timeout / DAY_MS - 1) as usize
}

#[test]
#[ignore = "needs etcd"]
fn runs_resume_after_the_leader_is_killed() {
    let mut fleet = Fleet::start();
    for round in 0..5 {
        let held = fleet.hold_a_backlog(1);
        let front = fleet.move_raft_leader_from(sender(&held));
        let killed = Instant::now();
        fleet.shims[sender(&held)].process.kill();
        wait_for("another shim to send the window", || {
            let mut later = fleet.rig.data_nodes.calls().into_iter().skip(held.number);
            later.find(|call| sender(call) != sender(&held) && call.window() == held.window())
        });
        println!("runs resumed after {:.1?}", killed.elapsed());
        assert!(killed.elapsed() < FAILOVER_MAX);

        fleet.shims[sender(&held)].process.restart().unwrap();
        fleet.rig.data_nodes.release(&[held], Reply::HangUp);
        fleet.shims[front].create(monthly(&format!("after{round}")));
        assert_eq!(fleet.shims[front].shown().len(), round + 2);
        fleet.rig.settled_windows("cq", &fleet.shims[front]);
    }
    let mut windows = fleet.rig.windows("cq", 0);
    windows.sort();
    windows.dedup();
    assert_eq!(windows, hours(0..5));
}

#[test]
#[ignore = "needs etcd"]
fn a_frozen_leader_sends_and_writes_nothing_once_thawed() {
    Fleet::start().assert_fenced(
        |fleet, old| fleet.shims[old].process.signal(Signal::STOP),
        |fleet, old| fleet.shims[old].process.signal(Signal::CONT),
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_cut_off_from_etcd_sends_nothing_and_its_late_write_is_refused() {
    Fleet::start().assert_fenced(
        |fleet, old| {
            fleet.paths[old].hold_requests_after(0);
            // Its progress write now waits on the path, to arrive after the next leader's.
            let held = fleet.rig.data_nodes.wait_for_held(1);
            fleet.rig.data_nodes.release(&held, Reply::Succeed);
        },
        |fleet, old| fleet.paths[old].release(),
    );
}

#[test]
#[ignore = "needs etcd"]
fn without_etcd_runs_wait_and_the_relay_carries_on() {
    let mut fleet = Fleet::start();
    fleet.rig.config_nodes.hold_cq(hourly("stock"));
    fleet.etcd.kill();
    for shim in &mut fleet.shims[1..] {
        assert!(shim.process.stop().unwrap().success());
        shim.process.restart().unwrap();
    }
    wait_until("the lease to lapse", || {
        fleet.shims.iter().all(|shim| !shim.status().leading)
    });
    fleet.rig.clock.advance_hours(3);

    let front = &fleet.shims[0];
    let refusal = front.try_create(monthly("new")).unwrap();
    assert_refusal(&refusal, code::EXECUTE_STATEMENT_ERROR, "etcd");
    // The catalog might hold a CQ of that id too.
    let refusal = front.try_drop("stock").unwrap();
    assert_refusal(&refusal, code::EXECUTE_STATEMENT_ERROR, "etcd");
    assert!(failures(front).contains_key("store"));
    assert!(fleet.shims.iter().all(|shim| shim.relays()));
    assert!(fleet.rig.data_nodes.calls().is_empty());

    fleet.etcd.restart().unwrap();
    fleet.wait_for_hour(2);
    let mut windows = fleet.rig.windows("cq", 0);
    windows.dedup();
    assert_eq!(windows, hours(0..3));
    front.create(monthly("new"));
    front.drop_cq("stock");
}

#[test]
#[ignore = "needs etcd"]
fn a_catalog_moves_from_sqlite_to_etcd_and_back_with_its_progress() {
    let scratch = Scratch::new().unwrap();
    let etcd = Etcd::start(scratch.path()).unwrap();
    let (rig, mut shim) = Rig::solo(&[]);
    shim.create(monthly("cq"));
    shim.create(discarding(hourly("skipping")));
    for (month, args) in [(3, &["--etcd", etcd.url()][..]), (5, &[])] {
        rig.clock.set(at(&format!("2024-{month:02}-15T00:10:00")));
        assert_eq!(rig.settled_windows("cq", &shim), months(1..month));
        rig.settled_windows("skipping", &shim);
        let backup = Backup::flushed(&shim);
        assert!(shim.process.stop().unwrap().success());
        shim = rig.leading_shim(args);
        shim.succeeds(&backup.import());
        let (mut moved, mut backed_up) = (Backup::of(&shim, &[]).records(), backup.records());
        // An import makes the past final and doubts it, since it may be a restore.
        for (new, old) in moved.iter_mut().zip(&mut backed_up) {
            let [new, old] = [new, old].map(|one| std::mem::take(&mut one.timeline));
            assert_eq!((new.states(), new.owed()), (old.states(), old.owed()));
        }
        assert_eq!(moved, backed_up);
    }
    rig.clock.set(at("2024-07-15"));
    assert_eq!(rig.settled_windows("cq", &shim), months(1..7));
}

#[test]
#[ignore = "needs etcd"]
fn options_a_pause_the_history_and_a_backfill_outlast_the_leader() {
    let mut fleet = Fleet::start();
    let old = fleet.shims.iter().position(|shim| shim.status().leading);
    let front = fleet.move_raft_leader_from(old.unwrap());
    let mut old = fleet.shims.remove(old.unwrap());
    let (rig, follower) = (&fleet.rig, &fleet.shims[0]);
    rig.clock.advance_hours(2);
    rig.settled_windows("cq", follower);
    follower.succeeds(&["pause", "cq"]);
    rig.caller(front).create(monthly("sums"));
    follower.succeeds(&["set", "sums", "--after", "cq"]);
    rig.data_nodes.script(|_| Reply::Hold);
    let backfill = follower.spawn(&["backfill", "sums", "--last", "2"]);
    rig.data_nodes.wait_for_held(1);
    rig.data_nodes.script(|_| Reply::Succeed);

    assert!(old.process.stop().unwrap().success());
    // It ran to the end, over months that `cq` has not run for.
    assert_says(backfill.output(1).1, "are partial");
    assert_eq!(follower.cq("sums").after, ["cq"]);
    assert_eq!(follower.cq("cq").health.name(), "paused");
    assert_eq!(
        history::windows(&history::runs(follower, "cq")),
        hours(0..2)
    );
}
