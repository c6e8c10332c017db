//! Seeded statements on a real DataNode. Each that is accepted must get the same rows from a
//! backfill as from one executeCQ for each call of each window, and `verify` must find nothing.

mod chains;
mod points;
mod statements;
mod tables;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;

use iotdb_cq_shim::calendar::{Precision, Timestamp};
use iotdb_cq_shim::internals::cq::{Definition, Value};
use iotdb_cq_shim::internals::lab::ClusterOptions;
use iotdb_cq_shim::internals::wire::TExecuteCQ;

use self::statements::{Drawn, TARGET, draw};
use crate::fixture::{Deployment, UTC, ok, room_for_a_cluster};
use crate::support::asker::Asker;
use crate::support::stand_in::{Clock, at};

const QUICK_SEEDS: u64 = 64;
/// So many statements are verified together, after a flush.
const BATCH: usize = 16;
/// One seed in so many also makes a chain.
const CHAIN_STEP: usize = 4;
/// And one in so many a statement of the table model.
const TABLE_STEP: usize = 3;

#[derive(Debug, Default)]
struct Counts {
    refused: u64,
    /// A DataNode answers their runs with an error, so they write no wrong row.
    failing: u64,
    compared: u64,
    values: usize,
    refused_chains: u64,
    compared_chains: u64,
    refused_tables: u64,
    compared_tables: u64,
    table_values: usize,
}

struct Trial {
    deployment: Deployment,
    asker: Asker,
    counts: Counts,
    faults: Vec<String>,
}

fn seeds() -> Range<u64> {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    match (
        number("CQ_SHIM_TEST_SEED"),
        number("CQ_SHIM_TEST_STATEMENTS"),
    ) {
        (Some(first), count) => first..first + count.unwrap_or(1),
        (None, count) => 0..count.unwrap_or(QUICK_SEEDS),
    }
}

#[test]
fn every_accepted_statement_gets_the_same_rows_in_every_way() {
    let _room = room_for_a_cluster();
    let options = ClusterOptions {
        properties: vec!["float_precision=1".to_owned()],
        ..ClusterOptions::default()
    };
    let mut deployment = Deployment::start(options, &[]);
    let (clock, root) = (
        Clock::showing(at("2025-02-10T12:01:00")),
        deployment.cluster.root(UTC),
    );
    deployment.shim.options.env = vec![clock.variable()];
    ok(deployment.shim.set_login(&root.user, &root.password));
    ok(deployment.shim.restart());
    ok(deployment.shim.wait_for_open_gate());
    points::load(&deployment);
    chains::load(&deployment);
    let has_tables = deployment.has_table_cqs();
    has_tables.then(|| tables::load(&deployment));
    let mut trial = Trial {
        asker: Asker::start(deployment.cluster.config_nodes[0].endpoint()),
        deployment,
        counts: Counts::default(),
        faults: Vec::new(),
    };
    for batch in Vec::from_iter(seeds()).chunks(BATCH) {
        trial.run_batch(batch);
        for &seed in batch.iter().step_by(TABLE_STEP).filter(|_| has_tables) {
            trial.run_table(seed);
        }
        eprintln!("up to seed {}: {:?}", batch[batch.len() - 1], trial.counts);
    }
    assert!(trial.faults.is_empty(), "{}", trial.faults.join("\n\n"));
    let counts = trial.counts;
    assert!(
        counts.compared >= (counts.refused + counts.failing) / 2
            && counts.compared_tables >= counts.refused_tables,
        "{counts:?}"
    );
}

impl Trial {
    fn run_batch(&mut self, seeds: &[u64]) {
        let mut written = Vec::new();
        for &seed in seeds {
            let drawn = draw(seed);
            match self.write(seed, &drawn) {
                Ok(None) => {}
                Ok(Some(times)) => written.push((seed, drawn, times)),
                Err(fault) => self.report(format!("seed {seed}: {}\n{fault}", drawn.text)),
            }
        }
        self.deployment.execute("FLUSH");
        for (seed, drawn, times) in written {
            let (id, from, to) = (format!("cq{seed}"), drawn.dates[0], times.end.to_string());
            let mut verify = self
                .deployment
                .shim
                .command(&["verify", &id, "--from", from, "--to", &to]);
            let output = verify.output().unwrap();
            if !output.status.success() {
                let said = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
                self.report(format!("seed {seed}: {}\n{said:.900}", drawn.text));
            }
        }
        for seed in seeds {
            self.deployment
                .execute(&format!("DROP CQ IF EXISTS cq{seed}"));
        }
        for &seed in seeds.iter().step_by(CHAIN_STEP) {
            match chains::check(&self.deployment, seed) {
                Ok(true) => self.counts.compared_chains += 1,
                Ok(false) => self.counts.refused_chains += 1,
                Err(fault) => self.report(fault),
            }
        }
    }

    fn run_table(&mut self, seed: u64) {
        match tables::check(&self.deployment, seed) {
            Ok(Some(values)) => {
                self.counts.compared_tables += 1;
                self.counts.table_values += values;
            }
            Ok(None) => self.counts.refused_tables += 1,
            Err(fault) => self.report(fault),
        }
    }

    fn report(&mut self, fault: String) {
        eprintln!("{fault}\n");
        self.faults.push(fault);
    }

    /// Writes a statement's rows in both ways, and tells the times to verify if there are any.
    fn write(&mut self, seed: u64, drawn: &Drawn) -> Result<Option<Range<i64>>, String> {
        let [merged, single] = ["merged", "single"].map(|way| format!("root.out.{way}{seed}"));
        let sql = |target| format!("CREATE CQ cq{seed} {}", drawn.text.replace(TARGET, target));
        if self
            .deployment
            .sql_port(UTC)
            .execute(&sql(&merged))
            .is_err()
        {
            self.counts.refused += 1;
            return Ok(None);
        }
        let times = match self.run_singly(&sql(&single), drawn.dates) {
            Ok(times) => times,
            // The shim has made that text.
            Err(cause) if cause.starts_with("700") => return Err(cause),
            Err(cause) => {
                eprintln!("seed {seed} fails: {}\n{cause:.400}", drawn.text);
                self.counts.failing += 1;
                return Ok(None);
            }
        };
        let (id, [from, to]) = (format!("cq{seed}"), drawn.dates);
        let backfill = self
            .deployment
            .shim
            .run(&["backfill", &id, "--from", from, "--to", to]);
        let (ours, theirs) = (self.values(&merged), self.values(&single));
        if let Err(error) = backfill {
            // It fails where the source matches no series, and INTO then writes nothing.
            self.counts.failing += 1;
            return if theirs.is_empty() {
                Ok(None)
            } else {
                Err(error.to_string())
            };
        }
        (self.counts.compared, self.counts.values) =
            (self.counts.compared + 1, self.counts.values + ours.len());
        let differs = |key: &&(String, i64)| {
            times.contains(&key.1) && !is_same(ours.get(*key), theirs.get(*key))
        };
        match ours.keys().chain(theirs.keys()).find(differs) {
            Some(key) => Err(format!(
                "{key:?} is {:?} after a backfill, and {:?} after single calls",
                ours.get(key),
                theirs.get(key)
            )),
            None => Ok((!ours.is_empty()).then(|| times.clone())),
        }
    }

    /// Makes the calls that the CQ would have made on time, and tells the times of the rows that
    /// no window outside the dates has a part in. A backfill allows for those windows too.
    fn run_singly(&self, sql: &str, dates: [&str; 2]) -> Result<Range<i64>, String> {
        let definition = Definition::from_sql(sql, UTC, Precision::Ms).unwrap();
        let cq = definition.to_cq(Precision::Ms).unwrap();
        let zone = cq.schedule().zone();
        let [from, to] = dates.map(|date| zone.parse_time(date, Precision::Ms).unwrap());
        let (windows, node) = (
            cq.windows_within(from, to).unwrap(),
            self.deployment.cluster.data_nodes[0].registered(),
        );
        for call in windows.iter().flat_map(|window| cq.calls(&window)) {
            let (zone, id, user) = (zone.wire_id().into(), "single".into(), "root".into());
            let request =
                TExecuteCQ::new(call.query_body, call.start.0, call.end.0, 0, zone, id, user);
            let outcome = self
                .asker
                .runtime
                .block_on(self.asker.cluster.execute(node, request));
            outcome.into_error().map_or(Ok(()), Err)?;
        }
        let after_last = Timestamp(windows.last().unwrap().start.0 + 1);
        let later = cq.windows_within(after_last, Timestamp(at("2025-06-01")));
        let (first, later) = (windows.iter().next().unwrap(), later.unwrap());
        let start = if cq.looks_back() {
            first.end
        } else {
            first.start
        };
        Ok(start.0..later.iter().next().unwrap().start.0)
    }

    /// By the rest of the series' name, and the time.
    fn values(&self, below: &str) -> BTreeMap<(String, i64), Value> {
        let mut session = self.deployment.data_node(UTC);
        let table = ok(session.query(&format!("SELECT ** FROM {below}")));
        let cells = table.rows.iter().flat_map(|row| {
            let names = table
                .columns
                .iter()
                .map(|column| column.name.replace(below, ""));
            (names.map(|name| (name, row.time))).zip(row.values.iter().cloned())
        });
        cells.filter(|(_, value)| *value != Value::Null).collect()
    }
}

/// A DataNode may add numbers up in another order.
fn is_same(a: Option<&Value>, b: Option<&Value>) -> bool {
    match (a, b) {
        (Some(Value::Float(a)), Some(Value::Float(b))) => {
            a.to_bits() == b.to_bits() || (a - b).abs() <= 1e-9 * a.abs().max(1.0)
        }
        _ => a == b,
    }
}
