//! A monthly CQ from before the shim, fixed as docs/managing.md describes. These are steps of
//! the test in `transfers`, which has the cluster for them.

use iotdb_cq_shim::internals::lab::{Cluster, Session, Shim};

use crate::operator::{failed_checks, shim_cqs};
use crate::support::wait_until;
use crate::workload::session;

pub const ID: &str = "monthly";
const ZONE: &str = "Asia/Shanghai";

const DAY_MS: i64 = 86_400_000;
/// 2024-01-01 00:00 in `ZONE`.
const NEW_YEAR_MS: i64 = 1_704_038_400_000;

/// The series gets one point a day, so a window's count is its length in days.
pub fn create_on_stock(cluster: &Cluster) {
    let mut session = session(cluster, ZONE);
    // A DataNode takes this statement only while its source doesn't exist.
    let create = format!(
        "CREATE CQ {ID} RESAMPLE EVERY 1mo BOUNDARY 2024-01-01T00:00:00+08:00 BEGIN \
         SELECT count(s) INTO root.plant.months(days) FROM root.plant.days GROUP BY(1mo) END"
    );
    session.execute(&create).unwrap();
    let points = (0..120).map(|day| format!("({}, 1.0)", NEW_YEAR_MS + day * DAY_MS));
    let points = points.collect::<Vec<_>>().join(", ");
    let insert = format!("INSERT INTO root.plant.days(time, s) VALUES {points}");
    session.execute(&insert).unwrap();
}

/// Backfills the first quarter, and returns each row as its day of the year and its count.
fn first_quarter(cluster: &Cluster, shim: &Shim) -> Vec<(i64, i64)> {
    let backfill = [
        "backfill",
        ID,
        "--from",
        "2024-01-01",
        "--to",
        "2024-04-01",
        "--force",
    ];
    shim.run(&backfill).unwrap();
    let select = "SELECT days FROM root.plant.months WHERE time < 2024-04-01T00:00:00";
    let rows = session(cluster, ZONE).execute(select).unwrap().into_iter();
    rows.map(|row| {
        let count = row.values[0].number().unwrap() as i64;
        ((row.time - NEW_YEAR_MS) / DAY_MS, count)
    })
    .collect()
}

fn is_calendar(shim: &Shim) -> bool {
    let cqs = shim_cqs(shim);
    cqs.iter().find(|cq| cq.id == ID).unwrap().calendar
}

pub fn assert_stays_fixed(cluster: &Cluster, shim: &Shim) {
    assert!(!is_calendar(shim));
    wait_until("doctor's finding", || {
        format!("{:?}", failed_checks(shim)).contains("its months are 30 days long")
    });
    // The DataNode ends February's bucket by the calendar, a day short of the 30-day window.
    let drifting = [(0, 30), (30, 29), (59, 1), (60, 30)];
    assert_eq!(first_quarter(cluster, shim), drifting);
}

pub fn fix_as_snapshot_show_says(cluster: &Cluster, shim: &Shim) {
    let mut show = std::process::Command::new(&shim.options.binary);
    show.args(["snapshot", "show"]);
    let printed = show.arg(cluster.config_nodes[0].home()).output().unwrap();
    let printed = String::from_utf8(printed.stdout).unwrap();
    let (_, statements) = printed.split_once("As user \"root\":\n").expect(&printed);

    let mut session = Session::open(shim.sql_endpoint(), &cluster.root("UTC")).unwrap();
    for statement in statements.lines() {
        session.execute(statement).unwrap();
    }
    assert!(is_calendar(shim));
    let delete = "DELETE FROM root.plant.months.days WHERE time >= 2024-01-01T00:00:00+08:00";
    session.execute(delete).unwrap();
    assert_eq!(first_quarter(cluster, shim), [(0, 31), (31, 29), (60, 31)]);
}
