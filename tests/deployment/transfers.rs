//! `adopt` and `handback` on a cluster whose CQs are running.

use std::thread;
use std::time::Duration;

use iotdb_cq_shim::internals::lab::{Cluster, ClusterOptions, Session, Shim, ShimOptions};

use crate::fixing;
use crate::operator::{assert_doctor_passes, failed_checks, places, transfer};
use crate::support::{BINARY, wait_until};
use crate::workload::{Ticker, prepared_session};

/// Where the shim dies, and whether that leaves the move half done.
type Step = (&'static str, bool);

const ADOPT_STEPS: [Step; 4] = [
    ("inserted", true),
    ("adopt-stored", true),
    ("adopt-dropped", true),
    ("adopt-resumed", false),
];
const HANDBACK_STEPS: [Step; 4] = [
    ("handback-marked", true),
    ("handback-created", true),
    ("handback-finished", true),
    ("handback-removed", false),
];

/// Long enough for a window to fall due beyond the one that a ConfigNode runs after a DROP.
const OUTAGE: Duration = Duration::from_secs(2);

fn create_daily(session: &mut Session, id: &str, function: &str) {
    let create = format!(
        "CREATE CQ {id} BEGIN \
         SELECT {function}(kwh) INTO root.plant.daily({id}) FROM root.plant.meter GROUP BY(1d) END"
    );
    session.execute(&create).unwrap();
}

/// `command` ends with the id of the one CQ to be moved.
fn kill_and_repeat(shim: &mut Shim, command: &[&str], (point, leaves_half): Step) {
    let id = *command.last().unwrap();
    shim.options.env = vec![("CQ_SHIM_TEST_CRASH".to_owned(), point.to_owned())];
    shim.restart().unwrap();
    shim.wait_for_open_gate().unwrap();
    // A handback waits for a CQ whose last run failed, as one can on a busy machine.
    wait_until(point, || shim.run(command).is_err() && !shim.is_running());
    thread::sleep(OUTAGE);

    shim.options.env.clear();
    shim.restart().unwrap();
    shim.wait_for_open_gate().unwrap();
    let strays = failed_checks(shim).remove("strays").unwrap_or_default();
    let reported = strays.contains(&format!("{id:?} is half"));
    assert_eq!(reported, leaves_half, "{point}: {strays}");
    let outcome = transfer(shim, command);
    assert!(outcome[id].done, "{point}: {outcome:?}");
}

fn adopt_what_the_snapshot_vouches_for(cluster: &Cluster, shim: &Shim, home: &str) {
    let outcome = transfer(shim, &["adopt", home]);
    for (id, done, detail) in [
        ("dropped", true, "dropped since the snapshot"),
        ("newer", false, "newer than the snapshot"),
        ("replaced", false, "newer than the snapshot"),
        ("t0", true, "already in the shim"),
        (fixing::ID, true, "keeps its 30-day months"),
    ] {
        let said = &outcome[id];
        assert!(
            said.done == done && said.detail.contains(detail),
            "{said:?}"
        );
    }
    let (ours, theirs) = places(cluster, shim);
    assert_eq!(ours, [fixing::ID, "t0", "t1", "t2", "t3"]);
    assert_eq!(theirs, ["newer", "replaced"]);
}

#[test]
fn moves_that_are_killed_and_repeated_leave_each_cq_in_one_place_and_lose_no_window() {
    let _turn = crate::one_cluster_at_a_time();
    let mut cluster = Cluster::start(&ClusterOptions::default()).unwrap();
    let mut session = prepared_session(&cluster);
    let tickers = ["t0", "t1", "t2", "t3"].map(|id| Ticker::create(&mut session, id));
    create_daily(&mut session, "dropped", "avg");
    create_daily(&mut session, "replaced", "avg");
    fixing::create_on_stock(&cluster);

    // The restart writes the snapshot, and then the ConfigNode's CQs change.
    let mut options = ShimOptions::new(BINARY);
    options.args = vec!["--manage=calendar".to_owned()];
    let mut shim = cluster.put_behind_shim(0, options).unwrap();
    let home = cluster.config_nodes[0].home().to_str().unwrap();
    shim.wait_for_open_gate().unwrap();
    session.execute("DROP CQ dropped").unwrap();
    session.execute("DROP CQ replaced").unwrap();
    create_daily(&mut session, "replaced", "sum");
    create_daily(&mut session, "newer", "avg");
    assert!(failed_checks(&shim)["strays"].contains("30-day months"));

    for (ticker, step) in tickers.iter().zip(ADOPT_STEPS) {
        kill_and_repeat(&mut shim, &["adopt", home, &ticker.id], step);
    }
    adopt_what_the_snapshot_vouches_for(&cluster, &shim, home);
    for ticker in &tickers {
        ticker.assert_no_window_is_missing(&mut session);
    }

    fixing::assert_stays_fixed(&cluster, &shim);
    fixing::fix_as_snapshot_show_says(&cluster, &shim);
    assert_doctor_passes(&shim);

    for (ticker, step) in tickers.iter().zip(HANDBACK_STEPS) {
        kill_and_repeat(&mut shim, &["handback", &ticker.id], step);
    }
    let left: Vec<_> = transfer(&shim, &["handback"]).into_values().collect();
    assert!(
        matches!(&left[..], [cq] if cq.id == fixing::ID && !cq.done && cq.detail.contains("a calendar CQ")),
        "{left:?}"
    );
    let (ours, theirs) = places(&cluster, &shim);
    assert_eq!(ours, [fixing::ID]);
    assert_eq!(theirs, ["newer", "replaced", "t0", "t1", "t2", "t3"]);
    for ticker in &tickers {
        ticker.assert_no_window_is_missing(&mut session);
    }
    assert_doctor_passes(&shim);
}
