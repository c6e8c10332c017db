//! haproxy in front of some ports.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use iotdb_cq_shim::internals::lab::{Process, Scratch, free_endpoint};
use iotdb_cq_shim::internals::wire::Endpoint;

use super::wait_until;

/// `settings` are the lines of a `listen` section. Returns when that takes connections.
pub fn start(scratch: &Scratch, settings: &str) -> (Process, Endpoint) {
    let (listen, file) = (free_endpoint().unwrap(), scratch.path().join("haproxy.cfg"));
    fs::write(
        &file,
        format!("listen front\n bind {listen}\n {settings}\n"),
    )
    .unwrap();
    let process = Process::spawn(Command::new("haproxy").args(["-db", "-f"]).arg(file));
    let process = process.expect("haproxy is installed");
    wait_until("haproxy", || TcpStream::connect(listen.to_string()).is_ok());
    (process, listen)
}
