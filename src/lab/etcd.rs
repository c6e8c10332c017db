//! A real etcd on loopback, for the rehearsal and the tests.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{Process, free_port, poll};

const START_TIME_MAX: Duration = Duration::from_secs(60);
const HEALTH_TIME_MAX: Duration = Duration::from_secs(2);
const LOG_TAIL_LINES: usize = 10;

/// Killed when it is dropped or this process ends.
#[derive(Debug)]
pub struct Etcd {
    directory: PathBuf,
    url: String,
    /// A port of its own, which stays plain HTTP whatever clients must use.
    health_url: String,
    flags: Vec<String>,
    process: Option<Process>,
}

impl Etcd {
    pub fn is_installed() -> bool {
        let version = command().arg("--version").output();
        version.is_ok_and(|output| output.status.success())
    }

    /// Starts a cluster of one, with its data and its log in `directory`, and waits until it serves.
    pub fn start(directory: &Path) -> io::Result<Self> {
        let mut etcd = Self::launch(directory, &free_url()?, &[])?;
        etcd.wait_until_healthy()?;
        Ok(etcd)
    }

    /// Starts a member for clients at `url`, and doesn't wait. `flags` override the usual ones.
    pub fn launch(directory: &Path, url: &str, flags: &[String]) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let (peer_url, metrics_url) = (free_url()?, free_url()?);
        let usual = [
            "--name=lab".to_owned(),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=lab={peer_url}"),
            format!("--listen-metrics-urls={metrics_url}"),
            "--auto-compaction-retention=5m".to_owned(),
        ];
        let mut etcd = Self {
            directory: directory.to_owned(),
            url: url.to_owned(),
            health_url: format!("{metrics_url}/health"),
            flags: [&usual, flags].concat(),
            process: None,
        };
        etcd.spawn()?;
        Ok(etcd)
    }

    /// What `--etcd` takes.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// `kill -9`.
    #[cfg(feature = "testing")]
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it runs, starts it on the same ports and data, and waits until it serves.
    #[cfg(feature = "testing")]
    pub fn restart(&mut self) -> io::Result<()> {
        self.kill();
        self.spawn()?;
        self.wait_until_healthy()
    }

    /// A member is healthy once its cluster has a quorum.
    pub fn wait_until_healthy(&mut self) -> io::Result<()> {
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .timeout_global(Some(HEALTH_TIME_MAX))
            .build()
            .new_agent();
        let healthy = poll(START_TIME_MAX, || {
            match self.process.as_mut().map(Process::exit_status) {
                Some(None) => agent.get(&self.health_url).call().is_ok().then_some(true),
                _ => Some(false),
            }
        });
        if healthy == Some(true) {
            return Ok(());
        }
        let log = fs::read(self.log())?;
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
        Err(io::Error::other(format!(
            "etcd didn't start; its log ends:\n{tail}"
        )))
    }

    pub(super) fn log(&self) -> PathBuf {
        self.directory.join("etcd.log")
    }

    fn spawn(&mut self) -> io::Result<()> {
        let log = File::options().create(true).append(true).open(self.log())?;
        let mut etcd = command();
        etcd.arg("--data-dir").arg(self.directory.join("data"));
        etcd.args(&self.flags).stdout(log.try_clone()?).stderr(log);
        let process = Process::spawn(&mut etcd).map_err(|cause| {
            let message = format!("can't run `etcd` ({cause}); install it (Debian: etcd-server)");
            io::Error::new(cause.kind(), message)
        })?;
        self.process = Some(process);
        Ok(())
    }
}

/// etcd takes settings from `ETCD_*` too, and the user's may describe a real cluster.
fn command() -> Command {
    let mut command = Command::new("etcd");
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"ETCD_") && name != "ETCD_UNSUPPORTED_ARCH" {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

fn free_url() -> io::Result<String> {
    Ok(format!("http://127.0.0.1:{}", free_port()?))
}
