//! Runs a part of a test in a process of its own, which can be killed or frozen.
//!
//! The child is this binary, running the same test. [`argument`] tells it that it is the child.

use std::io::{self, BufRead, BufReader, PipeReader};
use std::process::Command;

use iotdb_cq_shim::internals::lab::Process;

use crate::support::PATIENCE;

const ARGUMENT: &str = "STORE_CONFORMANCE_CHILD";
const REPORT: &str = "child reports: ";

pub fn argument() -> Option<String> {
    std::env::var(ARGUMENT).ok()
}

/// Sends a line to the parent.
pub fn report(text: impl std::fmt::Display) {
    println!("{REPORT}{text}");
}

pub struct Child {
    pub process: Process,
    output: BufReader<PipeReader>,
}

impl Child {
    /// `wrapper` is the program, with its flags, that is to run the child.
    pub fn spawn(wrapper: &[&str], argument: &str) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let (output, stdout) = io::pipe().unwrap();
        let mut command = Command::new("env");
        command.args(wrapper).arg(std::env::current_exe().unwrap());
        command.args([&test, "--exact", "--include-ignored", "--nocapture"]);
        Self {
            process: Process::spawn(command.env(ARGUMENT, argument).stdout(stdout)).unwrap(),
            output: BufReader::new(output),
        }
    }

    /// `None` once the child has ended.
    pub fn next_report(&mut self) -> Option<String> {
        let mut lines = (&mut self.output).lines().map(Result::unwrap);
        lines.find_map(|line| Some(line.split_once(REPORT)?.1.to_owned()))
    }

    pub fn assert_passes(&mut self) {
        let status = self.process.wait(PATIENCE).expect("the child still runs");
        assert!(status.success(), "the child failed: {status}");
    }
}
