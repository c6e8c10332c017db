//! What a proxy adds to `showCluster` on a real ConfigNode.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use iotdb_cq_shim::internals::lab::{Process, Scratch};
use iotdb_cq_shim::internals::wire::{Endpoint, Fields, LENGTH_BYTES, Protocol};

use crate::cqs::{self, SECOND, now_ms};
use crate::figures::{Figures, Target, quantile};
use crate::schedule::CQS;
use crate::stage::{Side, Stage};
use crate::support::haproxy;
use crate::usage::{cpu_us, wake_ups};

const CONNECTIONS: [(usize, &str); 2] = [(1, "1 connection"), (16, "16 connections")];
/// The routes take many short turns, so that a drift in the machine's speed hits all alike.
const TURN: Duration = Duration::from_millis(250);
const TURNS: usize = 12;
const PACED_PERIOD: Duration = Duration::from_secs(5);
/// Over all connections.
const PACE: Duration = Duration::from_millis(1);

pub struct Connection {
    stream: BufReader<TcpStream>,
    reply: Vec<u8>,
}

impl Connection {
    pub fn to(endpoint: &Endpoint) -> Self {
        let stream = TcpStream::connect(endpoint.to_string()).unwrap();
        stream.set_nodelay(true).unwrap();
        (stream.set_read_timeout(Some(Duration::from_secs(5)))).unwrap();
        let (stream, reply) = (BufReader::new(stream), Vec::new());
        Self { stream, reply }
    }

    pub fn exchange(&mut self, call: &[u8]) -> io::Result<&[u8]> {
        self.stream.get_mut().write_all(call)?;
        let mut length = [0; LENGTH_BYTES];
        self.stream.read_exact(&mut length)?;
        self.reply = length.to_vec();
        (self.reply).resize(LENGTH_BYTES + u32::from_be_bytes(length) as usize, 0);
        self.stream.read_exact(&mut self.reply[LENGTH_BYTES..])?;
        Ok(&self.reply)
    }
}

/// Each call's time in µs, from connections that each call again after `pause`.
fn call_for(
    endpoint: &Endpoint,
    connections: usize,
    period: Duration,
    pause: Duration,
) -> Vec<f64> {
    let call = (Protocol::Binary.call("showCluster", 1, &Fields::default())).unwrap();
    let client = |mut connection: Connection| {
        let (end, mut times_us) = (Instant::now() + period, Vec::new());
        while Instant::now() < end {
            thread::sleep(pause);
            let sent = Instant::now();
            connection.exchange(&call).unwrap();
            times_us.push(sent.elapsed().as_secs_f64() * 1e6);
        }
        times_us
    };
    let mut opened = Vec::from_iter((0..connections).map(|_| Connection::to(endpoint)));
    for connection in &mut opened {
        connection.exchange(&call).unwrap();
    }
    thread::scope(|scope| {
        let clients = Vec::from_iter(opened.into_iter().map(|one| scope.spawn(|| client(one))));
        let times_us = clients.into_iter().flat_map(|one| one.join().unwrap());
        times_us.collect()
    })
}

fn start_haproxy(scratch: &Scratch, upstream: &Endpoint) -> (Process, Endpoint) {
    let timeouts = "timeout connect 5s\n timeout client 1h\n timeout server 1h";
    haproxy::start(scratch, &format!("server node {upstream}\n {timeouts}"))
}

pub fn beside_haproxy(stage: &mut Stage, figures: &mut Figures) {
    stage.stand_in();
    stage.set_up(Side::Shim, Vec::new);
    let (scratch, direct) = (
        Scratch::new().unwrap(),
        stage.config_node().endpoint().clone(),
    );
    let (haproxy, through_haproxy) = start_haproxy(&scratch, &direct);
    let routes = [stage.caller().endpoint, through_haproxy, direct];
    call_for(&routes[2], 4, Duration::from_secs(5), Duration::ZERO);

    for (connections, name) in CONNECTIONS {
        let pids = [stage.pid(), haproxy.id()];
        let (cpu_before_us, mut times_us) = (pids.map(cpu_us), [vec![], vec![], vec![]]);
        let wake_ups_before = pids.map(wake_ups);
        for route in (0..routes.len()).cycle().take(routes.len() * TURNS) {
            times_us[route].extend(call_for(&routes[route], connections, TURN, Duration::ZERO));
        }
        let per_call = |count: fn(u32) -> f64, before: [f64; 2]| {
            let of = |at: usize| (count(pids[at]) - before[at]) / times_us[at].len() as f64;
            (of(0), of(1))
        };
        let cpu = per_call(cpu_us, cpu_before_us);
        let woken = per_call(wake_ups, wake_ups_before);
        let added = |share| {
            let [ours, theirs, direct] = times_us.clone().map(|times| quantile(times, share));
            (ours - direct, theirs - direct)
        };
        let rate = |at: usize| times_us[at].len() as f64 / (TURN * TURNS as u32).as_secs_f64();
        let mut add = |what, target, sample| {
            figures.add(&format!("Relay, {name}: {what}"), "haproxy", target, sample);
        };
        add("added p50, µs", Target::RatioAtMost(1.0), added(0.5));
        add("CPU a call, µs", Target::RatioAtMost(1.0), cpu);
        add("wake-ups a call", Target::None, woken);
        if connections > 1 {
            add("added p99, µs", Target::None, added(0.99));
            add("calls/s", Target::None, (rate(0), rate(1)));
        }
    }
}

/// Direct calls are made at the same time, so that both suffer alike from a busy machine.
fn added_p99_us(stage: &mut Stage, connections: usize) -> f64 {
    let pause = PACE * connections as u32;
    let p99 = |to: &Endpoint| quantile(call_for(to, connections, PACED_PERIOD, pause), 0.99);
    let (through_shim, direct) = (stage.caller().endpoint, stage.config_node().endpoint());
    thread::scope(|scope| {
        let direct = scope.spawn(|| p99(direct));
        p99(&through_shim) - direct.join().unwrap()
    })
}

pub fn while_cqs_fire(stage: &mut Stage, figures: &mut Figures) {
    stage.stand_in();
    let [busy, idle] = [CQS, 0].map(|count| {
        stage.set_up(Side::Shim, || cqs::entries(count, SECOND, now_ms()));
        call_for(
            &stage.caller().endpoint,
            1,
            Duration::from_secs(3),
            Duration::ZERO,
        );
        stage.stand_in().forget();
        let added = CONNECTIONS.map(|(connections, _)| added_p99_us(stage, connections));
        // The ends of the period may cut into a second's burst.
        let seconds = PACED_PERIOD.as_secs() as usize * CONNECTIONS.len() - 1;
        let runs = stage.stand_in().lateness_ms().len();
        assert!(runs >= count * seconds, "the CQs fell behind");
        added
    });
    for (position, (_, name)) in CONNECTIONS.into_iter().enumerate() {
        let work = format!("Relay beside 10,000 runs/s, {name}: added p99, µs");
        let target = Target::AbovePeerByUnder(1_000.0);
        figures.add(&work, "idle shim", target, (busy[position], idle[position]));
    }
}
