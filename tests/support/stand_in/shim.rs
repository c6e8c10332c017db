//! A running `cq-shim serve`, as DataNodes and operators reach it.

use std::fs::{self, File};
use std::ops::Deref;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;

use iotdb_cq_shim::internals::admin::{Client, Contact};
use iotdb_cq_shim::internals::cq::{PeriodState, Progress};
use iotdb_cq_shim::internals::engine::{CqStatus, Health};
use iotdb_cq_shim::internals::lab::{self, Process};
use iotdb_cq_shim::internals::leader::Status;
use iotdb_cq_shim::internals::store::read_offline;
use tempfile::TempDir;
use ureq::Agent;
use ureq::http::{Request, Response};

use super::Caller;
use crate::support::{PATIENCE, wait_until};

/// Takes statements like a [`Caller`]. A test that fails prints its log.
pub struct Shim {
    pub process: lab::Shim,
    caller: Caller,
}

impl Shim {
    pub fn new(process: lab::Shim, caller: Caller) -> Self {
        Self { process, caller }
    }

    pub fn admin(&self) -> Client {
        Client::open(&self.process.data_dir()).unwrap()
    }

    pub fn contact(&self) -> Contact {
        Contact::read(&self.process.data_dir()).unwrap()
    }

    /// Asks its HTTP API with no token, unless `header` has one. Only a change takes the body.
    #[track_caller]
    pub fn http(
        &self,
        method: &str,
        path: &str,
        header: Option<(&str, &str)>,
        body: &[u8],
    ) -> Response<String> {
        let mut request = Request::builder()
            .method(method)
            .uri(self.url(path))
            .header("Content-Type", "application/json");
        if let Some((name, value)) = header {
            request = request.header(name, value);
        }
        let config = Agent::config_builder().proxy(None);
        let agent = config.http_status_as_error(false).build().new_agent();
        let response = match method {
            "POST" | "PUT" | "PATCH" => agent.run(request.body(body).unwrap()),
            _ => agent.run(request.body(()).unwrap()),
        };
        let read = |mut body: ureq::Body| {
            String::from_utf8_lossy(&body.read_to_vec().unwrap()).into_owned()
        };
        response.unwrap().map(read)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response<String> {
        self.http("GET", path, None, b"")
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.contact().admin.port())
    }

    pub fn status(&self) -> Status {
        self.admin().status().unwrap()
    }

    /// The ids of the CQs that it owns.
    pub fn owned(&self) -> Vec<String> {
        let cqs = self.admin().list().unwrap();
        cqs.into_iter().map(|cq| cq.id).collect()
    }

    #[track_caller]
    pub fn cq(&self, id: &str) -> CqStatus {
        let cqs = self.admin().list().unwrap();
        cqs.into_iter().find(|cq| cq.id == id).unwrap()
    }

    #[track_caller]
    pub fn wait_for_health(&self, id: &str, health: Health) {
        wait_until(health.name(), || self.cq(id).health == health);
    }

    #[track_caller]
    pub fn wait_until_leading(&self) {
        wait_until("the shim to lead", || self.status().leading);
    }

    /// Waits until its SQLite catalog has no rows that a kill would make it write again.
    #[track_caller]
    pub fn wait_until_flushed(&self) {
        wait_until("the flush to be recorded", || {
            let (_, stored) = read_offline(&self.process.data_dir()).unwrap().unwrap();
            stored.entries.iter().all(|entry| {
                let Progress { next, timeline, .. } = &entry.progress;
                next.0 == self.cq(&entry.definition.id).next_index
                    && timeline.ranges(PeriodState::Written).next().is_none()
            })
        });
    }

    /// Stops it cleanly and starts it again.
    #[track_caller]
    pub fn restart_cleanly(&mut self) {
        assert!(self.process.stop().unwrap().success());
        self.restart();
    }

    /// Starts it again, after `kill -9` if it still runs, and waits until it leads.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.restart().unwrap();
        self.wait_until_leading();
    }

    /// Starts an operating command on its data directory.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::spawn(&mut self.process.command(args))
    }

    /// The standard output of an operating command that must succeed.
    #[track_caller]
    pub fn succeeds(&self, args: &[&str]) -> String {
        self.spawn(args).output(0).0
    }

    /// The standard error of an operating command that must end with status 1.
    #[track_caller]
    pub fn refuses(&self, args: &[&str]) -> String {
        self.spawn(args).output(1).1
    }
}

impl Deref for Shim {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

impl Drop for Shim {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The shim at {}:\n{}", self.endpoint, self.process.log());
        }
    }
}

/// A command that has been started. It is killed if it is dropped.
pub struct Running {
    pub process: Process,
    files: TempDir,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let files = TempDir::new().unwrap();
        let file = |name| File::create(files.path().join(name)).unwrap();
        command.stdout(file("stdout")).stderr(file("stderr"));
        let process = Process::spawn(command.stdin(Stdio::null())).unwrap();
        Self { process, files }
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        fs::read_to_string(self.files.path().join("stderr")).unwrap()
    }

    /// Waits for its end with this status, and returns its standard output and error.
    #[track_caller]
    pub fn output(mut self, code: i32) -> (String, String) {
        let status = self.process.wait(PATIENCE);
        let read = |name| fs::read_to_string(self.files.path().join(name)).unwrap();
        let (stdout, stderr) = (read("stdout"), read("stderr"));
        let ended = status.as_ref().and_then(ExitStatus::code);
        assert_eq!(ended, Some(code), "{stdout}{stderr}");
        (stdout, stderr)
    }
}
