//! A table CQ's backfill beside one hand-written `INSERT INTO … SELECT` and FLUSH, on a real DataNode.

use std::ops::Range;
use std::time::Instant;

use iotdb_cq_shim::internals::lab::{Session, Value};

use crate::backfill::{PEER, Period};
use crate::cqs::MINUTE_MS;
use crate::figures::{Figures, Target};
use crate::setting;
use crate::stage::{Side, Stage};
use crate::year::{JANUARY, YEAR, ZONE};

const STEP_MS: i64 = 15 * MINUTE_MS;

fn meters() -> i64 {
    setting("CQ_SHIM_BENCH_METERS", 200) as i64
}

fn reading(time_ms: i64) -> i64 {
    time_ms / STEP_MS % 997
}

fn in_tables(mut session: Session) -> Session {
    session.execute("SET SQL_DIALECT = TABLE").unwrap();
    session
}

fn load(session: &mut Session) {
    let mut run = |sql: &str| drop(session.execute(sql).unwrap());
    run("CREATE DATABASE energy");
    run("CREATE TABLE energy.readings (meter STRING TAG, kwh DOUBLE FIELD)");
    let into = "INSERT INTO energy.readings (time, meter, kwh)";
    let rows = YEAR
        .step_by(STEP_MS as usize)
        .map(|time| format!("({time}, '0', {})", reading(time)));
    for some in Vec::from_iter(rows).chunks(2_000) {
        run(&format!("{into} VALUES {}", some.join(",")));
    }
    for meter in 1..meters() {
        run(&format!(
            "{into} SELECT time, '{meter}', kwh + {meter} FROM energy.readings WHERE meter = '0'"
        ));
    }
    run("FLUSH energy");
}

/// Fills a fresh database, checks every row, and returns the seconds.
fn trial(stage: &mut Stage, period: Period, side: Side, range: Range<i64>) -> f64 {
    let (name, Range { start, end }) = (stage.fresh_name(), &range);
    let login = stage.cluster.root(ZONE);
    let mut sql_port = in_tables(Session::open(stage.shim().sql_endpoint(), &login).unwrap());
    let mut session = in_tables(stage.session(ZONE));
    let body = |bin: &str, filter: &str| {
        format!(
            "INSERT INTO {name}.sums (time, meter, kwh) SELECT date_bin({bin}), meter, sum(kwh) \
             FROM energy.readings {filter} GROUP BY 1, meter"
        )
    };
    // So that its regions and its devices exist.
    for sql in [
        format!("CREATE DATABASE {name}"),
        format!("CREATE TABLE {name}.sums (meter STRING TAG, kwh DOUBLE FIELD)"),
        format!(
            "INSERT INTO {name}.sums SELECT time - 1ms, meter, kwh FROM energy.readings WHERE time = {start}"
        ),
        format!("FLUSH {name}"),
    ] {
        session.execute(&sql).unwrap();
    }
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
    assert_eq!(rows.len() as i64, (edges.len() as i64 - 1) * meters());
    for row in rows {
        let [Value::Int(time), Value::Int(meter), Value::Float(sum)] = row.values[..] else {
            panic!("{row:?}");
        };
        let times = time..edges[edges.binary_search(&time).unwrap() + 1];
        let right: i64 = times
            .step_by(STEP_MS as usize)
            .map(|time| reading(time) + meter)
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
    if stage.round == 1 {
        stage.set_up_idle_shim();
        stage.log_in();
        load(&mut in_tables(stage.session(ZONE)));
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
            meters()
        );
        figures.add(&work, PEER, Target::RatioAtMost(1.2), seconds);
    }
}
