//! The core's rules, one at a time. Crashes and races are in tests/simulation.

mod closing;
mod dependencies;
mod merging;
mod policies;
mod replacing;
mod revisions;
mod rows;
mod second_pass;

use std::collections::BTreeSet;

use tokio::sync::oneshot;

use super::*;
use crate::calendar::{Timestamp, Zone};
use crate::cq::{Definition, History, LogEntry, Token, Ttl};
use crate::engine::{BackfillEvent, CqStatus, NewCq, Refusal, Reply, Watch};
use crate::iotdb::{Node, Readable, Replicas, User};

const COPY: &str = "SELECT s INTO root.b.d(s) FROM root.a.d";

/// Stands in for the driver. All but calls end at once.
struct Bench {
    core: Core,
    now: Now,
    survey: Survey,
    restarts: u64,
    lost: BTreeSet<i32>,
    replicas: Replicas,
    /// Calls that were sent, and neither answered nor abandoned.
    flying: Vec<(Ticket, Endpoint, TExecuteCQ)>,
    /// How many CQs each progress write had.
    commits: Vec<usize>,
    histories: Vec<(String, History)>,
    log: Vec<LogEntry>,
    flushes: usize,
    /// The paths of the last flush.
    flushed: Vec<String>,
    flush_result: Result<(), String>,
}

fn at(time: &str) -> Timestamp {
    Zone::utc().parse_time(time, Precision::Ms).unwrap()
}

fn range(start: &str, end: &str) -> (Timestamp, Timestamp) {
    (at(start), at(end))
}

impl Bench {
    fn new(node_count: usize) -> Self {
        let settings = Settings {
            concurrency: 4,
            min_timeout: Duration::from_secs(60),
            min_every: Duration::from_secs(1),
            grace: Settings::GRACE,
            watch_months: 0,
        };
        let now = Now {
            wall: at("2024-01-15"),
            uptime: Duration::ZERO,
        };
        let root = User {
            name: "root".to_owned(),
            id: Some(0),
            readable: Some(Readable::All),
        };
        let mut bench = Self {
            core: Core::new(
                settings,
                Precision::Ms,
                1,
                (Contents::default(), &[]),
                false,
                now,
            ),
            now,
            survey: Survey {
                tables: None,
                users: Some(vec![root]),
                ttls: Ok(Vec::new()),
            },
            restarts: 0,
            lost: BTreeSet::new(),
            replicas: Replicas::Single,
            flying: Vec::new(),
            commits: Vec::new(),
            histories: Vec::new(),
            log: Vec::new(),
            flushes: 0,
            flushed: Vec::new(),
            flush_result: Ok(()),
        };
        bench.set_nodes(&vec!["Running"; node_count]);
        bench
    }

    fn set_nodes(&mut self, statuses: &[&str]) {
        let node = |(id, status): (i32, &&str)| Node {
            id,
            internal: format!("node{id}:1").parse().unwrap(),
            client: None,
            status: (*status).into(),
            version: None,
        };
        let (nodes, restarts) = ((0..).zip(statuses).map(node).collect(), self.restarts);
        self.core.handle(
            Event::DataNodes(DataNodes {
                nodes,
                restarts,
                lost: self.lost.clone(),
                replicas: self.replicas,
            }),
            self.now,
        );
    }

    fn set_ttl(&mut self, pattern: &str, days: i64) {
        let (pattern, ms) = (pattern.to_owned(), days * 86_400_000);
        self.survey.ttls = Ok(vec![Ttl { pattern, ms }]);
        self.pass(6);
    }

    fn submit(&mut self, request: Request) -> Result<Reply, Refusal> {
        let (caller, mut reply) = oneshot::channel();
        self.now.uptime += Duration::from_micros(1);
        self.core.handle(Event::Request(request, caller), self.now);
        self.settle();
        reply.try_recv().unwrap()
    }

    fn create(&mut self, id: &str, clauses: &str, body: &str) -> Result<Reply, Refusal> {
        let sql = format!("CREATE CQ {id} RESAMPLE {clauses} BEGIN {body} END");
        let definition = Definition::stored(&sql, "UTC", Precision::Ms).unwrap();
        let new = NewCq::new(definition, Token::fresh(), self.now.wall);
        self.submit(Request::Create(Box::new(new)))
    }

    fn add(&mut self, id: &str, clauses: &str) {
        self.create(id, clauses, COPY).unwrap();
    }

    fn add_monthly(&mut self, count: usize) {
        (0..count).for_each(|number| self.add(&format!("m{number}"), "EVERY 1mo"));
    }

    fn settle(&mut self) {
        loop {
            let actions = self.core.poll(self.now);
            if actions.is_empty() && !self.core.sleep(self.now).is_zero() {
                return;
            }
            for action in actions {
                if let Some(event) = self.perform(action) {
                    self.core.handle(event, self.now);
                }
            }
        }
    }

    fn perform(&mut self, action: Action) -> Option<Event> {
        match action {
            Action::Send(ticket, node, request) => self.flying.push((ticket, node, request)),
            Action::SendAll(ticket, nodes, calls) => {
                let each = calls.into_iter().zip(nodes.into_iter().cycle());
                self.flying
                    .extend(each.map(|(call, node)| (ticket, node, call)));
            }
            Action::Abandon(id) => self.flying.retain(|call| WorkId::Run(call.0) != id),
            Action::Do(id, operation) => {
                let Operation::Amend(amendment) = *operation else {
                    panic!("it has no login");
                };
                self.log.extend(amendment.entry);
                return Some(Event::Done(id, Box::new(Ok(Found::Amended))));
            }
            Action::Log(entry, _) => {
                self.log.push(*entry);
                return Some(Event::Written(Ok(())));
            }
            Action::Survey(..) => return Some(Event::Surveyed(Ok(self.survey.clone()))),
            Action::Flush(targets) => {
                self.flushes += 1;
                self.flushed = targets;
                return Some(Event::Flushed(self.flush_result.clone()));
            }
            Action::Write(write) => {
                match write {
                    Write::Progress(all) => self.commits.push(all.len()),
                    Write::Histories(all) => self.histories.extend(all),
                    _ => {}
                }
                return Some(Event::Written(Ok(())));
            }
        }
        None
    }

    fn set_clock(&mut self, time: &str) {
        self.now.uptime += Duration::from_micros(1);
        self.now.wall = at(time);
        self.settle();
    }

    fn pass(&mut self, seconds: u64) {
        self.now.uptime += Duration::from_secs(seconds);
        self.now.wall.0 += seconds as i64 * 1000;
        self.settle();
    }

    /// Answers every call in flight at once, and returns their nodes and requests.
    fn answer_all(&mut self, outcome: &Outcome) -> Vec<(Endpoint, TExecuteCQ)> {
        let calls = std::mem::take(&mut self.flying);
        for (ticket, ..) in &calls {
            self.core
                .handle(Event::Answered(*ticket, outcome.clone()), self.now);
        }
        self.settle();
        calls
            .into_iter()
            .map(|(_, node, request)| (node, request))
            .collect()
    }

    /// Lets every call succeed until there is none, and returns the ranges of one CQ's.
    fn run(&mut self, id: &str) -> Vec<(Timestamp, Timestamp)> {
        let mut ranges = Vec::new();
        while !self.flying.is_empty() {
            let calls = self.answer_all(&Outcome::Succeeded).into_iter();
            let own = calls.filter(|(_, call)| call.cq_id == id);
            ranges.extend(
                own.map(|(_, call)| (Timestamp(call.start_time), Timestamp(call.end_time))),
            );
        }
        ranges
    }

    fn flying_ids(&self) -> Vec<&str> {
        self.flying
            .iter()
            .map(|call| call.2.cq_id.as_str())
            .collect()
    }

    fn status(&self, id: &str) -> CqStatus {
        self.core.reports().history(id, self.now).unwrap().cq
    }

    fn watch(&mut self, watch: &Watch) -> BackfillEvent {
        let reply = self.submit(Request::Watch(watch.clone())).unwrap();
        reply.try_into().unwrap()
    }

    fn backfill(&mut self, id: &str, from: &str, to: &str) -> Result<Watch, Refusal> {
        let request = crate::engine::BackfillRequest {
            id: id.to_owned(),
            from: Some(from.to_owned()),
            to: Some(to.to_owned()),
            ..Default::default()
        };
        let reply = self.submit(Request::Backfill(request, uuid::Uuid::new_v4()))?;
        Ok(<(Watch, BackfillEvent)>::try_from(reply).unwrap().0)
    }
}
