//! A table CQ's backfill beside one hand-written `INSERT INTO … SELECT` and FLUSH, on a real DataNode.

use std::ops::Range;
use std::time::Instant;

use iotdb_cq_shim::internals::lab::{Session, Value};

use crate::backfill::{PEER, Period};
use crate::figures::{Figures, Target};
use crate::meters::Meters;
use crate::stage::{Side, Stage};
use crate::year::{JANUARY, YEAR, ZONE};

pub fn in_tables(mut session: Session) -> Session {
    session.execute("SET SQL_DIALECT = TABLE").unwrap();
    session
}

fn database(meters: &Meters) -> &str {
    meters.database.trim_start_matches("root.")
}

/// The table with the same readings as the tree has of these meters.
pub fn readings(meters: &Meters) -> String {
    format!("{}.readings", database(meters))
}

pub fn load(session: &mut Session, meters: &Meters, times: Range<i64>) {
    let (database, table) = (database(meters), readings(meters));
    let mut run = |sql: &str| drop(session.execute(sql).unwrap());
    run(&format!("CREATE DATABASE {database}"));
    run(&format!(
        "CREATE TABLE {table} (meter STRING TAG, kwh DOUBLE FIELD)"
    ));
    let into = format!("INSERT INTO {table} (time, meter, kwh)");
    let rows =
        (meters.times(times)).map(|time| format!("({time}, '0', {})", meters.reading(0, time)));
    for some in Vec::from_iter(rows).chunks(2_000) {
        run(&format!("{into} VALUES {}", some.join(",")));
    }
    for meter in 1..meters.count {
        run(&format!(
            "{into} SELECT time, '{meter}', kwh + {meter} FROM {table} WHERE meter = '0'"
        ));
    }
    run(&format!("FLUSH {database}"));
}

/// Makes a fresh `target` with its regions and devices, from the readings at `from_ms`.
pub fn prepare(session: &mut Session, meters: &Meters, target: &str, from_ms: i64) {
    for sql in [
        format!("CREATE DATABASE {target}"),
        format!("CREATE TABLE {target}.sums (meter STRING TAG, kwh DOUBLE FIELD)"),
        format!(
            "INSERT INTO {target}.sums SELECT time - 1ms, meter, kwh FROM {} WHERE time = {from_ms}",
            readings(meters)
        ),
        format!("FLUSH {target}"),
    ] {
        session.execute(&sql).unwrap();
    }
}

pub fn sums(meters: &Meters, target: &str, bin: &str, filter: &str) -> String {
    format!(
        "INSERT INTO {target}.sums (time, meter, kwh) SELECT date_bin({bin}), meter, sum(kwh) \
         FROM {} {filter} GROUP BY 1, meter",
        readings(meters)
    )
}

/// Fills a fresh database, checks every row, and returns the seconds.
fn trial(stage: &mut Stage, period: Period, side: Side, range: Range<i64>) -> f64 {
    let (name, Range { start, end }) = (stage.fresh_name(), &range);
    let login = stage.cluster.root(ZONE);
    let mut sql_port = in_tables(Session::open(stage.shim().sql_endpoint(), &login).unwrap());
    let mut session = in_tables(stage.session(ZONE));
    let meters = period.meters();
    let body = |bin: &str, filter: &str| sums(meters, &name, bin, filter);
    prepare(&mut session, meters, &name, *start);
    let length = period.spelling(side);
    if side == Side::Shim {
        let body = body(&format!("{length}, time"), "");
        sql_port
            .execute(&format!("CREATE CQ {name} BEGIN {body} END"))
            .unwrap();
    }

    let began = Instant::now();
    if side == Side::Shim {
        let (from, to) = (start.to_string(), end.to_string());
        stage
            .shim()
            .run(&["backfill", &name, "--from", &from, "--to", &to])
            .unwrap();
    } else {
        let filter = format!("WHERE time >= {start} AND time < {end}");
        session
            .execute(&body(&format!("{length}, time, {start}"), &filter))
            .unwrap();
        session.execute(&format!("FLUSH {name}")).unwrap();
    }
    let seconds = began.elapsed().as_secs_f64();

    let edges = period.edges(side, &range);
    let select =
        format!("SELECT time, CAST(meter AS INT64), kwh FROM {name}.sums WHERE time >= {start}");
    let rows = session.execute(&select).unwrap();
    assert_eq!(rows.len(), (edges.len() - 1) * meters.count);
    for row in rows {
        let [Value::Int(time), Value::Int(meter), Value::Float(sum)] = row.values[..] else {
            panic!("{row:?}");
        };
        let times = time..edges[edges.binary_search(&time).unwrap() + 1];
        let right: i64 = meters
            .times(times)
            .map(|time| meters.reading(meter as usize, time))
            .sum();
        assert_eq!(sum, right as f64, "{row:?}");
    }
    sql_port
        .execute(&format!("DROP CQ IF EXISTS {name}"))
        .unwrap();
    session.execute(&format!("DROP DATABASE {name}")).unwrap();
    seconds
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    let meters = Period::Hour.meters();
    if stage.round == 1 {
        stage.set_up_idle_shim();
        stage.log_in();
        load(&mut in_tables(stage.session(ZONE)), meters, YEAR);
    }
    for (period, name) in [
        (Period::Hour, "hours"),
        (Period::Day, "local days"),
        (Period::Month, "months"),
    ] {
        if stage.round == 1 {
            stage.both(|stage, side| trial(stage, period, side, JANUARY));
        }
        let seconds = stage.both(|stage, side| trial(stage, period, side, YEAR));
        let work = format!(
            "Backfill of a year in a table, {} meters, {name}: seconds",
            meters.count
        );
        figures.add(&work, PEER, Target::RatioAtMost(1.2), seconds);
    }
}
