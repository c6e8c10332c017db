//! A year's backfill of the peak hours, beside that of all hours.

use std::time::Instant;

use iotdb_cq_shim::internals::lab::Session;

use crate::backfill::Period;
use crate::figures::{Figures, Target};
use crate::stage::{Side, Stage};
use crate::support::stand_in::HOUR_MS;
use crate::year::{self, YEAR, ZONE};

pub const PEER: &str = "all hours";

/// The year begins on a Sunday, and the clocks change on Sundays.
fn is_peak(midnights: &[i64], time_ms: i64) -> bool {
    let day = midnights.partition_point(|midnight| *midnight <= time_ms) - 1;
    (1..=5).contains(&(day % 7)) && (7..23).contains(&((time_ms - midnights[day]) / HOUR_MS))
}

fn trial(stage: &mut Stage, (period, edges): (&str, &[i64]), has_hours: bool) -> f64 {
    let (meters, id) = (Period::Hour.meters(), stage.fresh_name());
    let (mut session, target) = (stage.session(ZONE), format!("root.{id}"));
    meters.prepare(&mut session, &target, YEAR.start);
    let options = if has_hours {
        "WITH (during = 'Mon-Fri 07:00-23:00')"
    } else {
        ""
    };
    let (body, root) = (meters.sums(&target, period), stage.cluster.root(ZONE));
    let mut sql_port = Session::open(stage.shim().sql_endpoint(), &root).unwrap();
    let create = format!("CREATE CQ {id} RESAMPLE EVERY {period} {options} BEGIN {body} END");
    sql_port.execute(&create).unwrap();

    let (from, to, began) = (YEAR.start.to_string(), YEAR.end.to_string(), Instant::now());
    let backfill = ["backfill", &id, "--from", &from, "--to", &to];
    stage.shim().run(&backfill).unwrap();
    let seconds = began.elapsed().as_secs_f64();

    let midnights = year::midnights();
    meters.check_times(&mut session, &target, edges, |time| {
        !has_hours || is_peak(&midnights, time)
    });
    session.execute(&format!("DROP CQ {id}")).unwrap();
    session.execute(&format!("DROP DATABASE {target}")).unwrap();
    seconds
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    if stage.round == 1 {
        Period::Hour.warm_up(stage);
    }
    let (days, months, whole) = (year::midnights(), year::firsts(), [YEAR.start, YEAR.end]);
    for (name, periods) in [
        ("local days", ("1day", &days[..])),
        ("months", ("1mo", &months)),
        ("one row", ("1y", &whole)),
    ] {
        let seconds = stage.both(|stage, side| trial(stage, periods, side == Side::Shim));
        let count = Period::Hour.meters().count;
        let work = format!("Peak hours of a year, {count} meters, {name}: seconds");
        figures.add(&work, PEER, Target::RatioAtMost(3.0), seconds);
    }
}
