//! A meter with a few readings, and a monthly CQ over it.

use iotdb_cq_shim::internals::lab::{Session, Shim};

use crate::support::stand_in::at;

pub const MONTHLY: &str =
    "RESAMPLE EVERY 1mo BEGIN SELECT sum(s) INTO root.out.m(s) FROM root.db.m GROUP BY(1mo) END";

/// Two are a millisecond apart, in different months.
pub fn load(session: &mut Session) {
    let february = at("2024-02-01");
    let points = [
        (at("2024-01-15"), 10),
        (february - 1, 5),
        (february, 7),
        (at("2024-02-29"), 20),
    ];
    session.insert("root.db.m", points).unwrap();
}

pub fn backfill(shim: &Shim) {
    shim.run(&["backfill", "m", "--from", "2024-01", "--to", "2024-03"])
        .unwrap();
}

pub fn rows(session: &mut Session) -> Vec<(i64, f64)> {
    let rows = session
        .execute("SELECT s FROM root.out.m")
        .unwrap()
        .into_iter();
    rows.map(|row| (row.time, row.values[0].number().unwrap()))
        .collect()
}

pub fn sums(january: f64) -> [(i64, f64); 2] {
    [(at("2024-01-01"), january), (at("2024-02-01"), 27.0)]
}
