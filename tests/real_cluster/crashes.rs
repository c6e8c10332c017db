//! Rows outlive a kill -9 of their DataNode, which acknowledges them before they are on its disk.

use std::fs;
use std::path::Path;

use iotdb_cq_shim::internals::lab::ClusterOptions;

use crate::fixture::{Deployment, Numbers, UTC, hour, ok, room_for_a_cluster};
use crate::operator::has_rows_to_repair;
use crate::readings::{firsts, hours, load, rows, sums};
use crate::support::stand_in::{Clock, at};
use crate::support::{wait_for, wait_until};

const NOW: &str = "2024-04-01T00:10:00";
const METERS: [&str; 3] = ["a", "b", "c"];
const TICKS: &str = "root.ticks.ticker.s";

/// It has a database to itself, so that no other CQ's flush saves its rows.
fn monthly(id: &str) -> String {
    format!(
        "CREATE CQ {id} RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO root.{id}.${{3}}(s) \
         FROM root.db.meters.* GROUP BY(1mo) ALIGN BY DEVICE END"
    )
}

/// Runs a paused CQ's due window, and returns as soon as its rows show.
fn run_live(deployment: &Deployment, id: &str) {
    deployment.cli(&["resume", id]);
    wait_until("the live run", || deployment.listed(id)["due"] == 0);
}

/// How many data files IoTDB has closed under `path`. Each flush closes one.
fn closed_files(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|one| closed_files(&one.unwrap().path())).sum(),
        Err(_) => usize::from(path.extension().is_some_and(|end| end == "resource")),
    }
}

/// Starts the DataNode, and checks the ticker's rows from `first` on and these CQs' last months.
#[track_caller]
fn recover(deployment: &mut Deployment, first: i64, cqs: &[(&str, usize)]) {
    ok(deployment.cluster.data_nodes[0].start());
    ok(deployment.cluster.wait_until_running());
    ok(deployment.shim.wait_for_open_gate());
    let next = |id| deployment.listed(id)["next_execution"].as_i64().unwrap();
    let stopped_at = next("ticker");
    wait_until("the ticker to go on", || next("ticker") > stopped_at);
    let until = wait_for("the windows to run again", || {
        let is_idle = |id| !has_rows_to_repair(&deployment.listed(id));
        let ids = cqs.iter().map(|(id, _)| *id).chain(["ticker"]);
        (ids.into_iter().all(is_idle)).then(|| next("ticker") - 1_000)
    });

    let tick = |second: i64| (second * 1_000, vec![(second % 1_009) as f64]);
    let expected: Vec<Numbers> = (first / 1_000..until / 1_000).map(tick).collect();
    let mut ticks = rows(deployment, TICKS);
    ticks.retain(|row| row.0 < until);
    assert_eq!(ticks, expected);
    let months = sums(UTC, &firsts(2024, 1, 3));
    for (id, count) in cqs {
        for meter in METERS {
            let series = format!("root.{id}.{meter}.s");
            assert_eq!(rows(deployment, &series), months[3 - count..], "{series}");
        }
        assert_eq!(deployment.listed(id)["health"], "ok");
    }
}

#[test]
fn no_row_is_lost_when_the_data_node_is_killed_alone_or_with_the_shim() {
    let _room = room_for_a_cluster();
    let mut deployment = Deployment::start(ClusterOptions::default(), &[]);
    let clock = Clock::showing(at("2024-03-15T00:10:00"));
    deployment.shim.options.env = vec![clock.variable()];
    ok(deployment.shim.restart());
    ok(deployment.shim.wait_for_open_gate());
    for meter in METERS {
        let device = format!("root.db.meters.{meter}");
        load(&deployment, &device, hours(UTC, "2024-01-01", "2024-04-02"));
    }
    // A meter with no point in the window spoils the file that its neighbours' rows are in.
    let january = hour(UTC, "2024-01-05");
    load(&deployment, "root.db.meters.silent", january..january + 1);
    let seconds = (at(NOW) / 1_000 - 1..).take(1_800);
    let points = seconds.map(|second| (second * 1_000, second % 1_009));
    ok(deployment.data_node(UTC).insert("root.db.seconds", points));
    deployment.execute("FLUSH");
    for id in ["early", "filled", "live", "together"] {
        deployment.execute(&monthly(id));
        deployment.cli(&["pause", id]);
    }
    clock.set(at(NOW));

    deployment.backfill("early", "2024-01-01", "2024-03-01");
    run_live(&deployment, "early");
    deployment.execute(
        "CREATE CQ ticker BEGIN SELECT sum(s) INTO root.ticks.ticker(s) \
         FROM root.db.seconds GROUP BY(1s) END",
    );
    let ticks = |count| {
        let enough = || Some(rows(&deployment, TICKS)).filter(|rows| rows.len() >= count);
        wait_for("the ticker's rows", enough)
    };
    let first = ticks(20)[0].0;
    let files = deployment.cluster.data_nodes[0].home();
    let files = files.join("data/datanode/data/sequence");
    assert_ne!(closed_files(&files.join("root.early")), 0);
    // The first window may have gone with that flush.
    assert!(closed_files(&files.join("root.ticks")) <= 1);

    deployment.backfill("filled", "2024-01-01", "2024-04-01");
    run_live(&deployment, "filled");
    run_live(&deployment, "live");
    deployment.cluster.data_nodes[0].kill();
    let mut cqs = vec![("early", 3), ("filled", 3), ("live", 1)];
    recover(&mut deployment, first, &cqs);

    run_live(&deployment, "together");
    deployment.shim.kill();
    deployment.cluster.data_nodes[0].kill();
    ok(deployment.shim.restart());
    cqs.push(("together", 1));
    recover(&mut deployment, first, &cqs);
}
