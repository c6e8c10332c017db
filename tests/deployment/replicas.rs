//! Three DataNodes with two copies of the data, under a writer that never stops.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime};

use iotdb_cq_shim::internals::iotdb::{Login, Way};
use iotdb_cq_shim::internals::lab::{
    Cluster, ClusterOptions, Node, Session, Shim, ShimOptions, iotdb_jars, poll,
};
use iotdb_cq_shim::internals::wire::Endpoint;

use crate::network::{Network, isolated};
use crate::operator::{failed_checks, shim_cqs, status};
use crate::support::{BINARY, wait_for, wait_until};

/// Each has a database, and so a region, of its own.
const METERS: [&str; 3] = ["a", "b", "c"];
const POINT_MS: i64 = 100;
const BATCH_MS: i64 = 500;
const WINDOW_MS: i64 = 2_000;

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// Runs statements on any DataNode that answers.
struct AnyNode {
    endpoints: Vec<Endpoint>,
    login: Login,
    session: Option<Session>,
}

impl AnyNode {
    fn of(cluster: &Cluster) -> Self {
        Self {
            endpoints: cluster
                .data_nodes
                .iter()
                .map(|node| node.endpoint().clone())
                .collect(),
            login: cluster.root("UTC"),
            session: None,
        }
    }

    fn ask<T, E>(&mut self, ask: impl Fn(&mut Session) -> Result<T, E>) -> T {
        wait_for("a DataNode to answer", || {
            self.endpoints.rotate_left(1);
            let open = || Session::open(&self.endpoints[0], &self.login).ok();
            let mut session = self.session.take().or_else(open)?;
            let answer = ask(&mut session).ok()?;
            self.session = Some(session);
            Some(answer)
        })
    }

    /// Sends the points of each half second when it is over, as a gateway does.
    fn write_until(mut self, start_ms: i64, is_done: &AtomicBool) {
        let mut from = start_ms;
        while !is_done.load(Ordering::Relaxed) {
            sleep(Duration::from_millis(
                (from + BATCH_MS + 50 - now_ms()).max(0) as u64,
            ));
            let to = now_ms() / BATCH_MS * BATCH_MS;
            for meter in METERS {
                let points = || (from..to).step_by(POINT_MS as usize).map(|time| (time, 1));
                self.ask(|session| session.insert(&format!("root.{meter}.d"), points()));
            }
            from = to;
        }
    }

    /// The windows in `times` whose row is missing or doesn't count every point.
    fn wrong_rows(
        &mut self,
        series: &str,
        times: &Range<i64>,
        points: i64,
    ) -> Vec<(i64, Option<f64>)> {
        let rows = self.ask(|session| session.execute(&format!("SELECT {series} FROM root.out")));
        let stored = |time| rows.iter().find(|row| row.time == time)?.values[0].number();
        let windows = times.clone().step_by(WINDOW_MS as usize);
        let found = windows.map(|time| (time, stored(time)));
        found
            .filter(|(_, stored)| *stored != Some(points as f64))
            .collect()
    }
}

/// Replication sends large packets, and a question about the lag small ones.
fn hold_up_replication(network: &Network, node: &Node) {
    let properties = fs::read_to_string(node.home().join("conf/iotdb-system.properties")).unwrap();
    let mut lines = properties.lines();
    let port = lines
        .find_map(|line| line.strip_prefix("dn_data_region_consensus_port="))
        .unwrap();
    network.shell(&format!(
        "nft 'table inet lag {{ chain input {{
            type filter hook input priority filter
            tcp dport {port} meta length > 200 drop
        }}; }}'"
    ));
}

fn await_lag(shim: &Shim, is_behind: bool) {
    wait_until(&format!("is_behind to be {is_behind}"), || {
        let status = status(shim);
        status.are_data_nodes_running() && status.replica_lag().is_some() == is_behind
    });
}

fn await_windows(shim: &Shim, count: i64) {
    let until = now_ms() + count * WINDOW_MS;
    wait_until("the CQs to go on", || {
        shim_cqs(shim)
            .iter()
            .all(|cq| cq.next_execution.unwrap().0 > until)
    });
}

fn end_lag(network: &Network, shim: &Shim) {
    network.shell("nft delete table inet lag");
    await_lag(shim, false);
}

#[test]
#[ignore = "needs root, nft and ip"]
fn rows_are_right_after_a_kill_a_rolling_restart_and_a_partition() {
    under_a_writer(|cluster| {
        cluster
            .put_behind_shim(0, ShimOptions::new(BINARY))
            .unwrap()
    });
}

#[test]
#[ignore = "needs root, nft and ip"]
fn rows_are_right_after_a_kill_and_a_rolling_restart_with_only_a_login() {
    under_a_writer(|cluster| {
        let AnyNode {
            endpoints, login, ..
        } = AnyNode::of(cluster);
        Shim::connect(
            ShimOptions::new(BINARY),
            &endpoints,
            &login.user,
            &login.password,
        )
        .unwrap()
    });
}

fn under_a_writer(start_shim: fn(&mut Cluster) -> Shim) {
    let _turn = crate::one_cluster_at_a_time();
    // Maven can't fetch them from inside.
    iotdb_jars().unwrap();
    isolated(|network| {
        let options = ClusterOptions {
            data_nodes: 3,
            schema_replicas: 3,
            data_replicas: 2,
            ..ClusterOptions::default()
        };
        let mut cluster = Cluster::start(&options).unwrap();
        let mut shim = start_shim(&mut cluster);
        shim.wait_for_open_gate().unwrap();
        let mut client = AnyNode::of(&cluster);
        for device in ["a.d", "b.d", "c.d", "out.d"] {
            client
                .ask(|session| session.insert(&format!("root.{device}"), [(now_ms() - 60_000, 1)]));
        }
        let (is_done, writer) = (AtomicBool::new(false), AnyNode::of(&cluster));
        let story = thread::scope(|scope| {
            scope.spawn(|| writer.write_until(now_ms() / BATCH_MS * BATCH_MS, &is_done));
            let story = catch_unwind(AssertUnwindSafe(|| {
                tell(&network, &mut cluster, &mut shim, &mut client)
            }));
            is_done.store(true, Ordering::Relaxed);
            story
        });
        assert!(story.is_ok(), "{}\n{:?}", shim.log(), shim.run(&["list"]));
    });
}

fn tell(network: &Network, cluster: &mut Cluster, shim: &mut Shim, client: &mut AnyNode) {
    let each = METERS.map(|meter| {
        (
            meter,
            format!("count(s) INTO root.out.{meter}(n) FROM root.{meter}.d"),
        )
    });
    let total = (
        "total",
        "sum(a.n) + sum(b.n) + sum(c.n) INTO root.out.total(n) FROM root.out".to_owned(),
    );
    for (id, body) in each.into_iter().chain([total]) {
        let create =
            format!("CREATE CQ {id} RESAMPLE EVERY 2s BEGIN SELECT {body} GROUP BY(2s) END");
        let mut sql_port = Session::open(shim.sql_endpoint(), &cluster.root("UTC")).unwrap();
        sql_port.execute(&create).unwrap();
        await_windows(shim, 1);
    }
    let start = (now_ms() / WINDOW_MS + 1) * WINDOW_MS;
    await_windows(shim, 8);
    // Without a second pass these would stay short.
    let first = start..start + 6 * WINDOW_MS;
    let mut is_short = |meter| {
        !client
            .wrong_rows(&format!("{meter}.n"), &first, 20)
            .is_empty()
    };
    assert!(METERS.into_iter().any(&mut is_short));

    let killed_at = now_ms();
    cluster.data_nodes[0].kill();
    let is_noticed = cluster.wait_for("the kill went unnoticed", |members| {
        members.data_nodes.iter().any(|node| !node.is_running())
    });
    is_noticed.unwrap();
    await_windows(shim, 3);
    hold_up_replication(network, &cluster.data_nodes[0]);
    cluster.data_nodes[0].start().unwrap();
    cluster.wait_until_running().unwrap();
    await_windows(shim, 6);
    let doctor = String::from_utf8(shim.command(&["doctor"]).output().unwrap().stdout).unwrap();
    let lagging = cluster.data_nodes[0].registered().to_string();
    let names_it = |line: &str| line.contains("on their way to") && line.contains(&lagging);
    assert!(doctor.lines().any(names_it), "{doctor}");
    end_lag(network, shim);

    // No statement tells of a lag, so with only a login it takes a node that was down.
    let is_client = status(shim).way == Way::Login;
    if !is_client {
        hold_up_replication(network, &cluster.data_nodes[0]);
        await_lag(shim, true);
        await_windows(shim, 2);
        end_lag(network, shim);
    }

    for number in [1, 2] {
        cluster.data_nodes[number].stop().unwrap();
        cluster.data_nodes[number].start().unwrap();
        cluster.wait_until_running().unwrap();
        await_lag(shim, false);
    }

    let times = start..now_ms() / WINDOW_MS * WINDOW_MS;
    let mut reported = Vec::new();
    let mut wrong_rows = || {
        let mut wrong = Vec::new();
        reported.extend(acknowledge_gaps(shim));
        for (id, points) in [("a", 20), ("b", 20), ("c", 20), ("total", 60)] {
            // A first figure stays where the killed node may have lost the points.
            let gaps = (reported.iter()).filter(|(cq, _)| cq == id || id == "total");
            let is_reported = |time| gaps.clone().any(|(_, gap)| gap.contains(&time));
            let is_excused = |&(time, stored): &(i64, Option<f64>)| {
                let is_first_figure = stored >= Some(points as f64 / 2.0) && is_reported(time);
                // It may also have acknowledged points that it never passed on.
                time < killed_at && (is_first_figure || time >= killed_at - 2 * WINDOW_MS)
            };
            let all = client
                .wrong_rows(&format!("{id}.n"), &times, points)
                .into_iter();
            wrong.extend(all.filter(|row| !is_excused(row)).map(|row| (id, row)));
        }
        wrong
    };
    poll(Duration::from_secs(150), || {
        wrong_rows().is_empty().then_some(())
    });
    assert_eq!(wrong_rows(), [], "killed at {killed_at}");
    let passes = || {
        acknowledge_gaps(shim);
        failed_checks(shim).is_empty().then_some(())
    };
    poll(Duration::from_secs(60), passes);
    assert_eq!(failed_checks(shim), BTreeMap::new());
    if !is_client {
        refuse_a_repair_in_a_partition(network, cluster, shim);
    }
}

/// Lets their readers go on, and returns them by id.
fn acknowledge_gaps(shim: &Shim) -> Vec<(String, Range<i64>)> {
    let mut gaps = Vec::new();
    for cq in shim_cqs(shim) {
        for gap in &cq.gaps {
            let (from, to) = (gap.start.0.to_string(), gap.end.0.to_string());
            shim.run(&["acknowledge", &cq.id, "--from", &from, "--to", &to])
                .unwrap();
            gaps.push((cq.id.clone(), gap.start.0..gap.end.0));
        }
    }
    gaps
}

fn refuse_a_repair_in_a_partition(network: &Network, cluster: &Cluster, shim: &mut Shim) {
    let root = cluster.root("UTC");
    shim.set_login(&root.user, &root.password).unwrap();
    shim.stop().unwrap();
    shim.restart().unwrap();
    shim.wait_for_open_gate().unwrap();
    hold_up_replication(network, &cluster.data_nodes[0]);
    await_lag(shim, true);
    let refusal = shim
        .run(&["verify", "a", "--repair"])
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("a replica is behind"), "{refusal}");
}
