//! CQs that read each other's rows, beside the same CQs with no link between them.

use std::time::Instant;

use iotdb_cq_shim::internals::wire::TCreateCQReq;

use crate::cqs::{self, DAY_MS, Every, SECOND, THIRTY_DAYS, now_ms};
use crate::create::create;
use crate::data_node::BYSTANDER;
use crate::figures::{Figures, Target, quantile};
use crate::relay::Connection;
use crate::shrunk;
use crate::stage::{Side, Stage};
use crate::usage::cpu_us;

pub const PEER: &str = "no links";
const WITHIN_TWICE: Target = Target::RatioAtMost(2.0);
/// Long enough that a window which costs too much isn't merged with the next.
const FIVE_SECONDS: Every = Every("5s", 5_000);
const TOTAL: &str = "fleet_total";

struct Shape {
    work: &'static str,
    count: usize,
    every: Every,
    /// Enough for the kernel's hundredths of a second.
    windows: i64,
    /// Which CQ's rows each one reads, if any.
    reads: fn(usize) -> Option<usize>,
    has_total: bool,
}

const SHAPES: [Shape; 3] = [
    Shape {
        work: "10,000 CQs and their total",
        count: 10_000,
        every: FIVE_SECONDS,
        windows: 3,
        reads: |_| None,
        has_total: true,
    },
    Shape {
        work: "10,000 readers of one CQ",
        count: 10_001,
        every: FIVE_SECONDS,
        windows: 3,
        reads: |number| (number > 0).then_some(0),
        has_total: false,
    },
    Shape {
        work: "A chain of 100 CQs",
        count: 100,
        every: SECOND,
        windows: 30,
        reads: |number| number.checked_sub(1),
        has_total: false,
    },
];

impl Shape {
    /// If they are linked, the last one reads another.
    fn requests(&self, is_linked: bool, first_ms: i64) -> Vec<TCreateCQReq> {
        let request = |number| match (self.reads)(number).filter(|_| is_linked) {
            Some(writer) => reader(number, writer, self.every, first_ms),
            None => cqs::request(number, self.every, first_ms),
        };
        let total = (is_linked && self.has_total).then(|| total(self.every, first_ms));
        (0..shrunk(self.count)).map(request).chain(total).collect()
    }
}

fn reader(number: usize, writer: usize, every: Every, first_ms: i64) -> TCreateCQReq {
    let body = format!(
        "SELECT sum(total) INTO root.report.d{number}(total) FROM root.report.d{writer} GROUP BY({})",
        every.0
    );
    cqs::request_with(&format!("cq{number}"), body, every, first_ms)
}

fn total(every: Every, first_ms: i64) -> TCreateCQReq {
    let body = format!(
        "SELECT sum(total) INTO root.fleet.d(total) FROM root.report.* GROUP BY({}), LEVEL = 1",
        every.0
    );
    cqs::request_with(TOTAL, body, every, first_ms)
}

fn bystander(first_ms: i64) -> TCreateCQReq {
    let body = "SELECT sum(s) INTO root.aside.d(total) FROM root.plant.aside GROUP BY(1s)";
    cqs::request_with(BYSTANDER, body.to_owned(), SECOND, first_ms)
}

/// Otherwise both sides would measure the same.
fn assert_reads_another(stage: &mut Stage, id: &str, is_linked: bool) {
    let listed = stage.admin().list().unwrap();
    let cq = listed.iter().find(|cq| cq.id == id).unwrap();
    assert_eq!(!cq.reads_from.is_empty(), is_linked, "{id}");
}

/// The shim's CPU for one window of all the CQs, and the bystander's worst lateness, both in ms.
fn run_windows(stage: &mut Stage, shape: &Shape, is_linked: bool) -> (f64, f64) {
    let every_ms = shape.every.1;
    let last_due_ms = || now_ms() / every_ms * every_ms;
    let first_ms = last_due_ms();
    let requests = shape.requests(is_linked, first_ms);
    stage.set_up(Side::Shim, || {
        let bystander = bystander(first_ms);
        let all = requests.iter().chain([&bystander]);
        all.map(cqs::entry).collect()
    });
    let (pid, cqs, from_ms) = (stage.pid(), requests.len() + 1, last_due_ms() + every_ms);
    let data_node = stage.stand_in();
    data_node.wait_until_reached(cqs, from_ms);
    data_node.count_anew();
    let cpu_before_us = cpu_us(pid);
    data_node.wait_until_reached(cqs, from_ms + shape.windows * every_ms);
    let cpu_ms = (cpu_us(pid) - cpu_before_us) / 1e3 / shape.windows as f64;
    let lateness_ms = quantile(data_node.bystander_lateness_ms(), 1.0);
    assert_reads_another(stage, &requests.last().unwrap().cq_id, is_linked);
    (cpu_ms, lateness_ms)
}

/// Seconds, for one client.
fn create_writers(stage: &mut Stage, has_total: bool) -> f64 {
    stage.set_up(Side::Shim, Vec::new);
    let (caller, first_ms) = (stage.caller(), now_ms() + DAY_MS);
    if has_total {
        caller.create(total(THIRTY_DAYS, first_ms));
    }
    let (mut connection, began) = (Connection::to(&caller.endpoint), Instant::now());
    for number in 0..shrunk(4_000) {
        let request = cqs::request(number, THIRTY_DAYS, first_ms);
        assert!(create(&mut connection, request).unwrap());
    }
    let took_s = began.elapsed().as_secs_f64();
    if has_total {
        assert_reads_another(stage, TOTAL, true);
    }
    took_s
}

/// With links and without. Both run on the shim, and take turns as the two sides do.
fn both<T>(stage: &mut Stage, trial: impl Fn(&mut Stage, bool) -> T) -> (T, T) {
    stage.both(|stage, side| trial(stage, side == Side::Shim))
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    stage.stand_in();
    for shape in &SHAPES {
        let (linked, apart) = both(stage, |stage, links| run_windows(stage, shape, links));
        let work = format!("{}: CPU a window, ms", shape.work);
        figures.add(&work, PEER, WITHIN_TWICE, (linked.0, apart.0));
        let work = format!("{}: worst lateness of another CQ, ms", shape.work);
        figures.add(&work, PEER, WITHIN_TWICE, (linked.1, apart.1));
    }
    let work = "Creating 4,000 CQs after their total: seconds";
    figures.add(work, PEER, WITHIN_TWICE, both(stage, create_writers));
}
