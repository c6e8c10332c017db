//! `cq-shim serve` as a child process.

use std::env;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::Signal;

use super::error::{LabError, read_log};
use super::ports::{HOST, free_endpoint};
use super::process::{Process, Scratch};
use super::service::{Service, WAIT_LIMIT};
use crate::admin::{Client, Contact};
use crate::wire::Endpoint;

#[derive(Clone, Debug)]
pub struct ShimOptions {
    /// The `cq-shim` program.
    pub binary: PathBuf,
    /// Flags for `serve`, besides its addresses and `--data-dir`.
    pub args: Vec<String>,
    /// Variables for `serve`. None of the caller's `CQ_SHIM_*` reaches it.
    pub env: Vec<(String, String)>,
    /// The group that `serve` runs in, by which a firewall can tell it from other programs.
    pub group: Option<u32>,
}

impl ShimOptions {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            args: Vec::new(),
            env: Vec::new(),
            group: None,
        }
    }
}

/// It is killed and its files are removed when it is dropped, or when this process ends.
#[derive(Debug)]
pub struct Shim {
    /// Changes take effect at the next [`Self::restart`].
    pub options: ShimOptions,
    /// The variables that lead it to its cluster. Flags in `options` go before them.
    way: Vec<(&'static str, String)>,
    sql_endpoint: Endpoint,
    service: Service,
    // Last, so that it is dropped after the process that writes to it.
    scratch: Scratch,
}

impl Shim {
    /// Starts a shim on a new data folder, and waits until it listens. `upstream` may be down.
    pub fn start(
        options: ShimOptions,
        listen: &Endpoint,
        upstream: &Endpoint,
    ) -> Result<Self, LabError> {
        let mut shim = Self::new(options, format!("the shim at {listen}"))?;
        shim.way = vec![
            ("CQ_SHIM_LISTEN", listen.to_string()),
            ("CQ_SHIM_UPSTREAM", upstream.to_string()),
        ];
        shim.restart()?;
        Ok(shim)
    }

    /// The same for one that has only a login at these SQL ports.
    #[cfg(feature = "testing")]
    pub fn connect(
        options: ShimOptions,
        ports: &[Endpoint],
        user: &str,
        password: &str,
    ) -> Result<Self, LabError> {
        let ports = Vec::from_iter(ports.iter().map(Endpoint::to_string)).join(",");
        let mut shim = Self::new(options, format!("the shim for {ports}"))?;
        let file = shim.write_password("first.password", password)?;
        shim.way = vec![
            ("CQ_SHIM_CONNECT", ports),
            ("CQ_SHIM_IOTDB_USER", user.to_owned()),
            ("CQ_SHIM_IOTDB_PASSWORD_FILE", file.display().to_string()),
        ];
        shim.restart()?;
        Ok(shim)
    }

    fn new(options: ShimOptions, name: String) -> Result<Self, LabError> {
        let scratch = Scratch::new().map_err(LabError::io("make the shim's folder"))?;
        Ok(Self {
            options,
            way: Vec::new(),
            sql_endpoint: free_endpoint().map_err(LabError::io("find a port"))?,
            service: Service::new(name, scratch.path().join("serve.log")),
            scratch,
        })
    }

    fn write_password(&self, name: &str, password: &str) -> Result<PathBuf, LabError> {
        let file = self.scratch.path().join(name);
        fs::write(&file, password).map_err(LabError::io("write the password"))?;
        Ok(file)
    }

    /// Starts the shim again on the same ports and data, after killing it if it still runs.
    pub fn restart(&mut self) -> Result<(), LabError> {
        let mut command = self.command(&["serve"]);
        command
            .envs(self.way.iter().cloned())
            .args(["--sql-listen", &self.sql_endpoint.to_string()])
            .args(["--admin", &format!("{HOST}:0")])
            .args(&self.options.args)
            .envs(self.options.env.iter().cloned());
        if let Some(group) = self.options.group {
            command.gid(group);
        }
        let pid = self.service.spawn(&mut command)?;
        let data_dir = self.data_dir();
        // A killed shim leaves its file behind.
        self.service
            .wait_until(|| Contact::read(&data_dir).is_ok_and(|contact| contact.pid == pid))
    }

    /// Gives the shim a login from its next start on, and returns the password's file.
    pub fn set_login(&mut self, user: &str, password: &str) -> Result<PathBuf, LabError> {
        let file = self.write_password("iotdb.password", password)?;
        let args = &mut self.options.args;
        args.retain(|arg| !arg.starts_with("--iotdb-user") && !arg.starts_with("--iotdb-password"));
        args.push(format!("--iotdb-user={user}"));
        args.push(format!("--iotdb-password-file={}", file.display()));
        Ok(file)
    }

    /// Waits until the shim takes calendar CQs: its gate is open, and some shim leads.
    pub fn wait_for_open_gate(&mut self) -> Result<(), LabError> {
        let data_dir = self.data_dir();
        self.service.wait_until(|| {
            let status = Client::open(&data_dir).and_then(|client| client.status());
            status.is_ok_and(|status| status.gate_open && status.cq_count.is_some())
        })
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn stop(&mut self) -> Result<ExitStatus, LabError> {
        self.service.stop()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.service.process = None;
    }

    /// For `Signal::STOP` and `Signal::CONT`, which freeze and thaw it.
    pub fn signal(&mut self, signal: Signal) {
        if let Some(process) = &mut self.service.process {
            process.signal(signal);
        }
    }

    /// False after a stop or a kill, and once it has ended by itself.
    #[cfg(feature = "testing")]
    pub fn is_running(&mut self) -> bool {
        self.service
            .process
            .as_mut()
            .is_some_and(|process| process.exit_status().is_none())
    }

    #[cfg(feature = "testing")]
    pub fn pid(&self) -> Option<u32> {
        self.service.process.as_ref().map(Process::id)
    }

    pub fn sql_endpoint(&self) -> &Endpoint {
        &self.sql_endpoint
    }

    pub fn data_dir(&self) -> PathBuf {
        self.scratch.path().join("data")
    }

    /// Everything that the shim has logged, over all its runs.
    pub fn log(&self) -> String {
        self.service.log()
    }

    /// `cq-shim ARGS --data-dir DIR`, not yet started.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.options.binary);
        command.args(args).arg("--data-dir").arg(self.data_dir());
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"CQ_SHIM_") {
                command.env_remove(name);
            }
        }
        command
    }

    /// Runs an operating command such as `["list", "--json"]`, and returns its standard output.
    /// If it fails, the error quotes its standard error.
    pub fn run(&self, args: &[&str]) -> Result<String, LabError> {
        let name = format!("`cq-shim {}`", args.join(" "));
        let files =
            tempfile::tempdir_in(self.scratch.path()).map_err(LabError::io("make a folder"))?;
        let (stdout, stderr) = (files.path().join("stdout"), files.path().join("stderr"));
        let spawn = || {
            let (stdout, stderr) = (File::create(&stdout)?, File::create(&stderr)?);
            Process::spawn(
                self.command(args)
                    .stdin(Stdio::null())
                    .stdout(stdout)
                    .stderr(stderr),
            )
        };
        match spawn()
            .map_err(LabError::io(format!("run {name}")))?
            .wait(WAIT_LIMIT)
        {
            Some(status) if status.success() => Ok(read_log(&stdout)),
            Some(status) => Err(LabError::with_log(
                format!("{name} failed ({status})"),
                &stderr,
            )),
            None => Err(self.service.failure(&format!("did not finish {name}"))),
        }
    }
}
