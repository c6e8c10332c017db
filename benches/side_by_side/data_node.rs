//! A DataNode that answers every call at once, and notes how late each window of a second came.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use iotdb_cq_shim::internals::wire::stand_in::{record, unknown_method};
use iotdb_cq_shim::internals::wire::*;

use crate::cqs::{SECOND, now_ms};
use crate::support::stand_in::Server;
use crate::support::wait_for;

/// The id of a CQ whose lateness is also kept apart.
pub const BYSTANDER: &str = "bystander";

#[derive(Clone, Copy, Default)]
pub struct Calls {
    pub first_runs: usize,
    /// Those that had no new window.
    pub repeats: usize,
}

#[derive(Default)]
struct Runs {
    first: Option<Instant>,
    lateness_ms: Vec<f64>,
    bystander_lateness_ms: Vec<f64>,
    merged_calls: usize,
    calls: Calls,
    /// The end of each CQ's latest window.
    reached_ms: HashMap<String, i64>,
}

pub struct DataNode {
    runs: Arc<Mutex<Runs>>,
    _server: Server,
}

impl DataNode {
    pub fn at(endpoint: &Endpoint) -> Self {
        let runs = Arc::<Mutex<Runs>>::default();
        let shared = runs.clone();
        let answer = Arc::new(move |call: &Message, _: &[u8]| answer(&shared, call).ok());
        let _server = Server::at(endpoint.clone(), Protocol::Binary, answer);
        Self { runs, _server }
    }

    pub fn forget(&self) {
        *self.runs.lock().unwrap() = Runs::default();
    }

    pub fn first_run(&self) -> Instant {
        wait_for("a run", || self.runs.lock().unwrap().first)
    }

    /// The lateness of each run that comes in the next `period`.
    pub fn watch(&self, period: Duration) -> Vec<f64> {
        self.count_anew();
        thread::sleep(period);
        self.lateness_ms()
    }

    /// Like [`Self::forget`], but it still knows a repeat from a first run.
    pub fn count_anew(&self) {
        let mut runs = self.runs.lock().unwrap();
        *runs = Runs {
            reached_ms: std::mem::take(&mut runs.reached_ms),
            ..Runs::default()
        };
    }

    /// Waits until so many CQs have run their windows up to `end_ms`.
    pub fn wait_until_reached(&self, cqs: usize, end_ms: i64) {
        wait_for("every CQ to run", || {
            let runs = self.runs.lock().unwrap();
            let reached = runs.reached_ms.values().filter(|ms| **ms >= end_ms);
            (reached.count() >= cqs).then_some(())
        });
    }

    pub fn calls(&self) -> Calls {
        self.runs.lock().unwrap().calls
    }

    pub fn bystander_lateness_ms(&self) -> Vec<f64> {
        self.runs.lock().unwrap().bystander_lateness_ms.clone()
    }

    /// The calls since [`Self::forget`] that covered several windows.
    pub fn merged_calls(&self) -> usize {
        self.runs.lock().unwrap().merged_calls
    }

    /// Of each run since [`Self::forget`].
    pub fn lateness_ms(&self) -> Vec<f64> {
        std::mem::take(&mut self.runs.lock().unwrap().lateness_ms)
    }
}

impl Runs {
    fn note(&mut self, call: TExecuteCQ) {
        self.first.get_or_insert_with(Instant::now);
        let is_bystander = call.cq_id == BYSTANDER;
        let reached_ms = self.reached_ms.entry(call.cq_id).or_insert(i64::MIN);
        if call.end_time <= *reached_ms {
            self.calls.repeats += 1;
            return;
        }
        *reached_ms = call.end_time;
        self.calls.first_runs += 1;
        self.merged_calls += usize::from(call.end_time - call.start_time > SECOND.1);
        // A call that catches up must not hide how late its earlier windows are.
        let ends = (call.start_time + SECOND.1..=call.end_time).step_by(SECOND.1 as usize);
        let now_ms = now_ms();
        let lateness_ms = ends.map(|end| (now_ms - end) as f64);
        if is_bystander {
            self.bystander_lateness_ms.extend(lateness_ms.clone());
        }
        self.lateness_ms.extend(lateness_ms);
    }
}

fn answer(runs: &Mutex<Runs>, call: &Message) -> Result<Vec<u8>, WireError> {
    match call.method {
        "executeCQ" => {
            let DataNodeExecuteCQArgs { req } = call.decode()?;
            runs.lock().unwrap().note(req);
            Response::Status(TSStatus::bare(code::SUCCESS)).reply_to(call)
        }
        "flush" => Response::Status(TSStatus::bare(code::SUCCESS)).reply_to(call),
        "getDataNodeHeartBeat" => {
            let Fields(arguments) = call.decode()?;
            let sent = match arguments.first() {
                Some((_, Value::Struct(request))) => request.get(1).cloned(),
                _ => None,
            };
            let beat = [
                (1, sent.expect("a heartbeat has its time")),
                (2, "Running".into()),
                (4, Value::Map(Vec::new())),
            ];
            call.reply(&Fields(vec![(0, record(beat))]))
        }
        _ => unknown_method(call),
    }
}
