//! Finding and repairing one late reading, beside one hand-written query over the year.

use std::thread::sleep;
use std::time::{Duration, Instant};

use iotdb_cq_shim::internals::engine::Health;
use iotdb_cq_shim::internals::lab::Session;

use crate::backfill::{PEER, Period};
use crate::figures::{Figures, Target};
use crate::stage::{Side, Stage};
use crate::support::stand_in::HOUR_MS;
use crate::usage::cpu_us;
use crate::year::{YEAR, ZONE};

/// The watch reads once a minute.
const WATCHED_S: u64 = 120;
/// By then the DataNode has got over the full comparison that follows a start.
const SETTLING: Duration = Duration::from_secs(30);
const WATCH_LIMIT: Duration = Duration::from_secs(600);

fn sql_port(stage: &mut Stage) -> Session {
    let login = stage.cluster.root(ZONE);
    Session::open(stage.shim().sql_endpoint(), &login).unwrap()
}

/// Hours, days and months that have their rows and their summaries.
struct Chain {
    name: String,
    session: Session,
}

impl Chain {
    fn load(stage: &mut Stage) -> Self {
        Period::Hour.warm_up(stage);
        stage.log_in();
        let (name, mut session) = (stage.fresh_name(), sql_port(stage));
        let hours = Period::Hour.meters().sums(&format!("root.{name}"), "1h");
        session
            .execute(&format!("CREATE CQ hours BEGIN {hours} END"))
            .unwrap();
        for (id, source, period) in [("days", "total", "1day"), ("months", "days", "1mo")] {
            let body = format!(
                "SELECT sum({source}) INTO root.{name}.${{2}}({id}) FROM root.{name}.* GROUP BY({period}) ALIGN BY DEVICE"
            );
            session
                .execute(&format!("CREATE CQ {id} BEGIN {body} END"))
                .unwrap();
        }
        let (from, to) = (YEAR.start.to_string(), YEAR.end.to_string());
        stage
            .shim()
            .run(&["backfill", "hours", "--from", &from, "--to", &to])
            .unwrap();
        stage.shim().run(&["verify", "months", "--quick"]).unwrap();
        Self { name, session }
    }

    fn sum(&mut self, figure: &str) -> f64 {
        let rows = self
            .session
            .execute(&format!("SELECT sum({figure}) FROM root.{}.m7", self.name));
        rows.unwrap()[0].values[0].number().unwrap()
    }

    /// Adds a reading of 1 between two others, or takes it out again.
    fn set_reading(&mut self, is_there: bool) {
        let (device, time) = (
            format!("{}.m7", Period::Hour.meters().database),
            YEAR.start + 4_000 * HOUR_MS + 1,
        );
        match is_there {
            true => self.session.insert(&device, [(time, 1)]).unwrap(),
            false => drop(
                self.session
                    .execute(&format!("DELETE FROM {device}.s WHERE time = {time}"))
                    .unwrap(),
            ),
        }
    }

    /// The seconds that a `verify` with these arguments takes to repair it.
    fn repair(&mut self, stage: &mut Stage, args: &[&str]) -> f64 {
        let before = self.sum("months");
        self.set_reading(true);
        let began = Instant::now();
        stage
            .shim()
            .run(&[&["verify", "--repair"], args].concat())
            .unwrap();
        let seconds = began.elapsed().as_secs_f64();
        assert_eq!([self.sum("total"), self.sum("months")], [before + 1.0; 2]);
        self.set_reading(false);
        stage
            .shim()
            .run(&["verify", "months", "--quick", "--repair"])
            .unwrap();
        seconds
    }

    fn remove(mut self, stage: &mut Stage) {
        for id in ["months", "days", "hours"] {
            self.session.execute(&format!("DROP CQ {id}")).unwrap();
        }
        self.session
            .execute(&format!("DROP DATABASE root.{}", self.name))
            .unwrap();
        stage.shim().options.args.clear();
        stage.restart_shim();
    }
}

pub fn repair(stage: &mut Stage, figures: &mut Figures) {
    let (mut chain, meters) = (Chain::load(stage), Period::Hour.meters().count);
    let query = Period::Hour.trial(stage, Side::Stock, YEAR).seconds;
    let hour = (YEAR.start + 4_000 * HOUR_MS).to_string();
    let next = (YEAR.start + 4_001 * HOUR_MS).to_string();
    chain.repair(stage, &["hours", "--quick"]);
    for (work, args, target) in [
        (
            "found in hours",
            &["hours", "--quick"][..],
            Target::RatioAtMost(0.2),
        ),
        (
            "found in hours, days and months",
            &["months", "--quick"],
            Target::None,
        ),
        (
            "in a known hour",
            &[
                "hours",
                "--from",
                &hour,
                "--to",
                &next,
                "--only",
                "root.meters.m7",
            ],
            Target::None,
        ),
    ] {
        let work = format!("Repair of a late reading, {meters} meters, {work}: seconds");
        figures.add(&work, PEER, target, (chain.repair(stage, args), query));
    }
    chain.remove(stage);
}

pub fn watch(stage: &mut Stage, figures: &mut Figures) {
    let mut chain = Chain::load(stage);
    let data_node = stage.cluster.data_nodes[0].pid().unwrap();
    // The year is older than what is watched by default.
    let mut busy = |months: &str| {
        stage
            .shim()
            .options
            .args
            .push(format!("--watch-months={months}"));
        stage.restart_shim();
        stage.shim().run(&["verify", "months", "--quick"]).unwrap();
        stage.shim().options.args.pop();
        sleep(SETTLING);
        let before = cpu_us(data_node);
        sleep(Duration::from_secs(WATCHED_S));
        (cpu_us(data_node) - before) / WATCHED_S as f64 / 1e4
    };
    let (unwatched, watched) = (busy("0"), busy("120"));
    figures.add(
        "Watching hours, days and months: the DataNode's CPU, % of a core",
        "no watch",
        Target::AbovePeerByUnder(2.0),
        (watched, unwatched),
    );

    chain.session = sql_port(stage);
    chain.set_reading(true);
    let began = Instant::now();
    while stage
        .admin()
        .list()
        .unwrap()
        .iter()
        .all(|cq| cq.health == Health::Ok)
    {
        assert!(began.elapsed() < WATCH_LIMIT);
        sleep(Duration::from_millis(500));
    }
    let seconds = began.elapsed().as_secs_f64();
    figures.add(
        "Watching: seconds until a late reading shows",
        "the limit",
        Target::RatioAtMost(1.0),
        (seconds, 300.0),
    );
    chain.set_reading(false);
    chain.remove(stage);
}
