//! A DataNode that answers every call at once, and notes how late each window of a second came.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use iotdb_cq_shim::internals::wire::stand_in::{record, unknown_method};
use iotdb_cq_shim::internals::wire::*;

use crate::cqs::{SECOND, now_ms};
use crate::support::stand_in::Server;
use crate::support::wait_for;

#[derive(Default)]
struct Runs {
    first: Option<Instant>,
    lateness_ms: Vec<f64>,
    merged_calls: usize,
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
        self.forget();
        thread::sleep(period);
        self.lateness_ms()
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

fn answer(runs: &Mutex<Runs>, call: &Message) -> Result<Vec<u8>, WireError> {
    match call.method {
        "executeCQ" => {
            let DataNodeExecuteCQArgs { req } = call.decode()?;
            let mut runs = runs.lock().unwrap();
            runs.first.get_or_insert_with(Instant::now);
            // A call that catches up must not hide how late its earlier windows are.
            let ends = (req.start_time + SECOND.1..=req.end_time).step_by(SECOND.1 as usize);
            let now_ms = now_ms();
            runs.lateness_ms
                .extend(ends.map(|end| (now_ms - end) as f64));
            runs.merged_calls += usize::from(req.end_time - req.start_time > SECOND.1);
            drop(runs);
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
