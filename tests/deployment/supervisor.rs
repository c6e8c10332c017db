//! Does for a shim what systemd does: holds its ports, passes them on, and hears that it is ready.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use iotdb_cq_shim::internals::lab::Process;
use iotdb_cq_shim::internals::wire::Endpoint;

use crate::support::wait_until;

/// The sockets arrive as standard input and output, since `Command` can pass no others.
const PASS_SOCKETS: &str = r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 3<&0 4>&1 </dev/null >&2"#;

pub struct Supervisor([TcpListener; 2]);

impl Supervisor {
    pub fn hold(endpoints: [&Endpoint; 2]) -> Self {
        Self(endpoints.map(|endpoint| TcpListener::bind(endpoint.to_string()).unwrap()))
    }

    /// `serve` with the sockets, not yet started.
    pub fn command(&self, serve: &Command) -> Command {
        let socket = |index: usize| OwnedFd::from(self.0[index].try_clone().unwrap());
        let mut command = Command::new("sh");
        command.args(["-c", PASS_SOCKETS, "sh"]);
        command.arg(serve.get_program()).args(serve.get_args());
        command.stdin(socket(0)).stdout(socket(1));
        command
    }

    /// Returns once the shim has said that it is ready.
    pub fn start(&self, serve: &Command) -> Process {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notify");
        let notices = UnixDatagram::bind(&path).unwrap();
        notices.set_nonblocking(true).unwrap();
        let log = folder.path().join("log");
        let mut command = self.command(serve);
        command.stderr(File::create(&log).unwrap());
        let mut shim = Process::spawn(command.env("NOTIFY_SOCKET", path)).unwrap();
        wait_until("the shim's readiness", || {
            assert_eq!(shim.exit_status(), None, "{:?}", fs::read_to_string(&log));
            let mut notice = [0; 64];
            notices.recv(&mut notice).is_ok() && notice.starts_with(b"READY=1\n")
        });
        shim
    }
}
