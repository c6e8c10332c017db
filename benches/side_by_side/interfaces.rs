//! Each feature through each interface, in both models and both ways of running, at two sizes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use iotdb_cq_shim::internals::engine::{
    BackfillRequest, ChangesQuery, Close, FinalityQuery, Reopen, Settle, Verify,
};
use iotdb_cq_shim::internals::lab::Session;

use crate::cqs::{DAY_MS, MINUTE_MS};
use crate::figures::{Figures, Target, quantile};
use crate::meters::Meters;
use crate::stage::Stage;
use crate::support::wait_until;
use crate::tables::{self, in_tables};
use crate::year::{YEAR, ZONE};

const DAYS: i64 = 75;
const TIMES: Range<i64> = YEAR.start..YEAR.start + DAYS * DAY_MS;
const FROM: &str = "2023-01-01";
const TO: &str = "2023-03-17";
const FLEETS: [Meters; 2] = [fleet("root.few", 35), fleet("root.many", 350)];

const fn fleet(database: &'static str, count: usize) -> Meters {
    Meters {
        database,
        count,
        step_ms: 20 * MINUTE_MS,
    }
}

#[derive(Clone, Copy, Debug)]
enum Interface {
    Sql,
    CommandLine,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Feature {
    Backfill,
    Verify,
    QuickRepair,
    Restating,
    Changes,
    Close,
    Reopen,
}

/// The local days of one fleet.
struct Days<'a> {
    id: String,
    meters: &'a Meters,
    is_table: bool,
    session: Session,
}

impl<'a> Days<'a> {
    fn create(stage: &mut Stage, meters: &'a Meters, is_table: bool) -> Self {
        let (id, login) = (stage.fresh_name(), stage.cluster.root(ZONE));
        let mut session = Session::open(stage.shim().sql_endpoint(), &login).unwrap();
        if is_table {
            session = in_tables(session);
            tables::prepare(&mut session, meters, &id, TIMES.start);
        } else {
            meters.prepare(&mut session, &format!("root.{id}"), TIMES.start);
        }
        let mut days = Self {
            id,
            meters,
            is_table,
            session,
        };
        days.set_price(1);
        days
    }

    fn run(&mut self, sql: &str) -> usize {
        self.session.execute(sql).unwrap().len()
    }

    fn set_price(&mut self, price: i64) {
        let id = &self.id;
        let body = match self.is_table {
            true => tables::sums(self.meters, id, "1day, time", ""),
            false => self.meters.sums(&format!("root.{id}"), "1day"),
        };
        let body = body.replace("sum(", &format!("{price} * sum("));
        self.run(&format!("CREATE OR REPLACE CQ {id} BEGIN {body} END"));
    }

    /// Adds a reading of 1 between two others.
    fn add_reading(&mut self, offset_ms: i64) {
        let (time, meters) = (TIMES.start + 40 * DAY_MS + offset_ms, self.meters);
        self.run(&match self.is_table {
            true => format!(
                "INSERT INTO {} (time, meter, kwh) VALUES ({time}, '7', 1)",
                tables::readings(meters)
            ),
            false => format!(
                "INSERT INTO {}.m7 (time, s) VALUES ({time}, 1)",
                meters.database
            ),
        });
    }

    fn total(&mut self) -> f64 {
        let (id, times) = (&self.id, format!("WHERE time >= {}", TIMES.start));
        let rows = self.session.execute(&match self.is_table {
            true => format!("SELECT sum(kwh) FROM {id}.sums {times}"),
            false => format!("SELECT sum(total) FROM root.{id}.* {times} ALIGN BY DEVICE"),
        });
        let values = rows.unwrap().into_iter().flat_map(|row| row.values);
        values.filter_map(|value| value.number()).sum()
    }

    fn remove(mut self) {
        let (id, prefix) = (self.id.clone(), if self.is_table { "" } else { "root." });
        self.run(&format!("DROP CQ {id}"));
        self.run(&format!("DROP DATABASE {prefix}{id}"));
    }

    fn by_sql(&mut self, stage: &mut Stage, feature: Feature) {
        let id = self.id.clone();
        self.run(&match feature {
            Feature::Backfill | Feature::Restating => {
                format!("BACKFILL CQ {id} FROM {FROM} TO {TO}")
            }
            Feature::Verify => format!("VERIFY CQ {id} TO {TO}"),
            Feature::QuickRepair => format!("VERIFY CQ {id} TO {TO} QUICK REPAIR"),
            Feature::Changes => format!("SHOW CQ {id} CHANGES"),
            Feature::Close => format!("CLOSE CQ {id} TO {TO}"),
            Feature::Reopen => format!("REOPEN CQ {id} FROM {FROM} REASON 'again'"),
        });
        // The statement only starts it.
        if matches!(feature, Feature::Backfill | Feature::Restating) {
            let (admin, to) = (stage.admin(), TO.to_owned());
            let query = FinalityQuery { id, to };
            wait_until("the backfill", || {
                admin.finality(&query).unwrap().obstacle.is_none()
            });
        }
    }

    fn by_command(&self, stage: &mut Stage, feature: Feature) {
        let args: &[&str] = match feature {
            Feature::Backfill | Feature::Restating => &["backfill", "--from", FROM, "--to", TO],
            Feature::Verify => &["verify", "--to", TO],
            Feature::QuickRepair => &["verify", "--to", TO, "--quick", "--repair"],
            Feature::Changes => &["changes", "--csv"],
            Feature::Close => &["close", "--to", TO],
            Feature::Reopen => &["reopen", "--from", FROM, "--reason", "again"],
        };
        let output = stage.shim().command(args).arg(&self.id).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn by_http(&self, stage: &mut Stage, feature: Feature) {
        let (admin, id) = (stage.admin(), self.id.clone());
        let (from, to) = (FROM.to_owned(), TO.to_owned());
        match feature {
            Feature::Backfill | Feature::Restating => {
                let request = BackfillRequest {
                    id,
                    from: Some(from),
                    to: Some(to),
                    ..BackfillRequest::default()
                };
                admin.backfill(&request, |_| ()).unwrap();
            }
            Feature::Verify | Feature::QuickRepair => {
                let repair = feature == Feature::QuickRepair;
                let mut request = Verify {
                    id: id.clone(),
                    to: Some(to),
                    quick: repair,
                    repair,
                    ..Verify::default()
                };
                let until = loop {
                    let step = admin.verify(&request).unwrap();
                    (request.at, request.revision) = (step.next, step.revision);
                    if step.next.is_none() {
                        break step.range.end;
                    }
                };
                let settle = Settle { id, until };
                wait_until("the repair", || {
                    admin.settle(&settle).unwrap().running.is_empty()
                });
            }
            Feature::Changes => {
                let mut query = ChangesQuery {
                    id,
                    ..ChangesQuery::default()
                };
                while let Some(next) = admin.changes(&query).unwrap().next {
                    query.after = Some(next);
                }
            }
            Feature::Close => {
                let request = Close {
                    id,
                    to,
                    ..Close::default()
                };
                admin.close(&request).unwrap();
            }
            Feature::Reopen => {
                let request = Reopen {
                    id,
                    from,
                    user: None,
                    reason: "again".to_owned(),
                };
                admin.reopen(&request).unwrap();
            }
        }
    }

    /// Uses each feature once, after `late` readings have been added, and checks the rows' total.
    fn trial(mut self, stage: &mut Stage, interface: Interface, late: i64) -> Vec<(Feature, f64)> {
        let mut seconds = Vec::new();
        let mut time = |days: &mut Self, stage: &mut Stage, feature| {
            let began = Instant::now();
            match interface {
                Interface::Sql => days.by_sql(stage, feature),
                Interface::CommandLine => days.by_command(stage, feature),
                Interface::Http => days.by_http(stage, feature),
            }
            seconds.push((feature, began.elapsed().as_secs_f64()));
        };
        let total = (self.meters.total(TIMES) + late) as f64;
        time(&mut self, stage, Feature::Backfill);
        assert_eq!(self.total(), total);
        time(&mut self, stage, Feature::Verify);
        // The first quick one makes the summaries.
        self.by_command(stage, Feature::QuickRepair);
        self.add_reading(late + 1);
        time(&mut self, stage, Feature::QuickRepair);
        assert_eq!(self.total(), total + 1.0);
        self.set_price(2);
        time(&mut self, stage, Feature::Restating);
        assert_eq!(self.total(), 2.0 * (total + 1.0));
        for feature in [Feature::Changes, Feature::Close, Feature::Reopen] {
            time(&mut self, stage, feature);
        }
        self.remove();
        seconds
    }
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    stage.set_up_idle_shim();
    stage.log_in();
    for meters in &FLEETS {
        if stage.loaded.insert(meters.database) {
            let times = TIMES.start - meters.step_ms..TIMES.end;
            meters.load(&mut stage.session(ZONE), times);
            tables::load(&mut in_tables(stage.session(ZONE)), meters, TIMES);
        }
        for (is_table, model) in [(false, "tree"), (true, "table")] {
            let mut seconds = BTreeMap::<Feature, Vec<f64>>::new();
            let mut late = 6 * (stage.round as i64 - 1);
            let mut each_interface = |stage: &mut Stage, way: &str| {
                for interface in [Interface::Sql, Interface::CommandLine, Interface::Http] {
                    let took = Days::create(stage, meters, is_table).trial(stage, interface, late);
                    eprintln!("{} {model} {way} {interface:?} {took:.2?}", meters.count);
                    (took.into_iter()).for_each(|(one, s)| seconds.entry(one).or_default().push(s));
                    late += 1;
                }
            };
            each_interface(stage, "in front");
            stage.through_a_login(|stage| each_interface(stage, "--connect"));
            for (feature, all) in seconds {
                let count = meters.count;
                let work =
                    format!("{feature:?}, {count} meters, {model}, the slowest way: seconds");
                let ends = (quantile(all.clone(), 1.0), quantile(all, 0.0));
                figures.add(&work, "the quickest", Target::None, ends);
            }
        }
    }
    stage.shim().options.args.clear();
    stage.restart_shim();
}
