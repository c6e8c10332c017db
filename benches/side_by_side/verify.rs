//! `verify` of a year beside the hand-written SELECTs of the source and the target.

use std::time::Instant;

use iotdb_cq_shim::internals::lab::Session;

use crate::backfill::Period;
use crate::figures::{Figures, Target};
use crate::stage::{Side, Stage};
use crate::usage::peak_mb;
use crate::year::{YEAR, ZONE};

const PERIODS: [(Period, &str); 3] = [
    (Period::Hour, "hours"),
    (Period::Day, "local days"),
    (Period::Month, "months"),
];

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    if stage.round == 1 {
        Period::Hour.warm_up(stage);
    }
    stage.set_up_idle_shim();
    let root = stage.cluster.root(ZONE);
    stage.log_in();
    for (period, name) in PERIODS {
        let (meters, id) = (period.meters(), stage.fresh_name());
        let (mut session, target) = (stage.session(ZONE), format!("root.{id}"));
        let (start, end, every) = (YEAR.start, YEAR.end, period.spelling(Side::Shim));
        let create = format!("CREATE CQ {id} BEGIN {} END", meters.sums(&target, every));
        Session::open(stage.shim().sql_endpoint(), &root)
            .unwrap()
            .execute(&create)
            .unwrap();
        let backfill = [
            "backfill",
            &id,
            "--from",
            &start.to_string(),
            "--to",
            &end.to_string(),
        ];
        stage.shim().run(&backfill).unwrap();

        let group_by = format!("[{start}, {end}), {}", period.spelling(Side::Stock));
        let selects = [
            format!(
                "SELECT sum(s) FROM {}.* GROUP BY({group_by}) ALIGN BY DEVICE",
                meters.database
            ),
            format!("SELECT total FROM {target}.* WHERE time >= {start} AND time < {end}"),
        ];
        let mut trial = |stage: &mut Stage, side| {
            // A new process has a new peak, and has yet to learn how much one query may cover.
            stage.restart_shim();
            // The DataNode takes a second to replace its broken connection to the shim.
            session
                .execute(&format!("SHOW DEVICES {target}.*"))
                .unwrap();
            let (cpu, began) = (stage.cpu_seconds(), Instant::now());
            if side == Side::Shim {
                let output = stage.shim().command(&["verify", &id]).output().unwrap();
                assert!(
                    String::from_utf8_lossy(&output.stdout).contains("are right"),
                    "{output:?}"
                );
            } else {
                assert!(
                    selects
                        .iter()
                        .all(|sql| !session.execute(sql).unwrap().is_empty())
                );
            }
            let seconds = began.elapsed().as_secs_f64();
            stage.print_cores(side, cpu, seconds);
            (seconds, peak_mb(stage.pid()))
        };
        stage.both(&mut trial);
        let (ours, theirs) = stage.both(&mut trial);
        let work = format!("Verify of a year, {} meters, {name}", meters.count);
        figures.add(
            &format!("{work}: seconds"),
            "two SELECTs",
            Target::RatioAtMost(0.8),
            (ours.0, theirs.0),
        );
        if matches!(period, Period::Hour) {
            figures.add(
                &format!("{work}: peak MB"),
                "idle shim",
                Target::None,
                (ours.1, theirs.1),
            );
        }
        session.execute(&format!("DROP CQ {id}")).unwrap();
        session.execute(&format!("DROP DATABASE {target}")).unwrap();
    }
    stage.shim().options.args.clear();
    stage.restart_shim();
}
