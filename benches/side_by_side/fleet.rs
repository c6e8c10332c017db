//! One CQ over thousands of devices, beside hand-written queries.

use std::time::Instant;

use iotdb_cq_shim::internals::lab::Session;

use crate::backfill::PEER;
use crate::figures::{Figures, Target};
use crate::meters::Meters;
use crate::stage::Stage;
use crate::support::stand_in::HOUR_MS;
use crate::year::{JANUARY, ZONE};

const FLEETS: [(&str, usize); 2] = [("root.town", 2_000), ("root.city", 20_000)];

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    for (database, count) in FLEETS {
        let meters = Meters {
            database,
            count,
            step_ms: 6 * HOUR_MS,
        };
        stage.set_up_idle_shim();
        if stage.loaded.insert(database) {
            meters.load(
                &mut stage.session(ZONE),
                JANUARY.start - meters.step_ms..JANUARY.end,
            );
        }
        stage.log_in();
        measure(stage, figures, &meters);
        stage.shim().options.args.clear();
        stage.restart_shim();
    }
}

fn measure(stage: &mut Stage, figures: &mut Figures, meters: &Meters) {
    let (mut session, target) = (stage.session(ZONE), format!("root.{}", stage.fresh_name()));
    let (from, to) = (JANUARY.start.to_string(), JANUARY.end.to_string());
    let (database, group_by) = (meters.database, format!("[{from}, {to}), 1d"));
    let mut add = |work: &str, peer, target, pair| {
        let work = format!("A month of days, {} meters, {work}: seconds", meters.count);
        figures.add(&work, peer, target, pair);
    };

    meters.prepare(&mut session, &target, JANUARY.start);
    let query = seconds(|| {
        session.execute(&meters.sums(&target, &group_by)).unwrap();
        session.execute(&format!("FLUSH {target}")).unwrap();
    });
    let selects = seconds(|| {
        for select in [
            format!("SELECT sum(s) FROM {database}.* GROUP BY({group_by}) ALIGN BY DEVICE"),
            format!("SELECT total FROM {target}.* WHERE time >= {from} ALIGN BY DEVICE"),
        ] {
            assert_eq!(session.execute(&select).unwrap().len(), 31 * meters.count);
        }
    });
    session.execute(&format!("DROP DATABASE {target}")).unwrap();

    meters.prepare(&mut session, &target, JANUARY.start);
    let login = stage.cluster.root(ZONE);
    let mut sql_port = Session::open(stage.shim().sql_endpoint(), &login).unwrap();
    let mut create = |id: &str, body: String| {
        let statement = format!("CREATE CQ {id} BEGIN {body} END");
        sql_port.execute(&statement).unwrap();
    };
    let mut command = |args: &[&str]| seconds(|| drop(stage.shim().run(args).unwrap()));
    let backfill = |id| ["backfill", id, "--from", &from, "--to", &to];
    create("days", meters.sums(&target, "1day"));
    let first = command(&backfill("days"));
    meters.check_totals(&mut session, &format!("{target}.*"), "total", JANUARY);
    add(
        "first backfill",
        PEER,
        Target::RatioAtMost(1.0),
        (first, query),
    );
    let again = command(&backfill("days"));
    add(
        "repeated backfill",
        PEER,
        Target::RatioAtMost(1.5),
        (again, query),
    );
    let verify = command(&["verify", "days"]);
    add(
        "verify",
        "two SELECTs",
        Target::RatioAtMost(1.2),
        (verify, selects),
    );

    let into = format!("INTO {target}.${{2}}(month) FROM {target}.*");
    create(
        "months",
        format!("SELECT sum(total) {into} GROUP BY(1mo) ALIGN BY DEVICE"),
    );
    command(&backfill("months"));
    command(&["verify", "months", "--quick"]);
    let (device, late) = (format!("{database}.m7"), JANUARY.start + 1);
    let month = |session: &mut Session| {
        let rows = session.execute(&format!("SELECT month FROM {target}.m7"));
        rows.unwrap()[0].values[0].number().unwrap()
    };
    let before = month(&mut session);
    session.insert(&device, [(late, 1)]).unwrap();
    let found = command(&["verify", "months", "--quick", "--repair"]);
    assert_eq!(month(&mut session), before + 1.0);
    add(
        "finding and repairing a late reading",
        PEER,
        Target::None,
        (found, query),
    );
    let delete = format!("DELETE FROM {device}.s WHERE time = {late}");
    session.execute(&delete).unwrap();
    let known = command(&["verify", "months", "--repair", "--only", &device]);
    assert_eq!(month(&mut session), before);
    add(
        "repairing a known meter",
        PEER,
        Target::None,
        (known, query),
    );

    for id in ["months", "days"] {
        sql_port.execute(&format!("DROP CQ {id}")).unwrap();
    }
    session.execute(&format!("DROP DATABASE {target}")).unwrap();
}
