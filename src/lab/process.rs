//! Child processes and temporary folders that never outlive this process.
//!
//! Destructors don't run after `kill -9`, nor for a value in a static. So each is watched by a
//! shell that reads a pipe from us, which the kernel closes however we end. `PR_SET_PDEATHSIG`
//! would not do: it is Linux's alone, and fires when the spawning *thread* ends.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Asks `check` until it gives a value or `limit` has passed.
pub fn poll<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    loop {
        let value = check();
        if value.is_some() || Instant::now() >= deadline {
            return value;
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// A shell that leads a new process group and runs a script if this process ends first.
#[derive(Debug)]
struct Watchdog(Child);

impl Watchdog {
    fn spawn(script: &str, argument: &OsStr) -> io::Result<Self> {
        Command::new("/bin/sh")
            .arg("-c")
            .arg(format!("trap '' HUP INT TERM; read -r _; {script}"))
            .arg("cq-shim-watchdog")
            .arg(argument)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
    }

    /// The group's id can't be reused before the shell is reaped, so this hits no stranger.
    fn kill_group(&self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.kill_group();
        let _ = self.0.wait();
    }
}

/// A child that is killed, with its descendants, when this value is dropped or this process ends.
///
/// It runs in a process group of its own: Ctrl-C doesn't reach it, and it must not read the terminal.
#[derive(Debug)]
pub struct Process {
    child: Child,
    watchdog: Watchdog,
}

impl Process {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let watchdog = Watchdog::spawn("kill -KILL 0", OsStr::new(""))?;
        let group = Pid::from_child(&watchdog.0).as_raw_nonzero().get();
        let child = command.process_group(group).spawn()?;
        Ok(Self { child, watchdog })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How the process ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Waits for the process to end by itself; `None` if it still runs after `limit`.
    pub fn wait(&mut self, limit: Duration) -> Option<ExitStatus> {
        poll(limit, || self.exit_status())
    }

    /// Signals the process alone. Does nothing once it has ended.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    /// Sends SIGTERM and waits; `None` if the process still runs after `limit`.
    pub fn terminate(&mut self, limit: Duration) -> Option<ExitStatus> {
        self.signal(Signal::TERM);
        self.wait(limit)
    }

    /// `kill -9`, of the descendants too. The process is gone when this returns.
    pub fn kill(&mut self) {
        self.watchdog.kill_group();
        // It may have left the group.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A private temporary folder that is removed when this value is dropped or this process ends.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("cq-shim-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()?;
        // Twice, because a process that is being killed at the same moment may still write there.
        let script = r#"rm -rf -- "$1"; sleep 1; rm -rf -- "$1""#;
        let _watchdog = Watchdog::spawn(script, folder.path().as_os_str())?;
        Ok(Self { folder, _watchdog })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, PipeReader, Read};
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(30);

    /// A shell with a child of its own, and a pipe that ends only when both have.
    fn family() -> (Process, BufReader<PipeReader>) {
        let (reader, writer) = io::pipe().unwrap();
        let script = "sleep 60 & echo started; wait; echo survived";
        let process = Process::spawn(Command::new("sh").args(["-c", script]).stdout(writer));
        let mut reader = BufReader::new(reader);
        reader.read_line(&mut String::new()).unwrap();
        (process.unwrap(), reader)
    }

    fn assert_ends_early(mut output: impl Read) {
        let (began, mut rest) = (Instant::now(), String::new());
        output.read_to_string(&mut rest).unwrap();
        assert!(rest.is_empty() && began.elapsed() < LIMIT, "{rest:?}");
    }

    #[test]
    fn drop_kills_the_descendants() {
        let (process, output) = family();
        drop(process);
        assert_ends_early(output);
    }

    #[test]
    fn a_closed_pipe_kills_even_a_stopped_child() {
        let (mut process, output) = family();
        process.signal(Signal::STOP);
        drop(process.watchdog.0.stdin.take());
        assert_ends_early(output);
    }

    #[test]
    fn a_child_outlives_the_thread_that_started_it() {
        let (mut process, _output) = thread::spawn(family).join().unwrap();
        let status = process.terminate(LIMIT).unwrap();
        assert_eq!(status.signal(), Some(Signal::TERM.as_raw()));
    }

    #[test]
    fn a_closed_pipe_removes_the_folder() {
        let mut scratch = Scratch::new().unwrap();
        std::fs::write(scratch.path().join("file"), "").unwrap();
        drop(scratch._watchdog.0.stdin.take());
        assert!(poll(LIMIT, || (!scratch.path().exists()).then_some(())).is_some());
    }
}
