//! A rehearsal under way: what its steps have in common, and the check at its end.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Instant;

use super::report::{Evidence, Excuse, Outage, Report, Step};
use super::runs::{LoggedRun, logged_runs};
use super::stage::Stage;
use super::traffic::{Client, Role, Sent, Traffic, missing_points};
use super::workload::{self, Cq, DATABASE, Flaw, FlawKind, Life, Source, next_tick};
use super::{Halt, now_ms, require, wait_for};
use crate::lab::Row;

const POINTS_PER_INSERT: usize = 500;
/// How long after the last step a row may still be on its way between the replicas.
const REPLICATION_WAIT_MS: i64 = 20_000;

pub struct Run {
    pub stage: Stage,
    pub traffic: Traffic,
    pub source: Source,
    /// The DataNode that holds the schema, and so is never killed.
    pub steady_node: usize,
    /// For the rehearsal's own statements, on the steady DataNode.
    pub operator: Client,
    pub lives: Vec<Life>,
    /// From the last FLUSH to the kill of a DataNode. IoTDB may lose the INSERTs of that time.
    pub unflushed_ms: Option<RangeInclusive<i64>>,
    /// Those that a step has found. The others are looked for at the end.
    pub flaws: Vec<Flaw>,
    steps: Vec<Step>,
    excuses: Vec<Excuse>,
    began: Instant,
}

impl Run {
    pub fn new(stage: Stage, began: Instant) -> Self {
        Self {
            operator: stage.client(0),
            stage,
            traffic: Traffic::default(),
            source: Source { began_ms: now_ms() },
            steady_node: 0,
            lives: Vec::new(),
            unflushed_ms: None,
            flaws: Vec::new(),
            steps: Vec::new(),
            excuses: Vec::new(),
            began,
        }
    }

    /// Loads the source series, and finds out where IoTDB has put the schema.
    pub fn load(&mut self) -> Result<(), Halt> {
        self.execute(&format!("CREATE DATABASE {DATABASE}"))?;
        let points = self.source.points();
        let points: Vec<_> = points
            .map(|(at, value)| format!("({at}, {value})"))
            .collect();
        for batch in points.chunks(POINTS_PER_INSERT) {
            let insert = format!("INSERT INTO {DATABASE}.meter(time, v) VALUES ");
            let sql = insert + &batch.join(", ");
            // New regions take a moment to become ready.
            wait_for("the source series", || {
                Ok(self.operator.execute(&sql).map(drop)?)
            })?;
        }
        let regions = self.execute("SHOW SCHEMA REGIONS")?;
        let holders = [0, 1].map(|node| regions.iter().any(|row| self.stage.is_on(row, node)));
        require(holders[0] != holders[1], || {
            format!("the schema is not on one DataNode alone: {regions:?}")
        })?;
        self.steady_node = usize::from(holders[1]);
        self.operator = self.stage.client(self.steady_node);
        Ok(())
    }

    /// The writer starts on the DataNode that will be killed, and the reader on the other.
    pub fn start_traffic(&self) {
        let (steady, other) = (self.steady_node, 1 - self.steady_node);
        for (role, node) in [(Role::Writer, other), (Role::Reader, steady)] {
            (self.traffic).start(role, self.stage.client(node), self.source);
        }
    }

    /// A step lasts until the cluster has got over it.
    pub fn step<T>(
        &mut self,
        name: &str,
        action: impl FnOnce(&mut Self) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        eprintln!("[{:>3} s] {name}", self.began.elapsed().as_secs());
        self.steps.push(Step {
            name: name.to_owned(),
            began_ms: now_ms(),
            notes: Vec::new(),
            resumed_ms: None,
        });
        let outcome = action(self)?;
        self.settle().map(|()| outcome)
    }

    /// Waits until the clients are served and every CQ has run a window that isn't due yet.
    pub fn settle(&mut self) -> Result<(), Halt> {
        let since_ms = now_ms();
        let mut awaited = Vec::new();
        for life in (self.lives.iter_mut()).filter(|life| life.dropped_ms.is_none()) {
            life.owed_until_ms = next_tick(since_ms);
            awaited.extend(life.owed().next_back().map(|last| (life.cq, last)));
        }
        for (cq, execution_ms) in awaited {
            let window = cq.window(execution_ms);
            let sql = format!("{} WHERE time = {}", cq.select(), window.start);
            wait_for(&format!("CQ {} to run {window:?}", cq.id), || {
                require(!self.execute(&sql)?.is_empty(), || "no row".to_owned())
            })?;
        }
        wait_for("the writer and the reader", || {
            let flowing = self.traffic.has_flowed_since(since_ms);
            require(flowing, || "their statements fail or hang".to_owned())
        })
    }

    pub fn note(&mut self, note: String) {
        eprintln!("        {note}");
        if let Some(step) = self.steps.last_mut() {
            step.notes.push(note);
        }
    }

    pub fn note_resumption(&mut self, after_ms: i64) {
        if let Some(step) = self.steps.last_mut() {
            step.resumed_ms = Some(after_ms);
        }
    }

    /// Statements that were under way between then and now may have failed for this outage.
    pub fn excuse(&mut self, outage: Outage, since_ms: i64) {
        let during_ms = since_ms..=now_ms();
        self.excuses.push(Excuse { outage, during_ms });
    }

    pub fn execute(&mut self, sql: &str) -> Result<Vec<Row>, Halt> {
        self.operator.execute(sql).map_err(|cause| Halt::Statement {
            sql: sql.to_owned(),
            cause,
        })
    }

    /// Creates a CQ on a DataNode's own port.
    pub fn create(&mut self, cq: Cq) -> Result<(), Halt> {
        let sent_ms = now_ms();
        self.execute(&cq.create())?;
        self.created(cq, sent_ms);
        Ok(())
    }

    /// Records a CREATE that has just been acknowledged.
    pub fn created(&mut self, cq: Cq, sent_ms: i64) {
        self.lives.push(Life {
            cq,
            created_ms: sent_ms..now_ms(),
            owed_until_ms: 0,
            dropped_ms: None,
        });
    }

    pub fn drop_cq(&mut self, id: &str) -> Result<(), Halt> {
        self.execute(&format!("DROP CQ {id}"))?;
        for life in self.lives.iter_mut().filter(|life| life.cq.id == id) {
            life.dropped_ms.get_or_insert_with(now_ms);
        }
        Ok(())
    }

    pub fn live_cqs(&self) -> Vec<Cq> {
        let live = self.lives.iter().filter(|life| life.dropped_ms.is_none());
        live.map(|life| life.cq).collect()
    }

    pub fn runs_in(&self, log: &str) -> Vec<LoggedRun> {
        let cqs: Vec<_> = self.lives.iter().map(|life| life.cq).collect();
        logged_runs(log, &cqs)
    }

    /// Checks what is in IoTDB, and accounts for every step that was begun.
    pub fn finish(mut self, halt: Option<Halt>) -> Report {
        let (sent, ended_ms) = (self.traffic.stop(), now_ms());
        eprintln!(
            "[{:>3} s] the rows are checked",
            self.began.elapsed().as_secs()
        );
        let flaws = wait_for("the rows", || {
            let flaws = self.find_flaws(&sent)?;
            let is_final = flaws.is_empty() || now_ms() > ended_ms + REPLICATION_WAIT_MS;
            require(is_final, || format!("{} are amiss", flaws.len()))?;
            Ok(flaws)
        });
        let (flaws, unread) = flaws.map_or_else(|halt| (Vec::new(), Some(halt)), |f| (f, None));
        let logs = self.stage.scheduler_logs();
        let evidence = Evidence {
            runs: logs.flat_map(|(_, log)| self.runs_in(&log)).collect(),
            lives: self.lives,
            steps: self.steps,
            excuses: self.excuses,
            ended_ms,
            sent,
            flaws: [self.flaws, flaws].concat(),
        };
        let mut report = Report {
            mode: self.stage.leadership,
            passed: false,
            duration_ms: self.began.elapsed().as_millis().try_into().unwrap_or(0),
            steps: evidence.account(),
            errors: halt.iter().chain(&unread).map(Halt::to_string).collect(),
            logs: None,
        };
        report.passed = report.errors.is_empty() && report.steps.iter().all(|step| step.passed());
        if !report.passed {
            match self.stage.keep_logs() {
                Ok(folder) => report.logs = Some(folder),
                Err(cause) => report.errors.push(format!("can't keep the logs: {cause}")),
            }
        }
        report
    }

    fn find_flaws(&mut self, sent: &[Sent]) -> Result<Vec<Flaw>, Halt> {
        let lives = self.lives.iter();
        let selects: BTreeMap<_, _> = lives.map(|life| (life.cq.id, life.cq.select())).collect();
        let mut flaws = Vec::new();
        for (id, select) in selects {
            let rows = self.execute(&select)?;
            flaws.extend(workload::check(
                self.source,
                id,
                &self.lives,
                &rows,
                now_ms(),
            ));
        }
        let mut missing = missing_points(&mut self.operator, sent)?;
        missing.retain(|sent| !(self.unflushed_ms.iter()).any(|during| sent.overlaps(during)));
        flaws.extend(missing.iter().map(|sent| Flaw {
            kind: FlawKind::WrongRow,
            at_ms: Some(sent.began_ms),
            text: format!("the writer's acknowledged point {} is missing", sent.number),
        }));
        Ok(flaws)
    }
}
