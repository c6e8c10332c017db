//! A backfill beside one hand-written `SELECT … INTO` and FLUSH, on a real DataNode.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Instant;

use iotdb_cq_shim::internals::cq::RunKind;
use iotdb_cq_shim::internals::lab::Session;

use crate::cqs::{DAY_MS, MINUTE_MS, now_ms};
use crate::figures::{Figures, Target};
use crate::meters::{Meters, even_edges};
use crate::setting;
use crate::stage::{Side, Stage};
use crate::support::stand_in::HOUR_MS;
use crate::usage::peak_mb;
use crate::year::{self, JANUARY, YEAR, ZONE};

pub const PEER: &str = "one query";
const TARGET: Target = Target::RatioAtMost(1.5);
/// What the allocator may keep by chance.
const MEMORY_NOISE_MB: f64 = 2.0;

static METERS: LazyLock<Meters> = LazyLock::new(|| Meters {
    database: "root.meters",
    count: setting("CQ_SHIM_BENCH_METERS", 200),
    step_ms: 15 * MINUTE_MS,
});
const FAST_METER: Meters = Meters {
    database: "root.fast",
    count: 1,
    step_ms: MINUTE_MS,
};

#[derive(Clone, Copy)]
pub enum Period {
    Minute,
    Hour,
    Day,
    Month,
}

pub struct Trial {
    /// By the wall clock, in ms.
    pub during: Range<i64>,
    pub seconds: f64,
    shim_peak_mb: f64,
}

impl Period {
    pub fn meters(self) -> &'static Meters {
        match self {
            Self::Minute => &FAST_METER,
            _ => &METERS,
        }
    }

    /// IoTDB has no local day, so the hand-written query gets the nearest thing.
    pub fn spelling(self, side: Side) -> &'static str {
        match (self, side) {
            (Self::Minute, _) => "1m",
            (Self::Hour, _) => "1h",
            (Self::Day, Side::Shim) => "1day",
            (Self::Day, Side::Stock) => "1d",
            (Self::Month, _) => "1mo",
        }
    }

    pub fn edges(self, side: Side, range: &Range<i64>) -> Vec<i64> {
        let mut edges = match (self, side) {
            (Self::Minute, _) => even_edges(range, MINUTE_MS),
            (Self::Hour, _) => even_edges(range, HOUR_MS),
            (Self::Day, Side::Shim) => year::midnights(),
            (Self::Day, Side::Stock) => even_edges(range, DAY_MS),
            (Self::Month, _) => year::firsts(),
        };
        edges.retain(|edge| *edge <= range.end);
        edges
    }

    /// Sets up a shim and the readings, and warms the DataNode up with both sides' work.
    pub fn warm_up(self, stage: &mut Stage) {
        stage.set_up_idle_shim();
        let meters = self.meters();
        if stage.loaded.insert(meters.database) {
            let range = YEAR.start - meters.step_ms..YEAR.end;
            meters.load(&mut stage.session(ZONE), range);
        }
        stage.both(|stage, side| self.trial(stage, side, JANUARY));
    }

    /// Fills a fresh database, and checks every row.
    pub fn trial(self, stage: &mut Stage, side: Side, range: Range<i64>) -> Trial {
        let (meters, period) = (self.meters(), self.spelling(side));
        let (mut session, name) = (stage.session(ZONE), stage.fresh_name());
        let (target, Range { start, end }) = (format!("root.{name}"), &range);
        meters.prepare(&mut session, &target, *start);
        let login = stage.cluster.root(ZONE);
        let mut sql_port = Session::open(stage.shim().sql_endpoint(), &login).unwrap();
        if side == Side::Shim {
            let body = meters.sums(&target, period);
            let create = format!("CREATE CQ {name} RESAMPLE EVERY {period} BEGIN {body} END");
            sql_port.execute(&create).unwrap();
        }

        let (cpu, began_ms, began) = (stage.cpu_seconds(), now_ms(), Instant::now());
        if side == Side::Shim {
            let (from, to) = (start.to_string(), end.to_string());
            let args = ["backfill", &name, "--from", &from, "--to", &to];
            let output = stage.shim().command(&args).output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success(), "{errors}");
        } else {
            let query = meters.sums(&target, &format!("[{start}, {end}), {period}"));
            session.execute(&query).unwrap();
            session.execute(&format!("FLUSH {target}")).unwrap();
        }
        let trial = Trial {
            seconds: began.elapsed().as_secs_f64(),
            during: began_ms..now_ms(),
            shim_peak_mb: peak_mb(stage.pid()),
        };
        stage.print_cores(side, cpu, trial.seconds);

        meters.check(&mut session, &target, &self.edges(side, &range));
        if side == Side::Shim {
            print_runs(stage, &name, &trial);
            sql_port.execute(&format!("DROP CQ {name}")).unwrap();
        }
        session.execute(&format!("DROP DATABASE {target}")).unwrap();
        trial
    }
}

/// Where the time went. The rest is the command's start, the flush and the store.
fn print_runs(stage: &mut Stage, id: &str, trial: &Trial) {
    let mut runs = stage.admin().history(id).unwrap().runs;
    runs.retain(|run| run.kind == RunKind::Backfill);
    runs.sort_by_key(|run| run.start);
    let windows = Vec::from_iter(runs.iter().map(|run| run.windows));
    let ms = Vec::from_iter(runs.iter().map(|run| run.duration_ms));
    let calls: u32 = runs.iter().map(|run| run.attempts).sum();
    let rest_ms = trial.seconds * 1e3 - ms.iter().sum::<u64>() as f64;
    eprintln!("{calls} calls of {windows:?} windows took {ms:?} ms, and the rest {rest_ms:.0} ms");
}

fn over_a_year(stage: &mut Stage, figures: &mut Figures, period: Period, name: &str) {
    if stage.round == 1 {
        period.warm_up(stage);
    }
    let (ours, theirs) = stage.both(|stage, side| period.trial(stage, side, YEAR).seconds);
    let meters = period.meters().count;
    let work = format!("Backfill of a year, {meters} meters, {name}: seconds");
    let most = if matches!(period, Period::Hour) {
        0.6
    } else {
        1.0
    };
    figures.add(&work, PEER, Target::RatioAtMost(most), (ours, theirs));
}

pub fn hours(stage: &mut Stage, figures: &mut Figures) {
    over_a_year(stage, figures, Period::Hour, "hours");
}

pub fn days(stage: &mut Stage, figures: &mut Figures) {
    over_a_year(stage, figures, Period::Day, "local days");
}

pub fn months(stage: &mut Stage, figures: &mut Figures) {
    over_a_year(stage, figures, Period::Month, "months");
}

pub fn through_a_login(stage: &mut Stage, figures: &mut Figures) {
    for (period, name) in [(Period::Hour, "hours"), (Period::Month, "months")] {
        if stage.round == 1 {
            period.warm_up(stage);
        }
        let trial = |stage: &mut Stage| period.trial(stage, Side::Shim, YEAR).seconds;
        let seconds = stage.both(|stage, side| match side {
            Side::Shim => stage.through_a_login(trial),
            Side::Stock => trial(stage),
        });
        let meters = period.meters().count;
        let work = format!("Backfill of a year with --connect, {meters} meters, {name}: seconds");
        figures.add(&work, "executeCQ", Target::RatioAtMost(1.2), seconds);
    }
}

pub fn minutes(stage: &mut Stage, figures: &mut Figures) {
    if stage.round == 1 {
        Period::Minute.warm_up(stage);
    }
    let trial = |stage: &mut Stage, side, range| {
        // A new process has a new peak.
        stage.restart_shim();
        Period::Minute.trial(stage, side, range)
    };
    let (ours, theirs) = stage.both(|stage, side| trial(stage, side, YEAR));
    let work = "Backfill of a year of minutes, 1 meter: seconds";
    figures.add(work, PEER, TARGET, (ours.seconds, theirs.seconds));

    let month = trial(stage, Side::Shim, JANUARY);
    let work = "Backfill of a year of minutes, 1 meter: peak MB";
    let peaks = (ours.shim_peak_mb, month.shim_peak_mb);
    figures.add(
        work,
        "a month",
        Target::AbovePeerByUnder(MEMORY_NOISE_MB),
        peaks,
    );
}
