//! createCQ, which both sides write to disk before they answer.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use iotdb_cq_shim::internals::wire::*;

use crate::cqs::{self, DAY_MS, THIRTY_DAYS, now_ms};
use crate::figures::{Figures, Target};
use crate::relay::Connection;
use crate::stage::Stage;

const WARM_UP: Duration = Duration::from_secs(5);
const PERIOD: Duration = Duration::from_secs(4);

/// Whether the CQ was created.
pub fn create(connection: &mut Connection, req: TCreateCQReq) -> io::Result<bool> {
    let call = Protocol::Binary.call("createCQ", 1, &ConfigNodeCreateCQArgs { req });
    let reply = connection.exchange(&call.unwrap())?;
    let result: ConfigNodeCreateCQResult = Message::read(reply).unwrap().decode().unwrap();
    Ok(result.result_value.unwrap().is_success())
}

/// The rate of CREATEs that are acknowledged in time, and how many got no answer at all.
fn rate(endpoint: &Endpoint, clients: usize, period: Duration, ids: &AtomicUsize) -> (f64, f64) {
    let unanswered = AtomicUsize::new(0);
    let (end, first_ms) = (Instant::now() + period, now_ms() + DAY_MS);
    let client = || {
        let (mut connection, mut created) = (Connection::to(endpoint), 0);
        loop {
            let req = cqs::request(ids.fetch_add(1, Ordering::Relaxed), THIRTY_DAYS, first_ms);
            match create(&mut connection, req) {
                Ok(is_created) if Instant::now() < end => created += usize::from(is_created),
                last => {
                    unanswered.fetch_add(last.is_err().into(), Ordering::Relaxed);
                    return created;
                }
            }
        }
    };
    let created: usize = thread::scope(|scope| {
        let clients = Vec::from_iter((0..clients).map(|_| scope.spawn(client)));
        clients.into_iter().map(|one| one.join().unwrap()).sum()
    });
    let rate = created as f64 / period.as_secs_f64();
    (rate, unanswered.into_inner() as f64)
}

pub fn run(stage: &mut Stage, figures: &mut Figures) {
    stage.stand_in();
    let (ours, stock) = stage.both(|stage, side| {
        stage.set_up(side, Vec::new);
        let (endpoint, ids) = (stage.caller().endpoint, AtomicUsize::new(0));
        rate(&endpoint, 1, WARM_UP, &ids);
        [1, 16].map(|clients| rate(&endpoint, clients, PERIOD, &ids))
    });
    for (position, clients) in ["1 client", "16 clients"].into_iter().enumerate() {
        let (work, rates) = (
            format!("createCQ/s, {clients}"),
            (ours[position].0, stock[position].0),
        );
        figures.add(&work, "ConfigNode", Target::RatioAtLeast(10.0), rates);
    }
    let unanswered = |rates: [(f64, f64); 2]| rates[0].1 + rates[1].1;
    let (work, counts) = (
        "createCQ: calls that hung",
        (unanswered(ours), unanswered(stock)),
    );
    figures.add(work, "ConfigNode", Target::None, counts);
}
