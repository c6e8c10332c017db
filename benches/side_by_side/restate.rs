//! A backfill that changes every figure of a year, beside the first backfill of that year.

use std::time::Instant;

use iotdb_cq_shim::internals::lab::{Etcd, Scratch, Session};

use crate::backfill::Period;
use crate::figures::{Figures, Target};
use crate::meters::even_edges;
use crate::stage::{Side, Stage};
use crate::support::stand_in::HOUR_MS;
use crate::usage::peak_mb;
use crate::year::{YEAR, ZONE};

const PEER: &str = "first backfill";

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    if stage.round == 1 {
        Period::Hour.warm_up(stage);
    }
    measure(stage, figures, "SQLite");
    if cfg!(feature = "etcd") {
        let scratch = Scratch::new().unwrap();
        let etcd = Etcd::start(scratch.path()).unwrap();
        stage.shim_options.args = vec![format!("--etcd={}", etcd.url())];
        measure(stage, figures, "etcd");
        stage.shim_options.args.clear();
    }
    stage.set_up(Side::Shim, Vec::new);
}

fn measure(stage: &mut Stage, figures: &mut Figures, store: &str) {
    // The log of the round before would count against this one's limit.
    stage.set_up(Side::Shim, Vec::new);
    stage.log_in();
    let (meters, mut session) = (Period::Hour.meters(), stage.session(ZONE));
    let (restated, fresh) = (stage.fresh_name(), stage.fresh_name());
    let edges = even_edges(&YEAR, HOUR_MS);
    for id in [&restated, &fresh] {
        meters.prepare(&mut session, &format!("root.{id}"), YEAR.start);
    }
    let mut backfill = |id: &str, formula: &str| {
        let body = meters
            .sums(&format!("root.{id}"), "1h")
            .replace("sum(s)", formula);
        backfill(stage, id, &body)
    };
    // A DataNode takes far longer over a formula than over a plain sum, so each has its own peer.
    let priced = (
        backfill(&restated, "sum(s) * 2 + 1"),
        backfill(&restated, "sum(s) * 3 + 2"),
    );
    let plain = (backfill(&fresh, "sum(s)"), backfill(&restated, "sum(s)"));

    let changed = format!("changed {} value", meters.count * (edges.len() - 1));
    for (query, (first, again)) in [("prices", priced), ("sums", plain)] {
        assert!(again.said.contains(&changed), "{}", again.said);
        let work = format!(
            "Restating a year, {} meters, hourly {query}, {store}",
            meters.count
        );
        let (time, memory) = (format!("{work}: seconds"), format!("{work}: peak MB"));
        figures.add(
            &time,
            PEER,
            Target::RatioAtMost(3.0),
            (again.seconds, first.seconds),
        );
        figures.add(
            &memory,
            PEER,
            Target::None,
            (again.megabytes, first.megabytes),
        );
    }
    for id in [restated, fresh] {
        meters.check(&mut session, &format!("root.{id}"), &edges);
        session.execute(&format!("DROP CQ {id}")).unwrap();
        session
            .execute(&format!("DROP DATABASE root.{id}"))
            .unwrap();
    }
}

struct Trial {
    seconds: f64,
    megabytes: f64,
    said: String,
}

fn backfill(stage: &mut Stage, id: &str, body: &str) -> Trial {
    let create = format!("CREATE OR REPLACE CQ {id} RESAMPLE EVERY 1h BEGIN {body} END");
    let root = stage.cluster.root(ZONE);
    let mut sql_port = Session::open(stage.shim().sql_endpoint(), &root).unwrap();
    sql_port.execute(&create).unwrap();
    // A new process has a new peak.
    stage.restart_shim();
    let (from, to, began) = (YEAR.start.to_string(), YEAR.end.to_string(), Instant::now());
    let args = ["backfill", id, "--from", &from, "--to", &to];
    let output = stage.shim().command(&args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    Trial {
        seconds: began.elapsed().as_secs_f64(),
        megabytes: peak_mb(stage.pid()),
        said: String::from_utf8(output.stdout).unwrap(),
    }
}
