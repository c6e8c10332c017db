//! A DataNode that answers every run at once, and notes how late it came.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use iotdb_cq_shim::internals::wire::stand_in::{record, unknown_method};
use iotdb_cq_shim::internals::wire::*;

use crate::cqs::now_ms;
use crate::support::stand_in::Server;
use crate::support::wait_for;

#[derive(Default)]
struct Runs {
    first: Option<Instant>,
    lateness_ms: Vec<f64>,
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
            runs.lateness_ms.push((now_ms() - req.end_time) as f64);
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
