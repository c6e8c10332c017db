//! A backfill that changes every figure of a year, beside the first backfill of that year.

use std::time::Instant;

use iotdb_cq_shim::internals::lab::Session;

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
    // The log of the round before would count against this one's limit.
    stage.set_up(Side::Shim, Vec::new);
    let root = stage.cluster.root(ZONE);
    stage.shim().set_login(&root.user, &root.password).unwrap();
    stage.restart_shim();
    let (meters, id) = (Period::Hour.meters(), stage.fresh_name());
    let (mut session, target) = (stage.session(ZONE), format!("root.{id}"));
    meters.prepare(&mut session, &target, YEAR.start);
    let (from, to) = (YEAR.start.to_string(), YEAR.end.to_string());

    let trial = |stage: &mut Stage, body: &str| {
        let create = format!("CREATE OR REPLACE CQ {id} RESAMPLE EVERY 1h BEGIN {body} END");
        let mut sql_port = Session::open(stage.shim().sql_endpoint(), &root).unwrap();
        sql_port.execute(&create).unwrap();
        // A new process has a new peak.
        stage.restart_shim();
        let began = Instant::now();
        let args = ["backfill", &id, "--from", &from, "--to", &to];
        let output = stage.shim().command(&args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        let said = String::from_utf8(output.stdout).unwrap();
        (began.elapsed().as_secs_f64(), peak_mb(stage.pid()), said)
    };
    let right = meters.sums(&target, "1h");
    let first = trial(stage, &right.replace("sum(s)", "sum(s) * 1.1 + 1"));
    let (seconds, megabytes, said) = trial(stage, &right);

    let edges = even_edges(&YEAR, HOUR_MS);
    meters.check(&mut session, &target, &edges);
    let values = meters.count * (edges.len() - 1);
    assert!(said.contains(&format!("changed {values} value")), "{said}");
    let work = format!("Restating a year, {} meters, hours", meters.count);
    let (time, memory) = (format!("{work}: seconds"), format!("{work}: peak MB"));
    figures.add(&time, PEER, Target::RatioAtMost(3.0), (seconds, first.0));
    figures.add(&memory, PEER, Target::None, (megabytes, first.1));

    session.execute(&format!("DROP CQ {id}")).unwrap();
    session.execute(&format!("DROP DATABASE {target}")).unwrap();
    stage.shim().options.args.clear();
    stage.restart_shim();
}
