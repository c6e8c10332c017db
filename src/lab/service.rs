//! A server process with a log, which can be stopped and started again.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use super::error::{LabError, read_log};
use super::process::{Process, poll};

/// For a start or a stop. Only a machine that is far overloaded comes near it.
pub(super) const WAIT_LIMIT: Duration = Duration::from_secs(180);

#[derive(Debug)]
pub(super) struct Service {
    name: String,
    log: PathBuf,
    pub process: Option<Process>,
}

impl Service {
    pub fn new(name: String, log: PathBuf) -> Self {
        Self {
            name,
            log,
            process: None,
        }
    }

    /// Kills an earlier run, if there is one. The log is continued.
    pub fn spawn(&mut self, command: &mut Command) -> Result<u32, LabError> {
        self.process = None;
        let mut spawn = || {
            let log = File::options().create(true).append(true).open(&self.log)?;
            Process::spawn(
                command
                    .stdin(Stdio::null())
                    .stdout(log.try_clone()?)
                    .stderr(log),
            )
        };
        let process = spawn().map_err(LabError::io(format!("start {}", self.name)))?;
        Ok(self.process.insert(process).id())
    }

    /// Fails at once if the process ends meanwhile.
    pub fn wait_until(&mut self, mut is_ready: impl FnMut() -> bool) -> Result<(), LabError> {
        poll(WAIT_LIMIT, || match self.check_alive() {
            Ok(()) => is_ready().then_some(Ok(())),
            Err(error) => Some(Err(error)),
        })
        .unwrap_or_else(|| Err(self.failure("took too long to start")))
    }

    /// Fails if the process has ended though nobody stopped it.
    pub fn check_alive(&mut self) -> Result<(), LabError> {
        match self.process.as_mut().and_then(Process::exit_status) {
            Some(status) => Err(self.failure(&format!("ended ({status})"))),
            None => Ok(()),
        }
    }

    pub fn stop(&mut self) -> Result<ExitStatus, LabError> {
        let mut process = self
            .process
            .take()
            .ok_or_else(|| self.failure("is not running"))?;
        process
            .terminate(WAIT_LIMIT)
            .ok_or_else(|| self.failure("took too long to stop"))
    }

    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    pub fn failure(&self, problem: &str) -> LabError {
        LabError::with_log(format!("{} {problem}", self.name), &self.log)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_start_quotes_the_log() {
        let folder = tempfile::tempdir().unwrap();
        let mut service = Service::new("the node".into(), folder.path().join("log"));
        service
            .spawn(Command::new("sh").args(["-c", "echo port taken >&2; exit 3"]))
            .unwrap();
        assert_eq!(
            service.wait_until(|| false).unwrap_err().to_string(),
            "the node ended (exit status: 3); the log ends:\n  port taken"
        );
    }
}
