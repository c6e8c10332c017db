//! An intercepting shim that is restarted, stopped or frozen under statements.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, Shim, Signal, free_endpoint, iotdb_jars,
};
use iotdb_cq_shim::internals::wire::{Endpoint, code};

use crate::intercept::{intercept, monthly, start_stand_in};
use crate::network::{Answer, Network, converse, isolated, who_answers};
use crate::operator::{assert_doctor_passes, places};
use crate::support::stand_in::{self, Rig};
use crate::support::wait_until;
use crate::workload::{Traffic, prepared_session};

/// Longer than a DataNode's pause between tries.
const ABSENCE: Duration = Duration::from_millis(1_500);

const ENDINGS: [fn(&mut Shim); 2] = [Shim::kill, |shim| assert!(shim.stop().unwrap().success())];

fn wait_for_answer(registered: &Endpoint, answer: Answer) {
    wait_until(&format!("{answer:?} to answer"), || {
        who_answers(registered) == answer
    });
}

/// Ends a loop on another thread, also when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
#[ignore = "needs root, nft and ip"]
fn no_create_gets_past_a_shim_that_is_killed_or_upgraded() {
    let _turn = crate::one_cluster_at_a_time();
    // Maven can't fetch them from inside.
    iotdb_jars().unwrap();
    isolated(|network| {
        let cluster = Cluster::start(&ClusterOptions::default()).unwrap();
        let mut session = prepared_session(&cluster);
        let mut shim = intercept(cluster.config_nodes[0].registered());
        shim.wait_for_open_gate().unwrap();
        let traffic = Traffic::start(&cluster);
        let (created, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
        let count = || created.load(Ordering::Relaxed);
        thread::scope(|scope| {
            let _stop = StopOnDrop(&stop);
            scope.spawn(|| {
                while !stop.load(Ordering::Relaxed) {
                    // The repeat of a CREATE whose answer died with the shim finds its CQ.
                    if let Err(error) = session.execute(&monthly(&format!("cq{}", count()))) {
                        assert!(
                            error.to_string().contains("already been created"),
                            "{error}"
                        );
                    }
                    created.fetch_add(1, Ordering::Relaxed);
                    thread::sleep(Duration::from_millis(20));
                }
            });
            for end in ENDINGS.repeat(3) {
                // From the fifth start in a minute, a shim holds calls back only after a trial.
                network.shell(&format!("nft flush set {} starts", hold_table(&network)));
                end(&mut shim);
                thread::sleep(ABSENCE);
                shim.restart().unwrap();
                let goal = count() + 10;
                wait_until("more CREATEs", || count() >= goal);
                traffic.wait_for_rounds();
            }
        });
        let (ours, listed) = places(&cluster, &shim);
        println!("{} of {} CREATEs reached the shim", ours.len(), count());
        assert_eq!((ours.len(), listed.len()), (count(), count()));
        assert_doctor_passes(&shim);

        for end in ENDINGS {
            shim.restart().unwrap();
            traffic.wait_for_rounds();
            end(&mut shim);
            traffic.wait_for_rounds();
        }
        traffic.assert_nothing_failed();
    });
}

#[test]
#[ignore = "needs root, nft, ip and ss"]
fn calls_are_held_back_for_a_while_and_leave_the_confignode_no_connection() {
    isolated(|network| {
        let registered = free_endpoint().unwrap();
        let _config_node = start_stand_in(&registered);
        let mut shim = intercept(&registered);
        let connections = format!("ss -Htn state established sport = :{}", registered.port);
        for end in ENDINGS {
            // As a reload of the firewall does.
            network.shell("nft flush ruleset");
            assert_eq!(who_answers(&registered), Answer::Shim);
            wait_until("the hold to be back", || is_holding(&network));
            end(&mut shim);
            assert_eq!(who_answers(&registered), Answer::Nobody);
            // A DataNode's tries. A slow machine needs no more of them.
            let tries_again = |_| {
                thread::sleep(Duration::from_secs(1));
                who_answers(&registered) == Answer::ConfigNode
            };
            assert!((0..4).any(tries_again), "calls are still held back");
            wait_until("the connections to end", || {
                network.shell(&connections).is_empty()
            });
            shim.restart().unwrap();
        }
    });
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_shim_that_dies_at_every_start_stops_holding_calls_back() {
    isolated(|_| {
        let registered = free_endpoint().unwrap();
        let _config_node = start_stand_in(&registered);
        let mut shim = intercept(&registered);
        wait_until("the ConfigNode to answer between two starts", || {
            shim.restart().unwrap();
            wait_for_answer(&registered, Answer::Shim);
            shim.kill();
            who_answers(&registered) == Answer::ConfigNode
        });
    });
}

#[test]
#[ignore = "needs root, nft and ip"]
fn a_shim_that_wakes_carries_out_no_statement_that_the_confignode_has_answered() {
    isolated(|_| {
        let rig = Rig::new(1, 1);
        let (registered, caller) = (rig.config_nodes.registered(0), rig.caller(0));
        let mut shim = intercept(&registered);
        shim.wait_for_open_gate().unwrap();
        caller.create(stand_in::monthly("kept"));

        // One caller has been accepted, and the other is still in the queue.
        let dropped = converse(&registered, async |client| {
            client.greet().await?;
            shim.signal(Signal::STOP);
            let caller = caller.clone();
            let create = thread::spawn(move || caller.try_create(stand_in::monthly("unwanted")));
            let dropped = client.drop_cq("kept").await;
            create.join().unwrap().unwrap_err();
            dropped
        });
        dropped.unwrap_err();
        assert_eq!(caller.try_drop("kept").unwrap().code, code::NO_SUCH_CQ);

        // The shim's ends of those connections still look open.
        shim.signal(Signal::CONT);
        wait_until("the calls to be given up", || {
            shim.log().contains("no longer waits")
        });
        wait_until("the shim to be back", || {
            shim.log().contains("intercepting again")
        });
        assert_eq!(caller.shown(), ["kept"]);
    });
}

/// The family and the name of the table that outlives the shim. Empty if there is none.
fn hold_table(network: &Network) -> String {
    let tables = network.shell("nft list tables");
    let table = tables.lines().find(|line| line.ends_with("_hold"));
    table.unwrap_or_default().replace("table ", "")
}

fn is_holding(network: &Network) -> bool {
    let table = hold_table(network);
    !table.is_empty()
        && network
            .shell(&format!("nft list set {table} lease"))
            .contains("expires")
}
